"""What `doctor` found: the commands first, then the checks behind them."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from latprobe.cli.doctor.checks import Check
from latprobe.cli.doctor.examination import Examination, Verdict
from latprobe.cli.views.layout import heading, plain, remark, table
from latprobe.cli.views.terminal import title

_STYLES = {"ok": "green", "works": "green", "failed": "red", "unavailable": "red"}


def render(examination: Examination) -> Iterator[RenderableType]:
    yield from title("doctor", examination.machine)
    yield heading("Commands")
    rows = [(v.name, _status(v.status), _limits(v)) for v in examination.commands]
    yield table(["command", "<status", "<because"], rows)
    if staged := [(v.name, ", ".join(v.stages)) for v in examination.commands if v.stages]:
        yield heading("Resolution")
        yield table(["command", "<stages that it can time; + joins those it cannot part"], staged)
    yield heading("Checks")
    tried = [check for check in examination.checks if check.status != "needs-root"]
    yield table(
        ["check", "<status", "<found"], [(c.name, _status(c.status), _found(c)) for c in tried]
    )
    if waiting := [c.name for c in examination.checks if c not in tried and c.name != "root"]:
        yield heading("With root")
        yield remark(f"`sudo latprobe doctor` can also try: {', '.join(waiting)}.")


def _status(status: str) -> Text:
    return plain(status, _STYLES.get(status, "yellow"))


def _limits(verdict: Verdict) -> Text:
    lines = [f"needs {', '.join(verdict.blocked_by)}"] if verdict.status == "unavailable" else []
    lines += [f"{check}: {loss}" for check, loss in verdict.limited_by.items()]
    return Text("\n").join(map(plain, lines))


def _found(check: Check) -> Text:
    fix = [plain(f"fix: {check.fix}", "bold")] if check.fix else []
    return Text("\n").join([plain(check.detail), *fix])
