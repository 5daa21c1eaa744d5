"""Regions, atomics and the persistent level, through `perf` on memif."""
import pathlib

import pytest
from conftest import BUILD, TAGWIRE, assert_one_line, report_of, run


def perf(words, *before):
    return run(*before, TAGWIRE, "perf", *words.split(), "--verify", "--json")


@pytest.mark.parametrize("level", ["received", "persistent"])
@pytest.mark.parametrize("test",
                         ["write", "read", "atomic", "tagged-write", "tagged-read", "rpc-put", "rpc-get",
                          "rpc-put --classic", "rpc-get --classic"])
def test_each_is_verified_at_each_level(test, level):
    report = report_of(perf(f"{test} --level {level} --size 70001 --depth 4 --count 60"))
    assert (report["ops"], report["errors"], report["level"]) == (60, 0, level)


@pytest.mark.parametrize("test", ["rpc-put", "rpc-get"])
@pytest.mark.alone
def test_a_bulk_rpc_is_one_server_operation_where_the_classic_form_has_two(test):
    tagged, classic = (report_of(perf(f"{test} {form} --size 1K --count 2000")) for form in ("", "--classic"))
    assert (tagged["server_ops_per_op"], classic["server_ops_per_op"]) == (1, 2)
    # The slack is for probes while the other process is off its core.
    assert 0.7 < classic["packets_per_op"] - tagged["packets_per_op"] < 1.3


@pytest.mark.alone
def test_a_durable_write_is_one_request():
    report = report_of(run(TAGWIRE, "perf",
                           *"write --level persistent --size 1K --depth 1 --count 300 --json".split()))
    assert 1 <= report["packets_per_op"] < 1.3


def without_msync():
    pathlib.Path("switch").write_text("mapping")
    return ["env", f"LD_PRELOAD={BUILD}/tests/libfailing_flush.so", "TAGWIRE_FAIL_FLUSH=switch"]


def test_the_cache_line_path_runs():
    """With msync failing, only flushes of cache lines can succeed."""
    assert report_of(perf("write --level persistent --count 50", *without_msync(),
                          "PMEM2_FORCE_GRANULARITY=CACHE_LINE"))["ops"] == 50


def test_a_failed_flush_is_an_error():
    assert_one_line(perf("write --level persistent --count 1", *without_msync()), 1, "make the data durable")


@pytest.mark.parametrize("words, status, phrase", [
    ("write --level persistent --dir /dev/shm", 1, "a power cut empties"),
    ("write --level persistent --dir nonesuch", 1, "--dir"),
    ("send --level persistent", 2, "no level persistent"),
    ("write --classic", 2, "--classic"),
])
def test_what_cannot_be_given_is_refused(words, status, phrase):
    assert_one_line(perf(words), status, phrase)
