"""Drops, incomplete packets, lost events and lost round trips in `diff`."""

from copy import replace

import pytest

from latprobe.timeline.compare import compare_runs
from latprobe.timeline.gate import Limit, apply_limit
from latprobe.timeline.stages import Packets
from tests.support import runs


def create_run(seen=10_000, dropped=0, incomplete=0, lost_events=0):
    packets = Packets(seen, seen - dropped - incomplete, incomplete, lost_events, dropped)
    return replace(runs.route(100), packets=packets)


def judge_losses(a_runs, b_runs):
    """Return each loss's verdict, and whether the gate fails."""
    comparison = compare_runs(a_runs, b_runs)
    gate = apply_limit(comparison, Limit(10, "%"), b_runs)
    return {loss.name: loss.verdict for loss in comparison.losses}, bool(gate.failed_names)


@pytest.mark.parametrize(
    ("a", "b", "verdicts", "fails"),
    [
        ({}, {}, {}, False),
        ({}, {"dropped": 100}, {"dropped packets": "higher"}, True),
        ({}, {"dropped": 99}, {"dropped packets": "higher"}, False),
        ({}, {"seen": 50, "dropped": 1}, {"dropped packets": "higher"}, True),
        ({"seen": 50}, {"seen": 50, "dropped": 1}, {"dropped packets": "within noise"}, False),
        ({"dropped": 9000}, {}, {"dropped packets": "lower"}, False),
        (
            {"dropped": 500},
            {"seen": 20_000, "dropped": 1010},
            {"dropped packets": "within noise"},
            False,
        ),
        ({}, {"incomplete": 500}, {"incomplete packets": "higher"}, False),
        ({}, {"incomplete": 5000}, {"incomplete packets": "higher"}, True),
        ({}, {"lost_events": 170_000}, {"lost events": "higher"}, True),
    ],
)
def test_packet_counts(a, b, verdicts, fails):
    assert judge_losses([create_run(**a)], [create_run(**b)]) == (verdicts, fails)


def test_lost_round_trips():
    lossy = replace(runs.rtt(), stacks=[replace(runs.rtt().stacks[0], sent=1000, lost=500)])
    assert judge_losses([runs.rtt()], [lossy]) == ({"udp lost round trips": "higher"}, True)


def test_a_rate_within_the_range_of_the_repeats_is_noise():
    a = [create_run(dropped=count) for count in (0, 900, 0)]
    b = [create_run(dropped=count) for count in (800, 0, 700)]
    assert judge_losses(a, b) == ({"dropped packets": "within noise"}, False)


def test_a_trace_has_no_drop_count():
    trace = replace(create_run(), command="report", settings={"path": "forwarded"})
    (loss,) = compare_runs([trace], [create_run(dropped=9000)]).losses
    assert (loss.a, loss.verdict) == (None, "only in B")
