"""Each NIC's way to the CPU: a tree for `topo`, and two lines a NIC in other reports."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.padding import Padding

from latprobe.cli.views.layout import heading, plain, remark
from latprobe.timeline.hardware import Link, Nic
from latprobe.timeline.run import Run
from latprobe.topology.path_findings import rate
from latprobe.topology.sysfs import number_list

_DEEPEST_INDENT = 24


def render(run: Run) -> Iterator[RenderableType]:
    if not run.nics:
        return
    yield heading("PCIe path")
    if run.command == "topo":
        yield from _tree(run.nics)
        return
    for nic in run.nics:
        hops = " > ".join(bdf.removeprefix("0000:") for bdf in [*nic.path, nic.bdf])
        yield _indented(f"{nic.iface} ({nic.driver}): root complex > {hops}", 2)
        link = [_link(nic.link)] if nic.link else []
        yield _indented(", ".join([*link, *_placement(nic)]), 4, "dim")


def _tree(nics: Sequence[Nic]) -> Iterator[RenderableType]:
    shown: list[str] = []
    for nic in sorted(nics, key=lambda nic: [*nic.path, nic.bdf]):
        bus = [*nic.path, nic.bdf][0][:-5]
        root = f"root complex, bus {bus}" if nic.path_complete else f"path not known to bus {bus}"
        trail = [root, *nic.path]
        if shown[:1] != [root]:
            yield remark(root)
        for depth, bridge in enumerate(nic.bridges, 1):
            if shown[: depth + 1] != trail[: depth + 1]:
                label = f"{bridge.bdf} {bridge.pcie_type or 'bridge'}"
                facts = [_link(bridge.link)] if bridge.link else []
                yield from _node(depth, label, "", [bridge.name, *facts])
        shown = trail
        label = " ".join(filter(None, [nic.bdf, nic.iface, nic.driver and f"({nic.driver})"]))
        link = _link(nic.link) if nic.link else "no PCIe link shown"
        yield from _node(len(trail), label, "bold", [nic.name, link, ", ".join(_placement(nic))])


def _node(
    depth: int, label: str, style: str, facts: Sequence[str | None]
) -> Iterator[RenderableType]:
    indent = min(3 * depth - 1, _DEEPEST_INDENT)
    yield _indented(f"+- {label}", indent, style)
    yield from (_indented(fact, indent + 5, "dim") for fact in facts if fact)


def _indented(text: str, indent: int, style: str = "") -> RenderableType:
    return Padding(plain(text, style), (0, 0, 0, indent), expand=False)


def _link(link: Link) -> str:
    now, best = rate(link.speed_gts, link.width), rate(link.max_speed_gts, link.max_width)
    aspm = (link.aspm or "not known").replace("disabled", "off")
    if "L1" in aspm and link.l1_substates not in (None, "disabled"):
        aspm += f" ({link.l1_substates})"
    rated = f" (rated {best})" if link.max_width and best != now else ""
    return f"{now}{rated}, ASPM {aspm}"


def _placement(nic: Nic) -> Iterator[str]:
    if nic.physical_function:
        yield f"virtual function of {nic.physical_function}"
    if nic.numa_node is not None:
        yield f"NUMA node {nic.numa_node}"
    if nic.interrupts:
        irqs = number_list(each.irq for each in nic.interrupts)
        cpus = number_list(cpu for each in nic.interrupts for cpu in each.cpus)
        yield f"{nic.interrupt_mode} IRQ {irqs} on CPU {cpus or '?'}"
    elif nic.interrupt_mode:
        yield nic.interrupt_mode
