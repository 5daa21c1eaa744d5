"""A Linux guest whose disk is a volume on another host, behind a switch that loses packets or over two rails."""
import concurrent.futures
import contextlib
import json
import re
import time

from tests.daemons import Daemon, eventually
from tests.namespaces import Network, Rails, Switch, must, started
from tests.vm.guest import BUILD, booted, vhost_disk

TAGWIRE = BUILD / "apps/tagwire"
FIO = ("fio --directory=/mnt --output-format=json --verify=crc32c --verify_fatal=1 --size=24M --rw=randwrite "
       "--name=direct --ioengine=libaio --direct=1 --iodepth=16 --bsrange=4k-256k --fsync=32 "
       "--name=cached --bs=64k --end_fsync=1")


def test_ext4_and_fio_see_no_error_while_the_server_the_daemon_and_the_back_end_are_killed(tmp_path):
    image, key, vhost = tmp_path / "disk.img", tmp_path / "cluster.key", tmp_path / "vhost"
    must("truncate", "-s", "256M", image)
    must(TAGWIRE, "keygen", key)
    with contextlib.ExitStack() as stack:
        switch = Switch(stack.enter_context(Network()), 2)
        switch.lose(1)
        near, far = switch.hosts
        daemon = stack.enter_context(Daemon(BUILD, tmp_path, enter=near.enter, link="udp", address=near.address,
                                            key_file=str(key)))

        def serve():
            return stack.enter_context(started(*far.enter, TAGWIRE, "volume", "serve", image, "--listen", far.address,
                                               "--link", "udp", "--key-file", key, ready="listening"))

        def attach():
            return stack.enter_context(started(TAGWIRE, "volume", "attach", "--connect", far.address, "--vhost-user",
                                               vhost, "--link", daemon.link, ready="listening"))

        def await_writes():
            before = near.sent()["bytes"]
            eventually(lambda: near.sent()["bytes"] > before + (2 << 20) or work.done(), "the guest writes", 200)
            assert not work.done()

        server, back_end = serve(), attach()
        with booted(tmp_path, vhost_disk(vhost)) as guest, concurrent.futures.ThreadPoolExecutor(1) as thread:
            guest.run("modprobe -a virtio_blk crc32c_generic ext4; mkfs.ext4 -q /dev/vda && mount /dev/vda /mnt")
            assert re.fullmatch(r"tw-\w{16}write back\n", guest.run("cat /sys/block/vda/{serial,queue/write_cache}"))
            work = thread.submit(guest.run, f"{FIO} >/run/report")
            # It goes first, since a guest is refused if the server has crashed and no flush has followed.
            await_writes()
            back_end.kill()
            back_end.wait()
            attach()
            for _ in range(4):
                await_writes()
                server.kill()
                time.sleep(0.3)
                server = serve()
            await_writes()
            daemon.kill()
            daemon.__enter__()
            work.result()
            jobs = json.loads(guest.run("tr -d ' \n' </run/report"))["jobs"]
            assert [(job["error"], job["read"]["io_bytes"] >= 24 << 20) for job in jobs] == [(0, True)] * 2

            guest.run("sha256sum /mnt/*.0.0 >/run/sums && umount /mnt && mount /dev/vda /mnt && sha256sum -c /run/sums")
            used = image.stat().st_blocks
            guest.run("rm /mnt/cached.0.0 && sync && fstrim /mnt && umount /mnt && e2fsck -fn /dev/vda")
            assert (used - image.stat().st_blocks) * 512 > 20 << 20
            assert guest.attempt("dmesg | grep -i 'I/O error\\|EXT4-fs error'")[1] == ""
        must("e2fsck", "-fn", image)


def test_fio_sees_no_error_while_each_rail_is_cut_in_turn(tmp_path):
    image, key, vhost = tmp_path / "disk.img", tmp_path / "cluster.key", tmp_path / "vhost"
    must("truncate", "-s", "64M", image)
    must(TAGWIRE, "keygen", key)
    with contextlib.ExitStack() as stack:
        rails = Rails(stack.enter_context(Network()))
        near, far = rails.hosts
        node = ["--link", "udp:eth0+udp:eth1", "--key-file", key]
        stack.enter_context(started(*far.enter, TAGWIRE, "volume", "serve", image, "--listen", far.address, *node,
                                    ready="listening"))
        stack.enter_context(started(*near.enter, TAGWIRE, "volume", "attach", "--connect", far.address, "--vhost-user",
                                    vhost, *node, ready="listening"))
        for rail in range(2):
            rails.limit(rail, 50)
        with booted(tmp_path, vhost_disk(vhost)) as guest, concurrent.futures.ThreadPoolExecutor(1) as thread:
            guest.run("modprobe virtio_blk")
            work = thread.submit(guest.run, "fio --filename=/dev/vda --output-format=json --verify=crc32c --name=raw "
                                 "--verify_fatal=1 --size=60M --rw=randwrite --ioengine=libaio --direct=1 --iodepth=16 "
                                 "--bsrange=4k-256k >/run/report")

            def await_writes_on(rail):
                before = near.sent(f"eth{rail}")["bytes"]
                eventually(lambda: near.sent(f"eth{rail}")["bytes"] > before + (1 << 20) or work.done(), "writes", 200)
                assert not work.done()

            # A rail goes silent, and then its cable is pulled.
            for cut, rail in ((cut, rail) for cut in ("bridge{}", "port{}1") for rail in range(2)):
                await_writes_on(rail)
                rails.inside.ip("link", "set", cut.format(rail), "down")
                await_writes_on(1 - rail)
                rails.inside.ip("link", "set", cut.format(rail), "up")
            work.result()
            job = json.loads(guest.run("tr -d ' \n' </run/report"))["jobs"][0]
            assert (job["error"], job["read"]["io_bytes"] >= 60 << 20) == (0, True)
            assert guest.attempt("dmesg | grep -i 'I/O error'")[1] == ""
