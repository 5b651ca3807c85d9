"""`latprobe topo`: where each NIC sits."""

import os

import click

from latprobe.cli.output import shows_run
from latprobe.host.errors import UnsupportedError
lazy from latprobe.host.interfaces import all_interfaces, find_interface
lazy from latprobe.host.machine import this_machine
lazy from latprobe.timeline.machine import Machine
lazy from latprobe.timeline.run import Run
lazy from latprobe.topology.live import survey
lazy from latprobe.topology.saved import describe_saved


@click.command("topo")
@click.argument("iface", required=False)
@click.option(
    "--from",
    "source",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
    metavar="FILE",
    help="Read saved lspci output, or stdin for -. IFACE is then a PCI address.",
)
@shows_run
def command(iface: str | None, source: str | None) -> Run:
    """Show where each NIC sits, and what about that costs time."""
    return _live(iface) if source is None else _saved(source, iface)


def _saved(source: str, address: str | None) -> Run:
    with click.open_file(source, "rb") as file:
        nics, findings, notes = describe_saved(file, "stdin" if source == "-" else source, address)
    machine = Machine(clock=None)
    return Run(command="topo", machine=machine, nics=nics, findings=findings, notes=notes)


def _live(iface: str | None) -> Run:
    nics, findings = survey(all_interfaces() if iface is None else [find_interface(iface)])
    if not nics and iface:
        raise UnsupportedError(
            f"{iface} is not a PCI device", "`latprobe topo` lists those that are"
        )
    notes = []
    if not nics:
        notes.append("No interface in this network namespace is a PCI device.")
    elif os.geteuid() != 0:
        notes.append("Without root, port types are hidden, and ASPM may be. With sudo they show.")
    return Run(command="topo", machine=this_machine(), nics=nics, findings=findings, notes=notes)
