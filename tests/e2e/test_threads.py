"""Servers with several threads behind one address."""
import contextlib
import os
import re

import pytest
from conftest import TAGWIRE, assert_one_line, run, serving, succeeds, verified
from stores import Store, data_of
from virtio import OK, WRITE
from volumes import Volume

from tests.namespaces import Rails

# All of them reach one of two members once in 500,000 runs.
CLIENTS = 20


def cores_with_sessions(host):
    page = host.run("curl", "-s", "http://127.0.0.1:9464/metrics")
    return set(re.findall(r'^tagwire_sessions_opened_total{core="(\d+)"} [1-9]', page, re.MULTILINE))


@pytest.mark.parametrize("link", ["udp", "af_packet:eth0", "af_xdp:eth0"])
@pytest.mark.parametrize("attached", [False, True])
def test_clients_are_spread_over_the_cores(daemon, hosts, link, attached):
    client, server = hosts
    server.bring_up("lo")
    with contextlib.ExitStack() as stack:
        words = ["--metrics", "127.0.0.1:9464"]
        if attached:
            node = daemon(host=server, link=link, cores=sorted(os.sched_getaffinity(0))[:2], metrics=True)
            link, words = stack.enter_context(node).link, []
        stack.enter_context(serving(server, "--threads", 2, *words, link=link))
        for count in range(CLIENTS):
            verified(client, server, "rpc-put", "--size", "100K", "--count", 10, link="udp")
            if attached and count == 1:
                node.restart()
            if count > 1 and len(cores_with_sessions(server)) == 2:
                break
        assert cores_with_sessions(server) == {"0", "1"}


def test_a_session_stays_with_its_member_on_two_rails(network):
    rails = Rails(network)
    client, server = rails.hosts
    for rail in (0, 1):
        rails.limit(rail, 100)
    both = "udp:eth0+udp:eth1"
    with serving(server, "--threads", 4, link=both):
        before = client.sent("eth1")["bytes"]
        for _ in range(4):
            verified(client, server, "rpc-put", "--size", "1M", "--depth", 4, "--count", 10, link=both)
        assert client.sent("eth1")["bytes"] > before + 10e6


def test_a_second_server_cannot_have_the_port():
    store = Store("objects")
    with store.serving(words=["--threads", 2]):
        for threads in (1, 2, 3):
            assert_one_line(run(TAGWIRE, "perf", "--listen", store.address, "--threads", threads), 1, "in use")


def test_a_store_serves_each_client_whichever_member_it_reaches():
    store = Store("objects")
    key = succeeds(TAGWIRE, "keygen", "--node", "writer")
    with open("writers", "w") as writers:
        writers.write(key)
    with store.serving(words=["--threads", 4, "--writers", "writers"]):
        for seed in range(8):
            assert store.put("name", data_of(3_000_000, seed), "--node-key-file", "writer").returncode == 0
            assert (store.folder / "name").read_bytes() == data_of(3_000_000, seed)
        assert store.put("name", b"").returncode == 1


def test_a_volume_has_one_writer_among_all_its_members():
    volume = Volume()
    with volume.serving("--threads", 4), contextlib.ExitStack() as stack:
        guests = []
        for number in range(5):
            guests.append(stack.enter_context(volume.guest("--force", at=f"guest{number}")))
            assert guests[-1].do(WRITE, 0, bytes([number]) * 512) == OK
            assert all(each.do(WRITE, 0, b"x" * 512) != OK for each in guests[-2:-1])
        assert guests[-1].read(0, 512) == b"\4" * 512
