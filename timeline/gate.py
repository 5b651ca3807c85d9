"""Decides which changes fail `diff --fail-over`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from latprobe.timeline.compare import Comparison, PercentileChange
from latprobe.timeline.losses import LossChange, LossKind
from latprobe.timeline.run import Run

# In percentage points. Losing 1% of the packets can remove the whole tail above p99. Incomplete
# packets and lost events were not lost by the network, and vary more with the machine's load.
_MAX_LOSS_INCREASE: dict[LossKind, float] = {
    "dropped": 1,
    "lost": 1,
    "incomplete": 10,
    "lost_events": 10,
}


@dataclass(frozen=True)
class Limit:
    """How much slower a percentile may get."""

    amount: float
    unit: Literal["%", "ns"]

    def is_exceeded_by(self, change: PercentileChange) -> bool:
        if change.a_ns is None or change.change_ns is None:
            return False
        allowed_ns = self.amount if self.unit == "ns" else abs(change.a_ns) * self.amount / 100
        return change.change_ns > allowed_ns


@dataclass(frozen=True)
class GateResult:
    # Each maps a metric's name to its percentiles that exceed the limit
    slower: dict[str, list[str]]
    within_noise: dict[str, list[str]]
    losses: list[LossChange]
    # Round-trip stacks that A measured and B failed to, as when B loses every request
    missing_stacks: list[str]

    @property
    def failed_names(self) -> list[str]:
        return [*self.slower, *(loss.name for loss in self.losses), *self.missing_stacks]


def apply_limit(comparison: Comparison, limit: Limit, b_runs: Sequence[Run]) -> GateResult:
    slower: dict[str, list[str]] = {}
    within_noise: dict[str, list[str]] = {}
    for change in comparison.changes:
        for percentile, result in change.percentiles.items():
            if limit.is_exceeded_by(result):
                group = slower if result.verdict == "slower" else within_noise
                group.setdefault(change.name, []).append(percentile)
    requested_stacks = {stack.name for run in b_runs for stack in run.stacks or []}
    missing_stacks = [
        change.name
        for change in comparison.changes
        if (change.section, change.verdict) == ("stacks", "only in A")
        and change.name in requested_stacks
    ]
    losses = list(filter(_exceeds_loss_limit, comparison.losses))
    return GateResult(slower, within_noise, losses, missing_stacks)


def _exceeds_loss_limit(loss: LossChange) -> bool:
    if loss.verdict != "higher" or loss.a is None or loss.b is None:
        return False
    return round(loss.b.percent - loss.a.percent, 6) >= _MAX_LOSS_INCREASE[loss.kind]
