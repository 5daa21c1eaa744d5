"""Runs a build's programs on the loopback, for these tests and for the scripts that record their data."""
import contextlib
import os
import pathlib
import socket
import subprocess
import tempfile
import unittest.mock
import urllib.request
from collections.abc import Iterator

from tests.daemons import free_address
from tests.namespaces import must, started

HERE = pathlib.Path(__file__).resolve().parent
SOURCE = HERE.parents[1]
BUILD = pathlib.Path(os.environ.get("TAGWIRE_BUILD", SOURCE / "build/release")).resolve()
HEADERS = SOURCE / "engine/include"
UDP = ["--link", "udp", "--address", "127.0.0.1", "--mtu", "1500"]


@contextlib.contextmanager
def scratch_home() -> Iterator[pathlib.Path]:
    """A new working folder and home. It is on a disk, which mapped files and extended attributes need."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("TAGWIRE_", "XDG_"))}
    with tempfile.TemporaryDirectory(prefix="tagwire-", dir="/var/tmp") as name, contextlib.chdir(name), \
            unittest.mock.patch.dict(os.environ, kept, HOME=name, TAGWIRE_LINK="udp", clear=True):
        umask = os.umask(0o022)
        try:
            yield pathlib.Path(name)
        finally:
            os.umask(umask)


def run(*words: object, script: str = "") -> "subprocess.CompletedProcess[str]":
    return subprocess.run(list(map(str, words)), input=script, capture_output=True, text=True,
                          errors="surrogateescape", timeout=120)


def http_get(address: str, path: str) -> str:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}{path}", timeout=60) as reply:
        return str(reply.read().decode())


class Server:
    """`tagwire store serve` or `tagwire volume serve`, which keeps its address when it is started again."""

    def __init__(self, tool: pathlib.Path, kind: str, path: object) -> None:
        self.address, self.metrics = free_address(), free_address(socket.SOCK_STREAM)
        self.connect = ["--connect", self.address]
        self._words = [tool, kind, "serve", path, *UDP, "--listen", self.address]
        if kind == "volume":
            self._words += ["--metrics", self.metrics]

    def serving(self) -> "contextlib.AbstractContextManager[subprocess.Popen[str]]":
        return started(*self._words, ready="listening")


def attaching(tool: pathlib.Path, server: Server) -> "contextlib.AbstractContextManager[subprocess.Popen[str]]":
    """A volume's writer, with its socket at ./vhost."""
    return started(tool, "volume", "attach", *UDP, *server.connect, "--vhost-user", "vhost", ready="listening")


def mapped_file_program(build: pathlib.Path, headers: pathlib.Path) -> pathlib.Path:
    """Builds mapped_file.cpp in the working folder, with that build's library."""
    program = pathlib.Path("mapped_file").absolute()
    must("g++", "-std=c++20", f"-I{headers}", HERE / "mapped_file.cpp", "-o", program, f"-L{build}/engine",
         f"-Wl,-rpath,{build}/engine", "-ltagwire")
    return program
