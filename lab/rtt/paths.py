"""What lies between the two ends: a private veth pair, a taken NIC's cable, or a real route."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from latprobe.host.cpus import prefer_local_cpus
from latprobe.host.errors import LatprobeError, UnsupportedError, UsageError
from latprobe.host.interfaces import Interface
from latprobe.host.links import get_route
from latprobe.host.netns import Namespace
from latprobe.lab import network
from latprobe.lab.bypass.take import Spare, taken


@dataclass(frozen=True)
class Path:
    name: str
    near: Namespace
    interface: str
    address: str | None
    to: str
    far: Namespace | None = None  # where latprobe runs the far end itself
    nic: Spare | None = None
    next_hop: str | None = None  # set where the kernel goes on using the interface


def far_cpu(near_cpu: int, nic: Interface | None = None) -> int:
    """Return another CPU if there is one, preferring the NUMA node of `nic`."""
    return max(prefer_local_cpus(os.sched_getaffinity(0) - {near_cpu}, nic), default=near_cpu)


@contextmanager
def private_path() -> Iterator[Path]:
    with network.chain(2) as (near, far):
        name = "a private veth pair"
        yield Path(name, near.namespace, network.RIGHT, near.ipv4, far.ipv4, far.namespace)


@contextmanager
def cable_path(nic: Spare, address: str, to: str, far: Namespace | None) -> Iterator[Path]:
    with taken(nic, address) as near:
        yield Path(f"{nic.name}'s cable to {to}", near, nic.name, address, to, far, nic)


@contextmanager
def routed_path(to: str, far: Namespace | None) -> Iterator[Path]:
    bare = to.partition("%")[0]
    with Namespace() as home:
        try:
            route = get_route(home, to)
        except UnsupportedError:
            raise
        except LatprobeError:
            raise LatprobeError(f"there is no route to {to}", "check the address") from None
        if route.get("type") == "broadcast":
            raise UsageError(f"{to} is a broadcast address", "name one host")
        interface, source, next_hop = route["dev"], route.get("prefsrc"), route.get("gateway", bare)
        yield Path(f"{interface} to {to}", home, interface, source, to, far, next_hop=next_hop)
