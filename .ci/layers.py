"""Checks that each folder includes only the folders that docs/architecture.md allows it to."""
import pathlib
import re
import sys

# A folder of one of these lists may include itself and those before it. A file belongs to the longest name that fits.
ENGINE = [f"engine/{name}" for name in (
    "include", "base", "wire", "crypto", "transport", "ops", "protocol", "runtime", "ipc", "pollers", "monitor",
    "daemon", "backends", "backends/inline", "backends/queued", "api")]
PMD_GLUE = ["pmd_glue/ip", "pmd_glue",
            *(f"pmd_glue/{name}" for name in ("os", "net", "socket", "dpdk", "xdp", "drivers", "vhost"))]
LOWER = ["matching", "rma", "telemetry", *PMD_GLUE]
APPS = [f"apps/{name}" for name in ("service", "store", "store/server", "store/client", "volume",
                                    "volume/server", "volume/client", "daemon", "tool")]

ALLOWED: dict[str, list[str]] = {
    **{name: ENGINE[:index] + LOWER for index, name in enumerate(ENGINE)},
    **{name: PMD_GLUE[:index] for index, name in enumerate(PMD_GLUE)},
    "matching": [], "telemetry": ["pmd_glue/ip"], "rma": ["matching"],
    "engine/include": [],
    # The protocol does no I/O.
    **{name: ENGINE[:ENGINE.index(name)] + LOWER[:4] for name in ENGINE[2:7]},
    # What the daemon shares with its clients must not change with the engine.
    "engine/ipc": ["engine/include", "engine/base", "pmd_glue/os"],
    "apps/examples": ["engine/include"], "apps/bindings": ["engine/include"],
    "apps/libfabric": ["engine/include", *PMD_GLUE[:4]],
    "apps/service": ["engine/include", "pmd_glue/os"], "apps/store": ["engine/include", "apps/service"],
    **{name: ["engine/include", "apps/service", "apps/store", "pmd_glue/os", "telemetry"]
        for name in APPS[2:4]},
    "apps/volume": ["engine/include", "apps/service"],
    "apps/volume/server": ["engine/include", "apps/service", "apps/volume", "pmd_glue/os", "telemetry"],
    "apps/volume/client": ["engine/include", "apps/service", "apps/volume", "pmd_glue/os", "pmd_glue/vhost"],
    **{name: APPS[:index] + ENGINE + LOWER for index, name in enumerate(APPS) if index > 6},
}


def folder_of(path: str) -> str:
    return max((name for name in ALLOWED if path.startswith(name + "/")), key=len, default="")


def faults_in(path: pathlib.Path) -> list[str]:
    own, text, faults = folder_of(path.as_posix()), path.read_text(), []
    if not own:
        return [f"{path}: its folder has no place in .ci/layers.py"]
    for included in re.findall(r'^#include ["<](.*)[">]', text, re.MULTILINE):
        other = "engine/include" if included.startswith("tagwire/") else folder_of(included)
        if other not in ("", own, *ALLOWED[own]):
            faults.append(f"{path}: {own} may not include {included}")
        # It takes a lock and heap memory, which a polling core must not.
        if included == "engine/base/address_table.hpp" and own in ENGINE[2:7]:
            faults.append(f"{path}: the protocol may not use the process's address table")
        if included.startswith("rte_") and own not in PMD_GLUE[-4:]:
            faults.append(f"{path}: only {', '.join(PMD_GLUE[-4:])} may include {included}")
    return faults


def main() -> None:
    faults = []
    for top in ("matching", "rma", "telemetry", "pmd_glue", "engine", "apps", "tests"):
        for path in sorted(each for each in pathlib.Path(top).rglob("*") if re.fullmatch(r"\.[ch](pp)?", each.suffix)):
            faults += faults_in(path) if top != "tests" else []
            if not path.read_text().startswith(("//", "/*")):
                faults.append(f"{path}: it needs an opening line that says its job")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
