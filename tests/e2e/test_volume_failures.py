"""A volume through fencing, restarts, power cuts and full disks."""
import contextlib
import os
import pathlib
import random
import re
import shutil
import signal
import socket
import stat
import subprocess

import pytest
import virtio
from conftest import TAGWIRE, assert_one_line, loop_device, succeeds
from stores import data_of
from virtio import DISCARD, FLUSH, IO_ERROR, OK, READ, WRITE, WRITE_ZEROES
from volumes import MIB, SIZE, Volume, goes_on, page_at, says

from tests.daemons import eventually, free_address, freeze, kill

needs_root = pytest.mark.skipif(os.geteuid() != 0 and not os.environ.get("CI"), reason="it mounts a small disk")


@pytest.fixture
def volume():
    return Volume()


def test_a_new_attachment_fences_the_old_even_across_a_restart(volume):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(volume.serving())
        old = stack.enter_context(volume.guest(at="old"))
        assert old.do(WRITE, 0, b"o" * 512) == OK
        freeze(old.back_end)
        late = [old.start(WRITE, 512 * index, b"l" * 512) for index in range(50)]
        new = stack.enter_context(volume.guest("--force", at="new"))
        assert new.do(WRITE, 0, b"n" * 512) == new.do(FLUSH) == OK
        # The old one is the first to reach the restarted server.
        kill(server)
        stack.enter_context(volume.serving())
        old.back_end.send_signal(signal.SIGCONT)
        assert {old.finish(head) for head in late} == {old.do(READ, 0, length=512)} == {IO_ERROR}
        assert says(old.back_end, "has fenced this one")
        assert new.read(0, MIB) == b"n" * 512 + bytes(MIB - 512)
    assert (old.back_end.returncode, volume.bytes(0, 1024)) == (1, b"n" * 512 + bytes(512))


def test_no_write_of_a_busy_writer_lands_once_another_has_attached(volume):
    with volume.serving():
        for _ in range(5):
            with subprocess.Popen([TAGWIRE, "volume", "bench", "--connect", volume.address, "--pattern", "write",
                                   "--size", "1M", "--seconds", "60", "--destroy-data"], stderr=subprocess.PIPE,
                                  text=True) as old:
                eventually(lambda: any(volume.bytes(SIZE - 512, 512)), "it writes")
                with volume.guest("--force") as new:
                    assert new.zero(WRITE_ZEROES, 0, SIZE) == OK
                    assert "fenced" in old.communicate()[1]
                    assert volume.path.read_bytes() == bytes(SIZE)


def test_a_reader_gets_nothing_from_another_file_of_the_same_name(volume):
    os.mkdir("other")
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(volume.serving())
        reader = stack.enter_context(volume.guest("--read-only", "--timeout", 2))
        kill(server)
        with volume.serving(path=Volume("other/disk.img").path):
            assert reader.do(READ, 0, length=512) == IO_ERROR
            assert says(reader.back_end, "another volume")


def test_io_waits_for_the_server_and_fails_only_after_the_time_out(volume):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(volume.serving())
        guest = stack.enter_context(volume.guest("--timeout", 4))
        assert guest.do(FLUSH) == OK
        kill(server)
        head = guest.start(WRITE, 0, b"a" * 512)
        assert not guest.has_ended(head, 0.3)
        server = stack.enter_context(volume.serving())
        assert guest.finish(head) == OK

        freeze(server)
        heads = [guest.start(WRITE, 0, b"b" * 512), guest.start(READ, 0, length=512)]
        assert [guest.finish(head) for head in heads] == [IO_ERROR] * 2
        head = guest.start(WRITE, 0, b"c" * 512)
        server.send_signal(signal.SIGCONT)
        assert (guest.finish(head), guest.read(0, 512)) == (OK, b"c" * 512)


def test_another_file_at_the_same_address_gets_no_io(volume):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(volume.serving())
        guest = stack.enter_context(volume.guest())
        assert guest.do(FLUSH) == OK
        kill(server)
        other = Volume("other.img")
        head = guest.start(WRITE, 0, b"a" * 512)
        with volume.serving(path=other.path):
            assert says(guest.back_end, "another volume")
        with volume.serving():
            assert guest.finish(head) == OK
            guest.back_end.terminate()
            assert guest.back_end.wait() == 0
    assert (volume.bytes(0, 1), other.bytes(0, 1)) == (b"a", b"\0")


@contextlib.contextmanager
def until_a_power_cut(volume):
    """Serves a loop device. Its page cache is a cache that forgets, and the file below it is the medium."""
    with loop_device(volume.path) as device:
        if not os.path.exists("device"):
            os.mknod("device", stat.S_IFBLK | 0o600, os.stat(device).st_rdev)
        with volume.serving("--cached", path="device") as server:
            yield
            freeze(server)
            shutil.copy(volume.path, "survived")
            kill(server)
    shutil.copy("survived", volume.path)
    os.remove("device")


@needs_root
@pytest.mark.parametrize("forced", [False, True])
def test_a_power_cut_of_both_sides_loses_nothing_that_a_flush_or_a_forced_write_acknowledged(volume, forced):
    chance, forgotten = random.Random(forced), 0
    for cut in range(8):
        # What each block may hold: its last durable contents, or any that were written since.
        allowed = {block: [volume.bytes(block * 4096, 4096)] for block in range(64)}
        with until_a_power_cut(volume), volume.guest(refused_features=virtio.FEATURE_FLUSH * forced) as guest:
            for step in range(chance.randrange(3, 12), 0, -1):
                flush = guest.start(FLUSH) if not forced and step % 3 == 2 else None
                covered = {block: len(contents) - 1 for block, contents in allowed.items()}
                writes = {block: chance.randbytes(4096) for block in chance.sample(range(64), 8)}
                for head in [guest.start(WRITE, block * 4096, data) for block, data in writes.items()]:
                    assert guest.finish(head) == OK
                for block, data in writes.items():
                    allowed[block] = [data] if forced else [*allowed[block], data]
                if flush is not None:
                    assert guest.finish(flush) == OK
                    allowed = {block: contents[covered[block]:] for block, contents in allowed.items()}
            kill(guest.back_end)
        for block, contents in allowed.items():
            assert volume.bytes(block * 4096, 4096) in contents, (cut, block)
            forgotten += volume.bytes(block * 4096, 4096) != contents[-1]
    assert forced or forgotten > 0, "the medium does forget"


@needs_root
def test_writes_that_a_restarted_server_has_lost_are_repeated_before_a_read_or_a_flush(volume):
    expected, chance = bytearray(SIZE), random.Random(1)
    with contextlib.ExitStack() as stack:
        guest = None
        for cut in range(4):
            with until_a_power_cut(volume):
                guest = guest or stack.enter_context(volume.guest())
                assert guest.read(0, SIZE) == expected
                # The first round wraps the log around.
                for _ in range(100 if cut == 0 else 20):
                    offset, length = 512 * chance.randrange(SIZE // 1024), 512 * chance.randrange(1, 4096)
                    data = chance.randbytes(length) if chance.randrange(5) else bytes(length)
                    status = guest.do(WRITE, offset, data) if any(data) else guest.zero(WRITE_ZEROES, offset, length)
                    assert status == OK
                    expected[offset:offset + length] = data
                assert guest.do(WRITE, SIZE - 512, bytes([cut + 1]) * 512) == OK
                expected[-512:] = bytes([cut + 1]) * 512
            assert cut == 0 or volume.path.read_bytes() != expected, "the medium does forget"
        with until_a_power_cut(volume):
            assert guest.do(FLUSH) == OK
            kill(guest.back_end)
    assert volume.path.read_bytes() == expected


def test_a_guest_goes_on_with_a_new_back_end_unless_its_writes_may_be_lost(volume):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(volume.serving())
        guest = stack.enter_context(volume.guest())
        assert guest.do(WRITE, 0, b"a" * 512) == OK
        # The first request stays open, while a later one ends.
        freeze(server)
        head = guest.start(WRITE, 512, b"b" * 512)
        assert guest.do(virtio.GET_ID, length=20) == OK
        kill(guest.back_end)
        server.send_signal(signal.SIGCONT)
        with volume.attaching():
            guest.connect()
            assert (guest.finish(head), guest.read(0, 1024)) == (OK, b"a" * 512 + b"b" * 512)

        # That one has flushed and detached, so a restart of the server loses nothing.
        kill(server)
        server = stack.enter_context(volume.serving())
        with volume.attaching() as back_end:
            guest.connect()
            assert guest.do(WRITE, 0, b"c" * 512) == OK
            kill(back_end)
        kill(server)
        stack.enter_context(volume.serving())
        with volume.attaching() as back_end:
            assert not goes_on(guest, back_end)
        # Another guest, which only flushes, does not clear the doubt.
        with volume.guest() as restarted:
            assert restarted.do(FLUSH) == OK
        with volume.attaching() as back_end:
            assert not goes_on(guest, back_end)


def test_a_guest_goes_on_after_a_clean_stop_of_both_sides_and_after_a_restart_that_it_slept_through(volume):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(volume.serving())
        guest = stack.enter_context(volume.guest())
        assert guest.do(WRITE, 0, b"a" * 512) == OK
        server.terminate()
        server.wait()
        kill(guest.back_end)
        server = stack.enter_context(volume.serving())
        with volume.attaching() as back_end:
            guest.connect()
            assert guest.do(WRITE, 0, b"a" * 512) == guest.do(FLUSH) == OK
            kill(server)
            stack.enter_context(volume.serving("--metrics", metrics := free_address(socket.SOCK_STREAM)))
            eventually(lambda: 'count{command="flush",volume="disk.img"} 1' in page_at(metrics), "it resumes by itself")
            kill(back_end)
        with volume.attaching():
            guest.connect()
            assert guest.read(0, 512) == b"a" * 512


def test_a_server_that_is_away_holds_up_neither_qemu_nor_a_stop_and_the_requests_stay_open(volume):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(volume.serving())
        guest = stack.enter_context(volume.guest())
        assert guest.do(FLUSH) == OK
        freeze(server)
        stack.callback(server.send_signal, signal.SIGCONT)
        head = guest.start(WRITE, 0, b"a" * 512)
        assert not guest.has_ended(head, 0.2)
        guest.ask(1)
        guest.back_end.terminate()
        assert (guest.back_end.wait(60), guest.has_ended(head)) == (0, False)
        server.send_signal(signal.SIGCONT)
        with volume.attaching():
            guest.connect()
            assert (guest.finish(head), volume.bytes(0, 1)) == (OK, b"a")


@contextlib.contextmanager
def small_disk(size):
    os.mkdir("small")
    succeeds("mount", "-t", "tmpfs", "-o", f"size={size}", "none", "small")
    try:
        yield
    finally:
        succeeds("umount", "--lazy", "small")


@needs_root
def test_io_waits_for_room_on_a_full_disk_and_a_discard_makes_some():
    with small_disk("4m"):
        volume = Volume("small/disk.img")
        with volume.serving():
            assert_one_line(volume.bench("--pattern", "write", "--destroy-data", seconds=20), 1, "No space left",
                            "free some space")
            with volume.guest("--timeout", 4) as guest:
                assert guest.do(WRITE, 8 * MIB, b"x" * MIB) == IO_ERROR
            with volume.guest() as guest:
                head = guest.start(WRITE, 8 * MIB, b"x" * MIB)
                assert says(guest.back_end, "I/O waits, because the server's disk failed (No space left")
                assert guest.read(12 * MIB, 512) == bytes(512) and not guest.has_ended(head, 0.5)
                assert guest.zero(DISCARD, 0, 2 * MIB) == guest.finish(head) == guest.do(FLUSH) == OK
                assert volume.bytes(8 * MIB, MIB) == b"x" * MIB


@needs_root
def test_a_replay_writes_only_the_newest_contents():
    """The disk has no room for what was discarded."""
    with small_disk("4m"), contextlib.ExitStack() as stack:
        volume = Volume("small/disk.img")
        server = stack.enter_context(volume.serving())
        guest = stack.enter_context(volume.guest("--timeout", 10))
        assert guest.do(WRITE, 0, b"x" * 3 * MIB) == guest.zero(DISCARD, 512, 3 * MIB) == OK
        assert guest.do(WRITE, 8 * MIB, b"y" * 3 * MIB) == OK
        kill(server)
        with volume.serving():
            assert guest.do(FLUSH) == OK
            assert guest.read(0, 1024) + guest.read(8 * MIB, 512) == b"x" * 512 + bytes(512) + b"y" * 512


@needs_root
def test_after_a_flush_has_failed_the_next_one_does_not_vouch_for_what_the_kernel_dropped():
    with small_disk("4m"):
        volume = Volume("small/disk.img")
        pathlib.Path("small/filler").write_bytes(bytes(4 * MIB))
        with loop_device(volume.path) as device, volume.serving("--cached", path=device), \
                volume.guest("--timeout", 3) as guest:
            assert guest.do(WRITE, 0, b"x" * MIB) == OK
            assert guest.do(FLUSH) == IO_ERROR
            os.remove("small/filler")
            assert guest.do(FLUSH) == OK
            assert volume.bytes(0, MIB) == b"x" * MIB


@needs_root
def test_a_guest_is_refused_if_the_flush_for_its_new_attachment_fails():
    with small_disk("4m"):
        volume = Volume("small/disk.img")
        pathlib.Path("small/filler").write_bytes(bytes(4 * MIB))
        with loop_device(volume.path) as device, volume.serving("--cached", path=device), \
                volume.guest("--timeout", 3) as guest:
            assert guest.do(WRITE, 0, b"x" * MIB) == OK
            kill(guest.back_end)
            with volume.attaching() as back_end:
                assert not goes_on(guest, back_end)


@pytest.mark.parametrize("sealed", [True, False])
def test_a_daemon_uses_the_guests_memory_in_place_and_may_restart(volume, daemon, sealed):
    metrics = free_address(socket.SOCK_STREAM)
    node, data = daemon(metrics=metrics), data_of(4 * MIB)
    with contextlib.ExitStack() as stack:
        stack.enter_context(node)
        stack.enter_context(volume.serving("--link", node.link))
        guest = stack.enter_context(volume.guest("--link", node.link, sealed=sealed))
        for end in (node.kill, node.stop):
            heads = [guest.start(WRITE, 0, data), guest.start(FLUSH)]
            end()
            heads.append(guest.start(WRITE, len(data), data))
            node.__enter__()
            assert [guest.finish(head) for head in heads] == [OK] * 3
            assert guest.read(0, 2 * len(data)) == 2 * data
        page = page_at(metrics)
        copied = sum(map(float, re.findall(r'(?m)^tagwire_client_bytes_total{.*"copied".*} (\S+)', page)))
        assert (copied < 64 << 10) if sealed else (copied >= 2 * len(data))
        assert sealed or says(guest.back_end, "memory-backend-memfd")
