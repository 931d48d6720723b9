"""Reduced monotonic regression as a scikit-learn estimator."""

from typing import Any

import numpy as np

import steadfit as sf
from steadfit.errors import SteadfitError
from steadfit.sklearn.base import FormulaRegressor
from steadfit.validation import validate_integer


class ReducedMonotonicRegressor(FormulaRegressor):
    """Reduced monotonic regression (`redmon`) on one feature.

    Parameters
    ----------
    family : {"auto", "gaussian", "binomial", "poisson", "gamma"}, default "auto"
        The likelihood. "auto" is binomial for a target of 0 and 1, and otherwise Gaussian.
    method : {"best", "up", "down"}, default "best"
        The direction. "best" selects the one with the smaller isotonic deviance.
    alpha : float, optional
        The probability of any step if there is no trend; 0.05 unless `sls` is given.
    sls : float, optional
        The significance level that each step must reach to stay. It excludes `alpha`.
    null : {"permutation", "normal"}, default "permutation"
        The null distribution of the calibration.
    feature : int, optional
        The index of the feature. It is required if `X` has several.
    weighting : {"auto", "freq", "precision"}, default "auto"
        The meaning of `sample_weight`. "auto" selects frequencies if all weights are integers, as
        in scikit-learn, and otherwise precisions.
    seed : int, default 0
        The seed of the calibration.

    Attributes
    ----------
    cuts_ : numpy.ndarray
        The boundaries between adjacent levels.
    means_ : numpy.ndarray
        The mean of each level.
    direction_ : str
        The direction of the trend.
    pvalue_ : float
        The p-value of the test of trend.
    fit_ : StepFit
        The result of `redmon`.

    Examples
    --------
    >>> import steadfit as sf
    >>> cars = sf.datasets.load("cars")
    >>> model = ReducedMonotonicRegressor().fit(cars[["speed"]], cars["dist"])
    >>> model.cuts_.tolist(), model.direction_
    ([12.5, 23.5], 'up')
    """

    def __init__(
        self,
        *,
        family: str = "auto",
        method: str = "best",
        alpha: float | None = None,
        sls: float | None = None,
        null: str = "permutation",
        feature: int | None = None,
        weighting: str = "auto",
        seed: int = 0,
    ) -> None:
        self.family = family
        self.method = method
        self.alpha = alpha
        self.sls = sls
        self.null = null
        self.feature = feature
        self.weighting = weighting
        self.seed = seed

    def _fit(self, data: dict[str, Any], names: list[str], weights: dict[str, Any]) -> Any:
        if self.feature is None and len(names) > 1:
            raise SteadfitError(
                f"ReducedMonotonicRegressor takes one feature, but X has {len(names)}. Choose "
                "one with feature=, or use WarpedPlaneRegressor."
            )
        column = 0 if self.feature is None else self.feature
        name = names[validate_integer("feature", column, 0, len(names) - 1)]
        options = {key: getattr(self, key) for key in ("method", "alpha", "sls", "null", "seed")}
        # A regressor predicts in the units of the target, which a recoding to 0 and 1 would lose.
        is_recoded = self.family == "auto" and not np.isin(data["y"], (0, 1)).all()
        family = "gaussian" if is_recoded else self.family
        fit = sf.redmon(f"y ~ {name}", data, family=family, **options, **weights)
        self.cuts_, self.means_ = fit.cuts, fit.levels["mean"].to_numpy()
        self.direction_, self.pvalue_ = fit.direction, fit.pvalue
        return fit

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # One feature of many explains little.
        return tags
