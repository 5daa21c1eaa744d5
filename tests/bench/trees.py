"""/usr/include to two mirrors and back, against `cp -a` and `sync` on the same disk; and trees of many files."""
import contextlib
import functools
import itertools
import os
import pathlib
import re
import subprocess
import time
from collections.abc import Iterator

from tests.bench.contenders import Pair
from tests.bench.table import Comparison
from tests.namespaces import must, started

TREE = "/usr/include"
PORTS = (2000, 2001)


def timed(*commands: list[object]) -> float:
    must("sync")
    start = time.monotonic()
    for words in commands:
        must(*words)
    return time.monotonic() - start


def comparisons(pair: Pair, folder: pathlib.Path) -> list[Comparison]:
    """No process is pinned. Nothing is deleted meanwhile, since ext4 is slow to reuse inodes that were just freed."""
    places = (folder / f"tree{number}" for number in itertools.count())
    store = [pair.build / "apps/tagwire", "store"]
    addresses = [f"{pair.server.address}:{port}" for port in PORTS]
    filled = [next(places) for _ in PORTS]

    def client(*words: object) -> list[object]:
        return [*pair.client.enter, *store, *words, "--link", "udp", *(f"--connect={each}" for each in addresses)]

    @contextlib.contextmanager
    def serving(mirrors: list[pathlib.Path]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for mirror, address in zip(mirrors, addresses):
                stack.enter_context(started(*pair.server.enter, *store, "serve", mirror, "--link", "udp", "--listen",
                                            address, ready="listening"))
            yield

    def copy() -> float:
        return timed(["cp", "-a", TREE, next(places)], ["sync"])

    def put(mirrors: list[pathlib.Path]) -> float:
        with serving(mirrors):
            return timed(client("put", "-r", TREE, "include"))

    def get() -> float:
        with serving(filled):
            seconds = timed(client("get", "-r", "include", restored := next(places)))
        must("diff", "-r", "--no-dereference", TREE, restored)
        return seconds

    put(filled)
    return [
        Comparison("`put -r` to two mirrors, for each copy", "s",
                   lambda: put([next(places) for _ in PORTS]) / len(PORTS), {"`cp -a` and `sync`": copy}, at_most=2),
        Comparison("`get -r`", "s", get, {"`cp -a` and `sync`": copy}, at_most=2),
        Comparison("`put -r` again, with nothing changed", "s", lambda: put(filled)),
    ]


def costs_for_each_file(pair: Pair, place: pathlib.Path, count: int) -> dict[tuple[str, str], float]:
    """The time and the client's peak memory of each command on one mirror, and the server's peak."""
    for index in range(count):
        path = place / f"tree/{index // 10000}/{index // 100}/{index}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(index))
    store = [str(pair.build / "apps/tagwire"), "store"]
    costs = {}
    with started(*pair.server.enter, *store, "serve", place / "store", "--link", "udp", "--listen", pair.server.address,
                 ready="listening") as server:
        for name, words in {"put -r": "put -r tree t", "put -r again": "put -r tree t", "get -r": "get -r t out",
                            "verify": "verify"}.items():
            must("sync")
            start = time.monotonic()
            client = subprocess.Popen([*pair.client.enter, *store, *words.split(), "--link", "udp", "--connect",
                                       pair.server.address], cwd=place, stdout=subprocess.DEVNULL)
            _, client.returncode, usage = os.wait4(client.pid, 0)
            if client.returncode != 0:
                raise RuntimeError(f"{name} failed")
            costs[f"`{name}`", "µs"] = (time.monotonic() - start) * 1e6 / count
            costs[f"`{name}`, the client's memory", "bytes"] = usage.ru_maxrss * 1024 / count
        status = pathlib.Path(f"/proc/{server.pid}/status").read_text()
        costs["the server's memory", "bytes"] = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / count
    return costs


def growth(pair: Pair, folder: pathlib.Path) -> list[Comparison]:
    """Ten times the files must not cost much more for each."""
    few, many = (costs_for_each_file(pair, folder / f"files{count}", count) for count in (50_000, 500_000))
    return [Comparison(*key, functools.partial(many.__getitem__, key),
                       {"of 50,000": functools.partial(few.__getitem__, key)}, at_most=1.5) for key in many]
