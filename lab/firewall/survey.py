"""Finds, with counting rules and real packets, which rules the packets of each path reach.

The counters are in a copy of the rule set, on networks that are never timed.
"""

from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass, field

import numpy as np

from latprobe.host.errors import LatprobeError
from latprobe.lab.firewall.flows import Flows, PacketLossError, find_delivery_port
from latprobe.lab.firewall.listing import Listing
from latprobe.lab.firewall.loading import load_ruleset
from latprobe.lab.firewall.router import Interfaces, Network, Route, create_network, get_endpoints
from latprobe.lab.firewall.ruleset import Ruleset
from latprobe.timeline.series import Array
from latprobe.timeline.sweep import FlowState, PacketPath

_PACKET_COUNT = 20  # several, since rules can match at random or up to a rate


@dataclass(frozen=True)
class Coverage:
    route: Route
    port_forward: bool
    delivery_port: int | None = None  # None: the first packet was not delivered
    # For each flow state that loses no packet: how often a packet evaluates each rule
    evaluations: dict[FlowState, Array] = field(default_factory=dict)

    @property
    def rank(self) -> tuple[bool, int, bool, int]:
        """A port forward outranks plain routing, since a rule exists for these very packets."""
        reached_count = sum(int(np.count_nonzero(counts)) for counts in self.evaluations.values())
        is_delivered = self.delivery_port is not None
        return (
            is_delivered,
            len(self.evaluations),
            is_delivered and self.port_forward,
            reached_count,
        )


class Survey:
    def __init__(
        self, ruleset: Ruleset, listing: Listing, ipv6: bool, tcp: bool, port: int
    ) -> None:
        self._ruleset = replace(ruleset, text=listing.insert_counters(tcp), line_numbers=[])
        self._listing = listing
        self._ipv6, self._tcp, self._port = ipv6, tcp, port

    def choose_route(self, path: PacketPath, candidates: list[Interfaces]) -> Coverage:
        """Return the delivered route that ranks highest; on a tie, the first."""
        coverages = (c for interfaces in candidates for c in self._try_routes(path, interfaces))
        return max(coverages, key=lambda coverage: coverage.rank)

    def _try_routes(self, path: PacketPath, interfaces: Interfaces) -> Iterator[Coverage]:
        has_dnat = path == "forward" and "dnat" in self._listing.text.lower()
        with create_network(interfaces, self._ipv6) as network:
            try:
                load_ruleset(self._ruleset, network.firewall, self._ipv6, interfaces)
            except LatprobeError as error:
                raise LatprobeError(
                    f"the listing of the loaded rules does not load again: {error.cause}",
                    "rewrite or remove that rule in a copy of the file",
                ) from None
            for port_forward in (False, True) if has_dnat else (False,):
                source, destination = get_endpoints(path, self._ipv6, port_forward)
                route = Route(path, interfaces, source, destination, self._port, self._tcp)
                yield self._measure_coverage(network, route, port_forward)

    def _measure_coverage(self, network: Network, route: Route, port_forward: bool) -> Coverage:
        coverage = Coverage(route, port_forward, find_delivery_port(network, route))
        if coverage.delivery_port is None:
            return coverage
        with Flows(network, route, coverage.delivery_port) as flows:
            states = flows.open_states()
            before = self._listing.read_counters(network.firewall, self._ipv6)
            for flow in states:
                try:
                    flows.time_packets(flow, _PACKET_COUNT)
                    is_delivered = True
                except PacketLossError:
                    is_delivered = False
                after = self._listing.read_counters(network.firewall, self._ipv6)
                if is_delivered:
                    coverage.evaluations[flow] = (after - before) / _PACKET_COUNT
                before = after
        return coverage
