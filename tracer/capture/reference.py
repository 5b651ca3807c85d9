"""The overhead of each kind of probe hit with warm caches, from a system call in a tight loop."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.series import Array
from latprobe.timeline.timestamps import WEIGHT_UNIT
from latprobe.tracer.capture.backend import ProbeBackend
from latprobe.tracer.capture.correlator import load_library
from latprobe.tracer.capture.layouts import get_enum
from latprobe.tracer.capture.trace_points import TracePoint

# A function probe's event is named after its row or its point, except for these.
_OTHER_EVENTS = {"ip_receive_list": ["IP_RX_LIST"], "ip6_receive_list": ["IP_RX_LIST"]}
_OTHER_EVENTS |= {"data_readable": ["TCP_READY", "UDP_READY"]}
_MAX_FUNCTION_WEIGHT = 4 * WEIGHT_UNIT  # a ratio beyond this is noise


@dataclass(frozen=True)
class ReferenceOverhead:
    """A weight is relative to a tracepoint hit that logs an event, which has WEIGHT_UNIT."""

    tracepoint_ns: float
    function_weight: int
    silent_weight: int  # of a hit that logs nothing

    def get_weight(self, row: TracePoint) -> int:
        return WEIGHT_UNIT if row.is_tracepoint else self.function_weight

    def get_event_weights(self, probes: Iterable[TracePoint]) -> Array:
        """Return the weight of each event type, for `struct correlator_config`."""
        types = get_enum("event_type", "EVENT_")
        weights = np.full(types["TYPE_COUNT"], WEIGHT_UNIT)
        for row in probes:
            if not row.is_tracepoint:
                names = {row.name.upper(), *row.points, *_OTHER_EVENTS.get(row.name, ())}
                weights[[types[name] for name in names & types.keys()]] = self.function_weight
        # A header is written like an event, with no call into the probe.
        weights[types["HEADER_START"]] = WEIGHT_UNIT - self.silent_weight
        weights[[types["HEADER_END"], types["GAP"]]] = 0
        return weights

    def build_model(self, probes: Collection[TracePoint]) -> OverheadModel:
        # Where a tracepoint and a function give the same point, the tracepoint is the usual one.
        rows = sorted(probes, key=lambda row: row.is_tracepoint)
        weights = {point: self.get_weight(r) / WEIGHT_UNIT for r in rows for point in r.points}
        return OverheadModel.from_estimate(self.tracepoint_ns, weights, "from a hot loop")


def measure_reference_overhead(backend: ProbeBackend) -> ReferenceOverhead:
    """Time the reference call with and without each kind of probe, and detach them all."""
    control = backend.state["control"]

    def measure_call_ns(*names: str, is_muted: bool = False) -> float:
        backend.attach(names)
        control["mutes_reference"] = is_muted
        return float(load_library().measure_reference_call_ns())

    has_functions = "reference_function" in backend.trace_points
    function_ns = measure_call_ns("reference_function") if has_functions else 0
    untraced_ns = measure_call_ns()
    silent_ns = measure_call_ns("reference_tracepoint", is_muted=True)
    traced_ns = measure_call_ns("reference_tracepoint")
    untraced_ns = min(untraced_ns, measure_call_ns())
    hit_ns = max(traced_ns - untraced_ns, 1)

    def compute_weight(call_ns: float, low: int, high: int) -> int:
        return int(np.clip(round(WEIGHT_UNIT * (call_ns - untraced_ns) / hit_ns), low, high))

    return ReferenceOverhead(
        hit_ns,
        compute_weight(function_ns, WEIGHT_UNIT // 2, _MAX_FUNCTION_WEIGHT),
        compute_weight(silent_ns, 1, WEIGHT_UNIT),
    )
