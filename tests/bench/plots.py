"""Latency and bandwidth by size, and goodput by loss."""
import pathlib
import statistics
from collections.abc import Callable
from typing import Any

from tests.bench import network
from tests.bench.contenders import Pair
from tests.bench.table import Measure, interleaved
from tests.bench.veth import XDP
from tests.namespaces import Switch

Curves = dict[str, dict[int, list[float]]]
CONTENDERS = {"Tagwire, af_xdp": XDP, "Tagwire, udp": "udp", "net": "net", "udp;ofi_rxd": "udp;ofi_rxd",
              "UCX tcp": "UCX tcp"}


def sweep(points: list[int], contenders: dict[str, str], measure: Callable[[str, int], Measure],
          rounds: int) -> Curves:
    runs = {point: interleaved({name: measure(each, point) for name, each in contenders.items()}, rounds)
            for point in points}
    return {name: {point: runs[point][name] for point in points} for name in contenders}


def by_size(pair: Pair, rounds: int) -> dict[str, Curves]:
    def latency(contender: str, size: int) -> Measure:
        return lambda: pair.latency_us(contender, size, 8000 * 2048 // (2048 + size))

    def bandwidth(contender: str, size: int) -> Measure:
        return lambda: pair.messages_per_s(contender, size) * size / 1e9

    return {"latency": sweep([64, 1024, 8192, 65536], CONTENDERS, latency, rounds),
            "bandwidth": sweep([64, 1024, 32768, 1 << 20], CONTENDERS, bandwidth, rounds)}


def by_loss(pair: Pair, switch: Switch, rounds: int) -> Curves:
    return sweep([0, 1, 3, 10], {"Tagwire, af_packet": "af_packet:eth0", "Tagwire, udp": "udp"},
                 lambda link, percent: network.lossy(switch, percent, network.goodput(pair, link)), rounds)


def draw(sweeps: dict[str, Curves], path: pathlib.Path) -> None:
    """Each point is a median, and its bar the range."""
    import matplotlib.figure
    figure: Any = matplotlib.figure.Figure(figsize=(13, 4), layout="constrained")
    labels = {"latency": ("bytes", "µs for half a round trip"), "bandwidth": ("bytes", "GB/s"),
              "goodput": ("% of packets lost", "GB/s")}
    for axes, (title, curves) in zip(figure.subplots(1, len(sweeps)), sweeps.items()):
        for name, curve in curves.items():
            medians = [statistics.median(runs) for runs in curve.values()]
            spread = [[abs(end(runs) - median) for runs, median in zip(curve.values(), medians)] for end in (min, max)]
            axes.errorbar(list(curve), medians, spread, label=name, marker="o", capsize=3,
                          linestyle="-" if name.startswith("Tagwire") else "--")
        axes.set(title=title, xlabel=labels[title][0], ylabel=labels[title][1])
        if title == "goodput":
            axes.set_ylim(0)
        else:
            axes.set(xscale="log", yscale="log")
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=80)
