"""The terminal report of `diff`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from latprobe.cli.text import number
from latprobe.cli.views.layout import heading, plain, remark, table
from latprobe.timeline.compare import Change, Comparison
from latprobe.timeline.gate import GateResult
from latprobe.timeline.losses import LossChange, LossRate
from latprobe.timeline.repeats import MIN_RUN_COUNT
from latprobe.timeline.run import Setting
from latprobe.timeline.run_set import RunSet
from latprobe.timeline.shifts import NOISE_FACTORS, Percentile

Sides = Mapping[str, RunSet]

_MAX_NAME_WIDTH = 16  # a longer name may wrap between its merged stages
_MAX_LISTED_FILES = 5
_MIN_REPORTED_COMMON_PERCENT = 5
_MAX_CELL_VALUE = 100_000  # beyond it, a table changes to the next unit to fit 80 columns
_UNITS = (("ns", 1), ("us", 1_000), ("ms", 1_000_000))
_STYLES = {
    "slower": "bold red",
    "higher": "bold red",
    "faster": "bold green",
    "lower": "bold green",
    "within noise": "dim",
}


def render(
    comparison: Comparison, sides: Sides, gate: GateResult | None
) -> Iterator[RenderableType]:
    yield plain("latprobe diff", "bold")
    yield from _render_sides(sides)
    if comparison.changes:
        for percentile in comparison.at:
            yield from _render_percentile(comparison.changes, percentile)
        yield from map(remark, _iter_notes(comparison, sides))

    if comparison.losses:
        yield heading("Not in the times")
        rows: list[list[str | Text]] = [
            [loss.name, _format_rate(loss.a), _format_rate(loss.b), _style_verdict(loss.verdict)]
            for loss in comparison.losses
        ]
        yield table(["", "A", "B", "<"], rows)

    yield heading("Machines and settings")
    if comparison.differences:
        cells = [[d.name, *map(_format_setting, (d.a, d.b))] for d in comparison.differences]
        yield table(["", "<A", "<B"], cells)
    else:
        yield remark("The runs record no difference.")

    yield heading(_format_conclusion(comparison, sides))
    if gate and gate.within_noise:
        yield remark(f"Past --fail-over, but not beyond noise: {_format_names(gate.within_noise)}.")


def format_failures(gate: GateResult) -> str:
    failures = [_format_loss(loss) for loss in gate.losses]
    if gate.slower:
        failures.insert(0, f"slower by more than --fail-over allows: {_format_names(gate.slower)}")
    if gate.missing_stacks:
        failures.append(f"B could not measure {', '.join(gate.missing_stacks)}")
    return "; ".join(failures)


def _render_sides(sides: Sides) -> Iterator[RenderableType]:
    for name, side in sides.items():
        runs = "a run" if len(side.runs) == 1 else f"{len(side.runs)} runs"
        yield remark(f"{name}: {side.path}, {runs} of `{side.first_run.command}`")
        if side.skipped:
            yield remark(f"{name}: skipped, not saved runs: {_format_files(side.skipped)}")
        if side.partial_paths:
            files = _format_files(side.partial_paths)
            yield plain(f"  {name} is partial: {files} ended early.", "yellow")
    emulated = [
        name
        for name, side in sides.items()
        if any(run.machine.emulated for run in side.runs.values())
    ]
    if emulated:
        warning = f"  {' and '.join(emulated)} emulated: those times say nothing about hardware."
        yield plain(warning, "yellow")


def _render_percentile(
    changes: Sequence[Change], percentile: Percentile
) -> Iterator[RenderableType]:
    results = [change.percentiles[percentile] for change in changes]
    max_ns = max(max(result.a_ns or 0, result.b_ns or 0) for result in results)
    unit, unit_ns = next((u for u in _UNITS if max_ns < _MAX_CELL_VALUE * u[1]), _UNITS[-1])

    def format_time(ns: float | None, sign: str = "") -> str:
        if ns is None:
            return "-"
        value = ns / unit_ns
        digits = 0 if unit_ns == 1 or abs(value) >= 100 else 1 if abs(value) >= 1 else 2
        return f"{value:{sign},.{digits}f}" if round(value, digits) else "0"

    rows: list[list[str | Text]] = [
        [
            change.name if len(change.name) <= _MAX_NAME_WIDTH else change.name.replace("+", "+ "),
            format_time(result.a_ns),
            format_time(result.b_ns),
            format_time(result.change_ns, "+") + ("*" if result.method == "adjusted" else ""),
            _format_percent(result.change_percent),
            f"{format_time(result.low_ns, '+')} to {format_time(result.high_ns, '+')}"
            if result.method
            else "-",
            _style_verdict(result.verdict),
        ]
        for change, result in zip(changes, results, strict=True)
    ]
    yield heading(f"{'Medians' if percentile == 'p50' else percentile}, in {unit}")
    yield table(["", "A", "B", "change", "%", "95% interval", "<"], rows)


def _iter_notes(comparison: Comparison, sides: Sides) -> Iterator[str]:
    for basis in ("estimated", "modelled"):
        if names := [change.name for change in comparison.changes if change.basis == basis]:
            yield f"{basis.capitalize()}, not measured: {'; '.join(names)}."
    methods = {r.method for change in comparison.changes for r in change.percentiles.values()}
    run_count = sum(len(side.runs) for side in sides.values())
    if run_count > len(sides):
        yield "Each value is that of the side's median run."
    if methods & {"repeats", "adjusted"}:
        yield f"The intervals come from the variation between the {run_count} runs."
    elif run_count < MIN_RUN_COUNT and any(side.path.is_dir() for side in sides.values()):
        yield f"Measuring the noise needs {MIN_RUN_COUNT} runs in all; there are {run_count}."
    if "adjusted" in methods:
        yield "* At equal machine speed, which is estimated from each run's other stages."
    if "allowance" in methods:
        noise = comparison.noise_percent
        allowances = ", ".join(f"{NOISE_FACTORS[p] * noise:g}% in {p}" for p in comparison.at)
        yield (
            f"{'The' if run_count < MIN_RUN_COUNT else 'Some'} intervals allow for run-to-run noise"
            f" of {noise:g}% in the fastest packets, {allowances} (--noise)."
        )
        if comparison.common_percent >= _MIN_REPORTED_COMMON_PERCENT:
            yield (
                f"Every stage moved the same way by {comparison.common_percent:.0f}% or more. That"
                " counts as noise too, since the machine's load causes it."
            )


def _format_conclusion(comparison: Comparison, sides: Sides) -> str:
    sentences = []
    for verdict in ("slower", "faster"):
        percentiles_by_name = {
            change.name: percentiles
            for change in comparison.changes
            if (percentiles := [p for p, r in change.percentiles.items() if r.verdict == verdict])
        }
        if percentiles_by_name:
            sentences.append(f"{verdict.capitalize()}: {_format_names(percentiles_by_name)}.")
    judged_count = sum(change.is_judged for change in comparison.changes)
    losses = [loss for loss in comparison.losses if loss.verdict != "within noise"]
    if judged_count and not sentences:
        sentences.append(f"No change {'in latency ' if losses else ''}beyond noise.")
    if losses:
        sentences.append(f"Losses: {'; '.join(map(_format_loss, losses))}.")
    if unjudged_count := len(comparison.changes) - judged_count:
        sentences.append(f"{unjudged_count} of {len(comparison.changes)} could not be compared.")
    sentences += [f"{name} is partial." for name, side in sides.items() if side.partial_paths]
    return " ".join(sentences) or "No times to compare."


def _format_names(percentiles_by_name: Mapping[str, Sequence[str]]) -> str:
    return "; ".join(f"{name} ({', '.join(at)})" for name, at in percentiles_by_name.items())


def _format_loss(loss: LossChange) -> str:
    a, b = (f"{rate.percent:.3g}%" if rate else "unknown" for rate in (loss.a, loss.b))
    return f"{loss.name} went from {a} to {b}"


def _format_rate(rate: LossRate | None) -> str:
    return f"{number(rate.count)} of {number(rate.total)}" if rate else "-"


def _format_files(paths: Sequence[Path]) -> str:
    names = ", ".join(path.name for path in paths[:_MAX_LISTED_FILES])
    omitted_count = len(paths) - _MAX_LISTED_FILES
    return f"{names} and {omitted_count} more" if omitted_count > 0 else names


def _format_percent(percent: float | None) -> str:
    return "-" if percent is None else f"{round(percent):+,}" if round(percent) else "0"


def _format_setting(value: Setting) -> str:
    return "-" if value is None else str(value)


def _style_verdict(verdict: str) -> Text:
    return plain(verdict, _STYLES.get(verdict, "yellow"))
