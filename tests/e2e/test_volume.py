"""`tagwire volume` on loopback, with a stand-in for QEMU."""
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
import urllib.request

import pytest
import virtio
from conftest import SOURCE, TAGWIRE, assert_one_line, report_of, run, succeeds
from stores import data_of
from virtio import DISCARD, FLUSH, IO_ERROR, OK, READ, WRITE, WRITE_ZEROES, Guest

from tests.daemons import eventually
from tests.namespaces import started

MIB = 1 << 20
SIZE = 16 * MIB
needs_root = pytest.mark.skipif(os.geteuid() != 0 and not os.environ.get("CI"), reason="it mounts a small disk")


def free_port(kind=socket.SOCK_DGRAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def kill(process):
    process.kill()
    process.wait()


class Volume:
    def __init__(self, path="disk.img", size=SIZE):
        self.path, self.address = pathlib.Path(path), f"127.0.0.1:{free_port()}"
        with open(self.path, "wb") as file:
            file.truncate(size)

    def serving(self, *words, path=None, before=()):
        return started(*before, TAGWIRE, "volume", "serve", path or self.path, "--listen", self.address, *words,
                       ready="listening")

    def attaching(self, *words, at="vhost"):
        return started(TAGWIRE, "volume", "attach", "--connect", self.address, "--vhost-user", at, *words,
                       ready="listening")

    @contextlib.contextmanager
    def guest(self, *words, at="vhost", **options):
        with self.attaching(*words, at=at) as process, Guest(at, **options) as guest:
            guest.back_end = process
            yield guest

    def bench(self, *words, seconds=0.1):
        return run(TAGWIRE, "volume", "bench", "--connect", self.address, "--seconds", seconds, *words)

    def bytes(self, offset, length):
        with open(self.path, "rb") as file:
            return os.pread(file.fileno(), length, offset)


@pytest.fixture
def volume():
    return Volume()


@pytest.fixture
def guest(volume):
    with volume.serving() as server, volume.guest() as made:
        yield made
    assert (server.returncode, made.back_end.returncode) == (0, 0)
    assert not os.path.exists("vhost")


def says(process, words):
    return any(words in line for line in process.stdout)


@pytest.mark.parametrize("size, piece", [(512, 512), (4096, 100), (MIB, MIB), (512 * 1000, 512),
                                         (9 * MIB + 512, 5 * MIB)])
def test_requests_of_any_size_and_division_go_there_and_back(volume, guest, size, piece):
    data = data_of(size)
    assert guest.sectors == SIZE // 512
    assert guest.do(WRITE, SIZE - size, data, piece=piece) == OK
    assert volume.bytes(SIZE - size - 1, size + 1) == b"\0" + data
    assert guest.read(SIZE - size, size, piece=piece) == data


def test_a_buffer_may_span_regions_and_the_memory_may_be_mapped_anew(volume, guest):
    data = data_of(4 * MIB)
    first = guest.start(WRITE, 0, data)
    guest.set_memory(first=MIB)
    assert guest.finish(first) == OK
    guest.ask(1)
    assert guest.read(0, len(data)) == data


def test_writes_that_overlap_land_in_the_order_of_the_queue(volume, guest):
    heads = [guest.start(WRITE, 0, bytes([index]) * (512 if index % 2 else 256 << 10)) for index in range(100)]
    assert {guest.finish(head) for head in heads} == {OK}
    assert volume.bytes(0, 1024) == bytes([99]) * 512 + bytes([98]) * 512


@pytest.mark.parametrize("place", [".", "/dev/shm"])
def test_zeroing_gives_zeros_and_a_discard_frees_space(place, folder):
    """tmpfs cannot zero a range, so the server writes zeros there."""
    with contextlib.ExitStack() as stack:
        os.mkdir(home := f"{place}/{folder.name}")
        stack.callback(shutil.rmtree, home)
        volume = Volume(f"{home}/disk.img")
        stack.enter_context(volume.serving())
        guest = stack.enter_context(volume.guest())
        for unmap in (0, 1):
            assert guest.do(WRITE, 0, b"x" * 4 * MIB) == OK
            assert guest.zero(WRITE_ZEROES, 512, 3 * MIB - 512, unmap) == OK
            assert guest.read(0, 4 * MIB) == b"x" * 512 + bytes(3 * MIB - 512) + b"x" * MIB
            assert (volume.path.stat().st_blocks * 512 < 2 * MIB) == unmap
        assert guest.zero(DISCARD, 0, SIZE) == OK
        assert volume.path.stat().st_blocks * 512 < MIB


def test_the_serial_number_is_the_files_name(guest):
    assert guest.do(virtio.GET_ID, length=20) == OK
    assert guest.data == b"disk.img".ljust(20, b"\0")


def test_a_request_out_of_range_is_an_error_and_changes_nothing(volume, guest):
    for offset in (SIZE - 2 * MIB + 512, SIZE, (1 << 64) - 512, ((1 << 64) - 1) * 512, 1 << 64):
        assert guest.do(WRITE, offset, b"x" * 2 * MIB) == IO_ERROR
        assert guest.do(READ, offset, length=2 * MIB) == IO_ERROR
        assert guest.zero(WRITE_ZEROES, offset, 2 * MIB) == IO_ERROR
    assert volume.path.read_bytes() == bytes(SIZE)
    assert says(guest.back_end, "out of range")
    assert_one_line(volume.bench("--size", "2M"), 2, "--size")


def set_field(row, column, value):
    return lambda table: table[row].__setitem__(column, value)


def test_bad_descriptors_are_refused_and_the_next_request_works(volume, guest):
    answered = [set_field(1, 0, virtio.MEMORY), set_field(1, 0, virtio.MEMORY - 100), set_field(1, 0, (1 << 64) - 100),
                set_field(1, 1, 0xffff_fe00), set_field(1, 1, 100), set_field(1, 1, 0), set_field(0, 0, 1 << 40),
                set_field(1, 2, virtio.NEXT | virtio.DEVICE_WRITES),
                set_field(0, 2, virtio.NEXT | virtio.DEVICE_WRITES)]
    # These leave no byte for the status.
    unanswered = [set_field(1, 3, 1), set_field(1, 3, 3), set_field(1, 2, virtio.INDIRECT), set_field(1, 2, 0),
                  set_field(2, 0, 1 << 40), set_field(2, 1, 0), set_field(2, 2, 0)]
    for spoils, status in ((answered, IO_ERROR), (unanswered, virtio.UNANSWERED)):
        for index, spoil in enumerate(spoils):
            assert guest.do(WRITE, 0, b"x" * 512, spoil=spoil) == status, index
    assert guest.do(WRITE, 0, b"x" * 512 * 1100, piece=512) == virtio.UNANSWERED
    assert guest.do(99) == guest.zero(DISCARD, 0, 512, flags=1) == virtio.UNSUPPORTED
    assert guest.do(DISCARD, data=bytes(32)) == IO_ERROR
    assert guest.read(0, MIB) == volume.bytes(0, MIB) == bytes(MIB)


def test_random_descriptors_crash_nothing(guest):
    chance = random.Random(1)

    def spoil(table):
        for _ in range(chance.randrange(1, 4)):
            column = chance.randrange(4)
            # An address that is valid stays clear of the rings, so that this guest can still read them.
            choices = [[virtio.HEAP + MIB, virtio.MEMORY - chance.randrange(2000), (1 << 64) - 1],
                       [0, 1, 16, 512, 17 * MIB, (1 << 32) - 1], range(8), range(8)][column]
            chance.choice(table)[column] = chance.choice(choices)
    statuses = {guest.do(chance.choice([READ, WRITE, DISCARD, FLUSH]), 0, piece=512, spoil=spoil,
                         **chance.choice([{"data": bytes(2048)}, {"length": 2048}])) for _ in range(3000)}
    assert {OK, IO_ERROR, virtio.UNANSWERED} <= statuses
    assert guest.do(FLUSH) == OK


def test_a_guest_that_corrupts_its_queue_stops_only_itself(guest):
    guest.offer(virtio.QUEUE)
    assert says(guest.back_end, "corrupted a queue")
    guest.socket.close()
    assert says(guest.back_end, "QEMU has gone")
    past_the_end = Guest("vhost")
    past_the_end.connect(used=virtio.MEMORY - 8)
    assert not past_the_end.has_ended(past_the_end.start(FLUSH), 0.2)
    past_the_end.socket.close()
    assert says(guest.back_end, "QEMU has gone")
    with Guest("vhost") as second:
        assert second.read(0, 512) == bytes(512)


def test_a_new_attachment_fences_the_old_even_across_a_restart(volume):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(volume.serving())
        old = stack.enter_context(volume.guest(at="old"))
        assert old.do(WRITE, 0, b"o" * 512) == OK
        old.back_end.send_signal(signal.SIGSTOP)
        late = [old.start(WRITE, 512 * index, b"l" * 512) for index in range(50)]
        new = stack.enter_context(volume.guest(at="new"))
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
            os.truncate(volume.path, 0)
            os.truncate(volume.path, SIZE)
            with subprocess.Popen([TAGWIRE, "volume", "bench", "--connect", volume.address, "--pattern", "write",
                                   "--size", "1M", "--seconds", "60"], stderr=subprocess.PIPE, text=True) as old:
                eventually(lambda: any(volume.bytes(SIZE - 512, 512)), "it writes")
                with volume.attaching():
                    os.truncate(volume.path, 0)
                    assert "fenced" in old.communicate()[1]
                    assert volume.path.stat().st_size == 0


def test_a_mistaken_second_attach_and_a_reader_fence_nobody(volume, guest):
    again = run(TAGWIRE, "volume", "attach", "--connect", volume.address, "--vhost-user", "vhost")
    assert_one_line(again, 1, "vhost-user socket vhost", "not in use")
    with pytest.raises(ConnectionError):
        Guest("vhost").connect()
    assert report_of(volume.bench("--json"))["ops"] > 0
    with volume.guest("--read-only", at="reader") as reader:
        assert guest.do(WRITE, 0, b"x" * 512) == OK
        assert (reader.read(0, 512), reader.do(WRITE, 0, bytes(512))) == (b"x" * 512, IO_ERROR)


def test_a_reader_gets_nothing_from_another_file_of_the_same_name(volume):
    os.mkdir("other")
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(volume.serving())
        reader = stack.enter_context(volume.guest("--read-only", "--timeout", 2))
        kill(server)
        with volume.serving(path=Volume("other/disk.img").path):
            assert reader.do(READ, 0, length=512) == IO_ERROR
            assert says(reader.back_end, "another volume")


def test_a_read_only_server_refuses_changes(volume):
    with volume.serving("--read-only"), volume.guest() as guest:
        assert guest.features & virtio.FEATURE_READ_ONLY
        assert guest.do(WRITE, 0, b"x" * 512) == guest.zero(DISCARD, 0, 512) == IO_ERROR
        assert guest.do(FLUSH) == OK
        assert_one_line(volume.bench("--pattern", "write"), 1, "read-only")
    assert not os.path.exists("disk.img.tagwire")


def test_io_waits_for_the_server_and_fails_only_after_the_time_out(volume):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(volume.serving())
        guest = stack.enter_context(volume.guest("--timeout", 4))
        kill(server)
        head = guest.start(WRITE, 0, b"a" * 512)
        assert not guest.has_ended(head, 0.3)
        server = stack.enter_context(volume.serving())
        assert guest.finish(head) == OK

        server.send_signal(signal.SIGSTOP)
        heads = [guest.start(WRITE, 0, b"b" * 512), guest.start(READ, 0, length=512)]
        assert [guest.finish(head) for head in heads] == [IO_ERROR] * 2
        head = guest.start(WRITE, 0, b"c" * 512)
        server.send_signal(signal.SIGCONT)
        assert (guest.finish(head), guest.read(0, 512)) == (OK, b"c" * 512)


def test_another_file_at_the_same_address_gets_no_io(volume):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(volume.serving())
        guest = stack.enter_context(volume.guest())
        kill(server)
        other = Volume("other.img")
        head = guest.start(WRITE, 0, b"a" * 512)
        with volume.serving(path=other.path):
            assert says(guest.back_end, "no record of this attachment")
        with volume.serving():
            assert guest.finish(head) == OK
            guest.back_end.terminate()
            assert guest.back_end.wait() == 0
    assert (volume.bytes(0, 1), other.bytes(0, 1)) == (b"a", b"\0")


@contextlib.contextmanager
def loop_device(path):
    device = succeeds("losetup", "--find", "--show", path).strip()
    try:
        yield device
    finally:
        succeeds("losetup", "--detach", device)


@contextlib.contextmanager
def until_a_power_cut(volume):
    """Serves a loop device. Its page cache is a cache that forgets, and the file below it is the medium."""
    with loop_device(volume.path) as device:
        if not os.path.exists("device"):
            os.mknod("device", stat.S_IFBLK | 0o600, os.stat(device).st_rdev)
        with volume.serving(path="device") as server:
            yield
            server.send_signal(signal.SIGSTOP)
            shutil.copy(volume.path, "survived")
            kill(server)
    os.replace("survived", volume.path)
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
        server.send_signal(signal.SIGSTOP)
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
        head = guest.start(FLUSH)
        with volume.attaching() as back_end:
            with contextlib.suppress(ConnectionError):
                guest.connect()
            assert (back_end.wait(60), guest.has_ended(head)) == (1, False)
        # One that no guest has used does not clear the doubt.
        with volume.attaching():
            pass
        with volume.attaching() as back_end, contextlib.suppress(ConnectionError):
            guest.connect()
        assert (back_end.returncode, guest.has_ended(head)) == (1, False)
        with volume.guest() as restarted:
            assert restarted.do(FLUSH) == OK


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
            assert guest.do(FLUSH) == OK
            kill(server)
            stack.enter_context(volume.serving("--metrics", metrics := free_port(socket.SOCK_STREAM)))
            eventually(lambda: b'count{command="flush"} 1' in urllib.request.urlopen(
                f"http://127.0.0.1:{metrics}/metrics").read(), "it resumes by itself")
            kill(back_end)
        with volume.attaching():
            guest.connect()
            assert guest.read(0, 512) == b"a" * 512


def test_a_server_that_is_away_holds_up_neither_qemu_nor_a_stop_and_the_requests_stay_open(volume):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(volume.serving())
        guest = stack.enter_context(volume.guest())
        server.send_signal(signal.SIGSTOP)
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
def test_a_full_disk_is_a_clear_error_and_a_discard_makes_room():
    with small_disk("4m"):
        volume = Volume("small/disk.img")
        with volume.serving():
            assert_one_line(volume.bench("--pattern", "write", seconds=20), 1, "No space left", "free some space")
            with volume.guest() as guest:
                assert guest.do(WRITE, 8 * MIB, b"x" * MIB) == IO_ERROR
                assert says(guest.back_end, "No space left")
                assert guest.zero(DISCARD, 0, 2 * MIB) == guest.do(WRITE, 8 * MIB, b"x" * MIB) == guest.do(FLUSH) == OK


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
        with loop_device(volume.path) as device, volume.serving(path=device), volume.guest() as guest:
            assert guest.do(WRITE, 0, b"x" * MIB) == OK
            assert guest.do(FLUSH) == IO_ERROR
            os.remove("small/filler")
            assert guest.do(FLUSH) == OK
            assert volume.bytes(0, MIB) == b"x" * MIB


@pytest.mark.parametrize("sealed", [True, False])
def test_a_daemon_uses_the_guests_memory_in_place_and_may_restart(volume, daemon, sealed):
    metrics = f"127.0.0.1:{free_port(socket.SOCK_STREAM)}"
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
        page = urllib.request.urlopen(f"http://{metrics}/metrics").read().decode()
        copied = sum(map(float, re.findall(r'(?m)^tagwire_client_bytes_total{.*"copied".*} (\S+)', page)))
        assert (copied < 64 << 10) if sealed else (copied >= 2 * len(data))
        assert sealed or says(guest.back_end, "memory-backend-memfd")


def test_bench_reports_as_perf_does_and_the_server_counts_it(volume):
    metrics = f"127.0.0.1:{free_port(socket.SOCK_STREAM)}"
    with volume.serving("--metrics", metrics):
        reports = {pattern: report_of(volume.bench("--pattern", pattern, "--size", "8K", "--depth", 4, "--json"))
                   for pattern in ("randread", "randwrite", "read", "write")}
        assert "operations" in volume.bench("--size", 512).stdout
        page = urllib.request.urlopen(f"http://{metrics}/metrics").read().decode()
    assert set(reports["read"]) == set(report_of(run(TAGWIRE, "perf", "send", "--count", 1, "--json"))) - {
        "level", "server_ops_per_op"}
    succeeds("promtool", "check", "metrics", input=page)
    writes = reports["write"]["ops"] + reports["randwrite"]["ops"]
    for name, value in {'command_seconds_count{command="write"}': writes, 'bytes_total{command="write"}': writes * 8192,
                        'attachments_total{kind="new"}': 2, "size_bytes": SIZE, "writer_attached": 0}.items():
        assert float(re.findall(rf"(?m)^tagwire_volume_{re.escape(name)} (\S+)", page)[0]) == value
    assert "tagwire_packets_total" in page
    assert set(re.findall(r"# TYPE (tagwire_volume_\w+)", page)) == set(
        re.findall(r"tagwire_volume_\w+", (SOURCE / "docs/volumes.md").read_text()))


def test_mistakes_are_named(volume):
    def serve(*words):
        return run(TAGWIRE, "volume", "serve", *words, "--listen", f"127.0.0.1:{free_port()}")
    pathlib.Path("odd").write_bytes(bytes(1000))
    pathlib.Path("empty").touch()
    os.mkfifo("fifo")
    assert_one_line(serve("nonesuch"), 1, "cannot open", "truncate")
    assert_one_line(serve("."), 1, "cannot open")
    assert_one_line(serve("fifo"), 2, "block device")
    for name in ("odd", "empty"):
        assert_one_line(serve(name), 2, "whole sectors")
    assert_one_line(serve(volume.path, "--state-file", "odd"), 2, "not a state file")
    assert_one_line(serve(volume.path, "--state-file", "no/such"), 1, "--state-file")
    with volume.serving():
        assert_one_line(serve(volume.path), 1, "other server")
        succeeds(TAGWIRE, "keygen", "other.key")
        assert_one_line(volume.bench("--key-file", "other.key"), 1, "cluster key")
    with started(TAGWIRE, "perf", "--listen", volume.address, ready="listening"):
        assert_one_line(volume.bench(), 1, "tagwire volume serve")
