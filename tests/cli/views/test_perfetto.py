from collections import defaultdict, namedtuple
from copy import replace

import numpy as np
import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

from latprobe.cli.views.perfetto import save
from latprobe.host.files import WriteError
from latprobe.timeline.series import Series
from latprobe.timeline.stages import SlowPacket
from tests.support import runs

Slice = namedtuple("Slice", "track name start length depth row")


@pytest.fixture
def slices(tmp_path):
    def decode(run):
        """Pairs begins with ends as Perfetto does: by track, in order of time."""
        save(run, tmp_path / "trace")
        packets = Trace.FromString((tmp_path / "trace").read_bytes()).packet
        names = {p.track_descriptor.uuid: p.track_descriptor.name for p in packets}
        stacks, found = defaultdict(list), []
        events = (packet for packet in packets if packet.HasField("track_event"))
        for packet in sorted(events, key=lambda packet: packet.timestamp):
            assert packet.trusted_packet_sequence_id
            event, stack = packet.track_event, stacks[packet.track_event.track_uuid]
            if event.type == TrackEvent.TYPE_SLICE_BEGIN:
                stack.append(packet)
                continue
            assert event.type == TrackEvent.TYPE_SLICE_END
            (annotation,) = stack[0].track_event.debug_annotations
            begin = stack.pop()
            timing = begin.timestamp, packet.timestamp - begin.timestamp
            track, name = names[event.track_uuid], begin.track_event.name
            found.append(Slice(track, name, *timing, len(stack), annotation.uint_value))
        assert not any(stacks.values())
        return sorted(found, key=lambda one: (one.row, one.start, one.depth))

    return decode


def test_stages_nest_in_their_packet_and_absent_ones_are_left_out(slices):
    stages = [runs.stage("a", np.array([10, np.nan])), runs.stage("b", np.array([-3, 200.4]))]
    run = replace(runs.route(), stages=stages, start_ns=Series("start_ns", np.array([5, 2**45])))
    assert slices(run) == [
        Slice("route", "packet", 5, 10, 0, 0),
        Slice("route", "a", 5, 10, 1, 0),
        Slice("route", "b", 15, 0, 1, 0),
        Slice("route", "packet", 2**45, 200, 0, 1),
        Slice("route", "b", 2**45, 200, 1, 1),
    ]


def test_an_estimated_first_stage_lies_before_the_first_stamp(slices):
    wire = runs.stage("wire", np.array([300, np.nan]), basis="estimated")
    stages = [wire, runs.stage("irq", np.array([10.0, 20.0]))]
    run = replace(runs.route(), stages=stages, start_ns=Series("start_ns", np.array([1000, 5000])))
    assert [one[1:4] for one in slices(run)] == [
        ("packet", 700, 310),
        ("wire (estimated)", 700, 300),
        ("irq", 1000, 10),
        ("packet", 5000, 20),
        ("irq", 5000, 20),
    ]


def test_packets_that_overlap_keep_their_own_times(slices):
    count, chance = 17_000, np.random.default_rng(1)
    starts = chance.integers(0, 5_000_000, count)
    lengths = chance.lognormal(6, 2, count).round()
    run = replace(runs.route(), stages=[runs.stage("a", lengths)], start_ns=Series("s", starts))
    found = [(one.start, one.length, one.depth) for one in slices(run)]
    assert found == list(zip(starts, lengths, [0] * count, strict=True))


def test_samples_without_times_say_that_they_lie_end_to_end(slices):
    found = slices(runs.rtt())
    assert [one.length for one in found] == runs.durations(9000, 500).tolist()
    assert {one.track for one in found} == {"udp (end to end, not at the true times)"}


def test_a_watch_gives_its_slowest_packets(slices):
    slow = [SlowPacket("rx", 777, 0, "flow", 30.0, {"driver": 10.0, "stack": 20.0}, [])]
    found = slices(replace(runs.watch(), slow=slow))
    assert [one[1:4] for one in found] == [
        ("packet", 777, 30),
        ("driver", 777, 10),
        ("stack", 787, 20),
    ]


def test_a_run_with_no_packets_is_refused(tmp_path):
    with pytest.raises(WriteError, match="no single packets"):
        save(runs.topo(), tmp_path / "trace")
    assert list(tmp_path.iterdir()) == []
