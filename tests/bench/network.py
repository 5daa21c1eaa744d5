"""The engine behind a bridge that loses packets, or is slow."""
import contextlib
import json
import pathlib
import statistics
import subprocess
import time

from tests.bench.contenders import Pair
from tests.bench.table import Comparison, Measure
from tests.namespaces import Switch, started

BOTTLENECK_MEGABITS = 400
SENDERS = 8


def lossy(switch: Switch, percent: int, measure: Measure) -> Measure:
    def run() -> float:
        switch.lose(percent)
        return measure()
    return run


def goodput(pair: Pair, link: str) -> Measure:
    return lambda: float(pair.perf(link, "tagged-write --size 1M --verify")["bytes_per_s"]) / 1e9


def comparisons(pair: Pair, switch: Switch) -> list[Comparison]:
    def on(link: str) -> list[Comparison]:
        def pingpong() -> float:
            return float(pair.perf(link, "pingpong --verify")["mean_us"])
        name = link.partition(":")[0]
        return [
            Comparison(f"1 MiB writes at 1% loss, {name}", "GB/s", lossy(switch, 1, goodput(pair, link)),
                       {"no loss": lossy(switch, 0, goodput(pair, link))}, at_least=0.8),
            Comparison(f"64 B ping-pong at 1% loss, {name}", "µs", lossy(switch, 1, pingpong),
                       {"udp;ofi_rxd": lossy(switch, 1, lambda: pair.latency_us("udp;ofi_rxd", count=10000))},
                       at_most=0.5)]
    return [*on("af_packet:eth0"), *on("udp")]


def bottleneck(build: pathlib.Path, switch: Switch) -> dict[str, float]:
    """Each sender has a server of its own on the one host, since a server takes one client at a time."""
    switch.lose(0)
    switch.limit(0, BOTTLENECK_MEGABITS, 1 << 20)
    server, *senders = switch.hosts
    perf = [str(build / "apps/tagwire"), "perf", "--link", "udp"]
    with contextlib.ExitStack() as stack:
        addresses = [f"{server.address}:{15000 + index}" for index in range(SENDERS)]
        for address in addresses:
            stack.enter_context(started(*server.enter, *perf, "--listen", address, ready="listening"))
        words = ["tagged-write", "--size", "64K", "--depth", "8", "--seconds", "10", "--verify", "--json"]
        clients = [stack.enter_context(subprocess.Popen([*host.enter, *perf, "--connect", address, *words],
                                                        stdout=subprocess.PIPE))
                   for host, address in zip(senders, addresses)]
        time.sleep(2)
        start, before = time.monotonic(), switch.queue_counts(0)
        time.sleep(6)
        seconds, after = time.monotonic() - start, switch.queue_counts(0)
        rates = [json.loads(client.communicate()[0])["bytes_per_s"] for client in clients]
    size, sent, dropped = (late - early for early, late in zip(before, after))
    return {"busy": size * 8 / seconds / (BOTTLENECK_MEGABITS * 1e6), "dropped": dropped / sent,
            "fairness": statistics.fmean(rates) ** 2 / statistics.fmean(rate * rate for rate in rates)}
