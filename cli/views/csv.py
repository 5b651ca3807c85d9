"""`--csv`: the saved run's table or, for a run that keeps no rows, what it holds instead."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow.csv

from latprobe.cli.text import printable
from latprobe.host.files import replacing
from latprobe.timeline.document import document
from latprobe.timeline.run import Run
from latprobe.timeline.series import Array
from latprobe.timeline.table import series_in, tabulated

_LINK_KEYS = ("speed_gts", "width", "max_speed_gts", "max_width", "downgraded", "aspm")


def save(run: Run, path: Path) -> None:
    with replacing(path) as file, tabulated(run, path) as table:
        if not table.columns:
            file.write(_lines(_summary(run)))
            return
        file.write(_lines([table.schema.names]))
        for batch in table.batches(_as_integers):
            pyarrow.csv.write_csv(batch, file, pyarrow.csv.WriteOptions(include_header=False))


def _as_integers(values: Array) -> Array:
    """If they are whole: Arrow prints a float several times slower, and a long one as 1.2e+10."""
    with np.errstate(invalid="ignore"):
        integers = values.astype(np.int64)
    return integers if ((integers == values) | np.isnan(values)).all() else values


def _summary(run: Run) -> Iterator[Sequence[object]]:
    if run.functions:
        yield "function", "calls", "total_ns", "self_ns"
        yield from ((f.name, f.calls, f.total_ns, f.self_ns) for f in run.functions)
    elif run.nics is not None and not any(series_in(run)):
        yield "bdf", "path", "numa_node", *_LINK_KEYS
        for nic in document(run)["nics"]:
            link = ((nic["link"] or {}).get(key) for key in _LINK_KEYS)
            yield nic["bdf"], " ".join(nic["path"]), nic["numa_node"], *link
    else:
        yield "series", "ns", "count"
        for series in dict.fromkeys(series_in(run)):
            kept = series.distribution
            for ns, count in zip(kept.values.tolist(), kept.counts.tolist(), strict=True):
                yield series.column, ns, count


def _lines(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue().encode()


def _inert(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    return ("'" if cell.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(cell)
