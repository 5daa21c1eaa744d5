"""`check`, `ping`, `shell`, `top` and `capture`."""
import contextlib
import json
import os
import pathlib
import re
import shutil
import signal

import pytest
from conftest import (NOBODY, PACKAGING, TAGWIRE, assert_one_line, in_background, perf_on, report_of, run, serving,
                      shell, started, succeeds, verified)

from tests.daemons import eventually
from tests.namespaces import Switch

PACKET = "af_packet:eth0"


def failures(host, *words):
    """The cure for each check that fails."""
    result = run(*host.enter, TAGWIRE, "check", "--json", *words)
    checks = json.loads(result.stdout)["checks"]
    failed = {each["name"]: each["cure"] for each in checks if each["verdict"] == "failed"}
    assert result.returncode == (1 if failed else 0)
    return failed


def mend(host, cure):
    host.run("sh", "-c", re.search("`(.*?)`", cure)[1])


def test_check_changes_nothing(hosts, folder):
    assert failures(hosts[0], "--link", "af_xdp:eth0") == {}
    assert failures(hosts[0], "--link", "udp", hosts[1].address).keys() == {"key"}
    assert os.listdir(folder) == []


@pytest.mark.parametrize("link", [PACKET, "udp"])
def test_check_names_each_fault_with_a_cure(hosts, link):
    client, server = hosts
    succeeds(TAGWIRE, "keygen", "other")
    words = ["--link", link, server.address]
    with serving(server):
        assert failures(client, *words) == {}
        assert failures(client, *words, "--key-file", "other").keys() == {"key"}
        assert failures(client, *words, "--security", "none").keys() == {"key"}
        assert failures(client, "--link", link, "198.18.0.9").keys() == {"arp"}
        assert failures(client, "--link", link, f"{server.address}:9").keys() == {"peer"}
        client.ip("link", "set", "eth0", "down")
        eventually(lambda: failures(server, "--link", link).keys() == {"link"}, "the other end has no carrier")
        mend(client, failures(client, *words)["link"])
        mend(client, failures(client, "--link", link, "--mtu", 9000)["mtu"])
        eventually(lambda: failures(client, "--link", link, "--mtu", 9000) == {}, "both are mended")


def test_check_sees_through_a_daemon_on_udp(daemon, hosts):
    client, server = hosts
    succeeds(TAGWIRE, "keygen", "other")
    assert failures(client, "--link", "udp", "--address", server.address).keys() == {"address"}
    with serving(server), daemon(host=client, link="udp", key_file="other") as node:
        assert "key_file" in failures(client, "--link", node.link, server.address)["key"]
        report = client.run(TAGWIRE, "check", "--config", "node.toml")
        own, daemons = re.findall(r"fingerprint (\w+)", report)
        assert own == daemons
        client.ip("link", "set", "eth0", "down")
        node.await_log("the link is down")
        assert failures(client, "--link", node.link).keys() == {"link"}


def test_check_finds_an_interface_whose_mtu_is_below_the_daemons(daemon, hosts):
    host, container = hosts
    with daemon(host=host, link=PACKET) as node:
        host.ip("link", "set", "eth0", "mtu", 1400)
        assert failures(host, "--config", "node.toml").keys() == {"mtu"}
        mend(host, failures(container, "--link", node.link)["mtu"])
        container.ip("link", "set", "eth0", "mtu", 1400)
        assert failures(host, "--link", node.link) == failures(container, "--link", node.link) == {}


@pytest.mark.parametrize("name, keys", [("metrics", {"metrics": "192.0.2.1:9464"}), ("socket", {"socket": "no/such/s"}),
                                        ("start", {"link": "vdev:net_nothing0", "address": "192.0.2.1"}),
                                        ("start", {"link": "memif:no/such/s"})])
def test_check_fails_what_would_not_start(daemon, alone_host, name, keys):
    node = daemon(host=alone_host, **keys)
    assert run(*node.words).returncode != 0
    assert failures(alone_host, "--config", "node.toml").keys() == {name}


def test_check_finds_a_switch_that_drops_large_packets(network):
    switch = Switch(network, 2)
    client, server = switch.hosts
    switch.drop("ip length gt 1400")
    with serving(server):
        assert "--mtu 1400" in failures(client, "--link", PACKET, server.address)["path mtu"]


def test_check_names_missing_hugepages_and_privileges(hosts, unprivileged):
    without = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /sys/kernel/mm && exec "$@"', "sh"]
    result = run(*without, TAGWIRE, "check", "--link", "pci:ffff:ff:1f.7")
    assert re.search(r"FAILED +hugepages .* found 0\n +to mend: run `echo \d+ > /sys", result.stdout)
    result = run(*hosts[0].enter, "prlimit", "--memlock=0", *unprivileged, "check", "--link", "af_xdp:eth0")
    assert re.findall(r"FAILED +(\w+)", result.stdout) == ["privileges", "memlock"]


def test_ping_times_any_endpoint(hosts):
    client, server = hosts
    with serving(server):
        report = report_of(run(*client.enter, TAGWIRE, "ping", server.address, "--size", 1420, "--interval", 0,
                               "--json"))
    assert (report["count"], report["link"], report["path_mtu"]) == (5, "udp", 1500)
    assert 0 < report["min_us"] <= report["mean_us"] <= report["max_us"]


@pytest.mark.parametrize("link", [PACKET, "udp"])
def test_a_daemon_with_no_program_answers_and_names_who_has_the_wrong_key(daemon, hosts, link):
    client, server = hosts
    succeeds(TAGWIRE, "keygen", "other")
    ping = [*client.enter, TAGWIRE, "ping", server.address, "--count", 1, "--json"]
    with daemon(host=server, link=link) as node:
        assert report_of(run(*ping))["address"] == f"{server.address}:14790"
        assert failures(client, server.address) == {}
        (pings,) = shell(f"ping {server.address} 2", "--link", "udp", enter=client.enter)
        assert len(pings) == 2 and pings[0]["rtt_us"] > 0

        assert_one_line(run(*ping, "--key-file", "other"), 1, "different cluster key")
        node.await_log(f"handshakes from {client.address}: ")
        for _ in range(3):
            assert failures(client, server.address, "--key-file", "other").keys() == {"key"}
        ((refusal,),) = shell("show refusals", "--link", node.link)
        assert (refusal["source"], refusal["reason"]) == (client.address, "wrong_key") and refusal["handshakes"] >= 4
        assert node.log().count("handshakes from") < 4

        with serving(server, link=node.link):
            assert report_of(run(*ping))["address"] == f"{server.address}:14791"
        with started(TAGWIRE, "perf", "--link", node.link, "--listen", "0.0.0.0:14790", ready="listening"):
            succeeds(*perf_on(client, "udp"), "pingpong", "--count", 1, "--connect", f"{server.address}:14790")
        eventually(lambda: run(*ping).returncode == 0, "the daemon takes its port back")
    with daemon(host=server, link=link, ping=False):
        assert_one_line(run(*ping), 1, "nothing answered")


def test_clearing_the_stats_affects_one_shell_only(daemon):
    def sent(table):
        return next(row["value"] for row in table if row["name"] == "packets_sent")
    with daemon() as node:
        script = "ping self 20\nshow port stats\nclear port stats\nshow port stats"
        _, before, after = shell(script, "--link", node.link)
        assert sent(after) < 20 <= sent(before) <= sent(shell("show port stats", "--link", node.link)[0])


@pytest.mark.parametrize("attached", [False, True])
def test_a_script_uses_targets_messages_and_generated_traffic(daemon, attached):
    script = """\ufeff# Saved on Windows\r
        expose self 7 "hello, target"\r
        expose any 0x8 4K
        show targets
        read self 7 5
        write self 8 "a \x1b b"
        recv 9
        send self 9 "123"
        wait
        set loss 10
        start self 1000 16
        sleep 0.3
        stop
        show port stats all
        show peers
        show port xstats
        flow list 0"""
    with daemon(link="memif:link") if attached else contextlib.nullcontext() as node:
        targets, *done, (traffic,), stats, peers, xstats, flows = shell(
            script, "--link", node.link if attached else "memif:link")
        if attached:
            assert shell("start self\nsleep 0.1\nstop\nshow port stats", "--link", node.link)[1][7] in (
                shell("show port stats", "--link", node.link)[0]), "the loss has ended with its shell"
    assert [(each["tag"], each["bytes"]) for each in targets] == [("0x7", 13), ("0x8", 4096)]
    assert sorted((each["completion"], each["data"]) for each in done) == [
        ("read", "hello"), ("recv", "123"), ("send", "123"), ("target", "a \\x1b b"), ("target", "hello"),
        ("write", "a \\x1b b")]
    assert traffic["status"] == "ok" and traffic["operations"] > 0 and traffic["packets_resent"] > 0
    assert stats[7]["name"] == "injected_losses" and stats[7]["value"] > 0
    assert peers[0]["mtu"] == 1500 and xstats[0]["name"] == "rx_good_packets" and flows == []


@pytest.mark.parametrize("line, status, phrase", [
    ("show prot info", 2, "did you mean 'show port info'"),
    ("read self", 2, "read PEER TAG SIZE"),
    ("read self 1 99999M", 2, "not a size"),
    ('send self 1 "open', 2, "quotation"),
    ("read self 1 8", 1, "no_target"),
    ("set loss nan", 2, "percentage"),
    ("flow create ingress pattern eth / arp", 2, "'ipv4' was expected"),
    ("flow validate 0 ingress pattern eth / ipv4 / udp / end actions drop / end", 1, "refused the rule"),
    ("flow destroy 0 rule 3", 2, "no rule 3"),
    ("a\0b", 2, "binary"),
])
def test_a_script_stops_at_its_first_mistake(folder, line, status, phrase):
    (folder / "script").write_text(f"\n{line}\nshow cores\n")
    result = run(TAGWIRE, "shell", "--link", "memif:link", "--file", "script")
    assert (result.returncode, len(result.stdout.splitlines())) == (status, 1)
    assert "script:2: " in result.stderr and phrase in result.stderr


def test_another_user_can_look_but_not_meddle_or_read(daemon, alone_host, folder):
    folder.chmod(0o777)
    member = [*NOBODY, shutil.copy(TAGWIRE, folder)]
    with daemon(host=alone_host, link="memif:link", group="65534") as node, \
            in_background("sh", "-c", f"printf 'expose any 1 8\\nwait 60' >s; exec {TAGWIRE} shell --file s "
                          f"--link {node.link}") as other:
        at = ["--link", node.link]
        eventually(lambda: shell("show targets", *at)[0], "root sees the target")
        assert succeeds(*member, "shell", *at, input="show targets").endswith("none\n")
        other.terminate()
        for line in ("set loss 1", "flow destroy 0"):
            assert "only root" in run(*member, "shell", *at, input=line).stderr
        assert_one_line(run(*member, "capture", "--decrypt", *at), 1, "only root")
        succeeds(*member, "capture", "--seconds", 0.01, *at)
        with in_background(*member, "capture", "--seconds", 60, *at) as first:
            assert "capturing" in first.stderr.readline()
            succeeds(TAGWIRE, "capture", "second", "--seconds", 0.01, *at)
            first.terminate()
            assert first.wait(20) == 1 and "ended early" in first.stderr.read()


def test_the_shell_and_top_work_in_a_terminal(daemon, alone_host, folder):
    def tmux(*words):
        return succeeds("tmux", "-S", folder / "tmux", *words)

    def sees(pattern, *keys):
        tmux("send-keys", *keys)
        eventually(lambda: re.search(pattern, tmux("capture-pane", "-p")), pattern, 20)

    with daemon(host=alone_host) as node:
        # With no bash around it. libedit repeats Ctrl-C to its process group, and two in a row can kill bash.
        tmux("new-session", "-d", "-x", 80, "-y", 24, TAGWIRE, "shell", "--link", node.link)
        try:
            sees("tagwire>", "")
            sees(r"cipher +AES", "sh", "Tab", "po", "Tab", "i", "Tab", "Enter")
            sees(r"(?s)cipher.*cipher", "Up", "Enter")
            sees(r"junk", "junk")
            sees(r"junk.*\ntagwire>", "C-c")
            sees(r"start self\ntagwire>", "start self", "Enter")
            tmux("new-window", f"{TAGWIRE} top --link {node.link}; echo status $?; sleep 60")
            sees(r"(?s)busy%.*127\.0\.0\.1 +0 +\d+ +[1-9]\d+", "")
            sees(r"\Astatus 0", "q")
            assert "show" in (folder / ".local/state/tagwire/history").read_text()
        finally:
            tmux("kill-server")


@pytest.mark.parametrize("link", ["udp", PACKET, "memif:link"])
def test_only_the_programs_first_thread_takes_its_signals(hosts, folder, link):
    hosts[0].bring_up("lo")
    (folder / "script").write_text("start self\nshow port info\nsleep 60\n")
    with started(*hosts[0].enter, TAGWIRE, "shell", "--link", link, "--file", "script", ready="cipher") as program:
        blocked = {int(task.name): int(re.search(r"SigBlk:\t(\w+)", (task / "status").read_text())[1], 16)
                   for task in pathlib.Path(f"/proc/{program.pid}/task").iterdir()}
        takers = [thread for thread, mask in blocked.items() if not mask >> (signal.SIGINT - 1) & 1]
        assert len(blocked) > 1 and takers == [program.pid]


def tshark(*fields, where="tagwire"):
    # As root it loads no script.
    enter = NOBODY if os.geteuid() == 0 else []
    with open("tagwire.pcapng", "rb") as file:
        lines = succeeds(*enter, "tshark", "-X", f"lua_script:{shutil.copy(PACKAGING / 'tagwire.lua', '.')}", "-r-",
                         "-Y", where, "-T", "fields", *(f"-e{each}" for each in fields), stdin=file)
    return [line.split("\t") for line in lines.splitlines()]


@pytest.mark.parametrize("decrypt", [False, True])
def test_tshark_decodes_a_captured_tagged_read(daemon, hosts, folder, decrypt):
    client, server = hosts
    folder.chmod(0o755)
    (folder / "script").write_text('expose any 0xabc "the secret"\nwait 60')
    (folder / "tagwire.pcapng").touch(0o644)
    with daemon(host=server, link=PACKET, cores=[-1, -1]) as node, \
            in_background(TAGWIRE, "shell", "--link", node.link, "--port", 2000, "--file", "script"), \
            in_background(TAGWIRE, "capture", "--link", node.link, "--snap", 200,
                          *["--decrypt"] * decrypt) as capture:
        assert "capturing" in capture.stderr.readline()
        eventually(lambda: shell("show targets", "--link", node.link)[0], "the target is there")
        shell(f"send {server.address}:2000 7 500\nread {server.address}:2000 0xabc 10", "--link", "udp",
              enter=client.enter)
        capture.terminate()
        assert capture.wait(20) == 0
    assert (folder / "tagwire.pcapng").stat().st_mode & 0o077 == 0
    assert (b"the secret" in (folder / "tagwire.pcapng").read_bytes()) == decrypt
    assert [client.address, "1"] in tshark("ip.src", "tagwire.type")
    assert tshark("frame.number", where="_ws.lua.error") == []
    reads = tshark("tagwire.tag", "tagwire.length", where="tagwire.frame == read")
    assert reads[:1] == [["0x0000000000000abc", "10"]] * decrypt
    responses = tshark("tagwire.payload", where="tagwire.frame == response")
    assert responses[:1] == [[b"the secret".hex()]] * decrypt
    assert bool(tshark("frame.number", where="tagwire.tag == 7")) == decrypt, "though --snap has cut it short"


@pytest.mark.parametrize("decrypt", [False, True])
def test_tshark_decodes_rows_and_bulk_packets(daemon, hosts, folder, decrypt):
    client, server = hosts
    address = f"{server.address}:2000"
    folder.chmod(0o755)
    with daemon(host=server, link=PACKET) as node, \
            started(TAGWIRE, "perf", "--link", node.link, "--listen", address, ready="listening"), \
            in_background(TAGWIRE, "capture", "--link", node.link, "--snap", 1500,
                          *["--decrypt"] * decrypt) as capture:
        assert "capturing" in capture.stderr.readline()
        for test, size in ("send", 64), ("tagged-write", 10000), ("tagged-read", 10000):
            succeeds(*client.enter, TAGWIRE, "perf", test, "--link", "udp", "--connect", address,
                     "--size", size, "--count", 8, "--depth", 8, "--verify")
        capture.terminate()
        assert capture.wait(20) == 0
    assert tshark("frame.number", where="_ws.lua.error") == []
    assert (b"tagwire!" in (folder / "tagwire.pcapng").read_bytes()) == decrypt
    assert (["64"] in [sizes.split(",")[:1] for sizes, in tshark("tagwire.size", where="tagwire.size")]) == decrypt
    for piece in "data", "response":
        pieces = tshark("tagwire.offset", "tagwire.payload", where=f'tagwire.flags & 8 && tagwire.frame == "{piece}"')
        assert len(pieces) >= 8 * 5 and all(offset and bool(payload) == decrypt for offset, payload in pieces)


def test_a_capture_keeps_to_its_limit_and_top_to_the_traffic(daemon, hosts, folder):
    client, server = hosts
    with daemon(host=server, link=PACKET) as node, serving(server, link=node.link), \
            in_background(TAGWIRE, "top", "--link", node.link, "--count", 1, "--interval", 3, "--json") as top, \
            in_background(TAGWIRE, "capture", "--link", node.link, "--max-bytes", "100K", "--json") as capture:
        assert "capturing" in capture.stderr.readline()
        verified(client, server, "write", "--size", "1M", "--count", 3)
        assert json.loads(capture.stdout.read())["full"]
        (peer,) = json.loads(top.stdout.read())["peers"]
    assert 90_000 < (folder / "tagwire.pcapng").stat().st_size <= 100 << 10
    assert peer["peer"] == client.address and 1e5 < peer["rx_bytes_per_s"] < 2e6
