"""A volume's server on loopback, and its clients."""
import contextlib
import os
import pathlib

from conftest import TAGWIRE, run
from virtio import Guest

from tests.daemons import free_address
from tests.namespaces import started

MIB = 1 << 20
SIZE = 16 * MIB


class Volume:
    def __init__(self, path="disk.img", size=SIZE):
        self.path, self.address = pathlib.Path(path), free_address()
        with open(self.path, "wb") as file:
            file.truncate(size)

    def serving(self, *words, path=None):
        return started(TAGWIRE, "volume", "serve", path or self.path, "--listen", self.address, *words,
                       ready="listening")

    def attaching(self, *words, at="vhost"):
        return started(TAGWIRE, "volume", "attach", "--connect", self.address, "--vhost-user", at, *words,
                       ready="listening")

    @contextlib.contextmanager
    def guest(self, *words, at="vhost", **options):
        with self.attaching(*words, at=at) as process, Guest(at, **options) as guest:
            guest.back_end = process
            yield guest

    def bench(self, *words, seconds=0.1):
        return run(TAGWIRE, "volume", "bench", "--connect", self.address, "--seconds", seconds, *words)

    def bytes(self, offset, length):
        with open(self.path, "rb") as file:
            return os.pread(file.fileno(), length, offset)


def says(process, words):
    return any(words in line for line in process.stdout)
