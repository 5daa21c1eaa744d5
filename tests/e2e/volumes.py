"""A volume's server on loopback, and its clients."""
import contextlib
import os
import pathlib
import urllib.request

from conftest import TAGWIRE, run
from virtio import GET_ID, OK, Guest

from tests.daemons import eventually, free_address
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

    def attaching_nbd(self, *words, at="nbd"):
        return started(TAGWIRE, "volume", "attach", "--connect", self.address, "--nbd", at, *words, ready="listening")

    @contextlib.contextmanager
    def guest(self, *words, at="vhost", **options):
        with self.attaching(*words, at=at) as process, Guest(at, **options) as guest:
            guest.back_end = process
            yield guest

    def serve_once(self, *words, path=None):
        """For a server that is to refuse."""
        return run(TAGWIRE, "volume", "serve", path or self.path, "--listen", self.address, *words)

    def attach_once(self, *words):
        return run(TAGWIRE, "volume", "attach", "--connect", self.address, "--vhost-user", "refused", *words)

    def serial(self, *words, path=None):
        with self.serving(*words, path=path), self.guest("--read-only") as guest:
            assert guest.do(GET_ID, length=20) == OK
            return guest.data.rstrip(b"\0")

    def bench(self, *words, seconds=0.1):
        return run(TAGWIRE, "volume", "bench", "--connect", self.address, "--seconds", seconds, *words)

    def bytes(self, offset, length):
        with open(self.path, "rb") as file:
            return os.pread(file.fileno(), length, offset)


def goes_on(guest, back_end):
    """Connects a running guest to a new `attach`, and returns whether that serves it. If not, it must have ended."""
    with contextlib.suppress(ConnectionError):
        guest.connect()
    head = guest.start(GET_ID, length=20)
    eventually(lambda: guest.has_ended(head) or back_end.poll() is not None, "the guest is served or refused")
    if guest.has_ended(head):
        return guest.finish(head) == OK
    assert back_end.returncode == 1
    return False


def page_at(address):
    return urllib.request.urlopen(f"http://{address}/metrics").read().decode()


def says(process, words):
    return any(words in line for line in process.stdout)
