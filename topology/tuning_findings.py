"""What about a running machine's settings costs its NICs time. Nothing here changes one."""

import ctypes
import fcntl
import math
import os
import shlex
import socket
import struct
from collections.abc import Iterator, Sequence

from latprobe.host.cpus import read_cpu_list
from latprobe.host.machine import read_setting
from latprobe.timeline.hardware import Finding, Nic
from latprobe.topology import sysfs
from latprobe.topology.sysfs import number_list

_SIOCETHTOOL = 0x8946
_ETHTOOL_GCOALESCE = 0x0E
_COALESCE_WORDS, _RX_USECS, _ADAPTIVE_RX = 23, 1, 10  # of struct ethtool_coalesce
_MODES_IN_RX_USECS = {
    "e1000": (1, 3, 4),
    "e1000e": (1, 3, 4),
    "igb": (1, 3),
    "igbvf": (2, 3),
    "igc": (1, 3),
    "ixgbe": (1,),
    "ixgbevf": (1,),
}
_MIN_RX_USECS = {"igbvf": 1}  # what the driver reports after `rx-usecs 0`
_SHALLOW_IDLE_US = 10  # C1 and C1E


def tuning_findings(nics: Sequence[Nic], probe_cpu: int | None) -> list[Finding]:
    each = [
        found
        for nic in nics
        for found in (*_numa(nic, probe_cpu), *_coalescing(nic), *_find_software_coalescing(nic))
    ]
    return [*each, *_idle(nics, probe_cpu)]


def _numa(nic: Nic, probe_cpu: int | None) -> Iterator[Finding]:
    local = set(read_cpu_list(sysfs.device_directory(nic.bdf) / "local_cpulist"))
    if nic.numa_node is None or not local:
        return
    home = f"The NIC is on node {nic.numa_node}, with CPUs {number_list(local)}"
    if remote := [each for each in nic.interrupts or [] if not local.issuperset(each.cpus)]:
        cpus = {cpu for each in remote for cpu in each.cpus} - local
        irqs = ",".join(str(each.irq) for each in remote)
        files = f"/proc/irq/{'{' + irqs + '}' if remote[1:] else irqs}/smp_affinity_list"
        yield Finding(
            kind="irq-numa",
            nics=[nic.bdf],
            title=f"{nic.iface} interrupts another NUMA node",
            evidence=f"{home}, but IRQ {number_list(each.irq for each in remote)} goes to CPU "
            f"{number_list(cpus)}.",
            fix=f"`echo {number_list(local)} | sudo tee {files}`, with irqbalance stopped",
        )
    if probe_cpu is not None and probe_cpu not in local:
        yield Finding(
            kind="probe-numa",
            nics=[nic.bdf],
            title=f"{nic.iface} was measured from another NUMA node",
            evidence=f"{home}, but latprobe ran on CPU {probe_cpu}.",
            fix=f"measure again with `--cpu {max(local)}`",
        )


def _coalescing(nic: Nic) -> Iterator[Finding]:
    rx_usecs, adaptive = read_coalescing(nic.iface or "")
    if not adaptive and rx_usecs <= _MIN_RX_USECS.get(nic.driver or "", 0):
        return
    if adaptive:
        evidence = "adaptive-rx is on: the driver holds interrupts back more as traffic grows."
    elif rx_usecs in _MODES_IN_RX_USECS.get(nic.driver or "", ()):
        evidence = f"rx-usecs is {rx_usecs}, by which {nic.driver} means a rate that it adapts."
    else:
        evidence = f"rx-usecs is {rx_usecs}: a packet can wait that many us for its interrupt."
    settings = "adaptive-rx off rx-usecs 0" if adaptive else "rx-usecs 0"
    yield Finding(
        kind="coalescing",
        nics=[nic.bdf],
        title=f"{nic.iface} coalesces interrupts",
        evidence=evidence,
        fix=f"`sudo ethtool -C {shlex.quote(nic.iface or '')} {settings}`",
    )


def _find_software_coalescing(nic: Nic) -> Iterator[Finding]:
    """NAPI's own timer, which ethtool does not show. r8169 enables it by default."""
    device = sysfs.device_directory(nic.bdf)
    # Below the device, since /sys/class/net may show another namespace's interface of that name.
    for parent in (device, *device.glob("virtio*")):
        directory = parent / "net" / (nic.iface or "")
        if not (timeout_ns := sysfs.read_number(directory / "gro_flush_timeout")):
            continue
        evidence = f"gro_flush_timeout is {timeout_ns} ns"
        if defer_count := sysfs.read_number(directory / "napi_defer_hard_irqs"):
            evidence += (
                f" and napi_defer_hard_irqs is {defer_count}: after a poll, interrupts stay masked,"
                " so a packet can wait that long for a timer and then has no irq stage."
            )
        else:
            evidence += ": GRO can hold a packet that long for others to merge with."
        path = shlex.quote(f"/sys/class/net/{nic.iface}/gro_flush_timeout")
        yield Finding(
            kind="coalescing",
            nics=[nic.bdf],
            title=f"{nic.iface} coalesces in software",
            evidence=evidence,
            fix=f"`echo 0 | sudo tee {path}`",
        )


def read_coalescing(iface: str) -> tuple[int, bool]:
    """rx-usecs and adaptive-rx. A driver that has no such settings holds nothing back."""
    words = (ctypes.c_uint32 * _COALESCE_WORDS)(_ETHTOOL_GCOALESCE)
    request = struct.pack("16sP16x", os.fsencode(iface), ctypes.addressof(words))
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            fcntl.ioctl(handle, _SIOCETHTOOL, request)
    except OSError:
        return 0, False
    return words[_RX_USECS], bool(words[_ADAPTIVE_RX])


def _idle(nics: Sequence[Nic], probe_cpu: int | None) -> Iterator[Finding]:
    cpus = {cpu for nic in nics for each in nic.interrupts or [] for cpu in each.cpus}
    if nics and probe_cpu is not None:
        cpus.add(probe_cpu)
    limit_us = _latency_limit_us() if cpus else 0
    deepest = {cpu: max(states) for cpu in cpus if (states := list(_deep_states(cpu, limit_us)))}
    if deepest:
        exit_us, name = max(deepest.values())
        yield Finding(
            kind="idle",
            nics=[nic.bdf for nic in nics],
            title="Deep idle states are on",
            evidence=f"CPU {number_list(deepest)} may sleep as deep as {name}, which takes up to "
            f"{exit_us} us to leave when a packet comes.",
            fix=f"`sudo cpupower -c {number_list(deepest)} idle-set -D {_SHALLOW_IDLE_US + 1}`",
        )


def _deep_states(cpu: int, limit_us: float) -> Iterator[tuple[int, str]]:
    """The exit latency and name of each that the CPU may enter."""
    folder = sysfs.ROOT / f"sys/devices/system/cpu/cpu{cpu}"
    # Here "n/a" allows no latency at all, and 0 any.
    limit = folder / "power/pm_qos_resume_latency_us"
    if read_setting(limit) == "n/a":
        return
    limit_us = min(limit_us, sysfs.read_number(limit) or math.inf)
    for state in folder.glob("cpuidle/state*"):
        exit_us = sysfs.read_number(state / "latency") or 0
        if _SHALLOW_IDLE_US < exit_us <= limit_us and read_setting(state / "disable") != "1":
            yield exit_us, read_setting(state / "name") or state.name


def _latency_limit_us() -> float:
    """The limit that a program such as tuned holds for all CPUs. Only root can read it."""
    try:
        with (sysfs.ROOT / "dev/cpu_dma_latency").open("rb", buffering=0) as limit:
            return int(struct.unpack("i", limit.read(4))[0])
    except OSError:
        return math.inf
