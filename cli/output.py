"""The options that say where a run goes, and the code that sends it there."""

import functools
import importlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from latprobe.cli.options import combined
from latprobe.cli.signals import handle_stop_signals, is_signal_reason
from latprobe.cli.streams import reject_standard_input
from latprobe.host.errors import LatprobeError, UsageError
from latprobe.host.stop import StopScope, open_stop_scope
lazy from latprobe.cli.views.terminal import print_run
lazy from latprobe.host.files import check_destination
lazy from latprobe.timeline.document import SCHEMA, document
lazy from latprobe.timeline.run import Run
lazy from latprobe.timeline.saved import save

# Each option's module, which has `save(run, path)`, and its help.
_FORMATS = {
    "output": ("latprobe.timeline.saved", "Save the run, for `report` and `diff`."),
    "csv": ("latprobe.cli.views.csv", "Write a row for each packet or sample."),
    "html": ("latprobe.cli.views.html.page", "Write a self-contained page of charts."),
    "perfetto": ("latprobe.cli.views.perfetto", "Write the packets as a Perfetto trace."),
}
_FAULT_FIX = "check the link and the firewall, then run it again"
_STDOUT = Path("/dev/stdout")

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def shows_run(measure: Callable[..., Run]) -> Callable[..., Any]:
    """Gives a command that returns a Run its output options, and acts on them."""

    @functools.wraps(measure)
    def command(as_json: bool, hist: bool, tree: bool, **arguments: Any) -> None:
        context = click.get_current_context()
        named = {form: arguments.pop(f"{form}_to") for form in _FORMATS}
        files = {form: _destination(name) for form, name in named.items() if name is not None}
        other_files = _other_files(context, arguments)
        if "-" in other_files and sys.stdin is None:
            raise UsageError("standard input is closed", "name a file instead of -")
        if files:
            _check(files, as_json, other_files)
        with open_stop_scope() as scope, handle_stop_signals(scope):
            run = _measure_until_stopped(functools.partial(measure, **arguments), scope)
            # Files come first, so that an error on stdout cannot lose them.
            failure = _write(run, files, is_only_copy=context.info_name != "report")
            try:
                if _STDOUT not in files.values():
                    _print(run, as_json, hist, tree)
            finally:
                if failure:
                    raise failure
        if scope.reason and not is_signal_reason(scope.reason):
            raise LatprobeError(
                f"the run ended early: {scope.reason}",
                _FAULT_FIX,
            )
        context.exit(int(bool(run.command_status) and context.info_name != "report"))

    return combined(
        json_option,
        click.option("--hist", is_flag=True, help="Show the histograms."),
        click.option("--tree", is_flag=True, help="Show the call tree."),
        *(
            click.option(
                *(["-o"] if form == "output" else []),
                f"--{form}",
                f"{form}_to",
                type=click.Path(readable=False, allow_dash=True),
                metavar="FILE",
                help=help,
            )
            for form, (_, help) in _FORMATS.items()
        ),
    )(command)


def printing_module() -> str:
    """What the running `shows_run` command will import to print its run."""
    as_json = click.get_current_context().params["as_json"]
    return "latprobe.timeline.document" if as_json else "latprobe.cli.views.terminal"


def print_json(command: str, keys: dict[str, Any]) -> None:
    """The document of a command whose result is not a Run."""
    click.echo(json.dumps({"schema": SCHEMA, "command": command} | keys, indent=1))


def _measure_until_stopped(measure: Callable[[], Run], scope: StopScope) -> Run:
    """Return the run, marked partial if a stop was requested."""
    try:
        run = measure()
    except KeyboardInterrupt:
        if scope.is_polled or not scope.reason:
            raise
        raise LatprobeError(f"{scope.reason} before anything was measured") from None
    except LatprobeError as error:
        if not scope.reason:
            raise
        fix = None if is_signal_reason(scope.reason) else error.fix or _FAULT_FIX
        raise LatprobeError(f"{scope.reason}; there is no result: {error.cause}", fix) from None
    if scope.reason:
        run.partial = True
        run.notes.insert(0, f"Partial run: {scope.reason}.")
    return run


def _destination(name: str) -> Path:
    if name == "-":
        return _STDOUT
    if not name or name.endswith("/"):
        raise UsageError(f"'{name}' is not a file name", "name a file, or - for stdout")
    if name.startswith("-"):
        raise UsageError(f"a file name is missing before {name}", f"for that name, say ./{name}")
    return Path(name)


def _other_files(context: click.Context, arguments: dict[str, Any]) -> list[str]:
    paths = [p.name for p in context.command.params if isinstance(p.type, click.Path)]
    return [str(value) for name, value in arguments.items() if name in paths and value]


def _check(files: dict[str, Path], as_json: bool, others: list[str]) -> None:
    """Before measuring, so that a slip in a name costs no run."""
    if as_json and _STDOUT in files.values():
        raise UsageError("--json and another output both ask for stdout", "name a file for it")
    taken = {os.path.realpath(name) for name in others if name != "-"}
    for path in files.values():
        reject_standard_input(path)
        if (real := os.path.realpath(path)) in taken and real != os.devnull:
            raise UsageError(f"{path} is named twice and would be overwritten", "name another file")
        taken.add(real)
        check_destination(path)


def _write(run: Run, files: dict[str, Path], is_only_copy: bool) -> LatprobeError | None:
    """Writes every file that can be written, and returns what went wrong with the rest."""
    failures = {}
    for form, path in files.items():
        try:
            importlib.import_module(_FORMATS[form][0]).save(run, path)
        except LatprobeError as error:
            has_read_enough = path == _STDOUT and isinstance(error.__cause__, BrokenPipeError)
            if not has_read_enough:
                failures[form] = error
    if not failures:
        return None
    fix = next(iter(failures.values())).fix
    is_saved = "output" in files and "output" not in failures
    if is_only_copy and not is_saved and (rescued := _rescue(run)):
        fix = f"{fix}; the run is kept in {rescued}, which `latprobe report` opens"
    return LatprobeError("\n".join(error.cause for error in failures.values()), fix)


def _rescue(run: Run) -> Path | None:
    """Saves the run in the first temporary folder that takes it."""
    for folder in filter(None, [os.environ.get("TMPDIR"), "/var/tmp", "/tmp", "/dev/shm"]):
        path = Path(folder, f"latprobe-{run.command}-{os.urandom(4).hex()}.parquet")
        try:
            save(run, path)
        except LatprobeError:
            continue
        return path
    return None


def _print(run: Run, as_json: bool, hist: bool, tree: bool) -> None:
    if as_json:
        # Python takes longer to indent a large trace's call tree than C took to read the trace.
        click.echo(json.dumps(document(run), indent=None if (run.events or 0) > 50_000 else 1))
    else:
        print_run(run, hist=hist, tree=tree)
