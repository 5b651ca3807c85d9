"""Round trips side by side: a table, and a plot of their tails."""

import math
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from latprobe.cli.text import duration, number
from latprobe.cli.views.layout import heading, plain, remark, table
from latprobe.timeline.run import Run
from latprobe.timeline.series import Stats
from latprobe.timeline.stacks import Stack

_PLOT_WIDTH = 62


def render(run: Run) -> Iterator[RenderableType]:
    stacks = run.stacks or []
    timed = [(stack, stats) for stack in stacks if (stats := stack.stats)]
    for path in dict.fromkeys(stack.path for stack, _ in timed):
        together = [(stack, stats) for stack, stats in timed if stack.path == path]
        yield heading(f"Round trips{f' over {path}' if path else ''}, in ns")
        yield _figures(together)
        yield remark("Due: counted from when the request was due, so a stall shows in full.")
        yield heading("Tails")
        yield from _tails(together)
    if timed:
        yield heading("How each ran")
        yield _conditions([stack for stack, _ in timed])
    for stack in stacks:
        if stack.drops:
            counts = ", ".join(f"{drop.count:,} {drop.reason}" for drop in stack.drops)
            yield remark(f"{stack.name} dropped frames: {counts}")
        if stack.note:
            yield remark(f"{stack.name} {stack.note}")
    if missing := [stack for stack in stacks if stack.basis == "unavailable"]:
        yield heading("Unavailable")
        yield table(["stack", "<why"], ([stack.name, stack.reason or ""] for stack in missing))


def _figures(timed: list[tuple[Stack, Stats]]) -> RenderableType:
    udp = next((stats.p50 for stack, stats in timed if stack.name == "udp"), None)
    rows = []
    for stack, stats in timed:
        due = stack.intended_ns and stack.intended_ns.stats
        times = stats.p50, stats.p99, stats.p999, due.p99 if due else None
        share = f"{stats.p50 / udp:.0%}" if udp else "-"
        rows.append([stack.name, *map(number, times), share, number(stack.lost)])
    return table(["stack", "p50", "p99", "p99.9", "p99 due", "p50/udp", "lost"], rows)


def _conditions(stacks: list[Stack]) -> RenderableType:
    rows = (
        [
            *(stack.name, number(stack.sent), number(stack.rate)),
            *(words or "-" for words in (stack.protocol, stack.far_end, stack.mode)),
        ]
        for stack in stacks
    )
    return table(["stack", "sent", "a second", "<protocol", "<far end", "<mode"], rows)


def _tails(timed: list[tuple[Stack, Stats]]) -> Iterator[RenderableType]:
    """One line a stack, on a logarithmic axis that they share."""
    low = max(1.0, min(stats.min for _, stats in timed))
    high = max(2 * low, *(stats.max for _, stats in timed))

    def cell(ns: float) -> int:
        return round(math.log(max(ns, low) / low) / math.log(high / low) * (_PLOT_WIDTH - 1))

    for stack, stats in timed:
        line = [" "] * _PLOT_WIDTH
        for mark, reach in ((".", stats.max), ("-", stats.p999), ("=", stats.p99)):
            for at in range(cell(stats.min), cell(reach) + 1):
                line[at] = mark
        line[cell(stats.p50)] = "#"
        yield plain(f"  {stack.name:10}") + Text("".join(line).rstrip(), "cyan")
    middle, last = duration(math.sqrt(low * high)), duration(high)
    third = _PLOT_WIDTH // 3
    yield plain(f"{'':12}{duration(low):{third + 1}}{middle:^{third}}{last:>{third + 1}}", "dim")
    yield remark("Log scale. # p50   = min to p99   - to p99.9   . to max")
