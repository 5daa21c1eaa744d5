"""The kernel socket link, and the security options, on loopback."""
import pathlib
import socket
import subprocess

import pytest
from conftest import TAGWIRE, assert_one_line, perf_on, report_of, run, started

from tests.daemons import eventually


@pytest.fixture
def address():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def serving(address, *words, tool=(TAGWIRE,)):
    return started(*tool, "perf", "--listen", address, *words, ready="link udp")


def perf(address, test, *words, tool=(TAGWIRE,)):
    return run(*tool, "perf", test, "--connect", address, "--address", "127.0.0.1", "--count", 50, "--verify",
               "--json", *words)


@pytest.mark.parametrize("security, cipher", [("gcm", "AES-128-GCM"), ("none", "none")])
def test_it_is_the_default_link_and_needs_no_privilege(address, unprivileged, security, cipher):
    options = ["--security", security, "--mtu", 1500]
    with serving(address, *options, tool=unprivileged):
        for test in ["pingpong", "send", "tagged-write", "tagged-read", "rpc-put", "rpc-get"]:
            report = report_of(perf(address, test, "--size", "300K", *options, tool=unprivileged))
            assert (report["link"], report["cipher"], report["errors"]) == ("udp", cipher, 0)


def test_differing_security_and_a_taken_port_are_named(address, monkeypatch):
    with serving(address):
        assert_one_line(run(TAGWIRE, "perf", "--listen", address), 1, "cannot take UDP port")
        monkeypatch.setenv("TAGWIRE_SECURITY", "none")
        assert_one_line(perf(address, "send"), 1, "only one side has security set to none")
        monkeypatch.setenv("TAGWIRE_SECURITY", "off")
        assert_one_line(perf(address, "send"), 2, "TAGWIRE_SECURITY")


def test_an_allow_list_admits_a_node_by_its_key(address):
    line = run(TAGWIRE, "keygen", "--node", "friend.key").stdout
    assert line == run(TAGWIRE, "keygen", "--public", "friend.key").stdout
    pathlib.Path("allowed").write_text(f"\ufeff# storage\r\n{line.strip()}  # friend\r\n")
    with serving(address, "--allow-list-file", "allowed"):
        assert report_of(perf(address, "send", "--node-key-file", "friend.key"))["ops"] == 50
        assert_one_line(perf(address, "send"), 1, "allow-list")
    assert_one_line(perf(address, "send", "--allow-list-file", "friend.key"), 2, "line 1")


@pytest.mark.parametrize("listen", ["127.0.0.1", "0.0.0.0"])
def test_a_busy_peer_gets_a_connected_socket_and_keeps_nobody_out(address, listen):
    port = int(address.split(":")[1])
    words = [TAGWIRE, "perf", "rpc-get", "--connect", address, "--seconds", "3", "--verify", "--json"]
    with serving(f"{listen}:{port}"), subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as busy:
        eventually(lambda: run("ss", "-Hun", "state", "established", f"sport = :{port}").stdout, "it is connected")
        assert run(TAGWIRE, "ping", address, "--count", 3).returncode == 0
        for option in socket.SO_REUSEADDR, socket.SO_REUSEPORT:
            with socket.socket(type=socket.SOCK_DGRAM) as thief, pytest.raises(OSError, match="in use"):
                thief.setsockopt(socket.SOL_SOCKET, option, 1)
                thief.bind(("127.0.0.1", port))
        assert '"errors":0' in busy.communicate()[0] and busy.returncode == 0
        assert report_of(perf(address, "tagged-write", "--size", "1M"))["errors"] == 0


def test_it_talks_to_a_dpdk_node_in_both_roles(hosts):
    client, server = hosts
    kernel = [*client.enter, TAGWIRE, "perf", "--link", "udp"]
    work = ["--size", "1M", "--count", 20, "--verify", "--json"]
    with started(*perf_on(server), "--listen", server.address, ready="listening"):
        assert report_of(run(*kernel, "tagged-write", "--connect", server.address, *work))["errors"] == 0
    client.ip("address", "add", "198.18.0.3/24", "dev", "eth0")
    with started(*kernel, "--listen", "0.0.0.0", ready="listening"):
        assert report_of(run(*perf_on(server), "rpc-put", "--connect", "198.18.0.3", *work))["errors"] == 0
