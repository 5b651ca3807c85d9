"""What costs time: with evidence and fix for `topo`, and by title in other reports."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding

from latprobe.cli.views.layout import heading, plain, remark
from latprobe.timeline.run import Run

_MOST_NAMED = 8


def render(run: Run) -> Iterator[RenderableType]:
    findings = run.findings or []
    if run.command != "topo":
        yield heading("Findings (`latprobe topo` gives the evidence and fixes)")
        for finding in findings:
            # `topo` measures nothing, so it would not repeat this one.
            fix = f": {finding.fix}" if finding.kind == "probe-numa" else ""
            yield remark(finding.title + fix)
        return
    yield heading("Findings (latprobe applies no fix)")
    names = {nic.bdf: nic.iface or nic.bdf for nic in run.nics or []}
    for position, finding in enumerate(findings, 1):
        slowed = ", ".join(names.get(bdf, bdf) for bdf in finding.nics[:_MOST_NAMED])
        if more := len(finding.nics[_MOST_NAMED:]):
            slowed += f" and {more} more"
        yield plain(f"  {position}. {finding.title}", "yellow")
        for line in (f"{finding.evidence} Affects {slowed}.", f"Fix: {finding.fix}"):
            yield Padding(plain(line), (0, 0, 0, 5), expand=False)
