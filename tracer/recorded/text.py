"""Reads a trace that is text: function_graph's, or events from tracefs, trace-cmd or perf."""

import ctypes
import re
from collections.abc import Iterable, Iterator
from typing import IO

from latprobe.host.native import library
from latprobe.tracer.recorded.tally import Tally, counting

_CHUNK_BYTES = 1 << 18
_MAX_LINE_BYTES = 65536  # text.c has it too


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK_BYTES), b"")


def read_text(chunks: Iterable[bytes], separate_calls: bool = False) -> Tally:
    """With `separate_calls`, the tree has a node for each call, not for each path of calls."""
    reader = library("tracetext")
    reader.text_read.restype = ctypes.c_char_p
    with counting(reader, separate_calls) as tally:
        for lines in _whole_lines(chunks):
            tally.check(reader.text_read(tally.handle, lines, ctypes.c_size_t(len(lines))))
        return tally.finish()


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    is_in_long_line = False
    for chunk in chunks:
        text = rest + chunk
        if is_in_long_line:
            if not (line_end := re.search(rb"\r\n?|\n", text)):
                continue
            text, is_in_long_line = text[line_end.end() :], False
        end = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
        yield _with_newlines(text[:end])
        rest = text[end:]
        if len(rest) > _MAX_LINE_BYTES:
            yield rest  # the reader counts it as skipped; the remainder is discarded unbuffered
            rest, is_in_long_line = b"", True
    yield _with_newlines(rest)


def _with_newlines(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
