"""Measures the engine against its ceilings, as ratios of medians of interleaved runs."""
import argparse
import dataclasses
import json
import pathlib
import statistics
import subprocess
import sys
from collections.abc import Callable
from typing import Any

Measure = Callable[[], float]


@dataclasses.dataclass
class Comparison:
    name: str
    unit: str
    subject: Measure
    baseline: Measure
    at_least: float = 0
    at_most: float = float("inf")


def output_of(*words: str) -> Any:
    return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)


def comparisons(build: pathlib.Path) -> list[Comparison]:
    def perf(words: str, key: str, scale: float = 1) -> Measure:
        command = [str(build / "apps/tagwire"), "perf", *words.split(), "--seconds", "0.5", "--json"]
        return lambda: float(output_of(*command)[key]) / scale

    def match(order: str, entries: int) -> Measure:
        command = [str(build / "tests/matcher_bench"), f"--benchmark_filter=/{order}/{entries}$",
                   "--benchmark_format=json", "--benchmark_min_time=0.2"]
        return lambda: float(output_of(*command)["benchmarks"][0]["cpu_time"])

    def bulk(test: str, mtu: int, at_least: float) -> Comparison:
        subject, baseline = (perf(f"{name} --size 1M --mtu {mtu}", "bytes_per_s", 1e9)
                             for name in (test, "raw-send"))
        return Comparison(f"1 MiB {test}, MTU {mtu} / raw-send", "GB/s", subject, baseline, at_least)

    return [
        Comparison("64 B pingpong / raw-pingpong", "us", perf("pingpong", "p50_us"),
                   perf("raw-pingpong", "p50_us"), at_most=2),
        bulk("tagged-write", 1500, 0.7),
        bulk("tagged-write", 9000, 0.7),
        bulk("tagged-read", 1500, 0),
        *(Comparison(f"exact match among 100,000 / among 10, {order}", "ns", match(order, 100000),
                     match(order, 10), at_most=limit)
          for order, limit in (("posted", 3), ("busy_few", 3), ("scattered", float("inf")))),
    ]


def summary(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f}-{max(values):.2f})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=pathlib.Path)
    parser.add_argument("--rounds", type=int, default=11)
    arguments = parser.parse_args()

    missed = False
    print("| comparison | median (range) | baseline | ratio | target |\n|---|---|---|---|---|")
    for each in comparisons(arguments.build):
        pairs = [(each.subject(), each.baseline()) for _ in range(arguments.rounds)]
        subject, baseline = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        ratio = statistics.median(subject) / statistics.median(baseline)
        target = f"at least {each.at_least}" if each.at_least else "none"
        if each.at_most != float("inf"):
            target = f"at most {each.at_most}"
        if not each.at_least <= ratio <= each.at_most:
            missed, target = True, target + ": MISSED"
        print(f"| {each.name} | {summary(subject)} {each.unit} | {summary(baseline)} {each.unit} "
              f"| {ratio:.2f} | {target} |", flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
