"""Who may read and change a store or a volume."""
import pathlib
import signal

import pytest
from conftest import TAGWIRE, assert_one_line, run, succeeds
from stores import Mirrors, Store, describe, mode_of, write
from virtio import IO_ERROR, OK, WRITE
from volumes import Volume, says

NAMES = ("reader", "adder", "writer", "stranger")


@pytest.fixture(autouse=True)
def keys():
    """Each list has the one key of its name, as Windows saves it."""
    lines = {name: succeeds(TAGWIRE, "keygen", "--node", f"{name}.key").strip() for name in NAMES}
    for name, line in lines.items():
        pathlib.Path(f"{name}s").write_bytes(f"\ufeff# {name}s\r\n{line}\r\n".encode())
    return lines


def of(name):
    return "--node-key-file", f"{name}.key"


def test_two_programs_through_one_daemon_get_different_rights_on_one_volume(daemon, keys):
    volume = Volume()
    with daemon() as servers, daemon("other") as clients, \
            volume.serving("--link", servers.link, "--readers", "readers", "--writers", "writers") as server:
        link = "--link", clients.link
        with volume.guest(*link, *of("writer")) as writer, volume.guest(*link, *of("reader"), at="second") as reader:
            assert writer.do(WRITE, 0, b"x" * 512) == OK
            assert reader.read(0, 512) == b"x" * 512
            assert reader.do(WRITE, 0, b"y" * 512) == IO_ERROR
            assert volume.bench(*link, *of("reader"), "--pattern", "write", "--destroy-data").returncode != 0
            for words in (of("stranger"), ()):
                assert_one_line(volume.attach_once(*link, *words, "--force"), 1, "--readers")
            assert says(server, f"({keys['stranger']}) is refused: it may not read")

            pathlib.Path("writers").write_text("nonsense")
            server.send_signal(signal.SIGHUP)
            assert says(server, "stay as they were: allow-list writers: line 1")
            assert writer.do(WRITE, 512, b"x" * 512) == OK

            pathlib.Path("writers").write_text("")
            server.send_signal(signal.SIGHUP)
            assert says(server, "reloaded")
            assert writer.do(WRITE, 0, b"z" * 512) == IO_ERROR
            assert says(server, f"({keys['writer']}) is refused: it may not write")
            assert reader.read(0, 512) == b"x" * 512

            pathlib.Path("writers").write_text(keys["writer"])
            server.send_signal(signal.SIGHUP)
            assert says(server, "reloaded")
            assert writer.do(WRITE, 0, b"z" * 512) == OK


def test_a_volume_takes_an_allow_list_through_the_daemon(daemon):
    volume = Volume()
    with daemon() as node, volume.serving("--link", node.link, "--allow-list-file", "readers"):
        assert volume.bench(*of("reader")).returncode == 0
        assert_one_line(volume.bench(*of("stranger")), 1, "allow-list")


@pytest.mark.parametrize("name, status", [("", 2), ("missing", 2), ("reader.key", 2)])
def test_a_list_that_cannot_be_read_keeps_the_server_from_starting(name, status):
    store = Store("store")
    assert_one_line(run(*store.serve_words("--writers", name)), status)
    assert not store.folder.exists()


LISTS = ("--readers", "readers", "--adders", "adders", "--writers", "writers")


@pytest.mark.parametrize("name, allowed", [
    ("reader", "ls get"), ("adder", "ls add"), ("writer", "ls get add replace rm"), ("stranger", "")])
def test_each_list_gives_its_own_rights_on_a_store(name, allowed):
    store = Store("store")
    with store.serving(words=LISTS) as server:
        assert store.put("old", b"old", *of("writer")).returncode == 0
        assert store.put("gone", b"old", *of("writer")).returncode == 0
        results = {"ls": store.run("ls", *of(name)), "get": store.run("get", "old", "out", *of(name)),
                   "add": store.put("new", b"new", *of(name)), "replace": store.put("old", b"new", *of(name)),
                   "rm": store.run("rm", "gone", *of(name))}
        assert [what for what, result in results.items() if result.returncode == 0] == allowed.split()
        for result in results.values():
            assert result.returncode == 0 or "this client" in result.stderr
        assert name == "writer" or says(server, "is refused: it may not")
    assert pathlib.Path("out").exists() == ("get" in allowed)
    assert (store.folder / "new").exists() == ("add" in allowed)
    assert (store.folder / "old").read_bytes() == (b"new" if "replace" in allowed else b"old")
    assert (store.folder / "gone").exists() == ("rm" not in allowed)


def test_an_adder_can_put_a_tree_again_and_extend_it_but_change_nothing_in_it():
    store = Store("store")
    write({"tree/a": "a", "tree/inner/b": "b", "tree/c": "c"})
    with store.serving(words=LISTS):
        pathlib.Path("tree/inner").chmod(0o750)
        store.ok("put", "-r", "tree", "t", *of("adder"))
        write({"tree/inner/new": "new"})
        store.ok("put", "-r", "tree", "t", *of("adder"))
        store.ok("get", "-r", "t", "copy", *of("reader"))
        assert pathlib.Path("copy/inner/new").read_text() == "new" and mode_of("copy/inner") == 0o750

        before = describe(store.folder / "t")
        pathlib.Path("tree/c").unlink()
        pathlib.Path("tree/inner").rename("elsewhere")
        write({"tree/a": "spoilt", "tree/inner": "a file now"})
        pathlib.Path("tree").chmod(0o777)
        assert store.run("put", "-r", "tree", "t", "--delete", *of("adder")).returncode == 1
        assert store.run("rm", "-r", "t", *of("adder")).returncode == 1
        assert describe(store.folder / "t") == before


def test_an_adder_changes_no_folder_that_others_have_filled_and_takes_no_tree_into_its_own():
    store = Store("store")
    write({"mine/db/own": "own", "db/table": "table", "web/page": "page"})
    pathlib.Path("mine").chmod(0o700)
    with store.serving(words=LISTS):
        store.ok("put", "-r", "db", "web/db", *of("writer"))
        before = mode_of(store.folder / "web")
        store.ok("put", "-r", "mine", "web", *of("adder"))
        assert mode_of(store.folder / "web") == before
        store.ok("put", "-r", "web", "web", "--delete", *of("writer"))
    assert (store.folder / "web/db/table").read_text() == "table"


def test_a_repair_does_not_let_an_adder_replace_what_only_one_mirror_has():
    mirrors = Mirrors()
    with mirrors.first.serving(words=LISTS), mirrors.second.serving(words=LISTS):
        assert mirrors.first.put("name", b"precious", *of("writer")).returncode == 0
        assert mirrors.put("name", b"spoilt", *of("adder")).returncode == 1
        mirrors.run("verify", "--repair", *of("writer"))
    assert b"precious" in [each.read_bytes() for each in mirrors.first.folder.rglob("*") if each.is_file()]
