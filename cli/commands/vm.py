"""`latprobe vm`: runs a command in the guest."""

import sys
from contextlib import ExitStack

import click

from latprobe.cli.progress import progress
from latprobe.cli.text import printable
from latprobe.host.errors import LatprobeError
lazy from latprobe.lab.guest.boot import Options, boot, shared_folder
lazy from latprobe.lab.guest.kernels import fetch_kernel
lazy from latprobe.module.build import build_module


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--kernel",
    "series",
    type=click.Choice(["6.1", "6.12"]),
    default="6.12",
    show_default=True,
    help="Which of Debian's kernels to boot.",
)
@click.option("--exact", is_flag=True, help="One CPU, on which an instruction takes exactly 1 ns.")
@click.option("--qemu-arg", multiple=True, metavar="ARG", help="One more argument for QEMU.")
@click.option(
    "--append", multiple=True, metavar="ARG", help="One more word for the kernel's command line."
)
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND...")
def command(
    series: str,
    exact: bool,
    qemu_arg: tuple[str, ...],
    append: tuple[str, ...],
    argv: tuple[str, ...],
) -> None:
    """Run COMMAND as root in a virtual router, where no real NIC is at risk.

    The guest sees this machine's files, but only its writes to the current folder last.
    COMMAND's input, output and exit code are passed on.
    """
    folder = shared_folder()
    with ExitStack() as stack:
        with progress() as doing:
            doing(f"Fetching Linux {series} (only the first time)")
            kernel = fetch_kernel(series)
            doing("Building the module")
            presets = {}
            try:
                presets["LATPROBE_MODULE"] = str(build_module(kernel.headers, kernel.release))
            except LatprobeError as error:  # COMMAND may not need the module
                warning = f"latprobe: booting without the module: {error.cause}"
                for line in [*warning.split("\n"), *([f"  fix: {error.fix}"] if error.fix else [])]:
                    print(printable(line), file=sys.stderr)
            doing(f"Booting Linux {kernel.release}")
            options = Options(exact, qemu_arg, append, presets)
            guest = stack.enter_context(boot(kernel, argv, folder, options))
        sys.exit(guest.finish())
