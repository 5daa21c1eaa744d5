"""One server with many volumes."""
import contextlib
import json
import os
import pathlib
import re
import signal
import socket

import pytest
from conftest import TAGWIRE, assert_one_line, in_background, require_root, run, started, succeeds
from virtio import FLUSH, OK, READ, WRITE
from volumes import SIZE, Volume, page_at, says

from tests.daemons import eventually, free_address, freeze, kill


class Server(Volume):
    def __init__(self, *paths):
        self.address = free_address()
        self.files = [Volume(path) for path in paths]

    def serving(self, *words):
        return started(TAGWIRE, "volume", "serve", *words, "--listen", self.address, ready="listening")

    def listing(self, *words):
        report = json.loads(succeeds(TAGWIRE, "volume", "list", "--connect", self.address, "--json", *words))
        return {each["name"]: each for each in report["volumes"]}


def configure(*volumes):
    pathlib.Path("volumes.toml").write_text("".join(
        "[[volume]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in each.items()) for each in volumes))
    return "--config", "volumes.toml"


def reload(process, words="reloaded"):
    process.send_signal(signal.SIGHUP)
    assert says(process, words)


def test_each_volume_has_its_own_data_and_writer_and_is_listed():
    odd = 'b "\x1b.img'
    server, metrics = Server("a.img", odd), free_address(socket.SOCK_STREAM)
    with server.serving("a.img", odd, "--metrics", metrics), server.guest("--name", "a.img", at="a") as a, \
            server.guest("--name", odd, at="b") as b, server.guest("--name", "a.img", "--read-only") as reader:
        assert a.do(WRITE, 0, b"a" * 512) == b.do(WRITE, 0, b"b" * 512) == OK
        assert [each.bytes(0, 1) for each in server.files] + [reader.read(0, 512)[:1]] == [b"a", b"b", b"a"]
        first, second = server.listing().values()
        assert (first["size"], len(first["readers"]), second["readers"]) == (SIZE, 1, [])
        assert len({first["writer"], second["writer"], None}) == 3
        table = succeeds(TAGWIRE, "volume", "list", "--connect", server.address).splitlines()
        assert table[1].split() == ["a.img", str(SIZE), first["writer"], *first["readers"]]
        assert table[2].startswith(r'b "\x1b.img')
        succeeds("promtool", "check", "metrics", input=page_at(metrics))
        assert_one_line(server.bench(), 1, "several volumes", "--name")
        assert_one_line(server.bench("--name", "a"), 1, "a at", "tagwire volume list")


def test_a_reload_adds_removes_and_changes_volumes_and_disturbs_no_other():
    server = Server("a.img", "b.img", "c.img")
    a, b, c = ({"file": f"{name}.img", "name": name} for name in "abc")
    pathlib.Path("nobody").touch()
    with server.serving(*configure(a)) as process, server.guest(at="a") as first:
        assert first.do(WRITE, 0, b"a" * 512) == OK
        configure(a, b, {"file": "later.img"})
        reload(process, "later.img is not served")
        eventually(lambda: list(server.listing()) == ["a", "b"], "b is added")
        with server.guest("--name", "b", at="b") as second:
            assert second.do(WRITE, 0, b"b" * 512) == OK
            pathlib.Path("volumes.toml").write_text("[[volume]\n")
            reload(process, "stay as they were: volumes.toml:1")
            assert second.do(WRITE, 512, b"b" * 512) == OK

            configure(a, c)
            reload(process)
            head = second.start(READ, 0, length=1024)
            assert says(second.back_end, "does not serve that volume")
            eventually(lambda: run("qemu-img", "info", "b.img").returncode == 0, "it is unlocked")
            configure(a, b, {**c, "read_only": True}, {"file": Volume("later.img").path.name, "writers": "nobody"})
            reload(process)
            assert (second.finish(head), second.data) == (OK, b"b" * 1024)
        eventually(lambda: {name: each["read_only"] for name, each in server.listing().items()} ==
                   {"a": False, "b": False, "c": True}, "c is read-only")
        eventually(lambda: "does not allow" in server.bench("--name", "later.img").stderr, "it is served, to nobody")
        assert first.do(FLUSH) == OK
        first.back_end.terminate()
        assert not says(first.back_end, "waits")


def test_a_reload_serves_a_file_that_has_been_put_back():
    server = Server("a.img")
    with server.serving(*configure({"file": "a.img"})) as process:
        os.truncate("a.img", 0)
        assert_one_line(server.bench(), 1, "cut short")
        os.truncate("a.img", SIZE)
        reload(process)
        eventually(lambda: server.bench().returncode == 0, "it is served again")


def test_each_volume_has_its_own_readers_and_writers():
    server = Server("a.img", "b.img")
    for name in ("one", "two"):
        pathlib.Path(f"{name}.list").write_text(succeeds(TAGWIRE, "keygen", "--node", name))
    words = configure({"file": "a.img", "writers": "one.list", "readers": "two.list"}, {"file": "b.img"})
    with server.serving(*words, "--writers", "two.list"):
        def writes(name, key):
            return server.bench("--name", name, "--node-key-file", key, "--pattern", "write",
                                "--destroy-data").returncode == 0
        assert [writes(name, key) for name in ("a.img", "b.img") for key in ("one", "two")] == [1, 0, 0, 1]
        assert [len(server.listing("--node-key-file", key)) for key in ("one", "two")] == [1, 2]
        assert_one_line(run(TAGWIRE, "volume", "list", "--connect", server.address), 1, "does not allow")


def test_a_stalled_disk_stalls_no_other():
    """Its file system is a process that can be stopped."""
    require_root("mounting")
    for name in ("below", "slow"):
        os.mkdir(name)
    server = Server("quick.img", "later.img", *(f"below/{number}" for number in range(7)))
    metrics = free_address(socket.SOCK_STREAM)
    volumes = [{"file": "quick.img"}, *({"file": f"slow/{number}"} for number in range(6))]
    with contextlib.ExitStack() as stack:
        disk = stack.enter_context(in_background("bindfs", "-f", "below", "slow"))
        eventually(lambda: os.path.ismount("slow"), "it is mounted")
        stack.callback(succeeds, "umount", "--lazy", "slow")
        process = stack.enter_context(server.serving(*configure(*volumes), "--metrics", metrics))
        guests = [stack.enter_context(server.guest("--name", number, at=f"g{number}")) for number in range(6)]
        assert {guest.do(WRITE, 0, b"x" * 512) for guest in guests} == {OK}
        freeze(disk)
        stack.callback(disk.send_signal, signal.SIGCONT)
        heads = [(guest, guest.start(WRITE, at << 17, b"y" * 512) if at % 2 else guest.start(READ, at << 17, b"", 512))
                 for guest in guests for at in range(64)]
        eventually(lambda: sum(map(float, re.findall(r"(?m)^tagwire_volume_commands_in_flight\S+ (\S+)",
                                                     page_at(metrics)))) >= 256, "they wait")
        configure(*volumes, {"file": "slow/6"}, {"file": "later.img"})
        reload(process)
        eventually(lambda: "later.img" in server.listing(), "another is added")
        for name, pattern in (("quick.img", "randwrite"), ("later.img", "randread")):
            assert server.bench("--name", name, "--pattern", pattern, "--destroy-data", "--timeout", 20).returncode == 0
        disk.send_signal(signal.SIGCONT)
        assert {guest.finish(head) for guest, head in heads} == {OK}


def test_it_holds_200_volumes_and_sleeps_while_they_are_idle():
    server = Server(*(f"{number}.img" for number in range(200)))
    with server.serving(*(each.path for each in server.files)) as process:
        assert len(server.listing()) == 200
        with server.guest("--name", "199.img") as guest:
            assert guest.do(WRITE, 0, b"x" * 512) == guest.do(FLUSH) == OK
            with started("strace", "-o", "calls", "-y", "-p", process.pid, ready="attached", stream="stderr"):
                eventually(lambda: pathlib.Path("calls").read_text().count("199.img") >= 3, "three pings")
            assert set(re.findall(r"\d+\.img", pathlib.Path("calls").read_text())) == {"199.img"}
    assert server.files[199].bytes(0, 1) == b"x"


def test_a_busy_attachment_uses_each_of_the_servers_threads():
    volume, metrics = Volume(), free_address(socket.SOCK_STREAM)
    with volume.serving("--threads", 2, "--metrics", metrics) as server, volume.guest() as guest:
        def start_writes(fill):
            return [guest.start(WRITE, at << 16, fill * 65536) for at in range(64)]
        freeze(server)
        heads = start_writes(b"a")
        server.send_signal(signal.SIGCONT)
        assert {guest.finish(head) for head in heads} == {OK}
        moved = re.findall(r'(?m)^tagwire_payload_bytes_total{.*"received".*} (\S+)', page_at(metrics))
        assert len(moved) == 2 and min(map(float, moved)) > 500_000
        heads = start_writes(b"b")
        kill(server)
        with volume.serving("--threads", 3):
            assert {guest.finish(head) for head in heads} == {OK} == {guest.do(FLUSH)}
            assert guest.read(0, 4 << 20) == b"b" * (4 << 20)


@pytest.mark.parametrize("text, words", [
    ('file = "a.img"', "1: file: it is not part of a volume"), ('[volume]\nfile = "a.img"', "[[volume]]"),
    ('[[volume]]\nname = "a"', "file: it is missing"), ('[[volume]]\nfiel = "a.img"', "did you mean 'file'"),
    ('[[volume]]\nfile = "a.img"\nread_only = "yes"', "3: read_only: it is not true or false"),
    ('[[volume]]\nfile = "a.img"\n[[volume]]\nfile = "b/a.img"', "3: name:"),
    ('[[volume]]\nfile = "a"\nstate_file = "s"\n[[volume]]\nfile = "b"\nstate_file = "./s"', "4: state_file:"),
    ('[[volume]]\nfile = "a.img"\nsector_size = 1000', "512 or 4096")])
def test_a_mistake_in_the_file_is_named(text, words):
    pathlib.Path("volumes.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert_one_line(run(TAGWIRE, "volume", "serve", "--config", "volumes.toml", "--listen", free_address()), 2, words)


def test_a_mistake_on_the_command_line_is_named():
    os.mkdir("other")
    Server("a.img", "b.img", "other/a.img")
    for words, status, cause in (([], 2, "--config"), (["a.img", *configure()], 2, "either"),
                                 (["a.img", "other/a.img"], 2, "named a.img"), (["a.img", "b.imh"], 1, "b.imh"),
                                 (["a.img", "b.img", "--state-file", "state"], 2, "one volume")):
        assert_one_line(run(TAGWIRE, "volume", "serve", *words, "--listen", free_address()), status, cause)
