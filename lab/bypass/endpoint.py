"""One IPv4 address on a port: it asks, as a transport for the timing loop, and it answers."""

import ctypes
import socket
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

import numpy as np

from latprobe.host.errors import LatprobeError
from latprobe.host.native import library
from latprobe.lab.bypass.port import Port, mac_bytes
from latprobe.lab.bypass.turnaround import TURN, turnaround
from latprobe.lab.traffic.worker import worker
from latprobe.timeline.stages import Drop, Packets, Timeline

_ARP_WAIT_NS = 3_000_000_000
DROP_REASONS = (
    *("short", "oversized", "bad checksum", "malformed", "fragment", "not for us"),
    *("receive ring full", "send ring full"),
)


class _Address(ctypes.Structure):
    _fields_ = (("mac", ctypes.c_uint8 * 6), ("port", ctypes.c_uint16), ("ip", ctypes.c_uint8 * 4))


class _Endpoint(ctypes.Structure):
    _fields_ = (
        ("transport", ctypes.c_void_p * 2),
        ("port", ctypes.c_void_p),
        ("self", _Address),
        ("peer", _Address),
        ("pings", ctypes.c_bool),
        ("offloaded", ctypes.c_bool),
        ("sequence", ctypes.c_uint16),
        ("answered", ctypes.c_uint64),
        ("drops", ctypes.c_uint64 * len(DROP_REASONS)),
    )


def _address(mac: str, ip: str, port: int) -> _Address:
    return _Address(tuple(mac_bytes(mac)), socket.htons(port), tuple(socket.inet_aton(ip)))


class Endpoint:
    """`number` is its UDP port, and the identifier of its pings."""

    def __init__(self, name: str, port: Port, ip: str, number: int) -> None:
        self.name = name
        self.mode = port.mode
        self._number = number
        self._native = library("bypass")
        self._state = _Endpoint(
            port=port.pointer, self=_address(port.mac, ip, number), offloaded=port.offloaded
        )
        self._pointer = ctypes.byref(self._state)
        self._turns = np.zeros(0, TURN)

    def transport_to(self, ip: str, port: int | None, mac: str | None, cpu: int) -> ctypes.c_void_p:
        """With no `port` it pings, and with no `mac` it asks by ARP."""
        self._state.pings = port is None
        self._state.peer = _address(mac or "", ip, port or self._number)
        if mac is None:
            resolve, wait = self._native.endpoint_resolve, ctypes.c_int64(_ARP_WAIT_NS)
            resolve.restype = ctypes.c_bool
            with worker(lambda stop: resolve(self._pointer, wait, stop), cpu) as found:
                if not found.result():
                    raise LatprobeError(f"{ip} does not answer ARP", "check the cable and address")
        self._native.endpoint_transport.restype = ctypes.c_void_p
        return ctypes.c_void_p(self._native.endpoint_transport(self._pointer))

    @contextmanager
    def serving(self, cpu: int, kept: int, yields: bool) -> Iterator[Future[None]]:
        """Answers ARP, ping and UDP, and keeps the stamps of the last `kept` answers."""
        self._state.drops[:] = [0] * len(DROP_REASONS)
        turns = self._turns = np.ones(kept, TURN)  # zeros would fault in on the packet path
        arguments = self._pointer, ctypes.c_void_p(turns.ctypes.data), ctypes.c_int64(kept), yields
        with worker(lambda stop: self._native.endpoint_serve(*arguments, stop), cpu) as loop:
            yield loop

    @property
    def answered(self) -> int:
        return int(self._state.answered)

    def drops(self) -> list[Drop]:
        self._native.endpoint_count_missed(self._pointer)
        counts = zip(DROP_REASONS, self._state.drops, strict=True)
        return [Drop(self.name, reason, count) for reason, count in counts if count]

    def timeline(self) -> Timeline:
        """How the answers were made, once `serving` has ended."""
        drops, answered = self.drops(), self.answered
        dropped = sum(drop.count for drop in drops)
        packets = Packets(answered + dropped, answered, 0, 0, dropped, drops)
        in_order = np.roll(self._turns[:answered], -answered)
        return turnaround(self.name, in_order, packets)
