import math

import pytest

from latprobe.timeline.significance import compute_excess_p_value, compute_t_critical


@pytest.mark.parametrize(
    ("alpha", "degrees_of_freedom", "expected"),  # from the standard table of Student's t
    [(0.025, 1, 12.706), (0.025, 8, 2.306), (0.001, 4, 7.173), (0.0005, 30, 3.646)],
)
def test_t_critical_values(alpha, degrees_of_freedom, expected):
    assert compute_t_critical(alpha, degrees_of_freedom) == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize(("count", "other_count"), [(0, 5), (1, 0), (6, 1), (3, 20), (130, 300)])
def test_excess_p_value_is_the_binomial_tail(count, other_count):
    n = count + other_count
    expected = sum(math.comb(n, k) * 0.25**k * 0.75 ** (n - k) for k in range(count, n + 1))
    assert compute_excess_p_value(count, 1000, other_count, 3000) == pytest.approx(expected)


def test_excess_p_value_of_large_counts_is_the_normal_tail():
    # The difference is 1.96 standard deviations of sqrt(10**8).
    p_value = compute_excess_p_value(50_009_800, 10**9, 49_990_200, 10**9)
    assert p_value == pytest.approx(0.025, abs=0.0005)
