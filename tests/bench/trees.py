"""/usr/include to two mirrors and back, against `cp -a` and `sync` on the same disk."""
import contextlib
import itertools
import pathlib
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
