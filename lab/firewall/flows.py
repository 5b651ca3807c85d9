"""Sends and times the test packets of one path, as new flows or as one established flow."""

import ctypes
import socket
import struct
from contextlib import ExitStack, suppress
from typing import Self

import numpy as np

from latprobe.host.machine import this_machine
from latprobe.host.native import checked, library
from latprobe.host.netns import Namespace
from latprobe.lab.firewall.conntrack import delete_entries
from latprobe.lab.firewall.router import Network, Route
from latprobe.lab.traffic.senders import family
from latprobe.timeline.series import Array
from latprobe.timeline.sweep import FlowState

PACKETS_PER_S = 10_000
PAYLOAD_BYTES = 128  # as in flows.c

_NEW_FLOW_PORTS = range(32768, 60000)
# One for each path, since two paths may share their addresses until DNAT
_ESTABLISHED_PORTS = {"input": 60001, "output": 60002, "forward": 60003}
_DISCOVERY_PORT = 60000
_DISCOVERY_TIMEOUT_S = 0.1
_HANDSHAKE_TIMEOUT_S = 0.5
_SO_ATTACH_FILTER = 26
_BPF_RETURN_ZERO = struct.pack("HBBI", 0x06, 0, 0, 0)


class PacketLossError(Exception):
    """The rules did not deliver a test packet."""


class _Block(ctypes.Structure):
    _fields_ = (
        ("address", ctypes.c_char_p),
        ("port", ctypes.c_int),
        ("source_fd", ctypes.c_int),
        ("first_source_port", ctypes.c_int),
        ("sink_fd", ctypes.c_int),
        ("interval_ns", ctypes.c_int),
        ("tcp", ctypes.c_bool),
    )


def find_delivery_port(network: Network, route: Route) -> int | None:
    """Return the port at which a packet arrives after any NAT, or None if it does not arrive."""
    with network.get_receiver(route.path).entered():
        capture = socket.socket(family(route.source), socket.SOCK_RAW, _get_protocol(route))
    with capture, _bind(network.get_sender(route.path), route, _DISCOVERY_PORT) as source:
        source.setblocking(False)
        with suppress(OSError):  # EINPROGRESS, or EPERM from an output rule
            source.connect((str(route.destination), route.port))
            source.send(bytes(PAYLOAD_BYTES))
        capture.settimeout(_DISCOVERY_TIMEOUT_S)
        try:
            packet = capture.recv(256)
        except TimeoutError:
            return None
    # Only an IPv4 raw socket includes the IP header.
    offset = 4 * (packet[0] & 15) if route.source.version == 4 else 0
    return int.from_bytes(packet[offset + 2 : offset + 4])


class Flows:
    """The sockets of one route."""

    def __init__(self, network: Network, route: Route, delivery_port: int) -> None:
        self._firewall = network.firewall
        self._sender = network.get_sender(route.path)
        self._receiver = network.get_receiver(route.path)
        self._route = route
        self._delivery_port = delivery_port
        self._next_source_port = _NEW_FLOW_PORTS.start
        self._interval_ns = 0 if this_machine().exact else 10**9 // PACKETS_PER_S
        self._sockets = ExitStack()
        self._source: socket.socket | None = None
        self._accepted: socket.socket | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sockets.close()

    def open_states(self) -> list[FlowState]:
        """Establish a flow before new flows exhaust any rate limit. Return the usable states."""
        route = self._route
        source = _bind(self._sender, route, _ESTABLISHED_PORTS[route.path])
        self._source = self._sockets.enter_context(source)
        with self._open_sink() as sink:
            try:
                if route.tcp:
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                    source.connect((str(route.destination), route.port))
                    self._accepted = self._sockets.enter_context(sink.accept()[0])
                else:
                    self._exchange_datagrams(source, sink)
            except OSError:
                return ["new"]
        return ["established", "new"]

    def refresh(self) -> None:
        """Establish the UDP flow again: its conntrack entry expires after 30 idle seconds."""
        if self._source and not self._route.tcp:
            with self._open_sink() as sink, suppress(OSError):  # a loss will show in the timing
                self._exchange_datagrams(self._source, sink)

    def time_packets(self, flow: FlowState, count: int) -> Array:
        """Return the duration of each packet in ns, from send to delivery; or PacketLossError."""
        if flow == "new":
            return self._time_new_flows(count)
        assert self._source
        if self._accepted:
            return self._time_block(self._accepted, count, self._source.fileno())
        with self._open_sink() as sink:
            return self._time_block(sink, count, self._source.fileno())

    def _time_new_flows(self, count: int) -> Array:
        if self._next_source_port + count > _NEW_FLOW_PORTS.stop:
            self._next_source_port = _NEW_FLOW_PORTS.start
        ports = range(self._next_source_port, self._next_source_port + count)
        self._next_source_port = ports.stop
        route = self._route
        with self._open_sink() as sink:
            if route.tcp:
                program = ctypes.create_string_buffer(_BPF_RETURN_ZERO)
                descriptor = struct.pack("HP", 1, ctypes.addressof(program))
                sink.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, descriptor)
            durations_ns = self._time_block(sink, count, -1, ports.start)
        # A reused port must start a new flow, and all namespaces share one conntrack hash table.
        protocol = _get_protocol(route)
        delete_entries(self._firewall, protocol, route.source, ports, route.destination, route.port)
        return durations_ns

    def _time_block(
        self, sink: socket.socket, count: int, source_fd: int, first_source_port: int = 0
    ) -> Array:
        block = _Block(
            address=str(self._route.destination).encode(),
            port=self._route.port,
            source_fd=source_fd,
            first_source_port=first_source_port,
            sink_fd=sink.fileno(),
            interval_ns=self._interval_ns,
            tcp=self._route.tcp,
        )
        durations_ns = (ctypes.c_int64 * count)()
        time_packets = library("flows").time_packets
        with self._sender.entered():
            if checked(time_packets(ctypes.byref(block), count, durations_ns)) < count:
                raise PacketLossError
        return np.array(durations_ns, np.float64)

    def _open_sink(self) -> socket.socket:
        sink = _bind(self._receiver, self._route, self._delivery_port)
        # After DNAT, replies come from an address that no interface has.
        sink.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, True)
        if self._route.tcp:
            sink.listen()
        return sink

    def _exchange_datagrams(self, source: socket.socket, sink: socket.socket) -> None:
        """Conntrack marks a flow established when it sees a reply, even one that a rule drops."""
        if sink.family == socket.AF_INET6:
            sink.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, True)
        else:
            sink.setsockopt(socket.IPPROTO_IP, socket.IP_PKTINFO, True)
        source.sendto(bytes(PAYLOAD_BYTES), (str(self._route.destination), self._route.port))
        payload, packet_info, _, peer = sink.recvmsg(PAYLOAD_BYTES, 64)
        with suppress(PermissionError):
            sink.sendmsg([payload], packet_info, 0, peer)


def _get_protocol(route: Route) -> int:
    return socket.IPPROTO_TCP if route.tcp else socket.IPPROTO_UDP


def _bind(namespace: Namespace, route: Route, port: int) -> socket.socket:
    socket_type = socket.SOCK_STREAM if route.tcp else socket.SOCK_DGRAM
    with namespace.entered():
        endpoint = socket.socket(family(route.source), socket_type)
    endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    # Close with RST: a FIN that the rules drop would keep the namespace alive.
    endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    endpoint.settimeout(_HANDSHAKE_TIMEOUT_S)
    endpoint.bind(("", port))
    return endpoint
