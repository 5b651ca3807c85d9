"""The packet paths, as tables of the points where a stage begins."""

from collections.abc import Collection
from copy import replace
from dataclasses import dataclass
from functools import cached_property

POINT_TEXT = {
    "USER": "the program's call",
    "CALL": "kernel entry",
    "COPY": "the buffer's allocation",
    "HEADERS": "the payload in its buffer",
    "LOCAL_OUT": "the output hook",
    "DOORBELL": "the sender's doorbell",
    "IRQ": "the interrupt handler",
    "SCHEDULED": "the request for a poll",
    "BACKLOG": "entry to the backlog",
    "POLL": "the driver's poll",
    "XDP": "the XDP program",
    "XDP_DONE": "XDP's verdict",
    "GRO": "entry to GRO",
    "STEERED": "entry to GRO, on another CPU",
    "ENCRYPT": "IPsec output",
    "RECEIVED": "netif_receive_skb",
    "GENERIC_XDP": "the XDP program",
    "GENERIC_XDP_DONE": "XDP's verdict",
    "IP_RX": "IP receive",
    "PREROUTING": "the prerouting hook",
    "PREROUTING_DONE": "prerouting's verdict",
    "IP_OUT": "IP output",
    "IP_FINISH": "postrouting's verdict",
    "DEVICE": "device transmit entry",
    "QUEUED": "the device's queue",
    "DRIVER": "the driver's entry",
    "POSTED": "the hand-over to the device",
    "DRIVER_DONE": "the driver's exit",
    "COMPLETED": "Tx completion",
    "DELIVER": "the input hook",
    "TRANSPORT": "UDP or TCP receive",
    "IN_SOCKET": "the socket's queue",
    "WOKEN": "the reader's wake-up",
    "RUNNING": "the reader on its CPU",
    "READING": "the start of the read",
    "RETURNED": "kernel exit",
}


@dataclass(frozen=True)
class Mark:
    """From `point` to the next one that a packet passes, its time belongs to `stage`."""

    point: str
    stage: str | None  # None: no stage covers what follows
    optional: bool = False  # a packet may rightly pass it by
    stand_in: str | None = None  # begins the stage, on a kernel that cannot stamp this point
    paced: bool = False  # the packet waits here for something other than the CPU
    is_rare: bool = False  # its stage is listed only if a packet passes it


@dataclass(frozen=True)
class Path:
    name: str
    marks: tuple[Mark, ...]

    @cached_property
    def points(self) -> list[str]:
        return [mark.point for mark in self.marks]

    @cached_property
    def stages(self) -> dict[str, list[str]]:
        """Each stage's points, the stages in path order."""
        stages: dict[str, list[str]] = {}
        for mark in self.marks:
            if mark.stage:
                stages.setdefault(mark.stage, []).append(mark.point)
        return stages

    @cached_property
    def staged_points(self) -> list[str]:
        return [mark.point for mark in self.marks if mark.stage]

    def span(self, start: str, end: str) -> list[str]:
        return self.points[self.points.index(start) : self.points.index(end)]

    def stage_within(self, seen: Path, point: str) -> str:
        """The stage of `seen`, a view of this path, that a packet is in after `point`."""
        reached = self.points[: self.points.index(point) + 1] if point in self.points else []
        stages = [mark.stage for mark in seen.marks if mark.stage and mark.point in reached]
        return stages[-1] if stages else next(iter(seen.stages))

    def without(self, points: Collection[str]) -> Path:
        """The path where those points do not exist."""
        return replace(self, marks=tuple(m for m in self.marks if m.point not in points))

    def restaged(self, point: str, stage: str) -> Path:
        marks = (replace(m, stage=stage) if m.point == point else m for m in self.marks)
        return replace(self, marks=tuple(marks))

    def ending_at(self, point: str) -> Path:
        return replace(self, marks=(*self.marks[: self.points.index(point)], Mark(point, None)))

    def seen_through(self, stamped: Collection[str]) -> Path:
        """The path with only those points. Stages that they cannot part become one, `a+b`."""
        if rare := {mark.point for mark in self.marks if mark.is_rare} - set(stamped):
            return self.without(rare).seen_through(stamped)
        moved = {m.stand_in: m.stage for m in self.marks if m.stand_in and m.point not in stamped}
        marks = [replace(m, stage=moved.get(m.point, m.stage)) for m in self.marks]
        groups = {stage: {stage} for stage in self.stages}
        running = None
        for mark in marks:
            if mark.point in stamped:
                running = mark.stage
            elif running and mark.stage and mark.stand_in not in stamped:
                joined = groups[running] | groups[mark.stage]
                groups |= dict.fromkeys(joined, joined)
        names = {s: "+".join(t for t in self.stages if t in group) for s, group in groups.items()}
        kept = [replace(m, stage=m.stage and names[m.stage]) for m in marks if m.point in stamped]
        return replace(self, marks=(*kept[:-1], replace(kept[-1], stage=None)))


FORWARDED = Path(
    "forwarded",
    (
        Mark("IRQ", "link_rx", optional=True),
        Mark("SCHEDULED", "link_rx", optional=True),
        Mark("BACKLOG", "link_rx", optional=True),
        Mark("POLL", "link_rx", optional=True),
        Mark("GRO", "link_rx", optional=True),
        Mark("STEERED", "link_rx", optional=True, is_rare=True),
        Mark("RECEIVED", "link_rx"),
        Mark("IP_RX", "net_rx", stand_in="RECEIVED"),
        Mark("IP_OUT", "net_tx"),
        Mark("DEVICE", "link_tx", stand_in="QUEUED"),
        Mark("QUEUED", "link_tx", paced=True),
        Mark("DRIVER", "link_tx"),
        Mark("POSTED", "dma_tx", paced=True),
        Mark("COMPLETED", None, optional=True),
    ),
)

SENT = Path(
    "sent",
    (
        Mark("USER", "syscall"),
        Mark("CALL", "socket"),
        Mark("COPY", "copy"),
        Mark("HEADERS", "headers"),
        Mark("LOCAL_OUT", "netfilter_local"),
        Mark("ENCRYPT", "ipsec", optional=True, is_rare=True),
        Mark("IP_OUT", "netfilter_post"),
        Mark("IP_FINISH", "qdisc_enqueue"),
        Mark("QUEUED", "qdisc_dequeue", paced=True),
        Mark("DRIVER", "driver"),
        Mark("DRIVER_DONE", None),
    ),
)

RECEIVED = Path(
    "received",
    (
        Mark("IRQ", "irq", optional=True),
        Mark("SCHEDULED", "softirq_wait", optional=True),
        Mark("BACKLOG", "softirq_wait", optional=True),
        Mark("POLL", "driver_poll", optional=True),
        Mark("XDP", "xdp", optional=True),
        Mark("XDP_DONE", "driver_poll", optional=True),
        Mark("GRO", "gro", optional=True),
        Mark("STEERED", "steering", optional=True, is_rare=True),
        Mark("RECEIVED", "ip"),
        Mark("GENERIC_XDP", "xdp", optional=True),
        Mark("GENERIC_XDP_DONE", "ip", optional=True),
        Mark("PREROUTING", "netfilter", optional=True),
        Mark("PREROUTING_DONE", "ip", optional=True),
        Mark("DELIVER", "netfilter"),
        Mark("TRANSPORT", "transport"),
        Mark("IN_SOCKET", "socket_queue", paced=True),
        Mark("WOKEN", "wakeup", optional=True),
        Mark("RUNNING", "socket_queue", optional=True, paced=True),
        Mark("READING", "copy"),
        Mark("RETURNED", None),
    ),
)

XDP_POINTS = ("XDP", "XDP_DONE", "GENERIC_XDP", "GENERIC_XDP_DONE")
