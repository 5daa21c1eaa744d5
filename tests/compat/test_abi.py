"""The symbols of libtagwire.so, and the types that they take and return."""
import pathlib
import re

from tests.e2e.conftest import run, succeeds


def symbols(file, which):
    """Each symbol's type letter and its demangled name, without its version."""
    return re.findall(r"(?m)^\w* +(\w) ([^@\n]+)", succeeds("nm", "--dynamic", "--demangle", which, file))


def functions_of(version):
    return {name for letter, name in symbols(version.library, "--defined-only") if letter == "T"}


def test_both_libraries_have_debug_info(release, today):
    """Without it abidiff compares only names, and passes whatever happens to the structs."""
    assert ".debug_info" in succeeds("readelf", "--sections", "--wide", release.library)
    # Today's has it for some files only, so each function is looked for.
    mangled = re.findall(r"<function-decl [^>]*elf-symbol-id='([^@']+)", succeeds("abidw", today.library))
    described = set(succeeds("c++filt", "--no-verbose", input="\n".join(mangled)).splitlines())
    assert functions_of(release) - described == set(), "compile the files that define these with -g"


def test_no_symbol_is_removed_or_changed(release, today):
    # --exported-interfaces-only would be quicker, but with it libabigail 2.2 sees no function that LTO compiled.
    result = run("abidiff", "--no-default-suppression", "--fail-no-debug-info", "--no-added-syms", "--suppressions",
                 pathlib.Path(__file__).with_name("opaque.abignore"), release.library, today.library)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_call_uses_each_function_that_a_program_can(release, old_program):
    unused = functions_of(release) - {name for _, name in symbols(old_program, "--undefined-only")}
    assert {name for name in unused if "tagwire::host::" not in name} == set()
