"""Test networks of namespaces and veth pairs, for the end-to-end tests and the benchmarks. They need root."""
import contextlib
import json
import os
import subprocess
from collections.abc import Iterator
from typing import Any

from tests.daemons import eventually


def must(*words: object) -> str:
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=120)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(result.args)}: {result.stderr.strip()}")
    return result.stdout


@contextlib.contextmanager
def started(*words: object, ready: str, stream: str = "stdout") -> Iterator["subprocess.Popen[str]"]:
    """Runs a program for the length of the block, from when it has printed `ready`."""
    pipe: dict[str, Any] = {stream: subprocess.PIPE}
    with subprocess.Popen(list(map(str, words)), text=True, **pipe) as process:
        try:
            if not any(ready in line for line in getattr(process, stream)):
                raise RuntimeError(f"{words} did not start")
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            finally:
                process.kill()


class Namespace:
    def __init__(self, name: str, address: str = "") -> None:
        self.name = f"tagwire-{os.getpid()}-{name}"
        self.address = address
        self.enter = ["ip", "netns", "exec", self.name]

    def ip(self, *words: object) -> str:
        return must("ip", "-n", self.name, *words)

    def run(self, *words: object) -> str:
        return must(*self.enter, *words)

    def bring_up(self, interface: str, address: str = "") -> None:
        if ":" in address:
            self.ip("address", "add", f"{address}/64", "dev", interface, "nodad")
        elif address:
            self.ip("address", "add", f"{address}/24", "dev", interface)
        # A kernel without IPv6 refuses this, and is quiet anyway.
        with contextlib.suppress(RuntimeError):
            self.ip("link", "set", interface, "addrgenmode", "none")
        self.ip("link", "set", interface, "up")

    def await_carrier(self, interface: str) -> None:
        """The kernel may report a new carrier a second late."""
        eventually(lambda: "state UP" in self.ip("link", "show", interface), f"{interface} has a carrier")

    def add_container_bridge(self) -> None:
        """A docker0 with a carrier, and with the address that it has on every host."""
        self.ip("link", "add", "docker0", "type", "bridge")
        self.ip("link", "add", "container0", "master", "docker0", "type", "veth", "peer", "name", "container1")
        self.bring_up("container0")
        self.bring_up("container1")
        self.bring_up("docker0", "172.17.0.1")
        self.await_carrier("docker0")

    def limit(self, interface: str, megabits: int, queue_bytes: int) -> None:
        self.run("tc", "qdisc", "replace", "dev", interface, "root", "tbf", "rate", f"{megabits}mbit", "burst", 16000,
                 "limit", queue_bytes)

    def sent(self, interface: str = "eth0") -> dict[str, int]:
        return dict(json.loads(self.ip("-s", "-j", "link", "show", interface))[0]["stats64"]["tx"])


def connect(one: Namespace, other: Namespace, *options: object, names: tuple[str, str] = ("eth0", "eth0"),
            addresses: tuple[str, str] | None = None) -> None:
    """Joins them with a veth pair, by default on their own addresses. Returns once both ends have a carrier."""
    one.ip("link", "add", names[0], *options, "type", "veth", "peer", "name", names[1], *options, "netns", other.name)
    for host, name, address in zip((one, other), names, addresses or (one.address, other.address)):
        host.bring_up(name, address)
    for host, name in zip((one, other), names):
        host.await_carrier(name)


class Network(contextlib.ExitStack):
    """Deletes its namespaces when it is left."""

    def add(self, name: str, address: str = "") -> Namespace:
        namespace = Namespace(name, address)
        must("ip", "netns", "add", namespace.name)
        self.callback(must, "ip", "netns", "delete", namespace.name)
        return namespace

    def attach(self, name: str, address: str, other: Namespace, port: str) -> Namespace:
        """A new host, whose eth0 leads to a new `port` of the other."""
        host = self.add(name, address)
        connect(host, other, names=("eth0", port))
        return host


class Switch:
    """A bridge that can lose packets, or be slow. Its hosts send no packet larger than a wire would carry."""

    def __init__(self, network: Network, hosts: int) -> None:
        self.inside = network.add("switch")
        self.inside.ip("link", "add", "bridge0", "type", "bridge")
        self.inside.bring_up("bridge0")
        self.hosts = [network.attach(f"host{index}", f"198.18.0.{index + 1}", self.inside, f"port{index}")
                      for index in range(hosts)]
        for index, host in enumerate(self.hosts):
            self.inside.ip("link", "set", f"port{index}", "master", "bridge0")
            host.ip("link", "set", "eth0", "gso_max_segs", 1)

    def drop(self, condition: str) -> None:
        """Drops the UDP packets that meet this nftables condition, and no others."""
        chains = "".join(f"chain port{index} {{ type filter hook ingress device port{index} priority 0; "
                         f"ip protocol udp {condition} drop; }}; " for index in range(len(self.hosts)))
        self.inside.run("nft", f"flush ruleset; table netdev faults {{ {chains} }}")

    def lose(self, percent: int) -> None:
        self.drop(f"numgen random mod 100 < {percent}")

    def limit(self, port: int, megabits: int, queue_bytes: int) -> None:
        self.inside.limit(f"port{port}", megabits, queue_bytes)

    def queue_counts(self, port: int) -> tuple[int, int, int]:
        """The bytes and packets that a limited port has sent, and the packets that it has dropped."""
        queue = json.loads(self.inside.run("tc", "-s", "-j", "qdisc", "show", "dev", f"port{port}"))[0]
        return queue["bytes"], queue["packets"], queue["drops"]


class Rails:
    """A client and a server with two NICs each. Each rail is a network of its own, with a switch of its own."""

    def __init__(self, network: Network, name: str = "") -> None:
        self.inside = network.add(f"{name}rails")
        self.client, self.server = self.hosts = [network.add(f"{name}{role}", f"198.18.0.{number}")
                                                 for number, role in enumerate(("near", "far"), 1)]
        for rail in range(2):
            self.inside.ip("link", "add", f"bridge{rail}", "type", "bridge")
            self.inside.bring_up(f"bridge{rail}")
            for number, host in enumerate(self.hosts, 1):
                port = f"port{rail}{number}"
                connect(host, self.inside, names=(f"eth{rail}", port), addresses=(f"198.18.{rail}.{number}", ""))
                self.inside.ip("link", "set", port, "master", f"bridge{rail}")
                host.ip("link", "set", f"eth{rail}", "gso_max_segs", 1)
                host.bring_up("lo")

    def silence(self, rail: int, silent: bool = True) -> None:
        """The hosts keep their carriers."""
        self.inside.ip("link", "set", f"bridge{rail}", "down" if silent else "up")

    def limit(self, rail: int, megabits: int) -> None:
        for number in (1, 2):
            self.inside.limit(f"port{rail}{number}", megabits, megabits * 625)


class EqualLinks:
    """A client and a server behind two routers, which spread flows over four links by a hash of their ports."""

    def __init__(self, network: Network, megabits: int) -> None:
        self.hosts = [network.add(f"end{side}", f"198.18.{side}.1") for side in range(2)]
        self.routers = [network.add(f"router{side}") for side in range(2)]
        for link in range(4):
            connect(self.routers[0], self.routers[1], names=(f"link{link}",) * 2,
                    addresses=(f"198.19.{link}.1", f"198.19.{link}.2"))
        for side, (host, router) in enumerate(zip(self.hosts, self.routers)):
            connect(host, router, addresses=(host.address, f"198.18.{side}.2"))
            host.ip("link", "set", "eth0", "gso_max_segs", 1)
            host.ip("route", "add", "default", "via", f"198.18.{side}.2")
            router.run("sysctl", "net.ipv4.ip_forward=1", "net.ipv4.fib_multipath_hash_policy=1")
            router.ip("route", "add", "default",
                      *(word for link in range(4) for word in ("nexthop", "via", f"198.19.{link}.{2 - side}")))
            for link in range(4):
                router.limit(f"link{link}", megabits, megabits * 625)

    def lose(self, percent: int) -> None:
        """On one of the links, towards the server."""
        self.routers[1].run("nft", "flush ruleset; table netdev faults { chain lossy { type filter hook ingress device "
                            f"link0 priority 0; meta protocol ip numgen random mod 100 < {percent} drop; }}; }}")
