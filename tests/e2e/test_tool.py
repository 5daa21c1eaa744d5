"""The tool and the example as a user runs them, on memif."""
import filecmp
import os
import random
import subprocess

import pytest
from conftest import BUILD, SOURCE, TAGWIRE, assert_one_line, report_of, run, started

TESTS = "pingpong send tagged-write tagged-read rpc-put rpc-get raw-pingpong raw-send".split()


def test_demo_passes_without_privileges_on_one_screen(unprivileged):
    result = run(*unprivileged, "demo", "--out", "copy")
    assert (result.returncode, result.stderr) == (0, "")
    assert len(result.stdout.splitlines()) <= 24
    assert result.stdout.count("refused (no_target)") == 2
    assert filecmp.cmp("copy", TAGWIRE, shallow=False)


@pytest.mark.parametrize("size", [0, 1, 1 << 30])
def test_demo_returns_the_file(size):
    with open("a file ü", "wb") as file:
        for offset in range(0, size, 1 << 20):
            file.write(random.Random(offset).randbytes(min(size, 1 << 20)))
    report = report_of(run(TAGWIRE, "demo", "a file ü", "--out", "copy", "--json"))
    assert (report["bytes"], report["packets_per_write"], report["packets_per_read"]) == (size, 1, 2)
    assert filecmp.cmp("copy", "a file ü", shallow=False)


def test_demo_passes_on_one_cpu_and_leaves_no_file(folder):
    cpu = min(os.sched_getaffinity(0))
    result = run("taskset", "-c", cpu, TAGWIRE, "demo", "--json", env={**os.environ, "TMPDIR": str(folder)})
    assert report_of(result)["passed"]
    assert os.listdir(folder) == []


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("options", ["--size 0", "--size 100001 --depth 3 --mtu 9000"])
def test_perf_verifies_every_test(test, options):
    report = report_of(run(TAGWIRE, "perf", test, *options.split(), "--count", 300, "--verify", "--json"))
    assert (report["ops"], report["errors"]) == (300, 0)
    assert {"ops_per_s", "bytes_per_s", "mean_us", "packets_per_op"} <= report.keys()
    assert 0 < report["p50_us"] <= report["p99_us"] <= report["p999_us"]


@pytest.mark.parametrize("test", ["send", "write"])
def test_perf_waits_for_room_when_operations_complete_before_they_have_gone(test):
    report = report_of(run(TAGWIRE, "perf", test, *"--level reusable --size 1K --count 100000 --json".split()))
    assert (report["ops"], report["errors"]) == (100000, 0)


def test_server_outlives_killed_clients_and_stops_cleanly(folder):
    link = ["--link", "memif:link"]
    client = [TAGWIRE, "perf", "tagged-write", *link, "--connect", "127.0.0.1", "--size", "1M"]
    with started(TAGWIRE, "perf", *link, "--listen", "127.0.0.1", ready="listening") as server:
        assert report_of(run(*client, "--count", 5, "--json"))["ops"] == 5
        assert "0 errors" in server.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            subprocess.run([*client, "--seconds", "60"], timeout=2)
        assert report_of(run(*client, "--count", 5, "--json"))["ops"] == 5
    assert server.returncode == 0
    assert os.listdir(folder) == [".config"]
    assert (folder / ".config/tagwire/cluster.key").stat().st_mode & 0o777 == 0o600


def test_wrong_key_is_named():
    assert run(TAGWIRE, "keygen", "other.key").returncode == 0
    perf = [TAGWIRE, "perf", "--link", "memif:link"]
    with started(*perf, "--listen", "127.0.0.1", ready="listening"):
        result = run(*perf, "send", "--connect", "127.0.0.1", "--key-file", "other.key")
    assert_one_line(result, 1, "127.0.0.1:14791", "different cluster key")


def test_missing_privilege_is_named(unprivileged):
    result = run(*unprivileged, "perf", "--listen", "127.0.0.1", "--link", "af_packet:lo")
    assert_one_line(result, 1, "af_packet:lo", "CAP_NET_RAW")


def test_a_key_file_that_cannot_be_read_or_made_gets_the_true_cause(unprivileged, folder, monkeypatch):
    ping = [*unprivileged, "ping", "127.0.0.1", "--link", "udp"]
    assert run(TAGWIRE, "keygen", "closed.key").returncode == 0
    (folder / "closed.key").chmod(0o200)
    result = run(*ping, "--key-file", "closed.key")
    assert_one_line(result, 2, f"belongs to user {os.geteuid()}", "mode 0200", "chmod")
    assert "keygen" not in result.stderr
    (folder / "home").mkdir(mode=0o555)
    monkeypatch.setenv("HOME", str(folder / "home"))
    assert_one_line(run(*ping), 1, "cannot make the folder", "Permission denied", "--key-file")


@pytest.mark.parametrize("words, status, phrase", [
    ("", 2, "no command"),
    ("perf send --frobnicate", 2, "--frobnicate"),
    ("perf sned", 2, "no test 'sned'"),
    ("perf send --size lots", 2, "--size"),
    ("perf send --size=-1", 2, "--size"),
    ("perf send --count 0", 2, "--count"),
    ("perf tagged-read --depth 1025", 2, "--depth to 1024"),
    ("perf tagged-write --level reusable", 2, "outrun"),
    ("perf send --seconds nan", 2, "--seconds"),
    ("perf send --mtu 20000", 2, "--mtu"),
    ("perf send --key-file missing", 2, "missing"),
    ("perf send --connect 127.0.0.1:x --link memif:link", 2, "port"),
    ("perf send --connect 127.0.0.1 --link rdma:0", 2, "no such link"),
    ("perf send --connect 127.0.0.1 --link af_packet:nonesuch0", 1, "no such interface"),
    ("perf send --connect 127.0.0.1 --link memif:no/folder", 1, "cannot make a socket"),
    ("perf --listen 127.0.0.1 --link vdev:net_nonesuch", 1, "could not create"),
    ("perf send --connect 127.0.0.9 --link memif:link", 1, "nothing answered"),
    ("perf send --connect 127.0.0.1 --link memif:link", 1, "nothing answered"),
    ("demo \x1b[2Jmissing", 1, "\\x1b[2Jmissing"),
    ("demo .", 1, "not a regular file"),
    ("demo --out /dev/full", 1, "No space"),
    ("keygen .", 1, "exists"),
    ("ping 127.0.0.1 --link memif:link", 1, "nothing answered"),
    ("ping 127.0.0.1 --link memif:link --size 1500", 2, "one packet"),
    ("top --link udp", 2, "daemon"),
    ("top --interval nan", 2, "--interval"),
    ("capture --link daemon:missing", 1, "no daemon answers"),
    ("check --link rdma:0", 2, "no such link"),
    ("check --config missing --mtu 9000", 2, "excludes"),
    ("shell --file missing", 2, "missing"),
    ("perf --listen 127.0.0.1 --link memif:link --metrics :x", 2, "port"),
])
def test_a_mistake_gives_one_line_with_cause_and_cure(words, status, phrase):
    assert_one_line(run(TAGWIRE, *words.split()), status, phrase)


def test_the_example_runs_and_the_readme_shows_it():
    with subprocess.Popen([BUILD / "apps/put", "server"], stdout=subprocess.PIPE, text=True) as server:
        assert run(BUILD / "apps/put", "client").returncode == 0
        assert server.stdout.read() == "server got: hello, tagged RMA\n"
    source = (SOURCE / "apps/examples/put.cpp").read_text()
    assert len(source.splitlines()) < 80
    assert source in (SOURCE / "README.md").read_text()
