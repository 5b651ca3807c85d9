"""Files and JSON of earlier releases: each command's real run, beside the JSON that it printed."""

import ast
import csv
import json
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from msgspec import Struct
from msgspec.structs import astuple

from latprobe.cli import commands
from latprobe.timeline.saved import VERSION, load
from latprobe.timeline.series import Series
from tests.support.cli import latprobe, report

SAMPLES = Path(__file__).with_name("samples")
RUNS = sorted(SAMPLES.glob("v*/*.parquet"))
SOURCE_ROOT = Path(commands.__file__).resolve().parents[2]
SOURCE_PACKAGES = ("cli", "host", "lab", "measure", "module", "timeline", "topology", "tracer")
# Table rows and an intermediate result: none is ever written.
UNSERIALIZED_STRUCTS = {
    ("families.py", "Family"),
    ("functions.py", "Function"),
    ("examination.py", "_Needs"),
}
DATA_KEYED_OBJECTS = ("tuning", "limited_by")  # their keys depend on the machine

each_run = pytest.mark.parametrize("path", RUNS, ids=lambda p: f"{p.parent.name}-{p.stem}")


def read_json(path):
    return json.loads(path.with_suffix(".json").read_text())


def drop_newer_keys(value, stored):
    if isinstance(stored, dict):
        return {key: drop_newer_keys(value[key], stored[key]) for key in stored}
    if isinstance(stored, list):
        return [drop_newer_keys(*pair) for pair in zip(value, stored, strict=True)]
    return value


def collect_key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in collect_key_paths(item, prefix)}
    if not isinstance(value, dict) or prefix.endswith(DATA_KEYED_OBJECTS):
        return set()
    children = {f"{prefix}.{key}": item for key, item in value.items()}
    return set(children).union(*(collect_key_paths(item, path) for path, item in children.items()))


def iter_series(value):
    if isinstance(value, Series):
        yield value
    elif isinstance(value, Struct | list):
        for item in astuple(value) if isinstance(value, Struct) else value:
            yield from iter_series(item)


def read_footer(path):
    return json.loads(pq.read_metadata(path).metadata[b"latprobe.run"])


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_every_command_of_a_version_has_a_sample(version):
    names = {read_json(path)["command"] for path in (SAMPLES / f"v{version}").glob("*.json")}
    measuring_commands = {"mmio", "route", "tx", "rx", "filter", "rtt", "watch"}
    assert names >= measuring_commands | {"topo", "report", "diff", "record", "doctor"}


@each_run
def test_every_key_value_and_row_survives_loading_and_saving(path, tmp_path):
    copy = tmp_path / "copy.parquet"
    stored_json, stored_footer = read_json(path), read_footer(path)
    assert drop_newer_keys(report("report", path, "-o", copy), stored_json) == stored_json
    assert drop_newer_keys(read_footer(copy), stored_footer) == stored_footer
    stored_table = pq.read_table(path)
    assert pq.read_table(copy).select(stored_table.column_names).equals(stored_table)


@each_run
def test_rows_give_the_stored_statistics(path):
    all_series = [series for series in iter_series(load(path)) if series.stats]
    assert bool(all_series) == (path.stem not in ("topo", "report-graph"))
    for series in all_series:
        rows = series.rows()
        if rows is None:
            rows = np.repeat(series.distribution.values, series.distribution.counts)
        assert np.count_nonzero(~np.isnan(rows)) == series.stats.n
        median = np.nanquantile(rows, 0.5, method="inverted_cdf")
        assert median == pytest.approx(series.stats.p50, abs=0.06)


@each_run
def test_every_view_renders(path, tmp_path):
    stored = read_json(path)
    exports = ["--csv", "run.csv", "--html", "run.html"]
    if "start_ns" in pq.read_schema(path).names:
        exports += ["--perfetto", "run.trace"]
    result = latprobe("report", path, "--hist", "--tree", *exports, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    sections = ("stages", "stacks", "functions", "isr", "sweep", "nics")
    first_row = next(stored[key][0] for key in sections if stored.get(key))
    label = first_row.get("name") or first_row.get("filter") or first_row["bdf"]
    assert label in (tmp_path / "run.html").read_text()
    assert f"latprobe {stored['command']}" in result.stdout
    with (tmp_path / "run.csv").open() as file:
        assert len(list(csv.DictReader(file))) >= max(pq.read_metadata(path).num_rows, 1)


@pytest.mark.parametrize(
    "arguments",
    ["diff --fail-over 1000% tx.parquet tx-rules.parquet", "record --print", "doctor"],
    ids=lambda arguments: arguments.split()[0],
)
def test_json_of_other_commands_keeps_its_keys(arguments):
    command, *options = arguments.split()
    result = latprobe(command, "--json", *options, cwd=SAMPLES / "v1")
    expected_keys = collect_key_paths(read_json(SAMPLES / "v1" / command))
    assert expected_keys - collect_key_paths(json.loads(result.stdout)) == set()


def test_every_struct_field_has_an_explicit_wire_name():
    """Otherwise renaming the attribute would change the format, and load its default silently."""
    classes = [
        node
        for package in SOURCE_PACKAGES
        for source in (SOURCE_ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(source.read_text()))
        if isinstance(node, ast.ClassDef) and (source.name, node.name) not in UNSERIALIZED_STRUCTS
    ]
    struct_names = {"Struct"}
    for _ in range(3):  # subclasses of subclasses
        structs = [
            node
            for node in classes
            if struct_names & {ast.unparse(base).rpartition(".")[2] for base in node.bases}
        ]
        struct_names |= {node.name for node in structs}
    assert {"Run", "Stack"} <= struct_names
    implicit_fields = [
        f"{node.name}.{member.target.id}"
        for node in structs
        for member in node.body
        if isinstance(member, ast.AnnAssign)
        and "ClassVar" not in ast.unparse(member.annotation)
        and not any(keyword.arg == "name" for keyword in getattr(member.value, "keywords", ()))
    ]
    assert implicit_fields == []


def test_no_sample_names_a_directory_of_the_machine_that_made_it():
    texts = {path: path.read_text() for path in SAMPLES.glob("v*/*.json")}
    texts |= {path: json.dumps(read_footer(path)) for path in RUNS}
    private_path = re.compile(r"(?<!\w)/(?!sys/|proc/|dev/|usr/bin/|var/cache/latprobe/)[a-z]+/")
    assert [path for path, text in texts.items() if private_path.search(text)] == []
