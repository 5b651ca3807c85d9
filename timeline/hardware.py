"""Where a NIC sits, and what about that costs time. None is always "not known"."""

from msgspec import Struct, field


class Link(Struct, frozen=True, kw_only=True):
    """A PCIe link, as the function at one end of it reports it."""

    speed_gts: float | None = field(name="speed_gts", default=None)
    width: int | None = field(name="width", default=None)
    max_speed_gts: float | None = field(name="max_speed_gts", default=None)
    max_width: int | None = field(name="max_width", default=None)
    downgraded: bool | None = field(name="downgraded", default=None)  # below what this end can do
    aspm: str | None = field(name="aspm", default=None)  # "disabled", "L0s", "L1" or "L0s L1"
    # As advertised, such as "<64us" or "unlimited"
    l1_exit: str | None = field(name="l1_exit", default=None)
    # ASPM's L1 substates: "disabled", "L1.1", "L1.2" or "L1.1 L1.2"
    l1_substates: str | None = field(name="l1_substates", default=None)


class Bridge(Struct, frozen=True, kw_only=True):
    bdf: str = field(name="bdf")
    name: str | None = field(name="name", default=None)
    # In lspci's words: Root Port, Upstream Port...
    pcie_type: str | None = field(name="pcie_type", default=None)
    link: Link | None = field(name="link", default=None)


class Interrupt(Struct, frozen=True, kw_only=True):
    irq: int = field(name="irq")
    name: str = field(name="name")
    cpus: list[int] = field(name="cpus")


class Nic(Struct, frozen=True, kw_only=True):
    bdf: str = field(name="bdf")
    name: str | None = field(name="name", default=None)
    iface: str | None = field(name="iface", default=None)
    driver: str | None = field(name="driver", default=None)
    pcie_type: str | None = field(name="pcie_type", default=None)
    # The bridges' addresses, from the root down
    path: list[str] = field(name="path", default_factory=list)
    # False: a saved file may lack some of the bridges
    path_complete: bool = field(name="path_complete", default=True)
    bridges: list[Bridge] = field(name="bridges", default_factory=list)
    link: Link | None = field(name="link", default=None)
    numa_node: int | None = field(name="numa_node", default=None)
    interrupt_mode: str | None = field(name="interrupt_mode", default=None)
    interrupts: list[Interrupt] | None = field(name="interrupts", default=None)
    # For a virtual function: the address of its physical function, whose link `link` is
    physical_function: str | None = field(name="physical_function", default=None)


class Finding(Struct, frozen=True, kw_only=True):
    # Link, aspm, chipset, switch, irq-numa, probe-numa, coalescing or idle
    kind: str = field(name="kind")
    nics: list[str] = field(name="nics")  # the addresses of those that it slows
    title: str = field(name="title")
    evidence: str = field(name="evidence")
    fix: str = field(name="fix")
