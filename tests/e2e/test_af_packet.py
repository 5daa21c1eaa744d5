"""Two network namespaces on a veth pair."""
import pathlib
import sys

import pytest
from conftest import assert_one_line, perf_on, run, serving, started, verified

COUNT = 2000


@pytest.mark.parametrize("mtu", [1500, 9000])
@pytest.mark.alone
def test_one_server_verifies_every_test(hosts, mtu):
    client, server = hosts
    for host in hosts:
        host.ip("link", "set", "eth0", "mtu", mtu)
    with serving(server):
        for test in "pingpong send tagged-write tagged-read rpc-put rpc-get raw-pingpong raw-send".split():
            report = verified(client, server, test, "--size", 200001, "--count", 100)
            assert (report["ops"], report["mtu"]) == (100, mtu)


@pytest.mark.parametrize("test", ["tagged-write", "tagged-read"])
@pytest.mark.alone
def test_a_small_operation_is_one_packet_each_way(hosts, test):
    client, server = hosts
    with serving(server):
        verified(client, server, test, "--size", 1024, "--depth", 1, "--count", COUNT)
    # The slack is for the handshake, and for probes while the other process is off its core.
    for host in hosts:
        assert COUNT <= host.sent()["packets"] < 1.25 * COUNT


def test_a_capture_holds_no_plaintext(hosts):
    client, server = hosts
    tcpdump = ["tcpdump", "-i", "eth0", "-Z", "root", "--immediate-mode", "-s", 2048, "-c", 200, "-w", "dump"]
    control = f"import socket; socket.socket(type=2).sendto(b'in the clear', ('{server.address}', 9))"
    with serving(server), started(*server.enter, *tcpdump, ready="listening", stream="stderr") as capture:
        run(*client.enter, sys.executable, "-c", control, check=True)
        verified(client, server, "tagged-write", "--size", 1024, "--depth", 1, "--count", COUNT)
        assert capture.wait(20) == 0
    dump = pathlib.Path("dump").read_bytes()
    assert len(dump) > 100 * 1024
    assert b"in the clear" in dump
    assert b"tagwire!" not in dump, "every verified payload starts with this"


def test_an_address_that_the_kernel_lacks_is_answered_for(hosts):
    client, server = hosts
    server.ip("address", "flush", "dev", "eth0")
    with serving(server):
        assert verified(client, server, "pingpong", "--count", 10)["ops"] == 10


def test_interface_trouble_is_named(hosts):
    client, server = hosts
    words = [*perf_on(client), "send", "--connect", server.address]
    assert_one_line(run(*words, "--mtu", 9000), 2, "MTU 9000", "1500")
    client.ip("address", "flush", "dev", "eth0")
    assert_one_line(run(*words), 2, "no IP address")
    client.ip("link", "set", "eth0", "down")
    assert_one_line(run(*words), 1, "ip link set eth0 up")
