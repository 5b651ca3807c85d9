"""Keeps the slowest packets, each with its timeline and what the kernel shows of the cause."""

from collections.abc import Iterator, Mapping
from copy import replace
from dataclasses import dataclass

import numpy as np

from latprobe.timeline.batch import Batch
from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.paths import Path
from latprobe.timeline.series import Array
from latprobe.timeline.stages import Cause, SlowPacket
from latprobe.timeline.timestamps import (
    Interval,
    PointTimestamps,
    Timestamps,
    compute_intervals,
    slice_timestamps,
)
from latprobe.tracer.analysis.activity import CpuActivity
from latprobe.tracer.capture import headers
from latprobe.tracer.capture.correlator import Correlator
from latprobe.tracer.capture.rows import has_flag, select_rows

MAX_SLOW_PACKETS = 10_000
_MIN_CAUSE_FRACTION = 0.1  # of the packet's time
_MIN_CAUSE_NS = 1000
_AWAITING_POLL = ("SCHEDULED", "BACKLOG", "STEERED")
_BATCHED = ("BACKLOG", "POLL", "GRO", "STEERED", "RECEIVED", "IP_RX")
_MAX_OWN_HITS = 6  # with more in one of those intervals, other packets were handled in it
_BEFORE_NEIGHBOUR = ("CALL", "RECEIVED", "IP_OUT", "IP_FINISH")


@dataclass(frozen=True)
class _Candidate:
    class_name: str
    raw_ns: float
    batch: Batch  # of this packet alone
    cpu: int
    flow: str
    causes: list[tuple[str, Cause]]  # each with the point at which its interval began


class SlowPackets:
    def __init__(self, slowest: int, slower_than_ns: float | None, correlator: Correlator) -> None:
        self._slowest = slowest
        self._slower_than_ns = slower_than_ns or np.inf
        self._correlator = correlator
        self._candidates: list[_Candidate] = []
        self.has_overflowed = False

    def add_candidates(
        self, class_name: str, path: Path, rows: Array, timestamps: PointTimestamps, batch: Batch
    ) -> None:
        """Totals are still raw, so twice as many are kept: correction may change their order."""
        totals_ns = batch.raw_ns(path.staged_points)
        kept, spare_count = self._candidates, 2 * self._slowest
        floor_ns = kept[spare_count - 1].raw_ns if 0 < spare_count <= len(kept) else 0
        full_ns = kept[-1].raw_ns if len(kept) >= MAX_SLOW_PACKETS else 0
        is_over = totals_ns > self._slower_than_ns
        is_spare = (totals_ns > floor_ns) & (spare_count > 0)
        self.has_overflowed |= len(kept) + int(is_over.sum()) > MAX_SLOW_PACKETS
        indexes = np.flatnonzero((is_over | is_spare) & (totals_ns > full_ns))
        if not len(indexes):
            return
        indexes = indexes[np.argsort(-totals_ns[indexes])]
        for index in indexes[: min(max(spare_count, int(is_over.sum())), MAX_SLOW_PACKETS)]:
            own = slice_timestamps(timestamps, np.array([index]))
            row = select_rows(rows, np.array([index]))
            flow = headers.format_flow(headers.get_flows(row)[0]) if row["header_length"] else ""
            cpu = next(int(own[p].cpu[0]) for p in reversed(path.points) if own[p].passed)
            causes = list(self._find_causes(path, row, own))
            single = Batch.from_timestamps(path, own)
            kept.append(_Candidate(class_name, totals_ns[index], single, cpu, flow, causes))
        kept.sort(key=lambda candidate: -candidate.raw_ns)
        over_count = sum(candidate.raw_ns > self._slower_than_ns for candidate in kept)
        del kept[min(max(spare_count, over_count), MAX_SLOW_PACKETS) :]

    def list_packets(
        self, stages: Mapping[str, Mapping[str, list[str]]], model: OverheadModel, start_ns: int
    ) -> list[SlowPacket]:
        """`stages` gives, for each class, the intervals that make up each of its stages."""
        packets = []
        for each in self._candidates:
            parts = stages[each.class_name]
            stage_by_point = {point: name for name, points in parts.items() for point in points}
            times_ns = {n: float(each.batch.corrected_ns(p, model)[0]) for n, p in parts.items()}
            times_ns = {name: ns for name, ns in times_ns.items() if not np.isnan(ns)}
            total_ns = float(each.batch.corrected_ns(list(stage_by_point), model)[0])
            causes = [
                replace(cause, stage=stage, ns=min(cause.ns, times_ns[stage]))
                for point, cause in each.causes
                if (stage := stage_by_point.get(point, "")) in times_ns
            ]
            min_ns = max(_MIN_CAUSE_FRACTION * total_ns, _MIN_CAUSE_NS)
            causes = sorted((c for c in causes if c.ns >= min_ns), key=lambda cause: -cause.ns)
            time_ns = int(each.batch.start_ns[0]) - start_ns
            packets.append(
                SlowPacket(
                    each.class_name, time_ns, each.cpu, each.flow, total_ns, times_ns, causes
                )
            )
        packets.sort(key=lambda packet: -packet.total_ns)
        over_count = sum(packet.total_ns > self._slower_than_ns for packet in packets)
        return packets[: max(self._slowest, over_count)]

    def _find_causes(
        self, path: Path, row: Array, timestamps: PointTimestamps
    ) -> Iterator[tuple[str, Cause]]:
        intervals, ends = compute_intervals(path, timestamps)
        lengths_ns = {point: float(interval.raw_ns[0]) for point, interval in intervals.items()}
        neighbour_point = None
        if has_flag(row, "AWAITED_NEIGHBOUR"):
            neighbour_point = next(
                (p for p in reversed(_BEFORE_NEIGHBOUR) if p in lengths_ns), None
            )
        qdisc_start_ns, qdisc_ns = int(row["qdisc_start_ns"][0]), float(row["qdisc_ns"][0])
        min_ns = _MIN_CAUSE_FRACTION * sum(lengths_ns.values()) / 4
        for point, ns in lengths_ns.items():
            start, end = timestamps[point], ends[point]
            if ns < min_ns:
                continue
            if point == neighbour_point:
                yield point, Cause("", "neighbour", "waited for the next hop's address", ns)
            elif qdisc_ns and start.ns <= qdisc_start_ns < end.ns:
                yield point, Cause("", "qdisc", "waited in the qdisc", qdisc_ns)
            elif point == "POSTED":
                yield point, Cause("", "device", "the driver had not yet seen the completion", ns)
            elif point in ("IN_SOCKET", "RUNNING") and end.ns == timestamps["READING"].ns:
                yield point, Cause("", "reader", "the program had not yet asked for it", ns)
            else:
                yield from ((point, cause) for cause in self._find_other_work(point, start, end))

    def _find_other_work(self, point: str, start: Timestamps, end: Timestamps) -> Iterator[Cause]:
        cpu, start_ns, end_ns = int(end.cpu[0]), int(start.ns[0]), int(end.ns[0])
        activity = CpuActivity(self._correlator, cpu, start_ns, end_ns)
        others_ns = activity.sum_other_contexts(int(end.records["context"][0]))
        if point in _AWAITING_POLL and (task := activity.find_last_task_name()).startswith(
            "ksoftirqd"
        ):
            yield Cause("", "ksoftirqd", f"the softirq was left to {task}", end_ns - start_ns)
        for context, ns in others_ns.items():
            if context.kind == "idle":
                if point == "WOKEN" or start.cpu != end.cpu:
                    yield Cause("", "idle", f"CPU {cpu} had to wake from idle", ns)
            elif context.kind == "task":
                kind = "ksoftirqd" if context.name.startswith("ksoftirqd") else "task"
                yield Cause("", kind, f"{context.name} held the CPU", ns)
            else:
                yield Cause("", context.kind, f"{context.name} ran", ns)
        own_ns = end_ns - start_ns - others_ns.total()
        is_shared = Interval.between(start, end).hits > _MAX_OWN_HITS
        if point in _BATCHED and is_shared and own_ns > others_ns.total():
            yield Cause("", "batch", "waited behind other packets of its batch", own_ns)
