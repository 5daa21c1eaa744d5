"""Compiles programs against one version's headers, and runs programs on one version's library."""
import contextlib
import pathlib
import re
import tempfile
from collections.abc import Iterator

from tests.compat.releases import SOURCE, Version
from tests.namespaces import must

EVERY_CALL = SOURCE / "tests/compat/every_call.cpp"
# The tool's options for a link on the loopback.
UDP = ["--link", "udp", "--address", "127.0.0.1", "--mtu", "1500"]


def compiled(source: pathlib.Path, version: Version, output: pathlib.Path, *flags: object) -> pathlib.Path:
    """Built with that version's headers and library. It has no RUNPATH, so run it with `on_library`."""
    compiler = ["gcc", "-std=gnu11"] if source.suffix == ".c" else ["g++", "-std=c++20"]
    must(*compiler, *version.includes, source, "-o", output, *flags, f"-L{version.library.parent}", "-ltagwire")
    return output


@contextlib.contextmanager
def on_library(version: Version) -> Iterator[list[str]]:
    """The words to put before a program. Afterwards, the loader's log must show that library and no other."""
    with tempfile.TemporaryDirectory() as logs:
        yield ["env", f"LD_LIBRARY_PATH={version.library.parent}", "LD_BIND_NOW=1", "LD_DEBUG=libs",
               f"LD_DEBUG_OUTPUT={logs}/loader"]
        loaded = {pathlib.Path(path).resolve() for log in pathlib.Path(logs).iterdir()
                  for path in re.findall(r"calling init: (.*/libtagwire\.so.*)", log.read_text())}
    if loaded != {version.library.resolve()}:
        raise AssertionError(f"the program loaded {loaded or 'no libtagwire'}, and not {version.library}")
