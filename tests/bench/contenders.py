"""Runs each program that is measured, with one process on each of two CPUs."""
import contextlib
import json
import os
import pathlib
import subprocess
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tests.namespaces import Namespace, must, started

Result = TypeVar("Result")
LIBFABRIC_PEERS = ("net", "tcp;ofi_rxm", "udp;ofi_rxd")
PEERS = (*LIBFABRIC_PEERS, "UCX tcp")
SECONDS = 0.4


def pinned(index: int) -> list[str]:
    return ["taskset", "-c", str(sorted(os.sched_getaffinity(0))[index])]


def on_memif(build: pathlib.Path, words: str) -> Any:
    return json.loads(must(build / "apps/tagwire", "perf", *words.split(), "--seconds", SECONDS, "--json"))


def retried(run: Callable[[], Result]) -> Result:
    """`udp;ofi_rxd` sometimes never ends."""
    for _ in range(3):
        with contextlib.suppress(RuntimeError):
            return run()
    return run()


class Pair:
    """A client and a server in their namespaces. A contender is one of PEERS, or a link for Tagwire's provider."""

    def __init__(self, build: pathlib.Path, client: Namespace, server: Namespace, spread: str = "") -> None:
        self.build, self.client, self.server, self.spread = build, client, server, spread
        self.on_client = [*client.enter, *pinned(0)]
        self.on_server = [*server.enter, *pinned(-1)]

    def perf(self, link: str, words: str, shared: Sequence[str] = ()) -> Any:
        command = [self.build / "apps/tagwire", "perf", "--link", link, *shared]
        extent = [] if "--count" in words or "--seconds" in words else ["--seconds", SECONDS]
        with started(*self.on_server, *command, "--listen", self.server.address, ready="listening"):
            return json.loads(must(*self.on_client, *command, "--connect", self.server.address, *words.split(),
                                   *extent, "--json"))

    def provider_of(self, contender: str) -> tuple[list[str], str]:
        if contender in LIBFABRIC_PEERS:
            return ["timeout", "20"], contender
        return ["timeout", "20", "env", f"FI_PROVIDER_PATH={self.build}/apps/libfabric",
                f"TAGWIRE_LINK={contender}"], "tagwire"

    def by_tcp_rendezvous(self, *words: object) -> str:
        with subprocess.Popen([*self.on_server, *map(str, words)], stdout=subprocess.DEVNULL) as server:
            while server.poll() is None and not self.server.run("ss", "-Hlt"):
                time.sleep(0.01)
            return must(*self.on_client, *words, self.server.address)

    def ucx(self, test: str, size: int, count: int) -> list[float]:
        table = self.by_tcp_rendezvous("timeout", 20, "env", "UCX_TLS=tcp", "UCX_NET_DEVICES=eth0", "ucx_perftest",
                                       "-t", test, "-s", size, "-n", count, "-w", count // 10, "-f", "-v")
        return [float(each) for each in table.splitlines()[-1].split(",")]

    def latency_us(self, contender: str, size: int = 64, count: int = 0) -> float:
        """The mean half round trip."""
        count = count or max(100, 30000 * 2048 // (2048 + size))
        if contender == "UCX tcp":
            return self.ucx("tag_lat", size, count)[3]
        enter, provider = self.provider_of(contender)
        names, values = retried(lambda: self.by_tcp_rendezvous(
            *enter, "fi_pingpong", "-p", provider, "-e", "rdm", "-m", "tagged", "-S", size, "-I", count)
        ).splitlines()[-2:]
        return float(values.split()[names.split().index("usec/xfer")])

    def messages_per_s(self, contender: str, size: int = 64) -> float:
        if contender == "UCX tcp":
            return self.ucx("tag_bw", size, max(400, 60000 * 8192 // (8192 + size)))[-1]
        enter, provider = self.provider_of(contender)
        words = [*enter, self.build / "tests/fabric_stream", provider]

        def run() -> float:
            with started(*self.on_server, *words, self.server.address, size, SECONDS, ready="listening"):
                return float(must(*self.on_client, *words, self.client.address, size, SECONDS, self.server.address))
        return retried(run)
