"""Latency against the number of firewall rules."""

import math
from collections.abc import Sequence
from copy import replace
from typing import Literal

import numpy as np
from msgspec import Struct, field

from latprobe.timeline.series import Array, Series
from latprobe.timeline.stages import Basis

MIN_ROUNDS = 6  # the extremes of fewer are no 95% interval of their median

_T95 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)  # by degrees of freedom
_MIN_GROWTH_FRACTION = 0.02  # of the baseline latency

PacketPath = Literal["input", "output", "forward"]
FlowState = Literal["new", "established"]


class SweepPoint(Struct, frozen=True, kw_only=True):
    filter: str = field(name="filter")
    rules: int = field(name="rules")
    ns: Series = field(name="ns")
    raw_ns: Series | None = field(name="raw_ns", default=None)
    # Each stage's median
    stages_ns: dict[str, float] = field(name="stages_ns", default_factory=dict)
    # Set by --ruleset only
    path: PacketPath | None = field(name="path", default=None)
    flow: FlowState | None = field(name="flow", default=None)

    @property
    def label(self) -> str:
        """A name that is unique within a run, and the same from run to run."""
        scenario = f", {self.path}, {self.flow} flow" if self.path else ""
        return f"{self.filter}, {self.rules} rules{scenario}"


class Estimate(Struct, frozen=True):
    """A value and its 95% interval, if there was enough to tell one from."""

    value: float = field(name="value")
    low: float | None = field(name="low")
    high: float | None = field(name="high")

    def scaled(self, factor: float, digits: int) -> Estimate:
        low, high = (end and round(end * factor, digits) for end in (self.low, self.high))
        return Estimate(round(self.value * factor, digits), low, high)


class RuleCost(Struct, frozen=True, kw_only=True):
    filter: str = field(name="filter")
    basis: Basis = field(name="basis", default="measured")
    reason: str | None = field(name="reason", default=None)
    tool: str | None = field(name="tool", default=None)  # its version, and its back end or mode
    per_rule_ns: Estimate | None = field(name="per_rule_ns", default=None)
    # From the fewest rules to the most
    added_ns: Estimate | None = field(name="added_ns", default=None)
    # The stage; None if no growth stands out from the noise
    grew: str | None = field(name="grew", default=None)
    # Set by --ruleset only
    path: PacketPath | None = field(name="path", default=None)
    flow: FlowState | None = field(name="flow", default=None)
    traffic: str | None = field(name="traffic", default=None)  # the test packets, in words
    rules_reached: int | None = field(name="rules_reached", default=None)
    # Per packet. A rule counts twice if its chain is entered twice.
    rule_evaluations: float | None = field(name="rule_evaluations", default=None)


class RuleRange(Struct, frozen=True):
    """Consecutive rules of one chain, numbered from 1."""

    table: str = field(name="table")
    chain: str = field(name="chain")
    first: int = field(name="first")
    last: int = field(name="last")


def compute_ruleset_cost(
    cost: RuleCost, medians_ns: Array, evaluations: Array, exact: bool
) -> RuleCost:
    """Return `cost` with its values.

    `medians_ns` has a row for each round: without the rules, then with them. `evaluations` has
    the number of times that a packet evaluates each rule.
    """
    added = fit_slope(np.array([0, 1]), medians_ns, exact)
    evaluation_count = float(evaluations.sum())
    return replace(
        cost,
        added_ns=added.scaled(1, 1),
        per_rule_ns=added.scaled(1 / evaluation_count, 3) if evaluation_count else None,
        # The two networks differ in nothing else.
        grew="netfilter" if _is_significant(added, medians_ns[:, 0]) else None,
        rules_reached=int(np.count_nonzero(evaluations)),
        rule_evaluations=round(evaluation_count, 2),
    )


def _is_significant(added: Estimate, baseline_ns: Array) -> bool:
    threshold_ns = _MIN_GROWTH_FRACTION * float(np.median(baseline_ns))
    return added.value > threshold_ns and (added.low or 0) > 0


def compute_rule_cost(
    tool: str, points: Sequence[SweepPoint], medians: Sequence[Array], exact: bool
) -> RuleCost:
    """`points` rise in rules, and `medians` holds each one's median in each round."""
    first, last = points[0], points[-1]
    if first.rules == last.rules:
        reason = "a cost per rule needs two rule counts"
        return RuleCost(filter=last.filter, tool=tool, basis="unavailable", reason=reason)
    cost = fit_slope(np.array([point.rules for point in points]), np.stack(medians, axis=1), exact)
    added = cost.scaled(last.rules - first.rules, 1)
    growth = {name: ns - first.stages_ns.get(name, 0) for name, ns in last.stages_ns.items()}
    return RuleCost(
        filter=last.filter,
        tool=tool,
        per_rule_ns=cost.scaled(1, 3),
        added_ns=added,
        grew=max(growth, key=growth.__getitem__) if _is_significant(added, medians[0]) else None,
    )


def fit_slope(rules: Array, rounds: Array, exact: bool) -> Estimate:
    """The median of the rounds' own slopes, so that drift between rounds cancels.

    The interval holds both how the rounds differ and how far the points lie from a line: each
    point has a network of its own, whose cache placement is the same in every round.
    """
    centered_rules = rules - rules.mean()
    sum_of_squares = float(centered_rules @ centered_rules)
    centered_ns = rounds - rounds.mean(axis=1, keepdims=True)
    slopes = np.sort(centered_ns @ centered_rules / sum_of_squares)
    value = float(np.median(slopes))
    if len(slopes) < MIN_ROUNDS and not exact:
        return Estimate(value, None, None)
    outside = max(int(len(slopes) / 2 - 0.98 * math.sqrt(len(slopes))), 0)
    residual_error = 0.0
    if degrees_of_freedom := len(rules) - 2:
        residuals = np.median(
            centered_ns - np.outer(centered_ns @ centered_rules / sum_of_squares, centered_rules),
            axis=0,
        )
        variance = float(residuals @ residuals) / degrees_of_freedom / sum_of_squares
        residual_error = _T95[min(degrees_of_freedom, len(_T95)) - 1] * math.sqrt(variance)
    return Estimate(
        value,
        value - math.hypot(value - slopes[outside], residual_error),
        value + math.hypot(slopes[-1 - outside] - value, residual_error),
    )
