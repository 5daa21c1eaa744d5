"""Measures the engine against its ceilings, as ratios of medians of interleaved runs."""
import argparse
import json
import pathlib
import subprocess
import sys
from typing import Any

from tests.bench import daemon
from tests.bench.table import Comparison, Measure, report


def output_of(*words: str) -> Any:
    return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)


def comparisons(build: pathlib.Path) -> list[Comparison]:
    def perf(words: str, key: str, scale: float = 1) -> Measure:
        command = [str(build / "apps/tagwire"), "perf", *words.split(), "--seconds", "0.5", "--json"]
        return lambda: float(output_of(*command)[key]) / scale

    def micro(case: str) -> Measure:
        command = [str(build / "tests/micro_bench"), f"--benchmark_filter={case}$",
                   "--benchmark_format=json", "--benchmark_min_time=0.2"]
        return lambda: float(output_of(*command)["benchmarks"][0]["cpu_time"])

    def bulk(test: str, mtu: int, at_least: float) -> Comparison:
        subject, baseline = (perf(f"{name} --size 1M --mtu {mtu}", "bytes_per_s", 1e9)
                             for name in (test, "raw-send"))
        return Comparison(f"1 MiB {test}, MTU {mtu} / raw-send", "GB/s", subject, baseline, at_least)

    def durable(depth: int) -> Measure:
        return perf(f"write --size 4K --level persistent --depth {depth} --verify", "ops_per_s", 1e3)

    return [
        Comparison("64 B pingpong / raw-pingpong", "us", perf("pingpong", "p50_us"),
                   perf("raw-pingpong", "p50_us"), at_most=2),
        bulk("tagged-write", 1500, 0.7),
        bulk("tagged-write", 9000, 0.7),
        bulk("tagged-read", 1500, 0),
        *(Comparison(f"1 KiB {test} / --classic", "us", perf(f"{test} --size 1K", "p50_us"),
                     perf(f"{test} --size 1K --classic", "p50_us")) for test in ("rpc-get", "rpc-put")),
        Comparison("4 KiB persistent writes, 64 at once / one at once", "k/s", durable(64), durable(1)),
        *(Comparison(f"exact match among 100,000 / among 10, {order}", "ns", micro(f"{order}/100000"),
                     micro(f"{order}/10"), at_most=limit)
          for order, limit in (("posted", 3), ("busy_few", 3), ("scattered", float("inf")))),
        Comparison("simulated send beside 10,000 idle peers / beside none", "ns", micro("idle_peers/10000"),
                   micro("idle_peers/0"), at_most=1.3),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=pathlib.Path)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    met = [report(comparisons(arguments.build), arguments.rounds), daemon.report(arguments.build, arguments.rounds)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
