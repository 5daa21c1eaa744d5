"""A volume's disk: growth, sectors, direct I/O, and a server without io_uring."""
import os
import random
import shutil
import sys

import pytest
from conftest import TAGWIRE, loop_device, require_root, started, succeeds
from virtio import DISCARD, FLUSH, OK, READ, WRITE, WRITE_ZEROES
from volumes import MIB, SIZE, Volume, says

from tests.daemons import kill

WITHOUT_IO_URING = [sys.executable, "-c", """
import errno, os, seccomp, sys
rules = seccomp.SyscallFilter(seccomp.ALLOW)
rules.add_rule(seccomp.ERRNO(errno.EPERM), "io_uring_setup")
rules.load()
os.dup2(1, 2)
os.execv(sys.argv[1], sys.argv[1:])
"""]


@pytest.fixture
def volume():
    return Volume()


def works_like_memory(guest):
    """Changes of any size, many of which share a block of 4 KiB and are under way together."""
    chance, expected = random.Random(1), bytearray(guest.read(0, 4 * MIB))
    for _ in range(60):
        start = chance.randrange(4096)
        edges = sorted(chance.sample(range(start, start + chance.choice([24, 4096])), 12))
        heads = []
        for first, last in zip(edges, edges[1:]):
            expected[first * 512:last * 512] = data = chance.randbytes((last - first) * 512)
            heads.append(guest.start(WRITE, first * 512, data))
        assert {guest.finish(head) for head in heads} == {OK}
        offset, length = edges[2] * 512, (edges[5] - edges[2]) * 512
        assert guest.zero(DISCARD, offset, length) == guest.zero(WRITE_ZEROES, offset, length, start % 2) == OK
        expected[offset:offset + length] = bytes(length)
        assert guest.read(start * 512, 5120) == expected[start * 512:][:5120]
    assert (guest.do(FLUSH), guest.read(0, 4 * MIB)) == (OK, expected)
    return expected


@pytest.mark.parametrize("cached", [[], ["--cached"]])
def test_a_device_with_large_sectors_has_small_ones_for_a_guest(volume, cached):
    require_root("a loop device")
    with loop_device(volume.path, "--sector-size", 4096) as device, \
            volume.serving(*cached, path=device) as server, volume.guest() as guest:
        assert (guest.block_size, guest.physical_exponent) == (512, 3)
        assert works_like_memory(guest) == volume.bytes(0, 4 * MIB)
        number, = (each for each in os.listdir(f"/proc/{server.pid}/fd")
                   if os.readlink(f"/proc/{server.pid}/fd/{each}") == device)
        with open(f"/proc/{server.pid}/fdinfo/{number}") as facts:
            assert bool(int(facts.read().split()[3], 8) & os.O_DIRECT) != bool(cached)


@pytest.mark.parametrize("evidence", ["the last release's state file", "a partition table", "an option"])
def test_guests_that_have_seen_large_sectors_keep_them(volume, evidence):
    require_root("a loop device")
    with open("state", "w") as state, open(volume.path, "r+b") as disk:
        state.write("00c0ffee00c0ffee detached\n" * ("state" in evidence))
        os.pwrite(disk.fileno(), b"EFI PART" * ("table" in evidence), 4096)
    with loop_device(volume.path, "--sector-size", 4096) as device:
        for words in (["--sector-size", 4096] * ("option" in evidence), []):
            with volume.serving("--state-file", "state", *words, path=device), volume.guest() as guest:
                assert (guest.block_size, guest.do(WRITE, 4096, b"x" * 4096)) == (4096, OK)


def test_it_serves_where_io_uring_is_refused(volume):
    with started(*WITHOUT_IO_URING, TAGWIRE, "volume", "serve", volume.path, "--listen", volume.address,
                 ready="io_uring is refused") as server:
        assert says(server, "listening")
        with volume.guest() as guest:
            assert works_like_memory(guest) == volume.bytes(0, 4 * MIB)
    assert server.returncode == 0


def await_size(guest, size):
    guest.announcements.settimeout(60)
    while guest.sectors * 512 != size:
        assert guest.announcements.recv(12)[0] == 2
        guest.read_config()


def test_running_guests_are_told_that_their_volume_has_grown(volume):
    with volume.serving() as server, volume.guest() as writer, volume.guest("--read-only", at="reader") as reader:
        os.truncate(volume.path, 2 * SIZE + 100)
        for guest in (writer, reader):
            await_size(guest, 2 * SIZE)
        assert writer.do(WRITE, 2 * SIZE - 512, b"x" * 512) == OK
        assert reader.read(2 * SIZE - 512, 512) == b"x" * 512 and reader.do(READ, 2 * SIZE, length=512) != OK
        kill(server)
        os.truncate(volume.path, 3 * SIZE)
        with volume.serving():
            await_size(writer, 3 * SIZE)
            assert writer.do(WRITE, 3 * SIZE - 512, b"y" * 512) == writer.do(FLUSH) == OK


def test_a_device_grows_too(volume):
    require_root("a loop device")
    with loop_device(volume.path) as device, volume.serving(path=device), volume.guest() as guest:
        os.truncate(volume.path, 2 * SIZE)
        succeeds("losetup", "--set-capacity", device)
        await_size(guest, 2 * SIZE)
        assert guest.do(WRITE, SIZE, b"x" * 512) == OK


def test_a_copy_of_a_served_volume_is_not_served_beside_it(volume):
    volume.serial()
    for suffix in ("", ".tagwire"):
        shutil.copy(f"{volume.path}{suffix}", f"copy.img{suffix}")
    result = volume.serve_once("copy.img")
    assert result.returncode == 1 and "a copy of its state file" in result.stderr
