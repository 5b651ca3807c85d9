"""The kernel's stacks, as transports for the timing loop."""

import ctypes
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from latprobe.host.errors import UnsupportedError
from latprobe.host.native import libc, library
from latprobe.host.netns import Namespace
from latprobe.lab.rtt.exchange import NoAnswerError
from latprobe.lab.traffic.sockets import set_timeout

_CONNECT_S = 3
_RECEIVE_US = 20_000
_KINDS = {
    "udp": (socket.SOCK_DGRAM, socket.IPPROTO_UDP),
    "tcp": (socket.SOCK_STREAM, socket.IPPROTO_TCP),
}


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def socket_address(address: str, port: int) -> tuple[object, ...]:
    """With the scope of a link-local address, which a plain pair would lose."""
    return socket.getaddrinfo(address, port, flags=socket.AI_NUMERICHOST)[0][4]


@contextmanager
def socket_transport(
    namespace: Namespace, protocol: str, address: str, port: int, polls: bool
) -> Iterator[ctypes.c_void_p]:
    """`protocol` is icmp, udp or tcp."""
    family = family_of(address)
    with namespace.entered():
        if protocol == "icmp":
            endpoint = _icmp_socket(family)
        else:
            endpoint = socket.socket(family, *_KINDS[protocol])
    with endpoint:
        endpoint.settimeout(_CONNECT_S)
        try:
            endpoint.connect(socket_address(address, 0 if protocol == "icmp" else port))
        except OSError as error:
            why = error.strerror or "timed out"
            raise NoAnswerError(
                f"{peer_name(protocol, address, port)} does not answer: {why}"
            ) from None
        if protocol == "tcp":
            endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        endpoint.setblocking(not polls)
        set_timeout(endpoint, socket.SO_RCVTIMEO, _RECEIVE_US)
        make = library("rtt").rtt_socket_transport
        make.restype = ctypes.c_void_p
        transport = ctypes.c_void_p(make(endpoint.fileno(), endpoint.proto))
        if not transport:
            raise MemoryError
        try:
            yield transport
        finally:
            libc().free(transport)


def peer_name(protocol: str, address: str, port: int) -> str:
    return address if protocol == "icmp" else f"{protocol.upper()} port {port} of {address}"


def _icmp_socket(family: socket.AddressFamily) -> socket.socket:
    """A ping socket where the system allows one, as `ping` does; else a raw one."""
    protocol = socket.IPPROTO_ICMPV6 if family == socket.AF_INET6 else socket.IPPROTO_ICMP
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
        try:
            return socket.socket(family, kind, protocol)
        except PermissionError:
            continue
    raise UnsupportedError("this user may not send pings", "run it with sudo")
