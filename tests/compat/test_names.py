"""The names that names.txt has from the last release are all still there."""
import json
import os
import socket

import pytest

from tests.compat import names
from tests.compat.running import BUILD, run
from tests.daemons import Daemon, free_address

RECORDED = names.recorded()


@pytest.mark.parametrize("section", [each for each in names.SECTIONS if each != "required"])
def test_nothing_is_gone_or_changed(section):
    assert RECORDED[section]
    gone = sorted(RECORDED[section] - set(names.SECTIONS[section]()))
    assert not gone, "docs/compatibility.md says when these may change:\n" + "\n".join(gone)


def test_no_command_requires_more_than_it_did():
    now = {each for each in names.required() if each.partition(":")[0] in RECORDED["commands"]}
    assert now and now - RECORDED["required"] == set()


def test_a_configuration_with_every_key_runs(folder):
    keys = names.example_configuration() | {
        "spin": False, "security": "gcm", "group": str(os.getgid()), "metrics": free_address(socket.SOCK_STREAM)}
    with Daemon(BUILD, folder, **keys) as node:
        # A client's option that differs from the daemon's is an error, so these show what the daemon has.
        same = [f"--{key.replace('_', '-')}={keys[key]}"
                for key in ("address", "gateway", "vlan", "dscp", "mtu", "security", "key_file", "node_key_file")]
        result = run(names.TOOL, "shell", "--json", "--link", node.link, *same, script="show cores")
    assert result.returncode == 0, result.stderr
    assert len(json.loads(result.stdout)["rows"]) == 2
