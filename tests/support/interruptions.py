"""Ends latprobe commands by a signal, and sees what they leave.

`interrupt` runs in a process of its own: in the guest, where the whole machine is compared, or
through `interrupt_privately`, in namespaces that keep other people's work out of the comparison.
"""

import contextlib
import ctypes
import importlib
import os
import pickle
import pkgutil
import select
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from latprobe.host.descriptors import open_process
from tests.support import snapshot

PORT, FAR = "port0", "far"  # in the private namespace: an interface, and what lies beyond it

_PATIENCE_S = 120  # an emulated CPU can take half a minute to start and end function_graph
_MOST_TRIES = 5
_PR_SET_CHILD_SUBREAPER = 36
_PRIVATE_MACHINE = f"""
mount -t tmpfs none /run; mount -t tmpfs none /dev/shm
ip link set lo up; ip netns add {FAR}
ip link add {PORT} up type veth peer far0 netns {FAR}
ip address add 198.18.9.1/24 dev {PORT}
ip -n {FAR} address add 198.18.9.2/24 dev far0; ip -n {FAR} link set far0 up
until ip link show {PORT} | grep -q 'state UP'; do sleep 0.01; done
exec "$@"
"""


@dataclass(frozen=True)
class Interruption:
    arguments: tuple[str, ...]
    signal: int = signal.SIGKILL
    once: tuple[str, str] | None = None  # wait for a new line with that text in a snapshot's part
    delay_s: float = 0  # and then this long
    share: float | None = None  # or else: this share of the time that a whole run takes


@dataclass(frozen=True)
class Outcome:
    interruption: Interruption
    was_running: bool
    exit_code: int
    output: str
    left: dict | None
    clean_after_s: float  # from the signal to the start of the first snapshot that was as before


def interrupt(interruptions, shared=False):
    """`shared`: others use this kernel, so only the BPF objects that the command held count."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    _import_commands()
    whole_run_s, outcomes = {}, []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["TMPDIR"] = tempfile.tempdir = folder
        parts = [name for name in snapshot.PARTS if not (shared and name == "tracing")]
        before = snapshot.snapshot(parts)
        for plan in interruptions:
            delay_s = plan.delay_s
            if plan.share is not None:
                if plan.arguments not in whole_run_s:
                    whole_run_s[plan.arguments] = _time_whole_run(plan.arguments)
                delay_s = plan.share * whole_run_s[plan.arguments]
            # A run may be quicker than planned, or its change too brief to be noticed.
            for halvings in range(_MOST_TRIES if plan.share or plan.once else 1):
                outcome = _interrupt_one(plan, delay_s / 2**halvings, before, shared)
                if outcome.was_running or outcome.exit_code or outcome.left:
                    break
            outcomes.append(outcome)
            if outcome.left:
                _end_descendants()
                before = snapshot.snapshot(parts)
    return outcomes


def interrupt_privately(interruptions):
    serve = "from tests.support.interruptions import _serve; _serve()"
    private = ["unshare", "--mount", "--net", "sh", "-ec", _PRIVATE_MACHINE, "sh"]
    answer = subprocess.run(
        [*private, sys.executable, "-c", serve],
        input=pickle.dumps(interruptions),
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        check=True,
    )
    return pickle.loads(answer.stdout)


def _serve():
    pickle.dump(interrupt(pickle.load(sys.stdin.buffer), shared=True), sys.stdout.buffer)


def _import_commands():
    """Commands are forked with their imports done, so that signals land in their real work."""
    package = importlib.import_module("latprobe.measure")
    names = [f"measure.{module.name}" for module in pkgutil.iter_modules(package.__path__)]
    for name in (*names, "cli.main", "lab.rtt.compare"):
        importlib.import_module(f"latprobe.{name}")


def _start(arguments, output):
    if pid := os.fork():
        return pid
    code = 1
    try:
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
        sys.argv = ["latprobe", *arguments]
        sys.modules["latprobe.cli.main"].main()
    except SystemExit as stop:
        code = stop.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def _time_whole_run(arguments):
    with tempfile.TemporaryFile() as output:
        began = time.monotonic()
        _, status = os.waitpid(_start(arguments, output), 0)
        output.seek(0)
        assert status == 0, (arguments, output.read())
        return time.monotonic() - began


def _interrupt_one(plan, delay_s, before, shared):
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        pid = _start(plan.arguments, output)
        with os.fdopen(open_process(pid)) as process:

            def ends_within(seconds):
                return bool(select.select([process], [], [], seconds)[0])

            while plan.once and not _shows(*plan.once, before, shared) and not ends_within(0.01):
                pass
            was_running = not ends_within(delay_s)
            own_bpf = snapshot.bpf_held_by(snapshot.descendants()) if shared else None
            # A terminal sends Ctrl-C to the whole group; nothing sends SIGKILL so kindly.
            is_ctrl_c = plan.signal == signal.SIGINT and was_running
            (os.killpg if is_ctrl_c else os.kill)(pid, plan.signal)
            signalled = time.monotonic()
            assert ends_within(_PATIENCE_S), f"{plan} does not end"
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        left, after_s = _await_clean(before, own_bpf, signalled)
        output.seek(0)
        return Outcome(plan, was_running, code, output.read(), left, after_s)


def _shows(part, text, before, shared):
    if shared and part == "bpf":
        lines = snapshot.bpf_held_by(snapshot.descendants())
    else:
        lines = snapshot.PARTS[part]() - before[part]
    return any(text in line for line in lines)


def _await_clean(before, own_bpf, signalled):
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        _reap()
        now = time.monotonic()
        left = snapshot.first_difference(before, own_bpf)
        if not left or now > deadline:
            return left, now - signalled
        time.sleep(0.02)


def _reap():
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _end_descendants():
    while pids := snapshot.descendants():
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)
        _reap()
