"""One session over two rails and over four equal links, beside the kernel's MPTCP."""
import concurrent.futures
import functools
import json
import pathlib
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from tests.bench.table import Comparison, Measure
from tests.daemons import eventually
from tests.namespaces import EqualLinks, Namespace, Network, Rails, started

MPTCP_PEER = pathlib.Path(__file__).with_name("mptcp_peer.py")
BOTH = "udp:eth0+udp:eth1"
SECONDS = 4
MEGABITS = 200


class Contenders:
    def __init__(self, build: pathlib.Path, hosts: Sequence[Namespace]) -> None:
        self.tool = build / "apps/tagwire"
        self.client, self.server = hosts

    def perf(self, link: str, words: str) -> Any:
        perf = [self.tool, "perf", "--link", link]
        with started(*self.server.enter, *perf, "--listen", self.server.address, ready="listening"):
            return json.loads(self.client.run(*perf, "--connect", self.server.address, "--seconds", SECONDS, "--json",
                                              *words.split()))

    def mptcp(self, mode: str) -> float:
        words = [sys.executable, MPTCP_PEER]
        with started(*self.server.enter, *words, ready="listening"):
            return float(self.client.run(*words, self.server.address, mode, SECONDS))

    def rate(self, link: str) -> Measure:
        return lambda: float(self.perf(link, "tagged-write --size 256K --depth 16")["bytes_per_s"]) * 8e-6


def after(prepare: Callable[[], object], measure: Measure) -> Measure:
    def run() -> float:
        prepare()
        return measure()
    return run


def over_rails(build: pathlib.Path, rails: Rails) -> list[Comparison]:
    both = Contenders(build, rails.hosts)
    for host in rails.hosts:
        host.ip("mptcp", "limits", "set", "subflow", 2, "add_addr_accepted", 2)
    rails.server.ip("mptcp", "endpoint", "add", "198.18.1.2", "dev", "eth1", "signal")

    def at(*speeds: int) -> Callable[[Measure], Measure]:
        def limit() -> None:
            for rail, megabits in enumerate(speeds):
                rails.limit(rail, megabits)
        return lambda measure: after(limit, measure)

    def while_silent(rail: int, measure: Measure) -> Measure:
        def run() -> float:
            with concurrent.futures.ThreadPoolExecutor(1) as thread:
                result = thread.submit(measure)
                time.sleep(SECONDS / 2)
                rails.silence(rail)
                time.sleep(1)
                rails.silence(rail, False)
                return result.result()
        return at(MEGABITS, MEGABITS)(run)

    def time_to_return(rail: int) -> float:
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            thread.submit(both.rate(BOTH))
            time.sleep(1)
            rails.silence(rail)
            time.sleep(1.5)
            before, start = rails.client.sent(f"eth{rail}")["bytes"], time.monotonic()
            rails.silence(rail, False)
            eventually(lambda: rails.client.sent(f"eth{rail}")["bytes"] > before + 100_000, "the rail is in use", 5)
            return 1000 * (time.monotonic() - start)

    def mptcp_rate() -> float:
        return both.mptcp("bulk") / 1e6

    equal, unequal = at(MEGABITS, MEGABITS), at(MEGABITS, MEGABITS // 4)
    rows = [Comparison("two rails of 200 Mb/s", "Mb/s", equal(both.rate(BOTH)), {"one": equal(both.rate("udp:eth0"))},
                       at_least=1.8, others={"MPTCP": equal(mptcp_rate)}),
            Comparison("rails of 200 and 50 Mb/s", "Mb/s", unequal(both.rate(BOTH)), {"their sum": lambda: 250},
                       at_least=0.85, others={"MPTCP": unequal(mptcp_rate)})]
    for rail in range(2):
        rows += [Comparison(f"the longest round trip as rail {rail} falls silent", "ms",
                            while_silent(rail, lambda: float(both.perf(BOTH, "pingpong")["max_us"]) / 500), at_most=25,
                            others={"MPTCP": while_silent(rail, lambda: 1000 * both.mptcp("pingpong"))}),
                 Comparison(f"rail {rail} is in use again after", "ms",
                            equal(functools.partial(time_to_return, rail)), at_most=1000)]
    return rows


def over_equal_links(build: pathlib.Path, fabric: EqualLinks) -> list[Comparison]:
    ends = Contenders(build, fabric.hosts)
    return [Comparison(f"four equal links of 200 Mb/s{remark}", "Mb/s",
                       after(functools.partial(fabric.lose, percent), ends.rate("udp")), {"one link": lambda: MEGABITS},
                       at_least=least,
                       others={"MPTCP": after(functools.partial(fabric.lose, percent),
                                              lambda: ends.mptcp("bulk") / 1e6)})
            for percent, remark, least in ((0, "", 3), (10, ", one losing a tenth", 2.3))]


def comparisons(build: pathlib.Path, network: Network) -> list[Comparison]:
    return [*over_rails(build, Rails(network, "two-")), *over_equal_links(build, EqualLinks(network, MEGABITS))]
