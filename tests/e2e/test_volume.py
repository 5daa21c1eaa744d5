"""`tagwire volume` on loopback, with a stand-in for QEMU: its requests, good and bad, and its commands."""
import contextlib
import os
import pathlib
import random
import re
import shutil
import socket

import pytest
import virtio
from conftest import BUILD, SOURCE, TAGWIRE, assert_one_line, report_of, run, succeeds
from stores import data_of
from virtio import DISCARD, FLUSH, IO_ERROR, OK, READ, WRITE, WRITE_ZEROES, Guest
from volumes import MIB, SIZE, Volume, page_at, says

from tests.daemons import free_address
from tests.namespaces import started


@pytest.fixture
def volume():
    return Volume()


@pytest.fixture
def guest(volume):
    with volume.serving() as server, volume.guest() as made:
        yield made
    assert (server.returncode, made.back_end.returncode) == (0, 0)
    assert not os.path.exists("vhost")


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


def test_a_request_out_of_range_is_an_error_and_changes_nothing(volume, guest):
    for offset in (SIZE - 2 * MIB + 512, SIZE, (1 << 64) - 512, ((1 << 64) - 1) * 512, 1 << 64):
        assert guest.do(WRITE, offset, b"x" * 2 * MIB) == IO_ERROR
        assert guest.do(READ, offset, length=2 * MIB) == IO_ERROR
        assert guest.zero(WRITE_ZEROES, offset, 2 * MIB) == IO_ERROR
    assert volume.path.read_bytes() == bytes(SIZE)
    assert says(guest.back_end, "out of range")
    assert_one_line(volume.bench("--size", "2M"), 2, "--size")


def test_the_server_itself_refuses_requests_that_are_out_of_range_or_malformed(volume):
    describe, attach, read, write, zero = 1, 2, 5, 6, 9
    done, bad_request, out_of_range, old_epoch = 0, 1, 2, 5
    # The version, verb, flags, length and offset of each, and the length of its target.
    requests = [((3, write, 0, 512, 0, 512), old_epoch), ((3, describe, 0, 0, 0, 512), done),
                ((3, attach, 0, 0, 0, 512), done),
                *(((3, verb, 0, 512, offset, 512), out_of_range)
                  for verb in (read, write, zero) for offset in (SIZE - 511, SIZE, (1 << 64) - 256)),
                *((request, bad_request) for request in [
                    (2, write, 0, 512, 0, 512), (3, 0, 0, 512, 0, 512), (3, 99, 0, 512, 0, 512),
                    (3, write, 128, 512, 0, 512), (3, write, 0, 0, 0, 0), (3, write, 0, MIB + 1, 0, MIB + 1),
                    (3, read, 0, MIB + 1, 0, MIB + 1), (3, write, 0, 512, 0, 100)]),
                ((3, write, 0, 512, SIZE - 512, 512), done)]
    with volume.serving():
        answers = succeeds(BUILD / "tests/volume_requests", volume.address,
                           input="\n".join(" ".join(map(str, request)) for request, _ in requests))
    assert list(map(int, answers.split())) == [problem for _, problem in requests]
    assert volume.path.read_bytes() == bytes(SIZE - 512) + b"x" * 512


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


def test_a_mistaken_second_attach_and_a_reader_fence_nobody(volume, guest):
    again = run(TAGWIRE, "volume", "attach", "--connect", volume.address, "--vhost-user", "vhost")
    assert_one_line(again, 1, "vhost-user socket vhost", "not in use")
    with pytest.raises(ConnectionError):
        Guest("vhost").connect()
    assert report_of(volume.bench("--json"))["ops"] > 0
    with volume.guest("--read-only", at="reader") as reader:
        assert guest.do(WRITE, 0, b"x" * 512) == OK
        assert (reader.read(0, 512), reader.do(WRITE, 0, bytes(512))) == (b"x" * 512, IO_ERROR)


def test_a_read_only_server_refuses_changes(volume):
    with volume.serving("--read-only"), volume.guest() as guest:
        assert guest.features & virtio.FEATURE_READ_ONLY
        assert guest.do(WRITE, 0, b"x" * 512) == guest.zero(DISCARD, 0, 512) == IO_ERROR
        assert guest.do(FLUSH) == OK
        assert_one_line(volume.bench("--pattern", "write", "--destroy-data"), 1, "read-only")
    assert not os.path.exists("disk.img.tagwire")


def test_bench_reports_as_perf_does_and_the_server_counts_it(volume):
    metrics = free_address(socket.SOCK_STREAM)
    own_metrics = free_address(socket.SOCK_STREAM)
    with volume.serving("--metrics", metrics):
        reports = {pattern: report_of(volume.bench("--pattern", pattern, "--size", "8K", "--depth", 4, "--json",
                                                   "--destroy-data"))
                   for pattern in ("randread", "randwrite", "read", "write")}
        assert "operations" in volume.bench("--size", 512).stdout
        page = page_at(metrics)
        with volume.attaching("--read-only", "--metrics", own_metrics):
            own_page = page_at(own_metrics)
    assert set(reports["read"]) == set(report_of(run(TAGWIRE, "perf", "send", "--count", 1, "--json"))) - {
        "level", "server_ops_per_op"}
    for each in (page, own_page):
        succeeds("promtool", "check", "metrics", input=each)
    writes = reports["write"]["ops"] + reports["randwrite"]["ops"]
    for name, value in {'command_seconds_count{command="write",': writes, 'bytes_total{command="write",': writes * 8192,
                        'attachments_total{kind="new",': 2, "size_bytes{": SIZE, "writer_attached{": 0}.items():
        assert float(re.findall(rf'(?m)^tagwire_volume_{re.escape(name)}volume="disk.img"}} (\S+)', page)[0]) == value
    assert "tagwire_packets_total" in page
    assert set(re.findall(r"# TYPE (tagwire_volume_\w+)", page + own_page)) == set(
        re.findall(r"tagwire_volume_\w+", (SOURCE / "docs/volumes.md").read_text()))


def test_mistakes_are_named(volume):
    def serve(*words):
        return run(TAGWIRE, "volume", "serve", *words, "--listen", free_address())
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
