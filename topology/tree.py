"""Puts a NIC together with the bridges above it."""

from collections.abc import Iterable, Sequence
from functools import cache

from latprobe.host.errors import LatprobeError
from latprobe.timeline.hardware import Bridge, Nic
from latprobe.topology.functions import Function, split_address

MAX_DEPTH = 32


def place(
    function: Function,
    above: Sequence[Function],
    path_complete: bool = True,
    physical_function: Function | None = None,
) -> Nic:
    """`above` runs from the root down. A virtual function uses the link of `physical_function`."""
    return Nic(
        bdf=function.bdf,
        name=function.name,
        driver=function.driver,
        pcie_type=function.pcie_type,
        path=[bridge.bdf for bridge in above],
        path_complete=path_complete,
        bridges=[Bridge(bdf=b.bdf, name=b.name, pcie_type=b.pcie_type, link=b.link) for b in above],
        link=(physical_function or function).link,
        physical_function=physical_function.bdf if physical_function else None,
        numa_node=function.numa_node,
        interrupt_mode=function.interrupt_mode,
    )


def place_by_bus(
    nics: Iterable[Function], functions: Iterable[Function], ranges_shown: bool
) -> list[Nic]:
    """Finds each NIC's bridges among `functions`, by the range of buses behind each.

    Plain `lspci` shows no ranges, and then only bus 0 is sure to be a root.
    """
    by_address = {function.bdf: function for function in functions}
    physical_functions = [function for function in by_address.values() if function.vf_offsets]
    leading_to, last_behind = {}, {}
    root_buses = set()
    nic_buses = set()
    for function in by_address.values():
        if "/" in function.bdf:
            continue
        domain, bus, _ = split_address(function.bdf)
        # A bridge that firmware has not set up claims bus 0.
        if function.buses and function.buses[0] > bus:
            leading_to[domain, function.buses[0]] = function
            last_behind[domain, function.buses[0]] = function.buses[1]
        at_root = function.host_bridge or (function.pcie_type or "").startswith("Root")
        if bus == 0 or (at_root and ranges_shown):
            root_buses.add((domain, bus))
        if function.network_class:
            nic_buses.add((domain, bus))

    @cache
    def above(domain: str, bus: int) -> tuple[list[Function], bool]:
        firsts = [first for first in range(bus + 1) if last_behind.get((domain, first), -1) >= bus]
        path = [leading_to[domain, first] for first in firsts]
        if len(path) > MAX_DEPTH:
            raise LatprobeError(f"nests bridges more than {MAX_DEPTH} deep, as no machine does")
        seats = [split_address(bridge.bdf)[1] for bridge in path] + [bus]
        joined = all(
            # Virtual functions spill over from their NIC's bus to those after it.
            first == seat or (seat == bus and (domain, first) in nic_buses)
            for first, seat in zip(firsts, seats[1:], strict=True)
        )
        return path, joined and (domain, seats[0]) in root_buses

    def place_nic(nic: Function) -> Nic:
        if "/" not in nic.bdf:
            path, is_complete = above(*split_address(nic.bdf)[:2])
            return place(nic, path, is_complete, _find_physical_function(nic, physical_functions))
        # From `lspci -P` without bus numbers: each prefix of the path is a bridge.
        prefixes = [nic.bdf[:index] for index, char in enumerate(nic.bdf) if char == "/"]
        path = [by_address[prefix] for prefix in prefixes if prefix in by_address]
        return place(nic, path, len(path) == len(prefixes))

    return list(map(place_nic, nics))


def _find_physical_function(nic: Function, candidates: Iterable[Function]) -> Function | None:
    """Return the candidate whose SR-IOV capability lists the routing ID of `nic`."""

    def get_routing_id(bdf: str) -> int:
        domain, bus, device = split_address(bdf)
        return int(domain, 16) << 32 | bus << 8 | device << 3 | int(bdf[-1])

    for candidate in candidates:
        offset = get_routing_id(nic.bdf) - get_routing_id(candidate.bdf)
        if offset and offset in (candidate.vf_offsets or ()):
            return candidate
    return None
