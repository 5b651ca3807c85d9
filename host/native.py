"""Finds latprobe's compiled parts and the system's shared libraries."""

import ctypes
import os
import re
from functools import cache
from pathlib import Path

from latprobe.host.errors import UnsupportedError, missing_package

BUILT = Path(__file__).parent / "built"

_PACKAGES = {
    "libbpf.so.1": "libbpf1",
    "libkmod.so.2": "libkmod2",
    "libpcap.so.0.8": "libpcap0.8",
    "libtracecmd.so.1": "libtracecmd1",
    "libtraceevent.so.1": "libtraceevent1",
    "libtracefs.so.1": "libtracefs1",
    "libxdp.so.1": "libxdp1",
    "libzstd.so.1": "libzstd1",
}


@cache
def system_library(soname: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(soname, use_errno=True)
    except OSError as error:
        # The loader names the library that is missing, which may be a dependency.
        missing = re.split(r":\s", str(error))[0]
        if missing in _PACKAGES:
            raise missing_package(missing, _PACKAGES[missing]) from None
        raise UnsupportedError(str(error), "install latprobe again") from None


def library(name: str) -> ctypes.CDLL:
    """The library that native.mk builds as lib<name>.so."""
    return system_library(str(BUILT / f"lib{name}.so"))


def libc() -> ctypes.CDLL:
    return system_library("libc.so.6")


def checked(result: int) -> int:
    """Turns C's "negative, and see errno" into an OSError."""
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result
