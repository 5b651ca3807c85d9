"""Whole commands, as a shell would time them."""

import sys
import tempfile
from pathlib import Path

from bench.table import print_table
from bench.timing import best_seconds
from latprobe.host.netns import Namespace
from tests.support.cli import LATPROBE
from tests.topology.listings import DUMPED, SWITCHED

TRIES = 5


def main() -> None:
    # In an empty namespace, so that `doctor` finds none of this machine's NICs.
    with tempfile.TemporaryDirectory() as folder, Namespace.create() as empty, empty.entered():
        text, dump = Path(folder, "text"), Path(folder, "dump")
        text.write_text(SWITCHED)
        dump.write_text(DUMPED)
        commands = {
            "Python, doing nothing": [sys.executable, "-c", ""],
            "`--help`": [LATPROBE, "--help"],
            "`topo --from`, `lspci -vv` text": [LATPROBE, "topo", "--from", text],
            "`topo --from`, a hex dump": [LATPROBE, "topo", "--from", dump],
            "`doctor`": [LATPROBE, "doctor"],
            "`route --ping`": [LATPROBE, "route", "--ping", "--private"],
        }
        rows = [[name, f"{best_seconds(argv, TRIES):.2f}"] for name, argv in commands.items()]
    print_table(["Command", f"Seconds, best of {TRIES}"], rows)
