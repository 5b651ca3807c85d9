"""latprobe's own receiver: a C loop in a pinned thread."""

import ctypes
import os
import select
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import numpy as np

from latprobe.lab.traffic.senders import loops
from latprobe.lab.traffic.sockets import set_timeout
from latprobe.lab.traffic.worker import StopFlag, worker
from latprobe.timeline.series import Array

Mode = Literal["blocking", "epoll", "poll"]

_MODES = {"blocking": 0, "epoll": 1, "poll": 2}
_BUFFER_BYTES = 1 << 20
_LOGGED_READS = 65536  # as in loops.c
_SO_TIMESTAMPING = 37
_RAW_HARDWARE_RX = 1 << 6 | 1 << 2


class StampLog:
    """Where the reader notes the end of each read, and the hardware stamp that came with it."""

    def __init__(self) -> None:
        self.memory = np.zeros(1 + 2 * _LOGGED_READS, np.int64)
        self._taken = 0

    def take(self) -> Array:
        """The rows since the last call."""
        start, self._taken = self._taken, int(self.memory[0])
        rows = np.arange(max(start, self._taken - _LOGGED_READS), self._taken) % _LOGGED_READS
        return self.memory[1:].reshape(-1, 2)[rows]


@contextmanager
def reading(
    sink: socket.socket, mode: Mode, cpu: int, shares_cpu: bool, log: StampLog | None = None
) -> Iterator[ctypes.c_int64]:
    """Reads `sink` until the block ends, and yields the running count of bytes read."""
    set_timeout(sink, socket.SO_RCVTIMEO, 100_000)
    if log:
        sink.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPING, _RAW_HARDWARE_RX)
    bytes_read = ctypes.c_int64()
    buffer = ctypes.create_string_buffer(_BUFFER_BYTES)
    number = _MODES[mode] + (mode == "poll" and shares_cpu)
    with select.epoll() as poller:
        if mode == "epoll":
            poller.register(sink, select.EPOLLIN)

        def loop(stop: StopFlag) -> None:
            count, rows = ctypes.byref(bytes_read), log.memory.ctypes.data if log else None
            # Whether a fair task runs as soon as it is woken depends on its recent past.
            with suppress(PermissionError):
                if mode != "poll":
                    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
            loops().traffic_read(
                sink.fileno(), poller.fileno(), number, buffer, len(buffer), count, rows, stop
            )

        with worker(loop, cpu):
            try:
                yield bytes_read
            finally:
                # This wakes the reader. For UDP it does so and then says "not connected".
                with suppress(OSError):
                    sink.shutdown(socket.SHUT_RD)
