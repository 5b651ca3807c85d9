"""Opens the ends of a test flow, each in its namespace."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from latprobe.host.errors import LatprobeError, UsageError
from latprobe.host.netns import Namespace
from latprobe.lab.traffic.senders import Address, family

_SO_SNDBUFFORCE, _SO_RCVBUFFORCE = 32, 33
_BUFFER_BYTES = 8 << 20
_PATIENCE_US = 5_000_000
_FIRST_WINDOW = 60_000


@dataclass(frozen=True)
class Flow:
    source: socket.socket
    sink: socket.socket
    port: int


def set_timeout(endpoint: socket.socket, option: int, microseconds: int) -> None:
    """The kernel's own timeout. Python's would make the socket non-blocking."""
    timeval = struct.pack("ll", *divmod(microseconds, 1_000_000))
    endpoint.setsockopt(socket.SOL_SOCKET, option, timeval)


def _opened(namespace: Namespace, address: Address, kind: int, protocol: int = 0) -> socket.socket:
    with namespace.entered():
        endpoint = socket.socket(family(address), kind, protocol)
    # As in fe80::1%eth0. The socket's own namespace must resolve that name.
    if device := str(address).partition("%")[2]:
        try:
            endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, os.fsencode(device))
        except OSError:
            endpoint.close()
            raise UsageError(f"{address} names no interface", "see `ip link`") from None
    return endpoint


def ping_socket(namespace: Namespace, to: Address) -> socket.socket:
    protocol = socket.IPPROTO_ICMP if to.version == 4 else socket.IPPROTO_ICMPV6
    return _opened(namespace, to, socket.SOCK_RAW, protocol)


@contextmanager
def source_socket(
    namespace: Namespace, to: Address, port: int, tcp: bool
) -> Iterator[socket.socket]:
    with _opened(namespace, to, socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM) as source:
        source.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, _BUFFER_BYTES)
        set_timeout(source, socket.SO_SNDTIMEO, _PATIENCE_US)
        if tcp:
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            try:
                source.connect((str(to).partition("%")[0], port))
            except OSError as error:
                why = "no answer" if isinstance(error, BlockingIOError) else error.strerror
                raise LatprobeError(
                    f"cannot connect to {to} port {port}: {why}",
                    "start a server there that reads what it is sent, and name its --port",
                ) from None
        yield source


def sink_socket(namespace: Namespace, address: Address, port: int, tcp: bool) -> socket.socket:
    """Bound to `address` alone; for TCP, listening."""
    with ExitStack() as on_failure:
        kind = socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM
        sink = on_failure.enter_context(_opened(namespace, address, kind))
        sink.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
        try:
            sink.bind((str(address), port))
        except OSError as error:
            raise LatprobeError(
                f"cannot listen on {address} port {port}: {error.strerror}"
            ) from None
        if tcp:
            sink.listen()
        on_failure.pop_all()
        return sink


@contextmanager
def flow(
    sender: Namespace, receiver: Namespace, to: Address, tcp: bool, size: int, port: int = 0
) -> Iterator[Flow]:
    with ExitStack() as stack:
        sink = stack.enter_context(sink_socket(receiver, to, port, tcp))
        port = sink.getsockname()[1]
        source = stack.enter_context(source_socket(sender, to, port, tcp))
        if tcp:
            sink = stack.enter_context(sink.accept()[0])
            # While the window grows, TCP acknowledges at once: a different path, for a while.
            window = max(_FIRST_WINDOW, 2 * size)
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_WINDOW_CLAMP, window)
        yield Flow(source, sink, port)
