"""Measures Tagwire beside its ceilings and its peers. It prints tables, and saves every run and the plots."""
import argparse
import json
import os
import pathlib
import sys
import tempfile
from typing import Any

from tests.bench import (clients, congestion, daemon, instructions, memif, memory, network, plots, storage, trees, veth,
                         volumes)
from tests.bench.contenders import Pair
from tests.bench.table import report
from tests.namespaces import Network, Switch

PARTS = ("storage", "volumes", "trees", "memif", "instructions", "veth", "daemon", "clients", "loss", "congestion",
         "plots")


def between_namespaces(build: pathlib.Path, parts: list[str], rounds: int, folder: pathlib.Path) -> dict[str, Any]:
    results: dict[str, Any] = {}
    with Network() as net:
        server = net.add("server", "198.18.0.2")
        direct = Pair(build, net.attach("client", "198.18.0.1", server, "eth0"), server)
        alone = net.add("alone")
        alone.bring_up("lo")
        switch = Switch(net, 1 + congestion.SENDERS)
        bridged = Pair(build, switch.hosts[1], switch.hosts[0])
        if "storage" in parts:
            results["storage"] = report("Storage reads and bulk data", storage.comparisons(direct, folder), rounds)
        if "volumes" in parts:
            results["volumes"] = report("Volumes", volumes.comparisons(direct, folder), rounds)
        if "trees" in parts:
            results["trees"] = report("A tree in the store", trees.comparisons(direct, folder), rounds)
            results["growth"] = report("For each of 500,000 files", trees.growth(direct, folder), 1)
        if "veth" in parts:
            results["veth"] = report("On a veth pair", veth.comparisons(direct), rounds)
        if "daemon" in parts:
            results["daemon"] = report("The daemon and the store", daemon.comparisons(build, alone, folder), rounds)
            results["memory"] = report("Memory", memory.comparisons(build, alone), 1)
        if "clients" in parts:
            results["clients"] = report("The daemon's clients", clients.comparisons(build, alone, folder), rounds)
        if "plots" in parts:
            results["sweeps"] = {**plots.by_size(direct, rounds), "goodput": plots.by_loss(bridged, switch, rounds)}
        if "loss" in parts:
            results["loss"] = report("Under loss", network.comparisons(bridged, switch), rounds)
        if "congestion" in parts:
            results["congestion"] = report("Congestion", congestion.comparisons(build, net, switch), rounds)
            results["bottleneck"] = congestion.bottleneck(build, switch)
            print(f"\nThrough a bottleneck: {results['bottleneck']}")
    return results


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("build", type=pathlib.Path, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    out = build.parent / "bench"
    out.mkdir(exist_ok=True)

    results: dict[str, Any] = {}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.environ["XDG_CONFIG_HOME"] = folder
        if "memif" in arguments.only:
            results["memif"] = report("On memif", memif.comparisons(build), arguments.rounds)
        if "instructions" in arguments.only:
            results["instructions"] = instructions.report(build)
        if os.geteuid() == 0:
            results.update(between_namespaces(build, arguments.only, arguments.rounds, pathlib.Path(folder)))
        else:
            print("\nThe other measurements need root, and are left out.")
    (out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    if "sweeps" in results:
        plots.draw(results["sweeps"], out / "performance.png")
    print(f"\nEvery run is in {out}.")
    return 0 if all(row["met"] for rows in results.values() if isinstance(rows, list) for row in rows) else 1


sys.exit(main())
