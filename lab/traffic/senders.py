"""Paced senders. Each call sends for a fraction of a second at most, so a stop is prompt.

A fault before the first packet gets through is raised. A later one is a stop request.
"""

import ctypes
import errno
import os
import socket
import struct
import time
from ctypes import c_char_p, c_int, c_int64, c_void_p
from functools import cache
from ipaddress import IPv4Address, IPv6Address

import numpy as np

from latprobe.host.cpus import pinned
from latprobe.host.errors import LatprobeError
from latprobe.host.native import library
from latprobe.host.stop import request_stop
from latprobe.timeline.sent import Sent

Address = IPv4Address | IPv6Address

_SLICE_NS = 250_000_000
_ECHO_PATIENCE_NS = 1_000_000_000
_MOST_UNANSWERED = 3  # in a row
_READER_TIMEOUT_NS = 50_000_000  # loops.c has it too
_ARRIVAL_TIMEOUT_S = 3


class _State(ctypes.Structure):
    _fields_ = (
        ("fd", c_int),
        ("sink_fd", c_int),
        ("to", c_char_p),
        ("to_size", c_int64),
        ("buffer", c_void_p),
        ("size", c_int64),
        ("interval_ns", c_int64),
        ("next_ns", c_int64),
        ("sent", c_int64),
        ("bytes_read", c_void_p),
        ("error", c_int64),
    )


@cache
def loops() -> ctypes.CDLL:
    native = library("traffic")
    for name, arguments in {
        "traffic_send": (c_void_p, c_int64, c_int64, c_void_p, c_void_p),
        "traffic_ping": (c_void_p, c_int64, c_int64, c_int64, c_void_p),
        "traffic_read": (c_int, c_int, c_int, c_void_p, c_int64, c_void_p, c_void_p, c_void_p),
        "traffic_read_nic_clock": (c_int, c_void_p),
        "traffic_clock_ns": (),
    }.items():
        function = getattr(native, name)
        function.restype, function.argtypes = c_int64, arguments
    return native


def family(address: Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6


def _sockaddr(address: Address, port: int) -> bytes:
    head = struct.pack("=H", family(address)) + struct.pack("!H", port)
    if address.version == 4:
        return head + address.packed + bytes(8)
    return head + bytes(4) + address.packed + bytes(4)


class Sender:
    """Sends `size` bytes at a time on a UDP or a connected TCP socket. A rate of 0: no pauses."""

    def __init__(
        self, source: socket.socket, to: Address, port: int, size: int, rate: float, cpu: int
    ) -> None:
        self._to = to
        self.port = port
        self._cpu = cpu
        self._buffer = ctypes.create_string_buffer(size + 1)
        name = None if source.type == socket.SOCK_STREAM else _sockaddr(to, port)
        self._state = _State(source.fileno(), -1, name, len(name or b""))
        self._state.buffer, self._state.size = ctypes.addressof(self._buffer), size
        self._state.interval_ns = round(1e9 / rate) if rate else 0
        self._has_succeeded = False
        self._bytes_read: c_int64 | None = None
        self._last_bytes_read = 0
        self._unread_count = 0  # packets sent since the reader last made progress

    def empty_after_each(self, sink: socket.socket) -> None:
        """Reads the far end in the sender's own loop, so that no wake-up disturbs the sends."""
        self._state.sink_fd = sink.fileno()

    def keep_step_with(self, bytes_read: c_int64) -> None:
        """Waits for each packet to be read before the next, so that no queue builds up."""
        self._state.bytes_read = ctypes.addressof(bytes_read)
        self._bytes_read = bytes_read

    def send(self, count: int) -> Sent:
        before, after = np.zeros((2, count), np.int64)
        with pinned(self._cpu):
            deadline = time.monotonic_ns() + _SLICE_NS
            done = loops().traffic_send(
                ctypes.byref(self._state), count, deadline, before.ctypes.data, after.ctypes.data
            )
        if self._bytes_read is not None and self._state.size:
            self._check_arrivals(done, self._bytes_read.value)
        else:
            self._has_succeeded |= done > 0
        self._check_error()
        return Sent(done, before[:done], after[:done] - before[:done] - _clock_ns())

    def _check_arrivals(self, sent_count: int, bytes_read: int) -> None:
        """The timeout is counted in packets, so that a pause between calls is not part of it."""
        if bytes_read > self._last_bytes_read:
            self._has_succeeded = True
            self._last_bytes_read, self._unread_count = bytes_read, 0
            return
        self._unread_count += sent_count
        waited_ns = self._unread_count * max(self._state.interval_ns, _READER_TIMEOUT_NS)
        if waited_ns >= _ARRIVAL_TIMEOUT_S * 1e9:
            # Never raised: the probes may have recorded where the kernel dropped the packets.
            request_stop(
                f"no packet sent to {self._to} port {self.port} arrived for {_ARRIVAL_TIMEOUT_S} s"
            )

    def _report_fault(self, cause: str, fix: str) -> None:
        if not self._has_succeeded:
            raise LatprobeError(cause, fix)
        request_stop(cause)

    def _check_error(self) -> None:
        error, self._state.error = self._state.error, 0
        if error in (0, errno.EINTR):
            return
        fixes = {
            errno.EAGAIN: "the far end has stopped reading",
            errno.EPERM: "a firewall rule on this host refuses it",
            errno.EMSGSIZE: "choose a smaller --size",
        }
        fix = fixes.get(error, f"check the route with `ip route get {self._to}`")
        self._report_fault(f"cannot send to {self._to}: {os.strerror(error)}", fix)


@cache
def _clock_ns() -> int:
    return int(loops().traffic_clock_ns())


class Pinger(Sender):
    """Sends echo requests on a raw socket, each after the reply to the one before."""

    def __init__(
        self, source: socket.socket, to: Address, identifier: int, size: int, rate: float, cpu: int
    ) -> None:
        super().__init__(source, to, 0, 8 + size, rate, cpu)
        kind = 8 if to.version == 4 else 128
        checksum = 0xFFFF - ((kind << 8) + identifier) % 0xFFFF
        struct.pack_into("!BBHH", self._buffer, 0, kind, 0, checksum, identifier)
        self.ip_length = (20 if to.version == 4 else 40) + 8 + size
        self.unanswered = 0
        self._silence = 0
        # A tcpdump expression for these requests and their replies.
        self.expression = (
            f"icmp and icmp[4:2] == {identifier}"
            if to.version == 4
            else f"icmp6 and ip6[44:2] == {identifier}"
        )

    def await_answer(self) -> None:
        """Raises an error if the target stays silent; also resolves neighbours on the way."""
        while not self._has_succeeded:
            self.send(1)

    def send(self, count: int) -> Sent:
        answered = c_int64()
        with pinned(self._cpu):
            deadline = time.monotonic_ns() + _SLICE_NS
            done = loops().traffic_ping(
                ctypes.byref(self._state),
                count,
                deadline,
                _ECHO_PATIENCE_NS,
                ctypes.byref(answered),
            )
        self._has_succeeded |= answered.value > 0
        self._check_error()
        self.unanswered += done - answered.value
        self._silence = 0 if answered.value else self._silence + done
        if self._silence >= _MOST_UNANSWERED:
            self._report_fault(
                f"{self._to} does not answer pings",
                "check that it is up, that the router forwards, and that there is a route back",
            )
        return Sent(done)
