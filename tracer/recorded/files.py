"""Tells what kind of file it is given, by content, and reads it.

Imports take most of the time for a small file, so each kind loads only what it needs.
"""

import importlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO
lazy import shutil
lazy import tempfile

from latprobe.host.errors import LatprobeError
from latprobe.tracer.recorded import tracedat
from latprobe.tracer.recorded.tally import Tally
from latprobe.tracer.recorded.text import chunks_of, read_text
lazy from latprobe.timeline.run import Run
lazy from latprobe.timeline.saved import load
lazy from latprobe.tracer.recorded.perfdata import read_perfdata
lazy from latprobe.tracer.recorded.summary import summarised

_SAVED_RUN = b"PAR1"
_PERF_DATA = (b"PERFILE2", b"2ELIFREP", b"PERFFILE")
_HEAD_BYTES = 4096
_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html)", re.IGNORECASE)
_MIN_UNTIMED_RECORD_FRACTION = 0.25
_KINDS = "a saved run, a trace.dat, a perf.data, or a trace as text"

# How a file that is none of those begins, what it is, and what to do.
_WRONG_KINDS: dict[bytes | tuple[bytes, ...], tuple[str, str]] = {
    b"\x1f\x8b": ("compressed with gzip", "zcat FILE | latprobe report -"),
    b"\xfd7zXZ": ("compressed with xz", "xzcat FILE | latprobe report -"),
    b"\x28\xb5\x2f\xfd": ("compressed with zstd", "zstdcat FILE | latprobe report -"),
    b"PK\x03\x04": ("a zip archive", "unpack it, and name the trace inside"),
    (b"\xff\xfe", b"\xfe\xff"): ("UTF-16 text", "iconv -f UTF-16 FILE | latprobe report -"),
    (b"\xd4\xc3\xb2\xa1", b"\x4d\x3c\xb2\xa1", b"\n\r\r\n"): (
        "a packet capture, which holds nothing of the kernel's path",
        "`latprobe record --print` shows how to record a trace",
    ),
    (b'{\n "schema"', b'{"schema"'): (
        "latprobe's JSON, not a saved run",
        "save the run with -o FILE",
    ),
}


def read_file(file: IO[bytes], name: str, needed_next: Sequence[str] = ()) -> Run:
    """The run that `file` holds or amounts to. Errors call it `name`.

    The modules `needed_next` may be imported while another process reads.
    """
    head = file.read(_HEAD_BYTES)
    if head.startswith(_SAVED_RUN):
        with _on_disk(file, head) as path:
            return load(path, name)
    try:
        kind, tally = _read_trace(file, head, [f"{__package__}.summary", *needed_next])
    except LatprobeError as error:
        raise type(error)(f"cannot read {name}: {error.cause}", error.fix) from None
    return summarised(tally, kind)


def _read_trace(file: IO[bytes], head: bytes, modules: Sequence[str]) -> tuple[str, Tally]:
    if head.startswith(tracedat.MAGIC):
        with _on_disk(file, head) as path:
            tally = tracedat.read_tracedat(path, lambda: [*map(importlib.import_module, modules)])
            return "trace.dat", tally
    if head.startswith(_PERF_DATA):
        with _on_disk(file, head) as path:
            return "perf.data", read_perfdata(path)
    _require_text(head)
    tally = read_text(chain([head], chunks_of(file)))
    if tally.events and (b"# tracer: " in head or not _is_source_code(tally)):
        return "text", tally
    if b"# tracer: " in head:
        raise LatprobeError(
            "it has a trace's header, but no events",
            "`latprobe record --print` shows how to record some",
        )
    raise LatprobeError(
        "no line of it is a call from function_graph or a trace event",
        f"name {_KINDS}; for lspci's output, use `latprobe topo --from FILE`",
    )


def _is_source_code(tally: Tally) -> bool:
    """`a || b();` parses as a call with no duration, but few lines of a program look like that."""
    return (
        set(tally.events) <= {"function_graph", "print"}
        and all(function.total_ns is None for function in tally.functions())
        and tally.events.total() < _MIN_UNTIMED_RECORD_FRACTION * tally.totals.lines
    )


def _require_text(head: bytes) -> None:
    if not head:
        raise LatprobeError("it is empty", f"name {_KINDS}")
    for magic, (kind, fix) in _WRONG_KINDS.items():
        if head.startswith(magic):
            raise LatprobeError(f"it is {kind}", fix)
    if _HTML.match(head):
        raise LatprobeError(
            "it is an HTML page",
            "open it in a browser; for `report`, save a run with -o FILE or a trace as plain text",
        )
    if b"\0" in head:
        raise LatprobeError(
            "it has NUL bytes, so it is not text, and no known binary format", f"name {_KINDS}"
        )


@contextmanager
def _on_disk(file: IO[bytes], head: bytes) -> Iterator[Path]:
    """The readers of binary formats seek, so what comes through a pipe is copied first."""
    if (
        file.fileno() != 0
        and Path(file.name).is_file()
        and not Path(file.name).is_relative_to("/dev")
    ):
        yield Path(file.name)
        return
    with tempfile.TemporaryFile() as copy:
        copy.write(head)
        shutil.copyfileobj(file, copy)
        copy.flush()
        yield Path(f"/proc/{os.getpid()}/fd/{copy.fileno()}")
