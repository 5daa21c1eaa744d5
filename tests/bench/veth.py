"""The engine against its plaintext peers, between two network namespaces on a veth pair."""
import contextlib
from collections.abc import Callable, Iterator

from tests.bench.contenders import PEERS, Pair
from tests.bench.table import Comparison, Measure

XDP = "af_xdp:eth0"
MEBIBYTE = 1 << 20


def comparisons(pair: Pair) -> list[Comparison]:
    def perf(link: str, words: str, key: str, scale: float = 1, shared: str = "") -> Measure:
        return lambda: float(pair.perf(link, words, shared.split())[key]) / scale

    def latency(contender: str) -> Measure:
        return lambda: pair.latency_us(contender)

    def rate(contender: str) -> Measure:
        return lambda: pair.messages_per_s(contender) / 1e6

    def bandwidth(contender: str) -> Measure:
        return lambda: pair.messages_per_s(contender, MEBIBYTE) * MEBIBYTE / 1e9

    def changed(to: str, back: str) -> Callable[[Measure], Measure]:
        @contextlib.contextmanager
        def change() -> Iterator[None]:
            for setting in (to, back):
                for host in (pair.client, pair.server):
                    host.run(*setting.split())
                if setting == to:
                    yield
        return lambda measure: change()(measure)

    def rpc(test: str, at_most: float) -> Comparison:
        return Comparison(f"1 KiB {test}, p50, af_xdp", "µs", perf(XDP, f"{test} --size 1K", "p50_us"),
                          {"classic": perf(XDP, f"{test} --size 1K --classic", "p50_us")}, at_most=at_most)

    without_tso = changed("ethtool -K eth0 tso off gso off", "ethtool -K eth0 tso on gso on")
    large_mtu = changed("ip link set eth0 mtu 3498", "ip link set eth0 mtu 1500")
    sends, pingpong = perf(XDP, "send", "ops_per_s", 1e6), perf(XDP, "pingpong", "mean_us")
    writes = perf("udp", "write --size 1M", "bytes_per_s", 1e9)
    plain = "--security none"
    return [
        Comparison("64 B fi_pingpong, af_xdp", "µs", latency(XDP), {each: latency(each) for each in PEERS},
                   at_most=round(1 / 1.4, 3)),
        Comparison("64 B ping-pong, af_xdp", "µs", pingpong, {"raw": perf(XDP, "raw-pingpong", "mean_us")}),
        Comparison("64 B tagged messages, udp", "M/s", perf("udp", "send", "ops_per_s", 1e6),
                   {each: rate(each) for each in PEERS}, at_least=20),
        Comparison("64 B tagged messages, af_xdp", "M/s", sends, {"UCX tcp": rate("UCX tcp")}),
        Comparison("the same at MTU 3498", "M/s", large_mtu(sends), {"net": large_mtu(rate("net"))}),
        Comparison("the provider's ping-pong, af_xdp", "µs", latency(XDP), {"native": pingpong}, at_most=1.15),
        Comparison("the provider's messages, af_xdp", "M/s", rate(XDP), {"native": sends}, at_least=0.85),
        rpc("rpc-get", 0.667),
        rpc("rpc-put", 1),
        Comparison("1 MiB writes, udp", "GB/s", writes, {"raw": perf("udp", "raw-send --size 1M", "bytes_per_s", 1e9)},
                   at_least=0.85),
        Comparison("the same", "GB/s", writes, {"udp;ofi_rxd": bandwidth("udp;ofi_rxd")}, at_least=5),
        Comparison("the same", "GB/s", writes, {each: bandwidth(each) for each in PEERS if "rxd" not in each}),
        Comparison("the same, TCP with TSO off", "GB/s", writes,
                   {each: without_tso(bandwidth(each)) for each in ("net", "UCX tcp")}),
        Comparison("no security: 64 B ping-pong, af_xdp", "µs", perf(XDP, "pingpong", "mean_us", 1, plain),
                   {"encrypted": pingpong}),
        Comparison("no security: 64 B tagged messages, af_xdp", "M/s", perf(XDP, "send", "ops_per_s", 1e6, plain),
                   {"encrypted": sends}),
        Comparison("no security: 1 MiB writes, udp", "GB/s", perf("udp", "write --size 1M", "bytes_per_s", 1e9, plain),
                   {"encrypted": writes}),
    ]
