"""Estimates probe overhead from the same traffic under different sets of probes.

The growth of a whole span, from its endpoints alone to all probes, gives the overhead of them all.
The growth of the gap between a probe's two neighbours gives its own. See docs/method.md.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.series import Array, trimmed_mean
from latprobe.timeline.timestamps import (
    WEIGHT_UNIT,
    Interval,
    PointTimestamps,
    concatenate_timestamps,
    slice_timestamps,
)

MAX_BLOCK_SIZE = 600  # packets that are kept of each block
_MIN_BLOCK_SIZE = 5
_MIN_ROUNDS = 4  # with fewer, their parts give the error
_QUANTILES = np.linspace(0.1, 0.9, 33)
_PROBE_SPREAD = 0.5  # how far one probe's unit may differ from the average, as a fraction

# By round: a row of times between two points, and a row of the weights of the hits between them.
_Gaps = dict[int, Array]


class ProbeSet(Enum):
    ALL = auto()
    ODD = auto()
    EVEN = auto()
    ENDPOINTS = auto()


class _Estimate(NamedTuple):
    unit_ns: float
    error_ns: float  # half of its 95% interval


@dataclass
class Calibration:
    """Blocks of one kind of traffic, by probe set and round."""

    blocks: dict[ProbeSet, dict[int, PointTimestamps]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    untraced_ns: dict[int, Array] = field(default_factory=dict)  # the span, with nothing attached

    def add_block(self, probe_set: ProbeSet, round_index: int, timestamps: PointTimestamps) -> None:
        """Keep a block's last packets: the nearer the next block, the less the machine drifts."""
        latest = slice(-MAX_BLOCK_SIZE, None)
        parts = [self.blocks[probe_set].get(round_index), slice_timestamps(timestamps, latest)]
        self.blocks[probe_set][round_index] = {
            point: concatenate_timestamps(part[point] for part in parts if part).select(latest)
            for point in timestamps
        }

    def estimate_overhead(
        self, span: Sequence[str], reference: OverheadModel, has_caches: bool = True
    ) -> OverheadModel | None:
        """Return None if no overhead shows.

        `span` lists the points that most packets pass. `reference` gives each point's weight.
        With `has_caches`, the probes that are never detached may differ from the others.
        """
        full = self._compute_gaps(ProbeSet.ALL, span[0], span[-1])
        untraced = {index: np.stack([ns, 0 * ns]) for index, ns in self.untraced_ns.items()}
        base = untraced or self._compute_gaps(ProbeSet.ENDPOINTS, span[0], span[-1])
        average = _estimate_unit(base, full)
        if average is None or average.unit_ns <= 0:
            return None

        # A probe's own unit counts for less the larger its error is.
        units_ns = {}
        for before, point, after in zip(span, span[1:], span[2:], strict=False):
            if own := self._estimate_probe_unit(before, point, after):
                shrinkage = 1 / (1 + (own.error_ns / (_PROBE_SPREAD * average.unit_ns)) ** 2)
                units_ns[point] = average.unit_ns + shrinkage * (
                    max(own.unit_ns, 0) - average.unit_ns
                )
        default_ns = min(float(np.median([*units_ns.values()] or math.inf)), average.unit_ns)

        # The units must add up to what the span has grown by, plus the hits that were in its base.
        full_weight, base_weight = _get_median_weight(full), _get_median_weight(base)
        total_ns = average.unit_ns * (full_weight - base_weight) + default_ns * base_weight
        weights = {
            end: reference.weight_by_point.get(end, 1)
            for start, end in pairwise(span)
            if _get_median_weight(self._compute_gaps(ProbeSet.ALL, start, end))
        }
        units_ns = dict.fromkeys(weights, default_ns) | units_ns
        inner_weight = max(full_weight - sum(weights.values()), 0)

        def compute_remainder_ns(inner_unit_ns: float) -> float:
            closing_ns = sum(units_ns[point] * weight for point, weight in weights.items())
            return total_ns - closing_ns - inner_weight * inner_unit_ns

        inner_ns = default_ns
        if untraced:  # a traced call also takes a slower way out of the kernel
            units_ns[span[-1]] += float(np.clip(compute_remainder_ns(inner_ns), 0, average.unit_ns))
        elif inner_weight >= 1:
            limit_ns = _PROBE_SPREAD * average.unit_ns
            inner_ns += float(
                np.clip(compute_remainder_ns(inner_ns) / inner_weight, -limit_ns, limit_ns)
            )
        scale = total_ns / ((total_ns - compute_remainder_ns(inner_ns)) or total_ns or 1)
        assumed_fraction = base_weight / full_weight * has_caches
        return OverheadModel(
            default_unit_ns=default_ns * scale,
            unit_ns_by_point={point: unit_ns * scale for point, unit_ns in units_ns.items()},
            inner_unit_ns_by_point=dict.fromkeys(span[1:], inner_ns * scale),
            weight_by_point=reference.weight_by_point,
            relative_error=min(
                math.hypot(average.error_ns / average.unit_ns, _PROBE_SPREAD * assumed_fraction), 1
            ),
        )

    def _estimate_probe_unit(self, before: str, point: str, after: str) -> _Estimate | None:
        for probe_set in (ProbeSet.ODD, ProbeSet.EVEN):
            without = self._compute_gaps(probe_set, before, after)
            if without and not self._compute_gaps(probe_set, before, point):
                return _estimate_unit(without, self._compute_gaps(ProbeSet.ALL, before, after))
        return None

    def _compute_gaps(self, probe_set: ProbeSet, start: str, end: str) -> _Gaps:
        by_round = {}
        for round_index, timestamps in self.blocks[probe_set].items():
            interval = Interval.between(timestamps[start], timestamps[end])
            gaps = np.stack([interval.raw_ns, interval.weight / WEIGHT_UNIT])
            gaps = gaps[:, ~np.isnan(gaps[0])]
            if gaps.shape[1] >= _MIN_BLOCK_SIZE:
                by_round[round_index] = gaps
        return by_round


def _get_median_weight(gaps: _Gaps) -> float:
    weights = np.sort(np.concatenate([[], *(of_round[1] for of_round in gaps.values())]))
    return float(weights[len(weights) // 2]) if len(weights) else 0.0


def _estimate_unit(fewer: _Gaps, more: _Gaps) -> _Estimate | None:
    """Return the growth for each added unit of weight. Pairing by round cancels drift."""
    pairs = [(fewer[index], more[index]) for index in fewer if index in more]
    growths = _compute_growths(pairs)
    if not len(growths):
        return None
    # A neighbour on the same core may slow a third of the rounds, on either side of them.
    unit_ns = float(trimmed_mean(growths, parts=3))
    if len(growths) < _MIN_ROUNDS:
        parts = ([np.array_split(side, _MIN_ROUNDS, axis=1) for side in pair] for pair in pairs)
        growths = _compute_growths([both for sides in parts for both in zip(*sides, strict=True)])
    if len(growths) < 2:
        return _Estimate(unit_ns, abs(unit_ns))
    # The standard error of a trimmed mean, from the winsorized deviation (Tukey and McLaughlin).
    deviation = growths.clip(*np.quantile(growths, [0.2, 0.8])).std(ddof=1)
    return _Estimate(unit_ns, float(2.5 * deviation / 0.6 / math.sqrt(len(growths))))


def _compute_growths(pairs: Sequence[tuple[Array, Array]]) -> Array:
    """Return each pair's growth for a unit of weight, compared quantile by quantile.

    Medians alone would not do: when TCP acknowledges every other packet, a median falls in either
    of two distant peaks.
    """
    growths = []
    for pair in pairs:
        fewer, more = (
            side[:, np.argsort(side[0])[(_QUANTILES * side.shape[1]).astype(int)]] for side in pair
        )
        added_ns, added_weight = more - fewer
        if (has_grown := added_weight > 0).any():
            growths.append(np.median(added_ns[has_grown] / added_weight[has_grown]))
    return np.array(growths)
