"""One boot of the real `latprobe vm`, in which tests and benchmarks run many commands.

    with Guest("6.12", exact=True, vm_args=["--append", "slub_debug=FZPU"]) as guest:
        guest.run("ip link | wc -l").stdout
        guest.report("mmio", "eth0")["reads"]
        guest.call(function, 1, 2)

Commands start in `guest.folder`, where host and guest see each other's writes; under pytest every
`tmp_path` is inside it. The host's other files are cached: the guest may not see a later change.

Every way of running takes `env` (added to the guest's; None unsets), `input`, `cwd`, and `timeout`
in seconds of the host's clock.
"""

import contextlib
import inspect
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
from multiprocessing import Pipe
from pathlib import Path

from tests.support.cli import LATPROBE, parsed

KERNELS = ("6.1", "6.12")
_AGENT = Path(__file__).with_name("guest_agent.py")
_BOOT_S = 900  # the first boot downloads the kernel
_KILL_S = 30
_TROUBLE = re.compile(r"WARNING:|\bBUG\b|Oops|general protection fault|detected stall|blocked for")


class Guest:
    def __init__(self, kernel, exact=False, vm_args=(), folder=None):
        self.kernel = kernel
        self.exact = exact
        self.folder = folder
        self.log = []  # the kernel's messages, up to the end of the last command
        self._vm_args = [*(["--exact"] if exact else []), *map(str, vm_args)]
        self._checked = 0
        self._vm = None

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self.folder = Path(self.folder or self._scratch)
            stack.callback(self._end)
            self._boot()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def run(self, command, **options):
        """Runs an argument list, or a string in `sh`. Returns a CompletedProcess with text."""
        argv = ["sh", "-c", command] if isinstance(command, str) else list(map(str, command))
        return self._request("execute", [argv], argv, **options)[0]

    def output(self, command, **options):
        """The stdout of a command that must succeed."""
        result = self.run(command, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def latprobe(self, *arguments, **options):
        """Like `run(["latprobe", ...])`, but with the slow imports already done."""
        words = list(map(str, arguments))
        return self._request("latprobe", [words], ["latprobe", *words], **options)[0]

    def report(self, command, *arguments, **options):
        """The JSON document of a latprobe command that must succeed."""
        return parsed(self.latprobe(command, "--json", *arguments, **options))

    def python(self, code, *arguments, **options):
        """Runs source text, or calls a function, in the guest. Returns a CompletedProcess.

        Only a function's own source travels, so it must import what it uses.
        """
        return self._python(code, arguments, options)[0]

    def call(self, function, *arguments, **options):
        """Like `python`, but the function must succeed, and its return value comes back."""
        result, value = self._python(function, arguments, options)
        assert result.returncode == 0, result.stderr
        return pickle.loads(value)

    def new_trouble(self):
        """The kernel's messages from the first warning, BUG or oops since the last call."""
        fresh, self._checked = self.log[self._checked :], len(self.log)
        first = next((i for i, line in enumerate(fresh) if _TROUBLE.search(line)), len(fresh))
        return "\n".join(fresh[first:])

    def _python(self, code, arguments, options):
        name = None if isinstance(code, str) else code.__name__
        source = textwrap.dedent(inspect.getsource(code) if name else code)
        job = [source, name, pickle.dumps(arguments)]
        return self._request("python", job, ["python", name or "-c"], **options)

    def _request(self, job, arguments, argv, env=None, input="", cwd=None, timeout=300):
        if self._vm is None:  # an earlier command crashed it
            self._boot()
        request = {"job": job, "arguments": arguments, "env": env or {}, "input": input.encode()}
        try:
            self._signal_qemu(signal.SIGCONT)
            self._send({**request, "cwd": str(cwd or self.folder)})
            late = not self._agent.poll(timeout)
            if late:
                self._send(None)
            code, stdout, stderr, value = self._receive(_KILL_S)
        except BaseException:
            self._end()
            raise
        stdout, stderr = stdout.decode(errors="replace"), stderr.decode(errors="replace")
        if late:
            raise subprocess.TimeoutExpired(argv, timeout, stdout, stderr)
        return subprocess.CompletedProcess(argv, code, stdout, stderr), value

    def _boot(self):
        pidfile = self._scratch / "qemu.pid"
        argv = [LATPROBE, "vm", "--kernel", self.kernel, *self._vm_args]
        argv += ["--qemu-arg=-pidfile", f"--qemu-arg={pidfile}", "--", sys.executable, _AGENT]
        self._agent, theirs = Pipe()
        # If this process is killed, a stopped guest would never notice the end of its input.
        with theirs:
            self._vm = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *argv],
                stdin=theirs,
                stdout=theirs,
                stderr=subprocess.PIPE,
                cwd=self.folder,
            )
        self._receive(_BOOT_S)

    def _end(self):
        """Ends the guest, and returns what `latprobe vm` had to say."""
        vm, self._vm = self._vm, None
        if vm is None:
            return ""
        vm.terminate()
        self._agent.close()
        return vm.communicate()[1].decode(errors="replace")

    def _send(self, message):
        with contextlib.suppress(ConnectionError):
            self._agent.send(message)

    def _receive(self, seconds):
        if not self._agent.poll(seconds):
            raise RuntimeError(f"the guest hangs\n{self._end()}")
        try:
            *reply, messages = self._agent.recv()
        except EOFError, OSError:
            raise RuntimeError(f"the guest died\n{self._end()}") from None
        self.log += messages
        self._signal_qemu(signal.SIGSTOP)
        return reply

    def _signal_qemu(self, number):
        """An idle exact guest spins through its timers, and its clock cannot see a stop."""
        if self.exact:
            os.kill(int((self._scratch / "qemu.pid").read_text()), number)
