"""The fields of the correlator's packet rows, as columns."""

from collections.abc import Iterable

import numpy as np

from latprobe.timeline.series import Array
from latprobe.timeline.timestamps import PointTimestamps, Timestamps
from latprobe.tracer.capture.layouts import get_enum

# Where a packet can first be seen. XDP is the only point of one that never gets an skb.
ENTRY_POINTS = ("CALL", "BACKLOG", "GRO", "STEERED", "RECEIVED")


def select_rows(rows: Array, selection: Array) -> Array:
    """Return `rows[selection]`. numpy copies opaque rows far faster than ones with fields."""
    if selection.dtype == bool and selection.all():
        return rows
    opaque = rows.view(np.dtype((np.void, rows.dtype.itemsize)))
    return np.asarray(opaque[selection]).view(rows.dtype)


def has_any_point(rows: Array, *points: str) -> Array:
    mask = sum(1 << get_enum("point")[point] for point in points)
    return np.asarray(rows["points"] & np.uint64(mask) != 0)


def has_flag(rows: Array, flag: str) -> Array:
    return np.asarray(rows["flags"] & get_enum("packet_flag", "PACKET_")[flag] != 0)


def has_status(rows: Array, status: str) -> Array:
    return np.asarray(rows["status"] == get_enum("packet_status", "STATUS_")[status])


def get_timestamps(rows: Array, points: Iterable[str]) -> PointTimestamps:
    """A point that the correlator does not know is one that no packet passed."""
    indexes = get_enum("point")
    any_points = int(np.bitwise_or.reduce(rows["points"]))
    absent = Timestamps.create_absent(len(rows))
    return {
        point: Timestamps.from_records(
            rows["timestamps"][:, indexes[point]], has_any_point(rows, point)
        )
        if point in indexes and any_points >> indexes[point] & 1
        else absent
        for point in points
    }


def get_entry_ns(rows: Array) -> Array:
    """Return when each packet was first seen."""
    entry_ns = rows["end_ns"].astype(np.int64)
    for point in reversed(ENTRY_POINTS):
        if (passed := has_any_point(rows, point)).any():
            entry_ns[passed] = rows["timestamps"]["ns"][:, get_enum("point")[point]][passed]
    return entry_ns
