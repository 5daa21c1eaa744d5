"""The built tool, and network namespaces to run it in."""
import concurrent.futures
import contextlib
import json
import os
import pathlib
import shutil
import subprocess
import tempfile

import pytest

from tests.daemons import Daemon
from tests.namespaces import Network, started

SOURCE = pathlib.Path(__file__).parents[2]
PACKAGING = SOURCE / "apps/packaging"
BUILD = pathlib.Path(os.environ.get("TAGWIRE_BUILD", SOURCE / "build/release"))
RESTARTS = int(os.environ.get("TAGWIRE_RESTARTS", 4))
TAGWIRE = BUILD / "apps/tagwire"
TAGWIRED = BUILD / "apps/tagwired"
PROBE = BUILD / "tests/probe"
VALGRIND = ["valgrind", "--quiet", "--error-exitcode=9", "--undef-value-errors=no", "--fair-sched=yes"]
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=-all"]
# For a mount namespace, in which a package is then installed without changing this system's folders.
OVERLAY_SYSTEM = """
for folder in /usr /etc /var; do
  mkdir -p layers$folder layers/work$folder
  mount -t overlay none -o lowerdir=$folder,upperdir=$PWD/layers$folder,workdir=$PWD/layers/work$folder $folder
done
"""


def pytest_configure(config):
    config.addinivalue_line("markers", "alone: other load would add probes to its counts, or slow it much")


def run(*words, **options):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=120, **options)


def require_root(what):
    if os.geteuid() != 0:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} needs root")


@contextlib.contextmanager
def loop_device(path, *words):
    device = succeeds("losetup", "--find", "--show", *words, path).strip()
    try:
        yield device
    finally:
        succeeds("losetup", "--detach", device)


@contextlib.contextmanager
def mounted(place, *words):
    require_root("mounting")
    os.makedirs(place, exist_ok=True)
    succeeds("mount", *words, place)
    try:
        yield pathlib.Path(place)
    finally:
        succeeds("umount", "--lazy", place)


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


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    """The test's working folder and home."""
    with tempfile.TemporaryDirectory(prefix="tagwire-", dir="/tmp") as name:
        for variable in ("TAGWIRE_LINK", "TAGWIRE_KEY_FILE", "TAGWIRE_SECURITY", "TAGWIRE_DPDK_LOG",
                         "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
            monkeypatch.delenv(variable, raising=False)
        # The machine's own daemon is none of the tests' business.
        if os.path.exists("/run/tagwire"):
            monkeypatch.setenv("TAGWIRE_LINK", "udp")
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


def perf_on(host, link="af_packet:eth0"):
    return [*host.enter, TAGWIRE, "perf", "--link", link]


def serving(host, *words, link="af_packet:eth0"):
    return started(*perf_on(host, link), "--listen", host.address, *words, ready="listening")


def verified(client, server, *words, link="af_packet:eth0"):
    report = report_of(run(*perf_on(client, link), "--connect", server.address, "--verify", "--json", *words))
    assert report["errors"] == 0
    return report


@pytest.fixture
def network():
    with Network() as made:
        try:
            made.add("probe")
        except RuntimeError:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("network namespaces need root")
        yield made


@pytest.fixture
def hosts(network):
    """A client and a server, each in its own namespace, on a veth pair."""
    server = network.add("server", "198.18.0.2")
    return network.attach("client", "198.18.0.1", server, "eth0"), server


@pytest.fixture
def ipv6_hosts(network):
    """The same, with only IPv6."""
    server = network.add("server", "fd00::2")
    return network.attach("client", "fd00::1", server, "eth0"), server


@pytest.fixture
def daemon(folder):
    """Makes daemons, by default on loopback. All have the key of the test's home."""
    def make(name="node", host=None, **keys):
        defaults = {} if "link" in keys else {"link": "udp", "address": "127.0.0.1"}
        return Daemon(BUILD, folder, name, host.enter if host else (), **{**defaults, **keys})
    return make


@contextlib.contextmanager
def daemons_on(daemon, hosts, link):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(daemon(f"node{index}", host, link=link)) for index, host in enumerate(hosts)]


def restart_often(daemons, await_progress):
    """Restarts each of two daemons TAGWIRE_RESTARTS times: in turn, and at once."""
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for count in range(RESTARTS):
            for some in ([daemons] if count % 2 else [daemons[:1], daemons[1:]]):
                await_progress()
                list(pool.map(Daemon.restart, some))
    await_progress()


@pytest.fixture
def alone_host(network):
    """A namespace with only its loopback, where the default port is free."""
    host = network.add("alone", "127.0.0.1")
    host.bring_up("lo")
    return host


def succeeds(*words, **options):
    result = run(*words, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def in_background(*words):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(list(map(str, words)), text=True, **pipes)


def assert_put_works(server, client):
    """Each is the words that run the README's put, in any language."""
    with in_background(*server, "server") as process:
        assert "the server has it" in succeeds(*client, "client")
        assert process.communicate(timeout=60)[0] == "server got: hello, tagged RMA\n"


@contextlib.contextmanager
def visitor(host, link="udp", dead_timeout=0):
    """One endpoint, and a function that has it make a round trip. That gives its status, peer, MTU and sessions."""
    with in_background(*host.enter, PROBE, "visit", link, dead_timeout) as process:
        def visit(address):
            print(address, file=process.stdin, flush=True)
            return process.stdout.readline().split() or process.stderr.read()
        yield visit


def with_own_run_folder(host):
    """The words that run a command on the host with ./run as its /run, where the default daemon's socket is."""
    pathlib.Path("run").mkdir()
    return [*host.enter, "unshare", "--mount", "sh", "-c", 'mount --bind run /run && exec "$@"', "sh",
            "env", "--unset=TAGWIRE_LINK"]


def shell(script, *words, enter=()):
    """What a script prints: a list of rows for each table, and the completions."""
    lines = succeeds(*enter, TAGWIRE, "shell", "--json", *words, input=script).splitlines()
    return [each.get("rows", each) for each in map(json.loads, lines)]
