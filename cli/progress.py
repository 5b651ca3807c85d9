"""Shows that long work is going on, on stderr and only to a person."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.text import Text

from latprobe.cli.text import printable


@contextmanager
def progress(quiet: bool = False) -> Iterator[Callable[[str], None]]:
    """Yields a function that says what is being done now. `quiet`: another program has stderr."""
    if quiet or not sys.stderr.isatty():
        yield lambda doing: None
        return

    # A refreshing thread would take CPU time from the measurement.
    console = Console(stderr=True)
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        yield lambda doing: live.update(Text(f"{printable(doing)}...", "dim"), refresh=True)
