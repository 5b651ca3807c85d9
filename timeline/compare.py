"""Compares the runs of side A with those of side B: a verdict for each metric and percentile."""

import statistics
from collections.abc import Sequence
from copy import replace
from typing import Literal

from msgspec import Struct, field

from latprobe.timeline.alignment import MetricKey, align_runs, have_same_endpoints, index_metrics
from latprobe.timeline.differences import Difference, list_differences
from latprobe.timeline.losses import LossChange, compare_losses
from latprobe.timeline.repeats import (
    MIN_RUN_COUNT,
    Repeats,
    estimate_adjusted_shift,
    estimate_repeated_shift,
)
from latprobe.timeline.run import Run
from latprobe.timeline.series import Stats
from latprobe.timeline.shifts import (
    DEFAULT_NOISE,
    NoiseModel,
    Percentile,
    Shift,
    compute_common_shift,
    estimate_fastest_shift,
    estimate_joint_shift,
    estimate_shift,
    get_percentile,
)
from latprobe.timeline.stages import Basis, Stage

DEFAULT_PERCENTILES: tuple[Percentile, ...] = ("p50", "p99")

_MIN_SAMPLE_COUNT = 10
_COUNTER_RESOLUTION_NS = 15  # some counters advance 10 ns at a time
_PATH_SECTIONS = ("stages", "subtotals", "total", "call", "timelines")

Verdict = Literal[
    "slower",
    "faster",
    "within noise",
    "only in A",
    "only in B",
    "too few samples",
    "different events",
]
Method = Literal["allowance", "repeats", "adjusted"]

_CHANGED_VERDICTS: tuple[Verdict, ...] = ("slower", "faster")  # by precedence


class PercentileChange(Struct, frozen=True, kw_only=True):
    verdict: Verdict = field(name="verdict")
    # Of a side's median run
    a_ns: float | None = field(name="a_ns")
    b_ns: float | None = field(name="b_ns")
    # b_ns - a_ns; or, if the method is "adjusted", the change at equal machine speed
    change_ns: float | None = field(name="change_ns", default=None)
    change_percent: float | None = field(name="change_percent", default=None)  # None if a_ns is 0
    low_ns: float | None = field(name="low_ns", default=None)
    high_ns: float | None = field(name="high_ns", default=None)
    method: Method | None = field(name="method", default=None)  # None if it was not judged


class Change(Struct, frozen=True, kw_only=True):
    """One metric. `verdict` covers all of `percentiles`; the other numbers are the median's."""

    section: str = field(name="section")
    name: str = field(name="name")
    basis: Basis = field(name="basis")
    verdict: Verdict = field(name="verdict")
    a: Stats | None = field(name="a")
    b: Stats | None = field(name="b")
    change_ns: float | None = field(name="change_ns")
    change_percent: float | None = field(name="change_percent")
    low_ns: float | None = field(name="low_ns")
    high_ns: float | None = field(name="high_ns")
    fastest: Shift | None = field(name="fastest")
    median: Shift | None = field(name="median")
    percentiles: dict[Percentile, PercentileChange] = field(name="percentiles")

    @property
    def is_judged(self) -> bool:
        return self.low_ns is not None


class Comparison(Struct, frozen=True, kw_only=True):
    at: list[Percentile] = field(name="at")
    # The fixed allowance, for metrics without enough repeats
    noise_percent: float = field(name="noise_percent")
    # How far all stages moved together, which was added to that allowance
    common_percent: float = field(name="common_percent")
    changes: list[Change] = field(name="changes")
    losses: list[LossChange] = field(name="losses")
    differences: list[Difference] = field(name="differences")

    @property
    def changed_names(self) -> list[str]:
        names = [change.name for change in self.changes if change.verdict in _CHANGED_VERDICTS]
        return names + [loss.name for loss in self.losses if loss.verdict in ("higher", "lower")]


def compare_runs(
    a_runs: Sequence[Run],
    b_runs: Sequence[Run],
    noise: float | None = None,
    percentiles: Sequence[Percentile] = DEFAULT_PERCENTILES,
) -> Comparison:
    """Compare two sides, each of one run or of several repeats.

    `noise` is the fraction by which the fastest packets may move between runs of one set-up.
    Where the repeats give the noise, it is only a lower limit.
    """
    runs = align_runs([*a_runs, *b_runs])
    comparer = _Comparer(runs, len(a_runs), noise, percentiles)
    return Comparison(
        at=list(percentiles),
        noise_percent=comparer.pair_model.noise * 100,
        common_percent=round(comparer.pair_model.common_shift * 100, 1),
        changes=[comparer.compare_metric(key) for key in comparer.metrics],
        losses=compare_losses(runs[: len(a_runs)], runs[len(a_runs) :]),
        differences=list_differences(a_runs, b_runs),
    )


class _Comparer:
    def __init__(
        self,
        runs: Sequence[Run],
        a_count: int,
        noise: float | None,
        percentiles: Sequence[Percentile],
    ) -> None:
        self._runs = runs
        self._percentiles = percentiles
        self._indexes = indexes = [index_metrics(run) for run in runs]
        self.metrics = {
            key: Repeats(
                _collect_stages(indexes[:a_count], key), _collect_stages(indexes[a_count:], key)
            )
            for key in dict.fromkeys(key for index in indexes for key in index)
        }
        shared = {key: repeats for key, repeats in self.metrics.items() if repeats.a and repeats.b}
        is_exact = all(run.machine.exact for run in runs)
        has_same_probes = all(_describe_probes(run) == _describe_probes(runs[0]) for run in runs)
        allowance = noise if noise is not None else 0.0 if is_exact else DEFAULT_NOISE
        stage_pairs = [
            _select_median_runs(repeats, "p50")
            for (section, _), repeats in shared.items()
            if section == "stages" and has_same_probes
        ]
        self.pair_model = NoiseModel(
            noise=allowance,
            common_shift=compute_common_shift(stage_pairs, allowance),
            overhead_ratio=_compute_overhead_ratio(runs, a_count) if has_same_probes else 1.0,
            resolution_ns=1 if is_exact else _COUNTER_RESOLUTION_NS,
            # The median has two tests.
            test_count=max(len(shared), 1) * len({"p50", *percentiles}) + len(shared),
            has_same_probes=has_same_probes,
        )
        self._repeats_model = replace(self.pair_model, noise=noise or 0.0)

    def compare_metric(self, key: MetricKey) -> Change:
        repeats = self.metrics[key]
        results = {p: self._compare_percentile(key, p) for p in {"p50", *self._percentiles}}
        median = results["p50"]
        percentiles = {percentile: results[percentile] for percentile in self._percentiles}
        verdicts = [result.verdict for result in percentiles.values()]
        a, b = (_select_median_run(s, "p50") if s else None for s in (repeats.a, repeats.b))
        pair = (a, b) if a and b and median.method == "allowance" else None
        bases = [stage.basis for stage in (*repeats.a, *repeats.b) if stage.basis != "measured"]
        return Change(
            section=key[0],
            name=key[1],
            basis=bases[0] if bases else "measured",
            verdict=next((v for v in _CHANGED_VERDICTS if v in verdicts), verdicts[0]),
            a=a.stats if a else None,
            b=b.stats if b else None,
            change_ns=median.change_ns,
            change_percent=median.change_percent,
            low_ns=median.low_ns,
            high_ns=median.high_ns,
            fastest=estimate_fastest_shift(*pair, self.pair_model) if pair else None,
            median=estimate_shift(*pair, "p50", self.pair_model) if pair else None,
            percentiles=percentiles,
        )

    def _compare_percentile(self, key: MetricKey, percentile: Percentile) -> PercentileChange:
        repeats = self.metrics[key]
        a_ns, b_ns = (
            get_percentile(_select_median_run(side, percentile).ns, percentile) if side else None
            for side in (repeats.a, repeats.b)
        )
        result = PercentileChange(verdict="too few samples", a_ns=a_ns, b_ns=b_ns)
        if a_ns is None or b_ns is None:
            return replace(result, verdict="only in A" if repeats.a else "only in B")
        pairs = zip(self._runs, self._indexes, strict=True)
        if not have_same_endpoints([(run, index[key]) for run, index in pairs if key in index]):
            return replace(result, verdict="different events")
        change_ns = round(b_ns - a_ns, 1)
        if all(map(_has_enough_samples, (*repeats.a, *repeats.b))):
            shift, method = self._estimate_shift(key, percentile, change_ns)
            change_ns, high_ns = shift.change_ns, shift.high_ns
            low_ns = max(shift.low_ns, min(-a_ns, change_ns))  # B's time is not negative
            verdict: Verdict = (
                "slower" if low_ns > 0 else "faster" if high_ns < 0 else "within noise"
            )
            result = replace(result, verdict=verdict, low_ns=low_ns, high_ns=high_ns, method=method)
        percent = round(100 * change_ns / a_ns, 1) if a_ns > 0 else None
        return replace(result, change_ns=change_ns, change_percent=percent)

    def _estimate_shift(
        self, key: MetricKey, percentile: Percentile, change_ns: float
    ) -> tuple[Shift, Method]:
        """Return the first test's shift, unless only a later test shows a change."""
        repeats = self.metrics[key]
        candidates: list[tuple[Shift, Method]] = []
        if repeats.run_count < MIN_RUN_COUNT:
            a, b = _select_median_runs(repeats, percentile)
            shifts = [estimate_shift(a, b, percentile, self.pair_model)]
            if percentile == "p50":
                shifts.insert(0, estimate_joint_shift(a, b, self.pair_model))
            candidates += [(shift.extend_to(change_ns), "allowance") for shift in shifts]
        else:
            shift = estimate_repeated_shift(repeats, percentile, self._repeats_model)
            candidates.append((shift.extend_to(change_ns), "repeats"))
            if percentile == "p50" and (
                adjusted := estimate_adjusted_shift(
                    repeats, self._list_references(key), self._repeats_model
                )
            ):
                candidates.append((adjusted, "adjusted"))
            if not shift.is_beyond_noise:
                gross = self._estimate_gross_shift(repeats, percentile, change_ns)
                candidates.append((gross.extend_to(change_ns), "allowance"))
        return next((c for c in candidates if c[0].is_beyond_noise), candidates[0])

    def _estimate_gross_shift(
        self, repeats: Repeats, percentile: Percentile, change_ns: float
    ) -> Shift:
        """Compare the faster side's median run with the slower side's fastest run.

        One disturbed run inflates the variance, and must not hide a change beyond the allowance.
        """
        a, b = _select_median_runs(repeats, percentile)
        if change_ns > 0:
            b = _sort_runs(repeats.b, percentile)[0]
        else:
            a = _sort_runs(repeats.a, percentile)[0]
        model = replace(self.pair_model, noise=max(self.pair_model.noise, DEFAULT_NOISE))
        return estimate_shift(a, b, percentile, model)

    def _list_references(self, key: MetricKey) -> list[Repeats]:
        """Return the other stages of the same packets, if all runs have them and one set-up."""
        section, name = key
        if section not in _PATH_SECTIONS or not self.pair_model.has_same_probes:
            return []
        if section == "timelines":
            prefix = name.rpartition(" ")[0]
            keys = [
                k for k in self.metrics if k[0] == section and k[1].rpartition(" ")[0] == prefix
            ]
            keys = [k for k in keys if k[1] != f"{prefix} total"]
        else:
            keys = [k for k in self.metrics if k[0] == "stages"]
        complete = [k for k in (key, *keys) if self.metrics[k].run_count == len(self._runs)]
        return [self.metrics[k] for k in complete if k != key] if key in complete else []


def _describe_probes(run: Run) -> tuple[object, ...]:
    probes = run.probes and (run.probes.hooks, round(run.probes.hits_per_packet or 0))
    return run.machine.cpu, run.machine.kernel, run.machine.tuning, probes


def _compute_overhead_ratio(runs: Sequence[Run], a_count: int) -> float:
    overheads = [run.probes.cost_ns for run in runs if run.probes and run.probes.cost_ns]
    if len(overheads) < len(runs):
        return 1.0
    return statistics.median(overheads[a_count:]) / statistics.median(overheads[:a_count])


def _has_enough_samples(stage: Stage) -> bool:
    return stage.stats is not None and stage.stats.n >= _MIN_SAMPLE_COUNT


def _collect_stages(indexes: Sequence[dict[MetricKey, Stage]], key: MetricKey) -> list[Stage]:
    """Return the metric from each run, without the runs that have too few samples if possible."""
    stages = [index[key] for index in indexes if key in index]
    return list(filter(_has_enough_samples, stages)) or stages


def _sort_runs(stages: Sequence[Stage], percentile: Percentile) -> list[Stage]:
    return sorted(stages, key=lambda stage: get_percentile(stage.ns, percentile))


def _select_median_run(stages: Sequence[Stage], percentile: Percentile) -> Stage:
    """Of two middle runs, return the faster: interference only adds time."""
    return _sort_runs(stages, percentile)[(len(stages) - 1) // 2]


def _select_median_runs(repeats: Repeats, percentile: Percentile) -> tuple[Stage, Stage]:
    return _select_median_run(repeats.a, percentile), _select_median_run(repeats.b, percentile)
