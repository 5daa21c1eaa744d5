"""What a server needs: a restart of the daemon, and threads behind one address."""
import concurrent.futures
import json
import pathlib
import time

from tests.bench.table import Comparison, Measure
from tests.daemons import Daemon
from tests.namespaces import Namespace, must, started


def comparisons(build: pathlib.Path, client: Namespace, server: Namespace, folder: pathlib.Path) -> list[Comparison]:
    def longest_pause(link: str) -> Measure:
        def run() -> float:
            perf = [build / "apps/tagwire", "perf", "--link"]
            with Daemon(build, folder, "near", client.enter, link=link) as near, \
                    Daemon(build, folder, "far", server.enter, link=link) as far, \
                    started(*perf, far.link, "--listen", "0.0.0.0", ready="listening"), \
                    concurrent.futures.ThreadPoolExecutor(1) as thread:
                report = thread.submit(must, *perf, near.link, "--connect", server.address, "rpc-get", "--size", "4K",
                                       "--seconds", 6, "--json")
                for each in (near, far) * 3:
                    time.sleep(0.4)
                    each.restart()
                return float(json.loads(report.result())["max_us"]) / 1000
        return run

    def requests(threads: int) -> Measure:
        def run() -> float:
            with started(*server.enter, build / "tests/busy_server", threads, ready="listening"):
                return float(client.run(build / "tests/busy_server", server.address, 3))
        return run

    return [Comparison("requests of 20 µs each, on two threads", "a second", requests(2), {"one": requests(1)},
                       at_least=1.6),
            Comparison("the longest request through six restarts, on udp", "ms", longest_pause("udp"), at_most=250),
            *(Comparison(f"the same on {link}", "ms", longest_pause(f"{link}:eth0"))
              for link in ("af_packet", "af_xdp"))]
