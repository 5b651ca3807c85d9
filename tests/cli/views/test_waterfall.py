from copy import replace

import numpy as np
import pytest

from latprobe.cli.views.layout import print_parts
from latprobe.cli.views.waterfall import timeline_section
from latprobe.timeline.series import Series
from latprobe.timeline.stages import Stage, Timeline


@pytest.mark.parametrize(("ns", "has_cycles"), [(900, True), (44_000_000, False)])
def test_names_stay_whole_at_80_columns(capsys, monkeypatch, ns, has_cycles):
    monkeypatch.setenv("COLUMNS", "80")
    stage = Stage(name="enqueue_to_descriptor", ns=Series.of("a_ns", np.linspace(ns, 2 * ns, 30)))
    timeline = Timeline(
        name="sent", packets=None, stages=[stage], total=replace(stage, name="total")
    )
    print_parts(timeline_section(timeline, 2_400_000_000))
    text = capsys.readouterr().out
    assert "enqueue_to_descriptor" in text and f"{2 * ns:,}" in text
    assert ("cycles" in text) == has_cycles
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(("basis", "cells"), [("estimated", "~80 -"), ("measured", "80 0")])
def test_a_constant_estimates_error_is_unknown(capsys, basis, cells):
    stage = Stage(name="syscall", basis=basis, ns=Series.of("a_ns", np.full(30, 80.0)))
    timeline = Timeline(name="sent", packets=None, stages=[stage], total=None)
    print_parts(timeline_section(timeline, None))
    assert f"syscall {cells} " in " ".join(capsys.readouterr().out.split())
