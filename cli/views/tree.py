"""The call tree, as function_graph saw it."""

from collections.abc import Iterator

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment

from latprobe.cli.text import duration, number, printable
from latprobe.cli.views.layout import heading, remark
from latprobe.timeline.calls import Call
from latprobe.timeline.run import Run

_NAME_ROOM = 34  # indentation starts again from the left where a name would get less


def render(run: Run) -> Iterator[RenderableType]:
    yield heading("Call tree")
    if not run.tree:
        yield remark("This run has no call tree: that takes the function_graph tracer.")
        return
    yield remark("function_graph's times are inflated many times over by the tracing itself.")
    yield _Lines(run.tree)


class _Lines:
    """Plain lines, since a rich table takes seconds over a large trace's thousands."""

    def __init__(self, tree: list[Call]) -> None:
        self._tree = tree

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows = [
            (duration(call.total_ns), number(call.calls) if call.calls else "open", depth, call)
            for depth, call in _walk(self._tree, 0)
        ]
        time_width = max(len("total"), *(len(row[0]) for row in rows))
        calls_width = max(len("calls"), *(len(row[1]) for row in rows))
        header = f"  {'total':>{time_width}}  {'calls':>{calls_width}}  "
        levels = max(options.max_width - len(header) - _NAME_ROOM, 8)
        deepest = max(row[2] for row in rows)
        step = 2 if 2 * deepest <= levels else 1
        if deepest >= levels:
            yield remark("+N: the line stands N levels deeper than it is indented.")
        yield Segment(f"{header}function\n")
        for time, calls, depth, call in rows:
            skipped = depth // levels * levels
            indent = (f"+{skipped} " if skipped else "") + _guides(step * (depth - skipped))
            figures = f"  {time:>{time_width}}  {calls:>{calls_width}}  "
            line, room = indent + printable(call.name), max(options.max_width - len(header), 8)
            for start in range(0, len(line), room):
                yield Segment(f"{' ' * len(header) if start else figures}{line[start:][:room]}\n")


def _guides(width: int) -> str:
    """Indentation with a rule in every fourth column, for the eye to follow."""
    return ("|   " * (width // 4 + 1))[:width]


def _walk(calls: list[Call], depth: int) -> Iterator[tuple[int, Call]]:
    for call in calls:
        yield depth, call
        yield from _walk(call.children, depth + 1)
