"""A node with two emulated PCI NICs under DPDK, whose cables are cut in turn."""
import json

import pytest
from conftest import OWN, TAGWIRE, mend

from tests.daemons import eventually
from tests.namespaces import started
from tests.vm.guest import IOMMU, booted, nic

pytestmark = pytest.mark.slow
SLOTS = (5, 6)


def test_verified_writes_go_on_while_each_cable_is_cut(far):
    wire = far.wire
    wire.ip("link", "add", "bridge1", "type", "bridge")
    wire.bring_up("bridge1", "198.18.1.1")
    devices = [*IOMMU, *(word for slot in SLOTS for word in nic("e1000e", slot))]
    with booted(far.folder, devices, wire) as guest:
        wire.ip("link", "set", f"tap{SLOTS[1]}", "master", "bridge1")
        links = "+".join(f"pci:0000:00:{slot:02}.0" for slot in SLOTS)
        addresses = f'address = ["{OWN}/24", "198.18.1.2/24"]'
        guest.run(f"write_config {links} {far.config(addresses)}")
        mend(guest, "tagwire check --config node.toml")
        guest.run("start_daemon")

        def await_data_on(slot):
            def received():
                return json.loads(wire.ip("-s", "-j", "link", "show", f"tap{slot}"))[0]["stats64"]["rx"]["bytes"]
            before = received()
            eventually(lambda: received() > before + 1_000_000, f"tap{slot} carries data", 20)

        with started(*wire.enter, TAGWIRE, "perf", "--link", "udp:bridge0+udp:bridge1", "--listen", "0.0.0.0:2001",
                     "--key-file", far.key, ready="listening"), far.load(guest, server="198.18.0.1:2001", seconds=25):
            for rail, slot in enumerate(SLOTS):
                wire.ip("link", "set", f"tap{slot}", "nomaster")
                await_data_on(SLOTS[1 - rail])
                wire.ip("link", "set", f"tap{slot}", "master", f"bridge{rail}")
            for rail, slot in enumerate(SLOTS):
                guest.ask_qemu(f"set_link nic{slot} off")
                await_data_on(SLOTS[1 - rail])
                guest.ask_qemu(f"set_link nic{slot} on")
            guest.run("kill -0 $load")
        guest.run("stop_daemon")
