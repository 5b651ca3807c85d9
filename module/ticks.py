"""Turns the module's counter ticks into durations, with the empty bracket taken out."""

import numpy as np

from latprobe.timeline.series import Array, Series
from latprobe.timeline.stages import Stage


class Stopwatch:
    """Corrects by the empty brackets that were timed beside the samples, one before each."""

    def __init__(self, brackets: Array, tsc_hz: int) -> None:
        self._ns_per_tick = 1e9 / tsc_hz
        low, self.bracket_ns, high = np.quantile(self.raw(brackets), [0.1, 0.5, 0.9]).tolist()
        self.floor_ns = max(high - low, self._ns_per_tick)

    def raw(self, ticks: Array) -> Array:
        return ticks.astype(np.int64) * self._ns_per_tick

    def corrected(self, ticks: Array) -> Array:
        return np.asarray(self.raw(ticks) - self.bracket_ns).clip(0)

    def stage(self, column: str, name: str, ticks: Array, ends: tuple[str, str]) -> Stage:
        ns = self.corrected(ticks)
        return Stage(
            name=name,
            start=ends[0],
            end=ends[1],
            ns=Series.of(f"{column}_{name}_ns", ns),
            raw_ns=Series.of(f"{column}_{name}_raw_ns", self.raw(ticks)),
            floor_ns=round(self.floor_ns, 1),
            below_floor=bool(np.median(ns) < self.floor_ns),
        )
