"""The resident memory that a server needs for each target and each peer."""
import pathlib
import re

from tests.bench.table import Comparison
from tests.namespaces import Namespace, started


def comparisons(build: pathlib.Path, host: Namespace) -> list[Comparison]:
    perf = [*host.enter, build / "apps/tagwire", "perf", "--link", "udp"]

    def growth(option: str, count: int) -> float:
        with started(*perf, "--listen", "127.0.0.1", ready="listening") as server:
            def peak_after(*words: object) -> int:
                host.run(*perf[len(host.enter):], "pingpong", "--count", 1, "--connect", "127.0.0.1", *words)
                status = pathlib.Path(f"/proc/{server.pid}/status").read_text()
                return 1024 * int(re.findall(r"RssAnon:\s*(\d+)", status)[0])
            before = peak_after()
            return (peak_after(option, count) - before) / count

    return [Comparison("an armed target, with its completion", "bytes", lambda: growth("--idle-targets", 100_000)),
            Comparison("a peer that has just been in use", "bytes", lambda: growth("--idle-peers", 500))]
