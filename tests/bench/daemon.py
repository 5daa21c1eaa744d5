"""Measures the daemon: its rate of small sends, and its use of the CPU when idle."""
import os
import pathlib
import statistics
import tempfile

from tests.bench.table import summary
from tests.daemons import Daemon
from tests.namespaces import must

LEAST_RATE = 3.0
MOST_IDLE_PERCENT = 2.0


def report(build: pathlib.Path, rounds: int) -> bool:
    """Whether both targets were met."""
    cpus = sorted(os.sched_getaffinity(0))
    # A port that cannot wake a core, which is the worst case for both.
    with tempfile.TemporaryDirectory() as folder, Daemon(
            build, pathlib.Path(folder), link="vdev:net_null0,no-rx=1", address="127.0.0.1", cores=[cpus[-1]],
            security="gcm") as node:
        rates = [int(must("taskset", "-c", cpus[0], build / "tests/probe", "rate", node.link, 500)) / 1e6
                 for _ in range(rounds)]
        idle = [100 * node.cpu_share(1) for _ in range(rounds)]
    fast, quiet = statistics.median(rates) >= LEAST_RATE, statistics.median(idle) <= MOST_IDLE_PERCENT
    print("| daemon | median (range) | target |\n|---|---|---|")
    print(f"| 64 B sends between two endpoints of one client | {summary(rates)} M/s "
          f"| at least {LEAST_RATE}{'' if fast else ': MISSED'} |")
    print(f"| idle, on a port without interrupts | {summary(idle)} % of a core "
          f"| at most {MOST_IDLE_PERCENT}{'' if quiet else ': MISSED'} |")
    return fast and quiet
