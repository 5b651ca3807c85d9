"""Durations in nanoseconds, and their statistics."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from msgspec import Struct, field
from msgspec.structs import astuple
from numpy.typing import NDArray

Array = NDArray[Any]

Z95 = 1.96
_BLOCKS = 10
_T95_OF_BLOCKS = 2.262


class Stats(Struct, frozen=True):
    n: int = field(name="n")
    min: float = field(name="min")
    p50: float = field(name="p50")
    p90: float = field(name="p90")
    p99: float = field(name="p99")
    p999: float = field(name="p999")
    max: float = field(name="max")
    mean: float = field(name="mean")
    p50_low: float = field(name="p50_low")  # the median's 95% confidence interval
    p50_high: float = field(name="p50_high")

    def scaled(self, factor: float) -> Stats:
        count, *durations = astuple(self)
        return Stats(count, *(round(duration * factor, 1) for duration in durations))


@dataclass(frozen=True)
class Distribution:
    """Distinct values in rising order, and how often each came."""

    values: Array
    counts: Array

    @property
    def n(self) -> int:
        return int(self.counts.sum())

    def quantiles(self, shares: Array | list[float]) -> Array:
        """By nearest rank, so each is a value that was seen."""
        ranks = np.ceil(np.asarray(shares) * self.n - 1e-9).clip(1, self.n)
        return np.asarray(self.values[np.searchsorted(np.cumsum(self.counts), ranks)], np.float64)

    def histogram(self, edges: Array) -> Array:
        """Counts between the edges. The outer bins take what lies beyond, so they sum to n."""
        bins = np.searchsorted(edges[1:-1], self.values, side="right")
        return np.bincount(bins, self.counts, len(edges) - 1).astype(np.int64)


class Series:
    """One value a packet or sample, in the order taken; NaN where a row has none.

    `column` names it in a saved run, and is unique within a run. The values may be a function
    that computes them, so that a long run holds only one series in memory at a time.
    `error_ns` is an uncertainty that all values share, such as that of the probes' cost.
    """

    def __init__(
        self, column: str, values: Array | Callable[[], Array] | Distribution, error_ns: float = 0.0
    ) -> None:
        self.column = column
        self.error_ns = error_ns
        self._source = values

    @classmethod
    def of(cls, column: str, values: Array | list[float]) -> Self:
        return cls(column, np.asarray(values, np.float64))

    def widen(self, error_ns: float) -> None:
        self.error_ns = round(error_ns, 1)
        self.__dict__.pop("stats", None)

    def rows(self) -> Array | None:
        """The values in order, or None if only their distribution was kept."""
        if isinstance(self._source, Distribution):
            return None
        return self._source() if callable(self._source) else self._source

    @property
    def distribution(self) -> Distribution:
        return self._summary[0]

    @cached_property
    def stats(self) -> Stats | None:
        """None if there are no values."""
        distribution, drift = self._summary
        n = distribution.n
        if n == 0:
            return None
        reach = Z95 / (2 * math.sqrt(n))
        shares = [0, 0.5, 0.9, 0.99, 0.999, 1, 0.5 - reach, 0.5 + reach + 1 / n]
        least, p50, p90, p99, p999, most, low, high = distribution.quantiles(shares).tolist()
        mean = float((distribution.values.astype(np.float64) * distribution.counts).sum()) / n
        low = p50 - math.hypot(max(p50 - low, drift), self.error_ns)
        high = p50 + math.hypot(max(high - p50, drift), self.error_ns)
        return Stats(n, least, p50, p90, p99, p999, most, mean, max(low, 0.0), high).scaled(1)

    @cached_property
    def _summary(self) -> tuple[Distribution, float]:
        if isinstance(self._source, Distribution):
            return self._source, 0.0
        rows = self._source() if callable(self._source) else self._source
        known = rows[~np.isnan(rows)]
        return Distribution(*np.unique(known, return_counts=True)), _drift(known)


def trimmed_mean(values: Array | Sequence[float], parts: int) -> Any:
    """Along the last axis, without the lowest and the highest of `parts` equal parts."""
    ordered = np.sort(values)
    size = ordered.shape[-1]
    return ordered[..., size // parts : size - size // parts].mean(axis=-1)


def _drift(values: Array) -> float:
    """How well stretches of the run agree on the median; neighbours are seldom independent."""
    if len(values) < 5 * _BLOCKS:
        return 0.0
    thinned = values[:: max(1, len(values) // 20_000)]
    blocks = np.sort(thinned[: len(thinned) // _BLOCKS * _BLOCKS].reshape(_BLOCKS, -1))
    medians = blocks[:, blocks.shape[1] // 2]
    return float(_T95_OF_BLOCKS * medians.std(ddof=1, dtype=np.float64) / math.sqrt(_BLOCKS))
