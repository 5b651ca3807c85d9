import csv
from copy import replace

import numpy as np
import pytest

from latprobe.cli.views.csv import save
from latprobe.timeline.series import Series
from tests.support import runs


@pytest.fixture
def exported(tmp_path):
    def export(run):
        save(run, tmp_path / "run.csv")
        with (tmp_path / "run.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    return export


def test_a_row_a_packet(exported):
    rows = exported(runs.route(100))
    assert list(rows[0])[:3] == ["row", "start_ns", "link_rx_ns"]
    np.testing.assert_array_equal([float(r["net_rx_ns"]) for r in rows], runs.durations(400, 100))
    assert rows[99]["start_ns"] == "99000297"


def test_late_starts_have_no_exponent_and_fractions_are_kept(exported):
    stages = [runs.stage("a", np.array([0.5, np.nan, 7])), runs.stage("b", np.array([np.nan, 2]))]
    starts = Series("start_ns", np.array([0, 2e10, 86_400e9 + 1]))
    rows = exported(replace(runs.route(3), stages=stages, start_ns=starts))
    assert [(row["start_ns"], row["a_ns"], row["b_ns"]) for row in rows] == [
        ("0", "0.5", ""),
        ("20000000000", "", "2"),
        ("86400000000001", "7", ""),
    ]


def test_a_shorter_column_ends_in_blanks(exported):
    assert [bool(row["eth0_RDH_ns"]) for row in exported(runs.mmio())] == [True] * 300 + [
        False
    ] * 700


def test_runs_without_rows_give_what_they_hold(exported):
    assert [row["count"] for row in exported(runs.watch())] == ["900", "99", "1"]
    assert [row["calls"] for row in exported(runs.traced())] == ["1", "2"]
    assert [row["max_width"] for row in exported(runs.topo())] == ["4", "4"]


def test_names_stay_text_in_a_spreadsheet(exported):
    assert exported(runs.traced('=SUM(1,"2")\n'))[0]["function"] == '\'=SUM(1,"2")\\n'
    assert "'@x_STATUS_ns" in exported(runs.mmio("@x"))[0]
