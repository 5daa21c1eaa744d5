"""`tagwired` and its clients, each in its own process."""
import contextlib
import ctypes
import json
import os
import pathlib
import random
import re
import shutil
import signal
import socket

import pytest
from conftest import (NOBODY, PROBE, TAGWIRE, TAGWIRED, assert_one_line, in_background, perf_on, report_of,
                      run, serving, started, succeeds, verified, with_own_run_folder)

from tests.daemons import eventually

TESTS = "pingpong send tagged-write tagged-read write read atomic rpc-put rpc-get".split()


@pytest.mark.parametrize("link, client_cores, server_cores",
                         [("af_packet:eth0", 1, 3), ("af_xdp:eth0", 2, 1), ("udp", 3, 2)])
def test_perf_and_store_run_between_daemons_with_unequal_cores(daemon, hosts, folder, link, client_cores,
                                                               server_cores):
    client, server = hosts
    (folder / "file").write_bytes(random.randbytes(3_000_000))
    with daemon("near", client, link=link, cores=[-1] * client_cores) as near, \
            daemon("far", server, link=link, cores=[-1] * server_cores) as far:
        # The servers take one core after another, and stay on them.
        with serving(server, link=far.link), \
                started(TAGWIRE, "store", "serve", "objects", "--link", far.link, "--listen", "0.0.0.0:2000",
                        ready="listening"), \
                started(TAGWIRE, "perf", "--link", far.link, "--listen", "0.0.0.0:2001", ready="listening"):
            for test in TESTS:
                report = verified(client, server, test, "--size", 70001, "--count", 20, link=near.link)
                assert (report["ops"], report["link"]) == (20, near.link)
            verified(client, server, "write", "--level", "persistent", "--count", 20, link=near.link)
            succeeds(*perf_on(client, near.link), "send", "--count", 9, "--connect", f"{server.address}:2001")
            at = ["--link", near.link, "--connect", f"{server.address}:2000"]
            succeeds(TAGWIRE, "store", "put", "file", "name", *at)
            succeeds(TAGWIRE, "store", "get", "name", "back", *at)
    assert (folder / "back").read_bytes() == (folder / "file").read_bytes()


def test_with_no_link_given_the_daemon_is_used_if_it_answers(daemon, alone_host):
    enter = with_own_run_folder(alone_host)
    node = daemon(socket=None)
    node.words = [*enter, *node.words]
    words = [*enter, TAGWIRE, "perf", "--connect", "127.0.0.1", "send", "--count", 1, "--json"]
    with serving(alone_host, link="udp"):
        assert report_of(run(*words))["link"] == "udp"
        assert_one_line(run(*words, "--link", "daemon"), 1, "no daemon answers", "start tagwired")
        with node:
            assert report_of(run(*words))["link"] == "daemon:/run/tagwire/tagwired.sock"
            assert_one_line(run(*words, "--security", "none"), 2, "conflicts")
            assert_one_line(run(*enter, TAGWIRE, "perf", "--connect", "127.0.0.1", "raw-send"), 2, "raw test")


def test_a_stopped_client_has_its_shared_targets_served(daemon, alone_host):
    with daemon(host=alone_host) as node:
        succeeds(*alone_host.enter, PROBE, "stopped", node.link)


def test_ten_thousand_clients_leave_nothing_behind(daemon, alone_host):
    with daemon(host=alone_host) as node:
        process = pathlib.Path(f"/proc/{node.process.pid}")

        def holdings():
            ports = len(alone_host.run("ss", "-Huan").splitlines())
            return len(os.listdir(process / "fd")), (process / "maps").read_text().count("memfd:"), ports

        at_start = holdings()
        succeeds(PROBE, "churn", node.link, 200)
        eventually(lambda: holdings() == at_start, "the first clients' holdings return")
        warm = node.kib("VmRSS")
        with in_background(PROBE, "churn", node.link, 4900) as other:
            succeeds(PROBE, "churn", node.link, 4900)
            assert other.wait(120) == 0
        eventually(lambda: holdings() == at_start, "descriptors, mappings and ports return")
        assert node.kib("VmRSS") < warm + 2048
        assert "warning" not in node.log()


@pytest.mark.parametrize("link", ["af_xdp:eth0", "af_packet:eth0"])
def test_it_can_be_killed_and_restarted_and_its_clients_come_back(daemon, hosts, link):
    client, server = hosts
    node = daemon(host=server, link=link)
    with in_background(PROBE, "outlive", node.link, 5) as waiter, contextlib.ExitStack() as stack:
        for run_number in range(5):
            with node:
                if run_number == 0:
                    listener = stack.enter_context(serving(server, link=node.link))
                else:
                    assert any("the daemon is back" in line for line in listener.stdout)
                assert waiter.stdout.readline() == "waiting\n"
                verified(client, server, "pingpong", "--count", 5, link="udp")
                node.kill()
                assert waiter.stdout.readline() == "daemon_lost\n"
        assert waiter.wait(20) == 0
    assert listener.returncode == 0


def test_a_second_daemon_on_the_socket_is_refused_and_harms_nothing(daemon):
    with daemon() as node:
        assert_one_line(run(*node.words), 1, "another daemon")
        succeeds(PROBE, "churn", node.link, 2)


@pytest.mark.alone
def test_no_tool_costs_a_loaded_daemon_any_traffic(daemon, hosts):
    client, server = hosts
    with daemon(host=server, link="af_xdp:eth0") as node, serving(server, link=node.link), \
            in_background(*perf_on(client), "--connect", server.address, "tagged-write", "--size", "8K",
                          "--depth", 16, "--seconds", 6, "--verify", "--json") as load:
        at = ["--link", node.link, "--connect", f"{server.address}:2000"]
        for command in re.findall(r"^  (\w+) ", succeeds(TAGWIRE, "--help"), re.MULTILINE):
            succeeds(*server.enter, TAGWIRE, command, "--help")
        for words in (["--help"], ["--version"], ["--config", "node.toml", "--check"]):
            succeeds(*server.enter, TAGWIRED, *words)
        assert run(*node.words).returncode == 1
        assert_one_line(run(*perf_on(server, "af_xdp:eth0"), "--listen", "0.0.0.0:9"), 1, "another Tagwire")
        succeeds(*server.enter, TAGWIRE, "keygen", "new")
        succeeds(*server.enter, TAGWIRE, "demo", "new")
        with started(TAGWIRE, "store", "serve", "objects", "--link", node.link, "--listen", "0.0.0.0:2000",
                     ready="listening"):
            for words in (["put", "new", "a"], ["get", "a", "b"], ["ls"], ["rm", "a"]):
                succeeds(TAGWIRE, "store", *words, *at)
        for words in (["check", server.address], ["ping", server.address, "--count", 1],
                      ["top", "--count", 1, "--interval", 0.1], ["capture", "--count", 1000, "--decrypt"]):
            succeeds(TAGWIRE, *words, "--link", node.link)
        succeeds(TAGWIRE, "shell", "--link", node.link, input="show port xstats\nshow peers\nshow targets")
        succeeds(*server.enter, TAGWIRE, "check", "--config", "node.toml")
        node.process.send_signal(signal.SIGHUP)
        node.await_log("reloaded")
        assert load.poll() is None, "the load has lasted"
        report = json.loads(load.communicate(timeout=60)[0])
        assert (report["errors"], report["packets_lost"]) == (0, 0)


def test_a_permitted_group_attaches_and_another_user_is_told_why_not(daemon, alone_host, folder):
    folder.chmod(0o755)
    tool = [shutil.copy(TAGWIRE, folder), "perf", "send", "--count", 1, "--connect", "127.0.0.1"]
    member = ["setpriv", "--reuid=65534", "--regid=65534", "--groups=4242", "--inh-caps=-all"]
    with daemon(host=alone_host, group="4242") as node, serving(alone_host, link=node.link):
        succeeds(*member, *tool, "--link", node.link)
        assert_one_line(run(*NOBODY, *tool, "--link", node.link), 1, "user 65534 is not in group 4242")
        node.await_log("is refused")
        low_port = [tool[0], "perf", "--link", node.link, "--listen", "0.0.0.0:53"]
        assert_one_line(run(*member, *low_port), 1, "for root")
    with daemon() as node:
        assert_one_line(run(*NOBODY, *tool, "--link", node.link), 1, "set `group`")


def test_a_client_starts_no_dpdk_and_makes_no_system_call_for_each_operation(daemon, alone_host):
    with daemon(host=alone_host, link="vdev:net_null0,no-rx=1", address="127.0.0.1", spin=True) as node:
        rate = int(succeeds("strace", "-f", "-o", "calls", PROBE, "rate", node.link, 1000))
    calls = pathlib.Path("calls").read_text()
    main = calls[calls.index("SOCK_SEQPACKET"):]
    # Its one thread sleeps until the daemon restarts.
    assert len(re.findall(r"^\d+ +clone3?\(", calls, re.MULTILINE)) == 1 and "/sys/" not in main
    assert len(main.splitlines()) < rate / 50


@pytest.mark.parametrize("link", ["udp", "af_xdp:eth0", "af_packet:eth0", "memif:link"])
@pytest.mark.alone
def test_after_one_message_its_use_of_the_cpu_falls_back(daemon, hosts, link):
    hosts[1].bring_up("lo")
    with daemon(host=hosts[1], link=link) as node, in_background(PROBE, "outlive", node.link, 1) as waiter:
        assert waiter.stdout.readline() == "waiting\n"
        # The benchmark has the real target. A core that does not back off takes all of one.
        assert node.cpu_share(1) < 0.2
        node.kill()


def test_sighup_reloads_the_keys_and_the_allow_list(daemon, alone_host, folder):
    for name in ("old", "new"):
        succeeds(TAGWIRE, "keygen", name)
    lines = {name: succeeds(TAGWIRE, "keygen", "--node", name) for name in ("ann", "bob")}
    shutil.copy("old", "key")
    (folder / "allowed").write_text(lines["ann"])

    def client(key, name):
        return [*perf_on(alone_host, "udp"), "--connect", "127.0.0.1", "pingpong", "--key-file", key,
                "--node-key-file", name, "--count", 1]

    with daemon(host=alone_host, key_file="key", allow_list_file="allowed", log_level="debug") as node, \
            serving(alone_host, link=node.link):
        assert_one_line(run(*client("old", "bob")), 1, "allow-list")
        assert_one_line(run(*client("new", "ann")), 1, "different cluster key")
        (folder / "key").write_text((folder / "new").read_text()[:-9])
        node.process.send_signal(signal.SIGHUP)
        node.await_log("kept the old keys")
        succeeds(*client("old", "ann"))

        shutil.copy("new", "key")
        reload(node, "allowed", lines["bob"])
        succeeds(*client("new", "bob"))
        assert_one_line(run(*client("old", "bob")), 1, "different cluster key")

        limits = pathlib.Path(f"/proc/{node.process.pid}/limits").read_text()
        assert re.search(r"core file size\s+0\s+0", limits)
    for name in ("old", "new"):
        assert (folder / name).read_text()[-60:-40] not in node.log()


def await_traffic(host):
    def datagrams():
        return int(host.run("nstat", "-asz", "UdpInDatagrams").split()[2])
    before = datagrams()
    eventually(lambda: datagrams() > before + 200, "the session is busy")


def reload(node, file, text):
    reloads = node.log().count("reloaded")
    pathlib.Path(file).write_text(text)
    node.process.send_signal(signal.SIGHUP)
    node.await_log("reloaded", reloads + 1)


@pytest.mark.parametrize("removed", ["cluster key", "last allowed node"])
def test_sighup_ends_a_busy_session_that_is_no_longer_admitted(daemon, alone_host, removed):
    for name in ("key", "new"):
        succeeds(TAGWIRE, "keygen", name)
    pathlib.Path("allowed").write_text(succeeds(TAGWIRE, "keygen", "--node", "ann"))
    with daemon(host=alone_host, key_file="key", allow_list_file="allowed") as node, \
            serving(alone_host, link=node.link), \
            in_background(*perf_on(alone_host, "udp"), "--connect", "127.0.0.1", "pingpong", "--key-file", "key",
                          "--node-key-file", "ann", "--seconds", 20) as session:
        await_traffic(alone_host)
        reload(node, *(("key", pathlib.Path("new").read_text()) if removed == "cluster key" else ("allowed", "")))
        assert session.wait(60) == 1


def test_a_rotation_of_the_cluster_key_fails_no_operation(daemon, hosts, folder):
    client, server = hosts
    for name in ("old", "new"):
        succeeds(TAGWIRE, "keygen", name)
    old, new = ((folder / name).read_text() for name in ("old", "new"))
    for name in ("near.key", "far.key"):
        shutil.copy("old", name)
    with daemon("near", client, link="udp", key_file="near.key") as near, \
            daemon("far", server, link="udp", key_file="far.key") as far, serving(server, link=far.link), \
            in_background(*perf_on(client, near.link), "--connect", server.address, "rpc-put", "--size", "64K",
                          "--depth", 8, "--seconds", 10, "--verify", "--json") as load:
        for keys in (old + new, new):
            for node, file in ((near, "near.key"), (far, "far.key")):
                await_traffic(server)
                reload(node, file, keys)
                succeeds(TAGWIRE, "ping", server.address, "--count", 1, "--link", near.link)  # a new session
        assert load.poll() is None, "the load has lasted"
        report, errors = load.communicate(timeout=60)
        assert (load.returncode, json.loads(report)["errors"]) == (0, 0), errors


def test_sighup_makes_no_key_in_place_of_one_that_has_gone(daemon, alone_host, folder):
    with daemon(host=alone_host) as node:
        (key,) = folder.rglob("cluster.key")
        key.unlink()
        node.process.send_signal(signal.SIGHUP)
        node.await_log("kept the old keys")
    assert not key.exists()


def test_sigterm_lets_a_transfer_finish_and_everybody_is_told_if_no_daemon_follows(daemon, alone_host):
    with daemon(host=alone_host, drain_seconds=50) as node, serving(alone_host, link=node.link) as listener, \
            in_background(PROBE, "outlive", node.link, 1) as waiter:
        assert waiter.stdout.readline() == "waiting\n"
        received = alone_host.sent("lo")["bytes"]
        with in_background(*perf_on(alone_host, "udp"), "--connect", "127.0.0.1", "write", "--size", "200M",
                           "--depth", 1, "--count", 1) as transfer:
            eventually(lambda: alone_host.sent("lo")["bytes"] > received + 1e6, "the transfer starts")
            node.process.send_signal(signal.SIGTERM)
            assert transfer.wait(60) == 1, "what it starts later fails"
        assert alone_host.sent("lo")["bytes"] > received + (200 << 20)
        assert node.process.wait(20) == 0
        assert waiter.stdout.readline() == "daemon_lost\n"
        assert any("the daemon has gone" in line for line in listener.stdout)


def test_systemd_hears_of_readiness_and_the_watchdog_follows_the_cores(daemon, folder):
    seize, interrupt, detach, all_children = 0x4206, 0x4207, 17, 0x40000000
    ptrace = ctypes.CDLL(None).ptrace
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(folder / "notify"))
        systemd.settimeout(20)
        node = daemon(cores=[-1, -1])
        node.environment.update(NOTIFY_SOCKET=str(folder / "notify"), WATCHDOG_USEC="750000")
        with node:
            assert [systemd.recv(99) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]
            names = pathlib.Path(f"/proc/{node.process.pid}/task").glob("*/comm")
            core = next(int(name.parent.name) for name in names if name.read_text() == "tagwire-core1\n")
            if ptrace(seize, core, None, None) != 0:
                (pytest.fail if os.environ.get("CI") else pytest.skip)("stopping one thread needs root")
            ptrace(interrupt, core, None, None)
            os.waitpid(core, all_children)
            node.await_log("core 1 has made no progress")
            systemd.setblocking(False)
            with pytest.raises(BlockingIOError):
                while systemd.recv(99):
                    pass
            node.await_log("core 1 has made no progress", times=3)
            with pytest.raises(BlockingIOError):
                systemd.recv(99)
            ptrace(detach, core, None, None)
            systemd.settimeout(20)
            assert systemd.recv(99) == b"WATCHDOG=1"
        assert b"STOPPING=1" in (systemd.recv(99) for _ in range(9))
