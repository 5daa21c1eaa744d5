"""How the tests and benchmarks use a build from Python and Rust."""
import pathlib

SOURCE = pathlib.Path(__file__).parents[1]


def python_path(build: pathlib.Path) -> str:
    return f"PYTHONPATH={build}/apps/bindings/python"


def cargo(build: pathlib.Path) -> list[str]:
    """The words that run Debian's cargo, offline."""
    return ["env", "PATH=/usr/bin", f"LIBRARY_PATH={build}/engine", f"LD_LIBRARY_PATH={build}/engine",
            f"CARGO_TARGET_DIR={build.parent}/cargo", f"CARGO_HOME={build.parent}/cargo/home", "cargo", "--offline"]
