"""Trees in `tagwire store`, on two mirrors."""
import json
import os
import pathlib
import shutil
import stat
import struct
import subprocess

import pytest
from conftest import BUILD, assert_one_line, report_of, run, started
from stores import CHUNK, FAILING_FLUSH, Store, data_of, describe, two_mirrors

from tests.daemons import eventually


@pytest.fixture
def mirrors():
    with two_mirrors() as made:
        yield made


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
    os.mkfifo("tree/fifo")
    os.makedirs(mirrors.second.folder / "t/taken")
    (mirrors.second.folder / "t/taken/inner").touch()
    shutil.copy(".config/tagwire/cluster.key", "own.key")
    os.chown("own.key", 65534 if os.geteuid() == 0 else -1, -1)
    result = run(*unprivileged, *mirrors.words("put", "-r", "tree", "t", "--json", "--key-file", "own.key")[1:])
    report = json.loads(result.stdout)
    assert (result.returncode, report["ok"], report["count"]) == (1, False, 2)
    assert {(each["name"], each["server"]) for each in report["errors"]} == {
        ("t/secret", None), ("t/taken", mirrors.second.address)}
    assert "left out tree/fifo" in result.stderr
    assert set(mirrors.first.objects()) == {"t/first", "t/taken", "t/zlast"}


@pytest.mark.parametrize("kind", ["file", "folder"])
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
        pathlib.Path("switch").write_text("any")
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
    with store.serving(*["setpriv", "--bounding-set=-all"] * (os.geteuid() == 0)):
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


def record(verb, name, mode=stat.S_IFREG | 0o644, data=b"", size=None):
    size = len(data) if size is None else size
    return struct.pack("<HHIIIQqqQII", verb, 0, 0, len(name), len(data), size, 0, 1, 0, mode, 0) + name + data


def ask_a_liar(words, version, *answers):
    store, files = Store("unused"), [pathlib.Path(f"answer{index}") for index in range(len(answers))]
    for file, answer in zip(files, answers):
        file.write_bytes(answer)
    with started(BUILD / "tests/lying_store", store.address.split(":")[1], version, *files, ready="listening"):
        return store.run(*words)


def get_from_a_liar(version, *answers):
    return ask_a_liar(("get", "-r", "t", "deep/out"), version, *answers)


@pytest.mark.parametrize("words, verb, names", [(("put", "tree/a", "t/a"), 1, [b"t/a"]),
                                                (("put", "-r", "tree", "t"), 1, [b"t", b"t/a"]),
                                                (("rm", "t/a"), 4, [b"t/a"]),
                                                (("rm", "-r", "t"), 4, [b"t/a"])])
def test_a_change_fails_unless_the_server_answers_for_each_object(words, verb, names):
    os.mkdir("tree")
    pathlib.Path("tree/a").write_text("new")
    listing, answers = record(3, b"t/a"), [record(verb, name) for name in names]
    assert ask_a_liar(words, 2, listing, b"".join(answers)).returncode == 0
    for wrong in ([], answers[:-1], [*answers[:-1], record(verb, b"t/other")], answers + answers):
        result = ask_a_liar(words, 2, listing, b"".join(wrong))
        assert (result.returncode, "does not add up" in result.stderr) == (1, True), wrong


def test_no_name_from_a_server_writes_outside_the_folder(folder):
    get, listing, link = 2, 3, stat.S_IFLNK | 0o777
    os.mkdir("outside")
    before, target = describe("outside"), bytes(folder / "outside")
    assert get_from_a_liar(2, record(listing, b"t/fine"), record(get, b"t/fine", data=b"x")).returncode == 0
    assert get_from_a_liar(1, b"0 t/old\0", b"").returncode == 0
    for name in (b"t/../../outside/x", b"../outside/x", target + b"/x", b"t/" + target + b"/x",
                 b"t/..", b"t/a\0/../../../outside/x", b"tx", b"t/"):
        for answers in ([record(listing, name), record(get, name, data=b"x")], [record(listing, name, stat.S_IFDIR)],
                        [record(listing, b"t/fine"), record(get, name, data=b"x")]):
            assert get_from_a_liar(2, *answers).returncode == 1, name
        assert get_from_a_liar(1, b"0 " + name.replace(b"\0", b"") + b"\0", b"").returncode == 1, name
    # A link, and then things below it.
    for _ in range(2):
        result = get_from_a_liar(2, record(listing, b"t/link", link) + record(listing, b"t/link/x"),
                                 record(get, b"t/link", link, target) + record(get, b"t/link/x", data=b"x"))
        assert (result.returncode, os.readlink("deep/out/link")) == (1, str(folder / "outside"))
    assert get_from_a_liar(2, record(listing, b"t/link", stat.S_IFDIR)).returncode == 1
    for answer in (b"short", record(get, b"t/fine")[:-1], record(get, b"t/fine", data=b"x", size=2), b"",
                   record(get, b"t/fine", stat.S_IFCHR)):
        assert get_from_a_liar(2, record(listing, b"t/fine"), answer).returncode == 1
    assert describe("outside") == before
    assert (os.listdir("deep"), sorted(os.listdir("deep/out"))) == (["out"], ["fine", "link", "old"])
