"""The screen that `watch` redraws, on stderr and only for a person."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console, Group
lazy from rich.live import Live

from latprobe.timeline.run import Run
lazy from latprobe.cli.views import slow, waterfall
lazy from latprobe.cli.views.layout import plain, remark
lazy from latprobe.cli.views.terminal import render_lost_events


@contextmanager
def live_screen() -> Iterator[Callable[[Run], None] | None]:
    """Yields a function that shows a run's latest interval, or None if nobody is looking."""
    if not sys.stderr.isatty():
        yield None
        return

    def show(run: Run) -> None:
        title = f"latprobe watch {run.settings['interface']}: the latest interval (Ctrl-C ends)"
        if run.machine.emulated:
            title += ", emulated"
        parts = [
            plain(title, "bold"),
            *render_lost_events(run),
            *map(remark, run.notes),
            *waterfall.directions(run, remarks=False),
            *(slow.render(run) if run.slow else ()),
        ]
        live.update(Group(*parts), refresh=True)

    with Live(console=Console(stderr=True), screen=True, auto_refresh=False) as live:
        yield show
