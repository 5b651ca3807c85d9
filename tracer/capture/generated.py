"""Times latprobe's own traffic in rounds: a block with all probes, then blocks that calibrate."""

import time
from contextlib import ExitStack

from latprobe.host.errors import LatprobeError
from latprobe.host.machine import empty_syscall_ns, this_machine
from latprobe.host.stop import defer_stop, get_stop_reason
from latprobe.timeline.calibration import MAX_BLOCK_SIZE, ProbeSet
from latprobe.timeline.series import Array
from latprobe.tracer.capture.backend import MAX_RING_SHIFT
from latprobe.tracer.capture.blocks import (
    Progress,
    Traffic,
    finish_capture,
    send_block,
    wait_for_last_packets,
)
from latprobe.tracer.capture.calibration_plan import plan_calibration
from latprobe.tracer.capture.capture import BlockKind, Capture

_MIN_ROUNDS = 6  # with fewer, drift does not cancel
_MAX_ROUNDS = 24
_MIN_BLOCK_SIZE = 6
_MIN_BLOCK_S = 0.02  # a calibration block is at least this long, so that it is not mostly noise
_RCU_WAIT_S = 0.06  # the kernel makes a tracepoint wait before it is attached again
_SETTLING_COUNT = 2  # packets that refill the caches after a change of probes
_SHAPER_TIMEOUT_S = 5.0  # timed sends also wait behind calibration packets that no probe sees
_STOP_CALIBRATION_TIMEOUT_S = 1.5


def capture_generated_traffic(
    capture: Capture, traffic: Traffic, count: int, warmup_count: int, cpu: int, progress: Progress
) -> None:
    """Time `count` packets that `traffic` sends from `cpu`, and set `capture.model`."""
    session = capture.session
    with ExitStack() as stack:
        if session.ring_size < 1 << MAX_RING_SHIFT:  # other work could fill it during a burst
            stack.enter_context(session.drain_in_background(avoided_cpu=cpu))
        progress("attaching the probes")
        start_s = time.monotonic()
        session.attach_probes()
        switch_s = 2 * (time.monotonic() - start_s) + _RCU_WAIT_S

        start_s = time.monotonic()
        _run_block(capture, traffic, warmup_count, BlockKind.WARMUP)
        packet_s = (time.monotonic() - start_s) / warmup_count
        round_count = _choose_round_count(count, packet_s, switch_s)
        rounds = _Rounds(capture, traffic, round_count, count // round_count, packet_s)
        for index in range(round_count):
            done_count = count * index // round_count
            progress(f"timing packets: {done_count:,} of {count:,}")
            rounds.run_round(index, count * (index + 1) // round_count - done_count)
            if get_stop_reason():
                rounds.calibrate_after_stop(index + 1)
                break
        session.attach_probes()
        send_block(capture, traffic, 1)  # a driver may see a completion only when it next sends
        finish_capture(capture)
    if get_stop_reason() and not capture.seen_count:
        raise LatprobeError("no packet was timed", "check the link and the firewall")
    if rounds.plan:
        capture.model = rounds.plan.estimate_overhead(rounds.empty_call_ns)


def _choose_round_count(count: int, packet_s: float, switch_s: float) -> int:
    """Many short rounds cancel drift best, but switching should not take most of the time."""
    if this_machine().emulated:  # it translates the kernel again after every change of probes
        return 1
    affordable = min(int(count * packet_s / switch_s), count // _MIN_BLOCK_SIZE, _MAX_ROUNDS)
    return max(affordable, min(_MIN_ROUNDS, count))


class _Rounds:
    def __init__(
        self, capture: Capture, traffic: Traffic, round_count: int, timed_size: int, packet_s: float
    ) -> None:
        self._capture = capture
        self._traffic = traffic
        self._has_few_rounds = round_count < _MIN_ROUNDS
        self.plan = plan_calibration(capture)
        self.empty_call_ns = 0.0
        quick_size = 0 if this_machine().emulated else int(_MIN_BLOCK_S / packet_s)
        self._block_size = min(max(timed_size, quick_size, 3 * _MIN_BLOCK_SIZE), MAX_BLOCK_SIZE)

    def calibrate_after_stop(self, round_count: int) -> None:
        """An interrupted round has no calibration blocks, and it may be the only round."""
        if round_count <= _MIN_ROUNDS and self._capture.seen_count:
            self._has_few_rounds = True
            with defer_stop(_STOP_CALIBRATION_TIMEOUT_S):
                self.run_round(round_count, 0)

    def run_round(self, index: int, timed_count: int) -> None:
        capture, session = self._capture, self._capture.session
        session.attach_probes()
        if timed_count:
            _run_block(capture, self._traffic, timed_count, BlockKind.TIMED, round_index=index)
        if timed_count < self._block_size:
            size = self._block_size - timed_count
            _run_block(capture, self._traffic, size, BlockKind.CALIBRATION, round_index=index)
        for probe_set in (
            self.plan.list_probe_sets(index, self._has_few_rounds) if self.plan else ()
        ):
            if get_stop_reason() or not self.plan:
                break
            # A send that leaves its queue unseen would be continued by its skb's next use.
            capture.collect(flush=session.config.sends)
            if probe_set is ProbeSet.ENDPOINTS and session.config.sends:
                self._time_untraced(index)
            else:
                session.attach_probes(self.plan.probe_names[probe_set])
                size = self._block_size // (1 if probe_set is ProbeSet.ENDPOINTS else 2)
                _run_block(capture, self._traffic, size, BlockKind.CALIBRATION, probe_set, index)
        capture.collect(flush=session.config.sends)

    def _time_untraced(self, round_index: int) -> None:
        """A sender that times its own calls needs no probe at their ends."""
        capture = self._capture
        capture.session.attach_probes(())
        calls = _run_block(capture, self._traffic, self._block_size, BlockKind.DISCARD)
        if calls is None or not len(calls):  # stopped before the first send
            return
        self.empty_call_ns = self.empty_call_ns or empty_syscall_ns(capture.compute_gap_ns())
        capture.untraced_calls.append(calls)
        capture.calibration.untraced_ns[round_index] = calls - self.empty_call_ns
        capture.calibration_count += len(calls)


def _run_block(
    capture: Capture,
    traffic: Traffic,
    size: int,
    kind: BlockKind,
    probe_set: ProbeSet = ProbeSet.ALL,
    round_index: int = 0,
) -> Array | None:
    if kind is not BlockKind.WARMUP:
        send_block(capture, traffic, _SETTLING_COUNT)
    capture.begin_block(kind, probe_set, round_index)
    calls = send_block(capture, traffic, size)
    capture.begin_block(BlockKind.DISCARD)
    if kind is BlockKind.TIMED:
        wait_for_last_packets(capture, _SHAPER_TIMEOUT_S if capture.session.config.sends else None)
    else:
        capture.collect()
    return calls
