"""Checksums, modes, and mirrors that differ."""
import json
import os
import pathlib
import shutil
import signal
import stat
import subprocess
import time

import pytest
from conftest import assert_one_line, report_of
from stores import CHUNK, FAILING_FLUSH, Store, data_of, describe, two_mirrors

from tests.daemons import eventually, freeze


@pytest.fixture
def mirrors():
    with two_mirrors() as made:
        yield made


def damage(path, at=0):
    """As a disk does it, which leaves the time alone."""
    before = path.stat()
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, at)[0] ^ 1]), at)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def findings(mirrors, *words, status=1):
    result = mirrors.run("verify", "--json", *words)
    assert result.returncode == status, result.stderr
    places = {mirrors.first.address: "first", mirrors.second.address: "second"}
    return {(each["name"], places[each["server"]], each["problem"]) for each in json.loads(result.stdout)["findings"]}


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
    for name in ("damaged", "cut", "stale", "removed", "again", "lost", "bare"):
        mirrors.put(name, data_of(2 * CHUNK))
    damage(mirrors.first.folder / "damaged", CHUNK)
    before = (mirrors.second.folder / "cut").stat()
    os.truncate(mirrors.second.folder / "cut", 5)
    os.utime(mirrors.second.folder / "cut", ns=(0, before.st_mtime_ns))
    os.remove(mirrors.second.folder / "lost")
    os.removexattr(mirrors.second.folder / "bare", "user.tagwire")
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
                    ("again", "second", "missing"), ("bare", "second", "stale"),
                    *((name, "first", "stale") for name in ("stale", "t", "t/mode", "t/was-file", "t/was-folder")),
                    *((name, "first", "removed")
                      for name in ("removed", "t/gone", "t/gone/inner", "t/was-folder/inner"))}
        assert findings(mirrors) == findings(mirrors, "--repair", status=0) == expected
        assert findings(mirrors, status=0) == set()
        for mirror in mirrors.both:
            assert mirror.run("get", "-r", "t", f"from-{mirror.folder}").returncode == 0
            assert describe(f"from-{mirror.folder}") == describe("tree")
            assert [mirror.get(name) for name in ("stale", "again")] == [b"new"] * 2
            assert {mirror.get(name) for name in ("damaged", "cut", "lost", "bare")} == {data_of(2 * CHUNK)}
            assert "removed" not in mirror.objects()


def test_an_emptied_mirror_is_repaired_by_one_command_and_learns_what_was_removed(mirrors):
    third = Store("third")
    with third.serving():
        for name in ("kept", "removed"):
            mirrors.put(name, b"data", "--connect", third.address)
        mirrors.run("rm", "removed")
        shutil.rmtree(mirrors.first.folder)
        with mirrors.first.restarted():
            result = mirrors.run("verify", "--repair")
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


def test_a_put_replaces_an_object_from_a_clock_that_is_ahead(mirrors):
    tomorrow = time.time() + 86400
    for mirror in mirrors.both:
        (mirror.folder / "object").write_text("old")
        os.utime(mirror.folder / "object", (tomorrow, tomorrow))
    mirrors.second.put("object", b"new")
    assert mirrors.get("object") == b"new"
    mirrors.first.run("rm", "object")
    mirrors.first.put("object", b"newest")
    assert mirrors.get("object") == b"newest"
    # A put to both gives them one version, though only one of them was ahead.
    (mirrors.first.folder / "other").write_text("old")
    os.utime(mirrors.first.folder / "other", (tomorrow, tomorrow))
    mirrors.put("other", b"both")
    mirrors.second.put("other", b"second")
    assert mirrors.get("other") == b"second"


def test_plain_files_are_served_as_they_are(mirrors):
    mirrors.second.put("edited", b"old")
    (mirrors.second.folder / "edited").write_text("new")
    for mirror, text in zip(mirrors.both, ("whole", "")):
        for name, contents in {"copied": "data", "cut": text, "stale": mirror.folder.name[:5]}.items():
            (mirror.folder / name).write_text(contents)
    os.utime(mirrors.first.folder / "stale", (0, time.time() - 60))
    assert [mirrors.get(name) for name in ("edited", "copied", "stale")] == [b"new", b"data", b"secon"]
    assert mirrors.second.run("verify").returncode == 0
    assert {problem for _, _, problem in findings(mirrors, "--repair")} == {"missing", "stale", "conflict"}
    assert [(name, problem) for name, _, problem in findings(mirrors)] == [("cut", "conflict")]
    assert [mirrors.first.get(name) for name in ("cut", "edited", "stale")] == [b"whole", b"new", b"secon"]


def test_a_copy_without_a_checksum_never_replaces_one_with_nor_brings_back_a_removed_one(mirrors):
    os.mkdir("tree")
    for name in ("tampered", "copied", "upgraded", "removed"):
        pathlib.Path("tree", name).write_text("old")
        os.chmod(f"tree/{name}", 0o600)
    mirrors.run("put", "-r", "tree", ".")
    mirrors.second.put("copied", b"new")
    mirrors.second.run("rm", "removed")
    # As `cp -r` or a server of release 0.1 leaves them.
    for name in ("copied", "upgraded", "removed"):
        os.remove(mirrors.first.folder / name)
        (mirrors.first.folder / name).write_text("old")
        os.utime(mirrors.first.folder / name, (time.time() + 1,) * 2)
    (mirrors.first.folder / "tampered").write_text("odd")
    assert mirrors.run("get", "-r", ".", "out").returncode == 0
    assert [pathlib.Path("out", name).read_text() for name in ("tampered", "copied")] == ["old", "new"]

    # Such a copy still stands in for a damaged one, if it matches the checksum.
    damage(mirrors.second.folder / "upgraded")
    assert mirrors.run("get", "upgraded", "one").returncode == 0
    assert (pathlib.Path("one").read_text(), mode_of("one"), mode_of("out/upgraded")) == ("old", 0o600, 0o600)
    findings(mirrors, "--repair")
    assert findings(mirrors) == {("tampered", "first", "conflict"), ("copied", "first", "conflict"),
                                 ("removed", "second", "conflict")}
    assert {name: mirrors.second.get(name) for name in mirrors.second.objects()} == {
        "tampered": b"old", "copied": b"new", "upgraded": b"old"}


def test_the_put_that_ends_last_is_the_newest(mirrors):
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


def test_the_log_of_removals_stays_short_and_outlives_a_torn_entry(mirrors):
    log = mirrors.first.folder / ".tagwire/removed"
    os.mkdir("tree")
    for index in range(600):
        pathlib.Path(f"tree/{index}").touch()
    sizes = []
    for _ in range(5):
        assert mirrors.run("put", "-r", "tree", "t").returncode == mirrors.first.run("rm", "-r", "t").returncode == 0
        sizes.append(log.stat().st_size)
    assert max(sizes) < 4 * sizes[0]
    mirrors.second.put("kept", b"data")
    mirrors.put("last", b"data")
    log.write_bytes(log.read_bytes() + b"9000000000000000000 9 kept\0\0\0" + b"123 4 to")
    with mirrors.first.restarted():
        mirrors.first.run("rm", "last")
        with mirrors.first.restarted():
            assert mirrors.run("verify", "--repair").returncode == 0
    assert mirrors.second.objects() == {"kept": 4}


def test_a_server_that_hangs_costs_only_the_time_out(mirrors):
    mirrors.put("object", b"data")
    freeze(mirrors.first.process)
    try:
        assert mirrors.get("object") == b"data"
        result = mirrors.put("object", b"new", "--timeout", 3)
        assert_one_line(result, 1, f"succeeded on {mirrors.second.address}")
    finally:
        mirrors.first.process.send_signal(signal.SIGCONT)
    stuck = Store("stuck")
    pathlib.Path("switch").write_text("large")
    with stuck.serving(*FAILING_FLUSH):
        assert_one_line(stuck.put("object", bytes(2 * CHUNK), "--timeout", 3), 1, "raise --timeout")
        pathlib.Path("switch").write_text("")
    assert report_of(mirrors.second.run("ls", "--json"))["objects"] == [{"name": "object", "bytes": 3}]
