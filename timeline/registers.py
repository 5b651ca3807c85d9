"""Timed register reads, and what they say about a NIC."""

from typing import Literal

from msgspec import Struct, field

from latprobe.timeline.series import Series
from latprobe.timeline.stages import Stage

Pattern = Literal["back-to-back", "after-idle", "grouped", "replay", "per-cpu"]

_OVERLAP = 0.75  # reads overlap if one of a group costs less than this share of a lone one


class Read(Struct, frozen=True, kw_only=True):
    """One value for each read that reached the device: a group's reads share its time equally."""

    iface: str = field(name="iface")
    register: str = field(name="register")
    bar: int = field(name="bar")
    offset: int = field(name="offset")
    width: int = field(name="width")
    pattern: Pattern = field(name="pattern", default="back-to-back")
    cpu: int | None = field(name="cpu", default=None)
    numa_node: int | None = field(name="numa_node", default=None)  # the CPU's
    ns: Series = field(name="ns")  # the empty bracket taken out
    raw_ns: Series | None = field(name="raw_ns", default=None)
    bracket_ns: float | None = field(name="bracket_ns", default=None)


class Device(Struct, frozen=True, kw_only=True):
    """What the register reads say about one NIC as a whole. Times are medians."""

    iface: str = field(name="iface")
    driver: str = field(name="driver")
    # None: latprobe's tests have never run this family
    tested_on: str | None = field(name="tested_on", default=None)
    interrupt_mode: str = field(name="interrupt_mode")
    # From the driver's source, as is the next
    reads_per_interrupt: int | None = field(name="reads_per_interrupt")
    reads_per_transmit: int | None = field(name="reads_per_transmit")
    read_ns: float = field(name="read_ns")
    idle_gap_us: int | None = field(name="idle_gap_us", default=None)
    idle_read_ns: float | None = field(name="idle_read_ns", default=None)
    group_size: int | None = field(name="group_size", default=None)
    grouped_read_ns: float | None = field(name="grouped_read_ns", default=None)
    reads_overlap: bool | None = field(name="reads_overlap", default=None)
    budget: Stage | None = field(name="budget", default=None)  # the sum of the replayed steps
    warm_loads: list[Stage] = field(name="warm_loads", default_factory=list)
    # With those in place of the flushed loads
    warm_budget: Stage | None = field(name="warm_budget", default=None)


def overlap(lone: Series, grouped: Series) -> bool | None:
    """Whether reads in a group overlap; None if the medians are too uncertain to tell."""
    if lone.stats and grouped.stats:
        if grouped.stats.p50_high < _OVERLAP * lone.stats.p50_low:
            return True
        if grouped.stats.p50_low >= _OVERLAP * lone.stats.p50_high:
            return False
    return None
