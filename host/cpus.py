"""Which CPU a measurement runs on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from latprobe.host.errors import UsageError
from latprobe.host.interfaces import Interface
from latprobe.host.machine import read_setting


def choose_cpu(requested: int | None, nic: Interface | None = None) -> int:
    """Validate `requested`, or default to the last allowed CPU on the NUMA node of `nic`.

    The last, because the first CPU runs most housekeeping.
    """
    allowed = os.sched_getaffinity(0)
    if requested is None:
        return max(prefer_local_cpus(allowed, nic))
    if requested not in allowed:
        # An isolated CPU is outside the inherited mask, yet is the one that users want.
        try:
            with pinned(requested):
                pass
        except OSError, OverflowError:
            raise UsageError(
                f"CPU {requested} is not online, or not open to this process",
                f"choose one such as {max(allowed)}",
            ) from None
    return requested


def prefer_local_cpus(cpus: set[int], nic: Interface | None) -> set[int]:
    """Return the `cpus` on the NUMA node of `nic`, or all of them if it has none."""
    directory = nic.pci_directory if nic else None
    local_cpus = read_cpu_list(directory / "local_cpulist") if directory else []
    return cpus.intersection(local_cpus) or cpus


def read_cpu_list(path: Path) -> list[int]:
    """Return the CPUs in a file that holds a list such as 0-3,8."""
    spans = [span.split("-") for span in (read_setting(path) or "").split(",") if span]
    return [cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)]


@contextmanager
def pinned(cpu: int) -> Iterator[None]:
    """Keeps the calling thread on `cpu`."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
