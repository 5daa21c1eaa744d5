"""What scripts and dashboards rely on. The release's own programs say what that is, so no list is kept here."""
import contextlib
import json
import pathlib
import re
import socket
import urllib.error
import urllib.request

import pytest

from tests.compat.programs import UDP
from tests.daemons import Daemon, eventually, free_address
from tests.e2e.conftest import run, succeeds
from tests.namespaces import started


def usage_of(program, *command):
    """Each subcommand, positional argument, flag and choice in the help, and what is required."""
    offered, required = set(), set()
    for section in succeeds(program, *command, "--help").split("\n\n"):
        title = section.strip().partition("\n")[0]
        for place, (names, rest) in enumerate(re.findall(r"(?m)^  (\S+)(.*)", section)):
            if title == "Subcommands:":
                inner = usage_of(program, *command, names)
                offered |= {(*command, names), *inner[0]}
                required |= inner[1]
                continue
            takes_value = bool(re.match(r" (?!Excludes:|Needs:)\S", rest))
            for name in [f"argument {place}"] if title == "Positionals:" else names.split(","):
                offered.add((*command, name, takes_value))
                offered |= {(*command, name, choice) for choices in re.findall(r":\{(.*?)\}", rest)
                            for choice in choices.split(",")}
                if " REQUIRED" in rest:
                    required.add((command, name))
    return offered, required


@pytest.mark.parametrize("program, sample", [("tool", ("store", "put", "--security", "none")),
                                             ("daemon", ("--config", True))], ids=["tagwire", "tagwired"])
def test_each_subcommand_and_flag_is_still_there(release, today, program, sample):
    (offered, required), (offered_now, required_now) = (usage_of(getattr(each, program)) for each in (release, today))
    assert sample in offered and required
    assert offered - offered_now == set()
    assert {each for each in required_now - required if not each[0] or each[0] in offered} == set()


def test_each_perf_test_and_shell_command_is_still_there(release, today):
    def words_of(version):
        tests = re.search(r"One of (.*)", succeeds(version.tool, "perf", "--help"))[1].split(", ")
        commands = re.findall(r"(?m)^([a-z]+(?: [a-z]+)*)", succeeds(version.tool, "shell", *UDP, input="help"))
        return {*tests, *commands}
    old = words_of(release)
    assert {"raw-send", "show port info", "flow destroy"} <= old
    assert old - words_of(today) == set()


@pytest.mark.parametrize("status, words", [
    (0, "tool --version"),
    (2, "tool"),
    (2, "tool nonesuch"),
    (2, "tool perf --nonesuch"),
    (2, "tool perf nonesuch"),
    (2, "tool perf send --level persistent"),
    (2, "tool ping 127.0.0.1:0 {udp}"),
    (2, "tool ping {silent} --link nonesuch"),
    (2, "tool ping {silent} {udp} --key-file garbage"),
    (2, "tool ping {silent} {udp} --key-file missing"),
    (1, "tool ping {silent} {udp}"),
    (1, "tool ping {silent} --link daemon:missing.sock"),
    (1, "tool perf {udp} --listen {silent}"),
    (1, "tool keygen garbage"),
    (1, "tool demo missing"),
    (1, "tool check --link af_packet:nonesuch"),
    (2, "tool store put garbage name"),
    (1, "tool store put missing name {udp} --connect {silent}"),
    (0, "daemon --version"),
    (2, "daemon"),
    (2, "daemon --config missing"),
    (2, "daemon --config garbage --check"),
    (0, "daemon --config absent.toml --check"),
    (1, "daemon --config absent.toml"),
])
def test_the_exit_status_is_the_same(release, today, status, words):
    pathlib.Path("garbage").write_text("garbage\n")
    pathlib.Path("absent.toml").write_text('link = "af_packet:nonesuch"\nsocket = "node.sock"\nmetrics = false\n')
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        program, *rest = words.format(udp=" ".join(UDP), silent="%s:%d" % silent.getsockname()).split()
        results = [run(getattr(each, program), *rest) for each in (release, today)]
    assert [each.returncode for each in results] == [status, status], [each.stderr for each in results]


def shape_of(value, path):
    """The path of each key, with the type of its value. In a table of names, each name counts as a key."""
    if isinstance(value, dict):
        if "name" in value and ("value" in value or "verdict" in value):
            path = f"{path}[{value['name']}]"
        return {(path, "object")}.union(*(shape_of(each, f"{path}.{key}") for key, each in value.items()))
    if isinstance(value, list):
        return {(path, "list")}.union(*(shape_of(each, path) for each in value))
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


SHELL_SCRIPTS = [
    "show port info", "show port stats", "show port xstats", "show cores", "show endpoints", "show clients",
    "show neighbour 127.0.0.2", "flow list", "expose any 1 8\nshow targets", "start self\nstop",
    'expose self 7 "hello"\nread self 7 5\nwait', 'recv 3\nsend self 3 "x"\nwait\nshow peers\nshow traffic']


def reports_of(tool, daemon, folder):
    """The shapes of all that one version's tool prints as JSON, with one version's daemon."""
    shapes = set()

    def note(label, *words, status=0, **options):
        result = run(tool, *words, "--json", **options)
        assert result.returncode == status and result.stdout, (label, result.stderr)
        for line in result.stdout.splitlines():
            shapes.update(shape_of(json.loads(line), label))

    pathlib.Path("small").write_text("small")
    with Daemon(daemon.build, folder, link="memif:link") as node, \
            started(tool, "store", "serve", "objects", "--link", node.link, "--listen", "0.0.0.0", ready="listening"):
        link = ["--link", node.link]
        for script in SHELL_SCRIPTS:
            note(script, "shell", *link, input=script)
        note("ping", "ping", "127.0.0.1", *link, "--count", 1)
        for words in (["put", "small", "name"], ["ls"], ["get", "name", "copy"], ["rm", "name"]):
            note(f"store {words[0]}", "store", *words, *link, "--connect", "127.0.0.1")
        note("failed get", "store", "get", "name", "copy", *link, "--connect", "127.0.0.1", status=1)
        note("top", "top", *link, "--count", 1, "--interval", 0.05)
        note("capture", "capture", "packets", *link, "--seconds", 0.01)
    if tool == daemon.tool:
        address = free_address()
        with started(tool, "perf", *UDP, "--listen", address, ready="listening"):
            note("check", "check", address, *UDP)
            for test in ("pingpong", "rpc-put"):
                note(test, "perf", test, *UDP, "--connect", address, "--count", 10)
        note("demo", "demo", "small")
    return shapes


def test_each_json_key_keeps_its_name_and_type(release, today, folder):
    old = reports_of(release.tool, release, folder)
    assert {("ping.min_us", "number"), ("show port stats.rows[packets_sent].value", "number")} <= old
    assert old - reports_of(today.tool, today, folder) == set()
    through_daemon = {each for each in old if not each[0].startswith(("check", "pingpong", "rpc-put", "demo"))}
    assert through_daemon - reports_of(release.tool, today, folder) == set()
    assert through_daemon - reports_of(today.tool, release, folder) == set()


# The values of other labels come from the machine and its traffic.
FIXED_LABELS = {"direction", "reason", "outcome", "queue", "limit", "state", "method", "event", "le"}


def metrics_of(version, folder):
    """Each family with its type, and each sample with its label names and their fixed values."""
    address = free_address(socket.SOCK_STREAM)

    def get(path):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}{path}",
                                                                               timeout=60) as reply:
            return reply.read().decode()

    def is_ready():
        with contextlib.suppress(urllib.error.HTTPError):
            return get("/readyz")

    # On a DPDK link, and with a client and a peer, every family has a sample.
    with Daemon(version.build, folder, link="memif:link", metrics=address) as node, \
            started(version.tool, "perf", "--link", "memif:link", "--listen", "127.0.0.2", ready="listening"), \
            started(version.tool, "perf", "--link", node.link, "--listen", "0.0.0.0", ready="listening"):
        succeeds(version.tool, "ping", "127.0.0.2", "--link", node.link, "--count", 1)
        assert get("/healthz") == "ok\n"
        eventually(is_ready, "/readyz answers with 200")
        text = get("/metrics")
    found = set(re.findall(r"(?m)^# TYPE (\S+) (\S+)", text))
    for name, inside in re.findall(r"(?m)^(\w+)(?:\{(.*)\})? ", text):
        labels = re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', inside)
        found |= {(name, "label", label) for label, _ in labels}
        found |= {(name, label, value) for label, value in labels if label in FIXED_LABELS}
    return found


def test_each_metric_keeps_its_name_type_and_labels(release, today, folder):
    old = metrics_of(release, folder)
    documented = set(re.findall(r"`(tagwire_\w+)`", (release.source / "docs/metrics.md").read_text()))
    assert documented and documented <= {each[0] for each in old}
    assert ("tagwire_peer_bytes_total", "label", "peer") in old
    assert old - metrics_of(today, folder) == set()
