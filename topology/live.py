"""Describes this machine's NICs. It reads only the devices on their paths, and needs no root."""

import re
from collections.abc import Sequence
from copy import replace

from latprobe.host.interfaces import Interface
from latprobe.host.machine import read_setting
from latprobe.timeline.hardware import Finding, Link, Nic
from latprobe.topology import sysfs
from latprobe.topology.dumps import CONFIG_BYTES, HEADER_BYTES, decode
from latprobe.topology.functions import Function, format_states, rated
from latprobe.topology.interrupts import interrupt_mode, interrupts
from latprobe.topology.path_findings import path_findings
from latprobe.topology.tree import place
from latprobe.topology.tuning_findings import tuning_findings

_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


def survey(
    interfaces: Sequence[Interface], probe_cpu: int | None = None
) -> tuple[list[Nic], list[Finding]]:
    """The PCI NICs among them, and what slows them. `probe_cpu` is where latprobe measures."""
    paths = {each.name: _path(bdf) for each in interfaces if (bdf := each.pci_address)}
    physical_functions = {path[-1]: _find_physical_function(path[-1]) for path in paths.values()}
    addresses = {bdf for path in paths.values() for bdf in path}
    addresses.update(filter(None, physical_functions.values()))
    spaces = {bdf: _config_space(bdf) for bdf in addresses}
    functions = {
        function.bdf: function.filled_from(_from_sysfs(function, len(spaces[function.bdf])))
        for function in decode(list(spaces.items()))
    }
    nics = [
        replace(
            place(
                functions[bdf],
                [functions[bridge] for bridge in above],
                physical_function=functions.get(physical_functions[bdf] or ""),
            ),
            iface=name,
            interrupt_mode=interrupt_mode(bdf),
            interrupts=interrupts(bdf),
        )
        for name, (*above, bdf) in paths.items()
    ]
    return nics, path_findings(nics) + tuning_findings(nics, probe_cpu)


def _path(bdf: str) -> list[str]:
    return [
        part for part in sysfs.device_directory(bdf).resolve().parts if _ADDRESS.fullmatch(part)
    ]


def _find_physical_function(bdf: str) -> str | None:
    symlink = sysfs.device_directory(bdf) / "physfn"
    return symlink.resolve().name if symlink.exists() else None


def _config_space(bdf: str) -> bytes:
    """Without root, the kernel gives only the header.

    lspci is not let at the device itself: -vv would also read its Vital Product Data, which
    takes writes and stalls some NICs. Unbuffered, so that the extended space is not read either.
    """
    folder = sysfs.device_directory(bdf)
    with (folder / "config").open("rb", buffering=0) as config:
        space = config.read(CONFIG_BYTES)
    # A virtual function reads all-ones in place of its IDs, which the kernel knows.
    ids = (int(read_setting(folder / name) or "ffff", 16) for name in ("vendor", "device"))
    return b"".join(number.to_bytes(2, "little") for number in ids) + space[4:]


def _from_sysfs(decoded: Function, readable_bytes: int) -> Function:
    bdf = decoded.bdf
    link = _unprivileged_link(bdf) if readable_bytes <= HEADER_BYTES else decoded.link
    folder = sysfs.device_directory(bdf)
    driver = folder / "driver"
    return Function(
        bdf=bdf,
        # The substates are in the extended configuration space, which is not read.
        link=link and replace(link, l1_substates=_read_aspm_states(bdf, "L1.1", "L1.2")),
        numa_node=sysfs.read_number(folder / "numa_node"),
        driver=driver.resolve().name if driver.exists() else None,
    )


def _unprivileged_link(bdf: str) -> Link | None:
    folder = sysfs.device_directory(bdf)

    def speed(name: str) -> float | None:
        found = re.match(r"[\d.]+", read_setting(folder / name) or "")
        return float(found[0]) if found else None

    if not (max_width := sysfs.read_number(folder / "max_link_width")) or max_width == 0xFF:
        return None
    link = Link(
        speed_gts=speed("current_link_speed"),
        width=sysfs.read_number(folder / "current_link_width"),
        max_speed_gts=speed("max_link_speed"),
        max_width=max_width,
        aspm=_read_aspm_states(bdf, "L0s", "L1"),
    )
    return rated(link)


def _read_aspm_states(bdf: str, *names: str) -> str | None:
    """The files exist only for the states that the link has and the kernel controls."""
    directory = sysfs.device_directory(bdf) / "link"
    values = {n: read_setting(directory / f"{n.lower().replace('.', '_')}_aspm") for n in names}
    if not any(values.values()):
        return None
    return format_states(name for name, value in values.items() if value == "1")
