"""The timeline of a request that the bypass stack answers."""

import numpy as np

from latprobe.timeline.series import Array, Series
from latprobe.timeline.stages import Packets, Stage, Timeline

_EVENTS = {
    "seen": "descriptor seen",
    "loaded": "buffer loaded",
    "built": "reply built",
    "doorbell": "doorbell written",
}
TURN = np.dtype([(field, np.int64) for field in (*_EVENTS, "stamp_cost")])


def turnaround(stack: str, turns: Array, packets: Packets) -> Timeline:
    """Each stage holds one clock read, whose cost is measured in the same loop and taken out."""
    cost = float(np.median(turns["stamp_cost"])) if len(turns) else 0.0
    prefix = stack.replace("-", "_")

    def stage(name: str, start: str, end: str, stamps: int) -> Stage:
        raw = (turns[end] - turns[start]).astype(np.float64)
        return Stage(
            name=name,
            start=_EVENTS[start],
            end=_EVENTS[end],
            ns=Series(f"{prefix}_{name}_ns", (raw - stamps * cost).clip(0)),
            raw_ns=Series(f"{prefix}_{name}_raw_ns", raw),
        )

    return Timeline(
        name=f"{stack} answering",
        packets=packets,
        stages=[
            stage("load", "seen", "loaded", 1),
            stage("build", "loaded", "built", 1),
            stage("doorbell", "built", "doorbell", 1),
        ],
        total=stage("total", "seen", "doorbell", 3),
    )
