"""One version's tool against the other's, over the loopback and over memif."""
import os
import pathlib
import random

import pytest

from tests.compat.programs import UDP
from tests.daemons import Daemon, free_address
from tests.e2e.conftest import report_of, run, succeeds
from tests.namespaces import started

TESTS = ["pingpong", "send", "tagged-write", "tagged-read", "write", "read", "atomic", "rpc-put", "rpc-get",
         "rpc-put --classic", "rpc-get --classic", "write --level persistent", "rpc-put --level persistent"]


def verify(client, address, test, size, *link):
    report = report_of(run(client.tool, "perf", *test.split(), *link, "--connect", address, "--size", size,
                           "--depth", 4, "--count", 20, "--verify", "--json"))
    assert (report["ops"], report["errors"]) == (20, 0), test


@pytest.mark.parametrize("security, sizes", [("gcm", [64, 70_001]), ("none", [3000])])
def test_each_perf_test_is_verified(pair, security, sizes):
    (server, client), address, link = pair, free_address(), [*UDP, "--security", security]
    with started(server.tool, "perf", *link, "--listen", address, ready="listening"):
        for test in TESTS:
            for size in sizes:
                verify(client, address, test, size, *link)


def test_the_versions_share_a_memif_link(pair):
    server, client = pair
    with started(server.tool, "perf", "--link", "memif:link", "--listen", "127.0.0.1", ready="listening"):
        verify(client, "127.0.0.1", "rpc-put", 70_001, "--link", "memif:link")


def test_the_tool_works_through_the_other_versions_daemon(pair, folder):
    (owner, user), address = pair, free_address()
    with Daemon(owner.build, folder, link="udp", address="127.0.0.1", mtu=1500) as node, \
            started(user.tool, "perf", "--link", node.link, "--listen", address, ready="listening"):
        for test in ("send", "tagged-write", "rpc-get", "write --level persistent"):
            verify(user, address, test, 70_001, *UDP)


def test_a_daemon_offers_the_comparisons_only_for_a_client_that_knows_them(release, today, folder):
    with Daemon(today.build, folder, link="udp", address="127.0.0.1") as node:
        for client, outcome in ((release, "not_supported"), (today, "no_target")):
            address = free_address()
            with started(client.tool, "perf", "--link", node.link, "--listen", address, ready="listening"):
                assert succeeds(today.build / "tests/probe", "compare", "udp", 0, input=address).strip() == outcome


def test_the_store_serves_the_other_versions_client(pair):
    (server, client), address = pair, free_address()
    data = random.Random(1).randbytes((2 << 20) + 1)
    pathlib.Path("in").write_bytes(data)

    def store(*words):
        return [client.tool, "store", *words, *UDP, "--connect", address]
    with started(server.tool, "store", "serve", "objects", *UDP, "--listen", address, ready="listening"):
        succeeds(*store("put", "in", "a/b"))
        assert pathlib.Path("objects/a/b").read_bytes() == data
        assert succeeds(*store("ls")) == f"{len(data)}\ta/b\n"
        succeeds(*store("get", "a/b", "out"))
        assert pathlib.Path("out").read_bytes() == data
        succeeds(*store("rm", "a/b"))
        assert succeeds(*store("ls")) == ""
        assert run(*store("get", "a/b", "out")).returncode == 1


def test_a_tree_goes_to_a_server_of_the_release_beside_one_of_today(release, today):
    old, new = free_address(), free_address()
    files = {"a/large": random.Random(1).randbytes((5 << 20) + 1), "a/exact": bytes(1 << 20), "empty": b""}
    pathlib.Path("tree/a").mkdir(parents=True)
    for name, data in files.items():
        pathlib.Path("tree", name).write_bytes(data)

    def store(version, servers, *words):
        return [version.tool, "store", *words, *UDP, *(f"--connect={each}" for each in servers)]
    with (started(release.tool, "store", "serve", "old", *UDP, "--listen", old, ready="listening"),
          started(today.tool, "store", "serve", "new", *UDP, "--listen", new, ready="listening")):
        succeeds(*store(today, [old, new], "put", "-r", "tree", "t"))
        assert report_of(run(*store(today, [old, new], "ls", "--json")))["objects"] == report_of(
            run(*store(release, [new], "ls", "--json")))["objects"]
        assert "upgrade it" in run(*store(today, [old, new], "verify")).stderr

        # The release's client is not given a damaged copy, and its server's copy stands in for that.
        damaged = pathlib.Path("new/t/a/exact")
        before = damaged.stat()
        damaged.write_bytes(b"x" * before.st_size)
        os.utime(damaged, ns=(0, before.st_mtime_ns))
        assert run(*store(release, [new], "get", "t/a/exact", "out")).returncode == 1
        for index, servers in enumerate(([old], [new, old])):
            succeeds(*store(today, servers, "get", "-r", "t", f"out{index}"))
            assert {name: pathlib.Path(f"out{index}", name).read_bytes() for name in files} == files
        succeeds(*store(today, [old, new], "rm", "-r", "t"))
        assert os.listdir("old") == os.listdir("new") == [".tagwire"]


def test_the_rest_of_a_tree_goes_on_when_a_server_of_the_release_refuses_a_large_file(release, today):
    address = free_address()
    pathlib.Path("old/t/a/in the way").mkdir(parents=True)
    pathlib.Path("old/t/a/in the way/file").touch()
    pathlib.Path("tree").mkdir()
    pathlib.Path("tree/a").write_bytes(bytes(16 << 20))
    pathlib.Path("tree/b").write_text("after it")
    with started(release.tool, "store", "serve", "old", *UDP, "--listen", address, ready="listening"):
        result = run(today.tool, "store", "put", "-r", "tree", "t", *UDP, "--connect", address)
    assert (result.returncode, "t/a" in result.stderr) == (1, True)
    assert pathlib.Path("old/t/b").read_text() == "after it"
