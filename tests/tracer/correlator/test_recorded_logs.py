"""Replays logs of numbered datagrams: as recorded, with ring overruns, and out of order."""

from collections import Counter

import numpy as np
import pytest

from latprobe.tracer.capture.rows import has_any_point, has_status
from tests.support.identity import (
    assert_all_accounted,
    assert_none_joined,
    get_numbers,
    split_by_hop,
)
from tests.tracer.correlator.logs import EVENT_TYPES, SAMPLES, is_header, load_log, replay_events
from tests.tracer.correlator.record_logs import CASES_BY_PROBES

SEED_COUNT = 10
MAX_GAP_EVENTS = 150
MAX_SKEW_NS = 200_000  # several events, at the speed of the emulated guest


def list_samples(*cases):
    return [
        (case, probes)
        for probes, recorded in CASES_BY_PROBES.items()
        for case in recorded
        if case in cases or not cases
    ]


def load_sample(case, probes):
    return load_log(SAMPLES / f"{case}.{probes}.npz")


def get_event_times(log):
    """A header has no time, so it gets that of its CPU's next event."""
    times_ns = log["events"]["time"].astype(np.int64)
    times_ns[is_header(log["events"])] = times_ns[~is_header(log["events"])].max()
    for cpu in np.unique(log["cpus"]):
        is_own = log["cpus"] == cpu
        times_ns[is_own] = np.minimum.accumulate(times_ns[is_own][::-1])[::-1]
    return times_ns


@pytest.mark.parametrize(("case", "probes"), list_samples())
def test_each_datagram_has_one_row_per_hop(case, probes):
    log = load_sample(case, probes)
    rows, counters = replay_events(log["config"], log["events"], log["cpus"])
    assert_all_accounted(case, log, rows)
    assert (counters["lost_events"], counters["lost_packets"]) == (0, 0)


@pytest.mark.parametrize(("case", "probes"), list_samples("gro"))
def test_gro_sample_has_merged_datagrams(case, probes):
    log = load_sample(case, probes)
    rows, _ = replay_events(log["config"], log["events"], log["cpus"])
    forwarded = split_by_hop(rows)["forwarded"]
    assert has_any_point(forwarded, "GRO").all()
    assert len(np.unique(forwarded["header"], axis=0)) < len(log["sends"])


@pytest.mark.parametrize(("case", "probes"), list_samples())
def test_ring_overrun_joins_no_packets_and_loses_only_those_in_flight(case, probes):
    log = load_sample(case, probes)
    events, cpus, times_ns = log["events"], log["cpus"], get_event_times(log)
    reads, sends = log["reads"], log["sends"]
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        start = rng.integers(len(events) - MAX_GAP_EVENTS)
        end = start + rng.integers(1, MAX_GAP_EVENTS)
        start_ns, end_ns = times_ns[start:end].min(), times_ns[start:end].max()
        gap = np.zeros(1, events.dtype)
        gap["type"], gap["time"], gap["key"] = EVENT_TYPES["GAP"], start_ns, end - start
        rows, counters = replay_events(
            log["config"],
            np.concatenate([events[:start], gap, events[end:]]),
            np.concatenate([cpus[:start], [0], cpus[end:]]),
        )
        assert counters["lost_events"] == end - start
        # The first event after the gap may have lost its header, and with it the number.
        has_header = rows["header_length"] > 0
        assert has_status(rows[~has_header], "COMPLETE").sum() <= 1
        assert not rows["header"][~has_header].any()
        rows = rows[has_header]
        assert_none_joined(case, log, rows)

        last_ns = sends[:, 2].copy()
        np.maximum.at(last_ns, reads[:, 0], reads[:, 2])
        first_ns = sends[:, 1]
        if case == "gro":  # a datagram is selected with the earlier one that it is merged into
            first_ns = first_ns[np.searchsorted(last_ns, first_ns)]
        is_unaffected = (last_ns < start_ns) | (first_ns > end_ns)
        read_counts = Counter(reads[:, 0].tolist())
        max_counts = {
            "sent": Counter(sends[:, 0].tolist()),
            "forwarded": Counter(read_counts.keys()),
            "received": read_counts,
        }
        for hop, complete in split_by_hop(rows[has_status(rows, "COMPLETE")]).items():
            counts = Counter(get_numbers(case, hop, complete, sends))
            assert not counts - max_counts[hop], (seed, hop)
            assert not is_unaffected[list(max_counts[hop] - counts)].any(), (seed, hop)


@pytest.mark.parametrize(("case", "probes"), list_samples("rps", "threaded-napi", "another-cpu"))
def test_reordering_between_cpus_joins_and_loses_no_packets(case, probes):
    """A probe reads the clock before it publishes its event, so another CPU's can overtake it."""
    log = load_sample(case, probes)
    orders = set()
    for seed in range(SEED_COUNT):
        delays_ns = np.random.default_rng(seed).integers(MAX_SKEW_NS, size=len(log["cpus"]))
        published_ns = get_event_times(log) + delays_ns
        for cpu in np.unique(log["cpus"]):
            is_own = log["cpus"] == cpu
            published_ns[is_own] = np.maximum.accumulate(published_ns[is_own])
        order = np.argsort(published_ns, kind="stable")
        rows, _ = replay_events(log["config"], log["events"][order], log["cpus"][order])
        assert_all_accounted(case, log, rows)
        orders.add(order.tobytes())
    assert len(orders) > 1
