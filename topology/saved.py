"""Describes the NICs in saved lspci output."""

from typing import IO

from latprobe.host.errors import LatprobeError, UsageError
from latprobe.timeline.hardware import Finding, Nic
from latprobe.topology.functions import ETHERNET, Function
from latprobe.topology.listing import SAVE_AGAIN, Listing, read_listing
from latprobe.topology.path_findings import path_findings
from latprobe.topology.tree import place_by_bus


def describe_saved(
    file: IO[bytes], name: str, address: str | None = None
) -> tuple[list[Nic], list[Finding], list[str]]:
    """The NICs, or the one at `address`; what slows them; and notes on what the file lacks."""
    try:
        listing = read_listing(file)
        chosen = _at(address, listing) if address else _ethernet(listing)
        nics = place_by_bus(chosen, listing.functions.values(), listing.detailed)
    except LatprobeError as error:
        raise type(error)(f"{name} {error.cause}", error.fix) from None

    notes = []
    if listing.cut_in:
        notes.append(f"The file seems cut short in {listing.cut_in}: what follows is missing.")
    if lost := [nic.bdf for nic in nics if not nic.path_complete]:
        notes.append(f"The file may lack bridges above {_some(lost)}: {SAVE_AGAIN}.")
    if not any(function.link for function in listing.functions.values()):
        notes.append(f"The file shows no PCIe link. If the machine has any, {SAVE_AGAIN}.")
    others = {f.bdf for f in _network(listing)} - {nic.bdf for nic in nics}
    if others and not address:
        notes.append(f"Not Ethernet, so shown only when given as IFACE: {_some(sorted(others))}.")
    return nics, path_findings(nics), notes


def _network(listing: Listing) -> list[Function]:
    return [function for function in listing.functions.values() if function.network_class]


def _ethernet(listing: Listing) -> list[Function]:
    """On a machine with none, its other network controllers."""
    network = _network(listing)
    if not network:
        cut = f"seems cut short in {listing.cut_in}, and " if listing.cut_in else ""
        count = len(listing.functions)
        raise LatprobeError(f"{cut}has no NIC among its {count} PCI functions", SAVE_AGAIN)
    return [function for function in network if function.network_class == ETHERNET] or network


def _at(address: str, listing: Listing) -> list[Function]:
    for bdf in (address.lower(), f"0000:{address.lower()}"):
        if bdf in listing.functions:
            return [listing.functions[bdf]]
    raise UsageError(
        f"has no device {address!r}; lspci knows addresses, not interface names",
        f"leave it out, or choose one of: {_some([nic.bdf for nic in _network(listing)])}",
    )


def _some(addresses: list[str]) -> str:
    return ", ".join(addresses[:8]) + (", ..." if addresses[8:] else "")
