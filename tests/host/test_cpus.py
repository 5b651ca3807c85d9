"""The default CPU follows the NIC's NUMA node."""

import os
from types import SimpleNamespace

import pytest

from latprobe.host.cpus import choose_cpu


@pytest.mark.parametrize(
    ("local_cpulist", "requested", "expected"),
    [("0-3,8-11", None, 11), ("0-3,8-11", 14, 14), ("16-23", None, 15), ("", None, 15)],
)
def test_choose_cpu(tmp_path, monkeypatch, local_cpulist, requested, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    (tmp_path / "local_cpulist").write_text(f"{local_cpulist}\n")
    assert choose_cpu(requested, SimpleNamespace(pci_directory=tmp_path)) == expected


def test_commands_default_to_a_cpu_local_to_the_nic(guest):
    cpu_list = "/sys/class/net/eth0/device/local_cpulist"
    guest.output(f"echo 0 >/run/local_cpulist && mount --bind /run/local_cpulist {cpu_list}")
    try:
        commands = [
            ["tx", "--to", "198.19.0.2", "--no-map"],
            ["rx", "--in", "eth0", "--from", "A"],
            ["route", "--ping", "--no-map", "--no-mmio"],
            ["mmio", "eth0"],
            ["tx", "--no-map"],  # a private network has no NIC
        ]
        cpus = [guest.report(*command, "-n", 30)["settings"]["cpu"] for command in commands]
    finally:
        guest.output(f"umount {cpu_list}")
    assert cpus == [0, 0, 0, 0, 1]
