"""Runs C that may crash in a copy of this process, which starts far sooner than a new Python."""

import faulthandler
import os
import pickle
import signal
from collections.abc import Callable
from typing import NoReturn

from latprobe.host.errors import LatprobeError
from latprobe.host.native import libc

_PR_SET_PDEATHSIG = 1


def forked[Result](work: Callable[[], Result], meanwhile: Callable[[], object]) -> Result | None:
    """What `work` returns, or None if it crashes. Its LatprobeError is raised here.

    The copy prints nothing and never outlives this process, which calls `meanwhile` as it waits.
    """
    parent = os.getpid()
    read_end, write_end = os.pipe()
    if (child := os.fork()) == 0:
        _answer(work, parent, write_end)
    try:
        os.close(write_end)
        with os.fdopen(read_end, "rb") as answers:
            meanwhile()
            answer: Result | LatprobeError = pickle.load(answers)
    except EOFError, pickle.UnpicklingError:
        return None
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    if isinstance(answer, LatprobeError):
        raise answer
    return answer


def _answer(work: Callable[[], object], parent: int, write_end: int) -> NoReturn:
    try:
        libc().prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == parent:
            faulthandler.disable()
            nowhere = os.open(os.devnull, os.O_WRONLY)
            for stream in (1, 2):
                os.dup2(nowhere, stream)
            with os.fdopen(write_end, "wb") as answers:
                try:
                    pickle.dump(work(), answers)
                except LatprobeError as error:
                    pickle.dump(error, answers)
    finally:
        os._exit(0)  # the clean-up that the copy inherited is the parent's to do
