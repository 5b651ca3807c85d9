"""Requests to /dev/latprobe. The structures are those of abi.h."""

import ctypes
import errno
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

import numpy as np

from latprobe.host.errors import LatprobeError, UnsupportedError
from latprobe.host.interfaces import Interface
from latprobe.host.native import checked, libc
from latprobe.host.stop import get_stop_reason, request_stop
from latprobe.timeline.series import Array

GROUP_SIZE = 4

InterruptMode = Literal["INTx", "MSI", "MSI-X"]
_MODES: tuple[InterruptMode, ...] = ("INTx", "MSI", "MSI-X")

_SAMPLE = np.dtype(
    [("bracket", "u8"), ("reads", "u8", 2), ("flushed_loads", "u8", 2), ("warm_loads", "u8", 2)]
)

_AGAIN = "run it again once the interface has settled"
# Samples taken before one of these stay valid. After EIO they may be all ones, too.
_LINK_LOSS_ERRNOS = (errno.ENODEV, errno.EBUSY, errno.ENETDOWN, errno.EHOSTDOWN)
_REFUSALS = {
    errno.ENODEV: (LatprobeError, "{} was removed or lost its driver", _AGAIN),
    errno.EBUSY: (LatprobeError, "{} stayed locked, by a reset or a change of settings", _AGAIN),
    errno.EIO: (
        LatprobeError,
        "{} answered a read with all ones, so reading stopped and the run is discarded",
        "the device may have left the bus: see dmesg",
    ),
    errno.ENETDOWN: (UnsupportedError, "{} went down or lost its link", _AGAIN),
    errno.EHOSTDOWN: (
        UnsupportedError,
        "{} is suspended or cut off from the bus, and latprobe never wakes a device",
        "see dmesg, or keep it awake: echo on > /sys/class/net/{}/device/power/control",
    ),
    errno.ENXIO: (
        UnsupportedError,
        "the registers of {} are not reachable: memory decoding is off, or its BAR is not set up",
        "see `Control: Mem+` and the regions in lspci -vv",
    ),
    errno.EOPNOTSUPP: (
        UnsupportedError,
        "no register is known to be safe to read on {}, though some are on its driver's others",
        "docs/nics.md lists the devices that are covered",
    ),
    errno.EACCES: (LatprobeError, "the module refuses to read that register of {}", None),
    errno.EPERM: (UnsupportedError, "reading {} needs CAP_SYS_RAWIO", "run it as the host's root"),
}


class Bracket(IntEnum):
    """What one sample times."""

    SINGLE = 0
    GROUP = 1
    REPLAY = 2


class _Register(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint32) for name in ("bar", "offset", "width")]


class _Description(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_uint32) for name in ("ifindex", "interrupt_mode", "count")),
        ("registers", _Register * 4),
        ("names", ctypes.c_char * 24 * 4),
    ]


class _Request(ctypes.Structure):
    _fields_ = [
        ("samples", ctypes.c_uint64),
        *((name, ctypes.c_uint32) for name in ("ifindex", "pattern", "count", "gap_us")),
        ("registers", _Register * 2),
        *((name, ctypes.c_uint32) for name in ("done", "reserved")),
    ]


@dataclass(frozen=True)
class Register:
    name: str
    bar: int
    offset: int
    width: int


def encode_ioctl(number: int, argument_bytes: int) -> int:
    """Return _IOWR(0xb9, number, ...), as abi.h defines its requests."""
    return 3 << 30 | argument_bytes << 16 | 0xB9 << 8 | number


class Probe:
    """The open device node, aimed at one interface."""

    def __init__(self, descriptor: int, interface: Interface) -> None:
        self._descriptor = descriptor
        self._interface = interface
        self._has_samples = False

    def describe(self) -> tuple[InterruptMode, dict[str, Register]]:
        """The interrupt mode now, and the registers that the kernel allows, by name."""
        answer = _Description(ifindex=self._interface.index)
        while not self._ask(1, answer):
            pass
        registers = [
            Register(name.value.decode(), at.bar, at.offset, at.width)
            for name, at in zip(answer.names[: answer.count], answer.registers, strict=False)
        ]
        return _MODES[answer.interrupt_mode], {register.name: register for register in registers}

    def sample(
        self, bracket: Bracket, registers: list[Register], count: int, gap_us: int = 0
    ) -> Array:
        """`count` samples, or fewer on a stop: `struct latprobe_sample`, in counter ticks."""
        samples = np.zeros(count, _SAMPLE)
        request = _Request(ifindex=self._interface.index, pattern=bracket, gap_us=gap_us)
        for position, register in enumerate(registers):
            request.registers[position] = _Register(register.bar, register.offset, register.width)
        rest = samples
        while len(rest) and not get_stop_reason():
            request.samples, request.count, request.done = rest.ctypes.data, len(rest), 0
            try:
                self._ask(2, request)
            except LatprobeError as error:
                cause = error.__cause__
                is_link_lost = isinstance(cause, OSError) and cause.errno in _LINK_LOSS_ERRNOS
                if not is_link_lost or not (self._has_samples or request.done):
                    raise
                request_stop(error.cause)
            self._has_samples |= request.done > 0
            rest = rest[request.done :]
        return samples[: count - len(rest)]

    def _ask(self, number: int, argument: ctypes.Structure) -> bool:
        """False if a signal that was not fatal, such as Ctrl-Z, cut the request short."""
        # Not fcntl.ioctl, which on an error does not copy back how many samples were done.
        command = encode_ioctl(number, ctypes.sizeof(argument))
        try:
            checked(libc().ioctl(self._descriptor, ctypes.c_ulong(command), ctypes.byref(argument)))
        except InterruptedError:
            return False
        except OSError as error:
            if error.errno not in _REFUSALS:
                raise
            kind, cause, fix = _REFUSALS[error.errno]
            name = self._interface.name
            raise kind(cause.format(name), fix and fix.format(name)) from error
        return True
