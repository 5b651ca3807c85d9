"""How a PCI function interrupts right now, and which CPUs it reaches."""

from typing import Literal

from latprobe.host.cpus import read_cpu_list
from latprobe.host.machine import read_setting
from latprobe.timeline.hardware import Interrupt
from latprobe.topology import sysfs


def interrupt_mode(bdf: str) -> Literal["INTx", "MSI", "MSI-X"] | None:
    """None when no interrupt is set up, as with many drivers while the interface is down."""
    for vector in sysfs.device_directory(bdf).glob("msi_irqs/*"):
        return "MSI-X" if read_setting(vector) == "msix" else "MSI"
    return "INTx" if irq_numbers(bdf) else None


def irq_numbers(bdf: str) -> list[int]:
    """Its MSI or MSI-X vectors, or else its INTx line if a handler is on it."""
    folder = sysfs.device_directory(bdf)
    if vectors := sorted(int(vector.name) for vector in folder.glob("msi_irqs/*")):
        return vectors
    line = sysfs.read_number(folder / "irq")
    return [line] if line and _handlers(line) else []


def interrupts(bdf: str) -> list[Interrupt]:
    """Those that have a handler, each with the CPUs that it is delivered to."""
    return [
        Interrupt(irq=irq, name=name, cpus=_cpus(irq))
        for irq in irq_numbers(bdf)
        if (name := _handlers(irq))
    ]


def _handlers(irq: int) -> str | None:
    return read_setting(sysfs.ROOT / f"sys/kernel/irq/{irq}/actions")


def _cpus(irq: int) -> list[int]:
    folder = sysfs.ROOT / f"proc/irq/{irq}"
    effective = read_cpu_list(folder / "effective_affinity_list")
    return effective or read_cpu_list(folder / "smp_affinity_list")
