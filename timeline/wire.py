"""The stage before the interrupt: from a NIC's own stamp, moved to the monotonic clock."""

import numpy as np

from latprobe.timeline.series import Array, Series
from latprobe.timeline.stages import Stage

_MOST_DRIFT = 0.01  # no servo steers a clock this hard: it was set, or stands still
_MOST_ERROR = 4  # times the usual


class NoStampsError(Exception):
    """Why there is no `wire` stage."""


def on_host_clock(stamps_ns: Array, near_ns: Array, readings: Array) -> tuple[Array, Array]:
    """How long before `near_ns` each stamp was made, and the error of that; NaN if unknown.

    A row of `readings` is the monotonic clock, the NIC's, and the error of pairing them. Between
    two readings the clocks' offset is taken to change evenly. Whatever it changed beyond the
    usual drift may have come at any moment, and so is added to the error.
    """
    if len(readings) < 2:
        raise NoStampsError("the NIC's clock could not be read")
    host, nic, blur = readings.T
    # A PTP time is too large for a float to keep its nanoseconds.
    first_offset = nic[0] - host[0]
    times, offsets = (host - host[0]).astype(float), (nic - host - first_offset).astype(float)
    spans, steps = np.diff(times), np.diff(offsets)
    steady = np.abs(steps) <= _MOST_DRIFT * spans + blur[1:] + blur[:-1]
    if 2 * spans[steady].sum() < spans.sum():
        raise NoStampsError("the NIC's clock does not keep time")
    rate = np.quantile(steps / spans, 0.5, weights=spans, method="inverted_cdf")
    errors = np.maximum(blur[1:], blur[:-1]) + np.abs(steps - rate * spans)
    of_span = np.where(steady, errors, np.nan)

    when = (near_ns - host[0]).astype(float)
    error = np.pad(of_span, 1, constant_values=np.nan)[np.searchsorted(times, when)]
    before = (near_ns + first_offset - stamps_ns) + np.interp(when, times, offsets)
    return np.where(np.isnan(error), np.nan, before), error


def wire_stage(
    first_ns: Array, reading_ns: Array, reads: Array, readings: Array, probe_ns: float
) -> Stage:
    """For each packet: its first software stamp, and when the reader began to take it.

    A row of `reads` is when a read was over, and the hardware stamp that came with it, or 0.
    `probe_ns` is the cost of the probe that made the first stamp.
    """
    stamps = np.append(reads[:, 1], 0)[np.searchsorted(reads[:, 0], reading_ns)]
    stamped = stamps != 0
    if not stamped.any():
        raise NoStampsError("the NIC claims hardware receive stamps, but stamped no packet")
    raw, errors = on_host_clock(stamps, first_ns, readings)
    converted = stamped & ~np.isnan(raw)
    if not converted.any():
        raise NoStampsError("the NIC's clock could not be read while the packets came")
    converted &= errors <= _MOST_ERROR * max(np.median(errors[converted]), 1)
    error = float(errors[converted].max())
    # A packet that a poll under way picks up reaches the NIC after that poll's interrupt.
    usable = converted & (raw >= -error)
    if 2 * usable.sum() <= converted.sum():
        raise NoStampsError("most of the NIC's stamps are later than the packets' interrupts")
    raw = np.where(usable, np.rint(raw).clip(0), np.nan)
    corrected = Series("wire_ns", np.rint(raw - probe_ns).clip(0), round(error, 1))
    assert corrected.stats
    missing = len(raw) - int(usable.sum())
    return Stage(
        name="wire",
        basis="estimated",
        reason=f"the NIC's clock is converted to within {error:,.0f} ns; not part of the total",
        start="the NIC's hardware stamp",
        end="the first software stamp",
        ns=corrected,
        raw_ns=Series("wire_raw_ns", raw, round(error, 1)),
        floor_ns=round(error, 1),
        below_floor=corrected.stats.p50 < error,
        note=f"{missing:,} packets had no usable hardware stamp" if missing else None,
    )
