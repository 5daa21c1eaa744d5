"""The engine through a slow port, beside TCP, and over a long path."""
import contextlib
import json
import pathlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from tests.bench.table import Comparison, Measure
from tests.namespaces import Namespace, Network, Switch, started

MEGABITS = 400
SENDERS = 8
TCP_FLOW = pathlib.Path(__file__).with_name("tcp_flow.py")


@contextlib.contextmanager
def tagwire_flow(tool: pathlib.Path, sender: Namespace, server: Namespace, port: int,
                 seconds: float) -> Iterator[None]:
    """Each flow has a server of its own, since a server takes one client at a time."""
    address = f"{server.address}:{port}"
    words = ["tagged-write", "--size", "256K", "--depth", "128", "--seconds", str(seconds), "--json"]
    with started(*server.enter, tool, "perf", "--link", "udp", "--listen", address, ready="listening"), \
            subprocess.Popen([*sender.enter, tool, "perf", "--link", "udp", "--connect", address, *words],
                             stdout=subprocess.PIPE) as client:
        yield
        if client.poll() is not None:
            raise RuntimeError(f"a flow ended too soon: {json.loads(client.communicate()[0] or b'null')}")
        client.terminate()


@contextlib.contextmanager
def tcp_flow(sender: Namespace, server: Namespace, seconds: float, port: int = 15999) -> Iterator[None]:
    words = [sys.executable, TCP_FLOW, server.address, port]
    with started(*server.enter, *words, ready="listening"), started(*sender.enter, *words, seconds, ready="sending"):
        yield


def rates(senders: list[Namespace], start_up: float, seconds: float) -> list[float]:
    """What each puts on its link, in bits per second. Less than 1% of that is dropped or sent again."""
    time.sleep(start_up)
    before = [(time.monotonic(), each.sent()["bytes"]) for each in senders]
    time.sleep(seconds)
    return [8 * (each.sent()["bytes"] - size) / (time.monotonic() - start)
            for each, (start, size) in zip(senders, before)]


def beside_cubic(tool: pathlib.Path, switch: Switch, queue_ms: int) -> Measure:
    def run() -> float:
        switch.limit(0, MEGABITS, MEGABITS * 125 * queue_ms)
        server, first, second = switch.hosts[:3]
        # A longer queue has longer round trips, and CUBIC's cycle takes seconds.
        start_up, seconds = 1 + queue_ms / 10, 3 + queue_ms / 3
        with tcp_flow(second, server, 100), tagwire_flow(tool, first, server, 15000, 100):
            own, other = rates([first, second], start_up, seconds)
        return own / (own + other)
    return run


def from_the_start(tool: pathlib.Path, switch: Switch, megabits: int, queue_ms: int, cubic_first: bool) -> Measure:
    """The lowest, over three times 5 s, of Tagwire's rate over that of a second CUBIC flow in its place."""
    server, first, second = switch.hosts[:3]

    def rates_of(contender: contextlib.AbstractContextManager[None]) -> list[float]:
        flows = [tcp_flow(second, server, 100), contender][::1 if cubic_first else -1]
        with flows[0]:
            time.sleep(3)
            with flows[1]:
                return [rates([first], start_up, 5)[0] for start_up in (3, 0, 0)]

    def run() -> float:
        switch.limit(0, megabits, megabits * 125 * queue_ms)
        own = rates_of(tagwire_flow(tool, first, server, 15000, 100))
        time.sleep(1)
        return min(ours / cubics for ours, cubics in zip(own, rates_of(tcp_flow(first, server, 100, 15997))))
    return run


def over_a_long_path(build: pathlib.Path, network: Network, milliseconds: int, jitter_us: int) -> Comparison:
    middle = network.add(f"middle{jitter_us}")
    network.enter_context(started(*middle.enter, build / "tests/delay_line", "near", "far", milliseconds // 2,
                                  jitter_us, ready="ready"))
    sender, server = network.add(f"near{jitter_us}", "198.18.1.1"), network.add(f"far{jitter_us}", "198.18.1.2")
    for tap, host in (("near", sender), ("far", server)):
        middle.ip("link", "set", tap, "netns", host.name, "name", "eth0")
        host.bring_up("eth0", host.address)

    def rate(flow: contextlib.AbstractContextManager[None]) -> float:
        with flow:
            return rates([sender], 2, 5)[0] / 1e9

    return Comparison(f"one flow over {milliseconds} ms, with {jitter_us} µs of jitter", "Gb/s",
                      lambda: rate(tagwire_flow(build / "apps/tagwire", sender, server, 15000, 100)),
                      {"TCP": lambda: rate(tcp_flow(sender, server, 100))}, at_least=0.8)


def comparisons(build: pathlib.Path, network: Network, switch: Switch) -> list[Comparison]:
    tool = build / "apps/tagwire"
    switch.lose(0)
    return [*(Comparison(f"beside CUBIC, with a queue of {queue_ms} ms", "share", beside_cubic(tool, switch, queue_ms),
                         at_least=0.25, at_most=0.667) for queue_ms in (1, 5, 20, 50)),
            *(Comparison(f"{'after' if cubic_first else 'before'} CUBIC, at {megabits} Mb/s and {queue_ms} ms",
                         "of CUBIC's", from_the_start(tool, switch, megabits, queue_ms, cubic_first), at_least=0.5)
              for megabits, queue_ms in ((400, 1), (400, 50), (100, 200), (20, 500)) for cubic_first in (True, False)),
            *(over_a_long_path(build, network, 20, jitter_us) for jitter_us in (0, 1000))]


def bottleneck(build: pathlib.Path, switch: Switch) -> dict[str, float]:
    switch.limit(0, MEGABITS, 1 << 20)
    server, *senders = switch.hosts
    with contextlib.ExitStack() as stack:
        for index, host in enumerate(senders):
            stack.enter_context(tagwire_flow(build / "apps/tagwire", host, server, 15000 + index, 100))
        time.sleep(2)
        start, before = time.monotonic(), switch.queue_counts(0)
        each = rates(senders, 0, 6)
        seconds, after = time.monotonic() - start, switch.queue_counts(0)
    size, sent, dropped = (late - early for early, late in zip(before, after))
    return {"busy": size * 8 / seconds / (MEGABITS * 1e6), "dropped": dropped / sent,
            "fairness": statistics.fmean(each) ** 2 / statistics.fmean(rate * rate for rate in each)}
