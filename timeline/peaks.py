"""Finds the second peaks of a distribution: a cache miss, say, that one packet in ten takes."""

from itertools import pairwise

import numpy as np

from latprobe.timeline.series import Distribution
from latprobe.timeline.stages import Peak

# Bins are 10 ns wide for short times, and 2% for long ones.
_KNEE_NS = 500
_BIN_GROWTH = 0.02
_LEAST_SHARE = 0.02
_LEAST_PACKETS = 10


def second_peaks(distribution: Distribution) -> list[Peak]:
    """Modes that a real valley parts from the largest, largest first."""
    n = distribution.n
    if n < 5 * _LEAST_PACKETS:
        return []
    values = distribution.values.astype(np.float64).clip(0)
    bins = (np.log1p(values / _KNEE_NS) / _BIN_GROWTH).astype(int) + 2
    counts = np.bincount(bins, distribution.counts, bins[-1] + 3)
    # The smoothing also closes the gaps that a clock with 10 ns steps leaves.
    height = np.convolve(counts, [0.5, 1, 1, 0.5])[1:-2]

    tops: list[int] = []
    rising = np.flatnonzero((height[1:-1] > height[:-2]) & (height[1:-1] >= height[2:])) + 1
    for top in sorted(rising, key=lambda at: -height[at]):
        valley = max((height[min(top, t) : max(top, t)].min() for t in tops), default=0.0)
        if not tops or height[top] - valley > max(height[top] / 2, 4 * np.sqrt(height[top])):
            tops.append(int(top))
    tops.sort()
    cuts = [a + int(height[a:b].argmin()) for a, b in pairwise(tops)]

    peaks = []
    for low, high in pairwise([0, *cuts, len(counts)]):
        inside = (bins >= low) & (bins < high)
        mode = Distribution(distribution.values[inside], distribution.counts[inside])
        if mode.n >= max(_LEAST_PACKETS, _LEAST_SHARE * n):
            peaks.append(Peak(round(float(mode.quantiles([0.5])[0]), 1), round(mode.n / n, 4)))
    return sorted(peaks, key=lambda peak: -peak.share)[1:]
