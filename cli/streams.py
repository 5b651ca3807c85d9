"""Keeps a closed or disconnected standard stream from failing a command, and stdin intact."""

import errno
import io
import os
import sys
from collections.abc import Buffer
from pathlib import Path
from typing import TextIO

from latprobe.host.errors import UsageError

_STDERR_FD = 2


class _OutputFile(io.FileIO):
    """Discards what is written once the pipe or terminal has no reader."""

    _has_failed = False

    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            is_disconnected = error.errno == errno.EPIPE or (
                error.errno == errno.EIO and not self.seekable()
            )
            # An error on stderr has no stream to be reported on.
            if not is_disconnected and self.fileno() != _STDERR_FD and not self._has_failed:
                self._has_failed = True  # or the flush at exit would raise it again
                raise
            return memoryview(data).nbytes


def protect_standard_streams() -> None:
    """Replace sys.stdout and sys.stderr. sys.stdin stays None if descriptor 0 was closed."""
    # Otherwise the next file to be opened would get a standard stream's descriptor.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STDERR_FD:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = _open_output(1, sys.stdout)
    sys.stderr = _open_output(_STDERR_FD, sys.stderr)


def reject_standard_input(output_path: Path) -> None:
    """Raise if `output_path` is the regular file that descriptor 0 reads."""
    if output_path.is_file() and os.path.samestat(output_path.stat(), os.fstat(0)):
        raise UsageError(
            f"{output_path} is also standard input and would be overwritten", "name another file"
        )


def _open_output(descriptor: int, original: TextIO | None) -> TextIO:
    return io.TextIOWrapper(
        io.BufferedWriter(_OutputFile(descriptor, "w", closefd=False)),
        encoding=original.encoding if original else None,
        errors=original.errors if original else "backslashreplace",
        line_buffering=True,
    )
