"""Debian's own libfabric and Open MPI programs, on the provider."""
import contextlib
import os
import pathlib
import re

import pytest
from conftest import BUILD, SOURCE, TAGWIRE, in_background, run, succeeds

from tests.daemons import eventually

MPIRUN = ("mpirun --allow-run-as-root --oversubscribe --mca pml cm --mca mtl ofi --mca btl self "
          "--mca mtl_ofi_provider_include tagwire").split()
NEWER = SOURCE / "build/libfabric-2.6/lib"


@pytest.fixture(autouse=True)
def provider(monkeypatch):
    monkeypatch.setenv("FI_PROVIDER_PATH", str(BUILD / "apps/libfabric"))


def test_fi_info_lists_it_and_starts_nothing(hosts, folder):
    for link in ("", "af_xdp:eth0", "pci:0000:00:1f.7"):
        text = hosts[0].run("env", f"TAGWIRE_LINK={link}", "strace", "-f", "-o", "calls", "fi_info", "-p", "tagwire")
        assert "provider: tagwire" in text and ("domain: eth0" in text) == ("pci" not in link)
        assert not re.search(r"clone3?\(|/dpdk/pmds", pathlib.Path("calls").read_text())
    assert os.listdir(folder) == ["calls"]
    assert run("fi_info", "-p", "tagwire", "-t", "FI_EP_MSG").returncode != 0


def test_only_what_can_reach_other_hosts_is_listed_unless_more_is_asked_for(hosts, alone_host):
    def domains(host, *words, link="udp"):
        text = run(*host.enter, "env", f"TAGWIRE_LINK={link}", "fi_info", "-p", "tagwire", *words).stdout
        return re.findall(r"domain: (\S+)", text)
    host = hosts[0]
    host.bring_up("lo")
    host.add_container_bridge()
    host.ip("link", "add", "eth1", "type", "veth", "peer", "name", "eth1", "netns", hosts[1].name)
    host.bring_up("eth1", "198.19.0.1")
    assert domains(host) == ["eth0"], "eth1 has no carrier"
    hosts[1].bring_up("eth1", "198.19.0.2")
    host.ip("route", "add", "default", "via", "198.19.0.2")
    eventually(lambda: domains(host) == ["eth1", "eth0"], "the default route goes first")
    assert domains(host, link="udp:eth0") == domains(host, link="udp:198.18.0.0/16") == ["eth0"]
    assert domains(host, "-d", "docker0") == ["docker0"]
    assert set(domains(host, "-d", "lo") + domains(alone_host)) == {"lo"}
    assert domains(host, link="udp:eth9") == []


def pingpong(hosts, links, *environment, name="tagwire", options=()):
    (client, server), words = hosts, ["fi_pingpong", "-p", name, "-e", "rdm", "-m", "tagged", "-c", "-I", 20,
                                      *options]
    for size in (64, 70_000):
        with in_background(*server.enter, "env", f"TAGWIRE_LINK={links[1]}", *environment, "timeout", 100, *words,
                           "-S", size) as listener:
            eventually(lambda: listener.poll() is not None or server.run("ss", "-Hlt"), "it listens")
            table = client.run("env", f"TAGWIRE_LINK={links[0]}", *environment, *words, "-S", size, server.address)
            assert listener.wait(60) == 0, listener.stderr.read()
        assert table.splitlines()[1].split()[1:3] == ["20", "=20"]


@pytest.mark.parametrize("link", ["udp", "af_xdp:eth0", "daemon"])
def test_fi_pingpong_checks_its_data(daemon, hosts, link):
    with contextlib.ExitStack() as stack:
        links = [link] * 2 if link != "daemon" else [
            stack.enter_context(daemon(f"node{index}", host, link="af_packet:eth0")).link
            for index, host in enumerate(hosts)]
        pingpong(hosts, links)


@pytest.mark.parametrize("setting, phrases", [
    ("TAGWIRE_KEY_FILE=own.key", ["198.18.0.2:", "different cluster key", "/own.key"]),
    ("TAGWIRE_LINK=daemon:node.sock", ["198.18.0.2:", "different cluster key", "/own.key"]),
    ("TAGWIRE_SECURITY=none", ["198.18.0.2:", "security set to none"]),
    ("TAGWIRE_KEY_FILE=missing.key", ["missing.key", "No such file"]),
    ("TAGWIRE_LINK=daemon:missing.sock", ["missing.sock"]),
    ("TAGWIRE_LINK=upd", ["'upd'"]),
    ("FI_TAGWIRE_PORTS=many", ["'many'", "20000-20099"])])
def test_a_failure_that_only_the_user_can_mend_gets_one_line(daemon, hosts, setting, phrases):
    (client, server), words = hosts, ["fi_pingpong", "-p", "tagwire", "-e", "rdm", "-I", 20, "-S", 64]
    succeeds(TAGWIRE, "keygen", "own.key")
    with daemon(host=client, link="udp", key_file="own.key"), \
            in_background(*server.enter, "timeout", 100, *words) as listener:
        try:
            eventually(lambda: server.run("ss", "-Hlt"), "it listens")
            # It does not look at the errors of its sends, so it may never end.
            with in_background(*client.enter, "timeout", 30, "env", setting, *words, server.address) as process:
                line = next((each for each in process.stderr if each.startswith("tagwire: ")), "")
                process.terminate()
                assert "tagwire: " not in process.stderr.read()
        finally:
            listener.terminate()
    assert [each for each in phrases if each not in line] == [], line


@pytest.mark.parametrize("link", ["udp", "af_packet:eth0"])
def test_it_runs_on_hosts_that_have_only_ipv6(ipv6_hosts, link):
    assert "FI_SOCKADDR_IN6" in ipv6_hosts[0].run("env", f"TAGWIRE_LINK={link}", "fi_info", "-p", "tagwire", "-v")
    pingpong(ipv6_hosts, [link] * 2, options=["-6"])


def test_the_same_binary_runs_on_libfabric_2_6(hosts):
    if not NEWER.exists():
        pytest.skip("./dev test fetches libfabric 2.6 only where there is micromamba")
    assert "libfabric: 2.6" in succeeds("env", f"LD_LIBRARY_PATH={NEWER}", "fi_info", "--version")
    pingpong(hosts, ["udp"] * 2, f"LD_LIBRARY_PATH={NEWER}")


def test_the_alias_takes_the_place_of_sockets_only_when_asked(hosts):
    alias = f"FI_PROVIDER_PATH=@{BUILD}/apps/libfabric/sockets"
    assert "fabric: tagwire" not in hosts[0].run("fi_info", "-p", "sockets")
    assert re.search(r"(?s)fabric: tagwire.*FI_PROTO_SOCK_TCP", hosts[0].run("env", alias, "fi_info", "-p", "sockets"))
    pingpong(hosts, ["udp"] * 2, alias, name="sockets")


@pytest.mark.parametrize("link", ["udp", "af_packet:eth0"])
@pytest.mark.parametrize("threading", ["safe", "domain"])
def test_a_program_may_exit_while_it_polls(hosts, link, threading):
    for who in ["thread"] * 10 + ["signal"] * 2:
        hosts[0].run("env", f"TAGWIRE_LINK={link}", BUILD / "tests/exit_while_polling", threading, who)


def test_netpipe_finds_every_byte_in_place(alone_host):
    result = run(*alone_host.enter, *MPIRUN, "-np", 2, "NPopenmpi", "-i", "-n", 5, "-u", 2 << 20)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Integrity check passed") > 30 and "failed" not in result.stderr
