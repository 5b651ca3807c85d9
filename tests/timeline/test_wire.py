import numpy as np
import pytest

from latprobe.timeline.wire import NoStampsError, wire_stage

FIRST = 5_000_000_000 + np.arange(2000) * 1_000_000  # each packet's first software stamp
READ_AT = FIRST[0] - 1000 + np.arange(11) * 200_000_000  # when the clocks were compared
WIRE, BLUR = 7000, 300


def drifting(ns):
    return 1_800_000_037_000_000_000 + ns + ns * 80 // 1_000_000


def stage(clock=drifting, stamps=None, probe_ns=0):
    stamps = clock(FIRST - WIRE) if stamps is None else stamps
    misread = np.random.default_rng(0).integers(-BLUR, BLUR, len(READ_AT))
    readings = np.stack([READ_AT, clock(READ_AT + misread), np.full(len(READ_AT), BLUR)], axis=1)
    reads = np.stack([FIRST + 9000, stamps], axis=1)
    return wire_stage(FIRST, FIRST + 8000, reads, readings, probe_ns)


def test_offset_and_drift_go_and_the_stated_error_holds():
    wire = stage(probe_ns=100)
    assert np.abs(wire.raw_ns.rows() - WIRE).max() <= wire.floor_ns <= 4 * BLUR
    assert wire.ns.stats.p50 == wire.raw_ns.stats.p50 - 100
    assert (wire.ns.stats.n, wire.basis) == (2000, "estimated")


@pytest.mark.parametrize("step", [20_000, -(10**9)])
def test_packets_near_a_step_of_the_clock_are_left_out(step):
    wire = stage(lambda ns: drifting(ns) + step * (ns > FIRST[1100]))
    assert np.nanmax(np.abs(wire.raw_ns.rows() - WIRE)) <= wire.floor_ns <= 4 * BLUR
    assert wire.note.startswith("200 packets")


def test_each_packet_gets_its_own_stamp_or_none():
    delays = 5000 + np.arange(2000) % 2 * 50_000
    stamps = drifting(FIRST - delays) * (np.arange(2000) % 5 > 0)
    rows = stage(stamps=stamps).ns.rows()
    assert np.array_equal(np.isnan(rows), stamps == 0)
    assert np.nanmax(np.abs(rows - delays)) <= BLUR + 5


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"stamps": FIRST * 0}, "stamped no packet"),
        ({"clock": lambda ns: ns * 0 + 1}, "does not keep time"),
        ({"stamps": drifting(FIRST + 50_000)}, "later than"),
    ],
)
def test_stamps_that_mean_nothing_give_a_reason(options, reason):
    with pytest.raises(NoStampsError, match=reason):
        stage(**options)
