"""`mmio`: timed register reads, and the replay of an interrupt handler."""

import os
from collections.abc import Callable

from latprobe.host.cpus import choose_cpu
from latprobe.host.interfaces import find_interface
from latprobe.host.links import find_nic
from latprobe.host.machine import this_machine
from latprobe.host.stop import suppress_after_stop
from latprobe.module.measure import measure_nic
from latprobe.timeline.run import Run
from latprobe.topology.live import survey


def measure_registers(
    iface: str,
    count: int,
    cpu: int | None,
    per_cpu: bool,
    idle_gap_us: int,
    progress: Callable[[str], None],
) -> Run:
    """Time `count` reads in each pattern; with `per_cpu`, also from each CPU."""
    cpu = choose_cpu(cpu, find_nic(None, iface))
    # Isolated CPUs are left alone unless taskset or --cpu names them.
    cpus = sorted(os.sched_getaffinity(0) | {cpu}) if per_cpu else []
    timings = measure_nic(iface, count, cpu, progress, idle_gap_us, cpus)
    run = Run(
        command="mmio",
        machine=this_machine(),
        settings={"iface": iface, "count": count, "cpu": cpu, "idle_gap_us": idle_gap_us},
        reads=timings.reads,
        isr=timings.isr,
        devices=[timings.device],
    )
    with suppress_after_stop():
        run.nics, run.findings = survey([find_interface(iface)], cpu)
    if cpus and len(cpus) < (run.machine.cpus or 0):
        run.notes.append(
            "CPUs closed to this process were left out; start it under taskset to add them."
        )
    return run
