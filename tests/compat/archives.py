"""The fixtures: NAME.tar.gz is what a release wrote, and NAME.json is what it must be found to hold.

They are tar archives because git keeps no extended attributes, permissions or times. All their keys are throw-away.
"""
import decimal
import hashlib
import json
import os
import pathlib
import stat
import tarfile
from typing import Any

from tests.namespaces import must

FIXTURES = pathlib.Path(__file__).resolve().with_name("fixtures")
XATTR = "SCHILY.xattr."
Facts = dict[str, Any]


def expected(name: str) -> Facts:
    return dict(json.loads((FIXTURES / f"{name}.json").read_text()))


def unpack(name: str, destination: str | pathlib.Path) -> Facts:
    """Unpacks a fixture into a folder that must not exist yet, and returns what it is expected to hold."""
    # Without root, GNU tar cannot give a read-only file its attributes. `extractall` drops them, and rounds times.
    pathlib.Path(destination).mkdir(parents=True)
    with tarfile.open(FIXTURES / f"{name}.tar.gz") as archive:
        for member in archive:
            path = pathlib.Path(destination, member.name)
            if data := archive.extractfile(member):
                path.write_bytes(data.read())
            else:
                path.mkdir()
        # Backwards, so that a folder comes after what is in it.
        for member in reversed(archive.getmembers()):
            path = pathlib.Path(destination, member.name)
            for key, value in member.pax_headers.items():
                if key.startswith(XATTR):
                    os.setxattr(path, key.removeprefix(XATTR), value.encode(errors="surrogateescape"))
            time_ns = int(decimal.Decimal(member.pax_headers.get("mtime", member.mtime)) * 10**9)
            os.utime(path, ns=(time_ns, time_ns))
            path.chmod(member.mode)
    return expected(name)


def pack(name: str, folder: pathlib.Path, facts: Facts) -> None:
    """The folder may hold only files and folders."""
    must("tar", "--create", "--gzip", "--xattrs", "--xattrs-include=user.*", "--format=posix", "--sort=name",
         "--pax-option=delete=atime,delete=ctime", "--numeric-owner", "--owner=0", "--group=0",
         "--file", FIXTURES / f"{name}.tar.gz", "--directory", folder, *sorted(os.listdir(folder)))
    (FIXTURES / f"{name}.json").write_text(json.dumps(facts, indent=1, sort_keys=True) + "\n")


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
