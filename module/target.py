"""Whether an interface's registers can be read, decided before anything is built or loaded."""

from dataclasses import dataclass

from latprobe.host.errors import UnsupportedError
from latprobe.host.interfaces import Interface, find_interface
from latprobe.module.families import Family, families


@dataclass(frozen=True)
class Target:
    interface: Interface
    driver: str
    family: Family


def find_target(iface: str) -> Target:
    interface = find_interface(iface)
    driver = _pci_driver(interface)
    if driver not in families():
        raise UnsupportedError(
            f"{iface} is driven by {driver}, for which no register is known to be safe to read",
            f"choose a NIC driven by one of: {', '.join(sorted(families()))}",
        )
    interface.require_up()
    return Target(interface, driver, families()[driver])


def _pci_driver(interface: Interface) -> str:
    fix = "name a PCI NIC; `latprobe topo` lists them"
    if interface.kind or not interface.bus:
        raise UnsupportedError(
            f"{interface.name} is a virtual interface, so it has no registers", fix
        )
    if (driver := interface.pci_driver) is None:
        raise UnsupportedError(
            f"{interface.name} is on the {interface.bus} bus, and latprobe reads PCI devices only",
            fix,
        )
    return driver
