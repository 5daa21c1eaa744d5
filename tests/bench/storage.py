"""Storage reads against TLS and plain TCP, and bulk data against what a socket or a core can do at most."""
import pathlib

from tests.bench.contenders import SECONDS, Pair, on_memif
from tests.bench.table import Comparison, Measure
from tests.namespaces import must, started

SIZES = {"4 KiB": 4 << 10, "1 MiB": 1 << 20}
UDP_OVERHEAD = 28


def comparisons(pair: Pair, folder: pathlib.Path) -> list[Comparison]:
    pem = folder / "tls.pem"
    must("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=bench", "-keyout", pem, "-out", pem)
    peer, ceilings = pair.build / "tests/tcp_peer", pair.build / "tests/ceilings"

    def reads(name: str, depth: int, unit: str, of_limit: float, of_tls: float) -> list[Comparison]:
        size = SIZES[name]
        scale = size / 1e9 if unit == "GB/s" else 1e-3
        address = pair.server.address

        def over_tcp(kind: str) -> Measure:
            def run() -> float:
                with started(*pair.on_server, peer, kind, "serve", address, pem, ready="listening"):
                    return scale * float(must(*pair.on_client, peer, kind, "get", address, size, depth, SECONDS))
            return run

        def limit() -> float:
            with started(*pair.on_server, ceilings, "serve", address, size, ready="listening"):
                return scale * float(must(*pair.on_client, ceilings, "get", address, size, depth)) / size

        def own() -> float:
            return scale * float(pair.perf("udp", f"rpc-get --size {size} --depth {depth} {pair.spread}")["ops_per_s"])

        title = f"{name} reads at depth {depth}, udp"
        return [Comparison(title, unit, own, {"the socket's limit": limit}, at_least=of_limit),
                Comparison(f"{title}, beside TCP", unit, own, {"TLS": over_tcp("tls")}, at_least=of_tls,
                           others={"plain TCP": over_tcp("plain")})]

    def socket_limit() -> float:
        words = [pair.server.address, 1500 - UDP_OVERHEAD]
        with started(*pair.on_server, ceilings, "receive", *words, ready="listening") as receiver:
            must(*pair.on_client, ceilings, "send", *words)
            return float(receiver.communicate()[0]) / 1e9

    def memif(words: str) -> Measure:
        return lambda: float(on_memif(pair.build, words)["bytes_per_s"]) / 1e9

    def on_udp(words: str) -> Measure:
        return lambda: float(pair.perf("udp", words)["bytes_per_s"]) / 1e9

    def core(mtu: int, at_least: float) -> Comparison:
        return Comparison(f"1 MiB writes, memif, MTU {mtu}", "GB/s",
                          memif(f"write --size 1M --mtu {mtu} {pair.spread}"),
                          {"a core's limit": lambda: float(must(ceilings, "core", mtu - UDP_OVERHEAD)) / 1e9},
                          at_least=at_least)

    return [
        *reads("4 KiB", 1, "k/s", 0.75, 1.4),
        *reads("4 KiB", 32, "k/s", 0.75, 1.7),
        *reads("1 MiB", 4, "GB/s", 0.85, 1.7),
        Comparison("1 MiB writes, udp", "GB/s", on_udp(f"write --size 1M {pair.spread}"),
                   {"the socket's limit": socket_limit}, at_least=0.9),
        core(1500, 0.7),
        core(9000, 0.85),
        Comparison("4 KiB tagged reads, memif, MTU 9000", "GB/s", memif("tagged-read --size 4K --depth 64 --mtu 9000"),
                   {"1 MiB writes": memif("write --size 1M --mtu 9000")}, at_least=0.75),
    ]
