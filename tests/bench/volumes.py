"""A volume on encrypted `udp` against plaintext NBD, on the same file and veth pair."""
import contextlib
import json
import os
import pathlib
import re
import subprocess
from collections.abc import Iterator

from tests.bench.contenders import Pair
from tests.bench.table import Comparison
from tests.daemons import eventually
from tests.namespaces import must, started

FILE_SIZE = 256 << 20
SECONDS = 2
# A volume's client flushes whenever this much is unflushed, or this many writes are.
FLUSH_BYTES, FLUSH_WRITES = 32 << 20, 8192


@contextlib.contextmanager
def medium(image: pathlib.Path, direct: bool) -> Iterator[str]:
    """The file itself, or a loop device that reaches it without the page cache."""
    must("sync", image)
    if not direct:
        yield str(image)
        return
    device = must("losetup", "--find", "--show", "--direct-io=on", image).strip()
    try:
        yield device
    finally:
        must("losetup", "--detach", device)


def comparisons(pair: Pair, folder: pathlib.Path) -> list[Comparison]:
    image, address = folder / "volume.img", pair.server.address
    with image.open("wb") as file:
        for _ in range(FILE_SIZE >> 20):
            file.write(os.urandom(1 << 20))
    tool = [pair.build / "apps/tagwire", "volume"]
    consent = re.findall("--destroy-data", must(*tool, "bench", "--help"))[:1]

    def on_volume(pattern: str, size: int, depth: int, direct: bool) -> float:
        # NBD may have written the file, which the server would report.
        (state := folder / "volume.state").unlink(missing_ok=True)
        with medium(image, direct) as path, \
                started(*pair.on_server, "env", f"XDG_STATE_HOME={folder}/{os.urandom(4).hex()}", *tool, "serve", path,
                        "--state-file", state, "--link", "udp", "--listen", address, ready="listening"):
            return float(json.loads(must(*pair.on_client, *tool, "bench", "--link", "udp", "--connect", address,
                                         "--pattern", pattern, "--size", size, "--depth", depth, "--seconds", SECONDS,
                                         "--json", *consent))["ops_per_s"])

    def fio(pattern: str, size: int, depth: int, *words: str) -> float:
        output = must(*pair.on_client, "fio", "--name=job", f"--rw={pattern}", f"--bs={size}", f"--iodepth={depth}",
                      "--time_based", f"--runtime={SECONDS}", "--norandommap", "--output-format=json", *words)
        return float(json.loads(output[output.index("{"):])["jobs"][0][pattern.removeprefix("rand")]["iops"])

    def on_nbd(pattern: str, size: int, depth: int, flush_every: int) -> float:
        with medium(image, direct=False) as path, \
                subprocess.Popen([*pair.on_server, "nbdkit", "-f", "-i", address, "file", path]) as server:
            try:
                eventually(lambda: pair.server.run("ss", "-Hlt"), "nbdkit listens")
                return fio(pattern, size, depth, "--ioengine=nbd", f"--uri=nbd://{address}", f"--fsync={flush_every}")
            finally:
                server.terminate()

    def on_device(pattern: str, size: int, depth: int, flush_every: int) -> float:
        with medium(image, direct=True) as path:
            return fio(pattern, size, depth, "--ioengine=io_uring", "--direct=1", f"--filename={path}",
                       f"--fsync={flush_every}")

    def row(pattern: str, kibibytes: int, depth: int, at_least: float = 0, direct: bool = False) -> Comparison:
        size = kibibytes << 10
        unit, scale = ("k/s", 1e-3) if kibibytes == 4 else ("GB/s", size / 1e9)
        flush_every = min(FLUSH_WRITES, FLUSH_BYTES // size) if "write" in pattern else 0
        name, rival = ("local fio", on_device) if direct else ("NBD", on_nbd)
        return Comparison(f"{kibibytes} KiB `{pattern}` at depth {depth}" + ", on a loop device" * direct, unit,
                          lambda: scale * on_volume(pattern, size, depth, direct),
                          {name: lambda: scale * rival(pattern, size, depth, flush_every)}, at_least=at_least,
                          others={f"{name}, never flushed": lambda: scale * rival(pattern, size, depth, 0)}
                          if flush_every else {})

    return [row("randread", 4, 32, at_least=3.5), row("randread", 4, 1), row("read", 128, 32, at_least=0.8),
            row("randwrite", 4, 32), row("randwrite", 4, 1), row("write", 128, 32),
            row("randread", 4, 32, direct=True), row("randread", 4, 1, direct=True),
            row("randwrite", 4, 32, direct=True)]
