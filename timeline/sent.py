"""What a sender reports of the packets that it has just sent."""

from dataclasses import dataclass

from latprobe.timeline.series import Array


@dataclass(frozen=True)
class Sent:
    count: int
    called_ns: Array | None = None  # the clock just before each send call
    call_ns: Array | None = None  # how long each call took, as the program saw it
