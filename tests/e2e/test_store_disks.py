"""A store on disks that fail, fill up, do not mount or do not flush, and its folder copied and migrated."""
import concurrent.futures
import contextlib
import json
import os
import pathlib
import re
import shutil
import signal
import sqlite3
import subprocess
import threading

import pytest
from conftest import TAGWIRE, assert_one_line, loop_device, mounted, report_of, require_root, run, started, succeeds
from stores import CHUNK, Mirrors, Store, data_of, describe, findings, write

from tests.compat.archives import describe_tree, unpack
from tests.daemons import eventually, freeze


@contextlib.contextmanager
def file_system(image, mebibytes, *mkfs):
    require_root("a loop device")
    succeeds("fallocate", "-l", f"{mebibytes}M", image)
    succeeds(*mkfs, image)
    with loop_device(image) as device, mounted("disk", device) as disk:
        yield disk


def fill(path):
    run("dd", "if=/dev/zero", f"of={path}", "bs=4k", "count=100000")


def test_each_of_two_puts_hears_that_its_own_blocks_were_not_written():
    """The device's free blocks are holes in a full tmpfs. The index has its blocks already, and so could commit."""
    store = Store("disk/store")
    with mounted("memory", "-t", "tmpfs", "-o", "size=80m", "none"), \
            file_system("memory/image", 64, "mkfs.ext4", "-q", "-b", 4096, "-E", "nodiscard"), \
            store.serving() as server:
        # Blocks that ext4 sets aside for small files would not be trimmed, and a put could get them.
        device = pathlib.Path(succeeds("findmnt", "-no", "SOURCE", "disk").strip()).name
        pathlib.Path(f"/sys/fs/ext4/{device}/mb_stream_req").write_text("0")
        for version in range(4):
            write({f"{tree}/{index}": data_of(100_000, version) for tree in "ab" for index in range(8)})
            freeze(server)
            clients = [subprocess.Popen(store.words("put", "-r", tree, tree), stderr=subprocess.PIPE, text=True)
                       for tree in "ab"]
            server.send_signal(signal.SIGCONT)
            results = [("could not flush" in client.communicate()[1], client.wait()) for client in clients]
            assert results == [(True, 1) if version > 0 else (False, 0)] * 2
            if version == 0:
                succeeds("fallocate", "-l", "64M", "memory/image")
                with open("disk/store/.tagwire/index-wal", "ab") as log:
                    log.write(bytes(4 << 20))
                succeeds("sync", "-f", "disk")
                succeeds("fstrim", "disk")
                fill("memory/filler")
        assert findings(store) == set(), "only the trees are unfinished"
        assert {store.get(name) for name in store.objects()} == {data_of(100_000, 0)}


def test_verify_reads_the_disk_and_not_the_page_cache():
    store, data = Store("disk/store"), data_of(8192)
    with file_system("image", 32, "mkfs.ext4", "-q"), store.serving():
        store.put("object", data)
        with open("image", "r+b") as image:
            os.pwrite(image.fileno(), b"lost", image.read().index(data))
        assert (store.folder / "object").read_bytes() == data
        assert findings(store) == {("object", "store", "damaged")}


def test_each_file_is_flushed_where_a_whole_file_system_cannot_be():
    require_root("FUSE")
    write({f"tree/{index}": "data" for index in range(20)})
    for name in ("real", "fuse"):
        os.mkdir(name)
    on_fuse = Store("fuse/store")
    with subprocess.Popen(["strace", "-fyo", "calls", "-e", "fsync", "bindfs", "-f", "real", "fuse"]):
        try:
            eventually(lambda: os.path.ismount("fuse"), "it is mounted")
            with on_fuse.serving():
                on_fuse.ok("put", "-r", "tree", "t")
                on_fuse.ok("get", "-r", "t", "fuse/out")
                assert describe("fuse/out") == describe("tree")
        finally:
            succeeds("umount", "--lazy", "fuse")
    calls = pathlib.Path("calls").read_text()
    assert len(set(re.findall(r"draft-\w+", calls))) == len(set(re.findall(r"out/\d+", calls))) == 20


def test_a_listing_on_btrfs_misses_no_file_that_is_being_replaced():
    store, done = Store("disk/store"), threading.Event()
    write({f"tree/{index:04}": "" for index in range(3000)})

    def replace():
        while not done.is_set():
            succeeds(*store.words("put", "-", "t/2999"), input="")

    with file_system("image", 128, "mkfs.btrfs", "-q"), store.serving(), \
            concurrent.futures.ThreadPoolExecutor() as pool:
        store.ok("put", "-r", "tree", "t")
        replacing = pool.submit(replace)
        try:
            counts = [len(store.objects()) for _ in range(30)]
        finally:
            done.set()
        replacing.result()
    assert counts == [3000] * 30


def test_a_store_in_memory_is_not_called_durable():
    store = Store("memory/store")
    with mounted("memory", "-t", "tmpfs", "none"), store.serving():
        result = store.put("object", b"data")
        assert (result.returncode, "durable" in result.stdout, "power cut" in result.stderr) == (0, False, True)
        assert json.loads(store.ok("put", "in", "object", "--json"))["durable"] is False


def test_a_full_disk_keeps_the_old_object_and_the_small_files_beside_a_large_one():
    store = Store("small")
    write({"tree/a": "a", "tree/large": b"x" * 5 * CHUNK, "tree/z": "z"})
    with mounted("small", "-t", "tmpfs", "-o", "size=4m", "none"), store.serving():
        assert store.put("object", b"old").returncode == 0
        for size in (4 * CHUNK + 1, 40 * CHUNK):
            assert_one_line(store.put("object", b"x" * size), 1, "No space left", "free some space")
            assert store.get("object") == b"old"
        eventually(lambda: store.put("object", b"x" * 3 * CHUNK).returncode == 0, "there is room again")
        store.ok("rm", "object")
        assert store.run("put", "-r", "tree", "t").returncode == 1
        assert set(store.objects()) == {"t/a", "t/z"}


def test_a_disk_that_is_full_to_the_last_block_takes_removals_that_free_nothing():
    store = Store("small")
    write({f"empty/{index:0200}": "" for index in range(1000)})
    with mounted("small", "-t", "tmpfs", "-o", "size=4m", "none"):
        with store.serving():
            store.ok("put", "-r", "empty", "e")
        with store.serving() as store.process:
            fill("small/filler")
            store.ok("rm", "-r", "e")
            with store.restarted():
                assert list(store.objects()) == ["filler"]


def test_a_disk_that_has_become_read_only_still_gives_everything_back():
    store = Store("disk/store")
    write({"tree/file": "data"})
    os.symlink("file", "tree/link")
    with file_system("image", 32, "mkfs.ext4", "-q"):
        with store.serving() as server:
            store.ok("put", "-r", "tree", "t")
            server.kill()
        succeeds("mount", "-o", "remount,ro", "disk")
        with store.serving():
            store.ok("get", "-r", "t", "out")
            assert_one_line(store.run("put", "-r", "tree", "t"), 1, "Read-only file system")
    assert describe("out") == describe("tree")


def test_a_name_whose_file_cannot_be_replaced_keeps_its_old_object():
    store = Store("disk/store")
    with file_system("image", 32, "mkfs.ext4", "-q"), store.serving() as store.process:
        store.put("object", b"old")
        succeeds("chattr", "+i", "disk/store/object")
        assert_one_line(store.put("object", b"new"), 1, "not permitted")
        assert_one_line(store.run("rm", "object"), 1, "not permitted")
        with store.restarted():
            assert (store.get("object"), findings(store, status=0)) == (b"old", set())


@pytest.mark.parametrize("path", ["mount", "mount/store", "./mount//store/"])
def test_a_disk_that_did_not_mount_is_refused(path):
    store, other = Store(os.path.normpath(path)), Store("other")
    os.mkdir("mount")
    with store.serving(), other.serving():
        identity = report_of(store.put("object", b"data", "--json"))["stores"][store.address]
    os.rename("mount", "unmounted")
    os.mkdir("mount")
    words = [TAGWIRE, "store", "serve", path, "--listen", store.address]
    assert_one_line(run(*words), 1, identity, "now there is none", "--init")
    assert os.listdir("mount") == []
    shutil.copytree("other", store.folder, dirs_exist_ok=True)
    assert_one_line(run(*words), 1, identity, "now there is store ")
    shutil.rmtree(store.folder)
    for flags in (["--init"], []):
        with started(*words, *flags, ready="listening"):
            assert report_of(store.run("ls", "--json"))["stores"][store.address] != identity


def test_one_server_at_two_addresses_is_refused():
    store = Store("store")
    port = store.address.split(":")[1]
    with started(TAGWIRE, "store", "serve", "store", "--listen", f"0.0.0.0:{port}", ready="listening"):
        assert_one_line(store.put("object", b"data", "--connect", f"127.0.0.2:{port}"), 2, "are one server")
        assert store.objects() == {}


def test_a_copy_made_with_cp_r_is_whole_and_can_be_a_mirror():
    both = Mirrors()
    write({"tree/private": "secret", "tree/folder/file": "data"})
    os.symlink("private", "tree/link")
    os.chmod("tree/private", 0o4710)
    with both.first.serving():
        both.first.ok("put", "-r", "tree", "t")
        succeeds("cp", "-r", "first", "second")
        with both.second.serving():
            both.second.ok("get", "-r", "t", "out")
            assert (describe("out"), findings(both, status=0)) == (describe("tree"), set())
            both.ok("rm", "-r", "t")
            assert both.second.objects() == {}


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
def test_files_that_are_copied_back_after_a_removal_stay(end):
    store = Store("store")
    write({"tree/file": "data"})
    with store.serving() as server:
        store.ok("put", "-r", "tree", "t")
        store.ok("rm", "-r", "t")
        server.send_signal(end)
        server.wait()
    succeeds("cp", "-a", "tree", "store/t")
    with store.serving():
        assert store.objects() == {"t/file": 4}


def test_a_damaged_entry_of_the_index_costs_only_its_own_checksum():
    both = Mirrors()
    with both.second.serving():
        with both.first.serving():
            for name in ("spoilt", "fine"):
                both.put(name, b"data")
        with contextlib.closing(sqlite3.connect("first/.tagwire/index")) as index, index:
            index.execute("UPDATE names SET entry = zeroblob(length(entry)) WHERE name = ?", [b"spoilt"])
        with both.first.serving():
            assert findings(both, "--repair", status=0) == {("spoilt", "first", "unchecked")}


def test_puts_that_find_no_room_for_their_names_leave_nothing_half_done():
    store = Store("disk/store")
    write({f"tree/{index:0250}": "" for index in range(60)})
    with file_system("image", 16, "mkfs.ext4", "-q", "-m", 0), store.serving():
        for size in range(0, 400, 40):
            write({"disk/spare": bytes(size << 10), "disk/filler": b""})
            fill("disk/filler")
            os.remove("disk/spare")
            store.run("put", "-r", "tree", f"t{size}")
            os.remove("disk/filler")
            assert findings(store, status=store.run("verify").returncode) == set()


def test_a_damaged_index_is_named_and_its_files_are_still_served():
    store = Store("store")
    with store.serving():
        store.put("object", b"data")
    write({"store/.tagwire/index": b"junk" * 4096})
    assert_one_line(run(*store.serve_words()), 1, "its index is damaged")
    os.remove("store/.tagwire/index")
    with store.serving():
        assert (store.get("object"), findings(store)) == (b"data", {("object", "store", "unchecked")})


def test_a_folder_of_format_2_that_has_lost_its_attributes_is_unchecked():
    unpack("store-v2", "old")
    succeeds("cp", "-r", "old/first", "store")
    store = Store("store")
    with store.serving():
        found = findings(store)
        assert {problem for _, _, problem in found} == {"unchecked"}
        assert {name for name, _, _ in found} >= set(store.objects())


@pytest.mark.parametrize("call", ["pwrite64", "fdatasync", "fsync", "unlinkat", "rename"])
def test_a_crash_at_any_point_of_a_migration_loses_nothing(call):
    for count in range(1, 100):
        entries = unpack("store-v2", f"old{count}")["entries"]
        store = Store(f"old{count}/first")
        killer = ["strace", "-o", "/dev/null", "-e", call, "-e", f"inject={call}:signal=KILL:when={count}"]
        # It gets no further than its address, which is not valid.
        crashed = run(*killer, TAGWIRE, "store", "serve", store.folder, "--listen", "127.0.0.1:x").returncode == -9
        with store.serving():
            store.ok("get", "-r", ".", f"out{count}")
        found = describe_tree(pathlib.Path(f"out{count}"))
        assert {name: {key: found[name][key] for key in entries[name]} for name in found} == entries
        if not crashed:
            break
    assert count > 1 and not crashed
