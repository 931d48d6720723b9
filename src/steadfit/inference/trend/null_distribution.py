"""The simulated null distribution of the trend statistic: its p-values and quantiles."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from steadfit.arrays import FloatArray

MIN_ALPHA = 1e-6
_TIE_TOLERANCE = 1e-8  # Relative difference below which two statistics are tied.


@dataclass(frozen=True, eq=False)
class TrendNullDistribution:
    """Simulated values of the trend statistic (the minimum log p-value), in ascending order.

    Tail probabilities are multiplied by `tail_factor`: by 2 if `draws` are from one-sided fits, and
    by the inflation from covariates.
    """

    draws: FloatArray
    tail_factor: float

    def compute_pvalue(self, log_p: float) -> float:
        """Return the null probability of a statistic at most `log_p`."""
        side: Literal["left", "right"] = "right" if log_p == -math.inf else "left"
        return self._compute_tail_probability(
            int(np.searchsorted(self._thresholds, log_p, side=side))
        )

    def compute_log_sls(self, alpha: float) -> float:
        """Return the largest statistic whose p-value is at most `alpha`, or NaN if none is."""
        max_index = int(alpha * (len(self.draws) + 1) / self.tail_factor) - 1
        max_index += (self._compute_tail_probability(max_index + 1) <= alpha) - (
            self._compute_tail_probability(max_index) > alpha
        )
        threshold = self._thresholds[max_index] if max_index >= 0 else -math.inf
        return float(threshold) if threshold > -math.inf else math.nan

    def is_attainable(self, alpha: float) -> bool:
        """Return whether the most extreme draw is significant at `alpha`."""
        return self.compute_pvalue(self.draws[0]) <= alpha

    @property
    def min_pvalue(self) -> float:
        return self._compute_tail_probability(0)

    @property
    def _thresholds(self) -> FloatArray:
        """A draw counts toward the p-value of any statistic above its threshold."""
        return self.draws * (1 + _TIE_TOLERANCE) - _TIE_TOLERANCE

    def _compute_tail_probability(self, count: int) -> float:
        return min(1.0, self.tail_factor * (count + 1) / (len(self.draws) + 1))


def compute_draw_count(alpha: float) -> int:
    """Return a draw count with 500 expected in the tail, or fewer if `alpha` < 0.0005."""
    return math.ceil(max(10_000, min(500 / alpha, 1_000_000), 10 / alpha))
