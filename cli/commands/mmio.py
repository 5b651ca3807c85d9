"""`latprobe mmio`: timed register reads, and the replay of an interrupt handler."""

import os
from pathlib import Path

import click

from latprobe.cli.options import count_option, cpu_option
from latprobe.cli.output import shows_run
from latprobe.cli.progress import progress
from latprobe.host.errors import UsageError
lazy from latprobe.measure.mmio import measure_registers
lazy from latprobe.module.source import version, write_source
lazy from latprobe.timeline.run import Run


def _write_source(context: click.Context, _: click.Parameter, parent: Path | None) -> None:
    if parent is None or context.resilient_parsing:
        return
    folder = parent / f"latprobe-{version()}"
    if os.path.lexists(folder):
        raise UsageError(f"{folder} is there already", "use it as it is, or remove it first")
    folder.mkdir(mode=0o755)
    write_source(folder)
    click.echo(folder)
    context.exit()


@click.command("mmio")
@click.argument("iface")
@count_option(1000, "Reads in each pattern.", most=1_000_000)
@cpu_option
@click.option("--per-cpu", is_flag=True, help="Also time a read from each CPU.")
@click.option(
    "--idle-gap",
    type=click.IntRange(1, 10_000),
    default=1000,
    show_default=True,
    metavar="US",
    help="Microseconds of quiet before each after-idle read.",
)
@click.option(
    "--write-source",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="FOLDER",
    is_eager=True,
    expose_value=False,
    callback=_write_source,
    help="Put the kernel module's source under FOLDER, for DKMS or signing, and exit.",
)
@shows_run
def command(iface: str, count: int, cpu: int | None, per_cpu: bool, idle_gap: int) -> Run:
    """Time reads of a NIC's registers, and replay an interrupt handler."""
    with progress() as report_progress:
        return measure_registers(iface, count, cpu, per_cpu, idle_gap, report_progress)
