"""A QEMU guest with Debian's kernel, which runs this machine's own programs from a read-only view of its files."""
import contextlib
import os
import pathlib
import re
import shutil
import socket
import subprocess
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence

from tests.namespaces import Namespace, must

HERE = pathlib.Path(__file__).parent
BUILD = pathlib.Path(os.environ.get("TAGWIRE_BUILD", HERE.parents[1] / "build/release")).resolve()
MEBIBYTES = 2048
IOMMU = ["-device", "intel-iommu,intremap=on,caching-mode=on"]

# What the guest changes stays in its memory.
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
mount -t tmpfs none /changes
mkdir /changes/files /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/files,workdir=/changes/work none /new
mkdir -p /new/lib/modules/$(uname -r)
mount --bind /host$kernel/lib/modules/$(uname -r) /new/lib/modules/$(uname -r)
for kind in proc:proc sysfs:sys devtmpfs:dev tmpfs:run; do mount -t "${kind%:*}" none "/new/${kind#*:}"; done
[ "$with_systemd" ] || exec switch_root /new /bin/bash $agent

# It is no container, /tmp holds the test's files, and indexing the man pages would take minutes.
rm -f /new/.dockerenv /new/etc/fstab /new/usr/lib/tmpfiles.d/tmp.conf /new/usr/lib/systemd/system/tmp.mount \\
  /new/var/lib/man-db/auto-update
mount -t tmpfs none /new/etc/systemd/system
printf '[Service]\\nExecStart=/bin/bash %s\\n' $agent >/new/etc/systemd/system/agent.service
exec switch_root /new /lib/systemd/systemd --unit=agent.service
"""


def unpack_kernel(series: str = "") -> pathlib.Path:
    """Debian's current kernel package, or that of a series such as 6.12, fetched once."""
    folder, wish = BUILD.parent / f"vm/kernel{series}", "-".join(filter(None, ["linux-image", series, "amd64"]))
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as name:
            package = re.findall(r"Depends: (linux-image-\S+)", must("apt-cache", "depends", wish))[0]
            subprocess.run(["apt-get", "download", package], cwd=name, check=True, capture_output=True)
            kernel = pathlib.Path(name, "kernel")
            must("dpkg", "-x", *pathlib.Path(name).glob("*.deb"), kernel)
            if not (kernel / "lib").exists():
                (kernel / "lib").symlink_to("usr/lib")
            must("depmod", "-b", kernel, package.removeprefix("linux-image-"))
            shutil.move(kernel, folder)
    return folder


def make_initramfs(kernel: pathlib.Path, folder: pathlib.Path, init: str = INIT,
                   modules: Sequence[str] = ("9pnet_virtio", "9p", "overlay"),
                   programs: Sequence[str] = ()) -> pathlib.Path:
    tree = folder / "initramfs"
    for name in ("bin", "changes", "host", "modules", "new"):
        (tree / name).mkdir(parents=True)
    shutil.copy("/bin/busybox", tree / "bin")
    (tree / "init").write_text(init)
    (tree / "init").chmod(0o755)
    version = next((kernel / "lib/modules").iterdir()).name
    needed = must("modprobe", "-d", kernel, "-S", version, "--show-depends", "-a", "virtio_pci", *modules)
    for program in programs:
        must("cp", "--parents", "--dereference", program, *re.findall(r"(/\S+) \(", must("ldd", program)), tree)
    for index, path in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", needed))):
        shutil.copy(path, tree / f"modules/{index:02}.ko")
    subprocess.run("find . | /bin/busybox cpio -o -H newc > ../initrd", shell=True, cwd=tree, check=True,
                   capture_output=True)
    return folder / "initrd"


def accelerator() -> str:
    """KVM if the CPU has the instructions for it. Some virtual machines have a /dev/kvm that runs no usual kernel."""
    in_hardware = re.search(r"\b(vmx|svm)\b", pathlib.Path("/proc/cpuinfo").read_text())
    return "kvm" if in_hardware and os.access("/dev/kvm", os.R_OK | os.W_OK) else "tcg"


def vhost_disk(path: pathlib.Path, mebibytes: int = MEBIBYTES) -> list[str]:
    """The words for a disk whose back end listens at `path`, as docs/volumes.md has them."""
    return ["-object", f"memory-backend-memfd,id=memory,size={mebibytes}M,share=on",
            "-machine", "memory-backend=memory",
            "-chardev", f"socket,id=disk,path={path},reconnect=1", "-device", "vhost-user-blk-pci,chardev=disk,addr=9"]


def nic(model: str, slot: int, queues: int = 1, bus: str = "pcie.0") -> list[str]:
    """The words for a NIC named nicSLOT, whose cable leads to the tap tapSLOT."""
    several = f",mq=on,vectors={2 * queues + 2}" if queues > 1 else ""
    return ["-netdev", f"tap,id=cable{slot},ifname=tap{slot},script=no,downscript=no,queues={queues}",
            "-device", f"{model},id=nic{slot},netdev=cable{slot},bus={bus},addr={slot if bus == 'pcie.0' else 0},"
                       f"mac=02:00:00:00:00:{slot:02x},romfile={several}"]


class Guest:
    """A shell in the guest, which has the functions of agent.sh."""

    def __init__(self, shell: socket.socket, monitor: socket.socket) -> None:
        self.shell, self.monitor, self.lines = shell, monitor, shell.makefile(errors="replace")
        self.start = time.monotonic()

    def ask_qemu(self, command: str) -> None:
        self.monitor.sendall(command.encode() + b"\n")

    def attempt(self, command: str) -> tuple[int, str]:
        """Its status and its output. A line `monitor: COMMAND` in that is a request to QEMU."""
        print(f"{time.monotonic() - self.start:5.1f} $ {command}")
        self.shell.sendall(command.encode() + b"\0")
        return self.await_end()

    def await_end(self) -> tuple[int, str]:
        output = ""
        for line in self.lines:
            if ended := re.fullmatch(r"(.*)-- status (\d+)\n", line):
                return int(ended[2]), output + ended[1]
            print(f"{time.monotonic() - self.start:5.1f} {line}", end="")
            if line.startswith("monitor: "):
                self.ask_qemu(line.removeprefix("monitor: ").strip())
            output += line
        raise RuntimeError("the guest has stopped")

    def run(self, command: str) -> str:
        status, output = self.attempt(command)
        if status != 0:
            raise RuntimeError(f"{command}: status {status}: {output}")
        return output


@contextlib.contextmanager
def launched(folder: pathlib.Path, devices: Sequence[str], enter: Sequence[str], systemd: bool,
             series: str) -> Iterator[Guest]:
    """A guest whose shell has answered."""
    kernel = unpack_kernel(series)
    image = next(kernel.glob("boot/vmlinuz-*"))
    options = (f"console=ttyS0 quiet panic=-1 intel_iommu=on mitigations=off net.ifnames=0 agent={HERE}/agent.sh "
               f"kernel={kernel}" + " with_systemd=1" * systemd)
    with contextlib.ExitStack() as stack:
        folder = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        listeners = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(2)]
        for listener, name in zip(listeners, ("shell", "monitor")):
            listener.bind(str(folder / name))
            listener.listen()
            listener.settimeout(60)
        words = ["timeout", 1200, "qemu-system-x86_64", "-M", "q35,kernel-irqchip=split", "-accel", accelerator(),
                 "-cpu", "max", "-smp", "2,sockets=2", "-m", MEBIBYTES, "-nic", "none", "-display", "none",
                 "-no-reboot", "-serial", f"file:{folder}/console", "-serial", f"unix:{folder}/shell",
                 "-monitor", f"unix:{folder}/monitor", "-kernel", image, "-initrd", make_initramfs(kernel, folder),
                 "-append", options, *devices,
                 "-fsdev", "local,id=host,path=/,security_model=none,readonly=on,multidevs=remap",
                 "-device", "virtio-9p-pci,fsdev=host,mount_tag=host,addr=2"]
        qemu = stack.enter_context(subprocess.Popen([*enter, *map(str, words)], stdin=subprocess.DEVNULL))
        stack.callback(qemu.terminate)
        shell, monitor = (stack.enter_context(listener.accept()[0]) for listener in listeners)
        guest = Guest(shell, monitor)
        stack.callback(lambda: print((folder / "console").read_text(errors="replace")[-4000:]))
        shell.settimeout(120)
        guest.await_end()
        shell.settimeout(300)
        yield guest


@contextlib.contextmanager
def booted(folder: pathlib.Path, devices: Sequence[str], wire: Namespace | None = None,
           systemd: bool = False, series: str = "") -> Iterator[Guest]:
    """QEMU runs in `wire`, and its taps join the bridge0 there."""
    enter = wire.enter if wire else []
    with contextlib.ExitStack() as stack:
        try:
            guest = stack.enter_context(launched(folder, devices, enter, systemd, series))
        except (TimeoutError, RuntimeError) as error:
            # An emulated kernel hangs in a rare boot. Nothing of Tagwire has run by then.
            warnings.warn(f"the guest did not boot, and gets one more try: {error}")
            guest = stack.enter_context(launched(folder, devices, enter, systemd, series))
        for tap in re.findall(r"ifname=(\w+)", " ".join(devices)) if wire else ():
            must(*enter, "ip", "link", "set", tap, "master", "bridge0", "up")
        if not systemd:
            guest.run(f"PATH={BUILD}/apps:{BUILD}/tests:$PATH")
        yield guest
