"""`--hist`: the distribution behind each figure."""

import math
from collections.abc import Iterator
from itertools import count, groupby, pairwise

import numpy as np
from rich.console import RenderableType
from rich.text import Text

from latprobe.cli.text import duration, number
from latprobe.cli.views.layout import heading, remark
from latprobe.timeline.metrics import iter_metrics
from latprobe.timeline.run import Run
from latprobe.timeline.series import Distribution

_FINEST_NS = 10
_BODY_BINS = 32
_BAR_CELLS = 32
_ROOM = 65  # what the gaps and the share leave of 80 columns


def render(run: Run) -> Iterator[RenderableType]:
    shown = False
    for stage in (metric.stage for metric in iter_metrics(run)):
        if not stage.ns or not (stats := stage.ns.stats):
            continue
        shown = True
        width, edges = bins(stage.ns.distribution)
        yield heading(f"Histogram of {stage.name}")
        yield remark(
            f"{stage.basis}, n {stats.n:,}, p50 {duration(stats.p50)}, p99 {duration(stats.p99)},"
            f" max {duration(stats.max)}"
        )
        yield _chart(stage.ns.distribution, width, edges)
    if shown:
        yield Text()
        yield remark("# marks bins of equal width, and + the other bins that hold the outliers.")
    else:
        yield heading("Histograms")
        yield remark("This run holds no distribution of times.")


def bins(distribution: Distribution) -> tuple[int, list[int]]:
    """The width of the bins over the bulk of the values, and edges that take in all of them."""
    least, low, high, most = distribution.quantiles([0, 0.01, 0.9, 1])
    width = next(w for w in _round_numbers() if high - low < w * (_BODY_BINS - 4))
    start = math.floor(low / width) * width
    edges = [start]
    while edges[-1] <= most and len(edges) <= _BODY_BINS:
        edges.append(edges[-1] + width)
    beyond = (edge for edge in _round_numbers() if edge > edges[-1] + width)
    while edges[-1] <= most:
        edges.append(next(beyond))
    if least < start:
        edges.insert(0, math.floor(least / width) * width)
    return width, edges


def _round_numbers() -> Iterator[int]:
    return (_FINEST_NS * 10**power * digit for power in count() for digit in (1, 2, 5))


def _chart(distribution: Distribution, width: int, edges: list[int]) -> Text:
    """Plain lines: a rich table takes seconds to lay out this many rows."""
    counts = distribution.histogram(np.array(edges, np.float64)).tolist()
    rows: list[tuple[tuple[int, int], int]] = []
    for empty, group in groupby(zip(pairwise(edges), counts, strict=True), lambda bin: not bin[1]):
        run = list(group)
        rows += [((run[0][0][0], run[-1][0][1]), 0)] if empty else run

    total, tallest = sum(counts), max(counts)
    edge = max(len("from ns"), *(len(number(edge)) for edge in edges))
    digits = max(len("count"), len(number(tallest)))
    cells = max(min(_BAR_CELLS, _ROOM - 2 * edge - digits), 1)
    chart = Text(no_wrap=True, overflow="crop")
    chart.append("  ").append(
        f"{'from ns':>{edge}}  {'below':>{edge}}  {'count':>{digits}}  so far", "underline"
    )
    below = 0
    for (start, end), held in rows:
        below += held
        share = below * 10_000 // total / 100  # rounded down: 100% means that none is left
        chart.append(f"\n  {start:>{edge},}  {end:>{edge},}  {held:>{digits},} {share:>6.2f}%")
        if held:
            mark, style = ("#", "cyan") if end - start == width else ("+", "yellow")
            chart.append(" " + mark * math.ceil(held / tallest * cells), style)
    return chart
