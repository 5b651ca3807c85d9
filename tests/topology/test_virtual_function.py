"""A virtual function and L1 substates, which the guest lacks, on a sysfs made of files."""

from types import SimpleNamespace

import pytest

from latprobe.topology import sysfs
from latprobe.topology.live import survey
from tests.topology.listings import config_space

PORT, PHYSICAL, VIRTUAL = "0000:00:02.0", "0000:01:00.0", "0000:02:10.0"


@pytest.mark.parametrize("readable_bytes", [256, 64], ids=["root", "unprivileged"])
def test_link_is_read_from_the_physical_function(tmp_path, monkeypatch, readable_bytes):
    def add_device(path, space, files):
        directory = tmp_path / "sys/devices" / path
        (directory / "link").mkdir(parents=True)
        (directory / "config").write_bytes(space[:readable_bytes])
        for name, value in ({"vendor": "0x8086", "device": "0x10d3"} | files).items():
            (directory / name).write_text(f"{value}\n")
        sysfs.device_directory(directory.name).parent.mkdir(parents=True, exist_ok=True)
        sysfs.device_directory(directory.name).symlink_to(directory)

    monkeypatch.setattr(sysfs, "ROOT", tmp_path)
    link_files = {
        **{"max_link_width": 8, "current_link_width": 4},
        **{"max_link_speed": "8.0 GT/s PCIe", "current_link_speed": "8.0 GT/s PCIe"},
        **{"link/l1_aspm": 1, "link/l1_1_aspm": 0, "link/l1_2_aspm": 1},
    }
    add_device(PORT, config_space("Root Port", (1, 2), aspm=2), {})
    add_device(f"{PORT}/{PHYSICAL}", config_space(now=(3, 4), aspm=2), link_files)
    add_device(f"{PORT}/{VIRTUAL}", config_space(now=(0, 0)), {})
    (sysfs.device_directory(VIRTUAL) / "physfn").symlink_to(f"../{PHYSICAL}")

    (nic,), (link, aspm) = survey([SimpleNamespace(name="absent0", pci_address=VIRTUAL)])

    assert (nic.bdf, nic.physical_function) == (VIRTUAL, PHYSICAL)
    assert (nic.link.width, nic.link.l1_substates) == (4, "L1.2")
    assert (link.title, link.nics) == ("The link of 0000:01:00 is below its capability", [VIRTUAL])
    assert "L1.2 enabled" in aspm.evidence
    assert f"{PHYSICAL}/link/l1_aspm" in aspm.fix
