"""The one clock that latprobe and its probes share."""

from latprobe.host.errors import UnsupportedError
from latprobe.host.machine import read_setting

CLOCKSOURCE_DIRECTORY = "/sys/devices/system/clocksource/clocksource0"
_SLOW_CLOCKSOURCES = ("hpet", "acpi_pm", "jiffies", "refined-jiffies")


def require_fast_clocksource() -> None:
    """Probes read the clock in every system call and interrupt, so it must be fast and precise."""
    clocksource = read_setting(f"{CLOCKSOURCE_DIRECTORY}/current_clocksource")
    if clocksource in _SLOW_CLOCKSOURCES:
        require_stable_tsc()
        raise UnsupportedError(
            f"the kernel's clocksource is {clocksource}, which is too slow or coarse for probes",
            f"echo tsc | sudo tee {CLOCKSOURCE_DIRECTORY}/current_clocksource",
        )


def require_stable_tsc() -> None:
    """The kernel removes a TSC that drifts or stops from available_clocksource."""
    available = read_setting(f"{CLOCKSOURCE_DIRECTORY}/available_clocksource")
    if available and "tsc" not in available:
        clocksource = read_setting(f"{CLOCKSOURCE_DIRECTORY}/current_clocksource")
        raise UnsupportedError(
            f"the kernel has marked the TSC unstable, and its clocksource is {clocksource}",
            "`dmesg | grep -i tsc` says why; give a virtual machine an invariant TSC",
        )


def require_kernels_clock() -> None:
    """Check that probes can use the monotonic clock, and that no time namespace shifts ours."""
    require_fast_clocksource()
    offsets = (read_setting("/proc/self/timens_offsets") or "").split()
    if offsets and offsets[1:3] != ["0", "0"]:
        raise UnsupportedError(
            "packets cannot be timed in a time namespace, whose clock is not the kernel's",
            "run latprobe outside it",
        )
