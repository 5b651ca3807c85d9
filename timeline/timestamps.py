"""The timestamps of a batch of packets, and the intervals between them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latprobe.timeline.paths import Path
from latprobe.timeline.series import Array

WEIGHT_UNIT = 64  # the weight of a tracepoint hit that logs an event

# struct timestamp of tracer/correlator/types.h, which describes the fields
RECORD = np.dtype(
    [
        ("ns", "i8"),
        ("weight", "u4"),
        ("hits", "u2"),
        ("cpu", "u2"),
        ("context", "u4"),
        ("interrupted_ns", "u4"),
    ]
)
_OPAQUE_RECORD = np.dtype((np.void, RECORD.itemsize))

# While a packet waits for a device, a shaper or its reader, the CPU's other work does not delay
# it. Only about this many probe hits can have been its own.
_MAX_HITS_IN_QUEUE_WAIT = 4


@dataclass(frozen=True)
class Timestamps:
    """One point, for each packet. `ns` is 0 where the packet did not pass it."""

    records: Array

    @classmethod
    def from_records(cls, records: Array, is_valid: Array) -> Timestamps:
        copied = records.view(_OPAQUE_RECORD).copy().view(RECORD)
        if not is_valid.all():
            copied["ns"] *= is_valid
        return cls(copied)

    @classmethod
    def create_absent(cls, packet_count: int) -> Timestamps:
        return cls(np.broadcast_to(np.zeros((), RECORD), packet_count))

    @property
    def ns(self) -> Array:
        return self.records["ns"]

    @property
    def cpu(self) -> Array:
        return self.records["cpu"]

    @cached_property
    def passed(self) -> Array:
        return np.asarray(self.ns != 0)

    def select(self, rows: Array | slice) -> Timestamps:
        return Timestamps(self.records.view(_OPAQUE_RECORD)[rows].view(RECORD))

    def fill_from(self, other: Timestamps) -> Timestamps:
        """Return these timestamps where there are any, and `other` elsewhere."""
        if self.passed.all():
            return self
        if not self.passed.any():
            return other
        opaque = (each.records.view(_OPAQUE_RECORD) for each in (self, other))
        return Timestamps(np.where(self.passed, *opaque).view(RECORD))

    def shift(self, offset_ns: int) -> Timestamps:
        records = self.records.copy()
        records["ns"] += offset_ns * self.passed
        return Timestamps(records)

    def derive_earlier(self, ns: Array) -> Timestamps:
        """Return timestamps for earlier times that no probe took: only these hits lie between."""
        records = self.records.copy()
        records["ns"] = ns
        records["hits"] -= 1
        return Timestamps(records)


PointTimestamps = dict[str, Timestamps]


def concatenate_timestamps(parts: Iterable[Timestamps]) -> Timestamps:
    return Timestamps(np.concatenate([part.records for part in parts]))


def slice_timestamps(timestamps: PointTimestamps, rows: Array | slice) -> PointTimestamps:
    return {point: each.select(rows) for point, each in timestamps.items()}


def find_first_timestamps(timestamps: PointTimestamps, points: Iterable[str]) -> Timestamps:
    """Return, for each packet, the timestamp of the first of `points` that it passed."""
    first, *others = (timestamps[point] for point in points)
    for other in others:
        first = first.fill_from(other)
    return first


@dataclass(frozen=True)
class Interval:
    raw_ns: Array  # NaN where a packet lacks either end
    hits: Array  # the probe hits inside, the closing one included
    weight: Array  # theirs, in WEIGHT_UNITs; 0 where only the closing hit is known

    @classmethod
    def between(cls, start: Timestamps, end: Timestamps, is_queue_wait: bool = False) -> Interval:
        has_both = start.passed & end.passed
        raw_ns = (end.ns - start.ns).astype(np.float32)
        raw_ns[~has_both] = np.nan
        hits, weight = (end.records[name] - start.records[name] for name in ("hits", "weight"))
        # The counts are per CPU; if start.cpu != end.cpu, only the closing hit is known.
        is_known = has_both & (start.cpu == end.cpu)
        if is_queue_wait:
            is_known &= hits <= _MAX_HITS_IN_QUEUE_WAIT
        return cls(raw_ns, compact(np.where(is_known, hits, has_both)), compact(weight * is_known))


def compute_interrupted_ns(start: Timestamps, end: Timestamps) -> Array:
    """Return the time that others took from a context that both began and ended the interval."""
    is_same = start.passed & end.passed & (start.records["context"] == end.records["context"])
    return np.asarray((end.records["interrupted_ns"] - start.records["interrupted_ns"]) * is_same)


def compact(counts: Array) -> Array:
    """Return the same whole numbers in the least memory; most batches hold one value throughout."""
    if not len(counts):
        return counts
    largest = counts.max()
    if counts.min() == largest:
        return np.broadcast_to(largest, counts.shape)
    return counts.astype(np.min_scalar_type(largest))


def compute_intervals(
    path: Path, timestamps: PointTimestamps
) -> tuple[dict[str, Interval], PointTimestamps]:
    """Return the interval from each point to the next that a packet passed, and its end."""
    intervals, ends = {}, {}
    following = timestamps[path.points[-1]]
    for mark in reversed(path.marks[:-1]):
        start = timestamps[mark.point]
        if start.passed.any():
            intervals[mark.point] = Interval.between(start, following, mark.paced)
            ends[mark.point] = following
        following = start.fill_from(following)
    return intervals, ends
