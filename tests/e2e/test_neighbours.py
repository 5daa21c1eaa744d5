"""How a DPDK link finds its next hop, and claims its own address."""
import json

import pytest
from conftest import TAGWIRE, run, serving, verified

from tests.daemons import eventually
from tests.namespaces import Switch, connect

LINKS = ["af_packet:eth0", "af_xdp:eth0"]


@pytest.fixture
def routed(network):
    """A client with no route yet, a router that does not answer ARP for others, and a server behind it."""
    client, router = network.add("client", "198.18.0.1"), network.add("router")
    server = network.add("far", "198.18.1.1")
    connect(client, router, addresses=(client.address, "198.18.0.2"))
    connect(server, router, names=("eth0", "eth1"), addresses=(server.address, "198.18.1.2"))
    router.run("sysctl", "net.ipv4.ip_forward=1")
    server.ip("route", "add", "default", "via", "198.18.1.2")
    return client, router, server


def mac_of(host, interface="eth0"):
    return json.loads(host.ip("-j", "link", "show", interface))[0]["address"]


def by_a_rule(client, router):
    client.ip("route", "add", "default", "via", "198.18.0.9")
    client.ip("route", "add", "default", "via", "198.18.0.2", "table", 7)
    client.ip("rule", "add", "from", client.address, "lookup", 7)


def by_an_ipv6_router(client, router):
    client.bring_up("eth0", "fe80::1")
    router.bring_up("eth0", "fe80::2")
    client.ip("-4", "route", "add", "default", "via", "inet6", "fe80::2", "dev", "eth0")


def by_a_permanent_neighbour(client, router):
    client.ip("neighbour", "add", "198.18.0.9", "lladdr", mac_of(router), "dev", "eth0", "nud", "permanent")
    client.ip("route", "add", "default", "via", "198.18.0.9")


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("route", [by_a_rule, by_an_ipv6_router, by_a_permanent_neighbour])
def test_a_link_takes_the_way_that_the_kernel_would(routed, link, route):
    client, router, server = routed
    route(client, router)
    with serving(server, link="udp"):
        verified(client, server, "pingpong", "--count", 10, link=link)


def test_a_daemon_follows_a_route_that_changes(routed, daemon):
    client, _, server = routed
    client.ip("route", "add", "default", "via", "198.18.0.9")
    with daemon(host=client, link="af_packet:eth0") as node, serving(server, link="udp"):
        assert run(TAGWIRE, "ping", "--link", node.link, "--count", 1, server.address).returncode == 1
        client.ip("route", "replace", "default", "via", "198.18.0.2")
        verified(client, server, "pingpong", "--count", 10, link=node.link)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("own, moving", [("", "198.18.0.77"), ("fd00::1", "fd00::77")])
def test_an_address_that_moves_to_another_host_is_announced(network, daemon, link, own, moving):
    watcher, *owners = Switch(network, 3).hosts
    watcher.bring_up("eth0", own)
    with daemon(host=owners[0], link=link, address=moving):
        eventually(lambda: run(*watcher.enter, "ping", "-c1", "-W1", moving).returncode == 0, "it answers")
    with daemon(host=owners[1], link=link, address=moving):
        # The watcher sends nothing, so only an announcement can change its entry.
        eventually(lambda: mac_of(owners[1]) in watcher.ip("neighbour", "show", moving), "the entry changes", 4)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("taken", ["198.18.0.2", "fd00::2"])
def test_an_address_that_another_host_has_is_reported_and_not_announced(network, daemon, link, taken):
    watcher, owner, newcomer = Switch(network, 3).hosts
    for number, host in enumerate((watcher, owner), 1):
        host.bring_up("eth0", f"fd00::{number}")
    eventually(lambda: run(*watcher.enter, "ping", "-c1", "-W1", taken).returncode == 0, "the owner answers")
    complaint = f"the host at {mac_of(owner)} has {taken} too"
    result = run(*newcomer.enter, TAGWIRE, "check", "--link", link, "--address", taken)
    assert result.returncode == 1 and complaint in result.stdout
    with daemon(host=newcomer, link=link, address=taken) as node:
        node.await_log(complaint)
        assert complaint in run(TAGWIRE, "check", "--link", node.link).stdout
        assert mac_of(owner) in watcher.ip("neighbour", "show", taken)


def test_the_queues_of_a_nic_whose_driver_does_not_tell_are_counted(hosts):
    host = hosts[0]
    host.ip("link", "add", "many0", "link", "eth0", "numrxqueues", 3, "numtxqueues", 3, "type", "macvlan")
    host.bring_up("many0", "198.18.0.5")
    assert run(*host.enter, "ethtool", "--show-channels", "many0").returncode != 0
    assert "3 on many0" in run(*host.enter, TAGWIRE, "check", "--link", "af_xdp:many0").stdout
