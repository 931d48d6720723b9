"""The antimode test: a large cluster that overlaps the tail, but has a mode of its own.

Such a cluster leaves no gap for the tail test, yet no unimodal distribution explains it.
"""

import numpy as np

from steadfit.arrays import BoolArray, FloatArray
from steadfit.search.detection import thresholds

_MIN_VALUE_COUNT = 2_000  # With fewer, a cluster that leaves no gap has no significant mode.
_BANDWIDTH = 0.25  # Of the Gaussian kernel, in trimmed SDs: a quarter of a cluster's own SD.
_BIN_WIDTH = 0.02
# The cluster inflates the trimmed SD, so the range starts well inside TRIM_LIMIT. A cluster beyond
# its end leaves a gap.
_GRID = np.arange(1.2, 8.0, _BIN_WIDTH)
_KERNEL = np.exp(-((np.arange(-50, 51) * _BIN_WIDTH / _BANDWIDTH) ** 2) / 2)
_MIN_CLUSTER_SHARE = 0.02  # Fewer values may be the repeats of a few rows.
_MAX_COARSE_SHARE = 0.01  # Rounding wider than the bandwidth creates modes.
_MIN_CUT = 2.4  # In SDs of the remaining values: a nearer mode is not outlying.


def find_antimode_outliers(values: FloatArray, interval_widths: FloatArray) -> BoolArray:
    """Mark the `values` beyond a significant antimode. Both arguments are in trimmed SDs."""
    flagged = np.zeros(len(values), dtype=bool)
    if len(values) < _MIN_VALUE_COUNT or np.mean(interval_widths > _BANDWIDTH) > _MAX_COARSE_SHARE:
        return flagged
    for signed in (values, -values):
        if (cut := _find_antimode(signed)) is None:
            continue
        is_beyond = signed > cut
        remaining = signed[np.abs(signed) <= cut]
        is_outlying = cut - remaining.mean() >= _MIN_CUT * remaining.std()
        if is_outlying and _MIN_CLUSTER_SHARE <= is_beyond.mean() <= thresholds.MAX_REMOTE_SHARE:
            flagged |= is_beyond
    return flagged


def _find_antimode(values: FloatArray) -> float | None:
    """Return the minimum of the kernel density before its most significant rise, if it has one."""
    bin_count = len(_GRID) + len(_KERNEL) - 1
    first_edge = _GRID[0] - _BIN_WIDTH * len(_KERNEL) / 2
    counts = np.histogram(values, bin_count, (first_edge, first_edge + bin_count * _BIN_WIDTH))[0]
    density = np.convolve(counts, _KERNEL, "valid")
    # The counts are Poisson, so a kernel sum's variance is proportional to its mean.
    variance_ratio = _KERNEL @ _KERNEL / _KERNEL.sum()
    minima = np.minimum.accumulate(density)
    scores = (density - minima) / np.sqrt(variance_ratio * (density + minima) + 1)
    if not scores[peak := int(scores.argmax())] > thresholds.MIN_ANTIMODE_SCORE:
        return None
    return float(_GRID[density[:peak].argmin()])
