"""Turns a path's batches of packets into stages, corrected for the probes' cost."""

from collections.abc import Callable, Collection, Sequence
from copy import replace
from functools import lru_cache

import numpy as np

from latprobe.timeline.batch import Batch
from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.paths import POINT_TEXT, Path
from latprobe.timeline.peaks import second_peaks
from latprobe.timeline.series import Array, Series
from latprobe.timeline.stages import Stage, Warmup

_WHY_ABSENT = {
    "irq": "no interrupt led to these packets: the device is virtual or was being polled, or, like"
    " Hyper-V's, its interrupt has no tracepoint",
    "softirq_wait": "these packets came in a poll that was already running",
    "driver_poll": "no driver's poll could be seen to deliver these packets",
    "xdp": "the XDP program did not run for these packets",
    "gro": "the driver did not hand these packets to GRO",
    "wakeup": "the reader was not asleep",
    "dma_tx": "a virtual device does no DMA",
}


def unavailable(name: str, reason: str | None = None) -> Stage:
    reason = reason or _WHY_ABSENT.get(name, "no packet passed it")
    return Stage(name=name, basis="unavailable", reason=reason)


def finished(stage: Stage, model: OverheadModel) -> Stage:
    """Adds what follows from the stage's statistics: its noise floor and its second peaks."""
    assert stage.ns and stage.raw_ns
    if stage.ns.stats is None or stage.raw_ns.stats is None:
        return unavailable(stage.name)
    floor = model.compute_floor_ns(stage.raw_ns.stats.p50 - stage.ns.stats.p50)
    stage.ns.widen(floor)
    return replace(
        stage,
        floor_ns=round(floor, 1),
        below_floor=stage.ns.stats.p50 < floor,
        peaks=second_peaks(stage.ns.distribution),
    )


class Assembly:
    """The complete packets of one path. A point that most of them lack parts no stages."""

    def __init__(
        self,
        path: Path,
        stamped: Collection[str],
        batches: Sequence[Batch],
        model: OverheadModel,
        prefix: str = "",
    ) -> None:
        size = sum(map(len, batches))
        self._usual = {
            point
            for point in stamped
            if 2 * sum(int(batch.get_passed_mask(point).sum()) for batch in batches) > size
        }
        passed = {p for p in stamped if any(batch.get_passed_mask(p).any() for batch in batches)}
        path = path.without({mark.point for mark in path.marks if mark.is_rare} - passed)
        optional = {mark.point for mark in path.marks if mark.optional}
        self.path = path.seen_through(self._usual | (optional & set(stamped)) or stamped)
        self._all_points = path.points
        self._whole = self.intervals_of(self.path.staged_points)
        self._model = model
        self._prefix = prefix
        # A packet that skips an inner point has that time in the stage before.
        *inner, last = self.path.points
        required = self._usual & {last, next((p for p in inner if p not in optional), last)}
        self._parts = [(batch, _rows(batch.get_complete_mask(required))) for batch in batches]
        self.complete = sum(len(batch.start_ns[rows]) for batch, rows in self._parts)

    def column(self, values: Callable[[Batch], Array]) -> Array:
        """One value for each complete packet."""
        parts = [values(batch)[rows] for batch, rows in self._parts]
        return np.concatenate(parts) if parts else np.empty(0, np.float32)

    def intervals_of(self, points: Sequence[str]) -> list[str]:
        """`points`, and those after each that only some packets passed."""
        chosen, inside = [], False
        for point in self._all_points:
            inside = point in points if point in self.path.points else inside
            if inside:
                chosen.append(point)
        return chosen

    def parts(self) -> dict[str, list[str]]:
        """The intervals that make up each stage."""
        return {name: self.intervals_of(points) for name, points in self.path.stages.items()}

    def stages(self, warmup: Sequence[Batch] = ()) -> list[Stage]:
        return [self.stage(name, points, warmup) for name, points in self.path.stages.items()]

    def total(self, warmup: Sequence[Batch] = ()) -> Stage:
        return self.stage("total", self.path.staged_points, warmup)

    def tail(self, total: Stage, stages: Sequence[Stage]) -> dict[str, float] | None:
        parts = self.parts()
        totals = self.column(lambda batch: batch.corrected_ns(self._whole, self._model))

        @lru_cache(1)
        def times(name: str) -> Array:
            return self.column(lambda batch: batch.corrected_ns(parts[name], self._model))

        def mean_ns(name: str, low: float, high: float) -> float:
            band = times(name)[(totals >= low) & (totals <= high)]
            return float(np.nan_to_num(band).mean(dtype=np.float64))

        return tail_shares(total, stages, mean_ns)

    def stage(self, name: str, points: Sequence[str], warmup: Sequence[Batch] = ()) -> Stage:
        usual = [point for point in points if point in self._usual] or points
        after = self.path.points[self.path.points.index(usual[-1]) + 1 :]
        end = next((point for point in after if point in self._usual), after[-1])
        return self.timed(name, self.intervals_of(points), (usual[0], end), warmup)

    def timed(
        self,
        name: str,
        intervals: Sequence[str],
        ends: tuple[str, str],
        warmup: Sequence[Batch] = (),
        beyond_ns: int = 0,
    ) -> Stage:
        """The sum of `intervals`, and of `beyond_ns`, a constant part that lies outside them."""

        def series(suffix: str, values: Callable[[Batch], Array]) -> Series:
            column = f"{self._prefix}{name.replace('+', '_')}_{suffix}"
            return Series(column, lambda: self.column(values))

        def corrected(batch: Batch) -> Array:
            return batch.corrected_ns(intervals, self._model) + beyond_ns

        interrupted = series("interrupted_ns", lambda batch: batch.sum_interrupted_ns(intervals))
        early = np.concatenate([np.empty(0), *map(corrected, warmup)])
        first = Series("", early).stats
        stage = Stage(
            name=name,
            start=POINT_TEXT[ends[0]],
            end=POINT_TEXT[ends[1]],
            ns=series("ns", corrected),
            raw_ns=series("raw_ns", lambda batch: batch.raw_ns(intervals) + beyond_ns),
            interrupted_ns=interrupted if interrupted.stats else None,
            warmup=Warmup(first.n, first.p50) if first else None,
        )
        return finished(stage, self._model)


def _rows(chosen: Array) -> Array | slice:
    return slice(None) if chosen.all() else np.flatnonzero(chosen)


def tail_shares(
    total: Stage, stages: Sequence[Stage], mean_ns: Callable[[str, float, float], float]
) -> dict[str, float] | None:
    """How much longer each stage is in the packets around p99 than in those around p50.

    `mean_ns` gives a stage's mean over the packets whose totals lie between two values.
    """
    if total.ns is None or total.ns.distribution.n < 100:
        return None
    middle, tail = total.ns.distribution.quantiles([0.4, 0.6, 0.9875, 0.9925]).reshape(2, 2)
    return {
        stage.name: round(mean_ns(stage.name, *tail) - mean_ns(stage.name, *middle), 1)
        for stage in stages
        if stage.ns
    }
