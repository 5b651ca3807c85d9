"""Hardware receive stamps for latprobe's own reader, with readings of the clock that made them."""

import ctypes
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from latprobe.host.guardian import undo
from latprobe.host.interfaces import Interface
from latprobe.host.netns import Namespace
from latprobe.lab.traffic import stamp_settings as settings
from latprobe.lab.traffic.readers import StampLog
from latprobe.lab.traffic.senders import loops
from latprobe.timeline.series import Array
from latprobe.timeline.wire import NoStampsError


class HardwareStamps:
    """`log` goes to the reader. Call `gather` before and after each burst of packets."""

    def __init__(self, clock_fd: int) -> None:
        self.log = StampLog()
        self._clock_fd = clock_fd
        self._reads = [np.empty((0, 2), np.int64)]
        self._readings: list[tuple[int, ...]] = []

    def gather(self) -> None:
        self._reads.append(self.log.take())
        reading = (ctypes.c_int64 * 3)()
        if loops().traffic_read_nic_clock(self._clock_fd, reading) == 0:
            self._readings.append(tuple(reading))

    def reads(self) -> Array:
        """For each read: when it was over, and its packet's stamp or 0."""
        return np.concatenate(self._reads)

    def clock_readings(self) -> Array:
        """Rows of the monotonic clock, the NIC's at that time, and how far apart they may be."""
        return np.array(self._readings, np.int64).reshape(-1, 3)


@contextmanager
def hardware_stamps(namespace: Namespace, interface: Interface) -> Iterator[HardwareStamps]:
    """Has the NIC stamp every packet until the block ends, or raises NoStampsError."""
    with ExitStack() as stack:
        with namespace.entered():
            handle = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        step = "ask {} about hardware stamps"
        try:
            clock = _clock_of(handle, interface)
            step = f"open {clock}, the clock of {{}}"
            clock_fd = os.open(clock, os.O_RDONLY)
            stack.callback(os.close, clock_fd)
            step = "read the stamping settings of {}, to put them back afterwards"
            found = settings.current(handle, interface.index)
            step = "turn on the hardware stamps of {}"
            _turn_on(handle, interface, found, stack)
        except OSError as error:
            raise NoStampsError(f"cannot {step.format(interface.name)}: {error.strerror}") from None
        yield HardwareStamps(clock_fd)


def _clock_of(handle: socket.socket, interface: Interface) -> Path:
    offer = settings.offer(handle, interface.index)
    if not offer.stamps_received:
        raise NoStampsError(f"{interface.name} offers no hardware receive stamps")
    if not offer.stamps_all:
        raise NoStampsError(f"{interface.name} can stamp only PTP's own packets")
    if offer.clock < 0:
        raise NoStampsError(f"{interface.name} has no PTP clock to convert its stamps from")
    return Path(f"/dev/ptp{offer.clock}")


def _turn_on(
    handle: socket.socket, interface: Interface, found: settings.Settings, stack: ExitStack
) -> None:
    if found.rx_filter == settings.FILTER_ALL:
        return
    if (found.tx_type, found.rx_filter) != (settings.TX_OFF, settings.FILTER_NONE):
        raise NoStampsError(
            f"another program, such as ptp4l, has set the stamping of {interface.name},"
            " and latprobe leaves that as it is"
        )
    fd, index = handle.fileno(), interface.index
    restorer = [sys.executable, "-I", "-S", settings.__file__, str(fd), str(index)]
    stack.enter_context(undo('exec "$@"', *restorer, holding=[fd]))
    settings.stamp_all(handle, index, found.flags)
