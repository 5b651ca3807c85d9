"""Changes in the packets that the latency statistics leave out."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct, field

from latprobe.timeline.metrics import has_main_timeline
from latprobe.timeline.run import Run
from latprobe.timeline.shifts import ALPHA
from latprobe.timeline.significance import compute_excess_p_value

LossKind = Literal["dropped", "incomplete", "lost_events", "lost"]
LossVerdict = Literal["higher", "lower", "within noise", "only in A", "only in B"]

_LABELS: dict[LossKind, str] = {
    "dropped": "dropped packets",
    "incomplete": "incomplete packets",
    "lost_events": "lost events",
    "lost": "lost round trips",
}
_COMMANDS_WITHOUT_DROP_COUNTS = ("report", "filter")  # their `dropped` is 0, but unknown


class LossRate(Struct, frozen=True):
    count: int = field(name="count")
    total: int = field(name="total")

    @property
    def percent(self) -> float:
        return 100 * self.count / self.total


class LossChange(Struct, frozen=True, kw_only=True):
    name: str = field(name="name")
    kind: LossKind = field(name="kind")
    verdict: LossVerdict = field(name="verdict")
    # Summed over a side's runs; None if the side has no such count
    a: LossRate | None = field(name="a")
    b: LossRate | None = field(name="b")


def compare_losses(a_runs: Sequence[Run], b_runs: Sequence[Run]) -> list[LossChange]:
    """Return a change for each count that is not 0 in some run. The runs must be aligned."""
    a, b = _group_rates(a_runs), _group_rates(b_runs)
    changes = []
    for key in a | b:
        a_rates, b_rates = a.get(key, []), b.get(key, [])
        if any(rate.count for rate in a_rates + b_rates):
            timeline_name, kind = key
            changes.append(
                LossChange(
                    name=f"{timeline_name} {_LABELS[kind]}".strip(),
                    kind=kind,
                    verdict=_judge_rates(a_rates, b_rates),
                    a=_sum_rates(a_rates) if a_rates else None,
                    b=_sum_rates(b_rates) if b_rates else None,
                )
            )
    return changes


def _group_rates(runs: Sequence[Run]) -> dict[tuple[str, LossKind], list[LossRate]]:
    rates: dict[tuple[str, LossKind], list[LossRate]] = {}
    for run in runs:
        for name, kind, count, total in _iter_counts(run):
            if total:
                rates.setdefault((name, kind), []).append(LossRate(count, total))
    return rates


def _iter_counts(run: Run) -> Iterator[tuple[str, LossKind, int, int]]:
    packets_by_name = {t.name: t.packets for t in run.timelines or [] if t.packets}
    is_in_timelines = any(packets is run.packets for packets in packets_by_name.values())
    if run.packets and has_main_timeline(run) and not is_in_timelines:
        packets_by_name = {"": run.packets} | packets_by_name
    for name, packets in packets_by_name.items():
        if run.command not in _COMMANDS_WITHOUT_DROP_COUNTS:
            yield name, "dropped", packets.dropped, packets.seen
        yield name, "incomplete", packets.incomplete, packets.seen
    if run.packets:  # a lost event belongs to no timeline
        lost_count = run.packets.lost_events
        received_count = run.events or sum(packets.seen for packets in packets_by_name.values())
        yield "", "lost_events", lost_count, lost_count + received_count
    for stack in run.stacks or []:
        if stack.sent is not None and stack.lost is not None:
            yield stack.name, "lost", stack.lost, stack.sent


def _sum_rates(rates: Sequence[LossRate]) -> LossRate:
    return LossRate(sum(rate.count for rate in rates), sum(rate.total for rate in rates))


def _judge_rates(a: Sequence[LossRate], b: Sequence[LossRate]) -> LossVerdict:
    if not a or not b:
        return "only in A" if a else "only in B"
    return "higher" if _is_higher(b, a) else "lower" if _is_higher(a, b) else "within noise"


def _is_higher(rates: Sequence[LossRate], baseline: Sequence[LossRate]) -> bool:
    """Losses come in bursts, so the rate must also exceed that of every baseline run."""
    rate, other = _sum_rates(rates), _sum_rates(baseline)
    return (
        rate.percent > max(run_rate.percent for run_rate in baseline)
        and compute_excess_p_value(rate.count, rate.total, other.count, other.total) <= ALPHA
    )
