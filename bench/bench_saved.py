"""Saved runs: each output's speed on a small and a large run, and how often `diff` is right."""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from bench.table import print_table
from bench.timing import best_seconds
from latprobe.timeline.compare import compare_runs
from latprobe.timeline.gate import Limit, apply_limit
from latprobe.timeline.run import Run
from latprobe.timeline.saved import load
from tests.support.cli import LATPROBE

SIZES = (10_000, 1_000_000)
TRIAL_COUNT = 20
RULE_COUNTS = (5, 10, 20)
LIMIT = Limit(10, "%")

_SETUPS = {"tx": ["tx"], "rx": ["rx"], "route": ["route", "--ping"]}
_FILE_FORMS = ("--html", "--output", "--csv", "--perfetto")
_PANDAS_CSV = "import pandas, sys; pandas.read_parquet(sys.argv[1]).to_csv(sys.argv[2])"
_PANDAS = "import pandas, sys; pandas.read_parquet(sys.argv[1]).quantile([0.5, 0.9, 0.99, 0.999])"


def _run(*command: object) -> bytes:
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout


def _commands(run: Path, out: Path) -> dict[str, list[object]]:
    report = [LATPROBE, "report", run]
    return {
        "`report`": report,
        **{f"`report {form}`": [*report, form] for form in ("--json", "--hist", "--tree")},
        **{f"`report {form}`": [*report, form, out / form] for form in _FILE_FORMS},
        "`diff`": [LATPROBE, "diff", run, run],
        "`diff --json`": [LATPROBE, "diff", run, run, "--json"],
        "pandas, the same quantiles": [sys.executable, "-c", _PANDAS, run],
        "pandas, the same CSV": [sys.executable, "-c", _PANDAS_CSV, run, out / "pandas.csv"],
    }


def _print_speeds(directory: Path) -> None:
    run, rows = directory / "run.parquet", {}
    for packets in SIZES:
        _run(LATPROBE, "tx", "-n", packets, "--rate", 0, "-o", run)
        for name, command in _commands(run, directory).items():
            tries = 1 if "pandas" in name else 3
            row = rows.setdefault(name, [name])
            row.append(f"{best_seconds(command, tries):.2f}")
            is_written = command[-1] != run and isinstance(command[-1], Path)
            row.append(f"{command[-1].stat().st_size / 1e6:.1f}" if is_written else "")
    sizes = [header for packets in SIZES for header in (f"{packets:,} packets, s", "MB written")]
    print_table(["A saved `tx` run", *sizes], list(rows.values()))


def _record_runs(directory: Path) -> dict[str, list[Run]]:
    """Interleave the set-ups, so that each meets the same load."""
    commands = _SETUPS | {str(n): [*_SETUPS["route"], "--rules", str(n)] for n in RULE_COUNTS}
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for index in range(TRIAL_COUNT):
        for name, command in commands.items():
            path = directory / f"{name}-{index}.parquet"
            _run(LATPROBE, *command, "-o", path)
            runs[name].append(load(path))
    return runs


def _count_failures(a: list[Run], b: list[Run], run_count: int) -> int:
    """Apply the gate from each starting round, with the sides taking alternate rounds."""
    failure_count = 0
    for start in range(TRIAL_COUNT):
        stop = start + 2 * run_count
        a_runs, b_runs = (a + a)[start:stop:2], (b + b)[start + 1 : stop : 2]
        failure_count += bool(apply_limit(compare_runs(a_runs, b_runs), LIMIT, b_runs).failed_names)
    return failure_count


def _print_gate_results(runs: dict[str, list[Run]]) -> None:
    cases = {f"`{name}`, no change": (runs[name], runs[name]) for name in _SETUPS}
    cases |= {f"`route`, {n} iptables rules": (runs["route"], runs[str(n)]) for n in RULE_COUNTS}
    rows = []
    for name, (a, b) in cases.items():
        a_ns, b_ns = (median(run.total.stats.p50 for run in side) for side in (a, b))
        failure_counts = (_count_failures(a, b, run_count) for run_count in (1, 5))
        rows.append([name, f"{b_ns / a_ns - 1:+.0%}", *failure_counts])
    header = f"`--fail-over 10%` fails, of {TRIAL_COUNT}"
    print_table([header, "Total's median", "One run a side", "Five runs a side"], rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        _print_speeds(Path(directory))
        _print_gate_results(_record_runs(Path(directory)))
