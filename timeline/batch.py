"""Packets of one path, kept as the raw intervals between their timestamps, in little memory."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.paths import Path
from latprobe.timeline.series import Array
from latprobe.timeline.timestamps import (
    Interval,
    PointTimestamps,
    compact,
    compute_interrupted_ns,
    compute_intervals,
    find_first_timestamps,
)

# Intervals that lie beside the path: a send call from entry to exit, and from the far sender's
# doorbell to the packet's first timestamp here.
WHOLE_CALL = "WHOLE_CALL"
DOORBELL = "DOORBELL"


@dataclass
class Batch:
    start_ns: Array
    cpu: Array  # where each packet's first timestamp was taken
    intervals: dict[str, Interval]  # by the point where each begins
    end_points: dict[str, str]  # the point that ends each, for most packets
    passed: dict[str, Array | bool]  # True or False if it holds for every packet
    interrupted_ns: dict[str, tuple[Array, Array]]  # the rows that others delayed, and by how much

    @classmethod
    def from_timestamps(cls, path: Path, timestamps: PointTimestamps) -> Batch:
        intervals, ends = compute_intervals(path, timestamps)
        interrupted = {}
        for point, end in ends.items():
            lost_ns = compute_interrupted_ns(timestamps[point], end)
            if len(rows := np.flatnonzero(lost_ns)):
                interrupted[point] = rows.astype(np.int32), lost_ns[rows].astype(np.float32)
        counts = {point: int(timestamps[point].passed.sum()) for point in path.points}
        size = len(timestamps[path.points[0]].ns)
        majority_points = [point for point in path.points if 2 * counts[point] >= size]
        end_points = {
            point: next((p for p in path.points[index + 1 :] if p in majority_points), "")
            for index, point in enumerate(path.points)
        }
        if "CALL" in timestamps and "RETURNED" in timestamps:
            intervals[WHOLE_CALL] = Interval.between(timestamps["CALL"], timestamps["RETURNED"])
        first = find_first_timestamps(timestamps, path.points)
        if DOORBELL in timestamps:
            intervals[DOORBELL] = Interval.between(timestamps[DOORBELL], first)
            # The poll that takes a packet may have begun before its doorbell.
            intervals[DOORBELL].raw_ns[intervals[DOORBELL].raw_ns < 0] = np.nan
            end_points[DOORBELL] = next(iter(majority_points), "")
        passed: dict[str, Array | bool] = {
            point: timestamps[point].passed if 0 < count < size else count > 0
            for point, count in counts.items()
        }
        return cls(first.ns.copy(), compact(first.cpu), intervals, end_points, passed, interrupted)

    def __len__(self) -> int:
        return len(self.start_ns)

    def count_hits(self) -> float:
        """Return the probe hits of all these packets, the first of each included."""
        names = [WHOLE_CALL] if WHOLE_CALL in self.intervals else set(self.intervals) - {DOORBELL}
        return len(self) + sum(float(self.intervals[name].hits.sum()) for name in names)

    def get_passed_mask(self, point: str) -> Array:
        return np.broadcast_to(self.passed.get(point, False), len(self))

    def get_complete_mask(self, required_points: Collection[str]) -> Array:
        """Return which packets have every required timestamp, and none out of order."""
        is_complete = np.ones(len(self), bool)
        for point in required_points:
            is_complete &= self.get_passed_mask(point)
        for interval in self.intervals.values():
            is_complete &= ~(interval.raw_ns < 0)
        return is_complete

    def raw_ns(self, points: Sequence[str]) -> Array:
        """The time in the intervals that begin at `points`; NaN for a packet with none of them."""
        return self._sum_parts([self.intervals[p].raw_ns for p in points if p in self.intervals])

    def corrected_ns(self, points: Sequence[str], model: OverheadModel) -> Array:
        """As `raw_ns`, less the probes' overhead."""
        corrected_ns = self.raw_ns(points) - self._compute_overhead_ns(points, model)
        return np.asarray(np.rint(corrected_ns).clip(0))

    def sum_interrupted_ns(self, points: Sequence[str]) -> Array:
        """Return NaN for a packet that nothing interrupted there."""
        parts = []
        for rows, ns in (self.interrupted_ns[p] for p in points if p in self.interrupted_ns):
            parts.append(np.full(len(self), np.nan, np.float32))
            parts[-1][rows] = ns
        return self._sum_parts(parts)

    def _compute_overhead_ns(self, points: Sequence[str], model: OverheadModel) -> Array:
        if list(points) == [WHOLE_CALL]:
            # The hits inside the call that have a unit of their own were counted with the default.
            own_ns = sum(
                model.get_hit_ns(point)
                - model.default_unit_ns * model.weight_by_point.get(point, 1)
                for point in set(self.end_points.values()) - {"", "CALL"}
            )
            call_ns = model.compute_overhead_ns(self.intervals[WHOLE_CALL], "RETURNED")
            return call_ns + np.float32(own_ns)
        overhead_ns = np.zeros(len(self), np.float32)
        for point in points:
            if point in self.intervals:
                overhead_ns += model.compute_overhead_ns(
                    self.intervals[point], self.end_points[point]
                )
        return overhead_ns

    def _sum_parts(self, parts: list[Array]) -> Array:
        if len(parts) == 1:
            return parts[0]
        total = np.full(len(self), np.nan, np.float32)
        for part in parts:
            total = np.where(np.isnan(total), part, total + np.nan_to_num(part))
        return total
