"""A volume on encrypted `udp` against plaintext NBD, on the same file and veth pair."""
import json
import os
import pathlib
import re
import subprocess

from tests.bench.contenders import Pair
from tests.bench.table import Comparison
from tests.daemons import eventually
from tests.namespaces import must, started

FILE_SIZE = 256 << 20
SECONDS = 2
# A volume's client flushes whenever this much is unflushed, or this many writes are.
FLUSH_BYTES, FLUSH_WRITES = 32 << 20, 8192


def comparisons(pair: Pair, folder: pathlib.Path) -> list[Comparison]:
    image, address = folder / "volume.img", pair.server.address
    with image.open("wb") as file:
        for _ in range(FILE_SIZE >> 20):
            file.write(os.urandom(1 << 20))
    tool = [pair.build / "apps/tagwire", "volume"]
    consent = re.findall("--destroy-data", must(*tool, "bench", "--help"))[:1]

    def on_volume(pattern: str, size: int, depth: int) -> float:
        must("sync", image)
        # NBD may have written the file, which the server would report.
        image.with_suffix(".img.tagwire").unlink(missing_ok=True)
        with started(*pair.on_server, *tool, "serve", image, "--link", "udp", "--listen", address, ready="listening"):
            return float(json.loads(must(*pair.on_client, *tool, "bench", "--link", "udp", "--connect", address,
                                         "--pattern", pattern, "--size", size, "--depth", depth, "--seconds", SECONDS,
                                         "--json", *consent))["ops_per_s"])

    def on_nbd(pattern: str, size: int, depth: int, flush_every: int = 0) -> float:
        must("sync", image)
        with subprocess.Popen([*pair.on_server, "nbdkit", "-f", "-i", address, "file", str(image)]) as server:
            try:
                eventually(lambda: pair.server.run("ss", "-Hlt"), "nbdkit listens")
                output = must(*pair.on_client, "fio", "--name=nbd", "--ioengine=nbd", f"--uri=nbd://{address}",
                              f"--rw={pattern}", f"--bs={size}", f"--iodepth={depth}", f"--fsync={flush_every}",
                              "--time_based", f"--runtime={SECONDS}", "--norandommap", "--output-format=json")
            finally:
                server.terminate()
        return float(json.loads(output[output.index("{"):])["jobs"][0][pattern.removeprefix("rand")]["iops"])

    def row(pattern: str, kibibytes: int, depth: int, at_least: float = 0) -> Comparison:
        size = kibibytes << 10
        unit, scale = ("k/s", 1e-3) if kibibytes == 4 else ("GB/s", size / 1e9)
        flush_every = min(FLUSH_WRITES, FLUSH_BYTES // size) if "write" in pattern else 0
        return Comparison(f"{kibibytes} KiB `{pattern}` at depth {depth}", unit,
                          lambda: scale * on_volume(pattern, size, depth),
                          {"NBD": lambda: scale * on_nbd(pattern, size, depth, flush_every)}, at_least=at_least,
                          others={"NBD, never flushed": lambda: scale * on_nbd(pattern, size, depth)}
                          if flush_every else {})

    return [row("randread", 4, 32, at_least=3), row("randread", 4, 1), row("read", 128, 32), row("randwrite", 4, 32),
            row("randwrite", 4, 1), row("write", 128, 32)]
