"""Where the kernel describes devices and CPUs, and the lists of CPUs that it writes."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from latprobe.host.machine import read_setting

ROOT = Path("/")


def device_directory(bdf: str) -> Path:
    return ROOT / "sys/bus/pci/devices" / bdf


def read_number(path: Path) -> int | None:
    """None stands for a missing file too, and for the kernel's -1."""
    text = read_setting(path) or ""
    return int(text) if text.isdecimal() else None


def number_list(numbers: Iterable[int]) -> str:
    """Format `numbers` as the kernel formats a CPU list: 0-3,8."""
    steps = groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in run] for _, run in steps]
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
