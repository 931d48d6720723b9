"""The automatic rule of Riani, Atkinson and Cerioli (2009) for the size of the clean subset.

`statistic[m]` is the monitored value at subset size m, for m below n. NaN never signals. The
probabilities and run lengths below are those of the paper.
"""

import math
from collections.abc import Iterator

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.search.detection.envelopes import Envelopes

MIN_MONITORED_STEP_COUNT = 4


def find_clean_size(statistic: FloatArray, envelopes: Envelopes, first_size: int) -> int:
    """Return the size of the largest outlier-free subset, monitoring from size `first_size`."""
    n = len(statistic)
    if n - first_size < MIN_MONITORED_STEP_COUNT:
        return n
    signal_size = next(_iterate_confirmed_signals(statistic, envelopes, first_size), None)
    if signal_size is None:
        return n
    sample_size, exit_size = _resuperimpose_envelopes(statistic, envelopes, signal_size)
    # Small residuals after the exit mean that a cluster had begun to enter and to mask itself.
    # The clean subset then ends at the preceding peak.
    later_sizes = np.arange(exit_size + 1, sample_size)
    cdf = envelopes.compute_cdf(statistic[later_sizes], later_sizes, sample_size)
    trough_sizes = later_sizes[cdf < 0.01]
    if len(trough_sizes) == 0:
        return sample_size - 1
    if len(trough_sizes) == 1:
        return int(trough_sizes[0])
    preceding = np.nan_to_num(statistic[signal_size : trough_sizes[0]])
    return signal_size + int(preceding.argmax()) if len(preceding) else signal_size


def _iterate_confirmed_signals(
    statistic: FloatArray, envelopes: Envelopes, first_size: int
) -> Iterator[int]:
    """Yield, in increasing order, the subset sizes with a signal that is not a false alarm."""
    n = len(statistic)
    m = np.arange(first_size, n)
    values = statistic[first_size:]
    cdf = envelopes.compute_cdf(values, m, n)
    neighbours = np.append(np.nan, cdf[:-1]), np.append(cdf[1:], np.nan)
    min_neighbour, max_neighbour = np.minimum(*neighbours), np.maximum(*neighbours)
    exceeds_last_envelope = values > envelopes.compute_quantile(0.99, m[-1:], n)
    is_final_part = m >= n - math.floor(13 * math.sqrt(n / 200))
    is_signal = np.where(
        is_final_part,
        (cdf > 0.999) & (max_neighbour > 0.999) & (min_neighbour > 0.99),
        np.minimum(cdf, min_neighbour) > 0.9999,
    )
    is_signal |= (cdf > 0.99999) | exceeds_last_envelope
    is_signal[-2] |= is_final_part[-2] and cdf[-2] > 0.999
    is_signal[:2] = False
    is_confirmed = is_final_part | exceeds_last_envelope
    is_confirmed |= np.minimum(cdf, min_neighbour) > 0.99999
    is_confirmed |= np.count_nonzero(cdf > 0.9999) >= 10
    for index in np.flatnonzero(is_signal):
        current = slice(index, index + 1)
        if (
            is_confirmed[index]
            or np.count_nonzero(cdf[index + 1 : index + 32] < 0.01) >= 2
            or envelopes.compute_cdf(values[current], m[current], m[index] + 1)[0] >= 0.01
        ):
            yield int(m[index])


def _resuperimpose_envelopes(
    statistic: FloatArray, envelopes: Envelopes, signal_size: int
) -> tuple[int, int]:
    """Return the least sample size whose envelopes are exceeded, and the subset size where.

    Envelopes fall as the sample size grows, so a step that is below them for one sample size needs
    no test for a smaller one. A bisection therefore replaces the scan of all pairs.
    """
    n = len(statistic)

    def select_exceeding(
        sizes: IntArray, sample_size: IntArray | int, probability: float
    ) -> IntArray:
        exceeds: BoolArray = (
            envelopes.compute_cdf(statistic[sizes], sizes, sample_size) > probability
        )
        return sizes[exceeds]

    # The last three steps of a sample are compared with the 99% envelope.
    first_exit, sizes = (n, n), np.arange(signal_size - 1, n)
    for offset in (3, 2, 1):
        sizes = select_exceeding(sizes, sizes + offset, 0.99)
        if len(sizes) and sizes[0] + offset <= n:
            first_exit = min(first_exit, (int(sizes[0]) + offset, int(sizes[0])))
    # Earlier steps are compared with the 99.9% envelope. No sample size up to `low` exceeds it.
    low, high = signal_size + 2, first_exit[0]
    sizes = select_exceeding(np.arange(signal_size - 1, high - 3), high, 0.999)
    while len(sizes) and high - low > 1:
        middle = (low + high) // 2
        if len(exceeding := select_exceeding(sizes[sizes < middle - 3], middle, 0.999)):
            high, sizes = middle, exceeding
        else:
            low = middle
    return (high, int(sizes[0])) if len(sizes) else first_exit
