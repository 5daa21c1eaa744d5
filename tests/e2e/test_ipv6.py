"""The main paths on hosts that have only IPv6, and on hosts that have both families."""
import json
import pathlib
import random
import re

import pytest
from conftest import PACKAGING, TAGWIRE, perf_on, report_of, run, serving, shell, started, verified, visitor

LINKS = ["udp", "af_packet:eth0", "af_xdp:eth0"]
BULK = ["--size", "200K", "--count", 10]


@pytest.mark.parametrize("link", LINKS)
def test_every_perf_test_runs_between_a_link_and_itself_or_the_kernel(ipv6_hosts, link):
    client, server = ipv6_hosts
    with serving(server, link=link):
        for test in ["pingpong", "send", "tagged-write", "tagged-read", "rpc-put", "rpc-get", "raw-send"]:
            assert verified(client, server, test, *BULK, link=link)["path_mtu"] == 1500
        verified(client, server, "rpc-get", *BULK, link="udp")
    assert re.search(r"Udp6InCsumErrors\s+0\n", client.run("cat", "/proc/net/snmp6"))


def test_memif_takes_ipv6_addresses():
    link = ["--link", "memif:link"]
    with started(TAGWIRE, "perf", *link, "--listen", "[fd00::2]:9", ready="listening on [fd00::2]:9"):
        assert report_of(run(TAGWIRE, "perf", *link, "--address", "fd00::1", "--connect", "[fd00::2]:9", "rpc-put",
                             *BULK, "--verify", "--json"))["errors"] == 0


@pytest.mark.parametrize("link", LINKS[1:])
def test_a_dpdk_link_answers_discovery_and_pings_for_an_address_that_the_kernel_lacks(ipv6_hosts, link):
    client, server = ipv6_hosts
    kernels, server.address = server.address, "fd00::9"
    with serving(server, link=link):
        verified(client, server, "tagged-write", *BULK, link="udp")
        for address, size in ((server.address, 1), (server.address, 1452), (kernels, 1)):
            answer = client.run("ping", "-c", 2, "-i", 0.05, "-w", 20, "-s", size, address)
            assert "2 received" in answer and not re.search("DUP|wrong|BAD", answer)


def test_a_dpdk_link_finds_a_router_by_its_link_local_address(network):
    router = network.add("router")
    router.run("sh", "-c", "echo 1 >/proc/sys/net/ipv6/conf/all/forwarding")
    client, server = (network.attach(f"host{net}", f"fd00:{net}::1", router, f"port{net}") for net in (1, 2))
    for net in (1, 2):
        router.ip("address", "add", "fe80::1/64", "dev", f"port{net}", "nodad")
        router.ip("route", "add", f"fd00:{net}::/64", "dev", f"port{net}")
    server.ip("route", "add", "default", "via", "fe80::1", "dev", "eth0")
    with serving(server):
        verified(client, server, "rpc-get", *BULK, "--address", "fd00:1::7/64", "--gateway", "fe80::1")


def test_link_local_peers_are_named_with_their_interface(ipv6_hosts):
    client, server = ipv6_hosts
    for number, host in enumerate(ipv6_hosts, 1):
        host.ip("address", "add", f"fe80::{number}/64", "dev", "eth0", "nodad")
    with started(*perf_on(server, "udp"), "--listen", "::", ready="listening on [fd00::2]:14791"), \
            visitor(client) as visit:
        assert visit("fe80::2%eth0")[:2] == ["no_target", "[fe80::2%eth0]:14791"]


@pytest.mark.parametrize("link", LINKS)
def test_the_daemon_the_store_and_the_tools_work(daemon, ipv6_hosts, link):
    client, server = ipv6_hosts
    server.bring_up("lo")
    data = random.Random(1).randbytes((3 << 20) + 1)
    pathlib.Path("in").write_bytes(data)
    with daemon("near", client, link=link) as near, daemon("far", server, link=link, metrics="[::1]:9464") as far, \
            started(TAGWIRE, "store", "serve", "store", "--link", far.link, "--listen", server.address,
                    ready="listening on [fd00::2]:14791"):
        for words in (["put", "in", "name"], ["get", "name", "out"]):
            client.run(TAGWIRE, "store", *words, "--link", near.link, "--connect", server.address)
        assert pathlib.Path("out").read_bytes() == data
        checks = json.loads(client.run(TAGWIRE, "check", server.address, "--link", near.link, "--json"))["checks"]
        assert {each["name"]: each["verdict"] for each in checks}["path mtu"] == "ok"
        assert "fd00::1" in [row["peer"] for row in shell("show traffic\n", "--link", far.link)[0]]
        assert 'address="fd00::2"' in server.run("curl", "-sg", "http://[::1]:9464/metrics")


def test_a_capture_shows_ipv6_packets_to_the_dissector(daemon, ipv6_hosts):
    client, server = ipv6_hosts
    with daemon(host=server, link="udp") as node:
        with started(TAGWIRE, "capture", "dump.pcapng", "--link", node.link, "--count", 16, "--decrypt",
                     ready="capturing", stream="stderr") as capture:
            client.run(TAGWIRE, "ping", "[fd00::2]:14790", "--link", "udp", "--count", 9, "--interval", 0.01)
            assert capture.wait(20) == 0
    lines = run("tshark", "-X", f"lua_script:{PACKAGING}/tagwire.lua", "-r", "dump.pcapng", "-T", "fields",
                "-e", "ipv6.src", "-e", "ipv6.dst", "-e", "tagwire.type").stdout.splitlines()
    assert {"fd00::1\tfd00::2\t1", "fd00::2\tfd00::1\t2"} <= set(lines)


def test_check_chooses_the_ipv6_interface_and_not_loopback(ipv6_hosts):
    ipv6_hosts[0].bring_up("lo")
    assert "fd00::1 on eth0, because it has a carrier" in ipv6_hosts[0].run(TAGWIRE, "check", "--link", "udp")


@pytest.mark.parametrize("link", LINKS)
def test_one_endpoint_serves_and_reaches_both_families(hosts, link):
    client, server = hosts
    for number, host in enumerate(hosts, 1):
        host.ip("address", "add", f"fd00::{number}/64", "dev", "eth0", "nodad")
    with started(*perf_on(server, link), "--listen", "0.0.0.0", ready="listening on 198.18.0.2"), \
            visitor(client, link) as visit:
        assert visit("198.18.0.2") == ["no_target", "198.18.0.2:14791", "1500", "1"]
        assert visit("fd00::2") == ["no_target", "[fd00::2]:14791", "1500", "2"]


def test_an_ipv4_link_sends_nothing_to_the_host_that_an_ipv6_address_ends_in(hosts):
    client, server = hosts
    with serving(server, link="udp"):
        result = run(*client.enter, TAGWIRE, "ping", f"fd00::{server.address}", "--link", "udp:198.18.0.0/24",
                     "--count", 1)
    assert result.returncode == 1
    assert re.search(r"^Udp: 0 0 ", server.run("cat", "/proc/net/snmp"), re.MULTILINE)


def test_a_link_that_has_lost_its_ipv6_address_goes_on_until_there_is_another(daemon, hosts):
    client, server = hosts
    server.ip("address", "add", "fd00::2/64", "dev", "eth0", "nodad")
    with daemon(host=server, link="af_packet:eth0") as node:
        server.ip("address", "delete", "fd00::2/64", "dev", "eth0")
        with serving(server, link=node.link):
            verified(client, server, "pingpong", "--count", 10, link="udp")
        server.ip("address", "add", "fd00::3/64", "dev", "eth0", "nodad")
        assert node.process.wait(30) == 1


def test_af_xdp_leaves_the_kernel_its_share_of_an_address_that_was_still_being_checked(ipv6_hosts):
    client, server = ipv6_hosts
    server.address = "fd00::9"
    server.run("sh", "-c", "cd /proc/sys/net/ipv6/conf/eth0; echo 1 >accept_dad; echo 100 >dad_transmits")
    server.ip("address", "add", "fd00::9/64", "dev", "eth0")
    with serving(server, link="af_xdp:eth0"):
        server.ip("address", "delete", "fd00::9/64", "dev", "eth0")
        server.ip("address", "add", "fd00::9/64", "dev", "eth0", "nodad")
        verified(client, server, "pingpong", "--count", 10, link="udp")
        # The kernel refuses the connection, which curl tells from a time-out.
        assert run(*client.enter, "curl", "--noproxy", "*", "-m", 5, "http://[fd00::9]:9").returncode == 7
