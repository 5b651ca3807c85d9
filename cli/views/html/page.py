"""`--html`: one page that needs no network and no other file."""

import html
import json
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from msgspec import to_builtins

from latprobe.cli.text import printable
from latprobe.host.files import replacing
from latprobe.timeline.document import document
from latprobe.timeline.metrics import Metric, iter_metrics
from latprobe.timeline.run import Run
from latprobe.timeline.series import Distribution

_SCRIPTS = ("elements", "plot", "stages", "distributions", "calls", "hardware", "page")
_MOST_VALUES = 4000


def save(run: Run, path: Path) -> None:
    assets = files(__package__)
    data = {"run": document(run), "figures": list(filter(None, map(_charted, iter_metrics(run))))}
    page = Template((assets / "page.html").read_text()).substitute(
        title=html.escape(printable(f"latprobe {run.command}")),
        style=(assets / "page.css").read_text(),
        # With no `<` in it, no name can end the script element.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script="".join((assets / f"{name}.js").read_text() for name in _SCRIPTS),
    )
    with replacing(path) as file:
        file.write(page.encode())


def _charted(metric: Metric) -> dict[str, Any] | None:
    stage = metric.stage
    if not stage.ns or not stage.ns.stats:
        return None
    raw = stage.raw_ns.stats if stage.raw_ns else None
    return {
        "section": metric.section,
        "name": stage.name,
        "basis": stage.basis,
        "ns": to_builtins(stage.ns.stats),
        "raw_ns": raw and to_builtins(raw),
        **_coarsened(stage.ns.distribution),
    }


def _coarsened(distribution: Distribution) -> dict[str, Any]:
    """Values cut to whole nanoseconds, or to fewer digits if there are many. No count is lost."""
    exact = distribution.values.astype(np.float64)
    magnitudes = np.floor(np.log10(np.abs(exact).clip(1)))
    for digits in (15, 4, 3):
        steps = 10 ** (magnitudes + 1 - digits).clip(0)
        values, firsts = np.unique(np.floor(exact / steps) * steps, return_index=True)
        if len(values) <= _MOST_VALUES:
            break
    counts = np.add.reduceat(distribution.counts, firsts)
    return {"values": values.astype(np.int64).tolist(), "counts": counts.tolist(), "digits": digits}
