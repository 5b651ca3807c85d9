from pathlib import Path

import pytest

from latprobe.module.families import families

INTEL = [(0xC0, 0xC3), (0x1500, 0x1503), (0x1580, 0x1583), (0x4000, 0x41FF), (0x5B50, 0x5B53)]
INTEL += [(0xB600, 0xB6FF), (0xC030, 0xC033), (0x10000, 0x1FFFF)]

# First and last bytes that a read clears, latches or locks, from the drivers' sources.
HARMFUL = {
    "e100": [(0x08, 0x13)],
    "e1000": INTEL,
    "e1000e": INTEL,
    "igb": INTEL,
    "igc": INTEL,
    "ixgbe": [(0x800, 0x803), (0x1030, 0x1033), (0x1430, 0x1433), (0x3FA0, 0x1FFFF)],
    "i40e": [(0x38780, 0x38783), (0x85040, 0x85143), (0x1E4100, 0x1E4223)],
    "ice": [(0x16CA00, 0x16CA03), (0x88880, 0x889FF), (0xA4200, 0xA4203)],
    "igbvf": [(0x1580, 0x1583), (0xC40, 0xC43)],
    "ixgbevf": [(0x100, 0x103), (0x2FC, 0x2FF)],
    "iavf": [(0x4800, 0x4803)],
    "mlx5_core": [(8, 1 << 32)],
    "r8169": [],
    "8139cp": [(0x3E, 0x3F)],
    "tg3": [(0x80, 0x87), (0x800, 0x8FF), (0x224C, 0x2253), (0x8000, 1 << 32)],
    "sfc": [(0x14, 1 << 32)],
    "vmxnet3": [(0x20, 0x23), (0x38, 0x3B)],
    "virtio-pci": [(0x18, 1 << 32)],
}


@pytest.mark.parametrize("driver", families())
def test_no_allowed_byte_is_one_that_a_read_disturbs(driver):
    for offset, width in families()[driver].registers.values():
        assert offset % width == 0
        for first, last in HARMFUL[driver]:
            assert offset + width <= first or offset > last


@pytest.mark.parametrize("driver", families())
def test_exactly_the_registers_that_are_used_are_allowed(driver):
    family = families()[driver]
    assert {family.plain, family.status, family.head} - {None} == set(family.registers)
    assert all(len(name) < 24 for name in family.registers)


def documented(driver, family):
    def register(name):
        offset, width = family.registers[name]
        return f"{name} {offset:#x}" + (f" ({8 * width}-bit)" if width != 4 else "")

    status = register(family.status) if family.status else "none"
    cells = [
        f"`{driver}`",
        str(family.base) + "".join(f", or 0 on {device:#06x}" for device in family.bar0_devices),
        register(family.plain),
        status + (f" for {family.status_for}" if family.status_for else ""),
        register(family.head) if family.head else "none",
        ", ".join(f"{mode} {reads}" for mode, reads in family.reads_per_interrupt.items()),
        family.tested_on or "untested",
    ]
    return f"| {' | '.join(cells)} |"


def test_the_manual_lists_the_table():
    page = (Path(__file__).parents[2] / "docs/nics.md").read_text()
    listed = page.split("## Families")[1].split("\n## ")[0]
    rows = [line for line in listed.splitlines() if line.startswith("| `")]
    assert rows == [documented(*row) for row in families().items()]


def test_sfc_physical_functions_use_the_bar_that_the_driver_maps():
    # efx_pci_table and efx_ef10_pf_mem_bar() in Linux 6.12
    expected = dict.fromkeys([0x0903, 0x0923, 0x0A03, 0x0C03, 0x2C03, 0x8C03, 0xAC03], 2)
    sfc = families()["sfc"]
    bars = {device: 0 if device in sfc.bar0_devices else sfc.base for device in sfc.devices}
    assert bars == expected | {0x0B03: 0}
