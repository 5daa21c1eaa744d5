"""What users stored with a release, opened by today's programs."""
import json
import os
import pathlib
import random
import re
import socket
import subprocess

from tests.compat.programs import UDP, on_library
from tests.daemons import Daemon, eventually, free_address
from tests.e2e.conftest import report_of, run, succeeds
from tests.namespaces import started


def test_keys_and_allow_lists_admit_the_same_nodes(release, today):
    for name in ("first.key", "second.key", "foreign.key"):
        succeeds(release.tool, "keygen", name)
    lines = {name: succeeds(release.tool, "keygen", "--node", name) for name in ("old", "new", "stranger")}
    assert succeeds(today.tool, "keygen", "--public", "new") == lines["new"]
    # As a user may have edited them: two keys, a byte-order mark, comments, and other line ends.
    both = pathlib.Path("first.key").read_text() + "\n # next\n" + pathlib.Path("second.key").read_text()
    pathlib.Path("both.key").write_bytes(("\ufeff" + both).replace("\n", "\r\n").encode())
    pathlib.Path("allowed").write_text(f"# nodes\n{lines['old'].strip()}  # old\n\n{lines['new']}")

    address = free_address()

    def ping(key, node):
        return run(release.tool, "ping", address, *UDP, "--count", 1, "--json", "--key-file", key,
                   "--node-key-file", node)
    with started(today.tool, "perf", *UDP, "--listen", address, "--key-file", "both.key", "--node-key-file", "new",
                 "--allow-list-file", "allowed", ready="listening"):
        for key in ("first.key", "second.key"):
            assert report_of(ping(key, "old"))["public_key"] == lines["new"].strip()
        assert "different cluster key" in ping("foreign.key", "old").stderr
        assert "allow-list" in ping("first.key", "stranger").stderr


def test_the_users_own_key_is_found_where_the_release_made_it(release, today):
    address = free_address()
    with started(release.tool, "perf", *UDP, "--listen", address, ready="listening"):
        succeeds(today.tool, "ping", address, *UDP, "--count", 1)


def test_a_configuration_with_every_key_runs(release, today, folder):
    succeeds(release.tool, "keygen", folder / "cluster.key")
    public = succeeds(release.tool, "keygen", "--node", folder / "node.key")
    (folder / "allowed").write_text(public)
    keys = dict(link="memif:link", address="198.18.0.1/24", gateway="198.18.0.254", vlan=7, dscp=10, mtu=1300,
                cores=[-1, -1], spin=False, security="gcm", key_file="cluster.key", node_key_file="node.key",
                allow_list_file="allowed", socket="node.sock", group=str(os.getgid()),
                metrics=free_address(socket.SOCK_STREAM), drain_seconds=1, log_level="debug", max_clients=9,
                max_clients_per_user=8, client_endpoints=7, client_memory_mib=64, endpoint_operations=4096,
                endpoint_peers=16, endpoint_unexpected_mib=4)
    table = (release.source / "docs/daemon.md").read_text().partition("| key |")[2].partition("\n\n")[0]
    documented = {key for row in table.splitlines()[2:] for key in re.findall(r"`(\w+)`", row.split("|")[1])}
    assert "link" in documented and documented - set(keys) == set()

    for version in (release, today):
        with Daemon(version.build, folder, **keys) as node:
            succeeds(*node.words, "--check")
            # A client's option that differs from the daemon's is an error, so these show what the daemon has.
            same = [f"--{key.replace('_', '-')}={keys[key]}"
                    for key in ("address", "gateway", "vlan", "dscp", "mtu", "security")]
            shown = succeeds(release.tool, "shell", "--json", "--link", node.link, *same, "--key-file",
                             folder / "cluster.key", "--node-key-file", folder / "node.key", input="show cores")
            assert len(json.loads(shown)["rows"]) == 2


def test_a_persistent_region_opens_whole(old_program, release, today):
    with on_library(release) as before:
        succeeds(*before, old_program, "save", "udp")
    saved = pathlib.Path("region").read_bytes()
    with on_library(today) as before:
        succeeds(*before, old_program, "load", "udp")
    assert pathlib.Path("region").read_bytes() == saved


def test_a_store_folder_opens_whole_even_after_a_crash(release, today):
    sizes = {"empty": 0, "a/b/c": 1, "a/large": (3 << 20) + 5, "sp ace/é": 1 << 20, "n" * 255: 100}
    objects = {name: random.Random(name).randbytes(size) for name, size in sizes.items()}
    address = free_address()

    def serving(version):
        return started(version.tool, "store", "serve", "objects", *UDP, "--listen", address, ready="listening")

    def store(version, *words):
        return [str(word) for word in (version.tool, "store", *words, *UDP, "--connect", address)]

    with serving(release) as server:
        for name, data in objects.items():
            pathlib.Path("in").write_bytes(data)
            succeeds(*store(release, "put", "in", name))
        # The server dies while an object is being replaced.
        with subprocess.Popen(store(release, "put", "-", "a/large"), stdin=subprocess.PIPE) as client:
            try:
                client.stdin.write(bytes((2 << 20) + 1))
                client.stdin.flush()
                eventually(lambda: os.listdir("objects/.tagwire"), "the put has a draft")
                server.kill()
            finally:
                client.kill()

    with serving(today):
        listed = report_of(run(*store(today, "ls", "--json")))["objects"]
        assert {each["name"]: each["bytes"] for each in listed} == sizes
        for name, data in objects.items():
            succeeds(*store(today, "get", name, "out"))
            assert pathlib.Path("out").read_bytes() == data, name
