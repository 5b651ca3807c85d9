"""Times several private networks in turn with one set of probes, so that drift hits all alike."""

import random
import time
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass

import numpy as np

from latprobe.host.errors import LatprobeError
from latprobe.host.machine import this_machine
from latprobe.host.stop import defer_stop, get_stop_reason
from latprobe.measure import runner
from latprobe.measure.config import PacketFilter, TrafficConfig
from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.paths import RECEIVED, XDP_POINTS
from latprobe.timeline.series import Array
from latprobe.timeline.stages import Packets, Probes
from latprobe.timeline.sweep import MIN_ROUNDS, SweepPoint
from latprobe.tracer.capture import results
from latprobe.tracer.capture.blocks import Progress, send_block
from latprobe.tracer.capture.capture import BlockKind, Capture
from latprobe.tracer.capture.session import ProbeSession, open_session

PATH = RECEIVED.without(XDP_POINTS)

_MAX_ROUNDS = 20
_BURST_SIZE = 50
_SETTLING_COUNT = 10  # packets that bring a network's rules back into the caches
_MIN_BLOCK_SIZE = 10
_CALIBRATION_COUNT = 3000  # packets, however few are timed: every point rests on them
_EMULATED_CALIBRATION_COUNT = 100
_BUSY_FIX = "run it again when the machine is less busy"


@dataclass(frozen=True)
class Case:
    """A network under one firewall and rule count, with its traffic ready."""

    filter: str
    rules: int
    workload: runner.GeneratedWorkload


@dataclass(frozen=True)
class CaseResult:
    point: SweepPoint
    medians: Array  # one for each round
    packets: Packets


@dataclass(frozen=True)
class RoundResults:
    groups: list[list[CaseResult]]
    probes: Probes
    notes: list[str]


def measure_in_rounds(
    groups: Sequence[Sequence[Case]],
    traffic: TrafficConfig,
    packet_filter: PacketFilter,
    progress: Progress,
) -> RoundResults:
    """A group's cases run next to each other. The probes are calibrated on the very first."""
    assert traffic.count
    config = runner.build_capture_config(
        packet_filter, reads=True, ipv6=traffic.ipv6, protocol=traffic.protocol
    )
    with open_session(config) as session:
        count = _EMULATED_CALIBRATION_COUNT if this_machine().emulated else _CALIBRATION_COUNT
        workload = groups[0][0].workload
        workload = replace(workload, traffic=replace(traffic, count=count, warmup=count // 10))
        progress("calibrating")
        calibration = runner.capture_generated(session, workload, packet_filter)
        model = runner.require_model(calibration, _BUSY_FIX)

        captures = [[_CaseCapture(case, session) for case in group] for group in groups]
        round_count = _choose_round_count(traffic.count)
        for index in range(round_count):
            progress(f"timing packets: round {index + 1} of {round_count}")
            size = traffic.count * (index + 1) // round_count - traffic.count * index // round_count
            for group in random.sample(captures, len(captures)):
                for capture in random.sample(group, len(group)):
                    capture.run_block(size)
            if get_stop_reason():
                break
        return RoundResults(
            [
                _drop_incomplete_round([each.summarize(model) for each in group])
                for group in captures
            ],
            results.summarize_probes(calibration, model, PATH.points),
            results.list_notes(calibration),
        )


def _drop_incomplete_round(group: list[CaseResult]) -> list[CaseResult]:
    """After a fault, one case may have no median for the last round."""
    round_count = min(len(result.medians) for result in group)
    return [replace(result, medians=result.medians[:round_count]) for result in group]


def _choose_round_count(packet_count: int) -> int:
    if this_machine().exact:
        return 1
    max_rounds = MIN_ROUNDS if this_machine().emulated else _MAX_ROUNDS
    return min(max(packet_count // _MIN_BLOCK_SIZE, MIN_ROUNDS), max_rounds, packet_count)


class _CaseCapture:
    def __init__(self, case: Case, session: ProbeSession) -> None:
        self._case = case
        self._capture = Capture(session, case.workload.select_packets(session))
        self._round_starts_ns: list[int] = []

    def run_block(self, size: int) -> None:
        capture, workload = self._capture, self._case.workload
        workload.select_packets(capture.session)
        with defer_stop():
            send_block(capture, workload.send, _SETTLING_COUNT)
        self._round_starts_ns.append(time.monotonic_ns())
        capture.begin_block(BlockKind.TIMED)
        for sent_count in range(0, size, _BURST_SIZE):  # the sender waits for each lost packet
            with defer_stop():  # every case needs packets in the last round to be comparable
                send_block(capture, workload.send, min(_BURST_SIZE, size - sent_count))
            capture.collect()
            if get_stop_reason():
                break
            if drops := capture.list_drops():
                raise LatprobeError(f"the kernel dropped test packets ({drops[0].reason})")
        capture.begin_block(BlockKind.DISCARD)
        capture.collect(flush=True)

    def summarize(self, model: OverheadModel) -> CaseResult:
        case, capture = self._case, self._capture
        (received,) = capture.classes
        prefix = f"{case.filter.replace('-', '_')}_{case.rules}_"
        assembly = results.assemble_class(capture, received, model, prefix)
        starts_ns = assembly.column(lambda batch: batch.start_ns)
        rounds = np.searchsorted(self._round_starts_ns, starts_ns)
        if len(np.unique(rounds)) < max(len(self._round_starts_ns) - bool(get_stop_reason()), 1):
            raise LatprobeError(f"too few packets could be followed under {case.filter}", _BUSY_FIX)
        total = assembly.total()
        totals_ns = total.ns.rows() if total.ns else None
        assert total.ns and totals_ns is not None
        return CaseResult(
            SweepPoint(
                filter=case.filter,
                rules=case.rules,
                ns=total.ns,
                raw_ns=total.raw_ns,
                stages_ns={
                    stage.name: stage.stats.p50 for stage in assembly.stages() if stage.stats
                },
            ),
            np.array([np.median(totals_ns[rounds == index]) for index in np.unique(rounds)], float),
            results.count_packets(capture, received, assembly.complete, assembly.path),
        )
