"""How far a percentile moved between two sets of repeated runs, with noise taken from the repeats.

Each run is one observation: the logarithm of its percentile. A shared machine changes speed from
run to run, and all stages change with it. So a median is also regressed on the other stages of its
run (analysis of covariance), which removes most of that variance.
"""

import math
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass

import numpy as np

from latprobe.timeline.series import Array
from latprobe.timeline.shifts import (
    NoiseModel,
    Percentile,
    Shift,
    compute_overhead_ns,
    create_shift,
    get_percentile,
    select_series,
)
from latprobe.timeline.significance import compute_t_critical
from latprobe.timeline.stages import Stage

MIN_RUN_COUNT = 6  # of both sides together; with fewer, the variance is too uncertain to use

_ALPHA = 0.05  # for the table. Metrics are correlated, so the real rate is about half of this
_MIN_REFERENCE_COUNT = 2  # with one, either of the two stages could be the one that changed
_MAX_LOG_RATIO = 30.0


@dataclass(frozen=True)
class Repeats:
    """One metric in each run of A, and in each run of B."""

    a: Sequence[Stage]
    b: Sequence[Stage]

    @property
    def run_count(self) -> int:
        return len(self.a) + len(self.b)


def estimate_repeated_shift(repeats: Repeats, percentile: Percentile, model: NoiseModel) -> Shift:
    """Return Student's t interval, with the variance pooled over both sides."""
    return _fit_shift(repeats, _compute_log_values(repeats, percentile, model), None, model)


def estimate_adjusted_shift(
    repeats: Repeats, references: Sequence[Repeats], model: NoiseModel
) -> Shift | None:
    """Return the median's shift at equal machine speed, or None if the references cannot give it.

    A reference may itself have changed, so a majority of the references must show the shift.
    If their mean shows it, the majority only has to confirm the stage, which is a single test.
    """
    if len(references) < _MIN_REFERENCE_COUNT:
        return None
    values = _compute_log_values(repeats, "p50", model)
    covariates = [_compute_log_values(reference, "p50", model) for reference in references]
    by_mean = _fit_shift(repeats, values, np.mean(covariates, axis=0), model)
    by_majority = _fit_majority_shift(repeats, values, covariates, model)
    if _has_larger_opposite_shift(by_majority, values, references, covariates, model):
        return None
    if by_majority.is_beyond_noise or not by_mean.is_beyond_noise:
        return by_majority
    confirmation = _fit_majority_shift(repeats, values, covariates, replace(model, test_count=1))
    return Shift(
        confirmation.change_ns,
        min(confirmation.low_ns, by_mean.low_ns),
        max(confirmation.high_ns, by_mean.high_ns),
    )


def _has_larger_opposite_shift(
    shift: Shift,
    values: Array,
    references: Sequence[Repeats],
    covariates: Sequence[Array],
    model: NoiseModel,
) -> bool:
    """Return True if `shift` may only mirror a reference's, which is larger and opposite."""
    for index, reference in enumerate(references):
        others = [values, *covariates[:index], *covariates[index + 1 :]]
        other = _fit_shift(reference, covariates[index], np.mean(others, axis=0), model)
        if other.change_ns * shift.change_ns < 0 and abs(other.change_ns) > abs(shift.change_ns):
            return True
    return False


def _fit_majority_shift(
    repeats: Repeats, values: Array, covariates: Sequence[Array], model: NoiseModel
) -> Shift:
    """Fit against each covariate, and return the bounds that more than half of the fits support."""
    shifts = [_fit_shift(repeats, values, covariate, model) for covariate in covariates]
    majority_index = len(shifts) // 2
    changes_ns = sorted(shift.change_ns for shift in shifts)
    return create_shift(
        min(changes_ns[majority_index], changes_ns[-1 - majority_index], key=abs),
        sorted((shift.low_ns for shift in shifts), reverse=True)[majority_index],
        sorted(shift.high_ns for shift in shifts)[majority_index],
    )


def _compute_log_values(repeats: Repeats, percentile: Percentile, model: NoiseModel) -> Array:
    """Return one value per run, A's first. A corrected time can be 0, so it gets an offset."""
    stages = [*repeats.a, *repeats.b]
    offset_ns = 0.0 if model.has_same_probes else compute_overhead_ns(stages)
    values = [get_percentile(s, percentile) for s in select_series(stages, model.has_same_probes)]
    return np.log(np.maximum(np.array(values) + offset_ns, model.resolution_ns))


def _fit_shift(
    repeats: Repeats, values: Array, covariate: Array | None, model: NoiseModel
) -> Shift:
    a_count = len(repeats.a)
    log_ratio, residuals = _split_by_side(values, a_count)
    variance_factor = 1 / a_count + 1 / len(repeats.b)
    degrees_of_freedom = repeats.run_count - 2
    if covariate is not None:
        covariate_change, covariate_residuals = _split_by_side(covariate, a_count)
        if (sum_of_squares := float(covariate_residuals @ covariate_residuals)) > 1e-12:
            slope = float(covariate_residuals @ residuals) / sum_of_squares
            log_ratio -= slope * covariate_change
            residuals = residuals - slope * covariate_residuals
            variance_factor += covariate_change**2 / sum_of_squares
            degrees_of_freedom -= 1
    standard_error = math.sqrt(variance_factor * float(residuals @ residuals) / degrees_of_freedom)
    a_ns = math.exp(float(np.median(values[:a_count])))
    half_width = max(
        compute_t_critical(_ALPHA / model.test_count, degrees_of_freedom) * standard_error,
        math.log1p(max(model.noise, model.resolution_ns / a_ns)),
    )
    log_ratios = (log_ratio, log_ratio - half_width, log_ratio + half_width)
    return create_shift(*(a_ns * math.expm1(min(x, _MAX_LOG_RATIO)) for x in log_ratios))


def _split_by_side(values: Array, a_count: int) -> tuple[float, Array]:
    """Return B's mean minus A's, and each value's deviation from the mean of its side."""
    a, b = values[:a_count], values[a_count:]
    return float(b.mean() - a.mean()), np.concatenate([a - a.mean(), b - b.mean()])
