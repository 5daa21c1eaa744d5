"""Debian's Open MPI on the provider, across two hosts with two ranks each."""
import contextlib
import os
import pathlib
import re
import signal
import time

import pytest
from conftest import BUILD, RESTARTS, daemons_on, in_background, restart_often, run, succeeds

from tests.namespaces import connect

PROGRAM = BUILD / "tests/mpi_program"
PROVIDER = "--mca mtl ofi --mca mtl_ofi_provider_include tagwire".split()


@pytest.fixture
def cluster(network):
    """Two hosts. Each has loopback, an older docker0 with the same address as the other's, and both IP families."""
    hosts = [network.add(f"node{number}", f"198.18.0.{number}") for number in (1, 2)]
    for host in hosts:
        host.bring_up("lo")
        host.add_container_bridge()
    connect(*hosts)
    for number, host in enumerate(hosts, 1):
        host.bring_up("eth0", f"fd00::{number}")
    return hosts


def mpirun(hosts, links, *words, options="--mca pml cm --mca btl self"):
    """The words that start a job. In place of ssh, a script enters the second host."""
    agent = pathlib.Path("agent").absolute()
    agent.write_text(f"""#!/bin/sh
while [ "$1" != {hosts[1].address} ]; do shift; done; shift
TAGWIRE_LINK={links[1]} exec {" ".join(hosts[1].enter)} unshare --uts sh -c "hostname second; $*"
""")
    agent.chmod(0o700)
    launcher = [f"OMPI_MCA_plm_rsh_agent={agent}", "OMPI_MCA_oob_tcp_if_include=eth0",
                f"PRTE_MCA_plm_ssh_agent={agent}", "PRTE_MCA_prte_if_include=eth0"]
    return [*hosts[0].enter, "env", *launcher, f"TAGWIRE_LINK={links[0]}", f"FI_PROVIDER_PATH={BUILD}/apps/libfabric",
            "timeout", 100 + 3 * RESTARTS, "mpirun", "--allow-run-as-root", "--bind-to", "none", "--mca",
            "mpi_yield_when_idle", 1, "--host", f"localhost:2,{hosts[1].address}:2", "-np", 4, *PROVIDER,
            *options.split(), PROGRAM, *words]


@pytest.mark.parametrize("link", ["udp", "af_packet:eth0", "daemon"])
def test_point_to_point_and_collective_calls_work(daemon, cluster, link):
    with contextlib.ExitStack() as stack:
        links = [link] * 2 if link != "daemon" else [
            stack.enter_context(daemon(f"node{index}", host, link="af_packet:eth0")).link
            for index, host in enumerate(cluster)]
        assert succeeds(*mpirun(cluster, links, "messages")).count("passed") == 4


@pytest.mark.parametrize("link", ["udp:eth0", "af_packet:eth0", "af_xdp:eth0"])
def test_a_job_outlasts_restarts_of_both_daemons(daemon, cluster, link):
    with daemons_on(daemon, cluster, link) as nodes, \
            in_background(*mpirun(cluster, [each.link for each in nodes], "until-told")) as job:
        def await_round():
            assert job.stdout.readline() == "round\n"
        try:
            restart_often(nodes, await_round)
        finally:
            pathlib.Path("enough").touch()
        output, errors = job.communicate(timeout=60)
    assert (job.returncode, output.count("passed")) == (0, 4), errors


def test_one_sided_operations_work(cluster):
    """Debian 12 has Open MPI 4, and Debian 13 has Open MPI 5."""
    if re.search(r"Open MPI\) 4", succeeds("mpirun", "--version")):
        options = "--mca pml cm --mca osc pt2pt --mca btl self"
    else:
        # With `pml cm` alone, it never starts the part that carries one-sided operations.
        options = "--mca pml ^ucx --mca osc rdma --mca btl self,ofi"
    assert succeeds(*mpirun(cluster, ["udp"] * 2, "window", options=options)).count("passed") == 4


def test_a_job_outlasts_a_rank_that_is_stopped_for_longer_than_a_dead_one_gets(cluster):
    with in_background(*mpirun(cluster, ["udp"] * 2, "stop")) as job:
        stopped = int(job.stdout.readline())
        time.sleep(13)
        os.kill(stopped, signal.SIGCONT)
        output, errors = job.communicate(timeout=60)
    assert (job.returncode, output.count("passed")) == (0, 4), errors


def test_the_peer_timeout_ends_that_wait_with_an_error_and_not_a_crash(cluster, monkeypatch):
    monkeypatch.setenv("FI_TAGWIRE_PEER_TIMEOUT", "2")
    with in_background(*mpirun(cluster, ["udp"] * 2, "stop")) as job:
        output, errors = job.communicate(timeout=60)
    assert job.returncode == 3 and "MPI error" in output and "Segmentation" not in errors, output + errors


def test_hosts_that_each_made_their_own_key_are_told_so(cluster, folder):
    words = mpirun(cluster, ["udp", f"udp XDG_CONFIG_HOME={folder}/other"], "messages")
    result = run(*words)
    lines = re.findall(r"(?m)^tagwire: 198\.18\.0\.(\d):\d+: .*different cluster key.* is (\S+)\)$", result.stderr)
    assert result.returncode not in (0, 124) and 1 <= len(lines) <= 4, result.stderr
    assert set(lines) <= {("2", f"{folder}/.config/tagwire/cluster.key"), ("1", f"{folder}/other/tagwire/cluster.key")}


def test_an_unexpected_message_of_eight_bytes_takes_less_than_256(cluster):
    taken = int(succeeds(*mpirun(cluster, ["udp"] * 2, "unexpected")).split("bytes each: ")[1].split()[0])
    assert 8 <= taken < 256


def test_a_firewall_needs_only_the_port_range(cluster, monkeypatch):
    for host in cluster:
        host.run("nft", "table inet wall { chain in { type filter hook input priority 0; "
                        "iifname eth0 udp dport != 20000-20001 drop; }; }")
    monkeypatch.setenv("FI_TAGWIRE_PORTS", "20000-20001")
    assert succeeds(*mpirun(cluster, ["udp"] * 2, "messages")).count("passed") == 4
