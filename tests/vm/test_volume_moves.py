"""A Linux guest on a volume that migrates, is saved to a file, and sees its disk grow."""
import contextlib
import json
import os
import socket
import subprocess

import pytest

from tests.daemons import eventually
from tests.namespaces import Network, Switch, must, started
from tests.vm.guest import BUILD, accelerator, make_initramfs, unpack_kernel, vhost_disk

TAGWIRE = BUILD / "apps/tagwire"
MEBIBYTES = 384
# QEMU cannot migrate a guest that has this machine's files mounted. The second job reads into memory that the
# guest has not touched for a while, so only the back end's log tells QEMU of those changes.
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done
mkdir -p /dev /proc /sys /tmp
for kind in proc:proc sysfs:sys devtmpfs:dev; do mount -t "${kind%:*}" none "/${kind#*:}"; done
while /usr/bin/fio --output=/tmp/report --filename=/dev/vda --verify=crc32c --verify_fatal=1 --size=16M \\
  --rw=randwrite --name=direct --ioengine=libaio --direct=1 --iodepth=32 --bsrange=4k-128k \\
  --name=cached --offset=16M --ioengine=psync --direct=0 --rw=write --bs=64k --end_fsync=1; do
  echo "verified, $(cat /sys/block/vda/size) sectors"
done
echo FAILED
"""


class Qemu:
    def __init__(self, stack, host, folder, initrd, *words):
        self.console = folder / "console"
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(folder / "qmp"))
        listener.listen()
        listener.settimeout(60)
        words = ["timeout", 600, "qemu-system-x86_64", "-M", "q35", "-accel", accelerator(), "-cpu", "max", "-smp", 2,
                 "-m", MEBIBYTES, "-nic", "none", "-display", "none", "-no-reboot", "-serial", f"file:{self.console}",
                 "-qmp", f"unix:{folder}/qmp", "-kernel", next(unpack_kernel().glob("boot/vmlinuz-*")), "-initrd",
                 initrd, "-append", "console=ttyS0 quiet panic=-1", *vhost_disk(folder / "vhost", MEBIBYTES), *words]
        self.process = stack.enter_context(subprocess.Popen([*host.enter, *map(str, words)], stdin=subprocess.DEVNULL))
        stack.callback(self.process.terminate)
        stack.callback(lambda: print(self.console.read_text(errors="replace")[-2000:]))
        self.qmp = stack.enter_context(listener.accept()[0]).makefile("rw")
        self.ask("qmp_capabilities")

    def ask(self, command, **arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=self.qmp, flush=True)
        reply = next(each for each in map(json.loads, self.qmp) if "return" in each or "error" in each)
        return reply["return"]

    def await_rounds(self, count, words="verified"):
        goal = self.console.read_text().count(words) + count
        eventually(lambda: self.console.read_text().count(words) >= goal or self.process.poll() is not None, words, 200)
        assert "FAILED" not in self.console.read_text() and self.process.poll() is None

    def migrate(self, uri):
        self.ask("migrate-set-parameters", **{"downtime-limit": 2000, "max-bandwidth": 200 << 20})
        self.ask("migrate", uri=uri)
        eventually(lambda: self.ask("query-migrate")["status"] in ("completed", "failed"), "it has moved", 200)
        assert self.ask("query-migrate")["status"] == "completed"
        self.process.terminate()


@pytest.fixture
def site(tmp_path):
    """Its value starts an `attach` and a QEMU on one of two hosts."""
    key, places = tmp_path / "cluster.key", iter(range(9))
    must("truncate", "-s", "32M", tmp_path / "disk.img")
    must(TAGWIRE, "keygen", key)
    initrd = make_initramfs(unpack_kernel(), tmp_path, INIT, ["virtio_blk"], ["/usr/bin/fio"])
    with contextlib.ExitStack() as stack:
        *hosts, far = Switch(stack.enter_context(Network()), 3).hosts
        node = ["--link", "udp", "--key-file", key]
        stack.enter_context(started(*far.enter, TAGWIRE, "volume", "serve", tmp_path / "disk.img", "--listen",
                                    far.address, *node, ready="listening"))

        def start(number, *words, options=()):
            (folder := tmp_path / str(next(places))).mkdir()
            back_end = stack.enter_context(started(*hosts[number].enter, TAGWIRE, "volume", "attach", "--connect",
                                                   far.address, "--vhost-user", folder / "vhost", *node, *options,
                                                   ready="listening"))
            qemu = Qemu(stack, hosts[number], folder, initrd, *words)
            qemu.back_end = back_end
            return qemu
        yield start


def test_fio_sees_no_error_while_its_guest_migrates_there_and_back_and_through_a_file(site, tmp_path):
    guest = site(0)
    for number, uri in ((1, f"unix:{tmp_path}/there"), (0, f"unix:{tmp_path}/back")):
        guest.await_rounds(1)
        successor = site(number, "-incoming", uri, options=["--incoming"])
        guest.migrate(uri)
        guest = successor
    guest.await_rounds(2)
    guest.migrate(f"exec:cat >{tmp_path}/saved")
    guest.back_end.terminate()
    assert guest.back_end.wait() == 0
    guest = site(1, "-incoming", f"exec:cat {tmp_path}/saved")
    os.truncate(tmp_path / "disk.img", 64 << 20)
    guest.await_rounds(2, f"verified, {64 << 11} sectors")
