"""Round trips over each way of reaching the NIC."""

from msgspec import field

from latprobe.timeline.series import Series
from latprobe.timeline.stages import Drop, Stage


class Stack(Stage, frozen=True, kw_only=True):
    """`ns` runs from the send to the reply. The counts leave out the warm-up."""

    sent: int | None = field(name="sent", default=None)
    lost: int | None = field(name="lost", default=None)
    # From when the request was due, so a stall shows in full
    intended_ns: Series | None = field(name="intended_ns", default=None)
    rate: float | None = field(name="rate", default=None)  # requests a second; None: back to back
    # Only stacks with the same path can be compared
    path: str | None = field(name="path", default=None)
    protocol: str | None = field(name="protocol", default=None)
    far_end: str | None = field(name="far_end", default=None)  # what answered
    mode: str | None = field(name="mode", default=None)
    drops: list[Drop] = field(name="drops", default_factory=list)
