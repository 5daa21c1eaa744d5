"""Nodes with two NICs, and sessions over equal links."""
import contextlib
import json
import os
import pathlib
import sys
import time

import pytest
from conftest import TAGWIRE, assert_one_line, in_background, perf_on, run, serving, shell, succeeds, verified
from test_mpi import PROGRAM, mpirun

from tests.daemons import eventually
from tests.namespaces import EqualLinks, Rails, started

BOTH = "udp:eth0+udp:eth1"
GET = "import sys, urllib.request as u; print(u.urlopen('http://127.0.0.1:9464/' + sys.argv[1]).read().decode())"


@pytest.fixture
def rails(network):
    return Rails(network)


@contextlib.contextmanager
def load(rails, link, test="tagged-write"):
    """Verified operations go on while the block runs, and must all succeed. The rails are slow until its end."""
    for rail in range(2):
        rails.limit(rail, 25)
    with in_background(*perf_on(rails.client, link), "--connect", rails.server.address, test, "--size", "64K",
                       "--depth", 16, "--count", 5000, "--verify", "--json") as client:
        try:
            yield
            assert client.poll() is None, client.communicate()
            for rail in range(2):
                rails.limit(rail, 10000)
            out, errors = client.communicate(timeout=100)
        finally:
            client.kill()
    assert (errors, json.loads(out)["errors"]) == ("", 0)


def await_data_on(rails, rail):
    def total():
        return sum(host.sent(f"eth{rail}")["bytes"] for host in rails.hosts)
    before = total()
    eventually(lambda: total() > before + 1_000_000, f"rail {rail} carries data", 30)


def findings(host, *words):
    report = json.loads(run(*host.enter, TAGWIRE, "check", "--json", *words).stdout)
    return [(each["verdict"], each["detail"]) for each in report["checks"]]


def has(found, verdict, words):
    return any(each == verdict and words in detail for each, detail in found)


@pytest.mark.parametrize("link, test", [(BOTH, "tagged-write"), (BOTH, "tagged-read"),
                                        ("af_packet:eth0+af_packet:eth1", "send"),
                                        ("af_xdp:eth0+af_xdp:eth1", "tagged-read"),
                                        ("udp:198.18.0.0/24+af_packet:eth1", "tagged-write")])
def test_both_rails_carry_data_and_either_may_fall_silent(rails, link, test):
    with serving(rails.server, link=link), load(rails, link, test):
        for rail in range(2):
            await_data_on(rails, rail)
        for rail in range(2):
            rails.silence(rail)
            await_data_on(rails, 1 - rail)
            rails.silence(rail, False)
            await_data_on(rails, rail)


def test_a_nic_that_was_not_named_carries_nothing(rails):
    with serving(rails.server, link=BOTH), load(rails, "udp:eth0"):
        await_data_on(rails, 0)
    assert rails.client.sent("eth1")["bytes"] < 2000


@pytest.mark.parametrize("kind", ["udp", "af_packet"])
def test_a_daemon_starts_with_a_link_down_and_takes_it_into_use(rails, daemon, kind):
    server = rails.server
    server.ip("link", "set", "eth1", "down")
    server.ip("address", "flush", "eth1")
    with daemon(host=server, link=[f"{kind}:eth0", f"{kind}:eth1"], cores=[-1, -1]) as node, \
            serving(server, link=node.link), load(rails, BOTH):
        node.await_log(f"{kind}:eth1: the link is down")
        await_data_on(rails, 0)
        server.bring_up("eth1", "198.18.1.2")
        node.await_log(f"{kind}:eth1: the link is up")
        await_data_on(rails, 1)


def test_a_pulled_cable_and_a_silent_rail_show_in_every_tool(rails, daemon):
    client = rails.client
    with daemon(host=client, link=["udp:eth0", "udp:eth1"], metrics="127.0.0.1:9464") as node, \
            serving(rails.server, link=BOTH), load(rails, node.link):
        def page(name):
            return client.run(sys.executable, "-c", GET, name)

        def paths():
            return {row["link"]: row["status"] for row in shell("show paths", "--link", node.link)[0]
                    if row["spare_port"] == 0 or row["status"] != "up"}

        eventually(lambda: paths() == {"udp:eth0": "up", "udp:eth1": "up"}, "both paths work")
        assert not has(findings(client, "--link", node.link), "failed", "")

        rails.silence(1)
        eventually(lambda: paths()["udp:eth1"] == "down", "the path is down")
        assert 'tagwire_paths{link="udp:eth1",state="down"} 1' in page("metrics")
        assert has(findings(client, "--link", node.link), "failed", "udp:eth1 is up, but 1 of its paths is silent")
        rails.silence(1, False)

        rails.inside.ip("link", "set", "port01", "down")
        eventually(lambda: 'tagwire_member_link_up{link="udp:eth0"} 0' in page("metrics"), "the link is down")
        assert "tagwire_link_up 1" in page("metrics")
        assert page("readyz").split("\n")[:2] == ["ok", "udp:eth0 is down"]
        assert has(findings(client, "--link", node.link), "failed", "udp:eth0 is down")
        top = json.loads(succeeds(TAGWIRE, "top", "--link", node.link, "--json", "--count", 1, "--interval", 0.3))
        assert [(each["status"], each["tx_packets_per_s"] > 100) for each in top["links"]] == [("down", False),
                                                                                               ("up", True)]
        assert shell("show port info 1", "--link", node.link)[0][0] == {"name": "link", "value": "udp:eth1"}


def test_check_tries_each_path_to_a_peer(rails):
    with serving(rails.server, link=BOTH):
        found = findings(rails.client, "--link", BOTH, rails.server.address)
        assert has(found, "ok", "udp:eth0 to 198.18.0.2 works") and has(found, "ok", "udp:eth1 to 198.18.1.2 works")
        rails.silence(1)
        assert has(findings(rails.client, "--link", BOTH, rails.server.address), "failed",
                   "udp:eth1 to 198.18.1.2 is silent")


def test_a_put_outlasts_the_rail_that_was_dialled_and_a_restart_of_the_store(rails):
    def store():
        return started(*rails.server.enter, TAGWIRE, "store", "serve", "objects", "--link", BOTH, "--listen",
                       rails.server.address, ready="listening")

    rails.limit(0, 50)
    rails.limit(1, 50)
    pathlib.Path("file").write_bytes(os.urandom(20_000_000))
    with store() as first, in_background(*rails.client.enter, TAGWIRE, "store", "put", "file", "copy", "--link", BOTH,
                                         "--connect", rails.server.address) as put:
        await_data_on(rails, 1)
        rails.silence(0)
        await_data_on(rails, 1)
        first.kill()
        first.wait()
        with store():
            assert put.wait(60) == 0, put.communicate()
    assert pathlib.Path("objects/copy").read_bytes() == pathlib.Path("file").read_bytes()


def test_an_mpi_job_uses_both_rails(rails):
    for rail in range(2):
        rails.limit(rail, 100)
    succeeds(*mpirun(rails.hosts, [BOTH, BOTH], PROGRAM))
    assert min(host.sent(f"eth{rail}")["bytes"] for host in rails.hosts for rail in range(2)) > 100_000


@pytest.mark.parametrize("words, status, phrase", [
    (["udp:eth0+udp:eth7"], 1, "udp:eth7: there is no such interface"),
    (["udp:eth0+af_packet:eth0"], 2, "eth0 is named twice"),
    (["udp+udp:eth1"], 2, "must name its own NIC"),
    (["udp:eth0+"], 2, "must name its own NIC"),
    (["udp:eth0+eth1"], 2, "eth1: there is no such link"),
    ([BOTH, "--address", "198.18.0.2+198.18.1.2+198.18.2.2"], 2, "more addresses or gateways than links"),
])
def test_a_slip_in_the_list_of_links_is_named(rails, words, status, phrase):
    assert_one_line(run(*rails.server.enter, TAGWIRE, "perf", "--listen", "0.0.0.0", "--link", *words), status, phrase)


@pytest.mark.alone
def test_a_busy_session_spreads_over_equal_links(network):
    fabric = EqualLinks(network, 50)
    client, server = fabric.hosts
    with serving(server, link="udp"):
        verified(client, server, "tagged-write", "--size", "256K", "--seconds", 3, link="udp")
    assert sum(fabric.routers[0].sent(f"link{link}")["bytes"] > 2_000_000 for link in range(4)) >= 3


def test_a_name_connects_if_its_second_address_answers(hosts, daemon):
    client, server = hosts
    pathlib.Path("hosts").write_text(f"198.18.0.9 twin\n{server.address} twin\n198.18.0.9 mixed\nfd00::2 mixed\n")
    pathlib.Path("host.conf").write_text("multi on\n")
    for number, host in enumerate(hosts, 1):
        host.bring_up("eth0", f"fd00::{number}")
    enter = [*client.enter, "unshare", "--mount", "sh", "-ec",
             'mount --bind hosts /etc/hosts; RESOLV_HOST_CONF=host.conf exec "$@"', "sh"]
    with started(*perf_on(server, "udp"), "--listen", "::", ready="listening"), daemon(host=client, link="udp") as node:
        for link in ("udp", node.link):
            for name in ("twin", "mixed"):
                start = time.monotonic()
                succeeds(*enter, TAGWIRE, "perf", "pingpong", "--count", 10, "--link", link, "--connect", name)
                assert time.monotonic() - start < 5
