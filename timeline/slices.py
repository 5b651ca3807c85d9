"""A run's packets placed on a time axis, for trace viewers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from latprobe.timeline.metrics import iter_metrics
from latprobe.timeline.run import Run
from latprobe.timeline.series import Array, Series
from latprobe.timeline.stages import Stage


@dataclass(frozen=True)
class Track:
    """Each row is a packet or sample, and its stages follow one another."""

    name: str
    stages: list[tuple[str, Series]]
    starts: Array  # in whole nanoseconds, as are the ends
    ends: Array


def tracks(run: Run) -> Iterator[Track]:
    placed = [_track(run.command, run.stages or [], run.start_ns)]
    placed += [_track(timeline.name, timeline.stages) for timeline in run.timelines or []]
    yield from filter(None, placed)
    for metric in iter_metrics(run):
        is_alone = metric.section in ("reads", "sweep", "stacks")
        if is_alone and (track := _track(metric.stage.name, [metric.stage])):
            yield track
    for path in dict.fromkeys(packet.path for packet in run.slow or []):
        slow = [packet for packet in run.slow or [] if packet.path == path]
        names = dict.fromkeys(name for packet in slow for name in packet.stages)
        stages = [
            Stage(name=name, ns=Series.of(name, [p.stages.get(name, np.nan) for p in slow]))
            for name in names
        ]
        starts = Series.of("start_ns", [packet.time_ns for packet in slow])
        if track := _track(f"slowest packets of {path}", stages, starts):
            yield track


def whole(durations: Array) -> Array:
    """Slice lengths: whole nanoseconds, and 0 for what is missing or was corrected below 0."""
    return np.asarray(np.fmax(np.rint(durations), 0), np.int64)


def lanes(starts: Array, ends: Array) -> Array:
    """A lane for each interval, such that those in a lane never touch, in the fewest lanes."""
    by_start = np.argsort(starts, kind="stable")
    starts, ends = starts[by_start], ends[by_start]
    by_end = np.argsort(ends, kind="stable")
    lane = np.arange(len(starts))
    needed = int((lane + 1 - np.searchsorted(ends[by_end], starts)).max())
    # Each interval inherits the lane that has been free the longest. Follow the heirs back.
    lane[needed:] = by_end[: len(lane) - needed]
    while lane.max() >= needed:
        lane = lane[lane]
    in_order = np.empty_like(lane)
    in_order[by_start] = lane
    return in_order


def _track(name: str, stages: list[Stage], start_ns: Series | None = None) -> Track | None:
    starts = start_ns.rows() if start_ns else None
    is_before_start = True  # an estimated `wire`, `dma_rx` or `syscall` ends at the first stamp
    kept, lengths = [], None if starts is None else np.zeros(len(starts), np.int64)
    for stage in stages:
        if not stage.ns or (rows := stage.ns.rows()) is None:
            continue
        if lengths is None:
            lengths = np.zeros(len(rows), np.int64)
        if len(rows) == len(lengths) > 0:  # else it is a figure of the run, not of each packet
            lengths += whole(rows)
            is_before_start &= stage.basis != "measured"
            if is_before_start and starts is not None:
                starts = starts - whole(rows)
            basis = "" if stage.basis == "measured" else f" ({stage.basis})"
            kept.append((stage.name + basis, stage.ns))
    if not kept or lengths is None:
        return None
    if starts is None:
        name, starts = f"{name} (end to end, not at the true times)", np.cumsum(lengths + 1)
        starts -= lengths + 1
    starts = whole(starts)
    return Track(name, kept, starts, starts + lengths)
