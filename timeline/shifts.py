"""How far a percentile moved from one run to another, with a fixed allowance for noise.

One run's confidence interval says little about the next run: on a shared machine the median can
nearly double, and p99 can grow tenfold. Interference only adds time, and misses a few packets, so
the fastest packets get the smallest allowance and the tail the largest.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from msgspec import Struct, field

from latprobe.timeline.series import Z95, Distribution, Series, Stats
from latprobe.timeline.significance import compute_excess_p_value
from latprobe.timeline.stages import Stage

Percentile = Literal["p50", "p90", "p99", "p999"]

QUANTILES: dict[Percentile, float] = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p999": 0.999}
DEFAULT_NOISE = 0.2
# Each percentile's allowance, in multiples of the fastest packets'
NOISE_FACTORS: dict[Percentile, int] = {"p50": 4, "p90": 10, "p99": 45, "p999": 120}
ALPHA = 0.025  # one side of a 95% interval

# Limits on the change of machine speed that is allowed for, in multiples of the noise
_MAX_COMMON_FACTOR = 2
_MAX_OVERHEAD_FACTOR = 4
_FASTEST_QUANTILE = 0.02
_MIN_FASTEST_RANK = 5
_TAIL_RANK_OFFSETS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)


class Shift(Struct, frozen=True):
    """How far one percentile moved, with its 95% interval."""

    change_ns: float = field(name="change_ns")
    low_ns: float = field(name="low_ns")
    high_ns: float = field(name="high_ns")

    @property
    def is_beyond_noise(self) -> bool:
        return self.low_ns > 0 or self.high_ns < 0

    def extend_to(self, change_ns: float) -> Shift:
        """Return a shift of change_ns whose interval includes both change_ns and this interval."""
        return create_shift(change_ns, min(self.low_ns, change_ns), max(self.high_ns, change_ns))


@dataclass(frozen=True)
class NoiseModel:
    noise: float  # the allowance for the fastest packets, as a fraction of their raw time
    common_shift: float  # see compute_common_shift
    # B's overhead per probe hit over A's. The same probes take longer on a slower machine
    overhead_ratio: float
    resolution_ns: float
    test_count: int  # of the whole table, since each test is one more chance of a false alarm
    # Then the probe overhead cancels, and raw times avoid the error of estimating it
    has_same_probes: bool

    @property
    def z(self) -> float:
        return NormalDist().inv_cdf(1 - ALPHA / self.test_count)


@dataclass(frozen=True)
class _Estimate:
    value: float
    lower_margin: float
    upper_margin: float


def create_shift(change_ns: float, low_ns: float, high_ns: float) -> Shift:
    return Shift(round(change_ns, 1), round(low_ns, 1), round(high_ns, 1))


def get_percentile(series: Series | None, percentile: Percentile) -> float:
    return float(getattr(_get_stats(series), percentile))


def select_series(stages: Sequence[Stage], raw: bool) -> list[Series]:
    """Return the raw times if `raw` is set and every stage has them, else the corrected times."""
    raw_series = [stage.raw_ns for stage in stages if stage.raw_ns and stage.raw_ns.stats]
    if raw and len(raw_series) == len(stages):
        return raw_series
    return [stage.ns for stage in stages if stage.ns]


def compute_overhead_ns(stages: Sequence[Stage]) -> float:
    """Return the smallest probe overhead that was subtracted from a median of `stages`."""
    overheads = (
        get_percentile(series, "p50") - get_percentile(stage.ns, "p50")
        for stage, series in zip(stages, select_series(stages, raw=True), strict=True)
    )
    return max(min(overheads), 0.0)


def compute_common_shift(stage_pairs: Sequence[Sequence[Stage]], noise: float) -> float:
    """Return the fraction by which every stage moved in one direction, as under a higher load."""
    fastest = [
        [_compute_min_quantile([series], _FASTEST_QUANTILE) for series in select_series(pair, True)]
        for pair in stage_pairs
    ]
    ratios = [b / a for a, b in fastest if a > 0 and b > 0]
    if len(ratios) < 2:
        return 0.0
    return min(max(min(ratios), 1 / max(ratios), 1) - 1, _MAX_COMMON_FACTOR * noise)


def estimate_fastest_shift(a: Stage, b: Stage, model: NoiseModel) -> Shift:
    sample_count = min(_get_stats(a.ns).n, _get_stats(b.ns).n)
    quantile = max(_FASTEST_QUANTILE, _MIN_FASTEST_RANK / sample_count)
    raw_ns = _compute_min_quantile(select_series([a, b], raw=True), quantile)
    compared = select_series([a, b], raw=model.has_same_probes)
    estimates = [_estimate_quantile(series, quantile, model.z) for series in compared]
    is_slower = estimates[1].value > estimates[0].value
    overhead_shift = (model.overhead_ratio if is_slower else 1 / model.overhead_ratio) - 1
    speed_shift = max(model.common_shift, min(overhead_shift, _MAX_OVERHEAD_FACTOR * model.noise))
    allowance = (1 + model.noise) * (1 + speed_shift) - 1
    return _subtract_estimates(estimates, max(allowance * raw_ns, model.resolution_ns))


def estimate_joint_shift(a: Stage, b: Stage, model: NoiseModel) -> Shift:
    """Return the median's shift. It is beyond noise if the fastest packets and the median both are.

    The median gets the fastest packets' margins, and at least `model.noise` of its own raw time.
    """
    fastest = estimate_fastest_shift(a, b, model)
    change_ns = get_percentile(b.ns, "p50") - get_percentile(a.ns, "p50")
    min_margin_ns = model.noise * _compute_min_quantile(select_series([a, b], raw=True), 0.5)
    lower_margin_ns = max(fastest.change_ns - fastest.low_ns, min_margin_ns)
    upper_margin_ns = max(fastest.high_ns - fastest.change_ns, min_margin_ns)
    return create_shift(
        change_ns,
        min(fastest.low_ns, change_ns - lower_margin_ns),
        max(fastest.high_ns, change_ns + upper_margin_ns),
    )


def estimate_shift(a: Stage, b: Stage, percentile: Percentile, model: NoiseModel) -> Shift:
    if percentile != "p50":
        return _estimate_tail_shift(a, b, percentile, model)
    raw_ns = _compute_min_quantile(select_series([a, b], raw=True), 0.5)
    return _subtract_estimates(
        [_estimate_median(_get_stats(stage.ns), model.z) for stage in (a, b)],
        max(NOISE_FACTORS["p50"] * model.noise * raw_ns, model.resolution_ns),
    )


def _estimate_tail_shift(a: Stage, b: Stage, percentile: Percentile, model: NoiseModel) -> Shift:
    """Compare logarithms, since tails vary by factors. A corrected time can be 0: add offset_ns."""
    assert a.ns and b.ns
    offset_ns = max(compute_overhead_ns([a, b]), model.resolution_ns)
    a_ns, b_ns = (max(get_percentile(stage.ns, percentile), 0) + offset_ns for stage in (a, b))
    error_ns = max(math.hypot(a.ns.error_ns, b.ns.error_ns) * model.z / Z95, model.resolution_ns)
    allowance = math.hypot(
        math.log1p(NOISE_FACTORS[percentile] * model.noise), math.log1p(error_ns / min(a_ns, b_ns))
    )
    # The default allowance far exceeds the sampling error. There, a table-wide alpha would prevent
    # no false alarm, and would hide a tail of fewer than about 10 packets.
    alpha = ALPHA if model.noise >= DEFAULT_NOISE else ALPHA / model.test_count
    quantile, log_ratio = QUANTILES[percentile], math.log(b_ns / a_ns)
    low = _bound_log_ratio(a.ns.distribution, b.ns.distribution, quantile, offset_ns, alpha)
    high = -_bound_log_ratio(b.ns.distribution, a.ns.distribution, quantile, offset_ns, alpha)
    return create_shift(
        b_ns - a_ns,
        a_ns * math.expm1(log_ratio - math.hypot(log_ratio - low, allowance)),
        a_ns * math.expm1(log_ratio + math.hypot(high - log_ratio, allowance)),
    )


def _bound_log_ratio(
    a: Distribution, b: Distribution, quantile: float, offset_ns: float, alpha: float
) -> float:
    """Return a lower confidence bound of log(b's quantile / a's quantile), by a precedence test.

    If b has significantly more samples above x than a has above y, the ratio is at least x / y.
    Separate intervals for the two quantiles would be too wide to show a tail of 1.5% of 1,000.
    """
    a_count, b_count = a.n, b.n

    def get_log_value(distribution: Distribution, rank_from_top: int) -> float:
        value = distribution.quantiles([1 - (rank_from_top - 1) / distribution.n])[0]
        return math.log(max(value, 0) + offset_ns)

    def count_significant_ranks(b_rank: int) -> int:
        return bisect_left(
            range(int(a_count * (1 - quantile) + 1e-9) + 1),
            True,
            key=lambda above: compute_excess_p_value(b_rank, b_count, above, a_count) > alpha,
        )

    first_rank = int(b_count * (1 - quantile) + 1e-9) + 1
    step = max(math.isqrt(first_rank) // 4, 1)
    b_ranks = [min(first_rank + step * offset, b_count) for offset in _TAIL_RANK_OFFSETS]
    return max(
        (
            get_log_value(b, b_rank) - get_log_value(a, a_rank)
            for b_rank in b_ranks
            if (a_rank := count_significant_ranks(b_rank))
        ),
        default=get_log_value(b, b_count) - get_log_value(a, 1),
    )


def _get_stats(series: Series | None) -> Stats:
    assert series and series.stats
    return series.stats


def _compute_min_quantile(series_list: Sequence[Series], quantile: float) -> float:
    return min(float(series.distribution.quantiles([quantile])[0]) for series in series_list)


def _estimate_quantile(series: Series, quantile: float, z: float) -> _Estimate:
    distribution = series.distribution
    half_width = z * math.sqrt(quantile * (1 - quantile) / distribution.n)
    quantiles = [quantile, quantile - half_width, quantile + half_width + 1 / distribution.n]
    value, low, high = distribution.quantiles(quantiles).tolist()
    error_ns = series.error_ns * z / Z95
    return _Estimate(value, math.hypot(value - low, error_ns), math.hypot(high - value, error_ns))


def _estimate_median(stats: Stats, z: float) -> _Estimate:
    scale = z / Z95
    return _Estimate(
        stats.p50, scale * (stats.p50 - stats.p50_low), scale * (stats.p50_high - stats.p50)
    )


def _subtract_estimates(estimates: Sequence[_Estimate], allowance_ns: float) -> Shift:
    a, b = estimates
    change_ns = b.value - a.value
    return create_shift(
        change_ns,
        change_ns - math.hypot(b.lower_margin, a.upper_margin, allowance_ns),
        change_ns + math.hypot(b.upper_margin, a.lower_margin, allowance_ns),
    )
