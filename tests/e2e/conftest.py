"""The built tool, and network namespaces to run it in."""
import contextlib
import json
import os
import pathlib
import shutil
import subprocess
import tempfile

import pytest

BUILD = pathlib.Path(os.environ.get("TAGWIRE_BUILD", pathlib.Path(__file__).parents[2] / "build/release"))
TAGWIRE = BUILD / "apps/tagwire"
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=-all"]


def run(*words, **options):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=120, **options)


def report_of(result):
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def assert_one_line(result, status, *phrases):
    assert result.returncode == status, result.stderr
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert "; " in result.stderr, "the cure follows the cause"
    for phrase in phrases:
        assert phrase in result.stderr


@contextlib.contextmanager
def started(*words, ready, stream="stdout"):
    """Runs a program for the length of the block, from when it has printed `ready`."""
    with subprocess.Popen(list(map(str, words)), text=True, **{stream: subprocess.PIPE}) as process:
        try:
            assert any(ready in line for line in getattr(process, stream)), f"{words} did not start"
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            finally:
                process.kill()


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    """The test's working folder and home."""
    with tempfile.TemporaryDirectory(prefix="tagwire-", dir="/tmp") as name:
        for variable in ("TAGWIRE_LINK", "TAGWIRE_KEY_FILE", "TAGWIRE_DPDK_LOG", "XDG_CONFIG_HOME"):
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setenv("HOME", name)
        monkeypatch.chdir(name)
        yield pathlib.Path(name)


@pytest.fixture
def unprivileged(folder):
    """The words that run the tool without privileges."""
    if os.geteuid() != 0:
        return [TAGWIRE]
    folder.chmod(0o777)
    return [*NOBODY, shutil.copy(TAGWIRE, folder)]


class Host:
    def __init__(self, name, address):
        self.name = f"tagwire-{os.getpid()}-{name}"
        self.address = address
        self.enter = ["ip", "netns", "exec", self.name]
        self.perf = [*self.enter, TAGWIRE, "perf", "--link", "af_packet:eth0"]

    def ip(self, *words):
        return run("ip", "-n", self.name, *words, check=True).stdout

    def packets_sent(self):
        return json.loads(self.ip("-s", "-j", "link", "show", "eth0"))[0]["stats64"]["tx"]["packets"]

    def serving(self, *words):
        return started(*self.perf, "--listen", self.address, *words, ready="listening")


@pytest.fixture
def hosts():
    """A client and a server, each in its own namespace, on a veth pair."""
    client, server = Host("client", "198.18.0.1"), Host("server", "198.18.0.2")
    try:
        if os.geteuid() != 0 or run("ip", "netns", "add", client.name).returncode != 0:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("network namespaces need root")
        run("ip", "netns", "add", server.name, check=True)
        client.ip("link", "add", "eth0", "type", "veth", "peer", "name", "eth0", "netns", server.name)
        for host in (client, server):
            host.ip("address", "add", f"{host.address}/24", "dev", "eth0")
            run("ip", "-n", host.name, "link", "set", "eth0", "addrgenmode", "none")
            host.ip("link", "set", "eth0", "up")
        yield client, server
    finally:
        for host in (client, server):
            if os.geteuid() == 0:
                run("ip", "netns", "delete", host.name)
