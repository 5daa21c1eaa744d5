"""A store's server on loopback, and its client's commands."""
import contextlib
import json
import os
import pathlib
import random
import stat
import subprocess

import pytest
from conftest import BUILD, TAGWIRE, run, started, succeeds

from tests.daemons import eventually, free_address, kill

CHUNK = 1 << 20
FAILING_FLUSH = ["env", f"LD_PRELOAD={BUILD}/tests/libfailing_flush.so", "TAGWIRE_FAIL_FLUSH=switch"]
# Root can then no longer open what its permissions forbid.
WITHOUT_PRIVILEGES = ["setpriv", "--bounding-set=-all"] * (os.geteuid() == 0)


def data_of(size, seed=0):
    return random.Random(seed).randbytes(size)


class Store:
    def __init__(self, name):
        self.folder = pathlib.Path(name)
        self.address = free_address()

    def serve_words(self, *words):
        return [TAGWIRE, "store", "serve", self.folder, "--listen", self.address, *words]

    def serving(self, *before, words=()):
        return started(*before, *self.serve_words(*words), ready="listening")

    def words(self, *words):
        return [str(word) for word in (TAGWIRE, "store", *words, "--connect", self.address)]

    def run(self, *words):
        return run(*self.words(*words))

    def ok(self, *words):
        return succeeds(*self.words(*words))

    def put(self, name, data, *words):
        pathlib.Path("in").write_bytes(data)
        return self.run("put", "in", name, *words)

    def get(self, name):
        return subprocess.run(self.words("get", name, "-"), capture_output=True, check=True,
                              timeout=120).stdout

    def objects(self):
        return {each["name"]: each["bytes"] for each in json.loads(self.ok("ls", "--json"))["objects"]}

    def drafts(self):
        return list((self.folder / ".tagwire").glob("draft-*"))

    @contextlib.contextmanager
    def half_put(self, name):
        """A client that has sent some of an object, and waits for the rest on its standard input."""
        with subprocess.Popen(self.words("put", "-", name), stdin=subprocess.PIPE,
                              stdout=subprocess.DEVNULL) as client:
            try:
                client.stdin.write(data_of(2 * CHUNK + 1))
                client.stdin.flush()
                eventually(self.drafts, "the put begins")
                yield client
            finally:
                client.kill()

    @contextlib.contextmanager
    def restarted(self, *words):
        """Kills `process`, and serves again."""
        kill(self.process)
        with self.serving(words=words) as self.process:
            yield


class Mirrors(Store):
    """Its commands go to both."""

    def __init__(self):
        self.first, self.second = self.both = Store("first"), Store("second")

    def words(self, *words):
        return [*self.first.words(*words), "--connect", self.second.address]


@pytest.fixture
def store():
    made = Store("store")
    with made.serving() as made.process:
        yield made
    assert made.process.returncode in (0, -9)


@pytest.fixture
def mirrors():
    made = Mirrors()
    with made.first.serving() as made.first.process, made.second.serving() as made.second.process:
        yield made


def findings(stores, *words, status=1):
    """What `verify` finds, with each server as its folder's name."""
    result = stores.run("verify", "--json", *words)
    assert result.returncode == status, result.stderr
    places = {each.address: each.folder.name for each in getattr(stores, "both", [stores])}
    return {(each["name"], places[each["server"]], each["problem"]) for each in json.loads(result.stdout)["findings"]}


def write(files):
    for name, contents in files.items():
        pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
        pathlib.Path(name).write_bytes(contents.encode() if isinstance(contents, str) else contents)


def mode_of(path):
    return stat.S_IMODE(os.lstat(path).st_mode)


def damage(path, at=0):
    """As a disk does it, which leaves the time alone."""
    before = path.stat()
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, at)[0] ^ 1]), at)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def describe(top):
    """The mode, time and contents of all that is in a folder."""
    found = {}
    for path in (pathlib.Path(top), *pathlib.Path(top).rglob("*")):
        contents = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        found[str(path.relative_to(top))] = path.lstat().st_mode, path.lstat().st_mtime_ns, contents
    return found
