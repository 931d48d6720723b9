"""A second population near half of the data, which no rule can call the outliers."""

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.search.detection import thresholds
from steadfit.search.detection.envelopes import Envelopes

_MIDDLE_SHARES = (0.45, 0.6)
_LATE_SHARE = 0.8
_MIN_UNITS_PER_COEFFICIENT = 20  # With fewer, overfitting alone crosses the middle envelopes.


def find_second_population(statistic: FloatArray, envelopes: Envelopes) -> int | None:
    """Return the subset size at which a second population begins to enter, if there is one.

    Its sign is a peak far above the envelopes in the middle of the search, after which the two
    populations mask each other. Under heavy tails the statistic stays above the envelopes instead.
    """
    size = len(statistic)
    if size < _MIN_UNITS_PER_COEFFICIENT * envelopes.rank:
        return None
    # A long search is sampled: a peak is wider than its spacing.
    middle = np.unique((size * np.linspace(*_MIDDLE_SHARES, 200)).astype(np.int64))
    levels = envelopes.compute_cdf(statistic[middle], middle, size)
    if not (is_crossing := levels > thresholds.SECOND_POPULATION_PROBABILITY).any():
        return None
    late = np.unique(np.linspace(_LATE_SHARE * size, size - 1, 50).astype(np.int64))
    if np.median(envelopes.compute_cdf(statistic[late], late, size)) > 0.99:
        return None
    rises = np.diff(statistic[middle], prepend=statistic[middle[0] - 1])
    return int(middle[np.where(is_crossing, rises, -np.inf).argmax()])
