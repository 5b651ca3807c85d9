import pytest

from latprobe.cli.views.terminal import print_run
from latprobe.timeline.machine import Machine
from latprobe.timeline.run import Run
from tests.topology.listings import SWITCHED, described, entry


def findings(port=(), nic=(), at="00:02.0"):
    text = entry(at, "Root Port", buses=(1, 1), **dict(port))
    return described(text + entry("01:00.0", **dict(nic)) + entry("01:00.1", **dict(nic)))[1]


def test_a_good_slot_has_none():
    assert findings(port={"best": "16GT/s, Width x16", "now": "8GT/s, Width x8"}) == []


@pytest.mark.parametrize(
    ("slot", "now", "verdict", "command"),
    [
        ("8GT/s, Width x4", "8GT/s, Width x4", "slot is why", "dmidecode"),
        ("5GT/s, Width x16", "5GT/s, Width x8", "slot is why", "dmidecode"),
        ("8GT/s, Width x16", "8GT/s, Width x4", "slot is not why", "setpci -s 0000:00:02.0"),
        ("8GT/s, Width x4", "2.5GT/s, Width x4", "only part", "setpci -s 0000:00:02.0"),
    ],
)
def test_whether_the_slot_is_why(slot, now, verdict, command):
    (found,) = findings(port={"best": slot, "now": now}, nic={"now": now})
    assert (found.kind, found.nics) == ("link", ["0000:01:00.0", "0000:01:00.1"])
    assert verdict in found.evidence
    assert command in found.fix


@pytest.mark.parametrize(
    ("port", "nic", "files"),
    [
        ("L1 Enabled", "L1 Enabled", ["l1_aspm"]),
        ("L0s L1 Enabled", "L0s L1 Enabled", ["l0s_aspm", "l1_aspm"]),
        ("L0s Enabled", "Disabled", ["l0s_aspm"]),
        ("L1 Enabled", "Disabled", []),
    ],
)
def test_aspm(port, nic, files):
    fixes = "".join(found.fix for found in findings(port={"aspm": port}, nic={"aspm": nic}))
    assert [name for name in ("l0s_aspm", "l1_aspm") if f"01:00.0/link/{name}" in fixes] == files


@pytest.mark.parametrize(
    ("at", "name", "kinds"),
    [
        ("00:1c.0", "PCI bridge: Intel Corporation Device a110", ["chipset"]),
        ("00:1c.0", "0604: 8086:a110", ["chipset"]),
        ("00:0c.0", "PCI bridge: Intel Corporation Device 1bbc", ["chipset"]),
        ("00:01.0", "PCI bridge: Intel Corporation 4 Series Chipset PCI Express Root Port", []),
        ("00:1c.0", "PCI bridge: Red Hat, Inc. QEMU PCIe Root port", []),
    ],
)
def test_chipset(at, name, kinds):
    assert [found.kind for found in findings(port={"title": name}, at=at)] == kinds


@pytest.mark.parametrize(("name", "built_in"), [("I217-LM", True), ("8255xER/82551IT", False)])
def test_nic_on_the_root_bus(name, built_in):
    found = described(f"00:19.0 Ethernet controller: Intel Corporation {name}\n")[1]
    assert [each.kind for each in found] == ["chipset"] * built_in


def test_a_switch_and_its_own_link():
    slow_uplink = SWITCHED.replace(
        "LnkSta:\tSpeed 16GT/s, Width x16", "LnkSta:\tSpeed 16GT/s, Width x4"
    )
    assert [found.title for found in described(slow_uplink)[1]] == [
        "The link of 0000:01:00 is below its capability",
        "The link of 0000:03:00 is below its capability",
        "Switch 0000:01:00.0 adds a hop",
    ]


@pytest.mark.parametrize(("command", "fix_shown"), [("topo", True), ("route", False)])
def test_other_reports_are_compact(capsys, command, fix_shown):
    nics, found, _ = described(SWITCHED)
    print_run(Run(command=command, machine=Machine(), nics=nics, findings=found))
    shown = capsys.readouterr().out
    assert all(bdf[5:] in shown for bdf in [*nics[0].path, nics[0].bdf])
    assert all(each.title in shown for each in found)
    assert ("dmidecode" in shown) == fix_shown


@pytest.mark.parametrize(
    ("aspm", "port_flag", "nic_flag", "is_named"),
    [
        ("L1 Enabled", "+", "+", True),
        ("L1 Enabled", "-", "+", False),
        ("L1 Enabled", "+", "-", False),
        ("L0s Enabled", "+", "+", False),
    ],
)
def test_l1_2_is_named_when_both_ends_enable_it(aspm, port_flag, nic_flag, is_named):
    def make_options(flag):
        lines = [
            "\tL1SubCap: PCI-PM_L1.2+ PCI-PM_L1.1+ ASPM_L1.2+ ASPM_L1.1+ L1_PM_Substates+",
            f"\tL1SubCtl1: PCI-PM_L1.2+ PCI-PM_L1.1+ ASPM_L1.2{flag} ASPM_L1.1-",
        ]
        return {"aspm": aspm, "extra_lines": lines}

    (found,) = findings(port=make_options(port_flag), nic=make_options(nic_flag))
    assert ("L1.2" in found.evidence) == is_named
    assert "L1.1" not in found.evidence


def test_virtual_function_shares_the_finding_of_its_physical_function():
    sriov = [
        "\tInitial VFs: 64, Total VFs: 64, Number of VFs: 2, Function Dependency Link: 00",
        "\tVF offset: 384, stride: 2, Device ID: 10ed",
    ]
    text = entry("00:02.0", "Root Port", buses=(1, 2))
    text += entry("01:00.0", now="8GT/s, Width x4", extra_lines=sriov)
    text += "".join(entry(f"02:10.{number}", now="unknown, Width x0") for number in (1, 2))
    nics, (found,), _ = described(text)
    assert [nic.physical_function for nic in nics] == [None, None, "0000:01:00.0"]
    assert found.nics == ["0000:01:00.0", "0000:02:10.2"]
