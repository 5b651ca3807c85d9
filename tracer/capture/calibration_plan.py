"""Which probes stay attached in each block of a calibration, and the overhead that follows."""

from copy import replace
from dataclasses import dataclass

from latprobe.host.machine import this_machine
from latprobe.timeline.calibration import ProbeSet
from latprobe.timeline.overhead import OverheadModel
from latprobe.tracer.capture.capture import BlockKind, Capture
from latprobe.tracer.capture.rows import ENTRY_POINTS

_END_POINTS = ("RETURNED", "DRIVER")
_MAX_RELATIVE_ERROR = 0.5

# Beside the probes at a span's ends, the correlator needs these to identify a packet.
_TO_FORWARD = {"backlog", "consumed", "dropped", "tx_completed"}
_TO_READ = {"fork", "data_ready", "data_readable", "tcp_segment", "dropped"}
_TO_READ |= {"tcp_read", "udp_read", "message_read"}
# These also give timestamps that are not their own.
_SHARED_PROBES = {"waking", "task_switch", "call_entry"}


@dataclass(frozen=True)
class CalibrationPlan:
    capture: Capture
    span: list[str]  # the points that most packets pass, from their first event to their last
    probe_names: dict[ProbeSet, set[str]]

    def list_probe_sets(self, round_index: int, has_few_rounds: bool) -> list[ProbeSet]:
        """Return the blocks that follow a round's block with all probes.

        Attaching a probe again must wait for the kernel, and meanwhile the machine drifts. So the
        interleaved sets alternate by round.
        """
        if has_few_rounds:
            probe_sets = [ProbeSet.ODD, ProbeSet.ENDPOINTS, ProbeSet.EVEN]
        else:
            probe_sets = [ProbeSet.EVEN if round_index % 2 else ProbeSet.ODD, ProbeSet.ENDPOINTS]
        everything = self.probe_names[ProbeSet.ALL]
        return [each for each in probe_sets if self.probe_names[each] != everything]

    def estimate_overhead(self, empty_call_ns: float = 0) -> OverheadModel:
        reference = self.capture.session.get_reference_model()
        has_caches = not this_machine().emulated
        model = self.capture.calibration.estimate_overhead(self.span, reference, has_caches)
        if not model or model.relative_error > _MAX_RELATIVE_ERROR:
            # A noisy value is still the best there is, but no hit costs less than a warm one.
            if model and model.average_ns > reference.average_ns:
                model = replace(model, basis="estimated", reason="a noisy measurement in place")
            else:
                model = replace(
                    reference, reason=f"{reference.reason}, since noise hid it in place"
                )
        return replace(model, empty_call_ns=empty_call_ns)


def plan_calibration(capture: Capture) -> CalibrationPlan | None:
    """Plan from the warm-up's packets. Returns None if they show no complete path."""
    session, samples = capture.session, capture.samples[BlockKind.WARMUP]
    if not samples:
        return None
    counts = {point: sum(int(each[point].passed.sum()) for each in samples) for point in samples[0]}
    majority_points = [point for point, count in counts.items() if 2 * count > max(counts.values())]
    first = next((point for point in majority_points if point in ENTRY_POINTS), None)
    last = next((point for point in _END_POINTS if point in majority_points), None)
    if first is None or last is None:
        return None
    if first == "BACKLOG" and last == "DRIVER" and capture.is_handed_over:
        last = "POSTED"  # the next device's backlog, which needs no second probe
    span = majority_points[majority_points.index(first) : majority_points.index(last) + 1]

    def find_probes(*points: str) -> set[str]:
        return {name for name, row in session.probes.items() if row.points & set(points)}

    everything = set(session.probes)
    endpoints = find_probes(first, "XDP", "XDP_DONE", *[last] * (last != "POSTED"))
    if first != "CALL":
        endpoints |= _TO_READ if last == "RETURNED" else _TO_FORWARD
        if first != "BACKLOG" or session.config.uses_marks or session.config.logs_headers:
            endpoints |= {"received", "gro", "gro_frags"}
    # A function probe is slow to attach, so one that times nothing here is left on.
    idle_probes = everything - find_probes(*majority_points)
    endpoints |= {name for name in idle_probes if not session.probes[name].is_tracepoint}
    endpoints &= everything
    kept = endpoints | _SHARED_PROBES & everything
    inner_points = span[1:-1]
    probe_names = {
        ProbeSet.ALL: everything,
        ProbeSet.ODD: everything - find_probes(*inner_points[1::2]) | kept,
        ProbeSet.EVEN: everything - find_probes(*inner_points[0::2]) | kept,
        ProbeSet.ENDPOINTS: endpoints,
    }
    return CalibrationPlan(capture, span, probe_names)
