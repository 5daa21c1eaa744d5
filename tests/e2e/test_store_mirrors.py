"""Checksums, modes, and mirrors that differ."""
import os
import pathlib
import shutil
import subprocess

import pytest
from conftest import assert_one_line
from stores import (CHUNK, FAILING_FLUSH, WITHOUT_PRIVILEGES, Mirrors, Store, damage, data_of, describe, findings,
                    mirrors, mode_of, store, write)

from tests.daemons import eventually

__all__ = ["mirrors", "store"]


def test_a_files_mode_is_kept_and_a_private_one_stays_private(mirrors):
    for mode in (0o755, 0o640, 0o600):
        pathlib.Path("in").touch()
        os.chmod("in", mode)
        for name in (f"{mode:o}", "same"):
            assert mirrors.put(name, b"data").returncode == mirrors.run("get", name, f"out{name}").returncode == 0
        assert mode_of(mirrors.second.folder / f"{mode:o}") == mode_of(f"out{mode:o}") == mode
    assert (mode_of(mirrors.second.folder / "same"), mode_of("outsame") & 0o77) == (0o600, 0)
    os.remove(mirrors.first.folder / "same")
    subprocess.run(mirrors.words("put", "-", "same"), input=b"piped", check=True)
    assert mirrors.run("get", "same", "piped").returncode == 0
    assert mode_of(mirrors.first.folder / "same") == mode_of("piped") == 0o600


@pytest.mark.parametrize("size", [1, 3 * CHUNK])
def test_a_damaged_copy_is_passed_over_and_never_given(mirrors, size):
    data = data_of(size)
    mirrors.put("t/object", data)
    damage(mirrors.first.folder / "t/object")
    for words, path in ((["t/object", "out"], "out"), (["-r", "t", "tree"], "tree/object")):
        result = mirrors.run("get", *words)
        assert (result.returncode, pathlib.Path(path).read_bytes()) == (0, data)
        assert "damaged" in result.stderr and mirrors.first.address in result.stderr
    assert mirrors.get("t/object") == data

    assert_one_line(mirrors.first.run("get", "t/object", "alone"), 1, "damaged")
    piped = subprocess.run(mirrors.first.words("get", "t/object", "-"), capture_output=True)
    assert piped.returncode == 1 and len(piped.stdout) < size
    damage(mirrors.second.folder / "t/object", size - 1)
    assert mirrors.run("get", "-r", "t", "neither").returncode == 1
    assert (os.path.exists("alone"), os.listdir("neither")) == (False, [])
    assert len(findings(mirrors, "--repair")) == 2


def test_an_empty_or_stale_mirror_that_is_listed_first_is_passed_over(mirrors):
    for name in ("stale", "removed"):
        mirrors.put(name, b"old")
    for name in ("stale", "new"):
        mirrors.second.put(name, b"new")
    assert mirrors.second.run("rm", "removed").returncode == 0
    for name, words in (("stale", "older version"), ("new", "no such object")):
        result = mirrors.run("get", name, "-")
        assert (result.returncode, result.stdout, words in result.stderr) == (0, "new", True)
    assert_one_line(mirrors.run("get", "removed", "out"), 1, "was removed")
    result = mirrors.run("ls")
    assert result.stdout == "3\tnew\n3\tstale\n"
    assert f"{mirrors.first.address} is not up to date for 3 of the names" in result.stderr
    assert mirrors.run("rm", "new").returncode == 0
    assert_one_line(mirrors.run("rm", "new"), 1, "no such object")


def test_repair_mends_each_kind_of_difference_and_brings_back_nothing(mirrors):
    for name in ("tree/was-folder/inner", "tree/was-file", "tree/gone/inner", "tree/mode"):
        pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
        pathlib.Path(name).write_text(name)
    mirrors.run("put", "-r", "tree", "t")
    for name in ("damaged", "cut", "stale", "removed", "again", "lost"):
        mirrors.put(name, data_of(2 * CHUNK))
    damage(mirrors.first.folder / "damaged", CHUNK)
    before = (mirrors.second.folder / "cut").stat()
    os.truncate(mirrors.second.folder / "cut", 5)
    os.utime(mirrors.second.folder / "cut", ns=(0, before.st_mtime_ns))
    os.remove(mirrors.second.folder / "lost")
    mirrors.second.put("stale", b"new")
    mirrors.run("rm", "again")
    mirrors.first.put("again", b"new")
    for words in (["removed"], ["-r", "t/gone"], ["-r", "t/was-folder"], ["t/was-file"]):
        assert mirrors.second.run("rm", *words).returncode == 0
    for name in ("gone", "was-folder"):
        shutil.rmtree(f"tree/{name}")
    os.rename("tree/was-file", "tree/was-folder")
    os.mkdir("tree/was-file")
    os.chmod("tree/mode", 0o700)
    assert mirrors.second.run("put", "-r", "tree", "t").returncode == 0

    with mirrors.second.restarted():
        expected = {("damaged", "first", "damaged"), ("cut", "second", "damaged"), ("lost", "second", "missing"),
                    ("again", "second", "missing"),
                    *((name, "first", "stale") for name in ("stale", "t", "t/mode", "t/was-file", "t/was-folder")),
                    *((name, "first", "removed")
                      for name in ("removed", "t/gone", "t/gone/inner", "t/was-folder/inner"))}
        assert findings(mirrors) == findings(mirrors, "--repair", status=0) == expected
        assert findings(mirrors, status=0) == set()
        for mirror in mirrors.both:
            assert mirror.run("get", "-r", "t", f"from-{mirror.folder}").returncode == 0
            assert describe(f"from-{mirror.folder}") == describe("tree")
            assert [mirror.get(name) for name in ("stale", "again")] == [b"new"] * 2
            assert {mirror.get(name) for name in ("damaged", "cut", "lost")} == {data_of(2 * CHUNK)}
            assert "removed" not in mirror.objects()


def test_an_emptied_mirror_is_repaired_by_one_command_and_learns_what_was_removed(mirrors):
    third = Store("third")
    with third.serving():
        for name in ("kept", "removed"):
            mirrors.put(name, b"data", "--connect", third.address)
        mirrors.run("rm", "removed")
        shutil.rmtree(mirrors.first.folder)
        with mirrors.first.restarted("--init"):
            result = mirrors.run("verify", "--repair")
            assert "after 1 repair (1 missing)" in result.stdout
            assert result.returncode == 0 and f"missing, repaired\t{mirrors.first.address}\tkept\n" in result.stdout
            assert mirrors.first.run("verify", "--repair", "--connect", third.address).returncode == 0
            assert mirrors.first.objects() == third.objects() == {"kept": 4}


def test_a_repair_does_not_undo_what_a_client_does_meanwhile():
    good, slow = Store("good"), Store("slow")
    with good.serving(), slow.serving(*FAILING_FLUSH):
        for name in ("replaced", "removed"):
            good.put(name, bytes(2 * CHUNK))
        pathlib.Path("switch").write_text("large")
        with subprocess.Popen(good.words("verify", "--repair", "--connect", slow.address)) as repair:
            eventually(lambda: [each.stat().st_size for each in slow.drafts()] == [2 * CHUNK] * 2, "both are drafted")
            assert good.put("replaced", b"new", "--connect", slow.address).returncode == 0
            assert good.run("rm", "removed", "--connect", slow.address).returncode == 0
            pathlib.Path("switch").write_text("")
        assert (repair.returncode, slow.objects()) == (0, {"replaced": 3})


def test_plain_files_are_served_as_they_are_and_are_unchecked_until_a_repair(mirrors):
    write({"first/both": "same", "second/both": "same", "second/one": "data", "first/cut": "whole", "second/cut": ""})
    assert [mirrors.get(name) for name in ("both", "one")] == [b"same", b"data"]
    assert findings(mirrors.second) == {(name, "second", "unchecked") for name in ("both", "one", "cut")}
    assert {problem for _, _, problem in findings(mirrors, "--repair")} == {"missing", "unchecked", "conflict"}
    assert findings(mirrors) == {("cut", "first", "conflict"), ("cut", "second", "conflict")}
    assert [mirrors.first.get(name) for name in ("cut", "one")] == [b"whole", b"data"]
    damage(mirrors.second.folder / "both")
    assert findings(mirrors, "both") == {("both", "second", "damaged")}


@pytest.mark.parametrize("edit", ["odd", "longer"])
def test_an_object_that_is_overwritten_on_its_server_is_unchecked_and_replaces_no_put(mirrors, edit):
    mirrors.put("object", b"old")
    (mirrors.first.folder / "object").write_text(edit)
    assert findings(mirrors.first) == findings(mirrors.first, "--repair") == {("object", "first", "unchecked")}
    alone = mirrors.first.run("get", "object", "-")
    assert (alone.stdout, "unchecked" in alone.stderr, mirrors.get("object")) == (edit, True, b"old")
    assert findings(mirrors, "--repair") == {("object", "first", "unchecked"), ("object", "second", "conflict")}
    assert mirrors.first.get("object") == mirrors.second.get("object") == b"old"


def test_a_private_folder_of_plain_files_stays_private(mirrors):
    write({"first/secret/key": "key"})
    os.chmod("first/secret", 0o700)
    mirrors.first.ok("get", "-r", ".", "out")
    mirrors.ok("verify", "--repair")
    assert mode_of("out/secret") == mode_of("second/secret") == 0o700


def test_a_mirror_whose_repair_was_cut_short_says_so():
    both = Mirrors()
    write({"tree/large": bytes(2 * CHUNK), "switch": "large"})
    with both.first.serving(), both.second.serving(*FAILING_FLUSH) as second:
        both.first.ok("put", "-r", "tree", "t")
        with subprocess.Popen(both.words("verify", "--repair")) as repair:
            eventually(both.second.drafts, "the copy begins")
            repair.kill()
        second.kill()
        with both.second.serving():
            assert "unfinished" in both.second.run("get", "-r", "t", "out").stderr
            both.ok("get", "-r", "t", "out")
            both.ok("verify", "--repair")
            both.second.ok("get", "-r", "t", "out")


def test_a_copy_that_is_older_than_all_that_is_remembered_does_not_undo_a_removal(mirrors):
    mirrors.put("object", b"old")
    for _ in range(66):
        with mirrors.first.restarted():
            mirrors.first.put("object", b"new")
    with mirrors.first.restarted():
        mirrors.first.ok("rm", "object")
        assert (findings(mirrors, "--repair"), mirrors.first.objects()) == ({("object", "second", "conflict")}, {})


def test_a_file_that_is_deleted_on_its_only_server_is_missed(store):
    write({"tree/a": "a", "tree/b": "b"})
    store.ok("put", "-r", "tree", "t")
    os.remove(store.folder / "t/a")
    assert findings(store) == {("t/a", "store", "missing")}
    assert (store.run("get", "-r", "t", "out").returncode, os.listdir("out")) == (1, ["b"])
    store.ok("put", "-r", "tree", "t")
    assert findings(store, status=0) == set()


def test_a_put_sends_again_what_a_check_has_found_damaged(store):
    write({"tree/a": "a"})
    store.ok("put", "-r", "tree", "t")
    damage(store.folder / "t/a")
    findings(store)
    store.ok("put", "-r", "tree", "t")
    assert store.get("t/a") == b"a"


def test_a_newest_copy_that_its_server_may_not_open_is_left_alone():
    both = Mirrors()
    with both.first.serving(*WITHOUT_PRIVILEGES), both.second.serving():
        both.put("object", b"old")
        both.first.put("object", b"new")
        os.chmod("first/object", 0)
        assert findings(both, "--repair") == {("object", "first", "damaged"), ("object", "second", "stale")}
        assert both.run("get", "object", "out").returncode == 1
        os.chmod("first/object", 0o644)
        assert [each.get("object") for each in both.both] == [b"new", b"old"]


def test_a_repair_with_an_unrelated_store_deletes_nothing(mirrors):
    mirrors.second.put("name", b"its own")
    mirrors.first.put("name", b"removed")
    mirrors.first.ok("rm", "name")
    mirrors.ok("verify", "--repair")
    assert mirrors.second.get("name") == b"its own"


def test_a_skipped_file_counts_as_put_again(mirrors):
    write({f"tree/{name}": name for name in "abc"})
    mirrors.ok("put", "-r", "tree", "t")
    mirrors.second.ok("rm", "-r", "t")
    assert "3 unchanged" in mirrors.first.ok("put", "-r", "tree", "t")
    mirrors.ok("verify", "--repair")
    assert len(mirrors.first.objects()) == len(mirrors.second.objects()) == 3


def test_a_mirror_that_has_missed_many_puts_and_restarts_is_only_stale(mirrors):
    mirrors.put("object", b"old")
    for run in range(3):
        with mirrors.first.restarted():
            for index in range(30):
                mirrors.first.put("object", b"%d %d" % (run, index))
    with mirrors.first.restarted():
        assert findings(mirrors, "--repair", status=0) == {("object", "second", "stale")}


def test_puts_that_did_not_see_each_other_are_both_kept_until_a_new_one(mirrors):
    mirrors.put("object", b"old")
    mirrors.first.put("object", b"earlier")
    subprocess.run(["faketime", "--exclude-monotonic", "-f", "-1h", *mirrors.second.words("put", "-", "object")],
                   input=b"later", check=True)
    assert findings(mirrors, "--repair") == {("object", "first", "conflict"), ("object", "second", "conflict")}
    assert [each.get("object") for each in mirrors.both] == [b"earlier", b"later"]
    for asked in (mirrors, *mirrors.both):
        ids = [line.split()[-1] for line in asked.ok("ls", "-l").splitlines()]
        assert {asked.ok("get", "object", "-", "--version", each) for each in ids} == {"earlier", "later"}
        assert all(each in asked.run("get", "object", "-").stderr for each in ids)
    assert_one_line(mirrors.run("get", "object", "out", "--version", "123"), 1, "no such version")
    mirrors.put("object", b"settled")
    assert findings(mirrors, status=0) == set()
    assert list(pathlib.Path().glob("*/.tagwire/kept-*")) == []


def test_a_file_on_one_mirror_and_a_folder_on_another_are_a_conflict(mirrors):
    mirrors.first.put("t/x", b"file")
    mirrors.second.put("t/x/y", b"inner")
    assert findings(mirrors, "--repair") == {("t/x", "first", "conflict"), ("t/x/y", "second", "conflict")}
    assert (mirrors.get("t/x"), mirrors.get("t/x/y")) == (b"file", b"inner")
    assert (mirrors.run("get", "-r", "t", "out").returncode, os.listdir("out/x")) == (1, ["y"])
    write({"tree/x": "settled"})
    mirrors.ok("put", "-r", "tree", "t")
    assert (findings(mirrors, status=0), mirrors.second.objects()) == (set(), {"t/x": 7})


def test_of_two_puts_at_once_a_get_gives_the_one_that_ended_last(mirrors):
    with mirrors.first.half_put("object") as slow:
        assert mirrors.put("object", b"quick").returncode == 0
        slow.stdin.close()
        assert slow.wait(60) == 0
    assert len(mirrors.get("object")) == 2 * CHUNK + 1


def test_a_removal_that_fails_is_not_recorded_and_a_mistaken_prefix_is_no_success(mirrors):
    mirrors.second.put("object", b"data")
    assert_one_line(mirrors.first.run("rm", "object"), 1, "no such object")
    assert mirrors.get("object") == b"data"
    assert_one_line(mirrors.run("verify", "typo"), 1, "no such object")
