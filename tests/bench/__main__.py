"""Measures Tagwire beside its ceilings and peers, or beside another commit. It prints tables, and saves every run."""
import argparse
import contextlib
import dataclasses
import json
import os
import pathlib
import re
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from tests.bench import (clients, congestion, daemon, instructions, languages, memif, memory, network, paths, plots,
                         servers, storage, trees, veth, volumes)
from tests.bench.contenders import Pair
from tests.bench.table import Comparison, report, report_gains
from tests.namespaces import Network, Switch

WITHOUT_ROOT = ("memif", "instructions")
AGAINST_A_COMMIT = (*WITHOUT_ROOT, "storage", "volumes", "trees", "veth", "daemon", "clients", "loss")
PARTS = (*AGAINST_A_COMMIT, "growth", "congestion", "paths", "servers", "languages", "plots")


@dataclasses.dataclass
class Run:
    builds: list[pathlib.Path]  # this tree's, and perhaps another commit's
    parts: list[str]
    rounds: int
    rows: str
    folder: pathlib.Path
    results: dict[str, Any] = dataclasses.field(default_factory=dict)

    def table(self, part: str, title: str, make: Callable[[pathlib.Path, pathlib.Path], list[Comparison]],
              rounds: int = 0) -> None:
        """`make` gets a build and an empty folder."""
        if part not in self.parts:
            return
        own, *other = ([row for row in make(build, pathlib.Path(tempfile.mkdtemp(dir=self.folder)))
                        if re.search(self.rows, row.name)] for build in self.builds)
        rounds = rounds or self.rounds
        self.results[title] = report_gains(title, own, other[0], rounds) if other else report(title, own, rounds)


def between_namespaces(run: Run, net: Network) -> None:
    server = net.add("server", "198.18.0.2")
    client = net.attach("client", "198.18.0.1", server, "eth0")
    alone = net.add("alone")
    alone.bring_up("lo")
    switch = Switch(net, 1 + congestion.SENDERS)

    def direct(build: pathlib.Path) -> Pair:
        # The peers and the ceilings walk through this much. Two commits need not, and an old one cannot.
        return Pair(build, client, server, spread="--spread 4M" if len(run.builds) == 1 else "")

    def bridged(build: pathlib.Path) -> Pair:
        return Pair(build, switch.hosts[1], switch.hosts[0])

    run.table("storage", "Storage reads and bulk data", lambda build, at: storage.comparisons(direct(build), at))
    run.table("volumes", "Volumes", lambda build, at: volumes.comparisons(direct(build), at))
    run.table("trees", "A tree in the store", lambda build, at: trees.comparisons(direct(build), at))
    run.table("veth", "On a veth pair", lambda build, _: veth.comparisons(direct(build)))
    run.table("daemon", "The daemon and the store", lambda build, at: daemon.comparisons(build, alone, at))
    run.table("daemon", "Memory", lambda build, _: memory.comparisons(build, alone), rounds=1)
    run.table("clients", "The daemon's clients", lambda build, at: clients.comparisons(build, alone, at))
    run.table("servers", "Servers", lambda build, at: servers.comparisons(build, client, server, at))
    run.table("languages", "Rust and Python", lambda build, at: languages.comparisons(direct(build), at))
    own = run.builds[0]
    if "plots" in run.parts:
        run.results["sweeps"] = {**plots.by_size(direct(own), run.rounds),
                                 "goodput": plots.by_loss(bridged(own), switch, run.rounds)}
    run.table("loss", "Under loss", lambda build, _: network.comparisons(bridged(build), switch))
    run.table("congestion", "Congestion", lambda build, _: congestion.comparisons(build, net, switch))
    if "congestion" in run.parts:
        run.results["bottleneck"] = congestion.bottleneck(own, switch)
        print(f"\nThrough a bottleneck: {run.results['bottleneck']}")
    run.table("paths", "Several paths", lambda build, _: paths.comparisons(build, net))
    # It is last, since its files keep the disk busy for long.
    run.table("growth", "For each of 500,000 files", lambda build, at: trees.growth(direct(build), at), rounds=1)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("build", type=pathlib.Path, help=argparse.SUPPRESS)
    parser.add_argument("--against", type=pathlib.Path, metavar="COMMIT", help="run its programs and ours in turn")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=PARTS)
    parser.add_argument("--rows", default="", metavar="REGEX", help="only the rows whose names match")
    arguments = parser.parse_args()
    builds = [each.resolve() for each in (arguments.build, arguments.against) if each]
    possible = AGAINST_A_COMMIT if arguments.against else PARTS
    if not set(arguments.only or ()) <= set(possible):
        parser.error(f"--against is for {', '.join(possible)}")
    out = builds[0].parent / "bench"
    out.mkdir(exist_ok=True)

    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))
        os.environ["XDG_CONFIG_HOME"] = os.environ["XDG_STATE_HOME"] = folder
        run = Run(builds, arguments.only or list(possible), arguments.rounds, arguments.rows, pathlib.Path(folder))
        run.table("memif", "On memif", lambda build, _: memif.comparisons(build))
        if "instructions" in run.parts:
            run.results["instructions"] = instructions.report(*builds)
        if os.geteuid() == 0:
            between_namespaces(run, stack.enter_context(Network()))
        elif set(run.parts) - set(WITHOUT_ROOT):
            print("\nThe other measurements need root, and are left out.")
        (out / "results.json").write_text(json.dumps(run.results, indent=1) + "\n")
        if "sweeps" in run.results:
            plots.draw(run.results["sweeps"], out / "performance.png")
        print(f"\nEvery run is in {out}.", flush=True)
    return 0 if all(row["met"] for rows in run.results.values() if isinstance(rows, list) for row in rows) else 1


sys.exit(main())
