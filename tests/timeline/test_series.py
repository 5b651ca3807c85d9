import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from latprobe.timeline.peaks import second_peaks
from latprobe.timeline.series import Series


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(0, 10**12), min_size=1, max_size=200))
def test_statistics_agree_with_numpy_and_bins_sum_to_n(values):
    series = Series.of("x", [*values, np.nan])
    expected = np.quantile(values, [0.5, 0.9, 0.99], method="inverted_cdf")
    stats = series.stats
    assert (stats.n, stats.min, stats.max) == (len(values), min(values), max(values))
    assert [stats.p50, stats.p90, stats.p99] == expected.tolist()
    assert series.distribution.histogram(np.array([100, 200, 300])).sum() == len(values)


def test_no_values_are_unknown_not_zero():
    assert Series.of("x", [np.nan]).stats is None


def test_the_interval_holds_the_true_median_nineteen_times_in_twenty():
    dice = np.random.default_rng(1)
    runs = [Series.of("x", dice.lognormal(7, 0.5, 400)).stats for _ in range(200)]
    assert sum(stats.p50_low <= np.exp(7) <= stats.p50_high for stats in runs) >= 190
    assert np.mean([stats.p50_high - stats.p50_low for stats in runs]) < 0.2 * np.exp(7)


def test_drift_widens_the_interval():
    values = np.linspace(1000, 2000, 10_000)
    drifting = Series.of("x", values).stats
    steady = Series.of("x", np.random.default_rng(1).permutation(values)).stats
    assert drifting.p50_high - drifting.p50_low > 5 * (steady.p50_high - steady.p50_low)


def test_a_second_peak_is_named_with_its_share():
    dice = np.random.default_rng(2)
    values = np.rint([*dice.normal(250, 8, 8500), *dice.normal(330, 8, 1500)])
    (peak,) = second_peaks(Series.of("x", values).distribution)
    assert abs(peak.at_ns - 330) <= 3
    assert abs(peak.share - 0.15) < 0.01


def test_a_long_tail_or_a_coarse_clock_is_no_peak():
    values = np.random.default_rng(3).lognormal(5.5, 0.6, 100_000)
    assert second_peaks(Series.of("x", np.rint(values)).distribution) == []
    assert second_peaks(Series.of("x", np.round(values, -1)).distribution) == []
