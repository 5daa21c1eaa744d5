"""A store's servers that pause, hang, die or are cut off."""
import filecmp
import os
import pathlib
import signal
import subprocess
import threading
import time

import pytest
from conftest import TAGWIRE, assert_one_line, started
from stores import CHUNK, FAILING_FLUSH, Store, data_of, mirrors, store, write

from tests.daemons import eventually, freeze, kill
from tests.namespaces import Switch

__all__ = ["mirrors", "store"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def test_a_paused_mirror_is_waited_for_if_a_time_out_is_given_and_else_is_warned_of(mirrors):
    mirrors.put("object", b"old")
    mirrors.second.put("object", b"new")
    freeze(mirrors.second.process)
    try:
        result = mirrors.run("get", "object", "-")
        assert (result.stdout, "may be old" in result.stderr, "give --timeout" in result.stderr) == ("old", True, True)
        assert_one_line(mirrors.put("other", b"", "--timeout", 1), 1, f"succeeded on {mirrors.first.address}")
    finally:
        # That is longer than a handshake lasts.
        threading.Timer(12, mirrors.second.process.send_signal, [signal.SIGCONT]).start()
    assert mirrors.ok("get", "object", "-", "--timeout", 3000) == "new"


def test_a_disk_that_hangs_costs_only_the_time_out():
    stuck = Store("stuck")
    write({"switch": "large"})
    with stuck.serving(*FAILING_FLUSH):
        assert_one_line(stuck.put("object", bytes(2 * CHUNK), "--timeout", 3), 1, "raise --timeout")
        write({"switch": ""})


@pytest.mark.parametrize("how", ["silence", "cable"])
def test_streams_go_on_after_the_network_was_away_for_15_s(network, how):
    switch, data = Switch(network, 2), data_of(40 * CHUNK)
    client, server = switch.hosts
    write({"objects/old": data})

    def begin(*words):
        return subprocess.Popen([*client.enter, TAGWIRE, "store", *words, "--connect", server.address], **PIPES)

    with started(*server.enter, TAGWIRE, "store", "serve", "objects", "--listen", server.address, ready="listening"), \
            begin("put", "-", "long") as long, begin("put", "-", "short") as short, begin("get", "old", "-") as get:
        long.stdin.write(data[:30 * CHUNK])
        short.stdin.write(data[:2 * CHUNK])
        got = get.stdout.read(10 * CHUNK)
        switch.drop("") if how == "silence" else switch.inside.ip("link", "set", "port1", "down")
        mend = threading.Timer(15, lambda: switch.lose(0) if how == "silence" else
                               switch.inside.ip("link", "set", "port1", "up"))
        mend.start()
        rests = {long: data[30 * CHUNK:], short: data[2 * CHUNK:]}
        writers = [threading.Thread(target=each.communicate, args=[rest, 100]) for each, rest in rests.items()]
        for writer in writers:
            writer.start()
        got += get.stdout.read()
        for thread in (mend, *writers):
            thread.join()
        assert (get.wait(), long.returncode, short.returncode) == (0, 0, 0)
        assert b"waiting for" in get.stderr.read()
    assert got == pathlib.Path("objects/long").read_bytes() == pathlib.Path("objects/short").read_bytes() == data


def test_a_get_goes_on_after_a_restart_fails_over_or_leaves_no_file(store):
    doomed = Store("doomed")
    write({"in": data_of(CHUNK) * 256})
    os.mkdir("got")
    with doomed.serving() as doomed.process:
        store.ok("put", "in", "object", "--connect", doomed.address)
        commands = [doomed.words("get", "object", "got/alone", "--timeout", 3),
                    [*doomed.words("get", "object", "got/over"), "--connect", store.address],
                    doomed.words("get", "object", "got/later")]
        clients = []
        for words in commands:
            clients.append(client := subprocess.Popen(words))
            eventually(lambda: int(open(f"/proc/{client.pid}/io").read().split()[3]) > CHUNK, "the get begins")
            freeze(client)
        kill(doomed.process)
        for client in clients:
            client.send_signal(signal.SIGCONT)
        assert [client.wait(100) for client in clients[:2]] == [1, 0]
        with doomed.serving():
            assert clients[2].wait(100) == 0
    assert sorted(os.listdir("got")) == ["later", "over"]
    assert all(filecmp.cmp(f"got/{name}", "in", shallow=False) for name in ("later", "over"))


def test_a_command_does_not_go_on_with_another_store_at_its_address(store):
    other = Store("other")
    other.address = store.address
    with subprocess.Popen(store.words("put", "-", "object"), **PIPES) as client:
        client.stdin.write(bytes(2 * CHUNK))
        eventually(store.drafts, "the put begins")
        kill(store.process)
        with other.serving():
            assert b"serves another store now" in client.communicate(timeout=100)[1]
            assert (client.returncode, other.objects()) == (1, {})


def test_a_long_check_shows_its_progress(mirrors):
    mirrors.put("object", b"data")
    freeze(mirrors.second.process)
    with subprocess.Popen(mirrors.words("verify", "--timeout", 100), **PIPES) as client:
        time.sleep(10.5)
        mirrors.second.process.send_signal(signal.SIGCONT)
        assert b"verify: checked 0 MB so far" in client.communicate()[1]
