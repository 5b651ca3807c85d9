"""What lspci says about one PCI function, in any of its spellings since version 2."""

import re
from collections.abc import Iterable
from copy import replace
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from latprobe.timeline.hardware import Link

ETHERNET = "0200"
_NETWORK_CLASSES = {
    "ethernet controller": ETHERNET,
    "infiniband controller": "0207",
    "fabric controller": "0208",
    "network controller": "0280",
}
_TYPE_NAMES = {
    name.replace(" ", ""): name
    for name in (
        *("Endpoint", "Legacy Endpoint", "Root Port", "Upstream Port", "Downstream Port"),
        *("Root Complex Integrated Endpoint", "Root Complex Event Collector"),
        *("PCI-Express to PCI/PCI-X Bridge", "PCI/PCI-X to PCI-Express Bridge"),
    )
}
# The patterns match text without whitespace, so a line may be wrapped anywhere, even in a word.
_RATE = r"Speed(?:(\d{1,3}(?:\.\d)?)G[Tb]/s|unknown)(?:\(\w+\))?,Widthx(\d{1,2})(?!\d)"
LINK_NOW = re.compile(rf"(?:LnkSta|Link):{_RATE}")
LINK_BEST = re.compile(rf"(?:LnkCap:Port#\d+,|Link:Supported){_RATE}")


class Function(Struct, frozen=True, kw_only=True):
    bdf: str
    name: str | None = None
    network_class: str | None = None
    host_bridge: bool | None = None
    buses: tuple[int, int] | None = None  # the first and last behind a bridge
    pcie_type: str | None = None
    link: Link | None = None
    numa_node: int | None = None
    driver: str | None = None
    interrupt_mode: str | None = None
    vf_offsets: range | None = None  # its virtual functions' routing IDs, less its own

    def filled_from(self, other: Function) -> Function:
        """This function, with what only `other` knows added."""
        merged = replace(self, **_gaps(self, other))
        if self.link and other.link:
            return replace(merged, link=rated(replace(self.link, **_gaps(self.link, other.link))))
        return merged


def split_address(bdf: str) -> tuple[str, int, int]:
    """The domain, bus and device number."""
    domain, bus, rest = bdf.split(":", 2)
    return domain, int(bus, 16), int(rest[:2], 16)


def remove_whitespace(text: str) -> str:
    return "".join(text.split())


def parse_function(bdf: str, title: str, body: str) -> Function:
    """`title` follows the address on the first line. `body` is the rest, without hex rows."""
    text = remove_whitespace(body)
    kind, _, name = title.partition(": ")
    number = _first(r"(?:^|^Class |\[)([0-9a-f]{4})\]?$", kind)
    network_class = number or _NETWORK_CLASSES.get(kind.lower(), "")
    buses = re.search(r"secondary=([0-9a-f]{2}),subordinate=([0-9a-f]{2})", text)
    node = _first(r"NUMAnode:?(\d{1,4})(?!\d)", text)
    pcie_type = _first(rf"\]Express(?:\(v\d\))?({'|'.join(_TYPE_NAMES)})", text)
    vfs = re.search(r"NumberofVFs:(\d{1,5}),.{,40}?VFoffset:(\d{1,5}),stride:([1-9]\d{,4})", text)
    vf_count, vf_offset, vf_stride = map(int, vfs.groups()) if vfs else (0, 0, 1)
    return Function(
        bdf=bdf,
        name=name.partition(" (prog-if")[0] or None,
        network_class=network_class if network_class.startswith("02") else None,
        host_bridge=number == "0600" or kind == "Host bridge",
        buses=(int(buses[1], 16), int(buses[2], 16)) if buses else None,
        pcie_type=_TYPE_NAMES[pcie_type] if pcie_type else None,
        link=_link(text),
        numa_node=int(node) if node else None,
        driver=_first(r"Kernel\s+driver\s+in\s+use:\s+([\w.-]+)", body),
        vf_offsets=range(vf_offset, vf_offset + vf_count * vf_stride, vf_stride) or None,
        interrupt_mode=_interrupt_mode(text),
    )


def rated(link: Link) -> Link:
    """`link` with `downgraded` worked out, since only some versions of lspci say so."""
    pairs = [(link.speed_gts, link.max_speed_gts), (link.width, link.max_width)]
    # A virtual function, or a link that is down, reports x0 and a speed that means nothing.
    below = [now < best for now, best in pairs if now and best and link.width]
    return replace(link, downgraded=any(below) if any(below) or len(below) == 2 else None)


def format_states(states: Iterable[str | None]) -> str:
    """Join the names of the enabled link states, or return "disabled"."""
    return " ".join(filter(None, states)) or "disabled"


def _link(text: str) -> Link | None:
    now, best = LINK_NOW.search(text), LINK_BEST.search(text)
    aspm = re.search(r"(?:LnkCtl|Link):ASPM(?:Disabled|(L0s)?(L1)?Enabled)", text)
    substates = re.search(
        r"L1SubCtl1:[^:]*?ASPM_(?:(L1\.2)\+|L1\.2-)ASPM_(?:(L1\.1)\+|L1\.1-)", text
    )
    if not (now or best or aspm):
        return None
    link = Link(
        speed_gts=float(now[1]) if now and now[1] else None,
        width=int(now[2]) if now else None,
        max_speed_gts=float(best[1]) if best and best[1] else None,
        max_width=int(best[2]) if best else None,
        aspm=format_states(aspm.groups()) if aspm else None,
        l1_substates=format_states(substates.group(2, 1)) if substates else None,
        l1_exit=_first(
            r"(?:ExitLatency(?:L0s[<\w]+,)?|(?:LatencyL0(?!s)|Link:LatencyL0s)[<\w]+,?)"
            r"L1(<\d+[nu]s|unlimited)",
            text,
        ),
    )
    return rated(link)


def _interrupt_mode(text: str) -> str | None:
    if "MSI-X:Enable+" in text:
        return "MSI-X"
    if re.search(
        r"(?:MSI|SignalledInterrupts):(?:Mask[+-]|64bit[+-]|\w{5}=\d+/\d+){0,3}Enable\+", text
    ):
        return "MSI"
    # With MSI on offer but off, the interface may just be down: that is not evidence of INTx.
    could_signal = re.search(r"MSI|Signalled|accessdenied|onlytoroot", text)
    in_use = "Kerneldriverinuse" in text and re.search(r"(Flags|Control):.*IRQ[1-9]", text[:2000])
    return "INTx" if in_use and not could_signal else None


def _first(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text)
    return found[1] if found else None


def _gaps(record: Function | Link, other: Function | Link) -> dict[str, Any]:
    return {name: getattr(other, name) for name, value in asdict(record).items() if value is None}
