"""What no emulated NIC does, against fake_nic.c."""
import collections
import pathlib
import sys
import time

import pytest
from conftest import BUILD, TAGWIRE, assert_one_line, run, serving, shell, verified

from tests.daemons import Daemon, eventually

LINK = "pci:0000:3b:00.0"
# The kernel's view of the device and of the hugepages: sh -c SYSFS DRIVER COMMAND...
SYSFS = """
mount -t tmpfs none /sys/bus && mount -t tmpfs none /sys/kernel/mm && mount -t tmpfs none /sys/devices/system/node
device=/sys/bus/pci/devices/0000:3b:00.0 pages=/sys/kernel/mm/hugepages/hugepages-2048kB
mkdir -p $device /sys/bus/groups/7 $pages && echo 64 >$pages/free_hugepages && echo 0x8086 >$device/vendor
ln -s /sys/bus/groups/7 $device/iommu_group && ln -s $0 $device/driver
[ $0 = vfio-pci ] || mkdir -p $device/net/eth0
exec "$@"
"""
READY = "import http.client as h; c = h.HTTPConnection('127.0.0.1:9464'); c.request('GET', '/readyz'); " \
        "print(c.getresponse().status)"


def with_nic(host, driver):
    kernels = {"mlx5_pci": "mlx5_core", "net_mlx4": "mlx4_core"}.get(driver, "vfio-pci")
    if kernels == "vfio-pci":
        host.ip("address", "flush", "eth0")
    return [*host.enter, "unshare", "--mount", "sh", "-ec", SYSFS, kernels, "env", f"FAKE_NIC={driver}",
            f"LD_PRELOAD={BUILD}/tests/libfake_nic.so"]


@pytest.fixture
def node_on(hosts, folder):
    def make(driver, **keys):
        for host in hosts:
            host.bring_up("lo")
            host.ip("link", "set", "eth0", "gso_max_segs", 1)
        address = None if "mlx" in driver else hosts[1].address
        return Daemon(BUILD, folder, enter=with_nic(hosts[1], driver), **{"link": LINK, "address": address, **keys})
    return make


def notes(what):
    lines = map(str.split, pathlib.Path("nic.log").read_text().splitlines())
    return [int(number) for name, number in lines if name == what]


def rules():
    return collections.Counter(notes("rule")) - collections.Counter(notes("unrule"))


def crosses(hosts):
    verified(*hosts, "tagged-write", "--size", "50K", "--count", 5, link="udp")


def is_ready(host):
    return host.run(sys.executable, "-c", READY) == "200\n"


@pytest.mark.parametrize("mtu", [None, 1500])
def test_mlx5_leaves_the_interface_its_mtu_and_no_rule(hosts, node_on, mtu):
    server = hosts[1]
    for host in hosts:
        host.ip("link", "set", "eth0", "mtu", 4000)
    with node_on("mlx5_pci", mtu=mtu) as node, serving(server, link=node.link):
        crosses(hosts)
        assert rules().keys() == {14790, 14791}
    assert "mtu 4000" in server.ip("link", "show", "eth0")
    assert (rules(), notes("device_mtu"), notes("armed_twice")) == ({}, [], [])


def test_a_shared_nic_finds_its_address_on_its_master(hosts, node_on):
    server = hosts[1]
    server.ip("address", "flush", "eth0")
    server.ip("link", "add", "master0", "type", "bridge")
    server.ip("link", "set", "eth0", "master", "master0")
    server.bring_up("master0", server.address)
    with node_on("mlx5_pci") as node, serving(server, link=node.link):
        crosses(hosts)


def test_mlx5_has_its_rules_again_after_a_removal_and_is_not_ready_meanwhile(hosts, node_on):
    server, rule = hosts[1], "ingress pattern eth / ipv4 / udp dst is 2000 / end actions drop / end"
    with node_on("mlx5_pci", metrics="127.0.0.1:9464") as node, serving(server, link=node.link):
        before = rules()
        pathlib.Path("remove").touch()
        eventually(lambda: not is_ready(server) and not rules(), "the port is closed")
        refused = run(TAGWIRE, "shell", "--link", node.link, input=f"flow create {rule}")
        assert "being opened again" in refused.stderr
        pathlib.Path("remove").unlink()
        node.await_log("opened the port again: its device has been removed")
        assert rules() == before
        eventually(lambda: is_ready(server), "it is ready again")
        crosses(hosts)


def test_a_daemon_whose_device_stays_away_fails(node_on):
    with node_on("net_ena") as node:
        pathlib.Path("remove").touch()
        assert node.process.wait(30) == 1
        assert "has been removed, and the port did not open again (DPDK could not take the device" in node.log()


def test_a_daemon_whose_device_keeps_resetting_fails(node_on):
    with node_on("net_ena") as node:
        eventually(lambda: pathlib.Path("reset").touch() or node.process.poll() is not None, "it gives up")
        assert node.process.wait() == 1 and "has been reset again and again" in node.log()


def test_a_nic_that_dies_without_a_word_is_opened_again_and_a_quiet_one_is_not(hosts, node_on):
    with node_on("net_ixgbe_vf") as node, serving(hosts[0], link="udp"):
        verified(hosts[1], hosts[0], "pingpong", "--count", 5, link=node.link)
        time.sleep(3)
        assert "again" not in node.log()
        pathlib.Path("hang").touch()
        time.sleep(0.1)
        verified(hosts[1], hosts[0], "pingpong", "--count", 5, link=node.link)
        node.await_log("opened the port again: its device has stopped sending")


def test_iavf_is_opened_again_after_each_reset_and_never_waits_on_dpdks_thread(hosts, node_on):
    with node_on("net_iavf") as node, serving(hosts[1], link=node.link):
        for times in (1, 2):
            crosses(hosts)
            pathlib.Path("reset").touch()
            node.await_log("opened the port again: its device has been reset", times)
            shell("show port info", "--link", node.link)
        crosses(hosts)
    assert notes("stalled") == []


@pytest.mark.parametrize("driver, interrupts", [("net_i40e", 0), ("net_iavf", 0), ("net_ena", 1)])
def test_a_nic_is_told_its_mtu_and_has_interrupts_only_if_it_works_with_them_masked(hosts, node_on, driver, interrupts):
    with node_on(driver, mtu=1400) as node, serving(hosts[1], link=node.link):
        crosses(hosts)
        time.sleep(0.3)
    assert (notes("interrupts"), notes("device_mtu"), notes("armed_twice")) == ([interrupts], [1400], [])


def test_ena_without_an_iommu_is_sent_to_the_driver_that_gives_it_interrupts(hosts):
    script = SYSFS.replace("0x8086", "0x1d0f").replace("ln -s /sys/bus/groups/7 $device/iommu_group && ", "")
    result = run(*hosts[1].enter, "unshare", "--mount", "sh", "-ec", script, "uio_pci_generic", TAGWIRE, "check",
                 "--link", LINK)
    assert "dpdk-devbind.py --bind igb_uio 0000:3b:00.0" in result.stdout


def test_ice_without_its_firmware_package_is_named_with_a_cure_that_works(hosts, node_on):
    server = hosts[1]
    listen = [*with_nic(server, "net_ice"), TAGWIRE, "perf", "--listen", server.address, "--link", LINK]
    assert_one_line(run(*listen), 1, "DDP package", "add ,safe-mode-support=1 to the link")
    with node_on("net_ice", link=LINK + ",safe-mode-support=1") as node, serving(server, link=node.link):
        crosses(hosts)


@pytest.mark.parametrize("link", ["af_packet:eth0", "af_xdp:eth0"])
def test_a_program_that_has_started_dpdk_opens_a_link_beside_its_own_port(hosts, link):
    client, server = hosts
    with serving(server):
        client.run(BUILD / "tests/own_dpdk", link, server.address)


def test_mlx4_serves_ipv4_on_an_interface_with_both_families(hosts, node_on):
    hosts[1].bring_up("eth0", "fd00::2")
    with node_on("net_mlx4") as node, serving(hosts[1], link=node.link):
        crosses(hosts)
