"""tidy.py BUILD CACHE: runs clang-tidy once on each file of a build, but not on what it has passed before.

A pass is an empty file in CACHE, named by a hash of the tool, the settings, the command and all the text it reads.
"""
import concurrent.futures
import hashlib
import json
import os
import pathlib
import shlex
import shutil
import subprocess
import sys

TIDY = "clang-tidy-19"
ROOT = pathlib.Path(__file__).resolve().parents[1]
BUILD, CACHE = map(pathlib.Path, sys.argv[1:])
GCC_ONLY = {"-ffat-lto-objects", "-mstringop-strategy=libcall"}


def output_of(*words: str) -> bytes:
    return subprocess.run(words, cwd=BUILD, check=True, capture_output=True).stdout


def settings() -> bytes:
    """What all the files share: the tool, this script, and each .clang-tidy."""
    files = [pathlib.Path(shutil.which(TIDY) or TIDY), pathlib.Path(__file__)]
    configs = [path for path in sorted(ROOT.rglob(".clang-tidy")) if path.relative_to(ROOT).parts[0] != "build"]
    version = output_of(TIDY, "--version").split(b"Host CPU")[0]
    return version + b"".join(map(pathlib.Path.read_bytes, files + configs)) + str(configs).encode()


def passes(file: str, command: str, shared: bytes) -> bool:
    # The command starts with .ci/compiler and the compiler. Meson puts the names of the outputs last, from -MD on.
    words = shlex.split(command)
    flags = [word for word in words[2:words.index("-MD")] if word not in GCC_ONLY]
    clang = "clang-19" if file.endswith(".c") else "clang++-19"
    # This pastes the headers in, and keeps the comments, macros and layout.
    text = subprocess.run([clang, *flags, "-D__clang_analyzer__", "-E", "-frewrite-includes", file], cwd=BUILD,
                          capture_output=True)
    key = (shared + shlex.join(flags).encode() + text.stdout).replace(bytes(ROOT), b"")
    stamp = CACHE / hashlib.sha256(key).hexdigest()
    if text.returncode == 0 and stamp.exists():
        return True
    tidy = [TIDY, "--quiet", file, "--", *flags, "-Werror", "-fno-caret-diagnostics"]
    if subprocess.run(tidy, cwd=BUILD).returncode != 0:
        return False
    # A file that was edited while the tool ran has not been checked as it was hashed.
    if subprocess.run(text.args, cwd=BUILD, capture_output=True).stdout == text.stdout:
        stamp.touch()
    return True


def main() -> int:
    CACHE.mkdir(parents=True, exist_ok=True)
    commands = {each["file"]: each["command"] for each in json.loads((BUILD / "compile_commands.json").read_text())}
    shared = settings()
    # Backwards, so that the tests, which take longest, start first.
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda file: passes(file, commands[file], shared), sorted(commands, reverse=True)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
