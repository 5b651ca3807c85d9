"""Packet stages from the rows that records.c keeps of the correlator's packets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise

import numpy as np

from latprobe.timeline import paths
from latprobe.timeline.series import Array, Series
from latprobe.timeline.stages import IncompleteReason, Packets, Stage, Timeline
from latprobe.tracer.capture.reasons import MISSING_TIMESTAMP, REASONS
from latprobe.tracer.recorded.tally import Tally

# The columns of a row, in the order of `stored_points`, named after the events that give them.
_EVENTS = (
    "irq_handler_entry",
    "netif_rx",
    "the driver's hand-off",
    "netif_receive_skb",
    "skb_copy_datagram_iovec",
    "the send call's sys_enter",
    "net_dev_queue",
    "net_dev_start_xmit",
    "net_dev_xmit",
    "consume_skb",
)
_ROW = np.dtype([("ns", "i8", len(_EVENTS)), ("status", "u4"), ("is_in_qdisc", "u4")])
_REASON_BY_STATUS = (
    MISSING_TIMESTAMP,
    "dropped by the kernel",
    *(REASONS[name] for name in ("IN_FLIGHT", "EXPIRED", "LOST_EVENTS", "SKB_REUSED", "CONSUMED")),
)
_ARRIVAL = {0: "IRQ", 1: "BACKLOG", 2: "GRO", 3: "RECEIVED"}


@dataclass(frozen=True)
class _Reading:
    path: paths.Path
    points: dict[int, str]  # the point that each column stands for
    unseen: tuple[str, ...] = ()


_READINGS = {
    "route": _Reading(
        paths.FORWARDED,
        _ARRIVAL | {6: "QUEUED", 7: "DRIVER", 8: "POSTED", 9: "COMPLETED"},
        unseen=("dma_rx",),
    ),
    "tx": _Reading(paths.SENT, {5: "CALL", 6: "QUEUED", 7: "DRIVER", 8: "DRIVER_DONE"}),
    "rx": _Reading(paths.RECEIVED.without(paths.XDP_POINTS), _ARRIVAL | {4: "READING"}),
}


def timelines(tally: Tally) -> list[tuple[Timeline, Series]]:
    """Each path that packets took, with when they began it: forwarded, sent, then received."""
    found: list[tuple[Timeline, Series]] = []
    for name, reading in _READINGS.items():
        rows = np.frombuffer(tally.packet_rows[name], _ROW)
        columns = _best_columns(rows["ns"], list(reading.points))
        by_point = {reading.points[column]: column for column in columns}
        if len(by_point) < 2:
            continue
        complete = _complete(rows["ns"], list(by_point.values()))
        if len(complete):
            prefix = f"{name}_" if found else ""
            lost = tally.totals.lost_events
            found.append(_timeline(reading, _Stamps(rows, complete, by_point, prefix), lost))
    return found


@dataclass(frozen=True)
class _Stamps:
    rows: Array
    complete: Array  # the rows that count, in order of time
    columns: dict[str, int]  # by point
    prefix: str

    def at(self, point: str) -> Array:
        stamps: Array = self.rows["ns"][self.complete, self.columns[point]]
        return stamps

    def stage(self, name: str, start: str, end: str) -> Stage:
        ns = Series(f"{self.prefix}{name}_ns", partial(self._between, start, end))
        first, last = map(self._get_event_name, (start, end))
        return Stage(name=name, start=first, end=last, ns=ns, raw_ns=ns)

    def count_incomplete_reasons(self) -> list[IncompleteReason]:
        """A packet's status is the reason only if the packet did not reach the last point."""
        is_incomplete = np.ones(len(self.rows), bool)
        is_incomplete[self.complete] = False
        has_last_point = self.rows["ns"][:, list(self.columns.values())[-1]] >= 0
        statuses = np.where(has_last_point, 0, self.rows["status"])[is_incomplete]
        counts = np.bincount(statuses, minlength=len(_REASON_BY_STATUS)).tolist()
        reasons = +Counter(dict(zip(_REASON_BY_STATUS, counts, strict=True)))
        return [IncompleteReason(*pair) for pair in reasons.most_common()]

    def _get_event_name(self, point: str) -> str:
        name = _EVENTS[self.columns[point]]
        if point == "QUEUED" and (is_in_qdisc := self.rows["is_in_qdisc"][self.complete]).any():
            return "qdisc_enqueue" if is_in_qdisc.all() else f"qdisc_enqueue or {name}"
        return name

    def _between(self, start: str, end: str) -> Array:
        return (self.at(end) - self.at(start)).astype(np.float64)


def _best_columns(rows: Array, candidates: Sequence[int]) -> list[int]:
    """Weighs many steps against many packets that have them all, in favour of steps."""
    present = np.zeros(len(rows), np.int32)
    for column in candidates:
        present |= (rows[:, column] >= 0).astype(np.int32) << column
    patterns, counts = np.unique(present, return_counts=True)

    def worth(pattern: int) -> int:
        return int(counts[patterns & pattern == pattern].sum()) * (pattern.bit_count() - 1) ** 2

    best = max(patterns.tolist(), key=worth, default=0)
    return [column for column in candidates if best >> column & 1]


def _complete(rows: Array, columns: list[int]) -> Array:
    good = rows[:, columns[0]] >= 0
    for position, column in enumerate(columns[1:]):
        good &= rows[:, column] >= rows[:, columns[position]]
    chosen = np.flatnonzero(good)
    return chosen[np.argsort(rows[chosen, columns[0]], kind="stable")]


def _timeline(reading: _Reading, stamps: _Stamps, lost_events: int) -> tuple[Timeline, Series]:
    marks = reading.path.seen_through(stamps.columns).marks
    starts = [next(same) for _, same in groupby(marks, lambda mark: mark.stage)]
    timed = {
        mark.stage.partition("+")[0]: stamps.stage(mark.stage, mark.point, after.point)
        for mark, after in pairwise(starts)
        if mark.stage
    }
    covered = {part for stage in timed.values() for part in stage.name.split("+")}
    reason = "the file has no events that bound it"
    stages = [
        timed.get(name) or Stage(name=name, basis="unavailable", reason=reason)
        for name in (*reading.unseen, *reading.path.stages)
        if name in timed or name not in covered
    ]
    seen, complete = len(stamps.rows), len(stamps.complete)
    reasons = stamps.count_incomplete_reasons()
    timeline = Timeline(
        name=reading.path.name,
        packets=Packets(seen, complete, seen - complete, lost_events, incomplete_reasons=reasons),
        stages=stages,
        total=stamps.stage("total", marks[0].point, marks[-1].point),
    )
    began = stamps.at(marks[0].point)
    return timeline, Series.of("start_ns", began - began[0])
