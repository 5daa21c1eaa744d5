"""A volume and a tired operator: wrong ports, swapped disks, second attachments, and disks that are not free."""
import contextlib
import os
import pathlib
import random
import shutil
import signal
import socket
import subprocess
import time

import pytest
from conftest import (TAGWIRE, assert_one_line, in_background, loop_device, mounted, report_of, require_root, run,
                      succeeds)
from virtio import FLUSH, IO_ERROR, OK, READ, WRITE, Guest
from volumes import MIB, SIZE, Volume, goes_on, says

from tests.daemons import eventually, freeze, kill


@pytest.fixture
def volume():
    return Volume()


@pytest.fixture
def stack():
    with contextlib.ExitStack() as made:
        yield made


def writes(guest, byte, offset=0):
    return guest.do(WRITE, offset, byte * 512) == guest.do(FLUSH) == OK


def left_running(volume):
    """A guest that has written its disk, and whose `attach` and server have stopped."""
    with volume.serving(), volume.attaching():
        guest = Guest("vhost")
        guest.connect()
        assert writes(guest, b"a", 3 * MIB)
    return guest


@pytest.mark.parametrize("flags", [[], ["--force"], ["--read-only"]])
def test_a_running_guest_is_refused_another_volume_and_nobody_is_fenced(volume, stack, flags):
    guest, other = left_running(volume), Volume("other.img")
    stack.enter_context(other.serving())
    tenant = stack.enter_context(other.guest(at="tenant"))
    assert writes(tenant, b"t")
    if flags:
        with other.attaching(*flags) as back_end:
            assert not goes_on(guest, back_end)
    else:
        assert_one_line(other.attach_once(), 1, "in use by 127.0.0.1:", "--force")
        # Nor is one that is only stopped.
        freeze(tenant.back_end)
        with other.attaching() as back_end:
            assert not goes_on(guest, back_end)
        tenant.back_end.send_signal(signal.SIGCONT)
    assert writes(tenant, b"u")
    with volume.serving(), volume.attaching() as back_end:
        assert goes_on(guest, back_end)


def test_a_guest_whose_volume_another_has_written_is_refused_until_it_restarts(volume, stack):
    stack.enter_context(volume.serving())
    first = stack.enter_context(volume.guest())
    assert writes(first, b"a")
    for has_written in (False, True):
        with volume.guest("--force", at="second") as second:
            assert writes(second, b"b") if has_written else second.read(0, 512) == b"a" * 512
            said = next(line for line in first.back_end.stdout if "QEMU" not in line)
            assert said.startswith("127.0.0.1:") and "has taken the volume" in said
        kill(first.back_end)
        first.back_end = stack.enter_context(volume.attaching())
        assert goes_on(first, first.back_end) != has_written
    with volume.guest() as restarted:
        assert restarted.read(0, 512) == b"b" * 512


def test_two_guests_of_one_attachment_are_told_apart(volume):
    with volume.serving(), volume.attaching() as back_end:
        guests = [Guest("vhost"), Guest("vhost")]
        for guest in guests:
            with guest:
                assert writes(guest, b"x")
            assert says(back_end, "QEMU has gone")
        assert not goes_on(guests[0], back_end)


def test_a_second_attachment_and_a_benchmark_leave_a_volume_in_use_alone(volume, stack):
    server = stack.enter_context(volume.serving())
    guest = stack.enter_context(volume.guest())
    assert writes(guest, b"a")
    for _ in range(2):
        assert_one_line(volume.attach_once(), 1, "in use by 127.0.0.1:")
        assert_one_line(volume.bench("--pattern", "randwrite"), 2, "--destroy-data")
        assert_one_line(volume.bench("--pattern", "randwrite", "--destroy-data"), 1, "in use by 127.0.0.1:")
        # The idle writer has yet to notice this.
        kill(server)
        server = stack.enter_context(volume.serving())
    assert writes(guest, b"a")
    freeze(guest.back_end)
    assert_one_line(volume.bench("--pattern", "write", "--destroy-data"), 1, "in use by", "silent")
    guest.back_end.send_signal(signal.SIGCONT)
    assert writes(guest, b"a") and volume.path.read_bytes() == b"a" * 512 + bytes(SIZE - 512)


def test_dead_attachments_that_waited_for_a_stalled_disk_do_not_fence_the_live_one(stack):
    require_root("a disk that stalls")
    succeeds("truncate", "-s", "64M", "image")
    succeeds("mkfs.ext4", "-q", "image")
    stack.enter_context(mounted("disk", stack.enter_context(loop_device("image"))))
    volume = Volume("disk/disk.img")
    stack.enter_context(volume.serving())
    guest = stack.enter_context(volume.guest())
    assert writes(guest, b"a")
    succeeds("fsfreeze", "-f", "disk")
    try:
        for _ in range(4):
            kill(guest.back_end)
            guest.back_end = stack.enter_context(volume.attaching())
            guest.connect()
            head = guest.start(WRITE, 0, b"b" * 512)
            assert not guest.has_ended(head, 0.3)
    finally:
        succeeds("fsfreeze", "-u", "disk")
    assert guest.finish(head) == OK and writes(guest, b"c")


@pytest.mark.alone
def test_a_healthy_client_hardly_notices_readers_that_are_killed_or_frozen(volume, stack):
    stack.enter_context(volume.serving())
    guest = stack.enter_context(volume.guest())
    words = [TAGWIRE, "volume", "bench", "--connect", volume.address, "--depth", 128, "--size", "256K", "--seconds", 60]
    for end in (kill, freeze):
        readers = [stack.enter_context(in_background(*words)) for _ in range(6)]
        for reader in readers:
            stack.callback(reader.kill)
            eventually(lambda: int(open(f"/proc/{reader.pid}/schedstat").read().split()[0]) > 2e8, "it is busy")
        for reader in readers:
            end(reader)
        # Their sessions last for 10 s.
        assert guest.has_ended(guest.start(READ, 0, length=512), 5)
        assert report_of(volume.bench("--json", "--timeout", 5))["errors"] == 0


def cut_and_regrow(path):
    os.truncate(path, MIB)
    os.truncate(path, SIZE)


def overwrite(path):
    pathlib.Path(path).write_bytes(b"another disk ..." * (SIZE // 16))


@pytest.mark.parametrize("harm", [lambda path: os.truncate(path, MIB), os.remove, cut_and_regrow, overwrite])
def test_a_file_that_is_cut_deleted_or_overwritten_while_it_is_served_gives_errors(volume, harm):
    with volume.serving(), volume.guest("--timeout", 1) as guest:
        assert writes(guest, b"a", 2 * MIB)
        volume.path.touch()
        assert writes(guest, b"a", 3 * MIB)
        # The server looks at most every 2 ms.
        time.sleep(0.01)
        harm(volume.path)
        assert guest.do(READ, 2 * MIB, length=512) == guest.do(WRITE, 4 * MIB, b"b" * 512) == IO_ERROR
        assert guest.do(FLUSH) == IO_ERROR and says(guest.back_end, "cut short, deleted")


def test_a_read_only_file_that_is_replaced_is_still_served_as_it_was(volume):
    with volume.serving("--read-only"), volume.guest() as guest:
        overwrite("new.img")
        os.rename("new.img", volume.path)
        assert guest.read(0, 512) == bytes(512)


def copy_with_state(source, to):
    for suffix in ("", ".tagwire"):
        shutil.copyfile(f"{source}{suffix}", f"{to}{suffix}")


def test_a_guest_that_has_written_its_moved_volume_is_refused_the_old_copy(volume, stack):
    guest, moved = left_running(volume), Volume("moved.img")
    copy_with_state(volume.path, moved.path)
    with moved.serving(), moved.attaching() as back_end:
        assert goes_on(guest, back_end) and writes(guest, b"b")
        kill(back_end)
    with volume.serving(), volume.attaching() as back_end:
        assert not goes_on(guest, back_end)


def test_a_backup_that_is_restored_under_a_running_guest_is_refused(volume, stack):
    server = stack.enter_context(volume.serving())
    guest = stack.enter_context(volume.guest())
    assert writes(guest, b"a")
    freeze(server)
    copy_with_state(volume.path, "backup.img")
    server.send_signal(signal.SIGCONT)
    noted = guest.noted_progress()
    assert writes(guest, b"b", MIB) and writes(guest, b"c", 2 * MIB)
    eventually(lambda: writes(guest, b"d", 3 * MIB) and guest.noted_progress() > noted + 1, "the guest has a note")
    kill(server)
    with volume.serving(path="backup.img"):
        head = guest.start(READ, MIB, length=512)
        assert says(guest.back_end, "an older copy") and not guest.has_ended(head)
        kill(guest.back_end)
        with volume.attaching() as back_end:
            assert not goes_on(guest, back_end)


def test_a_writer_that_was_silent_once_is_not_taken_for_dead(volume, stack):
    stack.enter_context(volume.serving())
    guest = stack.enter_context(volume.guest())
    freeze(guest.back_end)
    with volume.attaching(at="second") as second:
        guest.back_end.send_signal(signal.SIGCONT)
        assert not goes_on(Guest("second"), second)
    assert_one_line(volume.attach_once(), 1, "in use by")
    assert writes(guest, b"a")


def test_a_writer_whose_daemon_restarts_is_not_taken_for_dead(volume, stack, daemon):
    stack.enter_context(volume.serving("--link", "udp"))
    node = stack.enter_context(daemon())
    guest = stack.enter_context(volume.guest("--link", node.link))
    assert writes(guest, b"a")
    node.stop()
    with volume.attaching("--link", "udp", at="second") as second:
        intruder = Guest("second")
        intruder.connect()
        assert not intruder.has_ended(intruder.start(READ, 0, length=512), 0.2)
        node.__enter__()
        assert second.wait() == 1
    assert writes(guest, b"b")


def test_a_paused_guest_at_the_wrong_port_fences_nobody(volume, stack):
    stack.enter_context(volume.serving())
    tenant = stack.enter_context(volume.guest(at="tenant"))
    with volume.attaching("--force") as back_end, socket.socket(socket.AF_UNIX) as paused:
        paused.connect("vhost")
        assert says(back_end, "QEMU has connected")
        # Without a guest, it would take the volume after 3 s.
        end = time.monotonic() + 4
        while time.monotonic() < end:
            assert writes(tenant, b"t")


def test_a_guest_that_starts_while_the_server_is_away_gets_errors_after_the_time_out(volume, stack):
    server = stack.enter_context(volume.serving())
    stack.enter_context(volume.attaching("--timeout", 1))
    kill(server)
    guest = stack.enter_context(Guest("vhost"))
    assert guest.do(READ, 0, length=512) == IO_ERROR
    with volume.serving():
        eventually(lambda: writes(guest, b"a"), "the guest is served")


def test_serial_numbers_differ_and_stay_with_their_disks():
    os.mkdir("other")
    volumes = [Volume(name) for name in ("pve-group-name-vm--101--disk--0", "pve-group-name-vm--101--disk--1",
                                         "disk.img", "other/disk.img")]
    serials = [volume.serial() for volume in volumes]
    assert len(set(serials)) == 4
    assert [volume.serial("--read-only") for volume in volumes] == serials


@pytest.mark.parametrize("crash", [False, True])
def test_a_volume_keeps_its_identity_when_it_is_renamed_grown_or_copied_with_its_state_file(volume, stack, crash):
    server = stack.enter_context(volume.serving())
    guest = stack.enter_context(volume.guest())
    for move, name in ((os.rename, "renamed"), (shutil.copyfile, "copied"), (None, "copied")):
        assert writes(guest, name[:1].encode())
        server.kill() if crash else server.terminate()
        server.wait()
        for suffix in ("", ".tagwire") if move else ():
            move(f"{volume.path}{suffix}", name + suffix)
        volume.path = pathlib.Path(name)
        if not move:
            os.truncate(name, 2 * SIZE)
        server = stack.enter_context(volume.serving())
        assert guest.read(0, 1024)[:1] == name[:1].encode()


@pytest.mark.parametrize("flags", [[], ["--read-only"]])
def test_another_file_at_the_path_is_refused_even_if_it_is_a_copy(volume, flags):
    guest = left_running(volume)
    os.rename(volume.path, "own.img")
    shutil.copy("own.img", volume.path)
    assert_one_line(volume.serve_once(*flags), 1, "not the disk that", "--init")
    with volume.serving("--init", *flags), volume.attaching() as back_end:
        assert not goes_on(guest, back_end)


def test_a_state_file_that_is_copied_beside_another_disk_is_refused(volume):
    left_running(volume)
    other = Volume("other.img")
    shutil.copy("disk.img.tagwire", "other.img.tagwire")
    assert_one_line(other.serve_once(), 1, "not the disk that")


@pytest.mark.parametrize("date", [None, (1, 1)], ids=["now", "as cp -p sets it"])
def test_a_disk_that_something_else_has_written_keeps_its_serial_number_but_not_its_running_guests(volume, date):
    guest, serial = left_running(volume), volume.serial()
    with open(volume.path, "r+b") as file:
        os.pwrite(file.fileno(), b"fsck", 7 * MIB + 512)
    os.utime(volume.path, date)
    with volume.serving(), volume.attaching() as back_end:
        assert not goes_on(guest, back_end)
    assert volume.serial() == serial


@pytest.mark.parametrize("flags", [[], ["--read-only"]])
def test_a_device_is_known_under_any_name_and_another_under_its_name_is_refused(volume, stack, flags):
    require_root("loop devices")
    other = Volume("other.img")
    with loop_device(volume.path) as device:
        os.symlink(device, "by-name")
        server = stack.enter_context(volume.serving(*flags, path="by-name"))
        guest = stack.enter_context(volume.guest())
        before = guest.read(0, 512)
        kill(server)
    os.remove("by-name")
    with loop_device(other.path) as device, loop_device(volume.path) as renamed:
        os.symlink(device, "by-name")
        assert_one_line(volume.serve_once(*flags, path="by-name"), 1, "not the device that was served here")
        head = guest.start(READ, 0, length=512)
        with volume.serving(*flags, "--init", path="by-name"):
            assert says(guest.back_end, "another volume") and not guest.has_ended(head)
        with volume.serving(*flags, path=renamed):
            assert (guest.finish(head), guest.data) == (OK, before)
            kill(guest.back_end)


def test_what_is_no_free_raw_disk_is_refused_with_the_cure(volume):
    for kind in ("qcow2", "vmdk", "vdi", "vhdx", "vpc"):
        succeeds("qemu-img", "create", "-f", kind, kind, "16M")
        assert_one_line(volume.serve_once(path=kind), 2, "no raw disk", "qemu-img convert")
    with volume.serving("--force", path="vhdx"):
        pass
    # A guest may put anything on its own disk.
    with volume.serving(), volume.guest() as guest:
        assert guest.do(WRITE, 0, pathlib.Path("qcow2").read_bytes()[:512]) == OK
    with volume.serving():
        pass

    require_root("loop devices")
    with loop_device(volume.path) as device:
        assert_one_line(volume.serve_once(), 1, f"in use as {device}", "--force")
        succeeds("blockdev", "--setro", device)
        try:
            assert_one_line(volume.serve_once(path=device), 1, "read-only", "--read-only")
        finally:
            succeeds("blockdev", "--setrw", device)
    member = Volume("member.img")
    with open(member.path, "r+b") as file:
        # The superblock of md 1.2: its magic number, its version, and its own sector.
        for offset, field in {0: b"\xfc\x4e\x2b\xa9", 4: b"\1", 144: b"\x08"}.items():
            os.pwrite(file.fileno(), field, 4096 + offset)
    with loop_device(member.path) as device:
        assert_one_line(volume.serve_once(path=device), 2, "linux_raid_member")


def test_a_server_takes_the_locks_that_qemu_does(volume):
    convert = ["qemu-img", "convert", "-f", "raw", volume.path, "copy"]
    writer = ["qemu-io", "-f", "raw", "-c", "write 0 512", volume.path]
    with volume.serving("--read-only"):
        assert (run(*convert).returncode, run(*writer).returncode) == (0, 1)
    with volume.serving():
        assert (run(*convert).returncode, run(*writer).returncode) == (1, 1)
    with in_background("qemu-io", "-f", "raw", volume.path) as qemu:
        eventually(lambda: f":{volume.path.stat().st_ino} " in pathlib.Path("/proc/locks").read_text(), "it is open")
        assert_one_line(volume.serve_once("--read-only"), 1, "cannot lock it")
        qemu.stdin.close()


class Tenancy:
    """Two disks, two servers and three guests. Each sector that is written says for which disk, and when."""

    SECTORS = [0, 1 << 20, 5 << 20]

    def __init__(self, stack, seed):
        self.stack, self.chance = stack, random.Random(seed)
        self.volumes = [Volume(f"{index}.img", 8 * MIB) for index in range(2)]
        self.servers = [None, None]
        # What each sector of each disk may hold.
        self.allowed = [{at: {self.sector(disk, 0)} for at in self.SECTORS} for disk in range(2)]
        for disk, volume in enumerate(self.volumes):
            with open(volume.path, "r+b") as file:
                for at in self.SECTORS:
                    os.pwrite(file.fileno(), self.sector(disk, 0), at)
            self.serve(disk)
        self.guests, self.back_ends = [None] * 3, [None] * 3
        self.writes = self.served = self.refused = 0

    @staticmethod
    def sector(disk, count):
        return b"%d %d" % (disk, count) + b"\0" * (510 - len(str(count)))

    def start(self, context):
        with contextlib.suppress(RuntimeError):
            process = self.stack.enter_context(context)
            self.stack.callback(process.kill)
            return process

    def stop(self, process):
        if process is not None and process.poll() is None:
            self.chance.choice([process.kill, process.terminate])()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
            kill(process)

    def serve(self, index, path=None):
        self.stop(self.servers[index])
        self.servers[index] = self.start(self.volumes[index].serving(path=path))

    def attach(self, number, index, *flags):
        self.stop(self.back_ends[number])
        back_end = self.back_ends[number] = self.start(self.volumes[index].attaching("--timeout", 5, *flags, at=number))
        guest = self.guests[number]
        if back_end is not None and goes_on(guest, back_end):
            return self.use(number)
        self.refused += 1
        self.back_ends[number] = None

    def boot(self, number, *flags):
        guest = self.guests[number] = Guest(number)
        guest.disk, guest.cache = number % 2, {}
        self.attach(number, guest.disk, *flags)

    def use(self, number, patience=3):
        """It must find its own disk, with all that anybody has flushed, and with nothing that it has not seen."""
        guest = self.guests[number]
        if self.back_ends[number] is None:
            return

        def succeeded(*words, **options):
            head = guest.start(*words, **options)
            if guest.has_ended(head, patience) and guest.finish(head) == OK:
                return True
            kill(self.back_ends[number])
            self.back_ends[number] = None

        for at in self.SECTORS:
            if not succeeded(READ, at, length=512):
                return
            assert guest.data in self.allowed[guest.disk][at] & guest.cache.get(at, {guest.data})
            guest.cache[at] = {guest.data}
        self.writes += 1
        at, data = self.chance.choice(self.SECTORS), self.sector(guest.disk, self.writes)
        self.allowed[guest.disk][at].add(data)
        guest.cache[at].add(data)
        if succeeded(WRITE, at, data) and succeeded(FLUSH):
            self.allowed[guest.disk][at], guest.cache[at] = {data}, {data}
            self.served += 1

    def meddle(self, index):
        """The other disk takes this one's place for a while."""
        own, other = f"{index}.img", f"{1 - index}.img"
        how = self.chance.choice(["while served", "between runs", "with its state file", "a copy"])
        moves = [(own, "aside"), (other, own), ("aside", other)]
        if how == "with its state file":
            moves += [(f"{source}.tagwire", f"{to}.tagwire") for source, to in moves]
        if how == "a copy":
            shutil.copy(other, "copy")
            moves = [(own, "aside"), ("copy", own)]
        for source, to in moves:
            os.rename(source, to)
        for each in range(2) if how != "while served" else ():
            self.stop(self.servers[each])
        for each in range(2) if how != "while served" else ():
            self.serve(each)
        for number in range(3):
            self.use(number, patience=1.5)
        for source, to in reversed(moves):
            os.rename(to, source)
        for each in range(2):
            self.stop(self.servers[each])
        for each in range(2):
            self.serve(each)

    def step(self):
        number, index = self.chance.randrange(3), self.chance.randrange(2)
        flags = self.chance.choice([[], ["--force"]])
        self.chance.choice([lambda: self.attach(number, index, *flags), lambda: self.attach(number, number % 2, *flags),
                            lambda: self.boot(number, *flags), lambda: self.serve(index), lambda: self.meddle(index),
                            lambda: self.stop(self.back_ends[number]) or self.back_ends.__setitem__(number, None),
                            lambda: [self.use(each) for each in range(3)]])()


@pytest.mark.parametrize("seed", range(int(os.environ.get("TAGWIRE_SLIP_SEEDS", 3))))
def test_no_mix_of_slips_gives_a_guest_another_disk_or_loses_a_flushed_write(stack, seed):
    tenancy = Tenancy(stack, seed)
    for number in range(3):
        tenancy.boot(number)
    for _ in range(20):
        tenancy.step()
    for disk, volume in enumerate(tenancy.volumes):
        assert all(volume.bytes(at, 512) in allowed for at, allowed in tenancy.allowed[disk].items())
    assert tenancy.served >= 3 and tenancy.refused >= 1
