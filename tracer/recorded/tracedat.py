"""Reads a trace.dat, in a process of its own: libtracecmd crashes on some damaged files."""

import ctypes
import os
from collections.abc import Callable
from copy import replace
from pathlib import Path

from latprobe.host.errors import LatprobeError
from latprobe.host.forked import forked
from latprobe.host.native import library
from latprobe.tracer.recorded.tally import Tally, counting

MAGIC = b"\x17\x08\x44tracing"
_VERSIONS = range(8)


def read_tracedat(path: Path, meanwhile: Callable[[], object]) -> Tally:
    """Calls `meanwhile` while the other process works."""
    _check_version(path)
    with path.open("rb") as file:
        tally = forked(lambda: _read(file.fileno()), meanwhile)
    if tally is None:
        raise _damaged()
    return tally


def _check_version(path: Path) -> None:
    with path.open("rb") as file:
        version = file.read(len(MAGIC) + 8).removeprefix(MAGIC).partition(b"\0")[0]
    if version.isdigit() and int(version) not in _VERSIONS:
        raise LatprobeError(
            f"it is a trace.dat of version {int(version)}, newer than version {_VERSIONS[-1]}",
            f"with a newer trace-cmd: trace-cmd convert --file-version {_VERSIONS[-1]} -i FILE",
        )


def _damaged() -> LatprobeError:
    return LatprobeError(
        "it is a trace.dat that is truncated or damaged",
        "copy it again as a binary file, once trace-cmd has finished writing it",
    )


def _read(descriptor: int) -> Tally:
    os.dup2(descriptor, 0)  # where tracedat.c looks for it
    reader = library("tracedat")
    reader.tracedat_open.restype = ctypes.c_void_p
    reader.tracedat_read.restype = reader.tracedat_uname.restype = ctypes.c_char_p
    opened = ctypes.c_void_p(reader.tracedat_open())
    if not opened:
        raise _damaged()
    uname = (reader.tracedat_uname(opened) or b"").decode(errors="replace").split()
    with counting(reader) as tally:
        refusal = reader.tracedat_read(tally.handle, opened)
        if refusal == b"damage":
            raise _damaged()
        tally.check(refusal)
        return replace(tally.finish(), kernel=uname[2] if len(uname) > 2 else None)
