"""What users stored with each release, opened by today's programs. docs/compatibility.md lists the formats."""
import contextlib
import json
import os
import pathlib
import shutil
import subprocess

import pytest

from tests.compat.archives import contents, describe, describe_tree, expected, unpack
from tests.compat.running import BUILD, HEADERS, UDP, Server, attaching, mapped_file_program, run
from tests.daemons import free_address
from tests.e2e.virtio import GET_ID, OK, Guest
from tests.namespaces import must, started

STORES = [
    "store-v1",
    "store-v2",
    "store-v3",
]
TOOL = BUILD / "apps/tagwire"


@contextlib.contextmanager
def pinged(*options):
    """Starts a node with these options, and gives a function that pings it with others."""
    address = free_address()
    with started(TOOL, "perf", *UDP, "--listen", address, *options, ready="listening"):
        yield lambda *own: run(TOOL, "ping", address, *UDP, "--count", 1, "--json", *own)


def test_node_keys_have_the_same_public_keys():
    public = unpack("keys-v1", "old")["public_keys"]
    assert {name: must(TOOL, "keygen", "--public", f"old/{name}.key").strip() for name in public} == public


def test_keys_and_an_allow_list_admit_the_same_nodes():
    public = unpack("keys-v1", "old")["public_keys"]
    with pinged("--key-file", "old/both.key", "--node-key-file", "old/server.key",
                "--allow-list-file", "old/allowed") as ping:
        def visit(key, node):
            return ping("--key-file", f"old/{key}.key", "--node-key-file", f"old/{node}.key")
        for key in ("first", "second"):
            assert json.loads(visit(key, "client").stdout)["public_key"] == public["server"]
        assert "different cluster key" in visit("foreign", "client").stderr
        assert "allow-list" in visit("first", "stranger").stderr


def test_the_users_own_key_is_found_where_the_release_made_it():
    unpack("keys-v1", "old")
    shutil.copytree("old/home", pathlib.Path.home(), dirs_exist_ok=True)
    with pinged() as ping:
        result = ping("--key-file", "old/home/.config/tagwire/cluster.key")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", expected("allow-lists-v2")["admitted"])
def test_an_allow_list_with_addresses_admits_the_same_nodes(name):
    facts = unpack("allow-lists-v2", "old")
    with pinged("--allow-list-file", f"old/{name}") as ping:
        results = {node: ping("--node-key-file", f"old/{node}.key") for node in facts["nodes"]}
    assert [node for node, result in results.items() if result.returncode == 0] == facts["admitted"][name]
    assert all("allow-list" in result.stderr for result in results.values() if result.returncode != 0)


def test_a_mapped_file_opens_whole():
    facts = unpack("mapped-file-v1", "old")
    read = subprocess.check_output([mapped_file_program(BUILD, HEADERS), "old/region"], timeout=120)
    assert contents(read) == contents(pathlib.Path("old/region").read_bytes()) == facts


class OldStore:
    """A store's fixture, with a server for each of its mirrors."""

    def __init__(self, name):
        facts = unpack(name, "old")
        self.entries, self.removed = facts["entries"], facts["removed"]
        self.objects = {name: entry for name, entry in self.entries.items() if "size" in entry}
        self.folders = [pathlib.Path("old", mirror) for mirror in facts["mirrors"]]
        self.servers = [Server(TOOL, "store", folder) for folder in self.folders]

    @contextlib.contextmanager
    def serving(self):
        with contextlib.ExitStack() as stack:
            for server in self.servers:
                stack.enter_context(server.serving())
            yield self

    def run(self, *words, on=None):
        return run(TOOL, "store", *words, *UDP, *(word for server in on or self.servers for word in server.connect))

    def succeeds(self, *words, on=None):
        result = self.run(*words, on=on)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def assert_whole(self, on=None):
        listed = json.loads(self.succeeds("ls", "--json", on=on))["objects"]
        assert {each["name"]: each["bytes"] for each in listed} == {
            os.fsencode(name).decode(errors="replace"): entry["size"] for name, entry in self.objects.items()}

        self.succeeds("get", "-r", ".", "restored", on=on)
        found = describe_tree(pathlib.Path("restored"))
        shutil.rmtree("restored")
        assert sorted(found) == sorted(self.entries)
        assert {name: {key: found[name].get(key) for key in entry}
                for name, entry in self.entries.items()} == self.entries

        for name in self.removed:
            assert self.run("get", name, "back", on=on).returncode == 1 and not os.path.exists("back"), name


@pytest.mark.parametrize("fixture", STORES)
def test_a_store_opens_whole_and_again_after_a_restart(fixture):
    """The second start opens what the first one has migrated."""
    store = OldStore(fixture)
    for _ in range(2):
        with store.serving():
            store.assert_whole()
            store.assert_whole(on=store.servers[:1])


@pytest.mark.parametrize("fixture", STORES)
def test_each_object_of_a_store_can_be_got_by_its_name(fixture):
    with OldStore(fixture).serving() as store:
        for name, entry in store.objects.items():
            store.succeeds("get", name, "out")
            assert describe(pathlib.Path("out")).items() >= {("size", entry["size"]), ("sha256", entry["sha256"])}, name
            os.unlink("out")


@pytest.mark.parametrize("fixture", [name for name in STORES if expected(name)["removed"]])
def test_a_repair_does_not_bring_back_a_removal_that_a_mirror_missed(fixture):
    with OldStore(fixture).serving() as store:
        first, second = store.servers

        def removed_but_on(server):
            listed = json.loads(store.succeeds("ls", "--json", on=[server]))["objects"]
            return {each["name"] for each in listed} & set(store.removed)

        assert removed_but_on(second) and not removed_but_on(first)
        missed = removed_but_on(second)
        findings = json.loads(store.run("verify", "--repair", "--json").stdout)["findings"]
        # Only clocks ordered the changes of format 2, and no copy is deleted on their word.
        disputed = missed if fixture == "store-v2" else set()
        assert {each["name"] for each in findings if not each["repaired"]} == removed_but_on(second) == disputed
        store.assert_whole(on=[first])
        store.assert_whole()
        for name in disputed:
            store.succeeds("rm", name)
        store.succeeds("verify")


@pytest.mark.parametrize("fixture, name", [(each, name) for each in STORES for name in expected(each)["checksummed"]])
def test_the_old_checksum_finds_a_byte_that_was_flipped_before_the_upgrade(fixture, name):
    store = OldStore(fixture)
    file = store.folders[0] / name
    before, data = file.stat(), bytearray(file.read_bytes())
    data[-1] ^= 1
    file.write_bytes(data)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with store.serving():
        # Each is asked alone, so that only the stored checksum can tell.
        damaged, intact = (store.run("verify", name, "--json", on=[server]) for server in store.servers)
    assert [(each["name"], each["problem"]) for each in json.loads(damaged.stdout)["findings"]] == [(name, "damaged")]
    assert (damaged.returncode, intact.returncode, json.loads(intact.stdout)["findings"]) == (1, 0, [])


@pytest.mark.parametrize("name", ["detached", "crashed"])
def test_a_volume_of_format_1_keeps_its_data_its_serial_number_and_its_writer(name):
    facts = unpack("volume-v1", "old")
    server = Server(TOOL, "volume", f"old/{name}.img")
    for migrated in (False, True):
        with server.serving():
            if name == "crashed" and not migrated:
                refused = run(TOOL, "volume", "bench", *UDP, *server.connect, "--pattern", "write", "--destroy-data")
                assert (refused.returncode, "in use" in refused.stderr) == (1, True)
            with attaching(TOOL, server), Guest("vhost") as guest:
                assert contents(guest.read(0, guest.sectors * 512)) == facts
                assert (guest.do(GET_ID, length=20), guest.data.rstrip(b"\0")) == (OK, f"{name}.img".encode())


def test_a_volume_of_format_2_keeps_its_identity_on_another_host():
    """Unpacking moves both files, as a copy to another host does."""
    facts = unpack("volume-v2", "old")
    identity = pathlib.Path("old/detached.img.tagwire").read_text().split()[1]
    server = Server(TOOL, "volume", "old/detached.img")
    with server.serving(), attaching(TOOL, server), Guest("vhost") as guest:
        assert contents(guest.read(0, guest.sectors * 512)) == facts
    assert pathlib.Path("old/detached.img.tagwire").read_text().split()[1] == identity
