"""Stage times of endless traffic, in fixed bins: memory does not grow with the packets."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np

from latprobe.timeline.assembly import finished, tail_shares
from latprobe.timeline.batch import Batch
from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.paths import POINT_TEXT, Path
from latprobe.timeline.series import Array, Distribution, Series
from latprobe.timeline.stages import Packets, Stage, Timeline

# Bins are 1 ns wide at first, and 1% from a few microseconds to an hour.
_KNEE_NS = 100
_GROWTH = 0.01
_BINS = 2432
_MIDDLES = np.round(np.expm1(np.arange(_BINS) * _GROWTH) * _KNEE_NS, 1)
_KINDS = ("ns", "raw_ns", "interrupted_ns")

Times = Mapping[str, Array]  # for each stage and "total": a row for each of _KINDS


def stage_times(batch: Batch, parts: Mapping[str, Sequence[str]], model: OverheadModel) -> Times:
    return {
        name: np.stack([batch.corrected_ns(p, model), batch.raw_ns(p), batch.sum_interrupted_ns(p)])
        for name, p in parts.items()
    }


def parts_of(path: Path) -> dict[str, list[str]]:
    return path.stages | {"total": path.staged_points}


def _bins(ns: Array) -> Array:
    return np.asarray(np.rint(np.log1p(ns / _KNEE_NS) / _GROWTH).clip(0, _BINS - 1), np.intp)


class Histograms:
    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self._path = path
        self._parts = parts_of(path)
        self._counts = np.zeros((len(self._parts), len(_KINDS), _BINS), np.int64)
        self._sums = np.zeros((len(self._parts), _BINS))  # by the bin of the packet's total

    @property
    def packets(self) -> int:
        return int(self._counts[-1, 0].sum())

    def add(self, times: Times, rows: Array) -> None:
        total_bins = _bins(times["total"][0, rows])
        for stage, name in enumerate(self._parts):
            for kind, ns in enumerate(times[name][:, rows]):
                known = ~np.isnan(ns)
                if known.any():
                    self._counts[stage, kind] += np.bincount(_bins(ns[known]), minlength=_BINS)
                    if kind == 0:
                        self._sums[stage] += np.bincount(total_bins[known], ns[known], _BINS)

    def since(self, earlier: Histograms | None) -> Histograms:
        """A copy that leaves out what `earlier`, an older copy, holds."""
        later = copy.copy(self)
        later._counts = self._counts - (earlier._counts if earlier else 0)
        later._sums = self._sums - (earlier._sums if earlier else 0)
        return later

    def timeline(self, model: OverheadModel, packets: Packets | None) -> Timeline:
        *stages, total = (self._stage(at, name, model) for at, name in enumerate(self._parts))

        def mean_ns(name: str, low: float, high: float) -> float:
            band = slice(int(_bins(np.array(low))), int(_bins(np.array(high))) + 1)
            sums = self._sums[list(self._parts).index(name), band]
            return float(sums.sum() / self._counts[-1, 0, band].sum())

        tail = tail_shares(total, stages, mean_ns)
        return Timeline(name=self.name, packets=packets, stages=stages, total=total, tail=tail)

    def _stage(self, at: int, name: str, model: OverheadModel) -> Stage:
        ns, raw, interrupted = (
            Series(
                f"{self.name}_{name}_{kind}", Distribution(_MIDDLES[counts > 0], counts[counts > 0])
            )
            for kind, counts in zip(_KINDS, self._counts[at], strict=True)
        )
        points = self._parts[name]
        end = self._path.points[self._path.points.index(points[-1]) + 1]
        stage = Stage(
            name=name,
            start=POINT_TEXT[points[0]],
            end=POINT_TEXT[end],
            ns=ns,
            raw_ns=raw,
            interrupted_ns=interrupted if interrupted.stats else None,
        )
        return finished(stage, model)
