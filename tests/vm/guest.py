"""A QEMU guest with Debian's kernel, which runs this machine's own programs from a read-only view of its files."""
import pathlib
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator

from tests.namespaces import must

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
for kind in proc:proc sysfs:sys devtmpfs:dev tmpfs:run; do mount -t "${kind%:*}" none "/host/${kind#*:}"; done
chroot /host /bin/bash $script $build $kernel
poweroff -f
"""


def unpack_kernel(folder: pathlib.Path) -> pathlib.Path:
    """Debian's current kernel package, fetched once."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as name:
            package = re.findall(r"Depends: (linux-image-\S+)", must("apt-cache", "depends", "linux-image-amd64"))[0]
            subprocess.run(["apt-get", "download", package], cwd=name, check=True, capture_output=True)
            must("dpkg", "-x", *pathlib.Path(name).glob("*.deb"), f"{name}/kernel")
            must("depmod", "-b", f"{name}/kernel", package.removeprefix("linux-image-"))
            shutil.move(f"{name}/kernel", folder)
    return folder


def make_initramfs(kernel: pathlib.Path, folder: pathlib.Path) -> pathlib.Path:
    tree = folder / "initramfs"
    for name in ("bin", "host", "modules"):
        (tree / name).mkdir(parents=True)
    shutil.copy("/bin/busybox", tree / "bin")
    (tree / "init").write_text(INIT)
    (tree / "init").chmod(0o755)
    version = next((kernel / "lib/modules").iterdir()).name
    needed = must("modprobe", "-d", kernel, "-S", version, "--show-depends", "-a", "virtio_pci", "9pnet_virtio", "9p")
    for index, path in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", needed))):
        shutil.copy(path, tree / f"modules/{index:02}.ko")
    subprocess.run("find . | /bin/busybox cpio -o -H newc > ../initrd", shell=True, cwd=tree, check=True,
                   capture_output=True)
    return folder / "initrd"


def run_guest(build: pathlib.Path, script: pathlib.Path, folder: pathlib.Path) -> Iterator[str]:
    """The lines of the guest's console. Its two e1000 NICs share a hub, which is captured to `folder`/wire.pcap.

    A line `monitor: COMMAND` is a request to QEMU.
    """
    kernel = unpack_kernel(build.parent / "vm/kernel")
    options = ("console=ttyS0 quiet panic=-1 intel_iommu=on mitigations=off "
               f"script={script} build={build} kernel={kernel}")
    words = ["timeout", 600, "qemu-system-x86_64", "-M", "q35", "-accel", "tcg", "-cpu", "max", "-smp", 2, "-m", 1536,
             "-nic", "none", "-display", "none", "-no-reboot", "-serial", "stdio",
             "-monitor", f"unix:{folder}/monitor,server,nowait",
             "-kernel", *kernel.glob("boot/vmlinuz-*"), "-initrd", make_initramfs(kernel, folder), "-append", options,
             "-device", "intel-iommu,intremap=on,caching-mode=on",
             "-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]
    for index in (0, 1):
        words += ["-netdev", f"hubport,id=port{index},hubid=0",
                  "-device", f"e1000,id=nic{index},netdev=port{index},addr={5 + index},romfile="]
    words += ["-object", f"filter-dump,id=dump,netdev=port0,file={folder}/wire.pcap"]
    with subprocess.Popen(list(map(str, words)), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True,
                          errors="replace") as qemu, socket.socket(socket.AF_UNIX) as monitor:
        try:
            connected = False
            for line in qemu.stdout or ():
                if line.startswith("monitor: "):
                    if not connected:
                        monitor.connect(str(folder / "monitor"))
                        connected = True
                    monitor.sendall(line.removeprefix("monitor: ").encode())
                yield line.rstrip()
        finally:
            qemu.terminate()
