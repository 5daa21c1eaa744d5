"""The same programs in Rust and Python, beside C."""
import functools
import pathlib
import sys

from tests.bench.contenders import Pair
from tests.bench.table import Comparison, Measure
from tests.languages import SOURCE, cargo, python_path
from tests.namespaces import must, started


def comparisons(pair: Pair, folder: pathlib.Path) -> list[Comparison]:
    build = pair.build
    rust: list[object] = [f"LD_LIBRARY_PATH={build}/engine", build.parent / "cargo/release/language_peer"]
    python: list[object] = [python_path(build), sys.executable, "-B", SOURCE / "tests/bench/language_peer.py"]
    programs: dict[str, list[object]] = {
        "C": [build / "tests/language_peer"], "Rust": rust, "Rust's futures": ["FUTURES=1", *rust],
        "Python": python, "Python's asyncio": ["FUTURES=1", *python]}

    @functools.cache
    def build_rust() -> None:
        must(*cargo(build), "build", "--release", "--manifest-path", SOURCE / "tests/bindings/Cargo.toml")

    def seconds(language: str, link: str, test: str, count: int) -> float:
        build_rust()

        def on(address: str) -> list[object]:
            return ["env", f"TAGWIRE_LINK={link}", f"ADDRESS={address}", *programs[language], test, count]
        with started(*pair.on_server, *on(pair.server.address), ready="listening"):
            return float(must(*pair.on_client, *on(pair.client.address), pair.server.address).split()[-1])

    def rate(language: str, link: str) -> Measure:
        return lambda: 2**20 / seconds(language, link, "bulk", 500) / 1e9

    def latency(language: str, link: str) -> Measure:
        return lambda: seconds(language, link, "pingpong", 10_000 if "Python" in language else 40_000) / 2 * 1e6

    rows = []
    for name, link in (("udp", "udp"), ("memif", f"memif:{folder}/languages.sock")):
        for language in list(programs)[1:]:
            rows += [Comparison(f"1 MiB puts from {language}, {name}", "GB/s", rate(language, link),
                                {"C": rate("C", link)}, at_least=0.95),
                     Comparison(f"64 B ping-pong from {language}, {name}", "µs", latency(language, link),
                                {"C": latency("C", link)}, at_most=1.1 if "Rust" in language else float("inf"))]
    return rows
