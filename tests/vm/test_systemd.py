"""The packages under real systemd, set up as docs/getting-started.md and docs/nic.md say. The tests go in order."""
import json
import time

import pytest
from conftest import FAR, OWN, TAGWIRE, mend, port_info

from tests.namespaces import must
from tests.vm.guest import BUILD, HERE, booted, nic

pytestmark = pytest.mark.slow
CONFIG = "/etc/tagwire/tagwired.toml"
CHECK = f"tagwire check --config {CONFIG}"


@pytest.fixture(scope="module")
def package(far):
    return must(HERE.parents[1] / "apps/packaging/make-deb", BUILD, far.folder).strip()


@pytest.fixture(scope="module")
def guest(far, package):
    with booted(far.folder, nic("virtio-net-pci", 5, 2), far.wire, systemd=True) as made:
        made.run(f"modprobe virtio_net && ip address add {OWN}/24 dev eth0 && ip link set eth0 up")
        yield made
        made.attempt("journalctl --no-pager -u tagwired")


def configure(guest, link, *lines):
    lines = (f'link = "{link}"', "cores = [1]", 'key_file = "cluster.key"', 'group = "tagwire"', *lines)
    guest.run("printf '%s\\n' " + " ".join(f"'{line}'" for line in lines) + f" >{CONFIG}")
    return mend(guest, CHECK)


def state(guest):
    return dict(line.split("=") for line in guest.run("systemctl show tagwired -p MainPID,NRestarts,SubState").split())


def await_restart(guest, before):
    for _ in range(120):
        if (now := state(guest))["SubState"] == "running" and now["MainPID"] != before["MainPID"]:
            assert int(now["NRestarts"]) == int(before["NRestarts"]) + 1
            return
        time.sleep(0.5)
    pytest.fail("systemd has not started it again")


def test_an_upgrade_disturbs_no_transfer_and_a_restart_brings_the_new_daemon(guest, far, package):
    """The package is installed over itself, which replaces its files and runs its scripts as an upgrade does."""
    guest.run(f"dpkg -i {package} >/dev/null && cat {far.key} >/etc/tagwire/cluster.key")
    configure(guest, "af_xdp:eth0")
    guest.run("systemctl enable --now tagwired")
    far.cross(guest, "daemon")
    before = state(guest)
    with far.load(guest, "daemon", seconds=45):
        guest.run(f"dpkg -i --force-confold {package} >/dev/null && kill -0 $load")
    assert state(guest) == before
    assert guest.run(f"readlink /proc/{before['MainPID']}/exe").strip().endswith(" (deleted)")
    far.cross(guest, "daemon")
    with far.load(guest, "daemon", seconds=45):
        guest.run("for count in 1 2 3; do systemctl restart tagwired; done; kill -0 $load")
    guest.run(f"test /proc/{state(guest)['MainPID']}/exe -ef /usr/bin/tagwired")
    far.cross(guest, "daemon")


def test_a_new_installation_starts_on_udp(guest, far, package):
    guest.run("dpkg --purge tagwire >/dev/null && ! systemctl is-active tagwired && rm -r /etc/tagwire")
    guest.run(f"dpkg -i {package} >/dev/null")
    guest.run(f"cp {far.key} /etc/tagwire/cluster.key && {CHECK} && systemctl enable --now tagwired")
    guest.run(f"useradd -G tagwire someone && runuser -u someone -- tagwire check {FAR}:2000")
    assert port_info(guest, "daemon")["link"] == "udp"
    far.cross(guest, "daemon")


def test_it_starts_on_xdp_and_reloads_under_load(guest, far):
    guest.run("systemctl stop tagwired")
    configure(guest, "af_xdp:eth0")
    guest.run("systemctl start tagwired")
    with far.load(guest, "daemon"):
        guest.run("systemctl reload tagwired")
    assert "reloaded the keys" in guest.run("journalctl --no-pager -u tagwired")
    assert guest.run("curl -s http://127.0.0.1:9464/readyz") == "ok\n"


@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_it_is_started_again_when_it_is_killed_and_when_it_hangs(guest, far, signal):
    before = state(guest)
    guest.run(f"kill -{signal} {before['MainPID']}")
    await_restart(guest, before)
    assert ("Watchdog timeout" in guest.run("journalctl --no-pager -u tagwired")) == (signal == "STOP")
    far.cross(guest, "daemon")


def test_the_units_serve_a_store_and_a_volume(guest, far):
    guest.run("install -d -o tagwire-storage /srv/volumes && install -o tagwire-storage /dev/null /srv/volumes/web.img")
    guest.run("truncate -s 8M /srv/volumes/web.img && printf '%s\\n' FILE=/srv/volumes/web.img LISTEN=0.0.0.0:2000 "
              "'OPTIONS=--metrics :9500' >/etc/tagwire/volume-web.conf")
    guest.run("systemctl enable --now tagwire-store tagwire-volume@web")
    guest.run("for _ in {1..100}; do curl -s 127.0.0.1:9500/healthz && break; sleep 0.2; done")
    options = ["--link", "udp", "--key-file", far.key, "--connect"]
    far.wire.run(TAGWIRE, "store", "put", far.file, "file", *options, OWN)
    far.wire.run(TAGWIRE, "volume", "bench", "--pattern", "write", "--destroy-data", "--seconds", 0.2, *options,
                 f"{OWN}:2000")
    guest.run(f"cmp {far.file} /var/lib/tagwire/store/file && ! cmp -s -n 512 /dev/zero /srv/volumes/web.img")
    guest.run("systemctl disable --now tagwire-store tagwire-volume@web")
    assert guest.run("systemctl show -p Result --value tagwire-store tagwire-volume@web").split() == ["success"] * 2


def test_it_starts_on_pci_with_the_cures_that_check_gives(guest, far):
    guest.run("systemctl stop tagwired && ip link set eth0 down")
    assert any("no-iommu.conf" in cure for cure in configure(guest, "pci:0000:00:05.0", f'address = "{OWN}/24"'))
    guest.run("systemctl start tagwired")
    assert port_info(guest, "daemon")["driver"] == "net_virtio"
    far.cross(guest, "daemon")
    assert json.loads(guest.run(f"{CHECK} --json {FAR}:2000"))["ok"]
    before = state(guest)
    guest.run(f"kill -KILL {before['MainPID']}")
    await_restart(guest, before)
    far.cross(guest, "daemon")
