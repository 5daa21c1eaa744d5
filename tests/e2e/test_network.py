"""Real links through switches and routers that lose, drop and mix in other traffic."""
import contextlib
import pathlib
import random
import re
import sys

import pytest
from conftest import TAGWIRE, assert_one_line, perf_on, report_of, run, serving, started, verified

from tests.namespaces import Switch

LINKS = ["af_packet:eth0", "udp"]
BULK = ["tagged-write", "--size", "300K", "--count", 20]
HERE = pathlib.Path(__file__).parent


@pytest.fixture
def switch(network):
    return Switch(network, 2)


@contextlib.contextmanager
def capture(host, count, selection):
    """Gives a list, which holds tcpdump's text after the block."""
    words = [*host.enter, "tcpdump", "-i", "eth0", "-Z", "root", "--immediate-mode", "-c", count, "-w",
             "dump"]
    text = []
    with started(*words, selection, ready="listening", stream="stderr") as process:
        yield text
        assert process.wait(20) == 0
    text.append(run("tcpdump", "-Z", "root", "-nev", "-r", "dump").stdout)


@pytest.mark.parametrize("link", LINKS)
def test_everything_completes_at_ten_percent_loss(switch, link):
    client, server = switch.hosts
    switch.lose(10)
    with serving(server, link=link):
        for test in ["pingpong", "send", "tagged-write", "tagged-read", "rpc-put", "rpc-get"]:
            assert verified(client, server, test, "--size", "100K", "--count", 20, link=link)["ops"] == 20
        assert verified(client, server, *BULK, link=link)["packets_lost"] > 200


@pytest.mark.parametrize("link", LINKS)
def test_a_switch_that_drops_jumbo_frames_lowers_the_mtu(switch, link):
    client, server = switch.hosts
    for host in switch.hosts:
        host.ip("link", "set", "eth0", "mtu", 9000)
    for port in ("port0", "port1"):
        switch.inside.ip("link", "set", port, "mtu", 9000)
    switch.drop("ip length > 1500")
    with serving(server, link=link):
        report = verified(client, server, *BULK, link=link)
        assert (report["mtu"], report["path_mtu"]) == (9000, 1500)
        assert "MTU fell to 1500" in run(*perf_on(client, link), "--connect", server.address, *BULK).stdout


@pytest.mark.parametrize("link", LINKS)
def test_a_path_that_is_dead_for_one_source_port_is_left(switch, link):
    client, server = switch.hosts
    switch.drop("udp sport 14791 @th,64,8 4")  # the server's data packets
    with serving(server, link=link):
        verified(client, server, "rpc-get", "--size", "300K", "--count", 5, link=link)


@pytest.mark.parametrize("link", LINKS)
def test_packets_carry_the_dscp_and_take_ecn(hosts, link):
    client, server = hosts
    with serving(server), capture(server, 5, f"udp and src {client.address}") as text:
        verified(client, server, "pingpong", "--count", 10, "--dscp", 46, link=link)
    assert re.findall(r"tos (\S+), ttl", text[0]) == ["0xba,ECT(0)"] * 5


def test_the_store_takes_requests_that_loss_has_put_out_of_order(switch):
    client, server = switch.hosts
    switch.lose(10)
    data = random.Random(1).randbytes((1 << 20) + 1)
    pathlib.Path("in").write_bytes(data)
    name = "/".join(["x" * 250] * 4)
    with started(*server.enter, TAGWIRE, "store", "serve", "store", "--listen", "0.0.0.0", ready="listening"):
        for _ in range(15):
            client.run(TAGWIRE, "store", "put", "in", name, "--connect", server.address, "--mtu", 576)
        client.run(TAGWIRE, "store", "get", name, "out", "--connect", server.address)
    assert pathlib.Path("out").read_bytes() == data


def test_a_router_is_found_in_the_kernels_table_or_given(network):
    router = network.add("router")
    router.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
    client, server = (network.attach(f"host{net}", f"198.18.{net}.1", router, f"port{net}") for net in (1, 2))
    for net in (1, 2):
        router.ip("address", "add", f"198.18.{net}.254/24", "dev", f"port{net}")
    server.ip("route", "add", "default", "via", "198.18.2.254")
    with serving(server):
        verified(client, server, *BULK, "--address", "198.18.1.7/24", "--gateway", "198.18.1.254")


def test_a_vlan_carries_traffic_on_a_port_that_strips_its_tags(hosts):
    client, server = hosts
    with serving(server, "--vlan", 7), capture(server, 20, "vlan 7 and udp"):
        verified(client, server, *BULK, "--vlan", 7)


def test_a_vlan_carries_traffic_on_a_port_that_does_not():
    assert report_of(run(TAGWIRE, "perf", *BULK, "--vlan", 7, "--verify", "--json"))["errors"] == 0


@pytest.mark.parametrize("words, phrase", [
    (["--link", "udp", "--vlan", 7], "the kernel chooses"),
    (["--link", "memif:link", "--gateway", "192.0.2.9"], "prefix"),
    (["--link", "memif:link", "--address", "192.0.2.1/24", "--gateway", "192.0.3.9"], "not another host"),
    (["--dscp", 64], "--dscp"),
])
def test_network_options_that_cannot_work_are_named(words, phrase):
    assert_one_line(run(TAGWIRE, "perf", "send", "--connect", "127.0.0.1", *words), 2, phrase)


@pytest.mark.parametrize("kernel_has_the_address", [False, True])
def test_a_ping_gets_one_answer(hosts, kernel_has_the_address):
    client, server = hosts
    if not kernel_has_the_address:
        server.ip("address", "flush", "dev", "eth0")
    with serving(server):
        for size in (1, 1472):
            answer = client.run("ping", "-c", 3, "-i", 0.05, "-w", 20, "-s", size, server.address)
            assert "3 received" in answer and not re.search("DUP|wrong|BAD", answer)


@pytest.mark.alone
def test_foreign_frames_and_a_flood_of_handshakes_disturb_nothing_and_take_no_memory(hosts):
    client, server = hosts
    mac = server.run("cat", "/sys/class/net/eth0/address").strip()
    noise = [*client.enter, sys.executable, HERE / "noise.py", mac, server.address]

    def anonymous_kib(process):
        return int(re.search(r"RssAnon:\s+(\d+)", pathlib.Path(f"/proc/{process.pid}/status").read_text())[1])

    with serving(server) as process, started(*noise, ready="sending") as flood:
        verified(client, server, "pingpong", "--count", 2000)
        before = anonymous_kib(process)
        for _ in range(50):
            assert flood.stdout.readline()
        verified(client, server, "pingpong", "--count", 2000)
        assert anonymous_kib(process) - before < 512
