import os
import select
import signal
import subprocess
import sys
import time

import pytest

from latprobe.host.descriptors import open_process
from latprobe.host.errors import UnsupportedError
from latprobe.host.forked import forked

SLEEPER = """
import os, time
from latprobe.host.forked import forked
out = os.dup(1)
forked(lambda: (os.write(out, b"%d\\n" % os.getpid()), time.sleep(60)), int)
"""


def test_the_answer_comes_from_another_process_that_prints_nothing(capfd):
    def work():
        os.write(1, b"out")
        os.write(2, b"err")
        return os.getppid(), bytes(1 << 20)

    waited = []
    assert forked(work, lambda: waited.append(True)) == (os.getpid(), bytes(1 << 20))
    assert waited == [True]
    assert capfd.readouterr() == ("", "")


def test_an_error_keeps_its_kind_and_fix():
    def work():
        raise UnsupportedError("cause", "fix")

    with pytest.raises(UnsupportedError) as error:
        forked(work, int)
    assert (error.value.cause, error.value.fix) == ("cause", "fix")


def test_a_crash_gives_none():
    assert forked(lambda: os.kill(os.getpid(), signal.SIGKILL), int) is None


def test_ctrl_c_does_not_wait_for_the_work():
    def interrupt():
        raise KeyboardInterrupt

    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        forked(lambda: time.sleep(120), interrupt)
    assert time.monotonic() - began < 120


def test_the_copy_dies_with_its_parent():
    with (
        subprocess.Popen([sys.executable, "-c", SLEEPER], stdout=subprocess.PIPE) as parent,
        os.fdopen(open_process(int(parent.stdout.readline()))) as copy,
    ):
        parent.kill()
        assert select.select([copy], [], [], 30)[0]
