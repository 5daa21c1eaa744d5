"""Asks a build for the names that programs and scripts rely on.

`python3 -m tests.compat.names` records them in names.txt, at a release. test_names.py asks again, and compares.
"""
import contextlib
import ctypes
import json
import multiprocessing
import os
import pathlib
import re
import socket
import sys
import urllib.error
from collections.abc import Callable, Iterable, Iterator

from tests.compat.header_names import c_names, cpp_names
from tests.compat.running import BUILD, HERE, SOURCE, UDP, Server, http_get, run, scratch_home
from tests.daemons import Daemon, eventually, free_address
from tests.namespaces import must, started

RECORD = HERE / "names.txt"
TOOL = BUILD / "apps/tagwire"
DAEMON = BUILD / "apps/tagwired"


def _usage(program: pathlib.Path, *command: str) -> Iterator[tuple[str, bool]]:
    """Each subcommand, argument, flag and choice in the help, and whether it is required."""
    words = " ".join([program.name, *command])
    yield words, False
    for section in must(program, *command, "--help").split("\n\n"):
        title = section.strip().partition("\n")[0]
        for place, (names, rest) in enumerate(re.findall(r"(?m)^  (\S+)(.*)", section), 1):
            if title == "Subcommands:":
                yield from _usage(program, *command, names)
                continue
            value = " VALUE" if re.match(r" (?!Excludes:|Needs:)\S", rest) else ""
            for name in [f"argument {place}"] if title == "Positionals:" else names.split(","):
                yield f"{words}: {name}{value if name.startswith('-') else ''}", " REQUIRED" in rest
                for choices in re.findall(r":\{(.*?)\}", rest):
                    yield from ((f"{words}: {name} {choice}", False) for choice in choices.split(","))


def commands() -> Iterator[str]:
    yield from (name for program in (TOOL, DAEMON) for name, _ in _usage(program))
    tests = re.findall(r"One of (.*)", must(TOOL, "perf", "--help"))[0]
    yield from (f"tagwire perf: test {name}" for name in tests.split(", "))
    # The list lies between the shell's greeting and the first empty line.
    shell_help = run(TOOL, "shell", *UDP, script="help").stdout.partition("\n")[2].partition("\n\n")[0]
    yield from (f"tagwire shell: command {name}" for name in re.findall(r"(?m)^([a-z]+(?: [a-z]+)*)", shell_help))


def required() -> Iterator[str]:
    return (name for program in (TOOL, DAEMON) for name, is_required in _usage(program) if is_required)


# SILENT is a port on the loopback that is taken, and never answers. FREE is one that is not taken.
EXITING = """\
tagwire --version
tagwire
tagwire nonesuch
tagwire perf --nonesuch
tagwire perf nonesuch
tagwire perf send --level persistent
tagwire perf --listen SILENT
tagwire ping 127.0.0.1:0
tagwire ping SILENT
tagwire ping SILENT --link nonesuch
tagwire ping SILENT --link daemon:missing.sock
tagwire ping SILENT --key-file garbage
tagwire ping SILENT --key-file missing
tagwire keygen new.key
tagwire keygen garbage
tagwire demo missing
tagwire check --link af_packet:nonesuch
tagwire store put garbage name
tagwire store put missing name --connect SILENT
tagwire volume serve missing --listen FREE
tagwire volume serve garbage --listen FREE
tagwire volume attach --connect SILENT
tagwired --version
tagwired
tagwired --config missing
tagwired --config garbage --check
tagwired --config absent-link.toml --check
tagwired --config absent-link.toml
"""


def exit_statuses() -> Iterator[str]:
    pathlib.Path("garbage").write_text("garbage\n")
    pathlib.Path("absent-link.toml").write_text('link = "af_packet:nonesuch"\nsocket = "node.sock"\nmetrics = false\n')
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        taken = "%s:%d" % silent.getsockname()
        for line in EXITING.splitlines():
            program, *words = line.replace("SILENT", taken).replace("FREE", free_address()).split()
            yield f"{line}: {run(BUILD / 'apps' / program, *words).returncode}"


def _shape(value: object, path: str) -> Iterator[str]:
    """The path of each key, with the type of its value."""
    if isinstance(value, dict):
        # These tables have a row for each name. The names in others come from the machine or its drivers.
        if path.startswith(("shell show port info", "shell show port stats")) and "name" in value:
            path, value = f"{path[:-1]}{value['name']}]", {"value": value["value"]}
        for key, each in value.items():
            yield from _shape(each, f"{path}.{'ADDRESS' if key.startswith('127.') else key}")
    elif isinstance(value, list):
        yield f"{path}: list"
        for each in value:
            yield from _shape(each, f"{path}[]")
    kinds = {dict: "object", bool: "boolean", int: "number", float: "number", str: "string"}
    if type(value) in kinds and not (isinstance(value, dict) and path.endswith((" ", "]"))):
        yield f"{path}: {kinds[type(value)]}"


def _report(label: str, *words: object, script: str = "") -> Iterator[str]:
    result = run(TOOL, *words, "--json", script=script)
    yield f"{label} exits with {result.returncode}"
    for line in result.stdout.splitlines():
        yield from _shape(json.loads(line), f"{label} ")


SHELL_SCRIPTS = [
    "show port info", "show port stats", "show port xstats", "show cores", "show endpoints", "show clients",
    "show neighbour 127.0.0.2", "show refusals", "flow list", "expose any 1 8; show targets", "start self; stop",
    'expose self 7 "hello"; read self 7 5; wait', 'recv 3; send self 3 "x"; wait; show peers; show traffic']


def tool_reports() -> Iterator[str]:
    with Daemon(BUILD, pathlib.Path.cwd(), link="memif:link") as node, \
            started(TOOL, "perf", "--link", node.link, "--listen", "0.0.0.0", ready="listening"):
        link = ["--link", node.link]
        for script in SHELL_SCRIPTS:
            yield from _report(f"shell {script}", "shell", *link, script=script.replace("; ", "\n"))
        yield from _report("ping", "ping", "127.0.0.1", *link, "--count", 1)
        yield from _report("top", "top", *link, "--count", 1, "--interval", 0.05)
        yield from _report("capture", "capture", "packets", *link, "--seconds", 0.01)
    address = free_address()
    with started(TOOL, "perf", *UDP, "--listen", address, ready="listening"):
        # Its verdicts, and so its exit status, depend on the machine.
        yield from (each for each in _report("check", "check", address, *UDP) if " exits with " not in each)
        for test in ("pingpong", "rpc-put"):
            yield from _report(f"perf {test}", "perf", test, *UDP, "--connect", address, "--count", 10)
    pathlib.Path("small").write_text("small")
    yield from _report("demo", "demo", "small")
    pathlib.Path("disk.img").write_bytes(bytes(1 << 20))
    with (volume := Server(TOOL, "volume", "disk.img")).serving():
        yield from _report("volume bench", "volume", "bench", *UDP, *volume.connect, "--seconds", 0.05)


def store_reports() -> Iterator[str]:
    pathlib.Path("tree").mkdir()
    pathlib.Path("tree/file").write_text("small")
    first, second = Server(TOOL, "store", "first"), Server(TOOL, "store", "second")

    def store(label: str, words: str, servers: Iterable[Server] = (first, second)) -> Iterator[str]:
        return _report(f"store {label}", "store", *words.split(), *UDP, *(w for each in servers for w in each.connect))

    with first.serving():
        with second.serving():
            yield from store("put", "put tree/file name")
            yield from store("get", "get name copy")
            yield from store("ls", "ls")
            yield from store("rm", "rm name")
            yield from store("get (no such object)", "get name copy")
            yield from store("put -r", "put -r tree tree", [first])
            yield from store("verify (a copy is missing)", "verify")
            yield from store("verify --repair", "verify --repair")
            yield from store("verify", "verify")
            yield from store("get -r", "get -r tree restored")
            for mirror in ("first", "second"):
                os.mkfifo(f"{mirror}/file")
            yield from store("put -r (a FIFO is in the way)", "put -r tree .")
            for mirror in ("first", "second"):
                damaged = pathlib.Path(mirror, "tree/file")
                before = damaged.stat()
                damaged.write_text("SMALL")
                os.utime(damaged, ns=(before.st_atime_ns, before.st_mtime_ns))
            yield from store("get -r (no copy is good)", "get -r tree again")
            yield from store("rm -r", "rm -r tree")
        yield from store("ls (a mirror is gone)", "ls")


def example_configuration() -> dict[str, object]:
    """Each key of the daemon's, with a value that is not its default. This makes the files that they name."""
    must(TOOL, "keygen", "cluster.key")
    pathlib.Path("allowed").write_text(must(TOOL, "keygen", "--node", "node.key"))
    return dict(link="memif:link", address="198.18.0.1/24", gateway="198.18.0.254", vlan=7, dscp=10, mtu=1300,
                cores=[-1, -1], spin=True, security="none", key_file="cluster.key", node_key_file="node.key",
                allow_list_file="allowed", socket="node.sock", group="0", metrics="127.0.0.1:9465", ping=False,
                drain_seconds=1, log_level="debug", max_clients=9, max_clients_per_user=8, client_endpoints=7,
                client_memory_mib=64, endpoint_operations=4096, endpoint_peers=16, endpoint_unexpected_mib=4)


def configuration() -> Iterator[str]:
    """The lines that the daemon accepts."""
    example = example_configuration()
    others: dict[str, list[object]] = {
        "security": ["gcm"], "metrics": [False, ":9465"], "log_level": ["info", "warning", "error"],
        "link": ["pci:0000:00:05.0", "af_xdp:eth1", "af_packet:eth1", "vdev:net_null0", "udp", "udp:lo",
                 "udp:127.0.0.0/8"]}
    for key, first in example.items():
        for value in (first, *others.get(key, ())):
            keys = {"link": "memif:link"} | ({"address": example["address"]} if key == "gateway" else {}) | {key: value}
            pathlib.Path("one.toml").write_text("".join(f"{name} = {json.dumps(keys[name])}\n" for name in keys))
            if run(DAEMON, "--config", "one.toml", "--check").returncode == 0:
                yield f"{key} = {json.dumps(value)}"


# The values of other labels come from the machine and its traffic.
FIXED_LABELS = {"direction", "reason", "outcome", "queue", "limit", "state", "method", "event", "command", "kind",
                "path", "le"}


def _families(text: str) -> Iterator[str]:
    yield from (f"{name}: {kind}" for name, kind in re.findall(r"(?m)^# TYPE (\S+) (\S+)", text))
    for name, inside in re.findall(r"(?m)^(\w+)(?:\{(.*)\})? ", text):
        for label, value in re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', inside):
            yield f'{name}{{{label}="{value}"}}' if label in FIXED_LABELS else f"{name}{{{label}}}"


def metrics() -> Iterator[str]:
    address = free_address(socket.SOCK_STREAM)

    def is_ready() -> bool:
        with contextlib.suppress(urllib.error.HTTPError):
            return bool(http_get(address, "/readyz"))
        return False

    # On a DPDK link, and with a client and a peer, every family has a sample.
    with Daemon(BUILD, pathlib.Path.cwd(), link="memif:link", metrics=address) as node, \
            started(TOOL, "perf", "--link", "memif:link", "--listen", "127.0.0.2", ready="listening"), \
            started(TOOL, "perf", "--link", node.link, "--listen", "0.0.0.0", ready="listening"):
        must(TOOL, "ping", "127.0.0.2", "--link", node.link, "--count", 1)
        eventually(is_ready, "/readyz answers with 200")
        yield from (f"{route}: {http_get(address, route).strip()}" for route in ("/healthz", "/readyz"))
        yield from _families(http_get(address, "/metrics"))
    pathlib.Path("disk.img").write_bytes(bytes(512))
    with (volume := Server(TOOL, "volume", "disk.img")).serving():
        yield f"/healthz of a volume: {http_get(volume.metrics, '/healthz').strip()}"
        yield from (each for each in _families(http_get(volume.metrics, "/metrics")) if "_volume_" in each)
    with started(TOOL, "store", "serve", "measured", "--link", "udp", "--listen", free_address(), "--metrics", address,
                 ready="listening"):
        yield from (each for each in _families(http_get(address, "/metrics")) if "_store_" in each)


class _Counter(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char_p), ("value", ctypes.c_uint64)]


def _counters_on(link: str) -> list[str]:
    """It runs in a process of its own, which ends without freeing anything."""
    os.environ["TAGWIRE_LINK"] = link
    library = ctypes.CDLL(str(BUILD / "engine/libtagwire.so"))
    library.tw_last_error.restype = ctypes.c_char_p

    def call(function: str, *arguments: object) -> None:
        if library[function](*arguments) != 0:
            raise RuntimeError(f"{function}: {library.tw_last_error()}")

    node, endpoint, names = ctypes.c_void_p(), ctypes.c_void_p(), []
    call("tw_node_open", None, ctypes.byref(node))
    call("tw_endpoint_open", node, None, ctypes.byref(endpoint))
    for owner, handle in (("node", node), ("endpoint", endpoint)):
        found, index = ctypes.POINTER(_Counter)(), 0
        call(f"tw_{owner}_get_counters", handle, ctypes.byref(found))
        while name := found[index].name:
            names.append(f"{owner}: {name.decode()}")
            index += 1
    return names


def counters() -> Iterator[str]:
    with Daemon(BUILD, pathlib.Path.cwd(), link="udp", address="127.0.0.1", ping=False) as node:
        for mode, link in (("inline", "udp:lo"), ("attached", node.link)):
            with multiprocessing.get_context("fork").Pool(1) as process:
                yield from (f"{mode} {name}" for name in process.apply(_counters_on, [link]))


SECTIONS: dict[str, Callable[[], Iterator[str]]] = {each.__name__: each for each in (
    commands, required, exit_statuses, tool_reports, store_reports, configuration, metrics, counters, c_names,
    cpp_names)}


def recorded() -> dict[str, set[str]]:
    _, *parts = re.split(r"(?m)^\[(\w+)\]$", RECORD.read_text())
    return {section: set(filter(None, text.splitlines())) for section, text in zip(parts[::2], parts[1::2])}


def documented_but_not_in(found: dict[str, set[str]]) -> set[str]:
    """The manual's configuration keys and metrics that the functions above do not reach."""
    def page(name: str) -> str:
        return (SOURCE / "docs" / name).read_text()
    table = page("daemon.md").partition("| key |")[2].partition("\n\n")[0]
    keys = {key for row in table.splitlines()[2:] for key in re.findall(r"`(\w+)`", row.split("|")[1])}
    families = set(re.findall(r"`(tagwire_\w+)`", page("metrics.md") + page("volumes.md")))
    return (keys | families) - {re.split(r"\W", line)[0] for line in found["configuration"] | found["metrics"]}


def main() -> None:
    found = {}
    for section, ask in SECTIONS.items():
        with scratch_home():
            found[section] = set(ask())
    if missing := documented_but_not_in(found):
        sys.exit(f"the manual has {', '.join(sorted(missing))}, which this script did not find; extend it")
    RECORD.write_text("# The last release's names. `python3 -m tests.compat.names` writes this file.\n" + "".join(
        f"\n[{section}]\n" + "".join(f"{line}\n" for line in sorted(lines)) for section, lines in found.items()))


if __name__ == "__main__":
    main()
