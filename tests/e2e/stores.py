"""A store's server on loopback, and its client's commands."""
import contextlib
import os
import pathlib
import random
import subprocess

from conftest import BUILD, TAGWIRE, report_of, run, started

from tests.daemons import eventually, free_address, kill

CHUNK = 1 << 20
FAILING_FLUSH = ["env", f"LD_PRELOAD={BUILD}/tests/libfailing_flush.so", "TAGWIRE_FAIL_FLUSH=switch"]


def data_of(size, seed=0):
    return random.Random(seed).randbytes(size)


class Store:
    def __init__(self, name):
        self.folder = pathlib.Path(name)
        self.address = free_address()

    def serving(self, *before):
        return started(*before, TAGWIRE, "store", "serve", self.folder, "--listen", self.address,
                       ready="listening")

    def words(self, *words):
        return [str(word) for word in (TAGWIRE, "store", *words, "--connect", self.address)]

    def run(self, *words):
        return run(*self.words(*words))

    def put(self, name, data, *words):
        pathlib.Path("in").write_bytes(data)
        return self.run("put", "in", name, *words)

    def get(self, name):
        return subprocess.run(self.words("get", name, "-"), capture_output=True, check=True,
                              timeout=120).stdout

    def objects(self):
        return {each["name"]: each["bytes"] for each in report_of(self.run("ls", "--json"))["objects"]}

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
    def restarted(self):
        """Kills `process`, and serves again."""
        kill(self.process)
        with self.serving() as self.process:
            yield


class Mirrors(Store):
    """Its commands go to both."""

    def __init__(self):
        self.first, self.second = self.both = Store("first"), Store("second")

    def words(self, *words):
        return [*self.first.words(*words), "--connect", self.second.address]


@contextlib.contextmanager
def two_mirrors():
    made = Mirrors()
    with made.first.serving() as made.first.process, made.second.serving() as made.second.process:
        yield made


def describe(top):
    """The mode, time and contents of all that is in a folder."""
    found = {}
    for path in (pathlib.Path(top), *pathlib.Path(top).rglob("*")):
        contents = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        found[str(path.relative_to(top))] = path.lstat().st_mode, path.lstat().st_mtime_ns, contents
    return found
