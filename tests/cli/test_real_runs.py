"""What the measuring commands really produce goes through every output, and comes back."""

import os

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

from tests.support.cli import latprobe, report

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="measuring needs root")


@pytest.mark.parametrize(
    ("command", "form"),
    [("route --ping", "--hist"), ("tx", "--json"), ("rx", "--tree"), ("rtt --stack udp", "--json")],
)
def test_report_repeats_the_live_output(command, form, tmp_path):
    exports = ["--csv", "csv", "--html", "html", "--perfetto", "trace"]
    live = latprobe(*command.split(), "-n", 100, form, "-o", "run", *exports, cwd=tmp_path)
    assert live.returncode == 0, live.stderr
    assert latprobe("report", "run", form, cwd=tmp_path).stdout == live.stdout
    assert len(Trace.FromString((tmp_path / "trace").read_bytes()).packet) > 100


@pytest.mark.stress
def test_diff_finds_added_rules_and_nothing_else(tmp_path):
    for name, rules in (("before", 0), ("after", 100)):
        report("route", "--ping", "--rules", rules, "-o", name, cwd=tmp_path)
    changes = report("diff", "before", "after", cwd=tmp_path)["changes"]
    (stage,) = [c for c in changes if c["section"] == "stages" and c["verdict"] != "within noise"]
    assert "net_rx" in stage["name"]
    assert stage["verdict"] == "slower"
