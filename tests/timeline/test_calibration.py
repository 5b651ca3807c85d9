"""A simulated path with known stage times and known probe overhead."""

import numpy as np
import pytest

from latprobe.timeline.assembly import Assembly
from latprobe.timeline.batch import Batch
from latprobe.timeline.calibration import Calibration, ProbeSet
from latprobe.timeline.histograms import Histograms, parts_of, stage_times
from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.paths import Mark, Path
from latprobe.timeline.timestamps import RECORD, WEIGHT_UNIT, Timestamps, concatenate_timestamps

POINTS = ["CALL", "COPY", "HEADERS", "IP_OUT", "DRIVER"]
ENDPOINTS = ["CALL", "DRIVER"]
PATH = Path("sent", tuple(map(Mark, POINTS, ["a", "b", "c", "d", None], strict=True)))
STAGE_NS = [900, 0, 100, 2000]
OVERHEAD_NS = {"CALL": 200, "COPY": 150, "HEADERS": 260, "IP_OUT": 200, "DRIVER": 200}
REFERENCE = OverheadModel(default_unit_ns=1)  # every hit has the same weight
PROBE_SETS = {
    ProbeSet.ALL: POINTS,
    ProbeSet.ODD: ["CALL", "COPY", "IP_OUT", "DRIVER"],
    ProbeSet.EVEN: ["CALL", "HEADERS", "DRIVER"],
    ProbeSet.ENDPOINTS: ENDPOINTS,
}


def simulate_timestamps(attached, count=2000, noise=0.0, slowdown=1.0, seed=0, stage_ns=STAGE_NS):
    rng = np.random.default_rng(seed)
    records = np.zeros(count, RECORD)
    records["ns"] = 10**15 + np.arange(count) * 10**6
    # Both counters wrap on the way.
    records["hits"], records["weight"] = 2**16 - 2, 2**32 - 2 * WEIGHT_UNIT
    timestamps = {}
    for point, ns in zip(POINTS, [0, *stage_ns], strict=True):
        factors = slowdown * (1 + noise * rng.exponential(size=count))
        records["ns"] += np.rint(ns * factors).astype(int)
        if point in attached:
            add_hits(records, 1, OVERHEAD_NS[point])
        timestamps[point] = Timestamps.from_records(records, np.full(count, point in attached))
    return timestamps


def add_hits(records, hit_count, ns):
    records["ns"] += ns
    records["hits"] += hit_count
    records["weight"] += hit_count * WEIGHT_UNIT


def calibrate(round_count=1, noise=0.0, drift=0.0):
    calibration = Calibration()
    for round_index in range(round_count):
        for index, (probe_set, attached) in enumerate(PROBE_SETS.items()):
            slowdown, seed = 1 + drift * round_index, 4 * round_index + index
            block = simulate_timestamps(attached, 500, noise, slowdown, seed)
            calibration.add_block(probe_set, round_index, block)
    return calibration.estimate_overhead(POINTS, REFERENCE)


def assemble_stages(timestamps, model):
    assembly = Assembly(PATH, POINTS, [Batch.from_timestamps(PATH, timestamps)], model)
    return assembly, assembly.stages()


def test_overhead_is_estimated_and_subtracted_per_probe():
    model = calibrate()
    assert {point: model.get_hit_ns(point) for point in POINTS} == pytest.approx(OVERHEAD_NS, abs=5)
    _, stages = assemble_stages(simulate_timestamps(POINTS), model)
    assert [stage.ns.stats.p50 for stage in stages] == pytest.approx(STAGE_NS, abs=5)
    assert [stage.raw_ns.stats.p50 for stage in stages] == [1050, 260, 300, 2200]
    assert [stage.below_floor for stage in stages] == [False, True, False, False]


def test_floor_covers_an_endpoint_with_higher_overhead_than_assumed(monkeypatch):
    monkeypatch.setitem(OVERHEAD_NS, "DRIVER", 300)
    calibration = Calibration()
    for probe_set in (ProbeSet.ALL, ProbeSet.ENDPOINTS):
        calibration.add_block(probe_set, 0, simulate_timestamps(PROBE_SETS[probe_set]))
    model = calibration.estimate_overhead(POINTS, REFERENCE)
    subtracted_ns = sum(map(model.get_hit_ns, POINTS[1:]))
    error_ns = sum(OVERHEAD_NS[point] for point in POINTS[1:]) - subtracted_ns
    assert error_ns < model.compute_floor_ns(subtracted_ns) < 2 * error_ns


def test_overhead_estimate_with_drift_between_rounds():
    model = calibrate(round_count=10, noise=0.05, drift=0.1)
    assert model.average_ns == pytest.approx(np.mean(list(OVERHEAD_NS.values())), rel=0.05)


def test_overhead_estimate_with_some_slowed_blocks():
    calibration = Calibration()
    slowed = {(1, ProbeSet.ALL), (4, ProbeSet.ALL), (6, ProbeSet.ALL), (7, ProbeSet.ENDPOINTS)}
    for round_index in range(10):
        for probe_set in (ProbeSet.ALL, ProbeSet.ENDPOINTS):
            # Each block also begins slowly, as it does just after probes were attached.
            for slowdown in (1.4, 1.4 if (round_index, probe_set) in slowed else 1):
                block = simulate_timestamps(PROBE_SETS[probe_set], slowdown=slowdown)
                calibration.add_block(probe_set, round_index, block)
    assert calibration.estimate_overhead(POINTS, REFERENCE).average_ns == pytest.approx(203, abs=5)


def test_overhead_estimate_with_bimodal_latency():
    calibration = Calibration()
    order = np.random.default_rng(1).permutation(100)
    for probe_set, slow_count in ((ProbeSet.ALL, 51), (ProbeSet.ENDPOINTS, 49)):
        peaks = [
            simulate_timestamps(PROBE_SETS[probe_set], slow_count, slowdown=3),
            simulate_timestamps(PROBE_SETS[probe_set], 100 - slow_count),
        ]
        block = {p: concatenate_timestamps(peak[p] for peak in peaks).select(order) for p in POINTS}
        calibration.add_block(probe_set, 0, block)
    assert calibration.estimate_overhead(POINTS, REFERENCE).average_ns == pytest.approx(203, abs=5)


def test_no_estimate_if_more_probes_are_no_slower():
    calibration = Calibration()
    calibration.add_block(ProbeSet.ALL, 0, simulate_timestamps(POINTS))
    calibration.add_block(ProbeSet.ENDPOINTS, 0, simulate_timestamps(ENDPOINTS, slowdown=2))
    assert calibration.estimate_overhead(POINTS, REFERENCE) is None


def test_hits_between_points_are_subtracted(monkeypatch):
    for point in POINTS:
        monkeypatch.setitem(OVERHEAD_NS, point, 200)
    timestamps = simulate_timestamps(POINTS)
    for point in POINTS[3:]:
        add_hits(timestamps[point].records, 2, 400)
    _, stages = assemble_stages(timestamps, calibrate())
    assert [stage.ns.stats.p50 for stage in stages] == pytest.approx(STAGE_NS, abs=5)


def test_corrected_time_is_never_negative():
    _, stages = assemble_stages(simulate_timestamps(POINTS), OverheadModel(default_unit_ns=5000))
    assert [stage.ns.stats.min for stage in stages] == [0, 0, 0, 0]


def test_packet_with_a_missing_endpoint_or_unordered_timestamps_is_excluded():
    timestamps = simulate_timestamps(POINTS, count=10)
    timestamps["DRIVER"].ns[3] = 0
    timestamps["HEADERS"].ns[5] = timestamps["CALL"].ns[5]
    assembly, stages = assemble_stages(timestamps, calibrate())
    assert assembly.complete == 8
    assert {stage.ns.stats.n for stage in stages} == {8}


def test_wait_of_minutes_keeps_the_precision_of_the_next_stage():
    timestamps = simulate_timestamps(POINTS, stage_ns=[200 * 10**9, 0, 100, 2000])
    _, stages = assemble_stages(timestamps, calibrate())
    assert stages[0].ns.stats.p50 == pytest.approx(200e9, rel=1e-6)
    assert stages[2].ns.stats.p50 == pytest.approx(100, abs=5)


def test_histograms_agree_with_exact_statistics_within_a_bin():
    timestamps, model = simulate_timestamps(POINTS, noise=0.5), calibrate()
    assembly, stages = assemble_stages(timestamps, model)
    histograms = Histograms("sent", PATH)
    times = stage_times(Batch.from_timestamps(PATH, timestamps), parts_of(PATH), model)
    histograms.add(times, np.arange(2000))
    binned = histograms.timeline(model, None)
    for exact, rounded in zip(stages, binned.stages, strict=True):
        assert rounded.ns.stats.n == 2000
        assert rounded.ns.stats.p99 == pytest.approx(exact.ns.stats.p99, rel=0.01, abs=1)
    for tail in (binned.tail, assembly.tail(assembly.total(), stages)):
        assert max(tail, key=tail.get) == "d"
