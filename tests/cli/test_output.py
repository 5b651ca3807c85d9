import json
import resource
import signal
import subprocess
from contextlib import contextmanager
from copy import replace
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from latprobe.cli.output import shows_run
from latprobe.timeline.document import document
from latprobe.timeline.saved import load
from tests.support import runs
from tests.support.cli import LATPROBE, assert_refused, latprobe, report


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def invoke(*arguments, measure=runs.mmio):
    @click.command("measure")
    @click.option("--source", type=click.Path())
    @shows_run
    def command(source):
        return measure()

    return CliRunner().invoke(command, arguments)


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_every_output_at_once():
    result = invoke("--json", "-o", "a", "--csv", "b", "--html", "c", "--perfetto", "d")
    assert result.exit_code == 0
    assert json.loads(result.stdout) == document(load(Path("a"))) == document(runs.mmio())
    assert sorted(path.name for path in Path().iterdir()) == ["a", "b", "c", "d"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "absent/run"], "No such file"),
        (["--html", "."], "is a folder"),
        (["--csv", "new/"], "not a file name"),
        (["--csv", "--json"], "file name is missing"),
        (["--csv", "-", "--json"], "both ask for stdout"),
        (["-o", "run", "--html", "./run"], "named twice"),
        (["--source", "run", "--csv", "run"], "named twice"),
    ],
)
def test_a_bad_destination_is_refused_before_measuring(arguments, cause):
    result = invoke(*arguments, measure=lambda: pytest.fail("it measured"))
    assert cause in result.exception.cause
    assert list(Path().iterdir()) == []


def test_a_run_whose_folder_vanished_is_shown_and_kept():
    def measure():
        Path("results").rmdir()
        return runs.mmio()

    Path("results").mkdir()
    result = invoke("--json", "-o", "results/run", measure=measure)
    (kept,) = Path.cwd().iterdir()
    assert str(kept) in result.exception.fix
    assert json.loads(result.stdout) == document(load(kept)) == document(runs.mmio())


@pytest.mark.parametrize("option", ["-o", "--csv", "--html", "--perfetto"])
def test_a_write_that_fails_halfway_keeps_the_older_file(option):
    Path("out").write_text("older")
    with files_limited_to(1000):
        result = invoke("--json", option, "out")
    assert "cannot write out: File too large" in result.exception.cause
    assert json.loads(result.stdout)["reads"]
    assert [path.read_text() for path in Path().iterdir()] == ["older"]


def test_failed_command_exits_with_1_after_the_output():
    result = invoke("--json", "-o", "run", measure=lambda: replace(runs.mmio(), command_status=7))
    assert result.exit_code == 1
    assert json.loads(result.stdout) == document(load(Path("run")))


def test_a_dash_puts_the_export_alone_on_stdout():
    invoke("-o", "run", "--csv", "run.csv")
    assert latprobe("report", "run", "--csv", "-").stdout == Path("run.csv").read_text()
    assert report("report", "run") == document(runs.mmio())


def test_a_reader_that_leaves_early_is_no_error():
    invoke("--json", "-o", "run", measure=lambda: runs.route(20_000))
    pipeline = ["sh", "-c", '"$0" report run --csv - | head -c 3', LATPROBE]
    result = subprocess.run(pipeline, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("row", "")


def test_report_makes_no_copy_of_its_input_when_a_write_fails():
    invoke("--json", "-o", "run")
    with files_limited_to(20_000):
        assert_refused(latprobe("report", "run", "--perfetto", "trace"), 1, "File too large")
    assert [path.name for path in Path().iterdir()] == ["run"]
