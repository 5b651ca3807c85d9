"""Sorts packet rows into classes, such as sent or forwarded."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from latprobe.timeline.paths import Path
from latprobe.timeline.series import Array
from latprobe.tracer.capture import headers
from latprobe.tracer.capture.counters import PacketCounters
from latprobe.tracer.capture.rows import has_any_point, has_flag, select_rows

Selector = Callable[[Array], Array]

_ECHO_REPLIES = (0, 129)
_EGRESS_POINTS = ("IP_OUT", "DEVICE", "QUEUED", "DRIVER", "POSTED")
_SOCKET_PROTOCOLS = (headers.TCP, headers.UDP, headers.ESP)


@dataclass
class PacketClass:
    name: str
    path: Path
    select: Selector
    counters: PacketCounters = field(default_factory=PacketCounters)


@dataclass(frozen=True)
class HostView:
    """What classification must know about the namespace that packets arrive in."""

    # Packed. None if the host does not forward, so that any packet is for it.
    local_addresses: Collection[bytes] | None = None
    # For a port that shares its lower device, as a VLAN does: the devices that IP may see.
    accepted_inputs: Mapping[int, Collection[int]] = field(default_factory=dict)

    def has_input(self, rows: Array, port: int) -> Array:
        arrived = rows["input_ports"] >> port & 1 == 1
        if accepted := self.accepted_inputs.get(port):
            arrived &= np.isin(rows["input_ifindex"], [0, *accepted])
        return np.asarray(arrived)

    def is_in_transit(self, rows: Array) -> Array:
        """Return which arrivals were on their way to another host, however they ended."""
        is_transit = has_any_point(rows, *_EGRESS_POINTS)
        is_local = has_any_point(rows, "DELIVER", "TRANSPORT", "IN_SOCKET")
        if len(
            unknown := np.flatnonzero(~(is_transit | is_local | has_flag(rows, "ROUTED_LOCAL")))
        ):
            ended = select_rows(rows, unknown)
            # DNAT may have routed a packet out that was addressed to this host.
            is_for_others = has_flag(ended, "ROUTED_OUT") & ~headers.is_addressed_to(ended, ())
            if self.local_addresses is not None:
                is_for_others |= ~headers.is_addressed_to(ended, self.local_addresses)
            is_transit[unknown] = is_for_others
        return np.asarray(is_transit & ~has_any_point(rows, "CALL"))


def select_sent(through_port: bool) -> Selector:
    """With `through_port`, a send counts only if its packet reached port 0."""

    def select(rows: Array) -> Array:
        is_send = has_any_point(rows, "CALL")
        return np.asarray(is_send & (rows["output_ports"] & 1 == 1) if through_port else is_send)

    return select


def select_forwarded(host: HostView, input_port: int) -> Selector:
    """Packets from `input_port` to the other port, and those that ended before any device."""

    def select(rows: Array) -> Array:
        has_left = rows["output_ports"] >> (1 - input_port) & 1 == 1
        is_on_route = has_left | ~has_any_point(rows, "QUEUED")
        return np.asarray(host.has_input(rows, input_port) & is_on_route & host.is_in_transit(rows))

    return select


def select_forwarded_via(host: HostView) -> Selector:
    """Packets that are forwarded into or out of port 0."""

    def select(rows: Array) -> Array:
        has_left = has_any_point(rows, "QUEUED") & (rows["output_ports"] & 1 == 1)
        return np.asarray((host.has_input(rows, 0) | has_left) & host.is_in_transit(rows))

    return select


def select_echoes(host: HostView, replies: bool) -> Selector:
    """A ping's requests or replies, told by their type: both may use one port."""
    directions = [select_forwarded(host, port) for port in ((0, 1) if replies else (0,))]

    def select(rows: Array) -> Array:
        is_reply = np.isin(headers.get_transport_bytes(rows)[:, 0], _ECHO_REPLIES)
        return np.asarray(np.any([each(rows) for each in directions], 0) & (is_reply == replies))

    return select


def select_received(host: HostView) -> Selector:
    """Packets for UDP and TCP sockets. The first fragment of a datagram stands for all."""

    def select(rows: Array) -> Array:
        selected = (
            host.has_input(rows, 0) & ~has_any_point(rows, "CALL") & ~host.is_in_transit(rows)
        )
        undelivered = np.flatnonzero(selected & ~has_any_point(rows, "IN_SOCKET"))
        if len(undelivered):
            others = select_rows(rows, undelivered)
            is_for_socket = np.isin(headers.get_protocols(others), _SOCKET_PROTOCOLS)
            is_for_socket &= ~headers.is_later_fragment(others)
            selected[undelivered] = is_for_socket | (others["header_length"] == 0)
        return np.asarray(selected)

    return select
