"""The fixtures: NAME.tar.gz is what a release wrote, and NAME.json is what it must be found to hold.

They are tar archives because git keeps no extended attributes, permissions or times. All their keys are throw-away.
"""
import hashlib
import json
import os
import pathlib
import stat
import subprocess
from typing import Any

FIXTURES = pathlib.Path(__file__).resolve().with_name("fixtures")
Facts = dict[str, Any]


def expected(name: str) -> Facts:
    return dict(json.loads((FIXTURES / f"{name}.json").read_text()))


def unpack(name: str, destination: str | pathlib.Path) -> Facts:
    """Unpacks a fixture into a folder that must not exist yet, and returns what it is expected to hold."""
    pathlib.Path(destination).mkdir(parents=True)
    _tar("--extract", "--preserve-permissions", "--no-same-owner", "--warning=no-timestamp",
         "--file", FIXTURES / f"{name}.tar.gz", "--directory", destination)
    return expected(name)


def pack(name: str, folder: pathlib.Path, facts: Facts) -> None:
    _tar("--create", "--format=posix", "--pax-option=delete=atime,delete=ctime", "--sort=name", "--numeric-owner",
         "--owner=0", "--group=0", "--file", FIXTURES / f"{name}.tar.gz", "--directory", folder,
         *sorted(os.listdir(folder)))
    (FIXTURES / f"{name}.json").write_text(json.dumps(facts, indent=1, sort_keys=True) + "\n")


def _tar(*words: object) -> None:
    result = subprocess.run(["tar", "--gzip", "--xattrs", "--xattrs-include=user.*", *map(str, words)],
                            capture_output=True, timeout=120)
    # An attribute that cannot be set is only a warning to tar.
    if result.returncode != 0 or result.stderr:
        raise RuntimeError(result.stderr.decode(errors="replace"))


def contents(data: bytes) -> Facts:
    return {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def describe(path: pathlib.Path) -> Facts:
    """The kind, permissions, time and contents of a file, folder or symbolic link. A link's contents are its target."""
    status = path.lstat()
    facts = {"mode": stat.filemode(status.st_mode), "mtime_ns": status.st_mtime_ns}
    if path.is_symlink():
        return facts | contents(os.readlink(bytes(path)))
    return facts if path.is_dir() else facts | contents(path.read_bytes())


def describe_tree(top: pathlib.Path) -> dict[str, Facts]:
    """Of all that is below a folder, by relative name."""
    return {str(path.relative_to(top)): describe(path) for path in top.rglob("*")}
