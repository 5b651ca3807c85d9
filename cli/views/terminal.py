"""The terminal report: one section for each part that a run holds."""

import importlib
from collections.abc import Iterator

from rich.console import RenderableType

from latprobe.cli.views.layout import heading, plain, print_parts, remark
from latprobe.timeline.machine import Machine
from latprobe.timeline.run import Run


def print_run(run: Run, hist: bool = False, tree: bool = False) -> None:
    print_parts(render(run, hist, tree))


def title(command: str, machine: Machine) -> Iterator[RenderableType]:
    counter = machine.tsc_hz and f"counter at {machine.tsc_hz / 1e9:.3f} GHz"
    facts = [machine.kernel and f"Linux {machine.kernel}", machine.cpu, counter]
    yield plain(f"latprobe {command}", "bold")
    if any(facts):
        yield remark(", ".join(fact for fact in facts if fact))
    if machine.emulated:
        yield plain("  Emulated machine: these times say nothing about real hardware.", "yellow")


def render_lost_events(run: Run) -> Iterator[RenderableType]:
    if run.packets and (count := run.packets.lost_events):
        advice = "; try --sample or --filter" if run.command == "watch" else ""
        yield plain(f"  {count:,} events lost: the counts below leave them out{advice}.", "yellow")


def render(run: Run, hist: bool = False, tree: bool = False) -> Iterator[RenderableType]:
    yield from title(run.command, run.machine)
    if run.partial:
        yield plain("  Partial run: it ended early (see Notes).", "yellow")
    yield from render_lost_events(run)
    # Each section is a module beside this one, with a function `render(run)`.
    sections = {
        "pcie": run.nics is not None,
        "waterfall": run.stages or run.timelines,
        "registers": run.reads,
        "functions": run.functions,
        "slow": run.slow,
        "sweep": run.sweep,
        "stacks": run.stacks,
        "histograms": hist,
        "tree": tree,
        "findings": run.findings,
    }
    for name, wanted in sections.items():
        if wanted:
            yield from importlib.import_module(f"latprobe.cli.views.{name}").render(run)
    if run.notes:
        yield heading("Notes")
        yield from map(remark, run.notes)
