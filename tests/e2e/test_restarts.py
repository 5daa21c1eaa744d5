"""Programs and tools across a restart of the daemon."""
import concurrent.futures
import contextlib
import hashlib
import json
import os
import pathlib
import random
import shutil
import signal
import subprocess
import threading

import pytest
from conftest import (BUILD, PROBE, RESTARTS, TAGWIRE, assert_one_line, daemons_on, in_background, perf_on,
                      restart_often, run, serving, started, succeeds, with_own_run_folder)

from tests.daemons import eventually


def test_a_program_that_has_used_the_default_daemon_waits_for_the_next_and_never_takes_udp(daemon, alone_host):
    enter = with_own_run_folder(alone_host)
    node = daemon(socket=None)
    node.words = [*enter, *node.words]
    with contextlib.ExitStack() as stack:
        with node:
            program = stack.enter_context(in_background(*enter, PROBE, "default-nodes", "", 3))
            link = program.stdout.readline()
            assert link == "daemon:/run/tagwire/tagwired.sock\n"
        print(file=program.stdin, flush=True)
        with node:
            assert program.stdout.readline() == link
        shutil.rmtree("run/tagwire")
        print(file=program.stdin, flush=True)
        assert "no daemon answers" in program.stdout.readline()
    assert not list(pathlib.Path().rglob("cluster.key"))[1:], "only the daemon has made a key"


def test_nothing_takes_udp_unasked_on_a_host_where_a_daemon_has_run(daemon, alone_host, folder, unprivileged):
    enter = with_own_run_folder(alone_host)
    node = daemon(socket=None)
    node.words = [*enter, *node.words]
    fi_info = [*enter, f"FI_PROVIDER_PATH={BUILD}/apps/libfabric", "FI_LOG_LEVEL=warn", "fi_info", "-p", "tagwire"]
    stranger = [*enter, *unprivileged, "shell", "--security", "none"]
    for words in (fi_info, stranger):
        succeeds(*words, input="")

    with node:
        assert_one_line(run(*stranger, input=""), 1, "user 65534 may not attach")
        assert_one_line(run(*enter, TAGWIRE, "shell", "--cores", 0, input=""), 2, "choice of cores")
    os.utime("run/tagwire/tagwired.sock.lock", (0, 0))
    cure = "start tagwired, or do without its keys and allow-list with --link udp or TAGWIRE_LINK=udp"
    assert_one_line(run(*enter, TAGWIRE, "perf", "--listen", "0.0.0.0"), 1, "no daemon answers", cure)
    assert cure in run(*enter, PROBE, "default-nodes", "", 1, input="\n").stdout
    assert cure in run(*enter, TAGWIRE, "check").stdout
    listed = run(*fi_info)
    assert listed.returncode != 0 and cure in listed.stderr
    (folder / "run/tagwire").chmod(0o700)
    assert_one_line(run(*stranger, input=""), 1, "ask for access", "--link udp")
    succeeds(*stranger, "--link", "udp", input="")


LINKS = ["udp", "af_packet:eth0", "af_xdp:eth0"]


@pytest.mark.parametrize("link", LINKS)
def test_verified_load_outlasts_restarts_of_both_daemons(daemon, hosts, link):
    client, server = hosts
    with daemons_on(daemon, hosts, link) as nodes, serving(server, link=nodes[1].link):
        seconds = RESTARTS * (0.6 if link == "udp" else 1.5) + 2
        with in_background(*perf_on(client, nodes[0].link), "--connect", server.address, "rpc-put", "--size", "20K",
                           "--depth", 16, "--verify", "--json", "--seconds", seconds) as load:
            def await_progress():
                goal = client.sent()["bytes"] + 500_000
                eventually(lambda: client.sent()["bytes"] > goal or load.poll() is not None, "the load goes on")
            restart_often(nodes, await_progress)
            print("all restarts were under load:", load.poll() is None)
            report, errors = load.communicate(timeout=200)
    assert (load.returncode, errors) == (0, "")
    assert (json.loads(report)["errors"], json.loads(report)["server_ops_per_op"]) == (0, 1)


@pytest.mark.parametrize("link", LINKS)
def test_a_put_from_a_pipe_outlasts_restarts_of_both_daemons(daemon, hosts, folder, link):
    sent = hashlib.sha256()
    with daemons_on(daemon, hosts, link) as nodes, \
            started(TAGWIRE, "store", "serve", "objects", "--link", nodes[1].link, "--listen", "0.0.0.0",
                    ready="listening"), \
            in_background(TAGWIRE, "store", "put", "-", "piped", "--link", nodes[0].link, "--connect",
                          hosts[1].address) as put:
        def feed():
            data = os.urandom(2_000_000)
            sent.update(data)
            put.stdin.buffer.write(data)
        restart_often(nodes, feed)
        assert (put.communicate(timeout=60)[1], put.returncode) == ("", 0)
    assert hashlib.sha256((folder / "objects/piped").read_bytes()).digest() == sent.digest()


@pytest.mark.parametrize("clean", [True, False], ids=["stopped", "killed"])
def test_one_store_process_serves_through_fifty_restarts(daemon, hosts, folder, clean):
    """The server's daemon restarts. One client is on it too, and one is on another host."""
    client, server = hosts
    server.bring_up("lo")
    node = daemon(host=server, link="udp")
    done = threading.Event()
    acknowledged = {}
    failures = []

    def data_of(name):
        return random.Random(name).randbytes(random.Random(name).choice([10, 70_000, 3_000_000]))

    def store(link, *words, **options):
        return subprocess.run([*(client.enter if link == "udp" else []), TAGWIRE, "store", *words, "--link", link,
                               "--connect", server.address], capture_output=True, timeout=120, **options)

    def put_and_get(link):
        while not done.is_set():
            name = f"{link[0]}{random.getrandbits(64)}"
            result = store(link, "put", "-", name, input=data_of(name))
            if result.returncode == 0:
                acknowledged[name] = link
                result = store(link, "get", name, f"back-{link[0]}")
            if result.returncode == 0:
                assert (folder / f"back-{link[0]}").read_bytes() == data_of(name)
            else:
                failures.append(result.stderr)

    with contextlib.ExitStack() as stack, concurrent.futures.ThreadPoolExecutor() as pool:
        stack.enter_context(node)
        serving = stack.enter_context(started(TAGWIRE, "store", "serve", "objects", "--link", node.link, "--listen",
                                              "0.0.0.0", ready="listening"))
        loops = [pool.submit(put_and_get, link) for link in ("udp", node.link)]
        try:
            for _ in range(50):
                wanted = len(acknowledged) + 1
                eventually(lambda: len(acknowledged) >= wanted, "another put is acknowledged")
                node.process.send_signal(signal.SIGTERM if clean else signal.SIGKILL)
                assert node.process.wait(60) == (0 if clean else -signal.SIGKILL)
                node.__enter__()
        finally:
            done.set()
        for loop in loops:
            loop.result()
        assert serving.poll() is None
        listed = succeeds(TAGWIRE, "store", "ls", "--link", node.link, "--connect", server.address)
        eventually(lambda: not any((folder / "objects/.tagwire").glob("draft-*")), "the drafts go")
    print(f"{len(acknowledged)} objects, {len(failures)} failed commands: {set(failures)}")
    assert not (clean and failures)
    assert set(acknowledged.values()) == {"udp", node.link}
    assert all(name in listed for name in acknowledged)
    for stored in (folder / "objects").glob("[ud]*"):
        assert stored.read_bytes() == data_of(stored.name)
