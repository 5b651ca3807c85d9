import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from latprobe.cli.views.histograms import render
from latprobe.timeline.run import Run
from latprobe.timeline.series import Series
from latprobe.timeline.stages import Stage
from tests.support import runs

_BIN = re.compile(r"^ +(-?[\d,]+) +(-?[\d,]+) +([\d,]+) +[\d.]+% ?([#+]*)$", re.MULTILINE)


def text(run):
    console = Console(width=80)
    with console.capture() as capture:
        console.print(*render(run), sep="\n")
    return capture.get()


def bins(values):
    stages = [Stage(name="stage", ns=Series.of("ns", values))]
    found = _BIN.findall(text(Run(command="tx", machine=runs.MACHINE, stages=stages)))
    return [(*(int(cell.replace(",", "")) for cell in row[:3]), row[3]) for row in found]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.floats(-100, 1e11, width=64), min_size=1, max_size=200))
def test_each_value_is_counted_in_its_own_bin(values):
    shown = bins(values)
    assert sum(count for _, _, count, _ in shown) == len(values)
    assert len(shown) <= 70
    for start, end, count, bar in shown:
        assert count == sum(start <= value < end for value in values)
        assert bool(bar) == bool(count)


def test_a_near_peak_and_a_far_outlier_both_show():
    values = np.concatenate([np.full(7000, 401), np.full(3000, 433), [7e7]])
    assert [(start, end, count) for start, end, count, _ in bins(values) if count] == [
        (400, 410, 7000),
        (430, 440, 3000),
        (50_000_000, 100_000_000, 1),
    ]


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (runs.route, 5),
        (runs.mmio, 4),
        (runs.sweep, 6),
        (runs.rtt, 1),
        (runs.watch, 1),
        (runs.topo, 0),
    ],
)
def test_every_timed_figure_gets_one(make, count):
    assert text(make()).count("Histogram of") == count
