"""Programs that were written against a release, on today's library and on today's headers."""
import contextlib
import pathlib
import shutil
import subprocess

import pytest

from tests.compat.programs import compiled, on_library
from tests.daemons import Daemon
from tests.e2e.conftest import in_background, succeeds

# Its second link is the client's.
MODES = {"inline": ["udp", "udp"], "cores": ["udp", "udp", "cores"]}


def daemon_of(version, folder, name="node"):
    """As every_call.cpp expects it."""
    return Daemon(version.build, folder, name, link="udp", address="127.0.0.1", mtu=1400, cores=[-1, -1])


def passes(program, library, *words):
    with on_library(library) as before:
        assert succeeds(*before, program, "check", *words) == "passed\n"


@pytest.mark.parametrize("mode", MODES)
def test_every_call_is_right_on_the_release(old_program, release, mode):
    passes(old_program, release, *MODES[mode])


@pytest.mark.parametrize("mode", MODES)
def test_every_call_runs_on_todays_library(old_program, today, mode):
    passes(old_program, today, *MODES[mode])


@pytest.mark.parametrize("mode", MODES)
def test_every_call_runs_when_it_is_rebuilt(rebuilt_program, today, mode):
    passes(rebuilt_program, today, *MODES[mode])


@pytest.mark.parametrize("daemon", ["release", "today"])
@pytest.mark.parametrize("library", ["release", "today", "rebuilt"])
def test_every_call_runs_through_a_daemon(request, old_program, release, today, library, daemon, folder):
    program = request.getfixturevalue("rebuilt_program") if library == "rebuilt" else old_program
    with daemon_of(release if daemon == "release" else today, folder) as node:
        passes(program, release if library == "release" else today, node.link)


def test_every_call_crosses_the_wire_between_the_versions(old_program, pair, folder):
    with daemon_of(pair[0], folder, "server") as server, daemon_of(pair[1], folder, "client") as client:
        passes(old_program, pair[0], server.link, client.link)


def test_each_counter_keeps_its_name(old_program, release, today, folder):
    def names(version):
        found = set()
        with daemon_of(version, folder) as node, on_library(version) as before:
            for mode, words in {**MODES, "daemon": [node.link]}.items():
                found |= {(mode, name) for name in succeeds(*before, old_program, "names", *words).split()}
        return found
    old = names(release)
    assert {("inline", "endpoint.packets_sent"), ("daemon", "node.core1.frames_sent")} <= old
    assert old - names(today) == set()


@pytest.fixture(params=["binary", "rebuilt"])
def program(request, release, today, folder):
    """One of the release's programs: as it was built, or built again from its source with today's headers."""
    def get(binary, source):
        if request.param == "binary":
            return release.build / binary
        return compiled(release.source / source, today, folder / pathlib.Path(binary).name, f"-I{release.source}",
                        "-lfabric")
    return get


def test_the_readmes_example_runs(program, today):
    put = program("apps/put", "apps/examples/put.cpp")
    with on_library(today) as before, in_background(*before, put, "server") as server:
        try:
            assert succeeds(*before, put, "client") == "client: the server has it\n"
            assert server.communicate(timeout=60) == ("server got: hello, tagged RMA\n", "")
        finally:
            server.kill()


def test_the_probe_runs_inline_and_through_each_daemon(program, release, today, folder):
    probe = program("tests/probe", "tests/e2e/probe.cpp")
    with on_library(today) as before:
        assert int(succeeds(*before, probe, "latency", "udp", 50)) > 0
        for version in (release, today):
            with daemon_of(version, folder) as node:
                succeeds(*before, probe, "churn", node.link, 4)
                assert int(succeeds(*before, probe, "latency", node.link, 50)) > 0


def test_the_engine_peer_talks_to_its_like_on_the_release(program, release, today):
    def ask(peer, line):
        print(line, file=peer.stdin, flush=True)
        return dict(word.split("=") for word in peer.stdout.readline().split())

    succeeds(release.tool, "keygen", "key")
    with contextlib.ExitStack() as stack:
        peers = []
        for binary, version in ((release.build / "tests/engine_peer", release),
                                (program("tests/engine_peer", "tests/interop/engine_peer.cpp"), today)):
            words = [*stack.enter_context(on_library(version)), binary, "key"]
            peers.append(stack.enter_context(
                subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)))
        ports = [peer.stdout.readline().strip() for peer in peers]
        for peer, port in zip(peers, reversed(ports)):
            ask(peer, f"peer {port}")
        for owner, writer in (peers, reversed(peers)):
            ask(owner, "expose tag=7 length=4 writable=1")
            ask(writer, "write tag=7 data=abcd offset=1 wait=1 immediate=9")
            assert ask(writer, "next")["status"] == "ok"
            assert ask(owner, "next").items() >= {"status": "ok", "data": "00abcd00", "immediate": "9"}.items()
    assert [peer.returncode for peer in peers] == [0, 0]


@pytest.mark.parametrize("headers", ["release", "today"])
def test_the_headers_compile_under_strict_flags_and_beside_a_programs_own_names(release, today, headers, folder):
    source = folder / "strict.cpp"
    source.write_text("#include <tagwire/tagwire.hpp>\nnamespace v2 { int port; }\nusing namespace tagwire;\n"
                      "int main() { return Address::parse(\"127.0.0.1\").port + v2::port; }\n")
    compiled(source, release if headers == "release" else today, folder / "strict", "-fno-exceptions", "-fno-rtti",
             "-Werror", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wold-style-cast", "-Wuseless-cast")


def one_unit(sources, path):
    assert sources
    path.write_text("".join(f'#include "{each}"\n' for each in sorted(sources)))
    return path


def test_the_stores_sources_compile_and_link(release, today, folder):
    unit = one_unit(list(release.source.glob("apps/store/*.cpp")), folder / "store.cpp")
    compiled(unit, today, folder / "store.so", f"-I{release.source}", "-shared", "-fPIC", "-Wl,--no-undefined")


@pytest.mark.parametrize("provider", ["release", "rebuilt", "today"])
def test_the_libfabric_example_runs(release, today, provider, folder):
    """On the release's provider, on that provider built with today's headers, and on today's."""
    example, module = release.build / "apps/tagged_rma", folder / release.provider.name
    if provider == "rebuilt":
        example = compiled(release.source / "apps/examples/tagged_rma.c", today, folder / "tagged_rma", "-lfabric")
        unit = one_unit(list(release.source.glob("apps/libfabric/*.cpp")), folder / "provider.cpp")
        compiled(unit, today, module, f"-I{release.source}", '-DTAGWIRE_PROVIDER_NAME="tagwire"', "-shared", "-fPIC",
                 "-lfabric", "-Wl,--no-undefined", f"-Wl,--version-script={release.source}/apps/libfabric/exports.map")
    else:
        shutil.copy((release if provider == "release" else today).provider, module)
    with on_library(today) as before:
        assert succeeds(*before, f"FI_PROVIDER_PATH={folder}", "FI_PROVIDER=tagwire", example) == (
            "server got: hello, tagged RMA\nclient: the server has read 18 bytes\n")
