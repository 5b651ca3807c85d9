"""The overhead of probe hits, and how much of it lies in an interval. See docs/method.md."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from latprobe.timeline.series import Array
from latprobe.timeline.stages import Basis
from latprobe.timeline.timestamps import WEIGHT_UNIT, Interval

# A probe reads the clock near its end, but not every kind at quite the same instruction.
_CLOCK_POSITION_ERROR = 0.15  # as a fraction of a hit
_ESTIMATE_ERROR = 0.3


@dataclass(frozen=True, kw_only=True)
class OverheadModel:
    """A hit of weight w costs w times a unit, which is the point's own where that was measured."""

    default_unit_ns: float
    unit_ns_by_point: Mapping[str, float] = field(default_factory=dict)
    # Of the other hits in the interval that a point ends, if not the default
    inner_unit_ns_by_point: Mapping[str, float] = field(default_factory=dict)
    weight_by_point: Mapping[str, float] = field(default_factory=dict)  # 1 for a tracepoint
    relative_error: float = 0
    basis: Basis = "measured"
    reason: str | None = None
    empty_call_ns: float = 0  # of a send call, the part that lies outside its first and last probe

    @classmethod
    def from_estimate(
        cls, unit_ns: float, weight_by_point: Mapping[str, float], reason: str
    ) -> OverheadModel:
        return cls(
            default_unit_ns=unit_ns,
            weight_by_point=weight_by_point,
            relative_error=_ESTIMATE_ERROR,
            basis="estimated",
            reason=reason,
        )

    @property
    def average_ns(self) -> float:
        """Of the hits whose overhead was measured apart, and a default one."""
        return float(np.mean([*map(self.get_hit_ns, self.unit_ns_by_point), self.default_unit_ns]))

    def get_hit_ns(self, point: str) -> float:
        """Return the overhead of the hit that gives `point` its timestamp."""
        unit_ns = self.unit_ns_by_point.get(point, self.default_unit_ns)
        return unit_ns * self.weight_by_point.get(point, 1)

    def compute_overhead_ns(self, interval: Interval, end_point: str = "") -> Array:
        """A probe reads the clock last, so its overhead belongs to the interval that it ends."""
        weight = interval.weight.astype(np.float32) / WEIGHT_UNIT
        inner_weight = (weight - np.float32(self.weight_by_point.get(end_point, 1))).clip(0)
        inner_unit_ns = self.inner_unit_ns_by_point.get(end_point, self.default_unit_ns)
        closing_ns = (interval.hits > 0) * np.float32(self.get_hit_ns(end_point))
        return np.asarray(closing_ns + inner_weight * np.float32(inner_unit_ns), np.float32)

    def compute_floor_ns(self, overhead_ns: float) -> float:
        """Return the least duration that differs from 0 once `overhead_ns` is subtracted."""
        hit_count = max(overhead_ns / self.average_ns, 1) if self.average_ns else 1
        position_error_ns = self.average_ns * _CLOCK_POSITION_ERROR * math.sqrt(hit_count)
        return math.hypot(overhead_ns * self.relative_error, position_error_ns)
