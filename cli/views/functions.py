"""The heaviest kernel functions by own time: of each stage, or of a whole trace."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table

from latprobe.cli.text import duration, number
from latprobe.cli.views.layout import heading, plain, remark, table
from latprobe.timeline.calls import Function
from latprobe.timeline.run import Run

_OF_A_STAGE = 3
_OF_A_TRACE = 20


def render(run: Run) -> Iterator[RenderableType]:
    functions = sorted(run.functions or [], key=lambda f: (-_own_ns(f), -f.calls))
    if any(function.stage for function in functions):
        yield heading("Heaviest functions of each stage: own time, ns a packet")
        yield _by_stage(functions, [stage.name for stage in run.stages or []])
        return
    yield heading("Heaviest functions by own time")
    everything = sum(map(_own_ns, functions))
    yield table(
        ["function", "calls", "total", "own", "own/call", "share"],
        (_row(function, everything) for function in functions[:_OF_A_TRACE]),
    )
    if len(functions) > _OF_A_TRACE:
        yield remark(f"{len(functions) - _OF_A_TRACE:,} more; --json and --csv give them all.")
    yield remark("The file's own figures, uncorrected: function_graph inflates every time.")


def _own_ns(function: Function) -> float:
    return (function.self_ns or 0) / (function.packets or 1)


def _by_stage(functions: list[Function], order: list[str]) -> Table:
    stages: dict[str, list[Function]] = {name: [] for name in order}
    for function in functions:
        stages.setdefault(function.stage or "elsewhere", []).append(function)
    grid = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    grid.add_column(overflow="fold", max_width=24)
    grid.add_column(overflow="fold")
    for name, own in stages.items():
        if own:
            # With no space inside an item, a line breaks only between two.
            items = (f"{f.name}={number(_own_ns(f))}" for f in own[:_OF_A_STAGE])
            grid.add_row(plain(name), plain("  ".join(items)))
    return grid


def _row(function: Function, everything: float) -> list[str]:
    own = function.self_ns
    return [
        function.name,
        number(function.calls),
        duration(function.total_ns),
        duration(own),
        duration(None if own is None else own / max(function.calls, 1)),
        f"{own / everything:.1%}" if own is not None and everything else "-",
    ]
