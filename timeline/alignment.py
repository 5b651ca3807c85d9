"""Renames the parts of runs so that equal names mean the same measurement."""

from collections.abc import Sequence
from copy import replace

from latprobe.timeline.metrics import Metric, has_main_timeline, iter_metrics
from latprobe.timeline.run import Run
from latprobe.timeline.stages import Stage, Timeline

MetricKey = tuple[str, str]  # section and name

_MAIN_PATHS = {"route": "forwarded", "tx": "sent", "rx": "received"}


def align_runs(runs: Sequence[Run]) -> list[Run]:
    return _align_interfaces(_align_timelines(runs))


def index_metrics(run: Run) -> dict[MetricKey, Stage]:
    """Return the metrics of an aligned run that have samples and can have a counterpart."""
    # `watch --by` puts groups beyond its limit in "other", so its members differ in each run.
    timelines = [t for t in run.timelines or [] if not t.name.endswith(" other")]
    return {
        (metric.section, _get_comparable_name(run, metric)): metric.stage
        for metric in iter_metrics(replace(run, timelines=timelines))
        if metric.stage.stats
    }


def have_same_endpoints(run_stage_pairs: Sequence[tuple[Run, Stage]]) -> bool:
    """Return False if traces from other tools bound a stage by different events."""
    endpoints = {(s.start, s.end) for run, s in run_stage_pairs if run.command == "report"}
    return len(endpoints) <= 1


def _get_comparable_name(run: Run, metric: Metric) -> str:
    """Leave a rule set's rule count out of its name: two versions of it differ in that."""
    if metric.section == "sweep" and "ruleset" in run.settings:
        for point in run.sweep or []:
            if point.rules and point.ns is metric.stage.ns:
                return metric.stage.name.replace(f"{point.rules} rules", "rule set")
    return metric.stage.name


def _get_main_path(run: Run) -> str | None:
    if run.command == "report":
        return str(run.settings["path"]) if "path" in run.settings else None
    return _MAIN_PATHS.get(run.command)


def _align_timelines(runs: Sequence[Run]) -> list[Run]:
    """Unless all runs have the same main path, move each one's to run.timelines, under its name."""
    if len({_get_main_path(run) for run in runs}) == 1:
        return list(runs)
    return [_move_main_timeline(run) for run in runs]


def _move_main_timeline(run: Run) -> Run:
    path = _get_main_path(run)
    if path is None or not has_main_timeline(run):
        return run
    main = Timeline(name=path, packets=run.packets, stages=run.stages or [], total=run.total)
    return replace(run, stages=None, total=None, timelines=[main, *(run.timelines or [])])


def _align_interfaces(runs: Sequence[Run]) -> list[Run]:
    """If each run read one NIC, give them all the first one's interface name."""
    interfaces = [{read.iface for read in run.reads or []} for run in runs]
    if any(len(names) != 1 for names in interfaces):
        return list(runs)
    (name,) = interfaces[0]
    return [replace(run, reads=[replace(r, iface=name) for r in run.reads or []]) for run in runs]
