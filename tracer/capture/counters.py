"""Counts what became of the packets of one class."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from latprobe.timeline.series import Array
from latprobe.timeline.stages import Drop, IncompleteReason, Packets
from latprobe.tracer.btf import describe_drop_reason
from latprobe.tracer.capture import headers
from latprobe.tracer.capture.layouts import get_enum
from latprobe.tracer.capture.reasons import MISSING_TIMESTAMP, REASONS
from latprobe.tracer.capture.rows import get_entry_ns, has_flag, has_status, select_rows

_HAS_WAIT = ("IN_FLIGHT", "EXPIRED")
_XDP_DROP = -1  # in place of the kernel's reason


@dataclass
class PacketCounters:
    """With `by_port`, only losses on ports where the timed program reads are its own."""

    by_port: bool = False
    finished_count: int = 0  # followed to the end of their path
    qdisc_count: int = 0
    driver_posted_count: int = 0
    _tcp_count: int = 0
    _read_ports: set[int] = field(default_factory=set)
    # By port, status, last point and drop reason
    _losses: Counter[tuple[int, ...]] = field(default_factory=Counter)
    _max_wait_ns: dict[tuple[int, ...], int] = field(default_factory=dict)

    @property
    def is_mostly_tcp(self) -> bool:
        return 2 * self._tcp_count > self.finished_count

    def add_rows(self, rows: Array) -> None:
        is_finished = has_status(rows, "COMPLETE")
        self.finished_count += int(is_finished.sum())
        self.qdisc_count += int((is_finished & has_flag(rows, "IN_QDISC")).sum())
        self.driver_posted_count += int((is_finished & has_flag(rows, "DRIVER_POSTED")).sum())
        self._tcp_count += int((is_finished & has_flag(rows, "TCP")).sum())
        ports = np.zeros(len(rows), np.int64)
        if self.by_port:  # each namespace has its own ports
            ports = rows["netns"].astype(np.int64) << 16 | headers.get_ports(rows)[:, 1]
            ports[has_flag(rows, "XDP_VERDICT") & (rows["header_length"] == 0)] = 0
            self._read_ports |= set(np.unique(ports[is_finished]).tolist())
        if not is_finished.all():
            self._add_losses(select_rows(rows, ~is_finished), ports[~is_finished])

    def _add_losses(self, rows: Array, ports: Array) -> None:
        points = rows["points"].astype(np.int64) & (1 << get_enum("point")["RETURNED"]) - 1
        last_points = np.frexp(points.clip(1))[1] - 1
        is_xdp = has_flag(rows, "XDP_VERDICT")
        reasons = np.where(is_xdp, _XDP_DROP, rows["drop_reason"].astype(np.int64))
        keys = np.stack([ports, rows["status"], last_points, reasons], axis=1)
        unique, inverse, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
        waits_ns = np.zeros(len(unique), np.int64)
        np.maximum.at(waits_ns, inverse, rows["end_ns"].astype(np.int64) - get_entry_ns(rows))
        for key, count, wait_ns in zip(map(tuple, unique.tolist()), counts, waits_ns, strict=True):
            self._losses[key] += int(count)
            self._max_wait_ns[key] = max(self._max_wait_ns.get(key, 0), int(wait_ns))

    def summarize(self, complete_count: int, get_stage: Callable[[str], str]) -> Packets:
        """`complete_count` of the finished packets are in the statistics.

        `get_stage` names the stage that follows a point.
        """
        point_names = list(get_enum("point"))
        status_names = list(get_enum("packet_status", "STATUS_"))
        drops: Counter[tuple[str, str]] = Counter()
        reasons = +Counter({MISSING_TIMESTAMP: self.finished_count - complete_count})
        waits_ns: dict[str, int] = {}
        for key, count in self._losses.items():
            port, status, point, reason = key
            if self.by_port and port and port not in self._read_ports:
                continue
            if (name := status_names[status]) != "DROPPED":
                reasons[text := REASONS[name]] += count
                if name in _HAS_WAIT:
                    waits_ns[text] = max(waits_ns.get(text, 0), self._max_wait_ns[key])
            elif reason == _XDP_DROP:
                drops["xdp", "XDP_DROP"] += count
            else:
                drops[get_stage(point_names[point]), describe_drop_reason(reason)] += count
        return Packets(
            seen=complete_count + reasons.total() + drops.total(),
            complete=complete_count,
            incomplete=reasons.total(),
            lost_events=0,
            dropped=drops.total(),
            drops=[Drop(*where, count) for where, count in drops.most_common()],
            incomplete_reasons=[
                IncompleteReason(text, count, waits_ns.get(text))
                for text, count in reasons.most_common()
            ],
        )
