"""Runs `tagwired`, for the end-to-end tests and the benchmarks."""
import json
import os
import pathlib
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence


def eventually(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    give_up = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > give_up:
            raise TimeoutError(what)
        time.sleep(0.005)


def freeze(process: subprocess.Popen[str]) -> None:
    """Returns once all its threads have stopped. They go on for a while after the signal has been sent."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


def kill(process: subprocess.Popen[str]) -> None:
    process.kill()
    process.wait()


def free_address(kind: socket.SocketKind = socket.SOCK_DGRAM) -> str:
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


class Daemon:
    """A daemon with its configuration, socket and log in `folder`. It runs for the length of a `with` block."""

    def __init__(self, build: pathlib.Path, folder: pathlib.Path, name: str = "node",
                 enter: Sequence[str] = (), **keys: object) -> None:
        self.words = [*enter, str(build / "apps/tagwired"), "--config", str(folder / f"{name}.toml")]
        self.link = f"daemon:{folder / name}.sock"
        self.log_path = folder / f"{name}.log"
        self.environment = dict(os.environ)
        keys = {"socket": f"{name}.sock", "metrics": False, **keys}
        (folder / f"{name}.toml").write_text(
            "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value is not None))

    def __enter__(self) -> "Daemon":
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(self.words, stderr=log, env=self.environment)
        try:
            self.await_log("ready on socket")
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *failure: object) -> None:
        try:
            if self.process.poll() is None and self.stop() != 0:
                raise RuntimeError(f"the daemon failed: {self.log()}")
        finally:
            self.kill()

    def log(self) -> str:
        return self.log_path.read_text()

    def await_log(self, words: str, times: int = 1) -> None:
        eventually(lambda: self.process.poll() is not None or self.log().count(words) >= times, words)
        if self.log().count(words) < times:
            raise RuntimeError(f"the daemon ended: {self.log()}")

    def stop(self) -> int:
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def restart(self) -> None:
        if self.stop() != 0:
            raise RuntimeError(f"the daemon failed: {self.log()}")
        self.__enter__()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def kib(self, name: str) -> int:
        """A size in its /proc status, such as VmRSS."""
        return int(re.findall(rf"{name}:\s*(\d+)", pathlib.Path(f"/proc/{self.process.pid}/status").read_text())[0])

    def cpu_share(self, seconds: float) -> float:
        """Of one core, over the time that follows."""
        def used() -> int:
            tasks = pathlib.Path(f"/proc/{self.process.pid}/task")
            return sum(int(each.read_text().split()[0]) for each in tasks.glob("*/schedstat"))
        before = used()
        time.sleep(seconds)
        return (used() - before) / 1e9 / seconds
