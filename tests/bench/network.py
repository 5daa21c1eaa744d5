"""Measures the engine between network namespaces: under loss, and through a bottleneck. It needs root."""
import argparse
import contextlib
import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

from tests.bench.table import Comparison, report
from tests.namespaces import Namespace, Network, Switch, must, started

BOTTLENECK_MEGABITS = 400
SENDERS = 8


class Bench:
    def __init__(self, build: pathlib.Path, switch: Switch) -> None:
        self.tool = build / "apps/tagwire"
        self.switch = switch
        self.server, self.client = switch.hosts[:2]

    def perf(self, host: Namespace, link: str, cpu: int | None) -> list[str]:
        pin = [] if cpu is None else ["taskset", "-c", str(sorted(os.sched_getaffinity(0))[cpu])]
        return [*host.enter, *pin, str(self.tool), "perf", "--link", link]

    def tagwire(self, link: str, loss: int, words: str) -> Any:
        self.switch.lose(loss)
        with started(*self.perf(self.server, link, 0), "--listen", self.server.address, ready="listening"):
            return json.loads(must(*self.perf(self.client, link, -1), "--connect", self.server.address,
                                   *words.split(), "--verify", "--json"))

    def rxd(self, loss: int) -> float:
        """The mean half round trip of fi_pingpong, in microseconds. Under loss it sometimes never ends."""
        self.switch.lose(loss)
        for _ in range(3):
            with contextlib.suppress(RuntimeError):
                return self.rxd_once()
        return self.rxd_once()

    def rxd_once(self) -> float:
        cpus = sorted(os.sched_getaffinity(0))
        words = ["timeout", "8", "fi_pingpong", "-p", "udp;ofi_rxd", "-e", "rdm", "-S", "64", "-I", "20000"]
        with subprocess.Popen([*self.server.enter, "taskset", "-c", str(cpus[0]), *words],
                              stdout=subprocess.DEVNULL) as server:
            while server.poll() is None and not self.server.run("ss", "-Hlt"):
                time.sleep(0.01)
            table = self.client.run("taskset", "-c", cpus[-1], *words, self.server.address)
        names, values = table.splitlines()[-2:]
        return float(values.split()[names.split().index("usec/xfer")])

    def comparisons(self, link: str) -> list[Comparison]:
        def goodput(loss: int) -> float:
            return float(self.tagwire(link, loss, "tagged-write --size 1M --seconds 1")["bytes_per_s"]) / 1e9

        def pingpong() -> float:
            return float(self.tagwire(link, 1, "pingpong --count 20000")["mean_us"])

        return [
            Comparison(f"{link}: 1 MiB writes at 1% loss / at none", "GB/s", lambda: goodput(1),
                       lambda: goodput(0), at_least=0.8),
            Comparison(f"{link}: 1 MiB writes at 10% loss / at none", "GB/s", lambda: goodput(10),
                       lambda: goodput(0)),
            Comparison(f"{link}: mean 64 B pingpong at 1% loss / udp;ofi_rxd's", "us", pingpong,
                       lambda: self.rxd(1), at_most=0.5),
        ]

    def bottleneck(self) -> str:
        """Each sender has a server of its own on the one host, since a server takes one client at a time."""
        self.switch.lose(0)
        self.switch.limit(0, BOTTLENECK_MEGABITS, 1 << 20)
        with contextlib.ExitStack() as stack:
            addresses = [f"{self.server.address}:{15000 + index}" for index in range(SENDERS)]
            for address in addresses:
                stack.enter_context(
                    started(*self.perf(self.server, "udp", None), "--listen", address, ready="listening"))
            words = ["tagged-write", "--size", "64K", "--depth", "8", "--seconds", "10", "--verify", "--json"]
            clients = [stack.enter_context(subprocess.Popen(
                [*self.perf(host, "udp", None), "--connect", address, *words], stdout=subprocess.PIPE))
                for host, address in zip(self.switch.hosts[1:], addresses)]
            time.sleep(2)
            start, before = time.monotonic(), self.switch.queue_counts(0)
            time.sleep(6)
            seconds, after = time.monotonic() - start, self.switch.queue_counts(0)
            rates = [json.loads(client.communicate()[0])["bytes_per_s"] for client in clients]
        size, sent, dropped = (late - early for early, late in zip(before, after))
        busy = size * 8 / seconds / (BOTTLENECK_MEGABITS * 1e6)
        fairness = statistics.fmean(rates) ** 2 / statistics.fmean(rate * rate for rate in rates)
        return (f"{SENDERS} senders through tbf at {BOTTLENECK_MEGABITS} Mb/s: {busy:.0%} busy, "
                f"{dropped / sent:.3%} dropped, Jain fairness {fairness:.3f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=pathlib.Path)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    if os.geteuid() != 0:
        print("The measurements under loss and through a bottleneck need root, and are left out.")
        return 0

    with Network() as network, tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CONFIG_HOME"] = folder
        bench = Bench(arguments.build, Switch(network, 1 + SENDERS))
        met = report([*bench.comparisons("af_packet:eth0"), *bench.comparisons("udp")], arguments.rounds)
        print(f"\n{bench.bottleneck()}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
