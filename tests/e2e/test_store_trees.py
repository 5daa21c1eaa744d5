"""Trees in `tagwire store`, on two mirrors."""
import json
import os
import pathlib
import shutil
import signal
import stat
import subprocess
import threading

import pytest
from conftest import assert_one_line, mounted, report_of, run
from stores import CHUNK, FAILING_FLUSH, WITHOUT_PRIVILEGES, Store, data_of, describe, mirrors, store, write

from tests.daemons import eventually, freeze

__all__ = ["mirrors", "store"]


def make_tree():
    files = {"empty": b"", "a/large": data_of(5 * CHUNK + 3), "a/b/c": b"c", "a.h": b"h", "private/key": b"k",
             "sp ace/gr\u00fc\u00dfe\n\x1b": b"text", os.fsdecode(b"\xff"): b"bytes", "locked/file": b"l",
             ".tagwire/inner": b"i", **{f"many/{index}": data_of(index % 3000, index) for index in range(4200)}}
    for name, data in files.items():
        pathlib.Path("tree", name).parent.mkdir(parents=True, exist_ok=True)
        pathlib.Path("tree", name).write_bytes(data)
    os.makedirs("tree/hollow/inner")
    for name, target in {"link": "a/large", "dangling": "/no/such", "up": ".."}.items():
        os.symlink(target, f"tree/{name}")
    os.utime("tree/a.h", ns=(0, -1_500_000_001))
    for name, mode in {"a/b/c": 0o755, "a.h": 0o666, "private/key": 0o600, "private": 0o700, "locked/file": 0o444,
                       "locked": 0o555, ".": 0o750}.items():
        os.chmod(f"tree/{name}", mode)
    return len(files) + 3


def test_a_tree_goes_there_and_back_whole_and_only_changes_are_sent_again(mirrors):
    count = make_tree()
    assert report_of(mirrors.run("put", "-r", "tree/", "backup/", "--json"))["count"] == count
    for mirror in mirrors.both:
        assert (mirror.folder / "backup/a/large").read_bytes() == data_of(5 * CHUNK + 3)
        modes = [stat.S_IMODE((mirror.folder / "backup" / name).lstat().st_mode) for name in ("private/key", "private")]
        assert modes == [0o600, 0o700] and not (mirror.folder / "backup/up").is_symlink()
    assert report_of(mirrors.run("get", "-r", "backup", "new/place", "--json"))["count"] == count
    assert describe("new/place") == describe("tree")

    pathlib.Path("tree/a/b/c").write_bytes(b"d")
    os.chmod("tree/empty", 0o700)
    os.remove(mirrors.second.folder / "backup/a.h")
    untouched = (mirrors.first.folder / "backup/a.h").stat().st_ino
    report = report_of(mirrors.run("put", "-r", "tree", "backup", "--json"))
    assert (report["count"], report["unchanged"]) == (3, count - 3)
    assert (mirrors.first.folder / "backup/a.h").stat().st_ino == untouched

    # A restore mends a local file that only looks the same.
    before = os.stat("new/place/private/key")
    pathlib.Path("new/place/private/key").write_bytes(b"x")
    os.utime("new/place/private/key", ns=(0, before.st_mtime_ns))
    report = report_of(mirrors.run("get", "-r", "backup", "new/place", "--json"))
    assert (report["count"], report["unchanged"]) == (3, count - 3)
    assert describe("new/place") == describe("tree")
    assert report_of(mirrors.run("verify", "--json"))["count"] == count

    assert report_of(mirrors.run("rm", "-r", "backup", "--json"))["count"] == count
    assert [os.listdir(mirror.folder) for mirror in mirrors.both] == [[".tagwire"]] * 2
    for path in ("tree/locked", "new/place/locked"):
        os.chmod(path, 0o700)


def test_a_prefix_is_whole_parts_of_a_name(mirrors):
    for name in ("a/x", "a/y/z", "ab/x", "a.h"):
        mirrors.put(name, b"data")

    def listed(*prefix):
        return [each["name"] for each in report_of(mirrors.run("ls", *prefix, "--json"))["objects"]]
    assert listed("a") == listed("a/") == ["a/x", "a/y/z"]
    assert (listed("a.h"), listed("nonesuch/deeper"), len(listed()), len(listed("."))) == (["a.h"], [], 4, 4)
    assert mirrors.run("get", "-r", "a/x", "one").returncode == mirrors.run("get", "-r", ".", "all").returncode == 0
    assert (os.listdir("one"), sorted(os.listdir("all"))) == (["x"], ["a", "a.h", "ab"])
    assert mirrors.run("rm", "-r", "a").returncode == 0
    assert listed() == ["a.h", "ab/x"]

    assert_one_line(mirrors.run("rm", "-r", ""), 2, "prefix is empty")
    for words in (["rm", "-r", "ab/"], ["rm", "-r", "./"], ["put", "-r", "all", "ab/", "--delete"]):
        assert_one_line(mirrors.run(*words), 2, "ends in a slash")
    assert mirrors.ok("rm", "-r", "ab", "--dry-run").startswith("ab/x\nrm -r 'ab': 1 object would go")
    assert listed() == ["a.h", "ab/x"]
    assert_one_line(mirrors.run("rm", "-r", "a"), 1, "no such object")
    assert_one_line(mirrors.run("get", "-r", "a", "out"), 1, "no such object")
    assert_one_line(mirrors.run("get", "-r", "ab", "in/out"), 1, "cannot write in/out")
    assert_one_line(mirrors.run("ls", "../a"), 1, "inside the store")
    assert_one_line(mirrors.run("put", "-r", "in", "a"), 1, "Not a directory")
    assert_one_line(mirrors.run("put", "-r", "nonesuch", "a"), 1, "No such file")
    assert_one_line(mirrors.run("put", "all", "a"), 1, "add -r")


def test_what_cannot_be_put_is_named_and_the_rest_goes(mirrors, unprivileged):
    os.mkdir("tree")
    for name in ("first", "secret", "taken", "zlast"):
        pathlib.Path("tree", name).write_text(name)
    os.chmod("tree/secret", 0)
    os.mkdir("tree/closed", 0)
    os.makedirs(mirrors.second.folder / "t")
    os.mkfifo(mirrors.second.folder / "t/taken")
    shutil.copy(".config/tagwire/cluster.key", "own.key")
    os.chown("own.key", 65534 if os.geteuid() == 0 else -1, -1)
    result = run(*unprivileged, *mirrors.words("put", "-r", "tree", "t", "--json", "--key-file", "own.key")[1:])
    report = json.loads(result.stdout)
    assert (result.returncode, report["ok"], report["count"]) == (1, False, 2)
    assert {(each["name"], each["server"]) for each in report["errors"]} == {
        ("t/secret", None), ("t/closed", None), ("t/taken", mirrors.second.address)}
    assert "unfinished" in mirrors.run("get", "-r", "t", "out").stderr
    assert set(mirrors.first.objects()) == {"t/first", "t/taken", "t/zlast"}


@pytest.mark.parametrize("kind", ["file", "index"])
def test_a_failed_flush_keeps_the_old_tree(kind):
    store = Store("store")
    os.mkdir("tree")
    with store.serving(*FAILING_FLUSH):
        for text, count in (("old", 10), ("newer", 12)):
            for index in range(count):
                pathlib.Path(f"tree/{index}").write_text(text)
            result = store.run("put", "-r", "tree", "t")
            pathlib.Path("switch").write_text(kind)
        assert (result.returncode, "could not flush" in result.stderr) == (1, True)
        assert store.objects() == {f"t/{index}": 3 for index in range(10)}


def test_a_put_that_skips_everything_still_flushes():
    store = Store("store")
    os.makedirs("tree/folder")
    with store.serving(*FAILING_FLUSH):
        assert store.run("put", "-r", "tree", "t").returncode == 0
        pathlib.Path("switch").write_text("index")
        assert_one_line(store.run("put", "-r", "tree", "t"), 1, "could not flush")


def test_a_file_may_become_a_folder_and_a_folder_that_is_in_use_keeps_its_mode(mirrors):
    os.mkdir("tree", 0o755)
    pathlib.Path("tree/name").touch()
    assert mirrors.run("put", "-r", "tree", "t").returncode == 0
    os.remove("tree/name")
    os.makedirs("tree/name/inner")
    os.makedirs("home/own")
    os.chmod("home", 0o700)
    assert mirrors.run("put", "-r", "tree", "t").returncode == mirrors.run("get", "-r", "t", "home").returncode == 0
    assert os.path.isdir("home/name/inner") and stat.S_IMODE(os.stat("home").st_mode) == 0o700
    for words in (["get", "t", "out"], ["rm", "t"]):
        assert_one_line(mirrors.run(*words), 1, "add -r")


def test_a_folder_that_the_server_cannot_read_is_not_left_out_in_silence():
    store = Store("store")
    for name in ("lost+found", "t/closed"):
        (store.folder / name).mkdir(parents=True)
    (store.folder / "lost+found").chmod(0)
    with store.serving(*WITHOUT_PRIVILEGES):
        assert store.objects() == {}
        (store.folder / "t/closed").chmod(0)
        assert_one_line(store.run("get", "-r", "t", "out"), 1, "cannot list 't/closed'", "Permission denied")


def test_a_folder_that_becomes_a_link_during_a_put_is_not_followed():
    store = Store("store")
    for name in ("tree/z", "secret"):
        os.makedirs(name)
        pathlib.Path(name, "file").write_text(name)
    # It fills the first batch, whose flush waits.
    pathlib.Path("tree/large").write_bytes(bytes(64 * CHUNK))
    pathlib.Path("switch").write_text("large")
    with store.serving(*FAILING_FLUSH), subprocess.Popen(store.words("put", "-r", "tree", "t")) as client:
        eventually(store.drafts, "the put begins")
        shutil.rmtree("tree/z")
        os.symlink("../secret", "tree/z")
        pathlib.Path("switch").write_text("")
        assert (client.wait(60), list(store.objects())) == (1, ["t/large"])


def test_a_tree_goes_on_through_a_restart_of_its_server(mirrors):
    count = make_tree()
    with subprocess.Popen(mirrors.words("put", "-r", "tree", "t")) as client:
        eventually(mirrors.second.drafts, "the put begins")
        with mirrors.second.restarted():
            assert client.wait(120) == 0
            assert report_of(mirrors.run("verify", "--json"))["count"] == count
    os.chmod("tree/locked", 0o700)


def test_a_restore_follows_no_link_that_is_in_its_folder(mirrors, folder):
    os.makedirs("outside")
    pathlib.Path("outside/file").write_text("mine")
    for name in ("t/folder/file", "t/file"):
        mirrors.put(name, b"theirs")
    os.mkdir("out")
    os.symlink(folder / "outside", "out/folder")
    os.symlink(folder / "outside/file", "out/file")
    result = mirrors.run("get", "-r", "t", "out")
    assert (result.returncode, "symbolic link is in its way" in result.stderr) == (1, True)
    assert [pathlib.Path(each).read_text() for each in ("outside/file", "out/file")] == ["mine", "theirs"]


def test_a_change_that_keeps_the_size_and_time_is_sent(store):
    write({"tree/edited": "old", "tree/swapped": "old", "other": "new"})
    for name in ("tree/edited", "tree/swapped", "other"):
        os.utime(name, (0, 0))
    store.ok("put", "-r", "tree", "t")
    write({"tree/edited": "new"})
    os.utime("tree/edited", (0, 0))
    os.rename("other", "tree/swapped")
    store.ok("put", "-r", "tree", "t")
    assert store.get("t/edited") == store.get("t/swapped") == b"new"


@pytest.mark.parametrize("words", [["-r", "tree", "t"], ["tree/file", "t/file"]])
def test_a_file_that_changes_during_its_put_is_read_again_or_named(store, words):
    size = 128 * CHUNK
    write({"tree/file": b"o" * size})
    with subprocess.Popen(store.words("put", *words)) as client, open("tree/file", "r+b", buffering=0) as file:
        eventually(store.drafts, "the put begins")
        freeze(client)
        file.write(b"n" * size)
        client.send_signal(signal.SIGCONT)
        assert client.wait(60) == 0
        stored = store.get("t/file")
        assert stored.strip(stored[:1]) == b"" and len(stored) == size

        done = threading.Event()

        def scribble():
            while not done.wait(0.001):
                os.pwrite(file.fileno(), b"x", 0)
        (thread := threading.Thread(target=scribble)).start()
        result = store.run("put", *words)
        done.set()
        thread.join()
    assert (result.returncode, "tree/file: it changed each time" in result.stderr) == (1, True)
    assert store.get("t/file") == stored


def test_a_tree_whose_put_was_killed_is_called_unfinished_until_it_is_put_again():
    store = Store("store")
    write({"switch": "large", **{f"tree/in/{index:02}": bytes(22 * CHUNK if index < 3 else 1) for index in range(12)}})
    with store.serving(*FAILING_FLUSH), subprocess.Popen(store.words("put", "-r", "tree", "t")) as client:
        eventually(lambda: [each.stat().st_size for each in store.drafts()] == [22 * CHUNK] * 3, "three files are sent")
        # Its last chunk may still be on its way.
        eventually(lambda: all(each.stat().st_mode & 0o044 for each in store.drafts()), "they are whole")
        client.kill()
        write({"switch": ""})
        eventually(lambda: len(store.objects()) == 3, "they are stored")
        for prefix in ("t", "t/in", "."):
            result = store.run("get", "-r", prefix, f"out-{len(prefix)}")
            assert (result.returncode, "the tree 't' is unfinished" in result.stderr) == (1, True)
        assert len(os.listdir("out-4")) == 3
        assert store.run("verify").returncode == 1
        write({"other/file": ""})
        store.ok("put", "-r", "other", ".")
        assert store.run("get", "-r", "t", "again").returncode == 1
        store.ok("put", "-r", "tree/in", "t/in")
        assert [store.run("get", "-r", prefix, "again").returncode for prefix in ("t/in", "t")] == [0, 1]
        store.ok("put", "-r", "tree", "t")
        store.ok("get", "-r", ".", "all")


def test_names_change_their_kind_between_puts_and_before_a_restore(mirrors):
    write({"tree/folder/deep/file": "1", "tree/file": "2", "tree/mine": "3"})
    os.symlink("file", "tree/link")
    mirrors.ok("put", "-r", "tree", "t")
    mirrors.ok("get", "-r", "t", "out")
    shutil.rmtree("tree/folder")
    os.symlink("file", "tree/folder")
    for name in ("tree/file", "tree/link", "out/mine"):
        os.remove(name)
        write({f"{name}/inner": name})
    mirrors.ok("put", "-r", "tree", "t")
    assert "is now mine.~1~" in mirrors.run("get", "-r", "t", "out").stderr
    assert pathlib.Path("out/mine.~1~/inner").read_text() == "out/mine"
    assert {name: each for name, each in describe("out").items() if "~" not in name} == describe("tree")


def test_a_wrong_prefix_removes_no_other_tree_and_nothing_that_was_put_singly(store):
    write({"web/file": "web", "slip/web": "file", "slip/db": "file", "other/file": "other"})
    os.mkdir("empty")
    for words in (["-r", "web", "hosts/web"], ["web/file", "hosts/db/1"], ["-r", "empty", "top/empty"]):
        store.ok("put", *words)
    before = store.objects()
    assert store.run("put", "-r", "slip", "hosts").stderr.count("no part of this tree") == 2
    assert_one_line(store.run("put", "web/file", "top"), 1, "something else")
    assert_one_line(store.run("put", "-r", "slip", ""), 2, "prefix is empty")
    assert store.objects() == before
    assert "a tree of its own" in store.run("put", "-r", "other", "hosts", "--delete").stderr
    assert set(store.objects()) == {"hosts/file", "hosts/web/file"}


def test_a_log_that_only_grows_is_stored_and_the_store_itself_is_not():
    store, done = Store("tree/store"), threading.Event()
    write({"tree/log": data_of(30 * CHUNK)})

    def append():
        with open("tree/log", "ab", buffering=0) as log:
            while not done.wait(0.001):
                log.write(b"line\n")
    with store.serving():
        (thread := threading.Thread(target=append)).start()
        result = store.run("put", "-r", "tree", "t")
        done.set()
        thread.join()
        assert (result.returncode, "the store itself" in result.stderr, list(store.objects())) == (0, True, ["t/log"])
        assert pathlib.Path("tree/log").read_bytes().startswith(store.get("t/log"))


def test_a_path_of_four_thousand_bytes_goes_there_and_back(mirrors):
    path = "/".join(["d" * 199] * 20)
    write({f"tree/{path}": "deep"})
    mirrors.first.ok("put", "-r", "tree", "p" * 200)
    mirrors.ok("verify", "--repair")
    mirrors.second.ok("get", "-r", "p" * 200, "out")
    assert describe("out") == describe("tree")
    mirrors.ok("rm", "-r", ".")


def test_exclude_and_delete(store):
    write({f"tree/{name}": name for name in ("a", "b.tmp", "var/cache/c", "usr/var/cache/d", "gone/e", "gone.tmp")})
    store.ok("put", "-r", "tree", "t")
    shutil.rmtree("tree/gone")
    os.remove("tree/gone.tmp")
    leave_out = ["--exclude", "*.tmp", "--exclude", "/var/cache"]
    store.ok("put", "-r", "tree", "new", *leave_out)
    assert report_of(store.run("put", "-r", "tree", "t", *leave_out, "--delete", "--json"))["removed"] == 1
    assert set(store.objects()) == {"new/a", "new/usr/var/cache/d", "t/a", "t/b.tmp", "t/var/cache/c",
                                    "t/usr/var/cache/d", "t/gone.tmp"}
    store.ok("put", "-r", "tree", "dot", "--exclude", "./var/cache/", "--exclude", "/*d", "--exclude", "b.*")
    assert [name for name in store.objects() if name.startswith("dot/")] == ["dot/a", "dot/usr/var/cache/d"]
    assert "matches nothing" in store.run("put", "-r", "tree", "dot", "--exclude", "tree/var").stderr
    os.mkdir("unmounted")
    assert_one_line(store.run("put", "-r", "unmounted", "t", "--delete"), 1, "the folder is empty")
    assert_one_line(store.run("put", "tree/a", "t/a", "--delete"), 2, "--recursive")
    store.ok("get", "-r", "t", "out")


def test_kernel_file_systems_are_left_out_and_so_are_others_if_asked(store):
    write({"tree/file": "four"})
    with mounted("tree/proc", "-t", "proc", "none"), mounted("tree/other", "-t", "tmpfs", "none"):
        write({"tree/other/file": "x"})
        report = json.loads(store.ok("put", "-r", "tree", "t", "--json"))
        assert (report["bytes"], ["tree/proc" in each for each in report["warnings"]]) == (5, [True])
        for prefix in ("one", "t"):
            store.ok("put", "-r", "tree", prefix, "--one-file-system", "--delete")
    assert set(store.objects()) == {"one/file", "t/file", "t/other/file"}
    store.ok("get", "-r", "one", "out")
    assert sorted(os.listdir("out")) == ["file", "other", "proc"]
