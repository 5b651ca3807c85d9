"""Merges the ports' PCIe paths and register reads into a packet timeline."""

from collections.abc import Sequence
from contextlib import ExitStack
from copy import replace

from latprobe.host.errors import LatprobeError, UnsupportedError
from latprobe.host.interfaces import Interface
from latprobe.host.stop import get_stop_reason, suppress_after_stop
from latprobe.module.loader import loaded
from latprobe.module.measure import NicTimings, measure_nic
from latprobe.timeline.registers import Device
from latprobe.timeline.run import Run
from latprobe.timeline.stages import Stage
from latprobe.topology.live import survey
from latprobe.tracer.capture.blocks import Progress

_MOST_READS = 1000


def add_hardware(
    run: Run, ports: Sequence[Interface], cpu: int, mmio: bool, progress: Progress
) -> None:
    """`ports` are the way in and the way out. What cannot be measured becomes a note."""
    nics = [port for port in dict.fromkeys(ports) if port.pci_address]
    names = [port.name for port in nics]
    if not names:
        return
    progress("reading the PCIe topology")
    with suppress_after_stop():
        run.nics, run.findings = survey(nics, cpu)
    if not mmio or get_stop_reason() or run.packets is None or run.stages is None:
        return
    count = min(max(run.packets.complete, 1), _MOST_READS)
    timings: dict[str, NicTimings] = {}
    with ExitStack() as stack:
        try:
            stack.enter_context(loaded(progress))
        except UnsupportedError as error:
            run.notes.append(_note("No register reads", error))
            return
        for name in names:
            try:
                timings[name] = measure_nic(name, count, cpu, progress)
            except LatprobeError as error:
                run.notes.append(_note(f"No register reads on {name}", error))
    if not timings:
        return
    run.reads = [read for nic in timings.values() for read in nic.reads]
    run.devices = [nic.device for nic in timings.values()]
    way_in, way_out = (timings.get(port.name) for port in ports)
    run.isr = way_in.isr if way_in else None
    inside = {}
    if way_in:
        inside["link_rx"] = _reads(way_in.device, way_in.device.reads_per_interrupt, "an interrupt")
    if way_out:
        inside["link_tx"] = _reads(way_out.device, way_out.device.reads_per_transmit, "a transmit")
    run.stages = [_noted(stage, inside) for stage in run.stages]


def _note(what: str, error: LatprobeError) -> str:
    return f"{what}: {error.cause}" + (f" (fix: {error.fix})." if error.fix else ".")


def _reads(device: Device, count: int | None, occasion: str) -> str | None:
    """Reads that the driver really makes are inside the stage already, and are not added again."""
    driver = f"{device.driver} ({device.interrupt_mode})"
    if not count:
        return None if count is None else f"{driver} reads no register for {occasion}"
    return (
        f"{driver} reads {count} register{'s' * (count > 1)} for {occasion}, about"
        f" {count * device.read_ns:,.0f} ns (modelled), which is not added again"
    )


def _noted(stage: Stage, notes: dict[str, str | None]) -> Stage:
    found = [note for name in stage.name.split("+") if (note := notes.get(name))]
    return replace(stage, note="; ".join(found)) if found else stage
