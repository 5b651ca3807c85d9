import contextlib
import io
import json
import random
import weakref

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from latprobe.cli.views.terminal import print_run
from latprobe.host.errors import LatprobeError
from latprobe.timeline.document import document
from latprobe.timeline.run import Run
from latprobe.timeline.saved import load, save
from latprobe.timeline.series import Series
from latprobe.timeline.stages import Stage
from latprobe.timeline.table import series_in
from tests.support import runs


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.parquet"


def run_of(*series):
    stages = [Stage(name=one.column, ns=one) for one in series]
    return Run(command="tx", machine=runs.MACHINE, stages=stages)


def printed(run):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        print_run(run, hist=True, tree=bool(run.tree))
    return out.getvalue()


@pytest.mark.parametrize("make", runs.KINDS)
def test_a_loaded_run_reports_as_the_live_one(make, path):
    save(make(), path)
    assert json.dumps(document(load(path))) == json.dumps(document(make()))
    assert printed(load(path)) == printed(make())


@pytest.mark.parametrize("make", runs.KINDS)
def test_saving_a_loaded_run_over_itself_loses_nothing(make, path):
    save(make(), path)
    first = pq.read_table(path)
    save(load(path), path)
    assert pq.read_table(path).equals(first)
    assert document(load(path)) == document(make())
    assert duckdb.read_parquet(str(path)).columns[0] == "row"


def test_rows_come_back_exactly_across_row_groups(path):
    long = runs.durations(500, 300_000) / 3
    long[::7] = np.nan
    columns = [long, np.array([2**60 + 1, -5]), np.array([0.1, np.nan]), np.array([])]
    save(run_of(*(Series(f"c{i}", values) for i, values in enumerate(columns))), path)
    assert pq.ParquetFile(path).num_row_groups > 1
    for series, values in zip(series_in(load(path)), columns, strict=True):
        np.testing.assert_array_equal(series.rows(), values, strict=True)


def test_pandas_polars_and_duckdb_open_it(path):
    save(run_of(Series.of("a_ns", [1, np.nan, 3]), Series.of("b_ns", [7])), path)
    expected = [(0, 1, 7), (1, None, None), (2, 3, None)]
    assert duckdb.read_parquet(str(path)).fetchall() == expected
    assert pl.read_parquet(path).rows() == expected
    assert pd.read_parquet(path).sum().to_dict() == {"row": 3, "a_ns": 4, "b_ns": 7}


def test_lazy_series_are_held_two_at_most(path):
    made, alive = [], []

    def compute():
        alive.append(sum(ref() is not None for ref in made))
        values = np.ones(100)
        made.append(weakref.ref(values))
        return values

    save(run_of(*(Series(f"c{i}", compute) for i in range(10))), path)
    assert max(alive) <= 1


def test_odd_names_and_numpy_numbers_survive(path):
    run = run_of(
        *(Series.of(name, [i]) for i, name in enumerate(["a", "a", "row", "a.b", "\udcff"]))
    )
    run.settings = {"command": "caf\udce9 \x1b[2J \u2603", "count": np.int64(5)}
    save(run, path)
    assert [series.rows()[0] for series in series_in(load(path))] == [0, 1, 2, 3, 4]
    assert load(path).settings == run.settings


def rewritten(path, rows=None, **keys):
    """The file as another program would write it back."""
    footer = pq.read_metadata(path).metadata | {
        f"latprobe.{key}".encode(): value for key, value in keys.items()
    }
    pq.write_table(pq.read_table(path).slice(0, rows).replace_schema_metadata(footer), path)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_text('{"schema": 1}'), "is not a saved run"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "truncated"),
        (lambda path: pq.write_table(pa.table({"x": [1]}), path), "but not a saved run"),
        (lambda path: rewritten(path, version="2"), "format version 2, newer"),
        (lambda path: rewritten(path, rows=10), "saved with 2,000 rows and has 10"),
        (lambda path: (path.unlink(), path.mkdir()), "folder"),
    ],
)
def test_a_wrong_file_gets_its_cause(path, spoil, cause):
    save(runs.route(), path)
    spoil(path)
    with pytest.raises(LatprobeError, match=cause):
        load(path)


def test_values_that_another_program_changed_get_new_statistics(path):
    save(run_of(Series.of("a_ns", [1, 2, 3])), path)
    table = pq.read_table(path).set_column(1, "a_ns", pa.array([10.0, 20.0, 30.0]))
    pq.write_table(table.replace_schema_metadata(pq.read_metadata(path).metadata), path)
    assert load(path).stages[0].ns.stats.p50 == 20


def test_a_flipped_bit_never_changes_the_statistics(path):
    run = runs.route(50)
    save(run, path)
    whole, chance, refused = path.read_bytes(), random.Random(1), 0
    for _ in range(200):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        path.write_bytes(damaged)
        try:
            loaded = load(path)
            assert document(loaded) == document(run)
            for ours, theirs in zip(series_in(loaded), series_in(run), strict=True):
                np.testing.assert_array_equal(ours.rows(), theirs.rows())
        except LatprobeError:
            refused += 1
    assert refused > 100
