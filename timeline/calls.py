"""Kernel functions: their times and their call tree."""

from collections.abc import Iterable
from copy import replace

from msgspec import Struct, field


class Function(Struct, frozen=True, kw_only=True):
    """Summed over completed calls."""

    name: str = field(name="name")
    calls: int = field(name="calls")
    # None for a trace that was saved without durations
    total_ns: float | None = field(name="total_ns")
    self_ns: float | None = field(name="self_ns")
    stage: str | None = field(name="stage", default=None)
    # How many packets the sums cover, where latprobe timed them
    packets: int | None = field(name="packets", default=None)


class Call(Struct, kw_only=True):
    """A node of a call tree. Its time is function_graph's, and so inflated."""

    name: str = field(name="name")
    calls: int = field(name="calls", default=1)  # completed ones; 0 where the trace ended first
    total_ns: float | None = field(name="total_ns", default=None)
    children: list[Call] = field(name="children", default_factory=list)

    def with_children(self, kept: list[Call]) -> Call:
        """A copy with `kept` as its callees, less the time of what they leave out."""
        before, after = (sum(c.total_ns or 0 for c in calls) for calls in (self.children, kept))
        return replace(self, children=kept, total_ns=(self.total_ns or 0) - (before - after))


def merged(trees: Iterable[Call]) -> list[Call]:
    """New trees in which siblings of one name are one node, in the order of their first calls."""
    by_name: dict[str, list[Call]] = {}
    for call in trees:
        by_name.setdefault(call.name, []).append(call)
    return [_folded(same) for same in by_name.values()]


def _folded(same: list[Call]) -> Call:
    times = [call.total_ns for call in same if call.total_ns is not None]
    return Call(
        name=same[0].name,
        calls=sum(call.calls for call in same),
        total_ns=sum(times) if times else None,
        children=merged([child for call in same for child in call.children]),
    )
