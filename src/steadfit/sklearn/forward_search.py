"""The forward search of a linear model as a scikit-learn estimator."""

from typing import Any

import numpy as np

import steadfit as sf
from steadfit.arrays import FloatArray
from steadfit.sklearn.base import FormulaRegressor, compute_coefficients
from steadfit.validation import validate_boolean


class ForwardSearchRegressor(FormulaRegressor):
    """A linear model, refitted without the rows that the forward search flags.

    Parameters
    ----------
    fit_intercept : bool, default True
        Whether the model has an intercept.
    rule : {"adaptive", "normal"}, default "adaptive"
        The outlier detection rule of `forward_search`.
    start_size : int, optional
        The size of the initial subset; by default 3p + 1 for p coefficients.
    candidates : int, default 1000
        The number of random trials of the robust fit.
    weighting : {"auto", "freq", "precision"}, default "auto"
        The meaning of `sample_weight`. "auto" selects frequencies if all weights are integers, as
        in scikit-learn, and otherwise precisions.
    seed : int, default 0
        The seed of the random trials.

    Attributes
    ----------
    coef_ : numpy.ndarray
        The slopes of the fit without the outliers.
    intercept_ : float
        The intercept of that fit, or 0.0 if `fit_intercept` is false.
    is_outlier_ : numpy.ndarray of bool
        Whether each training row is flagged.
    search_ : Search
        The result of `forward_search`.
    fit_ : LinearFit
        The fit without the outliers.

    Examples
    --------
    >>> import steadfit as sf
    >>> hbk = sf.datasets.load("hbk")
    >>> model = ForwardSearchRegressor().fit(hbk[["X1", "X2", "X3"]], hbk["Y"])
    >>> model.is_outlier_.nonzero()[0].tolist()
    [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        rule: str = "adaptive",
        start_size: int | None = None,
        candidates: int = 1000,
        weighting: str = "auto",
        seed: int = 0,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.rule = rule
        self.start_size = start_size
        self.candidates = candidates
        self.weighting = weighting
        self.seed = seed

    def _fit(self, data: dict[str, Any], names: list[str], weights: dict[str, Any]) -> Any:
        intercept = validate_boolean("fit_intercept", self.fit_intercept)
        fit = sf.lm(f"y ~ {' + '.join(names)}{'' if intercept else ' - 1'}", data, **weights)
        self.search_ = sf.forward_search(
            fit,
            rule=self.rule,
            start_size=self.start_size,
            candidates=self.candidates,
            seed=self.seed,
        )
        clean_fit = self.search_.clean_fit
        self.is_outlier_ = np.array(self.search_.is_outlier, dtype=bool)
        leading, self.coef_ = compute_coefficients(clean_fit, len(names))
        self.intercept_ = float(leading[0]) if intercept else 0.0
        return clean_fit

    def _predict(self, x: FloatArray) -> FloatArray:
        return np.asarray(x @ self.coef_ + self.intercept_)
