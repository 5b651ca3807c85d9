"""Small lspci listings, written for the tests."""

import io
import struct

from latprobe.topology.saved import describe_saved

PORT_TYPES = {"Endpoint": 0, "Root Port": 4, "Upstream Port": 5, "Downstream Port": 6}


def entry(bdf, kind="Endpoint", best="8GT/s, Width x8", now=None, aspm="Disabled", **more):
    """As `lspci -vv` prints it. `buses` makes it a bridge."""
    buses = more.get("buses")
    title = more.get("title") or (
        "PCI bridge: Acme Port (prog-if 00 [Normal decode])"
        if buses
        else "Ethernet controller: Acme NIC (rev 01)"
    )
    lines = [
        "Control: I/O- Mem+ BusMaster+",
        "NUMA node: 1",
        buses
        and "Bus: primary=00, secondary={:02x}, subordinate={:02x}, sec-latency=0".format(*buses),
        "Capabilities: [70] MSI-X: Enable+ Count=4 Masked-",
        f"Capabilities: [a0] Express (v2) {kind}, MSI 00",
        "\tDevCap:\tMaxPayload 512 bytes, PhantFunc 0, Latency L0s <512ns, L1 <2us",
        f"\tLnkCap:\tPort #0, Speed {best}, ASPM L0s L1, Exit Latency L0s <1us, L1 <16us",
        f"\tLnkCtl:\tASPM {aspm}; RCB 64 bytes, Disabled- CommClk+",
        f"\tLnkSta:\tSpeed {now or best}",
        *more.get("extra_lines", ()),
        f"Kernel driver in use: {'pcieport' if buses else 'acme'}",
    ]
    return f"{bdf} {title}\n" + "".join(f"\t{line}\n" for line in lines if line) + "\n"


def config_space(kind="Endpoint", buses=None, best=(3, 8), now=(3, 8), aspm=0):
    """Laid out by the PCI Express specification. Links are (generation, width)."""
    space = bytearray(256)
    struct.pack_into("<HHHHI", space, 0, 0x8086, 0x10D3, 6, 0x10, 0x06040000 if buses else 2 << 24)
    if buses:
        space[0x0E], space[0x19], space[0x1A] = 1, *buses
    space[0x34] = 0x40
    struct.pack_into("<BBH", space, 0x40, 0x10, 0, 2 | PORT_TYPES[kind] << 4)
    capable, status = (speed | width << 4 for speed, width in (best, now))
    struct.pack_into("<IHH", space, 0x4C, capable | 3 << 10, aspm, status)
    return bytes(space)


def dump(bdf, space):
    """As `lspci -nxxx` prints it."""
    rows = "".join(f"{at:02x}: {space[at : at + 16].hex(' ')}\n" for at in range(0, len(space), 16))
    return f"{bdf} {space[11]:02x}{space[10]:02x}: 8086:10d3\n{rows}\n"


def described(text):
    return describe_saved(io.BytesIO(text if isinstance(text, bytes) else text.encode()), "FILE")


SWITCHED = (
    entry("00:02.0", "Root Port", "16GT/s, Width x16", buses=(1, 3))
    + entry("01:00.0", "Upstream Port", "16GT/s, Width x16", buses=(2, 3))
    + entry("02:00.0", "Downstream Port", "8GT/s, Width x16", buses=(3, 3))
    + entry("03:00.0", best="16GT/s, Width x16", now="8GT/s (downgraded), Width x16")
)
DUMPED = dump("00:02.0", config_space("Root Port", (1, 1), (3, 4), (3, 4), aspm=2)) + dump(
    "01:00.0", config_space(now=(3, 4), aspm=2)
)
SWITCHED_DUMP = (
    dump("00:02.0", config_space("Root Port", (1, 3)))
    + dump("01:00.0", config_space("Upstream Port", (2, 3)))
    + dump("02:01.0", config_space("Downstream Port", (3, 3)))
    + dump("03:00.0", config_space(now=(3, 4)))
)
