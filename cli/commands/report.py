"""`latprobe report`: a saved run, or another tool's trace."""

import click

from latprobe.cli.output import printing_module, shows_run
from latprobe.cli.progress import progress
lazy from latprobe.timeline.run import Run
lazy from latprobe.tracer.recorded.files import read_file


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@shows_run
def command(file: str) -> Run:
    """Report a saved run, or a trace from another tool.

    FILE is a run saved with -o, a trace.dat, a perf.data, or text from tracefs, trace-cmd, perf or
    perf-tools. Its content tells which; - reads standard input. No root is needed.
    """
    name = "standard input" if file == "-" else file
    with click.open_file(file, "rb") as opened, progress() as doing:
        doing(f"Reading {name}")
        return read_file(opened, name, needed_next=[printing_module()])
