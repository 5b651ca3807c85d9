"""The trace-point table of module/trace_points.h, and the rows that a capture needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from latprobe.tracer.capture.config import CaptureConfig
from latprobe.tracer.capture.correlator import load_library


@dataclass(frozen=True)
class TracePoint:
    """One row. The header file describes the columns."""

    index: int
    name: str
    kind: str
    hook: str
    roles: frozenset[str]
    traffic: frozenset[str]
    fallback_for: frozenset[str]
    points: frozenset[str]

    @property
    def is_tracepoint(self) -> bool:
        return self.kind == "tracepoint"


@cache
def get_trace_points() -> list[TracePoint]:
    rows = []
    for index, line in enumerate(load_library().correlator_get_trace_points().splitlines()):
        name, kind, hook, *lists = line.decode().split("\t")
        rows.append(TracePoint(index, name, kind, hook, *(frozenset(x.split()) for x in lists)))
    return rows


def select_trace_points(
    config: CaptureConfig, is_available: Callable[[TracePoint], bool]
) -> dict[str, TracePoint]:
    """Return the rows to load, by name. `is_available` is called only for those that are needed."""
    selected: dict[str, TracePoint] = {}
    for row in get_trace_points():
        is_needed = row.roles & config.roles and config.may_carry(*row.traffic)
        is_allowed = row.is_tracepoint or not config.tracepoints_only
        if is_needed and is_allowed and row.fallback_for.isdisjoint(selected) and is_available(row):
            selected[row.name] = row
    return selected
