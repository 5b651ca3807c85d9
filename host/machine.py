"""Describes the machine that a run is made on."""

import ctypes
import os
import re
from functools import cache
from pathlib import Path

from latprobe.host.native import library
from latprobe.timeline.machine import Machine

_COLD_AFTER_NS = 10_000_000
_EMPTY_CALLS = 21
_TUNING = {
    "clocksource": "/sys/devices/system/clocksource/clocksource0/current_clocksource",
    "governor": "/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor",
    "idle_driver": "/sys/devices/system/cpu/cpuidle/current_driver",
    "isolated_cpus": "/sys/devices/system/cpu/isolated",
    "smt": "/sys/devices/system/cpu/smt/control",
    "spectre_v2": "/sys/devices/system/cpu/vulnerabilities/spectre_v2",
    "busy_poll": "/proc/sys/net/core/busy_poll",
    "busy_read": "/proc/sys/net/core/busy_read",
    "default_qdisc": "/proc/sys/net/core/default_qdisc",
    "netdev_budget": "/proc/sys/net/core/netdev_budget",
}


def read_setting(path: str | Path) -> str | None:
    """A one-line file of sysfs or procfs, or None where the kernel has none."""
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return None


@cache
def this_machine() -> Machine:
    model = re.search(r"^model name\s*: (.*)", read_setting("/proc/cpuinfo") or "", re.MULTILINE)
    return Machine(
        kernel=os.uname().release,
        cpu=model[1] if model else None,
        tsc_hz=int(round(_counter_hz(), -4)),
        emulated=bool(library("machine").machine_is_emulated()) or "LATPROBE_GUEST" in os.environ,
        cpus=os.cpu_count(),
        exact=os.environ.get("LATPROBE_EXACT") == "1",
        tuning={name: value for name, path in _TUNING.items() if (value := read_setting(path))},
    )


def empty_syscall_ns(pause_ns: float = 0) -> float:
    """Its median when calls are that far apart: caches cool. No probe may be on system calls."""
    kind = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
    call = kind(("machine_empty_syscall_ns", library("machine")))
    pause_ns = int(min(pause_ns, _COLD_AFTER_NS))
    return float(sorted(call(pause_ns) for _ in range(_EMPTY_CALLS))[_EMPTY_CALLS // 2])


def _counter_hz() -> float:
    return float(ctypes.CFUNCTYPE(ctypes.c_double)(("machine_counter_hz", library("machine")))())
