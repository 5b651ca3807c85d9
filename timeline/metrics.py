"""Every duration that a run measured, once, under a name that is stable from run to run."""

from collections import Counter
from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass

from latprobe.timeline.registers import Device, Read
from latprobe.timeline.run import Run
from latprobe.timeline.stages import Stage


@dataclass(frozen=True)
class Metric:
    section: str  # the key of the JSON document that holds it
    stage: Stage  # a register read or a sweep point is described as a stage too


def iter_metrics(run: Run) -> Iterator[Metric]:
    """Yield the metrics in report order, unavailable ones included."""
    has_main = has_main_timeline(run)
    sections: dict[str, list[Stage | None]] = {
        "stages": [*(run.stages or [])] if has_main else [],
        "subtotals": [*(run.subtotals or [])],
        "total": [run.total] if has_main else [],
        "call": [run.call],
        "timelines": [
            replace(stage, name=f"{timeline.name} {stage.name}")
            for timeline in run.timelines or []
            for stage in [*timeline.stages, timeline.total]
            if stage
        ],
        "reads": [*map(_convert_read, run.reads or [])],
        "isr": [*(run.isr or [])],
        "devices": _list_budgets(run.devices or []),
        "sweep": [
            Stage(name=point.label, ns=point.ns, raw_ns=point.raw_ns) for point in run.sweep or []
        ],
        "stacks": [*(run.stacks or [])],
    }
    for section, stages in sections.items():
        name_counts: Counter[str] = Counter()
        for stage in filter(None, stages):
            name_counts[stage.name] += 1
            suffix = f" #{name_counts[stage.name]}" if name_counts[stage.name] > 1 else ""
            yield Metric(section, replace(stage, name=stage.name + suffix))


def has_main_timeline(run: Run) -> bool:
    """Return False if run.stages, total and packets only repeat an entry of run.timelines.

    `watch` repeats its busiest direction, and `rtt --serve` the counts of its only timeline.
    """
    return not (run.command in ("watch", "rtt") and run.timelines)


def _list_budgets(devices: list[Device]) -> list[Stage | None]:
    if len(devices) == 1:
        return [devices[0].budget]
    return [d.budget and replace(d.budget, name=f"{d.iface} {d.budget.name}") for d in devices]


def _convert_read(read: Read) -> Stage:
    pattern = f"from CPU {read.cpu}" if read.pattern == "per-cpu" else read.pattern
    return Stage(name=f"{read.iface} {read.register} {pattern}", ns=read.ns, raw_ns=read.raw_ns)
