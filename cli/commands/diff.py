"""`latprobe diff`: two saved runs, or two directories of repeated runs, compared."""

import re
from pathlib import Path
from typing import Any

import click
lazy from msgspec import to_builtins

from latprobe.cli.options import NS_PER_UNIT
from latprobe.cli.output import json_option, print_json
from latprobe.host.errors import LatprobeError, UsageError
lazy from latprobe.cli.views.diff import format_failures, render
lazy from latprobe.cli.views.layout import print_parts
lazy from latprobe.timeline.compare import DEFAULT_PERCENTILES, compare_runs
lazy from latprobe.timeline.gate import Limit, apply_limit
lazy from latprobe.timeline.run_set import RunSet, load_run_set
lazy from latprobe.timeline.shifts import QUANTILES, Percentile

_AMOUNT = re.compile(rf"(\d{{1,12}}(?:\.\d+)?) ?(%|{'|'.join(NS_PER_UNIT)}|)")


def _parse_limit(_: click.Context, __: click.Parameter, text: str | None) -> Limit | None:
    if text is None:
        return None
    if not (match := _AMOUNT.fullmatch(text.strip())):
        raise click.BadParameter("give a percentage or a time, such as 10%, 200ns or 1.5us")
    amount, unit = float(match[1]), match[2]
    return Limit(amount * NS_PER_UNIT[unit], "ns") if unit in NS_PER_UNIT else Limit(amount, "%")


def _parse_fraction(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not (match := _AMOUNT.fullmatch(text.strip())) or match[2] in NS_PER_UNIT:
        raise click.BadParameter("give a percentage, such as 5%")
    return float(match[1]) / 100


def _parse_percentiles(_: click.Context, __: click.Parameter, text: str | None) -> list[Percentile]:
    if text is None:
        return list(DEFAULT_PERCENTILES)
    names = {name.strip().lower().replace("p99.9", "p999") for name in text.split(",")}
    if not names <= QUANTILES.keys():
        raise click.BadParameter(f"give one or more of {', '.join(QUANTILES)}, such as p50,p99")
    return [percentile for percentile in QUANTILES if percentile in names]


@click.command("diff")
@click.argument("a", type=click.Path(readable=False, path_type=Path))
@click.argument("b", type=click.Path(readable=False, path_type=Path))
@click.option(
    "--fail-over",
    "limit",
    metavar="LIMIT",
    callback=_parse_limit,
    help="Exit 1 if a percentile is slower beyond noise and by more than this (10%, 200ns, 1.5us),"
    " or if B loses more packets.",
)
@click.option(
    "--at",
    "percentiles",
    metavar="LIST",
    callback=_parse_percentiles,
    help="The percentiles to judge, of p50, p90, p99 and p999.  [default: p50,p99]",
)
@click.option(
    "--noise",
    metavar="PERCENT",
    callback=_parse_fraction,
    help="How far the fastest packets move between runs of one set-up."
    "  [default: from the repeats; without them 20%, and 0% in the exact guest]",
)
@json_option
def command(
    a: Path,
    b: Path,
    limit: Limit | None,
    percentiles: list[Percentile],
    noise: float | None,
    as_json: bool,
) -> None:
    """Compare two saved runs: what changed from A to B.

    A and B may be directories of repeated runs. The noise is then measured from the repeats.
    """
    sides = {"A": load_run_set(a), "B": load_run_set(b)}
    a_command, b_command = (side.first_run.command for side in sides.values())
    if a_command != b_command and "report" not in (a_command, b_command):
        raise UsageError(
            f"{a} was saved by `{a_command}`, and {b} by `{b_command}`",
            "compare two runs of one command",
        )
    a_runs, b_runs = (list(side.runs.values()) for side in sides.values())
    comparison = compare_runs(a_runs, b_runs, noise, percentiles)
    no_common_metric = LatprobeError(
        f"{a} and {b} have no timed stage, read or stack in common",
        "see what each contains with `latprobe report`",
    )
    has_common_metric = any(change.a and change.b for change in comparison.changes)
    if not has_common_metric and not comparison.losses:
        raise no_common_metric

    gate = apply_limit(comparison, limit, b_runs) if limit else None
    if as_json:
        document: dict[str, Any] = {
            name.lower(): _describe_side(side) for name, side in sides.items()
        }
        document |= {"changed": comparison.changed_names, "failed": gate and gate.failed_names}
        print_json("diff", document | to_builtins(comparison))
    else:
        print_parts(render(comparison, sides, gate))

    if gate and gate.failed_names:
        raise LatprobeError(format_failures(gate))
    if not has_common_metric:
        raise no_common_metric
    if gate and not any(change.is_judged for change in comparison.changes):
        if any(change.verdict == "too few samples" for change in comparison.changes):
            raise LatprobeError("too few samples to apply --fail-over", "measure with a larger -n")
        raise LatprobeError(
            "cannot apply --fail-over: the traces bound their stages by different events",
            "record both with the same events",
        )


def _describe_side(side: RunSet) -> dict[str, Any]:
    return {
        "file": str(side.path),
        "machine": to_builtins(side.first_run.machine),
        "runs": [str(path) for path in side.runs],
        "skipped": [str(path) for path in side.skipped],
        "partial": bool(side.partial_paths),
    }
