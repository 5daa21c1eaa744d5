"""`tagwire store` on loopback."""
import concurrent.futures
import filecmp
import json
import os
import pathlib
import pty
import random
import re
import socket
import subprocess
import time

import pytest
from conftest import SOURCE, TAGWIRE, assert_one_line, report_of, run, started, succeeds
from stores import CHUNK, FAILING_FLUSH, Store, data_of, mode_of, store, write

from tests.daemons import eventually, free_address, freeze

__all__ = ["store"]


def test_every_size_goes_there_and_back(store):
    for size in (0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 4 * CHUNK, 9 * CHUNK + 7):
        assert report_of(store.put("object", data_of(size, size), "--json"))["bytes"] == size
        assert (store.folder / "object").read_bytes() == data_of(size, size)
        assert store.run("get", "object", "out").returncode == 0
        assert filecmp.cmp("in", "out", shallow=False)
    eventually(lambda: not store.drafts(), "the drafts are gone")


def test_names_are_any_text_and_stay_text(store):
    names = ["with space", "gr\u00fc\u00dfe \u65e5\u672c", "a/b/c", "a/d", "line\nbreak\x1b[2J", "x" * 255]
    for name in names:
        assert "\x1b" not in store.put(name, name.encode()).stdout
        assert store.get(name) == name.encode()
    assert store.objects() == {name: len(name.encode()) for name in names}
    assert "14\tline\\x0abreak\\x1b[2J\n" in store.run("ls").stdout
    for name in names:
        assert store.run("rm", name).returncode == 0
    assert os.listdir(store.folder) == [".tagwire"]


def test_a_listing_of_many_chunks_is_whole(store):
    names = {f"{index:0200}" for index in range(12000)}
    for name in names:
        (store.folder / name).touch()
    assert set(store.objects()) == names


def test_standard_input_and_output(store):
    data = data_of(3 * CHUNK + 5)
    subprocess.run(store.words("put", "-", "piped"), input=data, check=True, timeout=120)
    assert store.get("piped") == data


def test_a_terminal_gets_a_progress_bar(store):
    pathlib.Path("in").write_bytes(bytes(8 * CHUNK))
    ours, theirs = pty.openpty()
    subprocess.run(store.words("put", "in", "object"), stderr=theirs, check=True, timeout=120)
    assert re.search(rb"\[#+ +\] +\d+%.*MB/s", os.read(ours, 4096))


def test_no_name_leaves_the_folder(store, folder):
    pathlib.Path("secret").write_text("secret")
    (store.folder / "link").symlink_to(folder / "secret")
    (store.folder / "up").symlink_to(folder)
    for name, phrase in [("../secret", "inside the store"), (folder / "secret", "inside the store"),
                         (".tagwire/x", "inside the store"), ("", "inside the store"), ("y" * 256,
                                                                                        "inside the store"),
                         ("link", "symbolic link"), ("up/secret", "symbolic link")]:
        for result in (store.put(name, b"new"), store.run("get", name, "out"), store.run("rm", name)):
            assert_one_line(result, 1, phrase)
    assert pathlib.Path("secret").read_text() == "secret"
    assert store.objects() == {}
    assert not os.path.exists("out")


def test_local_mistakes_and_a_missing_object_are_named(store):
    pathlib.Path("out").write_text("old")
    assert_one_line(store.run("get", "nonesuch", "out"), 1, "no such object", store.address)
    assert pathlib.Path("out").read_text() == "old"
    assert_one_line(store.run("rm", "nonesuch"), 1, "no such object")
    assert_one_line(store.run("put", "nonesuch", "name"), 1, "cannot read nonesuch")
    assert_one_line(store.run("put", ".", "name"), 1, "cannot read .")
    assert_one_line(store.run("get", "name", "nonesuch/out"), 1, "cannot write")
    assert_one_line(store.run("ls", "--connect", store.address), 2, "twice")
    assert_one_line(run(TAGWIRE, "store", "ls"), 2, "--connect", "tagwire store ls --help")
    assert_one_line(run(TAGWIRE, "store", "serve", store.folder, "--listen", "127.0.0.1:1"), 1,
                    "other server")


@pytest.mark.parametrize("kind", ["file", "folder", "index"])
def test_a_failed_flush_keeps_the_old_object(kind):
    store = Store("store")
    with store.serving(*FAILING_FLUSH):
        assert store.put("object", b"old").returncode == 0
        pathlib.Path("switch").write_text(kind)
        for name in ("object", "new"):
            assert_one_line(store.put(name, b"newer"), 1, "could not flush")
        assert (store.objects(), store.get("object")) == ({"object": 3}, b"old")


def test_a_killed_put_that_is_slow_to_flush_does_not_undo_a_later_one():
    store = Store("store")
    pathlib.Path("switch").write_text("large")
    pathlib.Path("large").write_bytes(bytes(CHUNK - 1))
    with store.serving(*FAILING_FLUSH):
        with subprocess.Popen(store.words("put", "large", "object")) as killed:
            eventually(lambda: [each.stat().st_size for each in store.drafts()] == [CHUNK - 1], "the draft is whole")
            killed.kill()
        assert store.put("object", b"later").returncode == 0
        pathlib.Path("switch").write_text("")
        eventually(lambda: not store.drafts(), "the drafts are gone")
        assert store.get("object") == b"later"


def test_what_is_not_an_object_is_kept_but_empty_folders_make_way(store):
    os.mkfifo(store.folder / "fifo")
    (store.folder / "empty/deeper").mkdir(parents=True)
    assert_one_line(store.put("fifo", b"new"), 1, "something else")
    assert_one_line(store.run("get", "fifo", "out"), 1, "no such object")
    assert store.put("empty", b"new").returncode == 0
    (store.folder / "empty").chmod(0o600)
    assert store.put("empty", b"newer").returncode == 0
    assert (store.folder / "empty").stat().st_mode & 0o777 == 0o600


def test_a_get_to_the_file_behind_standard_output_appends(store):
    store.put("object", b"new")
    pathlib.Path("log").write_text("old ")
    with open("log", "a") as log:
        subprocess.run(store.words("get", "object", "/dev/stdout"), stdout=log, check=True, timeout=120)
    assert pathlib.Path("log").read_text() == "old new"


def test_a_peer_that_is_no_store_is_named(store):
    other = Store("unused")
    with started(TAGWIRE, "perf", "--listen", other.address, ready="listening"):
        assert_one_line(other.run("ls"), 1, "takes no request", "tagwire store serve")
    write({"disk.img": bytes(4096)})
    with started(TAGWIRE, "volume", "serve", "disk.img", "--listen", other.address, ready="listening"):
        assert_one_line(other.run("ls"), 1, "it is `tagwire volume serve`")
    assert_one_line(run(TAGWIRE, "volume", "bench", "--connect", store.address), 1, "it is `tagwire store serve`")


def test_what_comes_from_a_pipe_is_private(store):
    store.put("object", b"open")
    for name in ("object", "new"):
        subprocess.run(store.words("put", "-", name), input=b"secret", check=True)
        store.ok("get", name, name)
        assert mode_of(store.folder / name) == mode_of(name) == 0o600


def test_ls_shows_one_level_with_dates(store):
    write({"tree/a/b/c": "123", "tree/a/d": "12", "tree/e": "1"})
    os.mkdir("tree/empty")
    for path in pathlib.Path("tree").rglob("*"):
        os.utime(path, (0, 86400 * (2 if path.name == "c" else 1)))
    store.ok("put", "-r", "tree", "t")
    assert store.ok("ls", "--one-level") == "6\tt/\n"
    assert store.ok("ls", "t", "--one-level", "-l").splitlines() == [
        "5\t1970-01-03T00:00:00Z\tt/a/", "1\t1970-01-02T00:00:00Z\tt/e", "0\t1970-01-02T00:00:00Z\tt/empty/"]


@pytest.mark.parametrize("attached", [False, True])
def test_the_server_has_metrics_and_logs_who_removed_what(daemon, attached):
    store, page = Store("store"), free_address(socket.SOCK_STREAM)
    with daemon() as node, \
            store.serving(words=["--metrics", page, "--link", node.link if attached else "udp"]) as server:
        key = succeeds(TAGWIRE, "keygen", "--node", "node.key").strip()
        store.put("odd\nname", b"12345")
        store.get("odd\nname")
        store.ok("rm", "odd\nname", "--node-key-file", "node.key")
        line = server.stdout.readline()
        assert line.startswith("127.0.0.1:") and line.endswith(f"({key}) has removed 'odd\\x0aname'\n")
        text = succeeds("curl", "-s", "--noproxy", "*", f"http://{page}/metrics")
    succeeds("promtool", "check", "metrics", input=text)
    for sample in ('objects_total{operation="put"} 1', 'objects_total{operation="remove"} 1',
                   'bytes_total{operation="get"} 5', 'errors_total{reason="flush"} 0'):
        assert f"tagwire_store_{sample}\n" in text
    manual = (SOURCE / "docs/metrics.md").read_text()
    assert set(re.findall(r"`(tagwire_store_\w+)`", manual)) == set(re.findall(r"TYPE (tagwire_store_\w+)", text))


def test_many_small_objects_go_there_and_back(store):
    """TAGWIRE_SMALL_OBJECTS makes them more."""
    def there_and_back(index):
        data = data_of(index % 8000, index)
        subprocess.run(store.words("put", "-", index), input=data, capture_output=True, check=True)
        return store.get(index) == data

    count = int(os.environ.get("TAGWIRE_SMALL_OBJECTS", 200))
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert all(threads.map(there_and_back, range(count)))
    assert len(store.objects()) == count


def test_mirrors_all_get_it_or_are_named_and_a_get_fails_over(store):
    second = Store("second")
    both = ["--connect", second.address]
    data = data_of(6 * CHUNK)
    with second.serving():
        assert len(report_of(store.put("both", data, *both, "--json"))["servers"]) == 2
        assert store.get("both") == second.get("both") == data

        os.mkfifo(second.folder / "one")
        result = store.put("one", data, *both)
        assert_one_line(result, 1, f"succeeded on {store.address}, but failed on {second.address}")
        result = store.run("get", "one", "out", *both, "--json")
        assert (result.returncode, list(json.loads(result.stdout)["failed"])) == (0, [second.address])
        assert pathlib.Path("out").read_bytes() == data


@pytest.mark.alone
def test_sixteen_clients_go_on_beside_a_frozen_one_whose_draft_is_then_cleared(store):
    for index in range(15):
        pathlib.Path(f"in{index}").write_bytes(data_of(5 * CHUNK, index))
    with store.half_put("frozen") as frozen:
        freeze(frozen)
        clients = [subprocess.Popen(store.words("put", f"in{index}", index)) for index in range(15)]
        assert [client.wait(120) for client in clients] == [0] * 15
        assert store.drafts(), "they ended before the frozen one was given up"
        eventually(lambda: not store.drafts(), "the drafts are gone")
    assert all(filecmp.cmp(f"in{index}", store.folder / str(index), shallow=False) for index in range(15))
    assert len(store.objects()) == 15


def test_stopping_the_server_in_mid_put_leaves_nothing(store):
    with store.half_put("object"):
        store.process.terminate()
        assert store.process.wait(20) == 0
    assert (os.listdir(store.folder), store.drafts()) == ([".tagwire"], [])


@pytest.mark.alone
def test_fifty_kills_during_puts_lose_no_acknowledged_object_and_show_no_partial_one():
    store = Store("store")
    chance = random.Random(1)
    versions = [data_of(size, size) for size in (100, 2 * CHUNK + 3, 7 * CHUNK)]
    for index, data in enumerate(versions):
        pathlib.Path(f"in{index}").write_bytes(data)
    allowed = {}  # the contents that each name may have, where None is absent
    acknowledged = leftovers = 0
    for _ in range(50):
        with store.serving() as server:
            assert store.drafts() == []
            objects = store.objects()
            assert set(objects) <= set(allowed)
            for name, contents in allowed.items():
                assert ((store.folder / name).read_bytes() if name in objects else None) in contents
            puts = [(f"d{lane}/{chance.randrange(3)}", chance.randrange(3)) for lane in range(3)]
            clients = [subprocess.Popen(store.words("put", f"in{version}", name), stdout=subprocess.PIPE)
                       for name, version in puts]
            # At a random point of the work: the first draft, or some time after the first success.
            goal = chance.randrange(3)
            eventually(lambda: sum(each.poll() == 0 for each in clients) >= max(goal, 1)
                       or goal == 0 and store.drafts(), "enough puts end")
            time.sleep(chance.random() * 0.004)
            server.kill()
        for client, (name, version) in zip(clients, puts):
            client.kill()
            if b"durable" in client.communicate()[0]:
                acknowledged += 1
                allowed[name] = [versions[version]]
            else:
                allowed[name] = [*allowed.get(name, [None]), versions[version]]
        leftovers += len(store.drafts())
    assert acknowledged >= 20 and leftovers >= 10


def test_a_large_object_takes_little_memory(store):
    """TAGWIRE_LARGE_GIB makes it larger."""
    size = int(float(os.environ.get("TAGWIRE_LARGE_GIB", 0.4)) * 1024) * CHUNK
    with open("in", "wb") as file:
        for index in range(size // CHUNK):
            file.write(data_of(CHUNK // 256, index) * 256)
    peak_kib = 0
    for words in (("put", "in", "large"), ("get", "large", "out")):
        with subprocess.Popen(store.words(*words)) as client:
            while client.poll() is None:
                for process in (client, store.process):
                    found = re.search(r"RssAnon:\s+(\d+)", open(f"/proc/{process.pid}/status").read())
                    peak_kib = max(peak_kib, int(found[1]) if found else 0)
                time.sleep(0.02)
        assert client.returncode == 0
    print("the larger side's peak:", peak_kib, "KiB")
    assert 0 < peak_kib < 64 << 10
    assert filecmp.cmp("in", "out", shallow=False)
