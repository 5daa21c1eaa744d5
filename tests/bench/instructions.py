"""Instructions of the protocol engine, by callgrind. They hold still where a clock does not, so CI guards them."""
import pathlib
import re
import sys
import tempfile

from tests.namespaces import must

# For the client and the server, for each operation, or for each packet of `bulk-write`. With GCC 12 and IPsec-mb 1.3.
EXPECTED = {"pingpong": (3940, 3940), "send": (1010, 860), "write": (1110, 1130), "bulk-write": (3700, 3700)}
SLACK = 1.1


def count(build: pathlib.Path, work: str) -> list[int]:
    with tempfile.NamedTemporaryFile() as profile:
        operations, packets = must("valgrind", "--tool=callgrind", f"--callgrind-out-file={profile.name}",
                                   build / "tests/work_count", work, 300).split()
        table = must("callgrind_annotate", "--inclusive=yes", "--auto=no", "--threshold=100", profile.name)
    return [max(int(each.replace(",", "")) for each in re.findall(rf"(?m)^ *([\d,]+) .*::{side}_turn", table))
            // int(packets if work == "bulk-write" else operations) for side in ("client", "server")]


def report(build: pathlib.Path, other: pathlib.Path | None = None) -> dict[str, list[int]]:
    counts = {work: count(build, work) for work in EXPECTED}
    print(f"\n## Instructions\n\n| work | client | server | {'other' if other else 'expected'} |\n|---|---|---|---|")
    for work, (client, server) in counts.items():
        print(f"| {work} | {client} | {server} | {tuple(count(other, work)) if other else EXPECTED[work]} |")
    return counts


if __name__ == "__main__":
    if any(found > SLACK * expected for work, both in report(pathlib.Path(sys.argv[1])).items()
           for found, expected in zip(both, EXPECTED[work])):
        sys.exit(f"more than {SLACK} times what is expected; find out why with callgrind_annotate")
