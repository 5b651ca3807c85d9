"""Undoes a change to the machine, even if latprobe is killed.

Each undo is a shell in a session of its own, waiting for the end of a pipe that latprobe holds.
Leaving the block and dying both close the pipe, so there is one way out and every run tests it.
A later guardian holds the earlier ones' pipes too, which makes them act in reverse order.
"""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from latprobe.host.errors import LatprobeError

_open_pipes: list[int] = []


@contextmanager
def undo(script: str, *arguments: str | Path, holding: Sequence[int] = ()) -> Iterator[None]:
    """Runs the shell `script`, with `arguments` as $1 and on, when the block or latprobe ends.

    Enter it before making the change, so the script must be harmless if the change never came.
    The descriptors in `holding`, such as a lock, stay open until the script has run.
    """
    read_end, write_end = os.pipe()
    guardian = subprocess.Popen(
        ["/bin/sh", "-c", f"trap '' HUP INT PIPE TERM; read _\n{script}", "latprobe-undo"]
        + [str(argument) for argument in arguments],
        stdin=read_end,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        pass_fds=[*_open_pipes, *holding],
        start_new_session=True,
        cwd="/",
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
        errors="replace",
    )
    os.close(read_end)
    _open_pipes.append(write_end)
    try:
        yield
    finally:
        _open_pipes.remove(write_end)
        os.write(write_end, b"\n")
        os.close(write_end)
        _, complaint = guardian.communicate()
        if guardian.returncode != 0:
            raise LatprobeError(f"could not put the machine back as it was: {complaint.strip()}")
