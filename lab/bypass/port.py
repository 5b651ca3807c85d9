"""Opens and closes the C side's ports."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import starmap
from typing import Any

from latprobe.host.errors import UnsupportedError
from latprobe.host.native import library


@dataclass(frozen=True)
class Port:
    """A way to move raw frames."""

    pointer: ctypes.c_void_p
    mac: str
    mode: str
    offloaded: bool = False  # senders leave checksums to a NIC that is not there


class _Failure(ctypes.Structure):
    _fields_ = (("step", ctypes.c_char_p), ("error", ctypes.c_int))


def mac_bytes(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))


@contextmanager
def opened(opener: Callable[..., Any], *arguments: object) -> Iterator[ctypes.c_void_p]:
    """The port that `opener` makes from `arguments` and a `struct failure`."""
    failure = _Failure()
    opener.restype = ctypes.c_void_p  # type: ignore[attr-defined]
    made: list[int | None] = []
    try:
        # Ctrl-C during the call is raised at the next Python step, so none may come before the
        # port is noted. While one is left open, vfio-pci does not let go of the NIC.
        made.extend(starmap(opener, [(*arguments, ctypes.byref(failure))]))
        if not made[0]:
            raise UnsupportedError(f"cannot {failure.step.decode()}: {os.strerror(failure.error)}")
        yield ctypes.c_void_p(made[0])
    finally:
        if any(made):
            library("bypass").port_close(ctypes.c_void_p(made[0]))
