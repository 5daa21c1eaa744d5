"""Metrics, as Prometheus sees them."""
import json
import os
import re
import signal
import sys
import urllib.parse

import pytest
from conftest import (PACKAGING, PROBE, SOURCE, TAGWIRE, assert_one_line, in_background, perf_on, run,
                      serving, shell, started, succeeds, verified)
from volumes import Volume

from tests.daemons import eventually

GET = """
import sys, urllib.error, urllib.request
try:
    reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1], timeout=20)
except urllib.error.URLError as error:
    reply = error if hasattr(error, "code") else sys.exit(print(0))
print(reply.code, reply.read().decode(), end="")
"""


def get(host, path, port=9464):
    status, _, text = host.run(sys.executable, "-c", GET, f"http://127.0.0.1:{port}{path}").partition(" ")
    return int(status), text


def total(text, name, label=""):
    samples = re.findall(rf"^tagwire_{name}(\{{.*\}})? (\S+)$", text, re.MULTILINE)
    assert samples, name
    return sum(float(value) for labels, value in samples if label in labels)


@pytest.fixture
def pair(hosts):
    for host in hosts:
        host.bring_up("lo")
    return hosts


def test_prometheus_scrapes_a_loaded_daemon_and_finds_the_bytes_that_were_moved(daemon, pair, folder):
    client, server = pair
    (folder / "prometheus.yml").write_text(json.dumps({
        "global": {"scrape_interval": "200ms"}, "rule_files": [str(PACKAGING / "alerts.yml")],
        "scrape_configs": [{"job_name": "tagwire", "static_configs": [
            {"targets": [f"127.0.0.1:{port}" for port in (9464, 9500, 9501)]}]}]}))

    volume = [*server.enter, TAGWIRE, "volume"]

    def query(text):
        status, reply = get(server, "/api/v1/query?" + urllib.parse.urlencode({"query": text}), 9090)
        return [float(each["value"][1]) for each in json.loads(reply)["data"]["result"]] if status == 200 else []

    with daemon(host=server, link="af_packet:eth0", cores=[-1, -1], metrics=None) as node, \
            serving(server, link=node.link), \
            started(*volume, "serve", Volume().path, "--listen", "127.0.0.1:2000", "--link", "udp", "--metrics", 9500,
                    ready="listening"), \
            started(*volume, "attach", "--connect", "127.0.0.1:2000", "--nbd", "nbd", "--link", "udp", "--metrics",
                    9501, ready="listening"), \
            started(*server.enter, "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data",
                    "--web.listen-address=127.0.0.1:9090", ready="Server is ready", stream="stderr"):
        eventually(lambda: query("up") == [1] * 3, "the first scrape")
        verified(client, server, "tagged-write", "--size", "1M", "--count", 100)
        verified(client, server, "rpc-get", "--size", "1M", "--count", 50)
        # Beside the test's own messages.
        for direction, mebibytes in (("received", 100), ("sent", 50)):
            labels = f'direction="{direction}",instance=~".*9464"'
            moved = f"sum(tagwire_payload_bytes_total{{{labels}}}) - {mebibytes << 20}"
            eventually(lambda: 0 <= query(moved)[0] < 1000, moved)
        assert query('sum(tagwire_targets_total{outcome="completed",instance=~".*9464"})') == [100]
        assert query(f'sum(tagwire_peer_bytes_total{{peer="{client.address}"}})')[0] > 150 << 20

        for panel in json.loads((PACKAGING / "dashboard.json").read_text())["panels"]:
            for target in panel["targets"]:
                assert query(target["expr"].replace("$instance", ".*").replace("$__rate_interval", "1m")), target


def test_promtool_passes_the_metrics_and_the_manual_names_exactly_those(daemon, alone_host, folder):
    name = folder / 'a"b\\c\n{}\x1b[2J'
    name.symlink_to(TAGWIRE)
    with daemon(host=alone_host, link="memif:link", metrics="9464", log_level="debug") as node, \
            started(name, "perf", "--link", node.link, "--listen", "0.0.0.0", ready="listening"):
        succeeds(TAGWIRE, "ping", "127.0.0.1", "--link", node.link, "--count", 1)
        text = get(alone_host, "/metrics")[1]
        shown = succeeds(TAGWIRE, "shell", "--link", node.link, input="show clients\nshow endpoints")
    assert succeeds("promtool", "check", "metrics", input=text) == ""
    assert r'''tagwire_clients{name="a\"b\\c\\x0a{}\\x1b[2J"} 1''' in text
    for output in (shown, node.log()):
        assert r'a"b\c\x0a{}\x1b[2J' in output and "\x1b" not in output

    def names_in(*paths):
        return {re.sub("_(bucket|count|sum)$", "", each) for path in paths
                for each in re.findall(r"(?<![/\w])tagwire_(?!volume_|store_)[a-z_]+", path.read_text())}
    served = set(re.findall(r"^# TYPE (\S+)", text, re.MULTILINE))
    assert names_in(SOURCE / "docs/metrics.md") == served
    assert names_in(PACKAGING / "alerts.yml", PACKAGING / "dashboard.json", *SOURCE.glob("docs/*.md")) <= served


def test_every_alert_has_a_unit_test_that_passes():
    tests = SOURCE / "tests/e2e/alerts_test.yml"
    succeeds("promtool", "test", "rules", tests)
    for alert in re.findall(r"alert: (\w+)", (PACKAGING / "alerts.yml").read_text()):
        assert alert in tests.read_text() and alert in (SOURCE / "docs/troubleshooting.md").read_text()


def test_failures_are_counted_and_outlast_their_endpoint(daemon, alone_host):
    succeeds(TAGWIRE, "keygen", "other")
    with daemon(host=alone_host, metrics=True) as node:
        with serving(alone_host, link=node.link):
            run(*alone_host.enter, TAGWIRE, "ping", "127.0.0.1", "--link", "udp", "--key-file", "other")
        shell("expose any 1 8\nset loss 20\nstart self 1000\nsleep 0.3\nstop", "--link", node.link)
        assert run(TAGWIRE, "shell", "--link", node.link, input="read self 5 8").returncode == 1
        text = get(alone_host, "/metrics")[1]
    assert total(text, "authentication_failures_total", "wrong_key") > 0
    assert 0 < total(text, "lost_packets_total") <= total(text, "drops_total", "injected") * 2
    assert total(text, "retransmissions_total") > 0
    assert total(text, "targets_total", "revoked") == total(text, "failed_operations_total") == 1
    assert (total(text, "refused_operations_total"), total(text, "endpoints")) == (1, 0)


def test_copied_and_direct_bytes_are_counted_for_each_program(daemon, alone_host):
    with daemon(host=alone_host, metrics=True) as node:
        succeeds(PROBE, "long-read", node.link, 10)
        with serving(alone_host, link=node.link):
            succeeds(*perf_on(alone_host, "udp"), "--connect", "127.0.0.1", "write", "--size", "1M", "--count", 7)
        text = get(alone_host, "/metrics")[1]
    mebibytes = {(name, path): total(text, "client_bytes_total", f'name="{name}",path="{path}"') // (1 << 20)
                 for name in ("probe", "tagwire") for path in ("copied", "direct")}
    assert list(mebibytes.values()) == [20, 0, 0, 7], mebibytes


def test_health_and_readiness_follow_the_link(daemon, pair):
    client, server = pair
    with daemon(host=server, link="af_packet:eth0", metrics=None):
        eventually(lambda: get(server, "/readyz")[0] == 200, "it has a carrier")
        assert [get(server, path)[0] for path in ("/healthz", "/", "/../etc")] == [200, 404, 404]
        assert server.run("ss", "-Hltn").split()[3::5] == ["127.0.0.1:9464"]
        client.ip("link", "set", "eth0", "down")
        eventually(lambda: get(server, "/readyz")[0] == 503, "it has none")
        assert (get(server, "/healthz")[0], get(server, "/readyz")) == (200, (503, "the link is down\n"))


def test_an_address_that_is_taken_is_an_error_only_if_it_was_asked_for(daemon, alone_host):
    with daemon(host=alone_host, metrics=None), daemon("second", alone_host, metrics=None) as second:
        assert "warning: metrics: cannot listen on 127.0.0.1:9464" in second.log()
        assert_one_line(run(*daemon("third", alone_host, metrics=":9464").words), 1, "already in use")


@pytest.mark.parametrize("mode", [[], ["--cores=-1"]])
def test_a_program_serves_its_own(alone_host, mode):
    with serving(alone_host, "--metrics", ":9000", *mode, link="udp") as server, \
            in_background(*perf_on(alone_host, "udp"), "--connect", "127.0.0.1", "send", "--seconds", 60) as load:
        try:
            eventually(lambda: total(get(alone_host, "/metrics", 9000)[1], "payload_bytes_total") > 1e5, "busy")
            os.kill(load.pid, signal.SIGSTOP)
            assert get(alone_host, "/healthz", 9000) == (200, "ok\n")
        finally:
            load.kill()
    assert server.returncode == 0


def test_an_xdp_port_counts_its_frames_under_dpdks_names(daemon, hosts):
    client, server = hosts
    server.bring_up("lo")
    with daemon(host=server, link="af_xdp:eth0", metrics="127.0.0.1:9464") as node, serving(server, link=node.link):
        verified(client, server, "pingpong", "--count", 100, link="udp")
        status, text = get(server, "/metrics")
        assert status == 200 and 100 <= total(text, "port_xstats_total", '"rx_good_packets"') < 1000
