"""How the spread of the residuals changes with the expected value and the predictors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special
from scipy.linalg import lapack

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.search.detection import thresholds
from steadfit.search.detection.tails import estimate_trimmed_scale
from steadfit.solvers.robust import MAD_TO_SD, compute_median

# Bins are evenly spaced in the normal score of the rank, so that no row has great leverage.
_MAX_SCORE = 2.2
_BIN_PROBABILITIES = special.ndtr(np.linspace(-_MAX_SCORE, _MAX_SCORE, 23))
_ROWS_PER_DEGREE = 500  # The polynomial is quadratic, with a degree more for this many rows.
_MAX_DEGREE = 4
_MAX_ROUND_COUNT = 10
_MIN_SIDE_COUNT = 8
_NORMAL_90_PERCENT_RANGE = 3.29
_MIN_LOGGED_SHARE = 0.2  # Of the median size: the logarithm of a smaller residual is mostly noise.
_REFIT_LEVEL = 0.05  # A predictor that is in the trend is refitted while its test passes this.
_MIN_STEP_RATIO = 0.3  # A polynomial may overshoot a steep fall; this bounds one update.


@dataclass(frozen=True, eq=False)
class Predictor:
    """A variable of the model, with a value for each unit: a number, or the code of a level."""

    name: str
    values: FloatArray
    is_class: bool = False

    @cached_property
    def bins(self) -> tuple[IntArray, FloatArray | None]:
        """Each unit's bin, and the normal score of each bin. A class has levels and no scores."""
        if self.is_class:
            return self.values.astype(np.int64), None
        count = len(self.values)
        edges = np.unique(np.sort(self.values)[(_BIN_PROBABILITIES * count).astype(np.int64)])
        codes = np.searchsorted(edges, self.values)
        sizes = np.bincount(codes)
        mid_ranks = np.clip(np.cumsum(sizes) - sizes / 2, 0.5, count - 0.5)
        return codes, special.ndtri(mid_ranks / count)


@dataclass(frozen=True, eq=False)
class VarianceTrend:
    scales: FloatArray  # Each unit's SD, relative to a typical unit's.
    ratios: dict[str, float]  # By predictor: the 95th percentile of its effect over the 5th.


def fit_variance_trend(
    residuals: FloatArray, used: BoolArray, readmissible: BoolArray, predictors: Sequence[Predictor]
) -> VarianceTrend:
    """Fit the log SD of the `used` residuals as a sum of effects, by forward backfitting.

    Under a steep trend the search leaves out the very units that show it. So the `readmissible`
    ones count too if the spread grows on both sides of the fit, which no masked cluster causes.
    """
    magnitudes, effects = np.abs(residuals), dict[Predictor, FloatArray]()
    if readmissible.any() and (
        start := _find_two_sided_trend(residuals, used | readmissible, predictors)
    ):
        predictor, effects[predictor] = start
        magnitudes, used = magnitudes / effects[predictor][predictor.bins[0]], used | readmissible
    for _ in range(_MAX_ROUND_COUNT if predictors else 0):
        # Trimming is relative to the current trend, so a true trend is reached in a few rounds.
        scale = estimate_trimmed_scale(
            magnitudes[used], MAD_TO_SD * compute_median(magnitudes[used])
        )
        rows = np.flatnonzero(used & (magnitudes <= thresholds.VARIANCE_TRIM_LIMIT * scale))
        if len(rows) < 2 or not (kept := magnitudes[rows]).max() > kept.min():
            break
        deviations = kept * (len(kept) / kept.sum()) - 1
        variance, best = float(deviations @ deviations) / len(kept), None
        for predictor in predictors:
            bin_codes = predictor.bins[0][rows]
            statistic, df, change = _test_predictor(predictor, bin_codes, deviations, variance)
            level = thresholds.VARIANCE_TREND_LEVEL / len(predictors)
            level = _REFIT_LEVEL if predictor in effects else level
            is_significant = df > 0 and special.chdtrc(df, statistic) < level
            if is_significant and (best is None or statistic - 2 * df > best[0]):
                best = statistic - 2 * df, predictor, change
        if best is None:
            break
        _, predictor, change = best
        ratios = np.maximum(1 + change, _MIN_STEP_RATIO)
        effects[predictor] = effects.get(predictor, 1.0) * ratios
        magnitudes = magnitudes / ratios[predictor.bins[0]]
    scales, summary = np.ones(len(residuals)), {}
    for predictor, effect in effects.items():
        low, high = np.quantile(by_unit := effect[predictor.bins[0]], [0.05, 0.95])
        summary[predictor.name] = ratio = float(high / low)
        # A mild trend is left to the tail weight: several together would excuse a gross error.
        limits = np.log([thresholds.IGNORED_SD_RATIO, thresholds.APPLIED_SD_RATIO])
        strength = max(np.log(ratio), np.log(effect.max() / np.median(by_unit)))
        scales *= by_unit ** np.interp(strength, limits, [0, 1])
    return VarianceTrend(scales, summary)


def _find_two_sided_trend(
    residuals: FloatArray, used: BoolArray, predictors: Sequence[Predictor]
) -> tuple[Predictor, FloatArray] | None:
    """Return the clearest steep, monotone trend that positive and negative residuals both show."""
    sides = np.array([used & (residuals > 0), used & (residuals < 0)], dtype=float)
    if (counts := sides.sum(axis=1)).min() < _MIN_SIDE_COUNT:
        return None
    is_counted = used & (residuals != 0)
    magnitudes = np.where(is_counted, np.abs(residuals), 0.0)
    floor = _MIN_LOGGED_SHARE * compute_median(magnitudes[is_counted])
    logs = np.log(np.maximum(magnitudes, floor))
    deviations = sides * (logs - (sides @ logs / counts)[:, None])
    variances = np.einsum("ij,ij->i", deviations, deviations) / counts
    best, best_statistic = None, -special.ndtri(thresholds.TWO_SIDED_TREND_LEVEL / 2)
    for predictor in predictors:
        codes, scores = predictor.bins
        if scores is None:
            continue
        x = scores[codes]
        spreads = sides @ (x * x) - (sides @ x) ** 2 / counts
        if not spreads.min() > 1e-9 * len(x):
            continue
        slopes = deviations @ x / spreads
        statistics = np.abs(slopes) * np.sqrt(spreads / variances)
        slope = min(slopes.tolist(), key=abs)
        is_steep = abs(slope) * _NORMAL_90_PERCENT_RANGE > np.log(thresholds.STEEP_SD_RATIO)
        if is_steep and slopes.prod() > 0 and statistics.min() > best_statistic:
            best, best_statistic = (predictor, np.exp(slope * scores)), statistics.min()
    return best


def _test_predictor(
    predictor: Predictor, codes: IntArray, deviations: FloatArray, variance: float
) -> tuple[float, int, FloatArray]:
    """Return the score statistic, its degrees of freedom, and the fitted deviation of each bin."""
    all_codes, scores = predictor.bins
    bin_count = int(all_codes.max()) + 1 if scores is None else len(scores)
    sizes, totals = (np.bincount(codes, values, bin_count) for values in (None, deviations))
    occupied_count = int(np.count_nonzero(sizes))
    if scores is None:
        statistic = float((totals**2 / np.maximum(sizes, 1)).sum()) / variance
        # Each level shrinks by the variance between levels that the statistic implies.
        between = max(statistic - occupied_count + 1, 1e-9) / len(codes)
        return statistic, occupied_count - 1, totals / (sizes + 1 / between)
    degree = min(2 + len(codes) // _ROWS_PER_DEGREE, _MAX_DEGREE, occupied_count - 1)
    seen = scores[sizes > 0]
    basis = np.vander(np.minimum(np.maximum(scores, seen[0]), seen[-1]), degree + 1)
    # NumPy's `solve` spends most of its time on argument checks at this size.
    fitted = basis @ lapack.dgesv((basis.T * sizes) @ basis, totals @ basis)[2]
    return float(fitted @ totals) / variance, degree, fitted
