"""In the guest, against its wiring, /proc/interrupts, ethtool and lspci itself."""

import re

from msgspec.structs import asdict

from tests.support.cli import assert_refused
from tests.topology.listings import described


def test_the_router_ports(guest):
    nics = {nic["iface"]: nic for nic in guest.report("topo")["nics"]}
    switched, plain = nics["eth0"], nics["eth1"]
    types = [bridge["pcie_type"] for bridge in switched["bridges"]]
    assert types == ["Root Port", "Upstream Port", "Downstream Port"]
    assert (switched["driver"], switched["interrupt_mode"]) == ("e1000e", "MSI-X")
    assert (plain["driver"], plain["interrupt_mode"], plain["link"]) == ("e100", "INTx", None)

    table = guest.output("cat /proc/interrupts")
    saved = {nic.bdf: nic for nic in described(guest.output("lspci -nvv"))[0]}
    for name, nic in nics.items():
        irqs = re.findall(rf"^ *(\d+):.*\b{name}\b", table, re.MULTILINE)
        assert [each["irq"] for each in nic["interrupts"]] == list(map(int, irqs))
        assert all(each["cpus"] for each in nic["interrupts"])
        link = saved[nic["bdf"]].link
        assert (nic["path"], nic["link"]) == (saved[nic["bdf"]].path, link and asdict(link))


def test_the_fix_for_coalescing_works(guest):
    def findings():
        return {found["kind"]: found for found in guest.report("topo", "eth0")["findings"]}

    before = re.search(r"rx-usecs:\s*(\d+)", guest.output("ethtool -c eth0"))[1]
    try:
        guest.output("ethtool -C eth0 rx-usecs 50")
        found = findings()["coalescing"]
        assert "rx-usecs is 50" in found["evidence"]
        guest.output(found["fix"].strip("`").removeprefix("sudo "))
        assert set(findings()) == {"switch"}
    finally:
        guest.output(f"ethtool -C eth0 rx-usecs {before}")


def test_without_root(guest):
    def as_root_and_nobody():
        import os

        from latprobe.host.interfaces import find_interface
        from latprobe.topology.live import survey

        interfaces = [find_interface("lo"), find_interface("eth0")]
        root = survey(interfaces)
        os.setuid(65534)
        return root, survey(interfaces)

    ((root,), _), ((nobody,), findings) = guest.call(as_root_and_nobody)
    assert (nobody.path, nobody.interrupts, nobody.pcie_type) == (root.path, root.interrupts, None)
    assert (nobody.link.speed_gts, nobody.link.width) == (root.link.speed_gts, root.link.width)
    assert "switch" in [found.kind for found in findings]


def test_interfaces_that_are_no_nic(guest):
    assert_refused(guest.latprobe("topo", "lo"), 3, "not a PCI device")
    assert_refused(guest.latprobe("topo", "absent0"), 2, "eth0")
