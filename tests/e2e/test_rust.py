"""The Rust crate's own tests, with Debian's toolchain, and what must agree with the C header."""
import contextlib
import json
import re

import pytest
from conftest import BUILD, SOURCE, VALGRIND, assert_put_works, started, succeeds

from tests.languages import cargo

CRATE = SOURCE / "apps/bindings/rust"
MANIFEST = ["--manifest-path", CRATE / "Cargo.toml"]
LIBRARY = ["env", f"LD_LIBRARY_PATH={BUILD}/engine"]


def built(*words):
    messages = map(json.loads, succeeds(*cargo(BUILD), *words, *MANIFEST, "--message-format=json").splitlines())
    program, = (each["executable"] for each in messages if each.get("executable"))
    return program


@pytest.mark.parametrize("attached", [False, True])
def test_its_tests_pass(daemon, monkeypatch, attached):
    with daemon() if attached else contextlib.nullcontext() as node:
        monkeypatch.setenv("TAGWIRE_LINK", node.link if attached else "udp:lo")
        assert "7 passed" in succeeds(*LIBRARY, built("test", "--no-run", "--test", "operations"))


def test_shared_memory_is_out_of_a_lost_daemons_reach(daemon):
    program = built("test", "--no-run", "--test", "operations")
    with daemon() as node, started(*LIBRARY, f"TAGWIRE_LINK={node.link}", program, "--ignored", "--nocapture",
                                   ready="kill it") as process:
        node.kill()
        assert process.wait(60) == 0


def test_no_freed_buffer_is_touched(monkeypatch):
    monkeypatch.setenv("TAGWIRE_LINK", "udp:lo")
    assert "1 passed" in succeeds(*LIBRARY, *VALGRIND, built("test", "--no-run", "--test", "operations"), "under_load")


def test_safe_code_cannot_use_or_lend_a_posted_buffer():
    assert "2 passed" in succeeds(*cargo(BUILD), "test", "--doc", *MANIFEST)


def test_the_put_works_with_the_one_in_c():
    rust, c = [*LIBRARY, built("build", "--example", "put")], [BUILD / "apps/put-c"]
    for server, client in ((rust, c), (c, rust)):
        assert_put_works(server, client)


def test_every_status_that_it_can_meet_has_a_name():
    header = set(re.findall(r"pub const (TW_\w+): tw_status_code", (CRATE / "src/sys.rs").read_text()))
    named = set(re.findall(r" = (TW_\w+),", (CRATE / "src/error.rs").read_text()))
    assert header - named == {"TW_OK", "TW_DAEMON_STOPPING", "TW_INTERRUPTED"}


def test_bindgen_sees_every_constant_of_the_header():
    header = (SOURCE / "engine/include/tagwire/tagwire.h").read_text()
    constants = {*re.findall(r"(?m)^#define (TW_\w+) ", header), *re.findall(r"(?m)^  (TW_\w+) = ", header)}
    seen = re.findall(r"pub const (TW_\w+)", succeeds(CRATE / "declare"))
    assert len(seen) > 100 and constants - set(seen) == {"TW_API"}
