import subprocess
import sys

# Python runs such hooks around every fork, and drops what they raise.
INTERRUPTED_IN_A_HOOK = """
import os, signal
from latprobe.cli.main import main
once = [signal.SIGINT]
signal.signal(signal.SIGINT, signal.default_int_handler)
os.register_at_fork(after_in_parent=lambda: once and signal.raise_signal(once.pop()))
main()
"""


def test_ctrl_c_while_a_child_is_started_still_ends_the_run():
    argv = [sys.executable, "-c", INTERRUPTED_IN_A_HOOK, "tx", "-n", "1000", "--rate", "1"]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert result.stderr == "latprobe: interrupted by SIGINT before anything was measured\n"
