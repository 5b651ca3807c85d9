"""The `latprobe` program: finds the command, and turns errors into a message and an exit code."""

import atexit
import gc
import importlib
import os
import pkgutil
import signal
import sys
import threading

import click

from latprobe.cli import commands
from latprobe.cli.streams import protect_standard_streams
from latprobe.cli.text import printable
from latprobe.host.errors import LatprobeError

_PAST_THE_HOOK_S = 0.05


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        found: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return found


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="latprobe")
def latprobe() -> None:
    """Show where a packet's nanoseconds go, from the PCIe link to the program."""


def main() -> None:
    # numpy's idle worker threads would spin on the CPUs that are being measured.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(gc.freeze)  # or the exit spends a tenth of a short command collecting modules
    protect_standard_streams()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = _repeat_a_lost_interrupt
    try:
        latprobe(prog_name="latprobe")
    except LatprobeError as error:
        _complain(error)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        _complain(LatprobeError(cause or str(error)))


def _repeat_a_lost_interrupt(lost: sys.UnraisableHookArgs) -> None:
    """Python drops a Ctrl-C that strikes in a finalizer, or in the hooks around a fork."""
    if lost.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(lost)
        return
    again = threading.Timer(_PAST_THE_HOOK_S, os.kill, (os.getpid(), signal.SIGTERM))
    again.daemon = True
    again.start()


def _complain(error: LatprobeError) -> None:
    lines = f"latprobe: {error.cause}" + (f"\n  fix: {error.fix}" if error.fix else "")
    click.echo("\n".join(printable(line) for line in lines.split("\n")), err=True)
    sys.exit(error.exit_code)
