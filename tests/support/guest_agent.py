"""Runs in the guest for guest.py: takes pickled requests on stdin, and forks for each."""

import contextlib
import gc
import os
import pickle
import select
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from latprobe.host.descriptors import open_memory, open_process

PRELOADED = "click json msgspec numpy rich.console rich.live rich.table subprocess".split()  # noqa: SIM905


def execute(argv):
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvp(argv[0], argv)


def latprobe(arguments):
    from latprobe.cli.main import main

    sys.argv = ["latprobe", *arguments]
    main()


def python(source, name, arguments):
    scope = {"__name__": "__main__"}
    Path("/run/guest-test.py").write_text(source)  # for the lines of a traceback
    exec(compile(source, "/run/guest-test.py", "exec"), scope)
    return scope[name](*pickle.loads(arguments)) if name else None


def child(request, files, value, imports):
    """Ends as the interpreter would, but without its slow teardown."""
    code = 1
    try:
        os.setsid()
        for fd, file in enumerate(files):
            os.dup2(file.fileno(), fd)
        os.chdir(request["cwd"])
        for name, setting in request["env"].items():
            os.environ.pop(name, None)
            if setting is not None:
                os.environ[name] = str(setting)
        value.write(pickle.dumps(globals()[request["job"]](*request["arguments"])))
        code = 0
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            code = stop.code or 0
        else:
            print(stop.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stderr.flush()
            sys.stdout.flush()
        if request["job"] == "latprobe":
            imports.write(" ".join(sys.modules).encode())
        os._exit(code)


def contents(file):
    file.seek(0)
    return file.read()


def kernel_log(kmsg):
    """The kernel's messages since the last call."""
    lines = []
    while True:
        try:
            lines.append(os.read(kmsg, 8192).decode().split(";", 1)[1].split("\n")[0])
        except BrokenPipeError:  # the oldest were overwritten
            continue
        except BlockingIOError:
            return lines


def preload(names):
    gc.disable()
    for name in names:
        if name not in sys.modules:
            with contextlib.suppress(ImportError):
                __import__(name)
    gc.freeze()
    gc.enable()


def serve(request, requests, wanted):
    """`wanted` holds what latprobe imported last time: it pays for each import twice at most."""
    if request["job"] == "latprobe":
        preload(wanted)
    with contextlib.ExitStack() as stack:
        stdin, stdout, stderr, value, imports = (
            stack.enter_context(os.fdopen(open_memory("stream"), "r+b", 0)) for _ in range(5)
        )
        stdin.write(request["input"])
        stdin.seek(0)
        pid = os.fork()
        if pid == 0:
            child(request, (stdin, stdout, stderr), value, imports)
        ended = open_process(pid)
        stack.callback(os.close, ended)
        # The host sends something in mid-request only when its time has run out.
        if ended not in select.select([ended, requests], [], [])[0]:
            os.kill(pid, signal.SIGKILL)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        wanted[:] = contents(imports).decode().split() or wanted
        return code, contents(stdout), contents(stderr), contents(value)


def main():
    requests, replies = Connection(os.dup(0)), Connection(os.dup(1))
    kmsg = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.path[0] = str(Path(__file__).parents[2])
    preload(PRELOADED)
    reply, wanted = (), []
    with contextlib.suppress(EOFError):
        while True:
            replies.send((*reply, kernel_log(kmsg)))
            while (request := requests.recv()) is None:
                pass
            reply = serve(request, requests, wanted)


if __name__ == "__main__":
    main()
