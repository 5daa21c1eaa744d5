"""`af_xdp` and `af_packet` beside the kernel's own traffic."""
import contextlib
import json
import pathlib
import re
import signal
import struct
import sys
import time

import pytest
from conftest import (BUILD, TAGWIRE, assert_one_line, in_background, perf_on, run, serving, shell, started, succeeds,
                      verified)

from tests.daemons import eventually
from tests.namespaces import connect

XDP = "af_xdp:eth0"
ECHO = """
import socket
datagrams = socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind(("", 7))
with socket.create_server(("", 7)) as server:
    print("ready", flush=True)
    datagrams.sendto(*datagrams.recvfrom(9))
    stream = server.accept()[0]
    while data := stream.recv(65536):
        stream.sendall(data)
"""
CALLER = """
import os, socket, sys
socket.setdefaulttimeout(20)
datagrams = socket.socket(type=socket.SOCK_DGRAM)
datagrams.sendto(b"hello", (sys.argv[1], 7))
assert datagrams.recv(9) == b"hello"
stream = socket.create_connection((sys.argv[1], 7))
print("ready", flush=True)
echoes = stream.makefile("rb")
for _ in range(200):
    stream.sendall(data := os.urandom(30000))
    assert echoes.read(len(data)) == data
"""
# It fills any ring, says so, and goes on for 30 s at most. Its pace leaves room in the veth's own ring.
FLOOD = """
import socket, sys, time
datagrams = socket.socket(type=socket.SOCK_DGRAM)
end, sent = time.monotonic() + 30, 0
while time.monotonic() < end:
    datagrams.sendto(bytes(1000), (sys.argv[1], int(sys.argv[2])))
    sent += 1
    if sent % 32 == 0:
        time.sleep(0.001)
    if sent == 10000:
        print("full", flush=True)
"""
# The child lives until its input ends.
FORKER = """
import ctypes, os, sys
assert ctypes.CDLL(sys.argv[1]).tw_node_open(None, ctypes.byref(ctypes.c_void_p())) == 0
if os.fork() == 0:
    print("forked", flush=True)
sys.stdin.read()
"""


def xdp_program(host):
    return json.loads(host.ip("-j", "link", "show", "eth0"))[0].get("xdp")


@pytest.mark.parametrize("link", [XDP, "af_packet:eth0"])
def test_ping_tcp_and_other_udp_keep_working(hosts, link):
    client, server = hosts
    with serving(server, link=link), started(*server.enter, sys.executable, "-c", ECHO, ready="ready"), \
            started(*client.enter, sys.executable, "-c", CALLER, server.address, ready="ready") as caller:
        for test in ("tagged-write", "tagged-read"):
            verified(client, server, test, "--size", "200K", "--count", 20, link=link)
        assert caller.wait(60) == 0
        for host, other in (hosts, reversed(hosts)):
            host.ip("neighbour", "flush", "dev", "eth0")
            host.run("ping", "-c", 1, "-W", 10, other.address)


def kernel_answers(client, server):
    """To pings, a datagram and a stream, in frames as large as the MTU."""
    client.ip("neighbour", "flush", "dev", "eth0")
    mtu = json.loads(server.ip("-j", "link", "show", "eth0"))[0]["mtu"]
    assert " 20 received" in client.run("ping", "-c", 20, "-i", 0.01, "-W", 10, "-s", mtu - 28, server.address)
    with started(*server.enter, sys.executable, "-c", ECHO, ready="ready"):
        client.run(sys.executable, "-c", CALLER, server.address)


@pytest.mark.parametrize("mtu", [1500, 3498])
def test_the_hosts_traffic_flows_past_a_stopped_node_whose_port_is_flooded(hosts, mtu):
    client, server = hosts
    for host in hosts:
        host.ip("link", "set", "eth0", "mtu", mtu)
    with serving(server, link=XDP) as node, contextlib.ExitStack() as stack:
        port = re.search(r":(\d+) ", server.run("ss", "-Hlun"))[1]
        node.send_signal(signal.SIGSTOP)
        stack.callback(node.send_signal, signal.SIGCONT)
        stack.enter_context(started(*client.enter, sys.executable, "-c", FLOOD, server.address, port, ready="full"))
        assert int(re.search(r"0_drops: (\d+)", server.run("ethtool", "-S", "eth0"))[1]) > 0, "no slot is left"
        kernel_answers(client, server)
        node.kill()
        node.wait()
        kernel_answers(client, server)


def xdp_sockets_opened(network, mtu, channels):
    """The slot size, headroom and bind flags that the kernel is given for each socket."""
    hosts = with_channels(network, "host", channels)
    for host in hosts:
        host.ip("link", "set", "eth0", "mtu", mtu)
    succeeds(*hosts[1].enter, "strace", "-f", "-o", "calls", "-e", "bind,setsockopt", "-X", "raw", "-xx", "-s", 64,
             TAGWIRE, "shell", "--link", XDP, input="")
    calls = pathlib.Path("calls").read_text()
    # These are SOL_XDP and XDP_UMEM_REG, whose value is a struct xdp_umem_reg.
    memories = re.findall(r'setsockopt\(\d+, 0x11b, 0x4, "(.*?)"', calls)
    flags = re.findall(r"sxdp_flags=(\w+)", calls)
    assert len(memories) == len(flags) == channels, calls
    return [(*struct.unpack_from("16xII", bytes.fromhex(memory.replace("\\x", ""))), int(each, 0))
            for memory, each in zip(memories, flags)]


XDP_COPY, XDP_USE_NEED_WAKEUP, XDP_PACKET_HEADROOM = 2, 8, 256


@pytest.mark.parametrize("mtu", [1500, 1700, 1701, 3498])
def test_no_nic_takes_its_buffer_size_from_xdp_slots_and_each_holds_a_frame(network, mtu):
    """Without XDP_COPY, ixgbe_configure_srrctl and igc_configure_rx_ring round a slot's room down to whole KiB, and
    make that the size of the buffers that the host's frames need too."""
    [(slot, headroom, flags)] = xdp_sockets_opened(network, mtu, 1)
    assert flags & XDP_COPY
    assert slot - headroom - XDP_PACKET_HEADROOM >= mtu + 18, "with an Ethernet header and a VLAN tag"


@pytest.mark.parametrize("channels", [1, 8, 24])
def test_no_nic_waits_for_a_full_xdp_ring(network, channels):
    """Without XDP_COPY, the *_run_xdp_zc of ixgbe, i40e and ice leave the queue at a full ring if there is
    XDP_USE_NEED_WAKEUP. With or without that, they have no buffer for the host once the fill ring is empty."""
    for _, _, flags in xdp_sockets_opened(network, 1500, channels):
        assert flags & (XDP_COPY | XDP_USE_NEED_WAKEUP) == XDP_COPY


@pytest.mark.parametrize("interface, address, options", [("eth0", "198.18.0.2", ["--vlan", 7]),
                                                         ("lo", "198.18.0.9", [])])
def test_xdp_refuses_to_take_all_of_an_address_that_the_host_has(hosts, interface, address, options):
    server = hosts[1]
    server.bring_up("lo", "198.18.0.9")
    result = run(*server.enter, TAGWIRE, "shell", "--link", XDP, "--address", address, *options, input="")
    assert_one_line(result, 2, f"the host has {address} on {interface}")


def test_xdp_gives_up_its_own_address_when_the_host_takes_it(daemon, hosts):
    client, server = hosts
    server.address = "198.18.0.9"
    with daemon(host=server, link=XDP, address=server.address) as node:
        server.ip("address", "add", f"{server.address}/24", "dev", "eth0")
        node.await_log("the link is down")
        kernel_answers(client, server)
        assert node.process.wait(30) == 1
        assert "the host has 198.18.0.9 on eth0" in node.log()


def test_a_forked_child_keeps_neither_the_xdp_filter_nor_its_queues(hosts):
    client, server = hosts
    with in_background(*server.enter, "env", f"TAGWIRE_LINK={XDP}", sys.executable, "-c", FORKER,
                       BUILD / "engine/libtagwire.so") as parent:
        assert parent.stdout.readline() == "forked\n"
        assert xdp_program(server)
        parent.kill()
        eventually(lambda: not xdp_program(server), "the filter goes")
        with serving(server, link=XDP):
            verified(client, server, "pingpong", "--count", 10)


@pytest.mark.parametrize("options", [[], ["--vlan", 7]])
def test_xdp_answers_for_an_address_that_the_kernel_lacks(hosts, options):
    client, server = hosts
    server.address = "198.18.0.9"
    with serving(server, *options, link=XDP):
        verified(client, server, "pingpong", "--count", 10, *options)
        for address in ["198.18.0.2"] + ([] if options else [server.address]):
            client.run("ping", "-c", 1, "-W", 10, address)


def test_the_xdp_filter_is_gone_however_the_program_ends(hosts):
    server = hosts[1]
    for end in ("terminate", "kill"):
        with serving(server, link=XDP) as listener:
            assert xdp_program(server)
            getattr(listener, end)()
        eventually(lambda: not xdp_program(server), "the filter goes")


def test_a_strangers_xdp_program_is_left_alone(hosts):
    _, server = hosts
    server.ip("link", "set", "eth0", "xdp", "object", BUILD / "pmd_glue/xdp_filter.o", "section", "xdp")
    assert_one_line(run(*perf_on(server, XDP), "--listen", server.address), 1, "ip link set eth0 xdp off")
    assert xdp_program(server)


def test_xdp_carries_its_largest_mtu_and_names_the_limit(hosts):
    client, server = hosts
    for host in hosts:
        host.ip("link", "set", "eth0", "mtu", 3498)
    with serving(server, link=XDP):
        report = verified(client, server, "tagged-write", "--size", "100K", "--count", 10, link=XDP)
        assert (report["mtu"], report["path_mtu"]) == (3498, 3498)
    server.ip("link", "set", "eth0", "mtu", 9000)
    assert_one_line(run(*perf_on(server, XDP), "--listen", server.address, "--mtu", 9000), 2, "3498")


@pytest.mark.parametrize("link", [XDP, "af_packet:eth0"])
def test_a_link_that_goes_down_is_reported_and_comes_back(daemon, hosts, link):
    client, server = hosts
    with daemon(host=server, link=link) as node, serving(server, link=node.link):
        for times, host in enumerate(hosts, 1):
            host.ip("link", "set", "eth0", "down")
            node.await_log("the link is down", times)
            host.ip("link", "set", "eth0", "up")
            node.await_log("the link is up", times)
            verified(client, server, "pingpong", "--count", 10)


def test_xdp_sends_again_after_its_ring_has_filled_while_the_interface_was_down(daemon, hosts):
    client, server = hosts
    with daemon(host=client, link=XDP, spin=True) as node, serving(server, link="udp"), \
            in_background(*perf_on(client, node.link), "--connect", server.address, "write", "--size", "1M",
                          "--seconds", 3) as load:
        for _ in range(3):
            time.sleep(0.5)
            client.ip("link", "set", "eth0", "down")
            time.sleep(0.2)
            client.ip("link", "set", "eth0", "up")
        assert load.wait(60) == 0


def with_channels(network, name, count):
    client, server = network.add(f"{name}0", "198.18.0.1"), network.add(f"{name}1", "198.18.0.2")
    connect(client, server, "numrxqueues", count, "numtxqueues", count)
    return client, server


def queues_of(node):
    return dict(tuple(row.values()) for row in shell("show port info", "--link", node.link)[0])["queues"]


@pytest.mark.parametrize("cores", [[0], [0, -1, -1]])
def test_xdp_hears_every_channel_and_takes_no_more_memory_for_more(daemon, network, cores):
    resident = {}
    for count in (24, 96):
        client, server = with_channels(network, f"of{count}-", count)
        with daemon(host=server, link=XDP, cores=cores) as node, serving(server, link=node.link):
            assert queues_of(node) == count
            # Each run has a port of its own, and so a channel by chance.
            for _ in range(8):
                verified(client, server, "tagged-write", "--size", "30K", "--count", 3, link="udp")
            counts = dict(tuple(row.values()) for row in shell("show port xstats", "--link", node.link)[0])
            assert counts["rx_good_packets"] > 8 * 60 and counts["rx_missed_errors"] == 0
            resident[count] = node.kib("VmRSS")
    assert resident[96] < 1.25 * resident[24]


def test_a_transfer_outlives_more_channels_and_another_mac_address(daemon, network):
    client, server = with_channels(network, "host", 8)
    client.run("ethtool", "-L", "eth0", "tx", 2)
    server.run("ethtool", "-L", "eth0", "rx", 2)
    with daemon(host=server, link=XDP) as node, serving(server, link=node.link), \
            in_background(*perf_on(client, "udp"), "--connect", server.address, "tagged-write", "--size", "30K",
                          "--verify", "--seconds", 4) as load:
        time.sleep(0.5)
        server.run("ethtool", "-L", "eth0", "rx", 8)
        client.run("ethtool", "-L", "eth0", "tx", 8)
        node.await_log("opened the port again: its NICs, their channels or their MTU")
        assert queues_of(node) == 8
        server.ip("link", "set", "eth0", "address", "02:00:00:00:00:99")
        node.await_log("opened the port again: its interface has another MAC address now")
        client.ip("neighbour", "flush", "dev", "eth0")
        assert load.wait(60) == 0


@pytest.mark.parametrize("link", [XDP, "af_packet:eth0"])
def test_a_daemon_whose_interface_stays_away_fails(daemon, hosts, link):
    with daemon(host=hosts[1], link=link) as node:
        hosts[1].ip("link", "delete", "eth0")
        assert node.process.wait(30) == 1
        assert "has been deleted, and the port did not open again (there is no such interface)" in node.log()


def test_check_and_start_up_give_the_drivers_reason_against_xdp(hosts):
    client, server = hosts
    client.ip("link", "set", "eth0", "mtu", 9000)
    reason = "eth0 refuses an XDP program (veth: Peer MTU is too large to set XDP)"
    assert_one_line(run(*perf_on(server, XDP), "--listen", server.address), 1, reason)
    result = run(*server.enter, TAGWIRE, "check", "--link", XDP)
    assert result.returncode == 1 and reason in result.stdout, result.stdout
