"""Has a build's programs write a fixture: python3 -m tests.compat.write_fixture RECIPE NAME BUILD.

Each recipe fills a folder, and returns what a later build must find there. That comes from what was put in, and
never from reading it back with the same programs.
"""
import argparse
import dataclasses
import os
import pathlib
import random
import shutil
import subprocess
from collections.abc import Callable

from tests.compat.archives import FIXTURES, Facts, contents, describe, describe_tree, pack
from tests.compat.running import HEADERS, UDP, Server, attaching, mapped_file_program, scratch_home
from tests.daemons import eventually, free_address, kill
from tests.namespaces import must, started

MIB = 1 << 20
# 2020-09-13, with a digit in each place of the nanoseconds.
LONG_AGO_NS = 1_600_000_000_123_456_789


@dataclasses.dataclass(frozen=True)
class Release:
    build: pathlib.Path
    headers: pathlib.Path

    @property
    def tool(self) -> pathlib.Path:
        return self.build / "apps/tagwire"

    def store(self, servers: list[Server], *words: object) -> list[str]:
        connect = [word for each in servers for word in each.connect]
        return [str(word) for word in (self.tool, "store", *words, *UDP, *connect)]


def data_of(name: str, size: int) -> bytes:
    """It repeats, so that the archive is small. The period is a prime, so that a misplaced chunk shows."""
    return (random.Random(os.fsencode(name)).randbytes(251) * (size // 251 + 1))[:size]


def make_file(path: pathlib.Path, data: bytes, mode: int = 0o644) -> pathlib.Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    path.chmod(mode)
    return path


def node_keys(release: Release, out: pathlib.Path, *names: str) -> dict[str, str]:
    return {name: must(release.tool, "keygen", "--node", out / f"{name}.key").strip() for name in names}


def accepts(release: Release, *options: object) -> None:
    """Raises unless the release starts with these key options."""
    with started(release.tool, "perf", *UDP, "--listen", free_address(), *options, ready="listening"):
        pass


def keys(release: Release, out: pathlib.Path) -> Facts:
    """Cluster keys, node keys and an allow-list, also as a user may have edited them."""
    for name in ("first", "second", "foreign"):
        must(release.tool, "keygen", out / f"{name}.key")
    public = node_keys(release, out, "server", "client", "stranger")
    both = (out / "first.key").read_text() + "\n # next\n" + (out / "second.key").read_text()
    make_file(out / "both.key", ("\ufeff" + both).replace("\n", "\r\n").encode(), 0o600)
    (out / "allowed").write_text(f"# nodes\n{public['client']}  # client\n\n{public['server']}\n")
    accepts(release, "--key-file", out / "both.key", "--allow-list-file", out / "allowed")

    # The user's own key is made on first use.
    accepts(release)
    shutil.copytree(".config", out / "home/.config")
    return {"public_keys": public}


def allow_lists(release: Release, out: pathlib.Path) -> Facts:
    """Allow-lists with addresses, and the nodes that each admits from 127.0.0.1."""
    public = node_keys(release, out, "inside", "outside", "anywhere")
    lists = {
        "prefixes": ("{inside} 10.1.0.0/16, 127.0.0.0/8  # two\n{outside} 10.1.0.0/16 fd00::/64\n{anywhere}\n",
                     ["anywhere", "inside"]),
        "reserved": ("{inside} fd00::7,127.0.0.1\n{outside} 192.0.2.7\n{anywhere}\n", ["inside"]),
    }
    for name, (text, _) in lists.items():
        (out / name).write_text(text.format(**public))
        accepts(release, "--allow-list-file", out / name)
    return {"nodes": sorted(public), "admitted": {name: admitted for name, (_, admitted) in lists.items()}}


def mapped_file(release: Release, out: pathlib.Path) -> Facts:
    data = data_of("region", 4 * 4096)
    program = mapped_file_program(release.build, release.headers)
    subprocess.run([program, out / "region", str(len(data))], input=data, check=True, timeout=120)
    return contents(data)


def crash_during_put(release: Release, server: Server, process: "subprocess.Popen[str]", folder: pathlib.Path,
                     name: str) -> None:
    """Kills the server while it is replacing an object, which leaves a draft."""
    def has_draft() -> bool:
        return any(path.is_file() and path.read_bytes().startswith(b"draft") for path in folder.glob(".tagwire/**/*"))

    with subprocess.Popen(release.store([server], "put", "-", name), stdin=subprocess.PIPE) as client:
        try:
            assert client.stdin
            client.stdin.write(b"draft" + bytes(2 * MIB))
            client.stdin.flush()
            eventually(has_draft, "the put has a draft")
            kill(process)
        finally:
            client.kill()


def store_facts(mirrors: list[str], entries: dict[str, Facts], removed: list[str], checksummed: list[str]) -> Facts:
    """`entries` has what `describe` gives for each name, less what the store was never asked to keep."""
    folders: Facts = {str(parent): {} for name in entries for parent in pathlib.Path(name).parents[:-1]}
    return {"mirrors": mirrors, "entries": folders | entries, "removed": removed, "checksummed": checksummed}


def plain_store(release: Release, out: pathlib.Path) -> Facts:
    """One server's folder, with only what a store without trees and checksums can do."""
    sizes = {"empty": 0, "a/b/c": 1, "a/large": MIB + 5, "sp ace/é": 1000, "n" * 255: 100, ".hidden/-dash": 7}
    server, entries = Server(release.tool, "store", out / "first"), {}
    with server.serving() as process:
        for name, size in sizes.items():
            must(*release.store([server], "put", make_file(pathlib.Path("in"), data_of(name, size)), name))
            # In this format an object's permissions and time are those of the server's file.
            entries[name] = describe(out / "first" / name) | contents(data_of(name, size))
        crash_during_put(release, server, process, out / "first", "a/large")
    return store_facts(["first"], entries, removed=[], checksummed=[])


def make_tree(top: pathlib.Path) -> None:
    files = {"empty": (0, 0o644), "script": (40, 0o755), "shared": (300, 0o666), "read-only": (9, 0o444),
             "private/secret": (64, 0o600), "deep/er/large": (MIB + 5, 0o640), "sp ace/é": (5, 0o644),
             "line\nbreak": (3, 0o644), os.fsdecode(b"latin-\xe9/\xff\xfe"): (11, 0o644), "n" * 255: (100, 0o644)}
    for name, (size, mode) in files.items():
        make_file(top / name, data_of(name, size), mode)
    (top / "private").chmod(0o700)
    (top / "empty folder").mkdir(0o750)
    for name, target in {"link": "script", "deep/up": "../private", "dangling": os.fsdecode(b"/no/\xff")}.items():
        (top / name).symlink_to(target)
    for index, path in enumerate([top, *sorted(top.rglob("*"))]):
        os.utime(path, ns=(LONG_AGO_NS, LONG_AGO_NS + index * 1_000_000_007), follow_symlinks=False)


def store(release: Release, out: pathlib.Path) -> Facts:
    """Two mirrors with a tree, single puts, a file copied in by hand, removals, and the draft of a crash."""
    mirrors = ["first", "second"]
    first, second = both = [Server(release.tool, "store", out / name) for name in mirrors]
    source = pathlib.Path("source")
    make_tree(source / "tree")
    entries = describe_tree(source)

    def put(name: str, data: bytes, mode: int = 0o644) -> Facts:
        file = make_file(pathlib.Path("in"), data, mode)
        must(*release.store(both, "put", file, name))
        return {key: value for key, value in describe(file).items() if key != "mtime_ns"}

    with first.serving() as process, second.serving():
        must(*release.store(both, "put", "-r", source / "tree", "tree"))
        must(*release.store(both, "put", "-r", source / "tree/private", "removed/tree"))
        for name in ("single/replaced", "single/put again", "removed/on both", "removed/on the first"):
            put(name, b"the old contents")
        must(*release.store(both, "rm", "-r", "removed/tree"))
        must(*release.store(both, "rm", "removed/on both"))
        must(*release.store(both, "rm", "single/put again"))
        must(*release.store([first], "rm", "removed/on the first"))
        for name, mode in {"single/replaced": 0o644, "single/put again": 0o644, "single/private": 0o600}.items():
            entries[name] = put(name, data_of(name, 200), mode)
        crash_during_put(release, first, process, out / "first", "single/replaced")

    for mirror in mirrors:
        copied = make_file(out / mirror / "copied/by hand", data_of("by hand", 50), 0o640)
        os.utime(copied, ns=(LONG_AGO_NS, LONG_AGO_NS))
        entries["copied/by hand"] = describe(copied)
    return store_facts(mirrors, entries, removed=["removed/on both", "removed/on the first", "removed/tree/secret"],
                       checksummed=["single/replaced", "tree/deep/er/large"])


def volume(release: Release, out: pathlib.Path) -> Facts:
    """Two volumes with their state files. One's writer detached, and the other's was killed with its server."""
    data = data_of("volume", 64 * 1024)
    for name in ("detached", "crashed"):
        server = Server(release.tool, "volume", make_file(out / f"{name}.img", data))
        with server.serving() as process, attaching(release.tool, server) as writer:
            if name == "crashed":
                kill(writer)
                kill(process)
    return contents(data)


RECIPES: dict[str, Callable[[Release, pathlib.Path], Facts]] = {
    each.__name__: each for each in (keys, allow_lists, mapped_file, plain_store, store, volume)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("name", help="of the new fixture, such as store-v3")
    parser.add_argument("build", type=pathlib.Path, help="the build folder whose programs write it")
    parser.add_argument("--headers", type=pathlib.Path, default=HEADERS, help="that build's engine/include")
    options = parser.parse_args()
    if (FIXTURES / f"{options.name}.tar.gz").exists():
        parser.error(f"{options.name} exists, and a released format never changes; choose another name")
    release = Release(options.build.resolve(), options.headers.resolve())
    with scratch_home() as home:
        (out := home / "out").mkdir()
        pack(options.name, out, RECIPES[options.recipe](release, out))


if __name__ == "__main__":
    main()
