"""The daemon's configuration file."""
import pytest
from conftest import TAGWIRE, TAGWIRED, assert_one_line, run

from tests.daemons import Daemon


@pytest.mark.parametrize("text, phrases", [
    ('link = "udp"\n\nkeyfile = "a"', ["node.toml:3: keyfile:", "did you mean 'key_file'"]),
    ('link = "udp"\ncore = [1]', ["node.toml:2: core:", "'cores'"]),
    ('LINK = "udp"', ["node.toml:1: LINK:", "'link'"]),
    ('link = "udp"\n[sockets]\npath = "a"', ["node.toml:2: sockets:", "'socket'", "no table"]),
    ('link = "afxdp:eth0"', ["node.toml:1: link:", "'af_xdp'"]),
    ('link = "af_xdp"', ["node.toml:1: link:", "af_xdp:IFACE"]),
    ('link = "udp"\nsecurity = "gmc"', ["node.toml:2: security:", "'gcm'"]),
    ('link = "udp"\nmtu = "9000"', ["node.toml:2: mtu:", "without quotes"]),
    ('link = "udp"\nmtu = 90000', ["node.toml:2: mtu:", "576 to 9000"]),
    ('link = "udp"\ncores = 1', ["node.toml:2: cores:", "[1, 2]"]),
    ('link = "udp"\ncores = [100000]', ["node.toml:2: cores:", "out of range"]),
    ('address = "192.0.2"\nlink = "udp"', ["node.toml:1: address:", "192.0.2.1/24"]),
    ('link = "udp"\nvlan = 5', ["node.toml:2: vlan:", "DPDK link"]),
    ('link = "udp"\nkey_file = "missing"', ["node.toml:2: key_file:", "No such file"]),
    ('link = "udp"\ngroup = "nonesuch"', ["node.toml:2: group:", "groupadd"]),
    (f'link = "udp"\nsocket = "{"a" * 200}"', ["node.toml:2: socket:", "107"]),
    ('link = "udp"\nlink = "udp"', ["node.toml:2: link:", "redefine"]),
    ("link = udp", ["node.toml:1: link:", "quotes"]),
    ('"\\u001b[2J" = 1', ["\\x1b[2J"]),
    ("# nothing", ["link: it is missing"]),
])
def test_a_mistake_is_placed_and_named(folder, text, phrases):
    (folder / "node.toml").write_text(text)
    assert_one_line(run(TAGWIRED, "--config", "node.toml", "--check"), 2, *phrases)


def test_a_file_that_is_not_one_is_named_and_no_key_is_shown(folder):
    (folder / "wide").write_text('link = "udp"', encoding="utf-16")
    run(TAGWIRE, "keygen", "key", check=True)
    for name, phrase in [("missing", "No such file"), (".", "directory"), ("/dev/zero", "too long"),
                         ("wide", "UTF-8"), ("key", "key:1:")]:
        result = run(TAGWIRED, "--config", name)
        assert_one_line(result, 2, phrase)
        assert (folder / "key").read_text()[-20:-1] not in result.stderr


def test_files_saved_on_windows_work_and_paths_start_at_the_file(folder):
    inner = folder / "etc"
    inner.mkdir()
    run(TAGWIRE, "keygen", "etc/key", check=True)
    (inner / "allowed").write_text(run(TAGWIRE, "keygen", "--node", "etc/own").stdout)
    node = Daemon(TAGWIRED.parents[1], inner, link="udp", key_file="key", node_key_file="own",
                  allow_list_file="allowed")
    for path in inner.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \t \r\n"))
    assert run(TAGWIRED, "--config", "etc/node.toml", "--check").returncode == 0
    assert not (inner / "node.sock.lock").exists(), "a check opens nothing"
    with node:
        assert (inner / "node.sock").is_socket()
    assert not (inner / "node.sock").exists()
