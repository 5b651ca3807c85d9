"""What about a NIC's way to the CPU costs time. Saved lspci output tells all of it."""

import re
from collections.abc import Iterator, Sequence

from latprobe.timeline.hardware import Bridge, Finding, Link, Nic
from latprobe.topology.functions import split_address

_LIST_SLOTS = "`sudo dmidecode -t slot` lists them"
_CHIPSET_NAMES = re.compile(r"\b(PCH|ICH\d*|FCH|Promontory|Matisse Switch)\b|AMD.* Chipset")
_CHIPSET_NICS = re.compile(r"\b(825(6[67]|7[789])|I21[789])")
_INTEL = re.compile(r"Intel|\b8086:")
# Intel's C740 chipset has its ports at addresses that other platforms give to the CPU's.
_C740_PORT = re.compile(r"(Device |8086:)1bb[0-9a-f]\b|Emmitsburg|C74\d")
_INTEL_CHIPSET_SLOTS = range(0x19, 0x20)


def path_findings(nics: Sequence[Nic]) -> list[Finding]:
    """Ports that share a card, link or switch share its finding."""
    shared: dict[str, Finding] = {}
    for nic in nics:
        for finding in (*_link_findings(nic), *_hop_findings(nic)):
            shared.setdefault(finding.title, finding).nics.append(nic.bdf)
    return list(shared.values())


def rate(speed_gts: float | None, width: int | None) -> str:
    """Such as "8 GT/s x4"."""
    return f"{f'{speed_gts:g}' if speed_gts else '?'} GT/s x{width or '?'}"


def _link_findings(nic: Nic) -> Iterator[Finding]:
    # A link's lower end is the NIC, or the upstream port of a switch on the way.
    ends: list[Bridge | Nic] = [*nic.bridges, nic]
    for position, end in enumerate(ends):
        facing_up = end.pcie_type in ("Upstream Port", "PCI-Express to PCI/PCI-X Bridge")
        # x0: a link that is down, or a virtual function whose physical function is not visible.
        if end.link is None or end.link.width == 0 or not (end is nic or facing_up):
            continue
        bdf = (nic.physical_function if end is nic else None) or end.bdf
        port = nic.bridges[position - 1] if position and nic.path_complete else None
        if end.link.downgraded:
            yield _downgraded(bdf[:-2], end.link, port)
        yield from _aspm(bdf, end.link, port)


def _downgraded(card: str, link: Link, port: Bridge | None) -> Finding:
    evidence = (
        f"It runs at {rate(link.speed_gts, link.width)} and can do "
        f"{rate(link.max_speed_gts, link.max_width)}, so each DMA spends longer on the link."
    )
    if port is None or port.link is None or not (port.link.max_speed_gts and port.link.max_width):
        verdict = "Whether the slot is why cannot be told without its port's capabilities."
        fix = "run `sudo lspci -vv` on the whole machine, and compare the port's LnkCap"
    else:
        slot = port.link
        offer = f"port {port.bdf} offers {rate(slot.max_speed_gts, slot.max_width)}"
        pairs = [
            (link.speed_gts, link.max_speed_gts, slot.max_speed_gts),
            (link.width, link.max_width, slot.max_width),
        ]
        known = [(now, best, most) for now, best, most in pairs if now and best and most]
        if all(now >= min(best, most) for now, best, most in known):
            verdict = f"The slot is why: {offer}."
            fix = f"unless it is built in, move it to a wider or faster slot; {_LIST_SLOTS}"
        else:
            partly = any(most < best for _, best, most in known)
            verdict = f"The slot is {'only part of the reason' if partly else 'not why'}: {offer}."
            fix = (
                "check its seating, riser and the firmware's lane and speed settings; "
                f"`sudo setpci -s {port.bdf} CAP_EXP+10.w=20:20` retrains the link, "
                "which can interrupt traffic"
            )
    title = f"The link of {card} is below its capability"
    return Finding(kind="link", nics=[], title=title, evidence=f"{evidence} {verdict}", fix=fix)


def _aspm(bdf: str, link: Link, port: Bridge | None) -> Iterator[Finding]:
    upper = port.link if port and port.link else Link()
    settings = [end.aspm for end in (link, upper) if end.aspm]
    # Each end enters L0s alone, but L1 takes both.
    states = ["L0s"] if any("L0s" in setting for setting in settings) else []
    states += ["L1"] if link.aspm and all("L1" in setting for setting in settings) else []
    if not states:
        return
    evidence = f"{' and '.join(states)} enabled: the first access after idle waits for the link."
    if "L1" in states and link.l1_exit:
        wait = "over 64us" if link.l1_exit == "unlimited" else link.l1_exit.replace("<", "up to ")
        evidence += f" The device advertises {wait} to leave L1."
    substate_settings = [end.l1_substates for end in (link, upper) if end.l1_substates]
    substates = [name for name in ("L1.1", "L1.2") if all(name in s for s in substate_settings)]
    if "L1" in states and link.l1_substates and substates:
        evidence += (
            f" {' and '.join(substates)} enabled too: leaving an L1 substate can take longer than"
            " the advertised L1 exit latency. Disabling L1 also disables its substates."
        )
    files = " ".join(f"/sys/bus/pci/devices/{bdf}/link/{state.lower()}_aspm" for state in states)
    yield Finding(
        kind="aspm",
        nics=[],
        title=f"ASPM is on for the link of {bdf[:-2]}",
        evidence=evidence,
        fix=f"`echo 0 | sudo tee {files}`, or in the firmware's setup if there is no such file",
    )


def _hop_findings(nic: Nic) -> Iterator[Finding]:
    fix = f"use a card in a slot that is wired straight to the CPU; {_LIST_SLOTS}"
    on_the_way: list[Bridge | Nic] = [*nic.bridges, nic]
    if chipset := next(filter(_in_chipset, on_the_way), None):
        yield Finding(
            kind="chipset",
            nics=[],
            title=f"{chipset.bdf} is part of the chipset",
            evidence="Judged by its name and address. Reads, DMA and interrupts also cross the "
            "chipset's link to the CPU, which disks and USB share.",
            fix=fix,
        )
    types = [bridge.pcie_type for bridge in nic.bridges]
    for bridge in nic.bridges[1:] if nic.path_complete else nic.bridges:
        # Where the types are hidden, as without root, every bridge below the first is a hop.
        if bridge.pcie_type in ("Downstream Port", "Root Port") or _in_chipset(bridge):
            continue
        yield Finding(
            kind="switch",
            nics=[],
            title=f"{'Switch' if bridge.pcie_type == 'Upstream Port' else 'Bridge'} {bridge.bdf} "
            "adds a hop",
            evidence="It lies between the NIC and the CPU. A register read crosses it "
            "twice, and each DMA write once.",
            fix=fix,
        )
        if not any(types):
            break


def _in_chipset(function: Bridge | Nic) -> bool:
    name = function.name or ""
    _, bus, slot = split_address(function.bdf)
    intel = bus == 0 and "/" not in function.bdf and bool(_INTEL.search(name))
    if isinstance(function, Nic):
        return intel and (function.bdf.endswith(":1f.6") or bool(_CHIPSET_NICS.search(name)))
    # QEMU's root port is named for an I/O Hub, and is often put at a chipset's address.
    by_address = slot in _INTEL_CHIPSET_SLOTS and "I/O Hub" not in name
    return bool(_CHIPSET_NAMES.search(name) or (intel and (by_address or _C740_PORT.search(name))))
