"""The private network of a rule set: a client, the firewall and a server, in a row."""

import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager
from copy import replace
from dataclasses import dataclass

from latprobe.host.netns import Namespace
from latprobe.lab.network import LEFT, RIGHT, chain
from latprobe.lab.traffic.senders import Address
from latprobe.timeline.sweep import PacketPath

# lab.network's addresses, by whether they are IPv6
_CLIENT = ("198.18.0.1", "2001:2::1")
_FIREWALL_INPUT = ("198.18.0.2", "2001:2::2")
_FIREWALL_OUTPUT = ("198.18.1.1", "2001:2:0:1::1")
_SERVER = ("198.18.1.2", "2001:2:0:1::2")


@dataclass(frozen=True)
class Interfaces:
    """The names of the firewall's interfaces towards the client and the server."""

    input: str = LEFT
    output: str = RIGHT


@dataclass(frozen=True)
class Route:
    """What the test packets of one path look like before any NAT."""

    path: PacketPath
    interfaces: Interfaces
    source: Address
    destination: Address
    port: int
    tcp: bool

    def without_nat(self) -> Route:
        """Return the route that takes the same path on a network without rules."""
        _, destination = get_endpoints(self.path, self.source.version == 6, port_forward=False)
        return replace(self, destination=destination)

    def __str__(self) -> str:
        inbound = "" if self.path == "output" else f", in {self.interfaces.input}"
        outbound = "" if self.path == "input" else f", out {self.interfaces.output}"
        return (
            f"{'TCP' if self.tcp else 'UDP'} from {self.source} to {self.destination}"
            f" port {self.port}{inbound}{outbound}"
        )


@dataclass(frozen=True)
class Network:
    client: Namespace
    firewall: Namespace
    server: Namespace

    def get_sender(self, path: PacketPath) -> Namespace:
        return self.firewall if path == "output" else self.client

    def get_receiver(self, path: PacketPath) -> Namespace:
        return self.firewall if path == "input" else self.server


def get_endpoints(path: PacketPath, ipv6: bool, port_forward: bool) -> tuple[Address, Address]:
    """Return the source and destination. `port_forward`: address the firewall, for its DNAT."""
    source = _FIREWALL_OUTPUT if path == "output" else _CLIENT
    destination = _FIREWALL_INPUT if path == "input" or port_forward else _SERVER
    return ipaddress.ip_address(source[ipv6]), ipaddress.ip_address(destination[ipv6])


@contextmanager
def create_network(interfaces: Interfaces, ipv6: bool) -> Iterator[Network]:
    """The server accepts and answers any address, so packets survive DNAT and SNAT."""
    with chain(3, interfaces.input, interfaces.output) as hosts:
        network = Network(*(host.namespace for host in hosts))
        network.firewall.configure(f"route add default via {_SERVER[ipv6]}")
        network.server.run(
            ["ip", "-6" if ipv6 else "-4", "-batch", "-"],
            f"route add default via {_FIREWALL_OUTPUT[ipv6]}\n"
            "route add local default dev lo table 100\n"
            f"rule add iif {interfaces.input} lookup 100\n",
        )
        yield network
