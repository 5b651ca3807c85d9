"""Own times of the functions that matter most, from probes at their entries and exits."""

from collections.abc import Sequence

import numpy as np

from latprobe.timeline.assembly import Assembly
from latprobe.timeline.calls import Function
from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.series import Array
from latprobe.timeline.timestamps import (
    Interval,
    PointTimestamps,
    Timestamps,
    concatenate_timestamps,
    find_first_timestamps,
    slice_timestamps,
)
from latprobe.tracer.capture.blocks import Traffic, send_block
from latprobe.tracer.capture.bpf_backend import BpfBackend, get_function_programs
from latprobe.tracer.capture.capture import BlockKind, Capture

PACKET_COUNT = 100
_BURST_SIZE = 10  # each packet logs several times as many events as it otherwise does
_EMPTY_CALL_COUNT = 9


def profile_functions(capture: Capture, traffic: Traffic, assembly: Assembly) -> list[Function]:
    """Return each function's time inside the stages of `assembly`, which has no function probes.

    A function's own time includes callees that are not probed. The result is empty if events were
    lost, since the sums would then be short.
    """
    session, backend = capture.session, capture.session.backend
    assert isinstance(backend, BpfBackend)
    programs = [name for index in backend.functions for name in get_function_programs(index)]
    session.attach_probes([*session.probes, *programs])
    inner_ns = _measure_empty_function_ns(capture, backend)
    send_block(capture, traffic, 3)
    session.drain()
    loss_count = session.correlator.get_counters()["lost_events"]
    capture.begin_block(BlockKind.FUNCTIONS)
    for _ in range(PACKET_COUNT // _BURST_SIZE):
        send_block(capture, traffic, _BURST_SIZE)
        session.drain()
    capture.begin_block(BlockKind.DISCARD)
    send_block(capture, traffic, 1)
    capture.collect()
    has_losses = session.correlator.get_counters()["lost_events"] > loss_count

    # Waits for a device are no function's time, and the program's side is not the kernel's.
    marks = [mark for mark in assembly.path.marks if mark.point != "USER"]
    marks = marks[: next((i + 1 for i, m in enumerate(marks) if m.point == "POSTED"), len(marks))]
    points = [mark.point for mark in marks]
    samples = capture.samples[BlockKind.FUNCTIONS]
    total = assembly.stage("", points[:-1]).stats
    if has_losses or not samples or total is None:
        return []
    segments = _Segments(
        session.correlator.take_function_events(),
        _select_typical_packets(samples, points),
        session.get_reference_model(),
    )
    if not segments.packet_count:
        return []
    ns = segments.compute_corrected_ns(total.p50, inner_ns)

    functions = []
    for index, name in backend.functions.items():
        is_own = segments.stacks[0] == index
        if call_count := segments.count_calls(index):
            by_point_ns = np.bincount(segments.point_indexes[is_own], ns[is_own], len(points))
            self_ns = max(float(ns[is_own].sum()), 0)
            functions.append(
                Function(
                    name=name,
                    calls=call_count,
                    total_ns=round(
                        max(float(ns[(segments.stacks == index).any(0)].sum()), self_ns)
                    ),
                    self_ns=round(self_ns),
                    stage=marks[int(by_point_ns[:-1].argmax())].stage,
                    packets=segments.packet_count,
                )
            )
    return sorted(functions, key=lambda function: -(function.self_ns or 0))


def _measure_empty_function_ns(capture: Capture, backend: BpfBackend) -> float | None:
    """Return what an entry and an exit probe show around an empty function."""
    if 0 not in backend.functions:
        return None
    for _ in range(_EMPTY_CALL_COUNT):
        backend.programs[get_function_programs(0)[0]].run()
    capture.session.drain()
    events = capture.session.correlator.take_function_events()
    events = events[events["index"] == 0]
    gaps_ns = np.diff(events["timestamp"]["ns"].astype(np.int64))[events["is_exit"][1:] == 1]
    return float(np.median(gaps_ns)) if len(gaps_ns) else None


def _select_typical_packets(
    samples: Sequence[PointTimestamps], points: Sequence[str]
) -> PointTimestamps:
    """Return the middle half by duration of those that stayed on one CPU: sums are not robust."""
    timestamps = {p: concatenate_timestamps(sample[p] for sample in samples) for p in points}
    first, last = find_first_timestamps(timestamps, points), timestamps[points[-1]]
    rows = np.flatnonzero(last.passed & (first.cpu == last.cpu))
    rows = rows[np.argsort((last.ns - first.ns)[rows])][len(rows) // 4 : len(rows) - len(rows) // 4]
    return slice_timestamps(timestamps, np.sort(rows))


def _find_last_where(is_chosen: Array) -> Array:
    """Return, for each index, the nearest chosen one at or before it; -1 if there is none."""
    return np.maximum.accumulate(np.where(is_chosen, np.arange(len(is_chosen)), -1))


class _Segments:
    """The packets' time, cut at every probe hit. Each segment has its stack of probed functions."""

    def __init__(self, events: Array, timestamps: PointTimestamps, model: OverheadModel) -> None:
        points = list(timestamps)
        cpus = timestamps[points[-1]].cpu
        cpu = int(np.bincount(cpus).argmax()) if len(cpus) else 0
        is_on_cpu = cpus == cpu
        self.packet_count = int(is_on_cpu.sum())
        events = events[events["timestamp"]["cpu"] == cpu]
        cuts = [Timestamps.from_records(events["timestamp"], np.ones(len(events), bool))]
        cuts += [timestamps[p].select(is_on_cpu & timestamps[p].passed) for p in points]
        sizes = [len(cut.ns) for cut in cuts]
        merged = concatenate_timestamps(cuts)
        order = np.argsort(merged.ns, kind="stable")
        merged = merged.select(order)

        def merge_values(of_functions: Array, of_points: int) -> Array:
            return np.concatenate([of_functions, np.full(sum(sizes[1:]), of_points)])[order]

        steps = merge_values(np.where(events["is_exit"], -1, 1), 0)
        indexes = merge_values(events["index"].astype(int), -1)
        cut_points = np.repeat(np.arange(-1, len(points)), sizes)[order]
        latest = _find_last_where(cut_points >= 0)
        inside = np.flatnonzero(((latest >= 0) & (cut_points[latest] < len(points) - 1))[:-1])
        self.point_indexes = cut_points[latest][inside]
        # What was running when the packet came, such as its sender, is not its path.
        is_last = cut_points == len(points) - 1
        follows_end = np.concatenate([[True], (latest < 0)[:-1] | is_last[latest][:-1]])
        packet_starts = _find_last_where((cut_points >= 0) & follows_end)
        self.stacks = compute_stacks(steps, indexes, packet_starts)[:, inside]
        self._start_steps, self._end_steps = steps[inside], steps[inside + 1]
        self._entered = indexes[inside + 1][self._end_steps == 1]

        # A function's probe is left in, as its overhead is yet to be found.
        segment = Interval.between(merged.select(inside), merged.select(inside + 1))
        left_ns = model.default_unit_ns * (self._end_steps != 0)
        self._ns = segment.raw_ns - model.compute_overhead_ns(segment) + left_ns

    def count_calls(self, index: int) -> int:
        return int((self._entered == index).sum())

    def compute_corrected_ns(self, median_total_ns: float, inner_ns: float | None) -> Array:
        """The function probes' overhead is what they added to the packets, measured in place."""
        is_hit = self._end_steps != 0
        added_ns = self._ns.sum() - median_total_ns * self.packet_count
        hit_ns = max(added_ns / max(is_hit.sum(), 1), 0)
        # Less of a pair's overhead falls between its entry and exit than outside them.
        shift_ns = max(hit_ns - (inner_ns or hit_ns), 0) / 2
        shifts = self._start_steps - self._end_steps
        return np.asarray(self._ns - is_hit * hit_ns + shift_ns * shifts)


def compute_stacks(steps: Array, indexes: Array, since: Array) -> Array:
    """Return, after each cut, the functions entered after cut `since`, innermost first; then -1."""
    depths = np.cumsum(steps)
    stacks = np.full((max(int(np.ptp(depths)), 1) if len(depths) else 1, len(depths)), -1)
    for depth in np.unique(depths[steps == 1]):
        entries = _find_last_where((steps == 1) & (depths == depth))
        running = np.flatnonzero((entries > since) & (entries > _find_last_where(depths < depth)))
        heights = (depths[running] - depth).clip(0, len(stacks) - 1)
        stacks[heights, running] = indexes[entries[running]]
    return stacks
