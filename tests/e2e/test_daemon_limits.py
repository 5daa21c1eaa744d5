"""What stays bounded, in memory and in time, when a client or the daemon is greedy, stopped or short of something."""
import contextlib
import signal

import pytest
from conftest import PROBE, in_background, succeeds

from tests.daemons import freeze

MIB = 1024  # in KiB


def test_a_sender_of_ordinary_memory_is_refused_before_it_takes_much(daemon):
    with daemon() as node:
        before = node.kib("VmRSS")
        refusal, peak = succeeds(PROBE, "flood", node.link).split()
        assert refusal == "try_again"
        assert int(peak) + node.kib("VmHWM") - before < 256 * MIB


def test_a_long_read_into_ordinary_memory_takes_only_a_window(daemon):
    with daemon() as node:
        before = node.kib("VmRSS")
        assert int(succeeds(PROBE, "long-read", node.link, 400)) + node.kib("VmHWM") - before < 64 * MIB


@pytest.mark.parametrize("writes", [0, 1])
def test_a_peer_gets_an_error_from_the_ordinary_memory_of_a_stopped_client(daemon, alone_host, writes):
    with daemon(host=alone_host) as node:
        assert succeeds(*alone_host.enter, PROBE, "stopped-owner", node.link, writes) == "overloaded\n"


def test_every_call_ends_while_the_daemon_is_stopped_and_the_node_works_afterwards(daemon):
    with daemon() as node, contextlib.ExitStack() as stack:
        callers = [stack.enter_context(in_background("timeout", 60, PROBE, "stopped-daemon", node.link, call))
                   for call in range(8)]

        def go_on_after(line, step):
            assert [each.stdout.readline() for each in callers] == [line] * len(callers)
            step(node.process)
            for each in callers:
                print(file=each.stdin, flush=True)
        stack.callback(node.process.send_signal, signal.SIGCONT)
        go_on_after("ready\n", freeze)
        go_on_after("returned\n", lambda process: process.send_signal(signal.SIGCONT))
        assert [(each.wait(), each.stderr.read()) for each in callers] == [(0, "")] * len(callers)


def test_eight_endpoints_fit_in_four_gibibytes_of_address_space_in_each_mode(daemon):
    limited = ["prlimit", f"--as={4 << 30}"]
    node = daemon()
    node.words = [*limited, *node.words]
    with node:
        for link, cores in (("udp", 0), ("udp", 1), (node.link, 0)):
            succeeds(*limited, PROBE, "eight-endpoints", link, cores)


@pytest.mark.alone
def test_a_thousand_clients_that_start_at_once_are_all_served(daemon):
    with daemon(max_clients_per_user=1024) as node:
        assert succeeds(PROBE, "crowd", node.link, 1000) == "1000\n"
        assert "warning" not in node.log()


def test_running_out_of_descriptors_is_named_and_takes_no_link_down(daemon):
    few = ["prlimit", "--nofile=100"]
    node = daemon()
    node.words = [*few, *node.words]
    with node:
        for words in ([*few, PROBE, "use-up-descriptors", "udp"], [*few, PROBE, "use-up-descriptors", node.link]):
            error, up = succeeds(*words).splitlines()
            assert "limit on open files" in error and up == "up=1"
        assert "link is down" not in node.log()
