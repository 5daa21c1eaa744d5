"""A guest that is a volume's host: it mounts the volume through ublk, or through NBD, over two rails."""
import contextlib
import json
import os
import time

import pytest

from tests.daemons import eventually, kill
from tests.namespaces import Network, must, started
from tests.vm.guest import BUILD, HERE, booted, nic

TAGWIRE = BUILD / "apps/tagwire"
FIO = ("fio --directory=/mnt --output-format=json --verify=crc32c --verify_fatal=1 --size=16M --rw=randwrite "
       "--name=direct --ioengine=libaio --direct=1 --iodepth=16 --bsrange=4k-256k --fsync=32 "
       "--name=cached --bs=64k --end_fsync=1 >/run/report")


class Site:
    def __init__(self, stack, folder, series="", systemd=False):
        self.stack, self.image, self.key = stack, folder / "disk.img", folder / "cluster.key"
        must("truncate", "-s", "1G", self.image)
        must(TAGWIRE, "keygen", self.key)
        self.wire = stack.enter_context(Network()).add(folder.name[:12])
        for rail in range(2):
            self.wire.ip("link", "add", f"bridge{rail}", "type", "bridge")
            self.wire.bring_up(f"bridge{rail}", f"198.18.{rail}.1")
        self.guest = stack.enter_context(booted(folder, nic("virtio-net-pci", 5) + nic("virtio-net-pci", 6), self.wire,
                                                systemd, series))
        self.wire.ip("link", "set", "tap6", "master", "bridge1")
        self.guest.run("modprobe -a virtio_net crc32c_generic ext4 && for rail in 0 1; do "
                       "ip address add 198.18.$rail.2/24 dev eth$rail && ip link set eth$rail up; done")
        self.serve()

    def serve(self):
        self.server = self.stack.enter_context(started(
            *self.wire.enter, TAGWIRE, "volume", "serve", self.image, "--listen", "198.18.0.1", "--link",
            "udp:bridge0+udp:bridge1", "--key-file", self.key, ready="listening"))

    def restart_server(self):
        kill(self.server)
        time.sleep(0.3)
        self.serve()

    def command(self, words):
        return f"tagwire volume attach {words} --connect 198.18.0.1 --link udp:eth0+udp:eth1 --key-file {self.key}"

    def attach(self, words):
        self.guest.run(f"rm -f log; {{ {self.command(words)} >log 2>&1 & }}; attach=$!; "
                       "await log 'attached\\|^tagwire:' && cat log && ! grep -q ^tagwire: log")

    def stop(self):
        return self.guest.run("kill $attach; wait $attach && cat log")

    @contextlib.contextmanager
    def load(self):
        """fio goes on for the length of the block, whose value waits until it has written more."""
        def moved():
            return sum(json.loads(self.wire.ip("-s", "-j", "link", "show", tap))[0]["stats64"]["rx"]["bytes"]
                       for tap in ("tap5", "tap6"))

        def await_writes():
            goal = moved() + (2 << 20)
            eventually(lambda: moved() > goal, "the guest writes", 200)

        self.guest.run(f"rm -f enough; {{ (until [ -e enough ]; do {FIO} || exit; done) & }}; fio=$!")
        await_writes()
        yield await_writes
        self.guest.run("touch enough; wait $fio")
        jobs = json.loads(self.guest.run("tr -d ' \n' </run/report"))["jobs"]
        assert [(job["error"], job["read"]["io_bytes"] >= 16 << 20) for job in jobs] == [(0, True)] * 2

    def check(self, device):
        self.guest.run(f"umount /mnt && e2fsck -fn {device}")
        assert self.guest.attempt("dmesg | grep -i 'I/O error\\|EXT4-fs error'")[1] == ""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        made = Site(stack, tmp_path_factory.mktemp("ublk"), "6.12")
        made.guest.run("modprobe ublk_drv")
        yield made


def test_ext4_on_ublk_outlasts_kills_of_the_server_and_of_attach_and_a_cut_rail(site):
    guest = site.guest
    site.attach("--ublk --symlink disk")
    assert guest.run("cat /sys/block/ublkb0/queue/{write_cache,fua}; ls /sys/block/ublkb0/mq").split() == [
        "write", "back", "1", "0", "1"]
    guest.run("mkfs.ext4 -q -J size=4 disk && mount disk /mnt")
    with site.load() as await_writes:
        guest.run("kill -9 $attach; wait $attach; true")
        site.attach("--ublk --symlink disk")
        await_writes()
        site.restart_server()
        for bridge in ("bridge0", "bridge1"):
            await_writes()
            site.wire.ip("link", "set", f"tap{5 + int(bridge[-1])}", "nomaster")
            await_writes()
            site.wire.ip("link", "set", f"tap{5 + int(bridge[-1])}", "master", bridge)
        assert "is in use, so it stays" in site.stop()
        site.attach("--ublk --symlink disk")
        await_writes()
    used = site.image.stat().st_blocks
    guest.run("rm /mnt/cached.0.0 && sync && fstrim /mnt")
    assert (used - site.image.stat().st_blocks) * 512 > 12 << 20
    site.check("disk")
    site.stop()
    guest.run("! ls -d disk /dev/ublkb0 2>/dev/null | grep .")
    must("e2fsck", "-fn", site.image)


@pytest.mark.slow
def test_a_ublk_device_is_not_handed_to_a_volume_that_has_changed(site):
    guest = site.guest
    site.attach("--ublk")
    guest.run("modprobe loop && losetup /dev/loop0 /dev/ublkb0")
    assert "is in use, so it stays" in site.stop()
    site.attach("--ublk")
    guest.run("losetup -d /dev/loop0 && exec 9</dev/ublkb0")
    assert "/dev/ublkb0 on this host already" in guest.attempt(site.command("--ublk --force") + " 9<&-")[1]
    assert "is in use, so it stays" in site.stop()
    guest.run(site.command("--pattern write --destroy-data --seconds 0.1").replace("attach", "bench", 1))
    assert "cannot go on with /dev/ublkb0: it has changed" in guest.attempt(site.command("--ublk") + " 9<&-")[1]
    site.attach("--ublk --force --symlink disk 9<&-")
    guest.run("! dd skip=99999 count=1 <&9 >/dev/null && exec 9<&- && head -c 1 disk >/dev/null")
    os.truncate(site.image, 2 << 30)
    guest.run(f"until grep 'has grown' log || [ $(blockdev --getsize64 disk) = {2 << 30} ]; do sleep 0.2; done")
    site.stop()
    site.attach("--ublk --read-only --symlink disk")
    assert guest.run("blockdev --getsize64 --getro disk").split() == [str(2 << 30), "1"]
    site.stop()


@pytest.mark.slow
def test_a_write_of_twice_the_free_memory_does_not_hang(site):
    """All but 300 MiB of the guest's memory is taken first."""
    guest = site.guest
    site.attach("--ublk --symlink disk")
    guest.run("mkfs.ext4 -qF disk && mount disk /mnt && mkdir ballast && mount -t ramfs none ballast")
    guest.run("head -c $(awk '/MemAvailable/ {print $2 - 300000}' /proc/meminfo)K /dev/zero >ballast/all")
    guest.run("dd if=/dev/zero of=/mnt/large bs=1M count=900 conv=fsync && umount ballast && dmesg -C")
    site.check("disk")
    site.stop()


@pytest.mark.slow
def test_ext4_on_nbd_outlasts_kills_of_the_server(tmp_path):
    with contextlib.ExitStack() as stack:
        site = Site(stack, tmp_path)
        site.attach("--nbd /run/nbd")
        site.guest.run("modprobe nbd && nbd-client -unix /run/nbd /dev/nbd0 -timeout 300")
        site.guest.run("mkfs.ext4 -q -J size=4 /dev/nbd0 && mount /dev/nbd0 /mnt")
        with site.load() as await_writes:
            for _ in range(3):
                site.restart_server()
                await_writes()
        site.check("/dev/nbd0")
        site.guest.run("nbd-client -d /dev/nbd0")
        site.stop()


@pytest.mark.slow
def test_fstab_mounts_it_and_both_services_may_restart(tmp_path):
    package = must(HERE.parents[1] / "apps/packaging/make-deb", BUILD, tmp_path).strip()
    line, = (each for each in (HERE.parents[1] / "docs/volumes.md").read_text().splitlines()
             if each.startswith("/run/tagwire-disks/"))
    with contextlib.ExitStack() as stack:
        site = Site(stack, tmp_path, "6.12", systemd=True)
        guest = site.guest
        guest.run(f"dpkg -i {package} >/dev/null && cp {site.key} /etc/tagwire/cluster.key")
        guest.run("echo CONNECT=198.18.0.1 >/etc/tagwire/attach-web.conf && systemctl enable --now tagwire-attach@web")
        guest.run("mkfs.ext4 -q -J size=4 /run/tagwire-disks/web && systemctl stop tagwire-attach@web")
        guest.run(f"echo '{line.replace('/srv/web', '/mnt')}' >/etc/fstab && systemctl daemon-reload")
        guest.run("systemctl start remote-fs.target && findmnt /mnt")
        with site.load() as await_writes:
            for command in ("restart tagwire-attach@web", "restart tagwired", "kill -s KILL tagwire-attach@web"):
                guest.run(f"systemctl {command}")
                await_writes()
        site.check("/run/tagwire-disks/web")
        guest.run("systemctl stop tagwire-attach@web && test ! -e /dev/ublkb0")
