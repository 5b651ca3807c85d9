"""Tail probabilities of Student's t and of the binomial distribution, without scipy."""

import math
from collections.abc import Callable
from functools import cache

_MAX_TERMS = 100_000
_BISECTION_STEPS = 50


def compute_excess_p_value(count: int, total: int, other_count: int, other_total: int) -> float:
    """Return the one-sided p-value that count/total is a higher rate than other_count/other_total.

    At equal rates, each event is among the `total` trials with a known probability.
    """
    if count == 0:
        return 1.0
    return _compute_beta_cdf(total / (total + other_total), count, other_count + 1)


@cache
def compute_t_critical(alpha: float, degrees_of_freedom: int) -> float:
    """Return the value that Student's t exceeds with probability alpha (below 0.5)."""
    x = _bisect_unit_interval(
        lambda x: _compute_beta_cdf(x, degrees_of_freedom / 2, 0.5) / 2 < alpha
    )
    return math.sqrt(degrees_of_freedom * (1 - x) / x)


def _bisect_unit_interval(is_below_root: Callable[[float], bool]) -> float:
    low, high = 0.0, 1.0
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        low, high = (middle, high) if is_below_root(middle) else (low, middle)
    return high


def _compute_beta_cdf(x: float, a: float, b: float) -> float:
    """Return the regularized incomplete beta function, by Lentz's continued fraction."""
    if not 0 < x < 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2) + 1e-12:  # the fraction converges quickly only below this
        return 1 - _compute_beta_cdf(1 - x, b, a)
    c, d = 1.0, 1 / (1 - (a + b) * x / (a + 1))
    fraction = d
    for m in range(1, _MAX_TERMS):
        even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        for term in (even, odd):
            c, d = 1 + term / c, 1 / (1 + term * d)
            fraction *= c * d
        if abs(c * d - 1) < 1e-12:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) * fraction / a
