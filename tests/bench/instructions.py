"""Instructions of the protocol engine, by callgrind. They hold still where a clock does not, so CI guards them."""
import pathlib
import sys
import tempfile

from tests.namespaces import must

# For the client and the server, with GCC 12. They are for each operation, and leave out the cipher. Those of
# `bulk-write` are for each packet, and leave out the copy too.
EXPECTED = {"pingpong": (3510, 3510), "send": (735, 670), "write": (850, 900), "bulk-write": (153, 150)}
TARGETS = {"pingpong": 1800, "send": 450, "bulk-write": 150}
SLACK = 1.1


def count(build: pathlib.Path, work: str, side: str) -> int:
    with tempfile.NamedTemporaryFile("r") as profile:
        operations, packets = must("valgrind", "--tool=callgrind", f"--callgrind-out-file={profile.name}",
                                   f"--toggle-collect=*::{side}_turn()", "--compress-strings=no",
                                   build / "tests/work_count", work, 300).split()
        lines = profile.read().splitlines()
    names = {"ob": "", "fn": ""}
    total = 0
    for before, line in zip(["", *lines], lines):
        key, _, value = line.partition("=")
        if key in names:
            names[key] = value
        # The line after `calls=` has the cost of that call.
        elif line[:1] in tuple("0123456789+-*") and not before.startswith("calls="):
            left_out = "IPSec_MB" in names["ob"] or (work == "bulk-write" and "memcpy" in names["fn"])
            total += 0 if left_out else int([*line.split(), "0"][1])
    return total // int(packets if work == "bulk-write" else operations)


def both_sides(build: pathlib.Path, work: str) -> tuple[int, int]:
    return count(build, work, "client"), count(build, work, "server")


def report(build: pathlib.Path, other: pathlib.Path | None = None) -> dict[str, tuple[int, int]]:
    counts = {work: both_sides(build, work) for work in EXPECTED}
    print(f"\n## Instructions\n\n| work | client | server | {'other' if other else 'expected'} | target |\n"
          "|---|---|---|---|---|")
    for work, (client, server) in counts.items():
        target = f"≤ {TARGETS[work]}{' **missed**' * (max(client, server) > TARGETS[work])}" if work in TARGETS else ""
        print(f"| {work} | {client} | {server} | {both_sides(other, work) if other else EXPECTED[work]} | {target} |")
    return counts


if __name__ == "__main__":
    if not all(expected / 2 < found <= SLACK * expected for work, both in report(pathlib.Path(sys.argv[1])).items()
               for found, expected in zip(both, EXPECTED[work])):
        sys.exit(f"not between half and {SLACK} times what is expected; find out why with callgrind_annotate")
