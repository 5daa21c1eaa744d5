"""A guest that moves from one `attach` to another."""
import contextlib
import signal

import pytest
import virtio
from conftest import assert_one_line
from virtio import FLUSH, GET_ID, OK, READ, WRITE, Guest
from volumes import MIB, Volume, goes_on, says

from tests.daemons import freeze, kill


@pytest.fixture
def volume():
    return Volume()


def test_each_page_that_changes_is_logged(volume):
    with volume.serving(), volume.guest() as guest:
        assert guest.do(WRITE, 0, b"x" * MIB) == OK
        log = guest.start_log()
        guest.start(GET_ID, length=20)
        guest.place(bytes(4 * MIB))
        head = guest.start(READ, 0, length=MIB, piece=5000)
        status, buffer, _ = guest.open[head]
        assert guest.finish(head) == OK
        guest.pause()
        logged = {page for page in range(virtio.MEMORY >> 12) if log[page // 8] >> page % 8 & 1}
        assert logged >= {virtio.USED >> 12, status >> 12, *range(buffer >> 12, (buffer + MIB + 4095) >> 12)}
        assert len(logged) < 270


def test_the_role_passes_once_the_guest_has_stopped_and_its_writes_are_flushed(volume):
    with volume.serving(), volume.guest(at="source") as guest, volume.attaching("--incoming", at="target") as target:
        assert guest.do(WRITE, 0, b"a" * 512) == OK
        # A second guest that is started by mistake waits, and a migration that is cancelled changes nothing.
        with Guest("target") as early:
            head = early.start(WRITE, 0, b"e" * 512)
            assert says(target, "the guest still runs at")
            assert guest.do(WRITE, 512, b"b" * 512) == OK and not early.has_ended(head, 0.5)
            assert target.poll() is None
            kill(target)
        guest.pause()
        assert_one_line(volume.attach_once(), 1, "in use")
        guest.__exit__()
        assert says(guest.back_end, "QEMU has gone")
        guest.connect()
        assert guest.do(WRITE, 1024, b"c" * 512) == OK

        with volume.attaching("--incoming", at="target"):
            guest.pause()
            guest.move_to("target")
            assert guest.do(WRITE, 1536, b"d" * 512) == guest.do(FLUSH) == OK
            assert says(guest.back_end, "has taken the volume")
    assert guest.back_end.returncode == 0
    assert volume.bytes(0, 2048) == b"".join(each * 512 for each in (b"a", b"b", b"c", b"d"))


def test_requests_that_a_silent_server_has_left_open_move_with_the_guest(volume):
    with volume.serving() as server, volume.guest(at="source") as guest, volume.attaching("--incoming", at="target"):
        assert guest.do(FLUSH) == OK
        freeze(server)
        heads = [guest.start(WRITE, 0, b"a" * 512), guest.start(WRITE, 512, b"b" * 512)]
        assert guest.do(GET_ID, length=20) == OK
        guest.pause()
        server.send_signal(signal.SIGCONT)
        guest.move_to("target")
        assert [guest.finish(head) for head in heads] == [OK, OK]
        assert guest.read(0, 1024) == b"a" * 512 + b"b" * 512


def test_a_guest_is_refused_if_its_last_writes_may_not_have_come_along(volume):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(volume.serving())
        guest = stack.enter_context(volume.guest(at="source"))
        target = stack.enter_context(volume.attaching("--incoming", at="target"))
        assert guest.do(WRITE, 0, b"a" * 512) == OK
        kill(guest.back_end)
        kill(server)
        stack.enter_context(volume.serving())
        guest.path, guest.record = "target", None
        assert not goes_on(guest, target)
