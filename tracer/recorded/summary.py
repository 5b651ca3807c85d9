"""Turns the tally of another tool's trace into a Run, with what a reader must know about it."""

from collections.abc import Iterator

from latprobe.timeline.machine import Machine
from latprobe.timeline.run import Run
from latprobe.tracer.recorded.recipes import recipes
from latprobe.tracer.recorded.stages import timelines
from latprobe.tracer.recorded.tally import Tally

_MAX_TREE_NODES = 10_000
_KINDS_NAMED = 6


def summarised(tally: Tally, kind: str) -> Run:
    run = Run(
        command="report",
        machine=Machine(kernel=tally.kernel, cpu=tally.cpu, clock=None),
        settings={"source": kind},
        events=tally.events.total(),
        functions=tally.functions(),
        tree=tally.tree(_MAX_TREE_NODES),
        stages=[],
    )
    if found := timelines(tally):
        main, run.start_ns = found[0]
        run.stages, run.total, run.packets = main.stages, main.total, main.packets
        run.timelines = [timeline for timeline, _ in found[1:]] or None
        run.settings["path"] = main.name
    run.notes = [_contents(tally), *_call_notes(tally, run), *_stage_notes(tally, run, kind)]
    if gaps := tally.totals.gaps:
        size = f", {tally.totals.lost_events:,} or more" if tally.totals.lost_events else ""
        run.notes.append(
            f"Events were lost in {_some(gaps, 'place')}{size}. No packet is timed across a loss."
            " Record with a larger buffer (trace-cmd -b, perf -m)."
        )
    if untracked_count := tally.totals.untracked_records:
        run.notes.append(
            f"Left out: {_some(untracked_count, 'record')} of packets beyond the limit on packets"
            " in flight. Record the skb:* events too, or for less time."
        )
    return run


def _contents(tally: Tally) -> str:
    kinds = [f"{count:,} {name}" for name, count in tally.events.most_common(_KINDS_NAMED)]
    if (others := len(tally.events) - _KINDS_NAMED) > 0:
        kinds.append(_some(others, "other kind"))
    return f"The file holds {_some(tally.events.total(), 'record')}: {', '.join(kinds) or 'none'}."


def _call_notes(tally: Tally, run: Run) -> Iterator[str]:
    totals, functions = tally.totals, run.functions or []
    if any(function.total_ns is None for function in functions):
        yield "Calls that were saved without a duration have no time; see funcgraph-duration."
    if any(function.name.startswith("0x") for function in functions):
        yield "Functions that the file has no name for are shown by address."
    if totals.broken_lines:
        yield (
            f"Skipped {_some(totals.broken_lines, 'line')} that could not be parsed (cut, wrapped,"
            f" edited or too long); the first is line {totals.first_broken_line:,}."
        )
    if totals.unfinished:
        yield f"Left out: {_some(totals.unfinished, 'call')} with no return in the file."
    if totals.unopened:
        yield (
            f"The file has {_some(totals.unopened, 'return')} with no entry. Those that name their"
            " function are counted, and their own time includes the callees that are missing."
        )
    if tally.node_count > _MAX_TREE_NODES:
        yield f"The call tree keeps its {_MAX_TREE_NODES:,} heaviest paths; functions count all."


def _stage_notes(tally: Tally, run: Run, kind: str) -> Iterator[str]:
    if run.stages:
        yield (
            f"The stages are those of {run.settings['path']} packets. They are the file's own"
            " figures, uncorrected: each includes what recording its events cost."
        )
        if run.tree:
            yield "function_graph was on, which makes every stage many times longer."
        if not tally.totals.fine_stamps:
            yield (
                "The file's times are whole microseconds. For nanoseconds, report the trace.dat"
                " or perf.data itself."
            )
        return
    why = "no packet has two tracepoint events in it"
    if tally.totals.unaddressed:
        why = "the addresses that tell its packets apart are hidden"
    if tally.totals.unstamped:
        why = "its packet events have no time in seconds"
    tool = "perf" if kind == "perf.data" else "trace-cmd"
    yield f"It gives no packet stages: {why}. To record the right ones, as root:"
    yield next(r.command for r in recipes() if r.gives == "stages" and r.tool == tool)


def _some(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
