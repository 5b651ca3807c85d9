"""Runs a capture over either workload: traffic that latprobe generates, or external traffic."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from copy import replace
from dataclasses import dataclass
from typing import Any

from latprobe.host.errors import LatprobeError
from latprobe.host.stop import defer_stop, get_stop_reason, suppress_after_stop
from latprobe.measure.config import ExternalTraffic, PacketFilter, TrafficConfig
from latprobe.measure.processes import (
    FollowedProcesses,
    find_descendants,
    follow_processes,
    run_command,
)
from latprobe.timeline.assembly import Assembly
from latprobe.timeline.calls import Call, Function
from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.run import Run
from latprobe.tracer.analysis.slow import SlowPackets
from latprobe.tracer.capture.blocks import POLL_INTERVAL_S, Progress, Traffic, finish_capture
from latprobe.tracer.capture.capture import BatchSink, BlockKind, Capture
from latprobe.tracer.capture.classes import PacketClass
from latprobe.tracer.capture.config import MAX_FUNCTIONS, CaptureConfig
from latprobe.tracer.capture.generated import capture_generated_traffic
from latprobe.tracer.capture.session import ProbeSession, open_session
lazy from latprobe.tracer.analysis.function_choice import select_functions_to_profile
lazy from latprobe.tracer.analysis.functions import profile_functions

_SYNTHETIC_DURATION_S = 1.5
_MIN_SYNTHETIC_RATE, _BACK_TO_BACK_RATE = 100, 50_000


@dataclass(frozen=True)
class GeneratedWorkload:
    traffic: TrafficConfig  # with its defaults applied
    send: Traffic
    # Selects the workload's packets in a session, and returns their classes.
    select_packets: Callable[[ProbeSession], list[PacketClass]]


SyntheticWorkload = Callable[[TrafficConfig], AbstractContextManager[GeneratedWorkload]]


def build_capture_config(packet_filter: PacketFilter, **fields: Any) -> CaptureConfig:
    fields.setdefault("expression", packet_filter.expression)
    return CaptureConfig(
        tracepoints_only=packet_filter.tracepoints_only, backend=packet_filter.backend, **fields
    )


def create_capture(
    session: ProbeSession,
    classes: Sequence[PacketClass],
    packet_filter: PacketFilter,
    sink: BatchSink | None = None,
    limit: int | None = None,
) -> Capture:
    slow = None
    if packet_filter.slowest or packet_filter.slower_than is not None:
        slow = SlowPackets(packet_filter.slowest, packet_filter.slower_than, session.correlator)
    return Capture(session, classes, slow, sink, limit)


def capture_generated(
    session: ProbeSession,
    workload: GeneratedWorkload,
    packet_filter: PacketFilter,
    progress: Progress = lambda activity: None,
) -> Capture:
    """Time the workload's packets, and calibrate the probes between them."""
    traffic = workload.traffic
    assert traffic.count and traffic.warmup and traffic.cpu is not None
    capture = create_capture(session, workload.select_packets(session), packet_filter)
    capture_generated_traffic(
        capture, workload.send, traffic.count, traffic.warmup, traffic.cpu, progress
    )
    return capture


def require_model(capture: Capture, fix: str) -> OverheadModel:
    """Return the overhead that `capture_generated` measured, or raise why there is none."""
    if capture.model:
        return capture.model
    if drops := capture.list_drops():
        cause = f"the kernel dropped {drops[0].count} of the packets: {drops[0].reason}"
        raise LatprobeError(cause, fix)
    raise LatprobeError("too few packets passed the whole path to be timed", fix)


def measure_function_times(
    config: CaptureConfig,
    workload: GeneratedWorkload,
    trees: Sequence[Call],
    assembly: Assembly,
    progress: Progress,
) -> list[Function] | None:
    """Profile the functions of `trees` that matter most. Only BPF probes a function's exit."""
    functions = select_functions_to_profile(trees, MAX_FUNCTIONS)
    if not functions or get_stop_reason():
        return None
    progress("timing functions")
    config = replace(config, functions=functions, backend="bpf")
    with suppress_after_stop(), open_session(config) as session:
        capture = Capture(session, workload.select_packets(session))
        return profile_functions(capture, workload.send, assembly) or None
    return None


@contextmanager
def observe_external(
    capture: Capture, traffic: ExternalTraffic
) -> Iterator[tuple[Callable[[], bool], FollowedProcesses]]:
    """Attach all probes and start the traffic; they stay attached until the block ends.

    Yields a function that waits briefly, collects, and returns whether the run goes on.
    """
    session, packet_filter = capture.session, traffic.packet_filter
    with ExitStack() as stack:
        processes = FollowedProcesses(follow_processes(session, traffic, stack))
        session.set_sample_interval(packet_filter.sample)
        stack.enter_context(session.drain_in_background(avoided_cpu=traffic.cpu))
        session.attach_probes()
        # The fork probe is attached by now, so no child falls between it and this list.
        session.add_processes(find_descendants(packet_filter.pids))
        capture.begin_block(BlockKind.TIMED)
        if traffic.command:
            stack.enter_context(run_command(traffic, processes))
        deadline = time.monotonic() + (packet_filter.duration or math.inf)

        def poll_capture() -> bool:
            has_ended = get_stop_reason() or processes.have_ended() or capture.is_full
            if has_ended or time.monotonic() >= deadline:
                return False
            time.sleep(POLL_INTERVAL_S)
            capture.collect()
            return True

        yield poll_capture, processes
        finish_capture(capture)


def capture_external(
    capture: Capture,
    traffic: ExternalTraffic,
    open_synthetic: SyntheticWorkload,
    empty_message: str,
    progress: Progress,
) -> tuple[OverheadModel, int]:
    """Time `traffic` until it ends. Return the probes' overhead and the COMMAND's exit status.

    Calibration detaches probes, which would hide packets. So it runs afterwards, on like traffic
    in a private network. `empty_message` is the error if there were no packets.
    """
    progress("attaching the probes")
    with observe_external(capture, traffic) as (poll_capture, processes):
        while poll_capture():
            progress(f"timing packets: {capture.classes[0].counters.finished_count:,}")
    status = processes.command_status
    if not capture.classes[0].counters.summarize(0, str).seen:
        cause = empty_message + f"; it ended with status {status}" * bool(status)
        raise LatprobeError(cause, "check the selection, or allow more time")

    progress("measuring the probes' overhead")
    similar = _build_similar_traffic(capture, traffic)
    with defer_stop(), open_synthetic(similar) as workload:
        synthetic = capture_generated(capture.session, workload, PacketFilter())
    pace = f"{similar.rate:,.0f} packets/s" if similar.rate else "back to back"
    model = synthetic.model or capture.session.get_reference_model()
    if model.basis == "measured":
        reason = f"measured on latprobe's own packets, {pace}"
        model = replace(model, basis="estimated", reason=reason)
    return model, status


def record_command_status(run: Run, traffic: ExternalTraffic, status: int) -> None:
    if status:
        run.command_status = status
        run.notes.append(f"{traffic.name} ended with status {status}.")


def _build_similar_traffic(capture: Capture, traffic: ExternalTraffic) -> TrafficConfig:
    """Probe overhead depends most on the rate, which decides what the caches still hold."""
    counters = capture.classes[0].counters
    rate = 1e9 / (capture.compute_gap_ns() or math.inf) * traffic.packet_filter.sample
    rate = max(rate, _MIN_SYNTHETIC_RATE) if rate < _BACK_TO_BACK_RATE else 0
    count = min(rate * _SYNTHETIC_DURATION_S or math.inf, 2000, max(counters.finished_count, 100))
    return TrafficConfig(
        count=int(count), cpu=traffic.cpu, rate=rate, size=64, tcp=counters.is_mostly_tcp
    ).apply_defaults(0)
