"""A packet path as stages, with the counts and the calibration behind them."""

from typing import Literal

from msgspec import Struct, field

from latprobe.timeline.series import Series, Stats

Basis = Literal["measured", "estimated", "modelled", "unavailable"]


class Peak(Struct, frozen=True):
    """A mode of a distribution, other than the main one."""

    at_ns: float = field(name="at_ns")
    share: float = field(name="share")


class Warmup(Struct, frozen=True):
    """The first packets of a run. If latprobe sent them, the statistics leave them out."""

    packets: int = field(name="packets")
    p50_ns: float = field(name="p50_ns")


class Stage(Struct, frozen=True, kw_only=True):
    """The time between two named events. Stages that a kernel cannot part are named `a+b`."""

    name: str = field(name="name")
    basis: Basis = field(name="basis", default="measured")
    reason: str | None = field(name="reason", default=None)  # why it is not simply measured
    start: str | None = field(name="start", default=None)
    end: str | None = field(name="end", default=None)
    ns: Series | None = field(name="ns", default=None)  # the probes' cost taken out
    raw_ns: Series | None = field(name="raw_ns", default=None)
    # The part that other work took, where any did
    interrupted_ns: Series | None = field(name="interrupted_ns", default=None)
    floor_ns: float | None = field(name="floor_ns", default=None)
    below_floor: bool = field(name="below_floor", default=False)
    peaks: list[Peak] = field(name="peaks", default_factory=list)
    warmup: Warmup | None = field(name="warmup", default=None)
    note: str | None = field(name="note", default=None)

    @property
    def stats(self) -> Stats | None:
        """Of the corrected times; None if the stage has none."""
        return self.ns.stats if self.ns else None


class Drop(Struct, frozen=True):
    place: str = field(name="place")
    reason: str = field(name="reason")
    count: int = field(name="count")


class IncompleteReason(Struct, frozen=True):
    reason: str = field(name="reason")
    count: int = field(name="count")
    # Of packets that were still waiting: the longest wait so far, a lower bound on their latency.
    max_wait_ns: int | None = field(name="max_wait_ns", default=None)


class Packets(Struct, frozen=True):
    """seen = complete + incomplete + dropped. Only complete packets are in the statistics."""

    seen: int = field(name="seen")
    complete: int = field(name="complete")
    incomplete: int = field(name="incomplete")
    lost_events: int = field(name="lost_events")
    dropped: int = field(name="dropped", default=0)
    drops: list[Drop] = field(name="drops", default_factory=list)
    # The counts sum to `incomplete`. Empty for a run that was saved without reasons.
    incomplete_reasons: list[IncompleteReason] = field(
        name="incomplete_reasons", default_factory=list
    )


class Probes(Struct, frozen=True):
    hits_per_packet: float | None = field(name="hits_per_packet")
    cost_ns: float | None = field(name="cost_ns", default=None)  # of an average hit
    cost_error_ns: float | None = field(name="cost_error_ns", default=None)
    basis: Basis = field(name="basis", default="measured")
    reason: str | None = field(name="reason", default=None)
    calibration_packets: int = field(name="calibration_packets", default=0)
    boundary_costs_ns: dict[str, float] = field(name="boundary_costs_ns", default_factory=dict)
    hooks: list[str] = field(name="hooks", default_factory=list)
    backend: Literal["module", "bpf"] = field(name="backend", default="bpf")


class Cause(Struct, frozen=True):
    stage: str = field(name="stage")
    kind: str = field(name="kind")
    detail: str = field(name="detail")
    ns: float = field(name="ns")


class SlowPacket(Struct, frozen=True):
    path: str = field(name="path")
    time_ns: int = field(name="time_ns")  # since the run began
    cpu: int = field(name="cpu")
    flow: str = field(name="flow")
    total_ns: float = field(name="total_ns")
    stages: dict[str, float] = field(name="stages")
    causes: list[Cause] = field(name="causes")  # largest first; empty where the kernel showed none


class Timeline(Struct, frozen=True, kw_only=True):
    """Stages of one kind of packet: a ping's replies, say, or one queue's traffic."""

    name: str = field(name="name")
    packets: Packets | None = field(name="packets", default=None)
    stages: list[Stage] = field(name="stages")
    total: Stage | None = field(name="total", default=None)
    tail: dict[str, float] | None = field(name="tail", default=None)  # as Run.tail
