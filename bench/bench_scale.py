"""`tx` at the sender's full rate: lost records, time and memory at 1 and 10 million packets."""

import json
from pathlib import Path

from bench.places import each_place
from bench.table import print_table
from bench.timing import seconds_and_mib
from tests.support.cli import LATPROBE
from tests.support.places import named_chain
from tests.support.truth import Traffic

_COUNTS = (10**6, 10**7)


def _measured(folder: Path, *arguments: object) -> list[object]:
    output = Path(folder, "tx.json")
    seconds, mib = seconds_and_mib([LATPROBE, "tx", "--json", *arguments], output)
    packets = json.loads(output.read_text())["packets"]
    counts = [f"{packets[key]:,}" for key in ("seen", "complete", "lost_events")]
    return [*counts, f"{seconds:.1f}", f"{packets['seen'] / seconds:,.0f}", f"{mib:.0f}"]


def main() -> None:
    for _, here, truth in each_place(guests=False):
        rows = [["own", *_measured(here.folder, "-n", count, "--rate", 0)] for count in _COUNTS]
        with named_chain(here, 2) as hosts:
            for count in _COUNTS:
                argv = truth.argv("call", *hosts, Traffic(count=count))
                rows.append(["COMMAND", *_measured(here.folder, "--", *argv)])
        print_table(["Sender", "Seen", "Complete", "Lost", "Seconds", "A second", "MiB"], rows)
