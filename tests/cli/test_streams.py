"""Closed, disconnected and doubly used standard streams."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import LATPROBE, assert_refused, report

SAMPLES = Path(__file__).parents[1] / "timeline/samples/v1"
TRACE = " 0)  1.000 us  |  inner();\n"


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_shell(arguments, stdout=subprocess.PIPE):
    argv = ["sh", "-c", f'"$0" {arguments}', LATPROBE]
    return subprocess.run(argv, stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=600)


@pytest.mark.parametrize(
    "arguments",
    [
        "report - --csv in.txt",
        "report - -o link.txt",
        "report - --csv - >>in.txt",
        "topo --from - --html in.txt",
        "filter --ruleset - -o in.txt",
        "tx -o in.txt -- cat",
        "watch nonexistent0 --prometheus in.txt",
    ],
)
def test_standard_input_is_never_overwritten(arguments):
    Path("in.txt").write_text(TRACE)
    Path("link.txt").symlink_to("in.txt")
    assert_refused(run_shell(f"{arguments} <in.txt"), 2, "standard input")
    assert Path("in.txt").read_text() == TRACE


@pytest.mark.parametrize("arguments", ["report -", "topo --from -", "filter --ruleset -"])
def test_closed_standard_input_is_a_usage_error(arguments):
    assert_refused(run_shell(f"{arguments} <&-"), 2, "standard input is closed")


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "<&- >&- 2>&-"])
def test_tx_runs_without_standard_streams(redirection):
    result = run_shell(f"tx -n 50 --no-map -o run.parquet {redirection}")
    assert result.returncode == 0
    assert ("50 of 50 complete" in result.stdout) == (" >&-" not in redirection)
    assert report("report", "run.parquet")["packets"]["complete"] == 50


@pytest.mark.parametrize("form", ["", "--json"])
@pytest.mark.parametrize(("second_run", "expected_code"), [("tx", 0), ("tx-rules", 1)])
def test_diff_keeps_its_verdict_when_stdout_has_no_reader(form, second_run, expected_code):
    shutil.copy(SAMPLES / "tx.parquet", "a")
    shutil.copy(SAMPLES / f"{second_run}.parquet", "b")
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end, "w") as pipe:
        result = run_shell(f"diff a b --fail-over 10% {form}", stdout=pipe)
    assert result.returncode == expected_code
    assert ("--fail-over" in result.stderr) == bool(expected_code)


def test_a_full_stdout_is_still_an_error():
    Path("in.txt").write_text(TRACE)
    assert_refused(run_shell("report in.txt >/dev/full"), 1, "No space left")
