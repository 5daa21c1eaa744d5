"""What the daemon's clients cost: with ordinary memory, beside a greedy neighbour, and in their thousands."""
import os
import pathlib
import subprocess

from tests.bench.contenders import SECONDS, pinned
from tests.bench.daemon import NULL_PORT
from tests.bench.table import Comparison, Measure
from tests.daemons import Daemon
from tests.namespaces import Namespace, must

# In the order of `Entries` in probe_costs.cpp.
ENTRIES = ("masked receives", "receives with a mask each", "unexpected messages", "targets", "regions")


def comparisons(build: pathlib.Path, host: Namespace, folder: pathlib.Path) -> list[Comparison]:
    def daemon(link: str = NULL_PORT) -> Daemon:
        return Daemon(build, folder, enter=host.enter, link=link, address="127.0.0.1",
                      cores=[max(os.sched_getaffinity(0))])

    def words(node: Daemon, command: str, number: int) -> list[str]:
        return [*host.enter, *pinned(0), str(build / "tests/probe"), command, node.link, str(number)]

    def probe(command: str, number: int, scale: float = 1) -> Measure:
        def measure() -> float:
            with daemon() as node:
                return float(must(*words(node, command, number))) / scale
        return measure

    def extra_mib() -> float:
        with daemon() as node:
            before = node.kib("VmRSS")
            return (int(must(*words(node, "long-read", 4096))) + node.kib("VmHWM") - before) / 1024

    def among(count: int, what: int) -> Measure:
        """0 is the daemon's KiB for each endpoint, 1 the microseconds to open one, and 2 those of a round trip."""
        def measure() -> float:
            with daemon("udp") as node, subprocess.Popen(["prlimit", "--nofile=20000", *words(node, "among", count)],
                                                         stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                                         text=True) as client:
                assert client.stdout is not None and client.stdout.readline() == "open\n"
                before = node.kib("VmRSS")
                print(file=client.stdin, flush=True)
                times = [float(each) / 1000 for each in client.stdout.readline().split()]
                return [(node.kib("VmRSS") - before) / 20, *times][what]
        return measure

    time = int(1000 * SECONDS)
    return [
        *(Comparison(f"1 MiB {verb}, ordinary memory on both sides", "GB/s", probe(f"ordinary-{verb}", time, 1e9),
                     {"shared": probe(f"shared-{verb}", time, 1e9)}, at_least=0.6) for verb in ("reads", "writes")),
        Comparison("memory beside the buffers of a 4 GiB read", "MiB", extra_mib, at_most=64),
        Comparison("posting a read and a write, after a fence among 10,000", "ns", probe("after-fence", 1),
                   {"no fence": probe("after-fence", 0)}, at_most=1.5),
        *(Comparison(f"p99 round trip beside 100,000 {name}", "ms", probe("beside", kind, 1e6), at_most=5)
          for kind, name in enumerate(ENTRIES)),
        *(Comparison(f"{name} among 2,000", unit, among(2000, what), {"among 20": among(20, what)}, at_most=1.5)
          for what, (name, unit) in enumerate([("the daemon's memory for an endpoint", "KiB"),
                                               ("opening an endpoint", "µs"), ("a round trip on udp", "µs")])),
    ]
