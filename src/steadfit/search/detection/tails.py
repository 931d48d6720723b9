"""The tail test: are the largest values a separate component, or the end of a smooth tail?

Each tail is a half t with unknown scale and degrees of freedom, fitted only near its end. Against
that stands "the largest j values are lognormal, and the rest are such a tail". All parameters are
integrated out, and the j with the greatest Bayes factor is flagged if that factor is large enough.
"""

import math
from functools import cache

import numpy as np
from scipy import special

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.search.detection import thresholds

DF_GRID = np.array(list(thresholds.TAIL_DF_PRIOR))
# Scales relative to the trimmed SD. The step resolves the posterior of _MAX_TAIL_SIZE values.
_LOG_SCALE_GRID = np.arange(-1.6, 2.2, 0.05)
_MAX_TAIL_SIZE = 1_000
_TAIL_SIZE_PER_ROOT = 6
_MAX_OPPOSITE_WEIGHT = 400  # Beyond this many values, real tails differ by more than chance.
_SINGLE_CUT_COUNT = 12  # Cuts after each of the first values, then at as many of the widest gaps.
_SEGMENT_COUNT = 16  # Runs of sorted values are replaced by their mean, at four times this many.
_UNIT_GRID = np.linspace(0, 1, _SEGMENT_COUNT)
_FINE_UNIT_GRID = np.linspace(0, 1, 2 * _SEGMENT_COUNT)
_LOG_RANGE = 3.5  # The prior of an outlier's log size is flat at the height of 3 to 100 SDs.
# The inverse gamma prior of the variance of the outliers' log sizes: a median SD near 0.2.
_SPREAD_SHAPE = 0.5
_SPREAD_RATE = 0.01
_MAX_SCORE = 1e30
_TRIMMED_VARIANCE = float(
    special.chdtr(3, thresholds.TRIM_LIMIT**2) / special.chdtr(1, thresholds.TRIM_LIMIT**2)
)
_SCREENING_MARGIN = 5  # Values this much less rare than a candidate cannot become one on a refit.
LOG_DENSITY_AT_ZERO = (
    special.gammaln((DF_GRID + 1) / 2)
    - special.gammaln(DF_GRID / 2)
    - np.log(DF_GRID * np.pi / 4) / 2
)
_LOG_PEAKS = (LOG_DENSITY_AT_ZERO[:, None] - _LOG_SCALE_GRID).ravel()
_INVERSE_SQUARES = (1 / (DF_GRID[:, None] * np.exp(2 * _LOG_SCALE_GRID))).ravel()
_EXPONENTS = np.repeat((DF_GRID + 1) / 2, len(_LOG_SCALE_GRID))


def find_tail_outliers(
    values: FloatArray, certain: FloatArray, suspected: BoolArray, df_share: float = 1.0
) -> BoolArray:
    """Mark the `values` that no smooth distribution of the others explains.

    `values` are centred and in trimmed SDs, and `certain` is the least that each could be. A tail
    borrows its prior from the opposite one, less the `suspected` values. `df_share` is the residual
    degrees of freedom per value.

    >>> values = np.append(special.ndtri(np.linspace(0.01, 0.99, 99)), 8)
    >>> np.flatnonzero(find_tail_outliers(values, values, values > 3)).tolist()
    [99]
    """
    flagged = np.zeros(len(values), dtype=bool)
    for sign in (1, -1):
        signed, is_certain = sign * values, sign * certain >= thresholds.MIN_CERTAIN_SCORE
        if not is_certain.any():
            continue
        descending = np.minimum(np.sort(signed[signed > 0])[::-1], _MAX_SCORE)
        if descending[-1] >= thresholds.MIN_CERTAIN_SCORE:
            descending = np.append(descending, 1.0)  # A typical value stands in for an empty bulk.
        log_prior, count = None, 0
        while len(cuts := _list_cuts(descending[count:], len(values))):
            if log_prior is None:
                log_prior = _compute_log_prior(-signed[(signed < 0) & ~suspected], df_share)
            factors = _compute_log_bayes_factors(descending[count:], cuts, log_prior, df_share)
            if not factors.max() > math.log(get_min_bayes_factor(len(values))):
                break
            count += int(cuts[factors.argmax()])
        if count:
            flagged |= is_certain & (signed >= descending[count - 1])
    return flagged


def find_normal_outliers(scores: FloatArray, suspected: BoolArray) -> BoolArray:
    """Mark the standard normal `scores` that the Benjamini-Hochberg procedure rejects.

    If it rejects most of the `suspected` scores on one side, those are a cluster, and its milder
    members stay out too: readmitting them would mask the others again, one after another.

    >>> scores = np.array([0.1, -4.0, 1.2, 2.0, 3.9])
    >>> np.flatnonzero(find_normal_outliers(scores, np.abs(scores) > 3)).tolist()
    [1, 4]
    """
    magnitudes = np.abs(np.nan_to_num(scores))
    rejected = _select_rejected(magnitudes, thresholds.CANDIDATE_FDR)
    flagged: BoolArray = magnitudes >= rejected.min(initial=np.inf)
    for sign in (1, -1):
        cluster = suspected & (sign * scores > thresholds.MIN_CLUSTER_SCORE)
        if 2 * np.count_nonzero(flagged & cluster) > np.count_nonzero(cluster):
            flagged |= cluster
    return flagged


def has_candidates(values: FloatArray) -> bool:
    """Whether any of the `values`, in trimmed SDs, come near to being tested."""
    return len(_select_rejected(np.abs(values), _SCREENING_MARGIN * thresholds.CANDIDATE_FDR)) > 0


def _select_rejected(magnitudes: FloatArray, rate: float) -> FloatArray:
    """Return the `magnitudes` whose normal p-value is within `rate` times their rank over n."""
    largest = np.sort(magnitudes[magnitudes >= thresholds.MIN_CERTAIN_SCORE])[::-1]
    limits = rate * np.arange(1, len(largest) + 1) / len(magnitudes)
    return np.asarray(largest[2 * special.ndtr(-largest) <= limits])


def get_min_bayes_factor(size: int) -> float:
    """Return the evidence that flags a value among `size`, interpolated on logarithmic scales."""
    sizes = np.log([thresholds.SMALL_SAMPLE_SIZE, thresholds.LARGE_SAMPLE_SIZE])
    factors = np.log([thresholds.SMALL_SAMPLE_BAYES_FACTOR, thresholds.LARGE_SAMPLE_BAYES_FACTOR])
    return math.exp(np.interp(math.log(size), sizes, factors))


def get_tail_size(count: int) -> int:
    """Return how many of the `count` values on one side determine the shape of its tail."""
    size = min(_TAIL_SIZE_PER_ROOT * math.isqrt(count), _MAX_TAIL_SIZE)
    return max(size, thresholds.MIN_TAIL_SIZE)


def _list_cuts(descending: FloatArray, size: int) -> IntArray:
    """Return the counts j for which the largest j values may be outliers."""
    candidates = descending[: np.count_nonzero(descending[:-1] >= thresholds.MIN_CERTAIN_SCORE)]
    counts = np.arange(1, len(candidates) + 1)
    gaps = np.log(candidates / descending[counts])
    is_rare = 2 * special.ndtr(-candidates) <= thresholds.CANDIDATE_FDR * counts / size
    cuts: IntArray = counts[is_rare & (gaps > 0)]
    if len(cuts) <= 3 * _SINGLE_CUT_COUNT:
        return cuts
    later = cuts[_SINGLE_CUT_COUNT:]
    # Gaps are wide in the far tail by chance, so the second choice discounts them by rank.
    widest = [np.argsort(-gaps[later - 1] * later**power)[:_SINGLE_CUT_COUNT] for power in (0, 1)]
    return np.unique(np.concatenate([cuts[:_SINGLE_CUT_COUNT], *(later[at] for at in widest)]))


def _summarize_segments(
    descending: FloatArray, boundaries: IntArray
) -> tuple[IntArray, FloatArray]:
    """Return edges that include `boundaries`, and by segment and grid point, log(1 + t^2 / df)."""
    count = len(descending)
    smallest, largest, junction = descending[-1], descending[0], min(descending[0], 8.0)
    by_rank = (count**_UNIT_GRID).astype(np.int64)
    by_value = smallest + (junction - smallest) * _FINE_UNIT_GRID
    by_ratio = junction * (largest / junction) ** _UNIT_GRID
    beyond = np.searchsorted(-descending, -np.append(by_value, by_ratio))
    edges = np.unique(np.concatenate([[0, count], boundaries, by_rank, beyond]))
    squares = np.add.reduceat(descending**2, edges[:-1]) / (edges[1:] - edges[:-1])
    terms = squares[:, None] * _INVERSE_SQUARES
    return edges, np.log1p(terms, out=terms)


def _sum_log_densities(descending: FloatArray, starts: IntArray) -> FloatArray:
    """Return the log-likelihood of the values from each of `starts` to the end, by grid point."""
    edges, terms = _summarize_segments(descending, starts)
    sizes = (edges[1:] - edges[:-1]) * (edges[:-1] >= starts[:, None]).astype(float)
    return np.asarray(sizes.sum(axis=1)[:, None] * _LOG_PEAKS - _EXPONENTS * (sizes @ terms))


def _compute_log_prior(opposite: FloatArray, df_share: float) -> FloatArray:
    """Mix the base prior with the posterior that the `opposite` tail would give under symmetry."""
    base = np.repeat(get_df_log_prior() - math.log(len(_LOG_SCALE_GRID)), len(_LOG_SCALE_GRID))
    if not len(opposite):
        return base
    weight = df_share * min(1.0, _MAX_OPPOSITE_WEIGHT / len(opposite))
    descending = np.minimum(np.sort(opposite)[::-1], _MAX_SCORE)
    posterior = base + weight * _sum_log_densities(descending, np.zeros(1, dtype=np.int64))[0]
    posterior += np.log(thresholds.SYMMETRY_PRIOR) - _integrate(posterior)
    return np.asarray(np.logaddexp(posterior, base + np.log1p(-thresholds.SYMMETRY_PRIOR)))


def get_df_log_prior() -> FloatArray:
    """Return the log prior probability of each of DF_GRID."""
    return np.log(list(thresholds.TAIL_DF_PRIOR.values()))


def _compute_log_bayes_factors(
    descending: FloatArray, cuts: IntArray, log_prior: FloatArray, df_share: float
) -> FloatArray:
    """For each j in `cuts`, compare the two hypotheses on the largest j values and a window."""
    count = len(descending)
    ends = np.minimum(cuts + get_tail_size(count), count)
    totals = _sum_log_densities(descending[: ends[-1]], np.concatenate([[0], cuts, ends]))
    at_cut, at_end = totals[1 : 1 + len(cuts)], totals[1 + len(cuts) :]
    log_survival = _compute_log_survival(np.append(descending, 0.0)[ends])
    bulk = log_prior + df_share * (at_cut - at_end - (ends - cuts)[:, None] * log_survival)
    null = bulk + totals[0] - at_cut - cuts[:, None] * log_survival
    # Each count j is less likely than the last, and each choice of j values is as likely.
    log_choices = -np.log(ends + 1) - special.betaln(ends - cuts + 1, cuts + 1)
    outliers = _compute_log_outlier_density(descending, cuts) - np.log(cuts) - log_choices
    return np.asarray(outliers + _integrate(bulk) - _integrate(null))


def _compute_log_outlier_density(descending: FloatArray, cuts: IntArray) -> FloatArray:
    """Return the marginal density of the largest j values as a lognormal sample."""
    logs = np.log(descending[: cuts[-1]])
    means = np.cumsum(logs)[cuts - 1] / cuts
    squares = np.cumsum(logs**2)[cuts - 1] - cuts * means**2
    # Outliers carry the ordinary noise too, so repeated rows are no evidence of a tight cluster.
    squares = np.maximum(squares, (cuts - 1) * np.exp(-2 * means))
    shape = _SPREAD_SHAPE + (cuts - 1) / 2
    spread = special.gammaln(shape) - shape * np.log(_SPREAD_RATE + squares / 2)
    spread += _SPREAD_SHAPE * math.log(_SPREAD_RATE) - math.lgamma(_SPREAD_SHAPE)
    constant = (cuts - 1) / 2 * math.log(2 * math.pi) + np.log(cuts) / 2 + math.log(_LOG_RANGE)
    return np.asarray(spread - constant - cuts * means)


def _integrate(log_values: FloatArray) -> FloatArray:
    """Return the logarithm of the sum over the last axis. SciPy's costs ten times as much."""
    peak = log_values.max(axis=-1)
    shifted = np.maximum(log_values - peak[..., None], -700.0)  # Underflow is slow.
    return np.asarray(peak + np.log(np.exp(shifted).sum(axis=-1)))


@cache
def _tabulate_log_survival() -> tuple[FloatArray, FloatArray]:
    """Return log values at the scale grid's step, and each half t's log survival at them."""
    log_values = np.arange(-8.0, 7.0, _LOG_SCALE_GRID[1] - _LOG_SCALE_GRID[0])
    table = np.log(2 * special.stdtr(DF_GRID[:-1, None], -np.exp(log_values)))
    return log_values, np.vstack([table, math.log(2) + special.log_ndtr(-np.exp(log_values))])


def _compute_log_survival(limits: FloatArray) -> FloatArray:
    """Return log P(value > limit), by limit and point of the grid, by quadratic interpolation."""
    if not limits.any():
        return np.zeros((len(limits), 1))
    log_values, table = _tabulate_log_survival()
    offsets = np.log(np.maximum(limits, 1e-300))[:, None] - _LOG_SCALE_GRID - log_values[0]
    positions = np.clip(offsets / (log_values[1] - log_values[0]), 1, len(log_values) - 2)
    nearest = np.rint(positions).astype(np.int64)
    step, (before, at, after) = positions - nearest, (table[:, nearest + k] for k in (-1, 0, 1))
    values = at + step * ((after - before) + step * (after - 2 * at + before)) / 2
    return np.asarray(values.transpose(1, 0, 2).reshape(len(limits), -1))


def estimate_trimmed_scale(values: FloatArray, start: float) -> float:
    """Return the SD of the values within TRIM_LIMIT SDs, consistent at the normal distribution."""
    limit, squares = thresholds.TRIM_LIMIT, values**2
    variance, previous_count = start**2, -1
    while True:
        kept = squares[squares <= limit**2 * variance]
        variance = float(kept.sum()) / max(len(kept), 1) / _TRIMMED_VARIANCE
        if abs(len(kept) - previous_count) <= len(kept) // 2_000:
            break
        previous_count = len(kept)
    return math.sqrt(variance)
