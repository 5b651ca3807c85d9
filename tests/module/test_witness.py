"""QEMU's own log of device accesses is the witness of what the module does.

The kernel and its drivers are confined to CPU 0 and the module is called on CPU 1, so whatever the
log shows for CPU 1 is the module's doing.
"""

import errno
import re
from collections import Counter

import pytest

from latprobe.lab.guest.kernels import fetch_kernel
from latprobe.module.build import run_kbuild
from latprobe.module.families import families
from latprobe.module.source import write_source
from tests.support.cli import assert_refused
from tests.support.guest import Guest

KERNEL = "6.12"
ADDED = [
    "e1000",
    "virtio-net-pci",
    "rtl8139",
    "vmxnet3",
    "pcnet",
    "virtio-net-pci,disable-modern=on",
]
# QEMU's model: its interface, and the (BAR, first, last) bytes that a read clears or locks.
INTEL = [(0, 0xC0, 0xC3), (0, 0x4000, 0x41FF), (0, 0x5B50, 0x5B53)]
MODELS = {
    "e1000e": ("eth0", INTEL),
    "i82559er": ("eth1", []),
    "e1000": ("eth3", INTEL),
    "virtio-net-pci": ("eth4", [(4, 0x1000, 0x1FFF)]),
    "rtl8139": ("eth5", [(1, 0x3E, 0x3F)]),
    "vmxnet3": ("eth6", [(1, 0x38, 0x3B)]),
}
PCNET, LEGACY_VIRTIO = "eth7", "eth8"
ACCESS = re.compile(r"ops_(read|write) cpu 1 .* addr (\w+) value \w+ size (\d+) name '(.*)'")
SINGLE, GROUP, REPLAY = range(3)


class Witness:
    def __init__(self, guest, log):
        self.guest = guest
        self._log = log

    def accesses(self):
        """CPU 1's since the last call, less its own timer and the reading of configuration."""
        found = [match.groups() for line in self._log if (match := ACCESS.search(line))]
        return [
            (kind, int(address, 16), int(size), region)
            for kind, address, size, region in found
            if region not in ("apic-msi", "pci-conf-idx")
            and (kind, region) not in [("read", "pci-conf-data"), ("read", "pcie-mmcfg-mmio")]
        ]

    def reads(self, iface):
        """Those as (BAR, offset, width), where all must be reads of `iface`."""
        accesses = self.accesses()
        table = self.guest.output(
            f"cd -P /sys/class/net/{iface}/device; cat resource ../resource; :"
        )
        bars = [[int(word, 16) for word in line.split()[:2]] for line in table.splitlines()[:6]]
        reads = []
        for kind, address, width, region in accesses:
            assert kind == "read", region
            if region == "rtl8139":  # logged from its port BAR's base, whichever BAR was read
                address = bars[1][0] + address % 256
            (bar,) = (n for n, (first, last) in enumerate(bars) if first <= address <= last)
            reads.append((bar, address - bars[bar][0], width))
        return reads


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    log = tmp_path_factory.mktemp("witness") / "accesses.log"
    qemu = ["-trace", "memory_region_ops_*", "-D", log]
    for n, model in enumerate(ADDED):
        qemu += ["-netdev", f"hubport,id=added{n},hubid={n}"]
        qemu += ["-device", f"{model},netdev=added{n},mac=02:00:00:00:00:{n + 3:02},romfile="]
    arguments = [f"--qemu-arg={word}" for word in qemu]
    # A tickless CPU 0 would hand the drivers' timers to CPU 1.
    arguments += [f"--append={word}" for word in ("isolcpus=1", "irqaffinity=0", "nohz=off")]
    with Guest(KERNEL, vm_args=arguments, folder=folder) as guest, log.open() as lines:
        guest.call(name_by_address)
        yield Witness(guest, lines)


@pytest.fixture
def witness(booted):
    booted.accesses()
    yield booted
    assert not booted.guest.new_trouble()


def name_by_address():
    import subprocess
    import time
    from pathlib import Path

    nics = {nic.name: (nic / "address").read_text() for nic in Path("/sys/class/net").iterdir()}
    added = {name: int(mac[-3:]) for name, mac in nics.items() if mac.startswith("02:00:00:00:00")}
    batch = [f"link set {name} name was{number}" for name, number in added.items()]
    batch += [f"link set was{number} name eth{number} up" for number in added.values()]
    subprocess.run(["ip", "-batch", "-"], input="\n".join(batch), text=True, check=True)
    while any(Path(f"/sys/class/net/eth{n}/carrier").read_text() != "1\n" for n in range(3, 9)):
        time.sleep(0.05)


def ask_the_node(requests):
    """Sends (iface, pattern, gap, registers) straight to the device node; returns the errnos."""
    import ctypes
    import fcntl
    import os
    import socket
    import struct

    from latprobe.host.cpus import pinned
    from latprobe.module.loader import loaded

    samples = ctypes.create_string_buffer(56 * 5)
    errnos = []
    with loaded() as node:
        assert os.stat("/dev/latprobe").st_mode & 0o777 == 0o600  # noqa: PTH116
        for iface, pattern, gap, registers in requests:
            places = [*(number for register in registers for number in register), 0, 0, 0][:6]
            fields = [socket.if_nametoindex(iface), pattern, 5, gap, *places, 0, 0]
            request = bytearray(struct.pack("Q12I", ctypes.addressof(samples), *fields))
            with pinned(1):
                try:
                    errnos.append(fcntl.ioctl(node, 0xC038B902, request))
                except OSError as error:
                    errnos.append(error.errno)
    return errnos


@pytest.mark.parametrize("model", MODELS)
def test_it_reads_exactly_what_it_reports_and_writes_nothing(witness, model):
    iface, harmful = MODELS[model]
    run = witness.guest.report("mmio", iface, "-n", 70, "--cpu", 1)
    reported = Counter()
    for read in run["reads"]:
        reported[read["bar"], read["offset"], read["width"]] += read["ns"]["n"]

    assert Counter(witness.reads(iface)) == reported
    assert reported.total() == 70 + 70 + 68 + 2 * 70
    for bar, offset, width in reported:
        assert not any(
            bar == b and first < offset + width <= last + width for b, first, last in harmful
        )
    assert run["devices"][0]["tested_on"] == f"QEMU {model}"


def test_only_these_models_are_marked_as_tested():
    marked = {family.tested_on for family in families().values()} - {None}
    assert marked == {f"QEMU {model}" for model in MODELS}


def test_per_cpu_reads_come_from_their_cpu(witness):
    run = witness.guest.report("mmio", "eth0", "-n", 9, "--cpu", 1, "--per-cpu")
    assert [read["cpu"] for read in run["reads"] if read["pattern"] == "per-cpu"] == [0, 1]
    on_cpu_1 = sum(read["ns"]["n"] for read in run["reads"] if read["cpu"] == 1)
    assert len(witness.reads("eth0")) == on_cpu_1


def test_a_request_off_the_list_is_refused_and_reads_nothing(witness):
    status, icr = (0, 0x08, 4), (0, 0xC0, 4)
    off_list = [icr, (0, 0xC1, 1), (0, 0x5B50, 4), (0, 0x09, 4), (0, 0x08, 2), (0, 0x08, 8)]
    off_list += [(0, 0x08, 0), (1, 0x08, 4), (2**32 - 1, 0x08, 4), (0, 2**32 - 4, 4)]
    refused = [(("eth0", SINGLE, 0, [register]), errno.EACCES) for register in off_list] + [
        (("eth0", GROUP, 0, [icr]), errno.EACCES),
        (("eth0", REPLAY, 0, [status, icr]), errno.EACCES),
        (("eth1", SINGLE, 0, [status]), errno.EACCES),  # allowed, but on another family
        (("eth4", SINGLE, 0, [(4, 0x1000, 1)]), errno.EACCES),
        ((PCNET, SINGLE, 0, [(1, 0, 4)]), errno.EOPNOTSUPP),
        (("lo", SINGLE, 0, [status]), errno.ENODEV),
        (("eth0", 3, 0, [status]), errno.EINVAL),
        (("eth0", SINGLE, 10_001, [status]), errno.EINVAL),
    ]
    requests, errnos = zip(*refused, (("eth0", SINGLE, 0, [status]), 0), strict=True)
    assert witness.guest.call(ask_the_node, requests) == list(errnos)
    assert witness.reads("eth0") == [status] * 5


def test_a_nic_that_is_down_asleep_or_not_decoding_is_not_read(witness):
    def setpci(iface, setting):
        return f"setpci -s $(basename $(readlink /sys/class/net/{iface}/device)) {setting};"

    guest = witness.guest
    guest.output(
        setpci("eth2", "CAP_PM+4.w=3:3") + setpci("eth5", "COMMAND=0:2") + "ip link set eth3 down"
    )
    try:
        requests = [(name, SINGLE, 0, [(0, 0x08, 4)]) for name in ("eth2", "eth3", "eth5")]
        assert guest.call(ask_the_node, requests) == [errno.EHOSTDOWN, errno.ENETDOWN, errno.ENXIO]
        assert_refused(guest.latprobe("mmio", "eth3"), 3, "is down", "ip link set eth3 up")
        assert witness.accesses() == []
    finally:
        guest.output(setpci("eth5", "COMMAND=2:2") + "ip link set eth3 up")


def test_an_unsupported_nic_is_refused(witness):
    assert_refused(witness.guest.latprobe("mmio", PCNET), 3, "pcnet32", "e1000e")
    assert_refused(witness.guest.latprobe("mmio", LEGACY_VIRTIO, "--cpu", 1), 3, "docs/nics.md")
    assert witness.accesses() == []


def test_it_stops_at_the_first_all_ones(witness, tmp_path):
    """No model ever fails to answer, so this module reads a multicast filter that is wide open."""
    write_source(tmp_path)
    table = tmp_path / "families.inc"
    table.write_text(table.read_text().replace('"IntrMask", 0x3c', '"IntrMask", 0x8'))
    run_kbuild(fetch_kernel(KERNEL).headers, tmp_path)
    witness.guest.output("ip link set eth5 allmulticast on")

    altered = {"LATPROBE_MODULE": tmp_path / "latprobe.ko"}
    result = witness.guest.latprobe("mmio", "eth5", "-n", 8, "--cpu", 1, env=altered)

    assert_refused(result, 1, "all ones")
    assert result.stdout == ""
    assert witness.reads("eth5") == [(1, 0x40, 4)] * 24 + [(1, 0x08, 2)]


def test_lockdown_is_explained(witness):
    """Last in this file, since only a boot ends a lockdown."""
    security = "/sys/kernel/security"
    witness.guest.output(
        f"mount -t securityfs none {security}; echo integrity >{security}/lockdown"
    )
    assert_refused(witness.guest.latprobe("mmio", "eth0"), 3, "in lockdown", "Secure Boot")
