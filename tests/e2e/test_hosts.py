"""Hosts as they really are: several networks, addresses that change, NAT, storms, and an address that is stolen."""
import contextlib
import errno
import json
import pathlib
import signal
import threading
import time

import pytest
from conftest import (BUILD, PROBE, TAGWIRE, assert_one_line, in_background, perf_on, report_of, run, serving, started,
                      succeeds, verified, visitor)

from tests.daemons import eventually, freeze
from tests.namespaces import Switch, connect

BULK = ["tagged-write", "--size", "1M", "--count", 30]


def listening_anywhere(host, *words, link="udp", ready="listening"):
    return started(*perf_on(host, link), "--listen", "0.0.0.0", *words, ready=ready)


def add_second_network(hosts, mtu=1500):
    connect(*hosts, "mtu", mtu, names=("eth1", "eth1"), addresses=("198.19.0.1", "198.19.0.2"))


def finding(host, name, *words):
    checks = json.loads(run(*host.enter, TAGWIRE, "check", "--json", *words).stdout)["checks"]
    return next((each["verdict"], each["detail"]) for each in checks if each["name"] == name)


def test_the_announced_address_is_one_that_others_can_reach_unless_the_link_names_a_network(network):
    server = network.add("server", "198.18.0.2")
    client = network.add("client", "198.18.0.1")
    client.bring_up("lo")
    assert finding(client, "address", "--link", "udp") == ("warning", "127.0.0.1 on lo, because only loopback has "
                                                                      "an address")
    client.add_container_bridge()
    assert finding(client, "address", "--link", "udp")[0] == "warning"
    connect(client, server)
    add_second_network((client, server))
    assert "198.18.0.1 on eth0" in finding(client, "address", "--link", "udp")[1]
    client.ip("route", "add", "default", "via", "198.19.0.2")
    assert finding(client, "address", "--link", "udp") == (
        "ok", "198.19.0.1 on eth1, because it has a carrier and the default route")
    for link, address in (("udp", "198.19.0.1"), ("udp:eth0", "198.18.0.1"), ("udp:198.18.0.0/16", "198.18.0.1")):
        with listening_anywhere(client, link=link, ready=f"listening on {address}:"), visitor(server) as visit:
            assert visit(address)[0] == "no_target"
    with listening_anywhere(client, link="udp:eth0"), visitor(server) as visit:
        assert visit("198.19.0.1")[0] == "unreachable"
    for link, status, phrase in (("udp:eth9", 1, "no such interface"), ("udp:10.0.0.0/8", 1, "no address there"),
                                 ("udp:10.0.0.0/40", 2, "udp:10.1.0.0/16")):
        assert_one_line(run(*perf_on(client, link), "--listen", "0.0.0.0"), status, phrase)
    assert finding(client, "address", "--link", "udp:10.0.0.0/8")[0] == "failed"


def test_each_peer_gets_the_mtu_of_the_route_to_it(hosts):
    client, server = hosts
    add_second_network(hosts, mtu=9000)
    with listening_anywhere(server), visitor(client) as visit:
        assert [visit(address)[2] for address in ("198.18.0.2", "198.19.0.2")] == ["1500", "9000"]
        assert "through eth1, from 198.19.0.1" in finding(client, "route", "--link", "udp", "198.19.0.2")[1]
        assert "9000 gets through" in finding(client, "path mtu", "--link", "udp", "198.19.0.2")[1]


def test_a_server_gains_addresses_and_one_client_uses_several_at_once(hosts):
    client, server = hosts
    with listening_anywhere(server), visitor(client) as visit:
        for last in range(10, 13):
            server.ip("address", "add", f"198.18.0.{last}/24", "dev", "eth0")
        for _ in range(2):
            assert [visit(f"198.18.0.{last}")[0] for last in (2, 10, 11, 12)] == ["no_target"] * 4
        assert visit("198.18.0.2")[3] == "4", "no session has pushed another out"


@pytest.mark.parametrize("link", ["udp", "af_packet:eth0"])
def test_a_client_goes_on_in_its_session_when_its_address_is_replaced(hosts, link):
    client, server = hosts
    with serving(server, link=link), visitor(client) as visit:
        for last in (1, 7, 8):
            client.ip("address", "flush", "dev", "eth0")
            client.ip("address", "add", f"198.18.0.{last}/24", "dev", "eth0")
            assert visit(server.address) == ["no_target", "198.18.0.2:14791", "1500", "1"]


def test_a_transfer_goes_on_when_a_nat_forgets_its_mappings(network):
    router = network.add("router")
    router.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
    client, server = (network.attach(f"host{net}", f"198.18.{net}.1", router, f"port{net}") for net in (1, 2))
    for net in (1, 2):
        router.ip("address", "add", f"198.18.{net}.254/24", "dev", f"port{net}")
    client.ip("route", "add", "default", "via", "198.18.1.254")
    router.run("nft", "table ip nat { chain out { type nat hook postrouting priority 100; "
                      "oifname port2 masquerade random; }; }")

    def migrations():
        text = server.run("curl", "-s", "http://198.18.2.1:9464/metrics")
        return sum(float(line.split()[1]) for line in text.splitlines() if line.startswith("tagwire_migrations"))
    server.bring_up("lo")
    with serving(server, "--metrics", server.address, link="udp"), \
            in_background(*perf_on(client, "udp"), "--connect", server.address, "tagged-write", "--size", "100K",
                          "--seconds", 3, "--verify", "--json") as load:
        eventually(lambda: server.sent()["packets"] > 500, "the load starts")
        for moves in (1, 2, 3):
            router.run("conntrack", "-F")
            eventually(lambda: migrations() >= moves, "the server follows", 10)
        assert json.loads(load.communicate(timeout=60)[0])["errors"] == 0


@pytest.mark.parametrize("family", ["hosts", "ipv6_hosts"])
@pytest.mark.parametrize("link", ["udp", "af_packet:eth0", "af_xdp:eth0", "daemon"])
def test_a_stopped_peer_is_waited_for_and_a_dead_one_is_not(request, daemon, family, link):
    client, server = request.getfixturevalue(family)
    with daemon(host=client, link="udp") if link == "daemon" else contextlib.nullcontext() as node, \
            serving(server, link="udp" if node else link) as peer, \
            visitor(client, node.link if node else link, dead_timeout=1) as visit:
        assert visit(server.address)[0] == "no_target"
        freeze(peer)
        threading.Timer(2.5, peer.send_signal, [signal.SIGCONT]).start()
        assert visit(server.address)[0] == "no_target"
        peer.kill()
        peer.wait()
        start = time.monotonic()
        assert [visit(server.address)[0] for _ in range(2)] == ["peer_lost", "unreachable"]
        assert time.monotonic() - start < 30


@pytest.mark.parametrize("refusal", [errno.EINVAL, errno.EIO, errno.EPERM, errno.EMSGSIZE])
def test_any_refusal_of_segmentation_leads_to_plain_sends(hosts, refusal):
    client, server = hosts
    with serving(server, link="udp"):
        report = report_of(run(*client.enter, "env", f"LD_PRELOAD={BUILD}/tests/libno_segmentation.so",
                               f"REFUSAL={refusal}", TAGWIRE, "perf", "--link", "udp", "--connect", server.address,
                               *BULK, "--verify", "--json"))
    assert (report["errors"], report["packets_lost"]) == (0, 0)
    assert 1 <= pathlib.Path("refusals").stat().st_size <= 64


def test_a_full_queue_is_no_refusal_of_segmentation(hosts):
    client, server = hosts
    with serving(server, link="udp"):
        client.run("env", f"LD_PRELOAD={BUILD}/tests/libno_segmentation.so", f"REFUSAL={errno.ENOBUFS}", TAGWIRE,
                   "perf", "--link", "udp", "--connect", server.address, *BULK, "--verify")
    assert pathlib.Path("refusals").stat().st_size > 64


def test_a_dpdk_link_follows_a_route_with_several_next_hops(network):
    router = network.add("router")
    router.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
    client, server = (network.attach(f"host{net}", f"198.18.{net}.1", router, f"port{net}") for net in (1, 2))
    for net, host in enumerate((client, server), 1):
        hops = [f"198.18.{net}.{last}" for last in (253, 254)]
        for hop in hops:
            router.ip("address", "add", f"{hop}/24", "dev", f"port{net}")
        host.ip("route", "add", "default", "nexthop", "via", hops[0], "nexthop", "via", hops[1])
    with serving(server):
        verified(client, server, "pingpong", "--count", 10)


@pytest.mark.alone
def test_a_kernel_sender_does_not_join_its_segments_for_a_packet_socket(daemon, hosts):
    client, server = hosts
    with daemon(host=server, link="af_packet:eth0") as node, serving(server, link=node.link):
        assert verified(client, server, *BULK, link="udp")["packets_lost"] < 200
        assert '"frames_malformed","value":0' in succeeds(TAGWIRE, "shell", "--json", "--link", node.link,
                                                          input="show port stats\n")


def test_frames_that_are_too_large_for_a_veths_far_end_do_not_block_a_packet_socket(network):
    client, server = Switch(network, 2).hosts
    for host in (client, server):
        host.ip("link", "set", "eth0", "mtu", 9000)
    with serving(server):
        for test in ("tagged-write", "tagged-read"):
            report = verified(client, server, test, *BULK[1:])
        assert (verified(client, server, *BULK)["path_mtu"], report["errors"]) == (1500, 0)


@pytest.mark.parametrize("link", ["af_packet:eth0", "af_xdp:eth0"])
def test_a_dpdk_link_talks_to_the_other_programs_of_its_host(hosts, link):
    other, host = hosts
    host.bring_up("lo")
    with serving(host, link=link):
        for own in ("udp", "af_packet:eth0"):
            verified(host, host, "rpc-get", "--size", "300K", "--count", 10, link=own)
        verified(host, host, "pingpong", "--count", 10, "--address", "127.0.0.1", link="udp")
        verified(other, host, "pingpong", "--count", 10, link="udp")


@pytest.mark.parametrize("link", ["af_packet:eth0", "af_xdp:eth0", "udp:eth0", "udp"])
def test_a_daemon_whose_interface_is_made_anew_goes_on_or_exits_to_be_restarted(daemon, hosts, link):
    client, server = hosts
    with daemon(host=server, link=link) as node:
        server.ip("link", "delete", "eth0")
        connect(client, server)
        if link == "udp:eth0":
            assert node.process.wait(30) == 1
            assert "its interface has been deleted; start the daemon again" in node.log()
        elif link != "udp":
            node.await_log("opened the port again: its interface has been deleted")
        with daemon(host=server, link=link) if link == "udp:eth0" else contextlib.nullcontext():
            client.run(TAGWIRE, "ping", "198.18.0.2:14790", "--link", "udp", "--count", 1)


@pytest.mark.parametrize("attached", [False, True])
def test_a_member_with_a_stolen_address_is_refused_by_those_who_know_the_key(daemon, hosts, attached):
    client, server = hosts
    key = succeeds(TAGWIRE, "keygen", "--node", "server.key").strip()
    thiefs = succeeds(TAGWIRE, "keygen", "--node", "thief.key").strip()
    pathlib.Path("in").write_text("secret")
    pathlib.Path("allowed").write_text(f"{key} {server.address}\n{thiefs}\n")

    def store_with(key_file):
        return started(*server.enter, TAGWIRE, "store", "serve", key_file + ".store", "--listen", server.address,
                       "--node-key-file", key_file, ready="listening")
    with daemon(host=client, link="udp") if attached else contextlib.nullcontext() as node:
        put = [*client.enter, TAGWIRE, "store", "put", "in", "name", "--link", node.link if attached else "udp"]
        with store_with("thief.key"):
            assert_one_line(run(*put, "--connect", f"{key}@{server.address}"), 1, "another node key")
            if not attached:
                assert_one_line(run(*put, "--connect", server.address, "--allow-list-file", "allowed"), 1, "allow-list")
        assert not any(b"secret" in each.read_bytes() or each.name == "name"
                       for each in pathlib.Path("thief.key.store").rglob("*") if each.is_file())
        with store_with("server.key"):
            succeeds(*put, "--connect", f"{key}@{server.address}")
    assert pathlib.Path("server.key.store/name").read_text() == "secret"


@pytest.mark.alone
def test_ten_thousand_endpoints_connect_at_once_while_a_peer_goes_on(hosts):
    client, server = hosts
    with serving(server, link="udp"), contextlib.ExitStack() as stack:
        crowds = [stack.enter_context(in_background(*client.enter, PROBE, "storm", "udp", 2000)) for _ in range(5)]
        assert [each.stdout.readline() for each in crowds] == ["ready\n"] * 5
        pinger = stack.enter_context(in_background(*client.enter, TAGWIRE, "ping", server.address, "--link", "udp",
                                                   "--json", "--count", 10 ** 9, "--interval", 0.001))
        stack.callback(pinger.kill)
        eventually(lambda: server.sent()["packets"] > 100, "the pings start")
        start = time.monotonic()
        for each in crowds:
            print(server.address, file=each.stdin, flush=True)
        assert [each.stdout.readline() for each in crowds] == ["2000\n"] * 5
        took = time.monotonic() - start
        pinger.send_signal(signal.SIGINT)
        output, errors = pinger.communicate(timeout=20)
        assert errors == ""
        report = json.loads(output)
        print(f"{took:.1f} s, beside {report}")
        assert report["count"] > 200
