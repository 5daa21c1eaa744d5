"""A volume through `attach --nbd`."""
import os
import pathlib
import signal
import stat

import nbd
import pytest
from conftest import TAGWIRE, assert_one_line, in_background, run, succeeds
from stores import data_of
from volumes import MIB, SIZE, Volume, says

from tests.daemons import eventually, kill

URI = "nbd+unix://?socket=nbd"


@pytest.fixture
def volume():
    return Volume()


def connect(path="nbd"):
    client = nbd.NBD()
    client.connect_unix(path)
    return client


def test_qemu_img_and_nbdcopy_fill_and_compare_a_volume(volume, daemon):
    image = data_of(5 * MIB) + bytes(8 * MIB) + data_of(3 * MIB, 2)
    pathlib.Path("source.raw").write_bytes(image)
    volume.path.write_bytes(b"x" * SIZE)
    succeeds("qemu-img", "convert", "-O", "qcow2", "source.raw", "source.qcow2")
    with daemon() as node, volume.serving(), volume.attaching_nbd("--link", node.link) as process:
        assert stat.S_IMODE(os.stat("nbd").st_mode) == 0o600
        assert run("qemu-img", "compare", "source.qcow2", URI).returncode == 1
        succeeds("qemu-img", "convert", "-n", "-O", "raw", "source.qcow2", URI)
        succeeds("qemu-img", "compare", "source.qcow2", URI)
        succeeds("nbdcopy", URI, "copy.raw")
    assert (process.returncode, os.path.exists("nbd")) == (0, False)
    assert volume.path.read_bytes() == pathlib.Path("copy.raw").read_bytes() == image


def test_requests_of_any_size_work_through_a_crash_of_the_server(volume):
    data = data_of(3 * MIB + 7)
    with volume.serving() as server, volume.attaching_nbd() as process:
        client = connect()
        client.pwrite(data, 3)
        kill(server)
        with volume.serving():
            client.pwrite(b"forced", 0, nbd.CMD_FLAG_FUA)
            client.zero(5, 10)
            client.flush()
            assert client.pread(len(data) + 3, 0) == b"forced" + data[3:7] + bytes(5) + data[12:]
            client.trim(SIZE, 0)
            assert volume.path.stat().st_blocks == 0
            # A client that stays connected does not hold up a stop.
            process.terminate()
            assert process.wait(60) == 0


def test_a_new_client_sees_that_the_volume_has_grown(volume):
    with volume.serving(), volume.attaching_nbd():
        os.truncate(volume.path, 2 * SIZE)
        eventually(lambda: connect().get_size() == 2 * SIZE, "it grows")
        connect().pwrite(b"x", 2 * SIZE - 1)


def test_it_is_fenced_like_any_writer_and_a_reader_cannot_write(volume):
    with volume.serving(), volume.attaching_nbd() as old, volume.attaching_nbd("--read-only", at="reader"):
        assert connect("reader").is_read_only()
        for path, words in (("nbd", "not in use"), ("other", "in use by")):
            assert_one_line(run(TAGWIRE, "volume", "attach", "--connect", volume.address, "--nbd", path), 1, words)
        client = connect()
        client.pwrite(b"a", 0)
        with volume.attaching_nbd("--force", at="new"), pytest.raises(nbd.Error, match="Input/output error"):
            client.pwrite(b"b", 0)
        assert says(old, "has fenced this one") and connect("reader").pread(1, 0) == b"a"


def test_neither_it_nor_its_nbdkit_outlives_the_other(volume):
    def nbdkit_of(process):
        return int(pathlib.Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())

    with volume.serving():
        with volume.attaching_nbd() as process:
            client = connect()
            kill(process)
            with pytest.raises(nbd.Error):
                client.pread(1, 0)
        with in_background(TAGWIRE, "volume", "attach", "--connect", volume.address, "--nbd", "nbd") as process:
            assert says(process, "listening")
            connect().pwrite(b"a", 0)
            os.kill(nbdkit_of(process), signal.SIGKILL)
            assert "nbdkit has ended" in process.communicate(timeout=60)[1]


def test_mistakes_are_named(volume):
    def attach(*words, **options):
        return run(TAGWIRE, "volume", "attach", "--connect", volume.address, *words, **options)
    pathlib.Path("precious").write_text("kept")
    with volume.serving():
        assert_one_line(attach(), 2, "--ublk")
        assert_one_line(attach("--nbd", "a", "--ublk"), 2, "--ublk")
        assert_one_line(attach("--nbd", "a", "--incoming"), 2, "--vhost-user")
        assert_one_line(attach("--nbd", ""), 2, "107 bytes")
        assert_one_line(attach("--nbd", "precious"), 1, "not in use")
        assert_one_line(attach("--ublk", "--symlink", "precious"), 2, "no link")
        assert_one_line(attach("--nbd", "a", env={**os.environ, "PATH": "/nonesuch"}), 1, "install the package nbdkit")
        if not os.path.exists("/dev/ublk-control"):
            assert_one_line(attach("--ublk"), 1, "modprobe")
    assert pathlib.Path("precious").read_text() == "kept"
