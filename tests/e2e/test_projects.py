"""Users' projects in CMake, Python and cargo, outside the checkout. Each moves a file between two hosts."""
import os
import pathlib
import shutil
import sys

import pytest
from conftest import BUILD, OVERLAY_SYSTEM, PACKAGING, SOURCE, run, started, succeeds

PROJECT = SOURCE / "tests/bindings"
INSTALL = OVERLAY_SYSTEM + """
dpkg -i tagwire_*.deb
echo installed
exec sleep 600
"""


def with_cmake(enter, *options):
    shutil.copytree(PROJECT, "cmake")
    succeeds(*enter, "cmake", "-S", "cmake", "-B", "cmake/build", "-G", "Ninja", *options)
    succeeds(*enter, "cmake", "--build", "cmake/build")
    return ["cmake/build/move_file"]


def with_cargo(enter, dependency):
    succeeds(*enter, "cargo", "new", "--vcs", "none", "mover")
    shutil.copy(PROJECT / "move_file.rs", "mover/src/main.rs")
    with open("mover/Cargo.toml", "a") as manifest:
        print(f"tagwire = {{ {dependency} }}", file=manifest)
    succeeds(*enter, "cargo", "build", "--manifest-path", "mover/Cargo.toml")
    return ["mover/target/debug/mover"]


def each_moves_a_file(hosts, enter, *programs):
    """Each offers the file to the next, so each of them takes one too."""
    (client, server), data = hosts, os.urandom(3_000_001)
    pathlib.Path("file").write_bytes(data)
    for sender, receiver in zip(programs, programs[1:] + programs[:1]):
        with started(*enter, *server.enter, *receiver, "copy", ready="listening") as taker:
            succeeds(*enter, *client.enter, *sender, "file", server.address)
            assert taker.wait(60) == 0 and pathlib.Path("copy").read_bytes() == data
        os.unlink("copy")


@pytest.fixture(autouse=True)
def debians_tools(monkeypatch):
    monkeypatch.setenv("PATH", "/usr/sbin:/usr/bin")
    monkeypatch.delenv("CARGO_HOME", raising=False)


def test_from_the_installed_package(hosts, folder):
    succeeds(PACKAGING / "make-deb", BUILD, folder)
    with started("unshare", "--mount", "bash", "-ec", INSTALL, ready="installed") as system:
        enter = ["nsenter", "--mount", f"--target={system.pid}", f"--wdns={folder}"]
        each_moves_a_file(hosts, enter, with_cmake(enter), ["cmake/build/by_pkg_config"],
                          [sys.executable, shutil.copy(PROJECT / "move_file.py", folder)],
                          with_cargo(enter, 'path = "/usr/share/tagwire/rust"'))


def test_from_a_clone(hosts, folder):
    """The library is that of this build, where a user would build the clone."""
    shutil.copytree(SOURCE, "origin", ignore=shutil.ignore_patterns(".git", "build", "target"))
    succeeds("sh", "-ec", "cd origin; git init; git add .; git -c user.name=test -c user.email=test commit -m all")
    enter, url = ["env", f"LIBRARY_PATH={BUILD}/engine", f"LD_LIBRARY_PATH={BUILD}/engine"], f"file://{folder}/origin"
    succeeds(*enter, sys.executable, "-m", "pip", "wheel", "--no-index", "--no-build-isolation",
             f"git+{url}#subdirectory=apps/bindings/python")
    succeeds(sys.executable, "-m", "pip", "install", "--no-index", "--target", "packages", *folder.glob("*.whl"))
    assert {"py.typed", "_core.pyi"} < set(os.listdir("packages/tagwire"))
    each_moves_a_file(hosts, enter, with_cmake([], f"-Dtagwire_DIR={BUILD}/apps/bindings/cmake"),
                      ["env", "PYTHONPATH=packages", sys.executable, shutil.copy(PROJECT / "move_file.py", folder)],
                      with_cargo(enter, f'git = "{url}"'))


def test_a_staged_install_works_where_it_is(hosts, folder):
    succeeds("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", folder / "stage")
    each_moves_a_file(hosts, [], with_cmake([], f"-DCMAKE_PREFIX_PATH={folder}/stage/usr"))
    for name, place in (("tagwire", "libfabric"), ("sockets", "tagwire/sockets")):
        path = f"FI_PROVIDER_PATH=@{folder}/stage/usr/lib/x86_64-linux-gnu/{place}"
        assert "fabric: tagwire" in hosts[0].run("env", path, "fi_info", "-p", name)


def test_the_cpp_header_names_the_standard_that_it_needs():
    result = run("g++", "-std=c++17", "-fsyntax-only", "-Wfatal-errors", "-I", SOURCE / "engine/include",
                 SOURCE / "apps/examples/put.cpp")
    assert result.returncode != 0 and "compile with -std=c++20" in result.stderr
