"""Reduced monotonic regression as a scikit-learn transformer that bins each feature."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

import steadfit as sf
from steadfit.arrays import FloatArray
from steadfit.errors import SteadfitError
from steadfit.prediction.steps import find_levels
from steadfit.sklearn.base import read_sample_weight
from steadfit.validation import validate_choice

_FIT_OPTIONS = ("family", "method", "alpha", "sls", "min_size", "max_levels", "seed")


class ReducedMonotonicBinner(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Bins each feature by its own reduced monotonic regression (`redmon`) of the target.

    Missing values form a level. If a feature had none in `fit`, they get a weight of evidence of 0
    or the overall mean. A constant feature has one level.

    Parameters
    ----------
    encode : {"auto", "woe", "mean", "ordinal"}, default "auto"
        The output: a level's weight of evidence, its mean, or its index from 0. "auto" is "woe" for
        a binomial target, and otherwise "mean".
    family : {"auto", "gaussian", "binomial", "poisson", "gamma"}, default "auto"
        The likelihood. "auto" is binomial for a target with two values; the larger is the event.
    method : {"best", "up", "down"}, default "best"
        The direction. "best" selects it for each feature.
    alpha : float, optional
        The probability of any step in a feature without a trend; 0.05 unless `sls` is given.
    sls : float, optional
        The significance level that each step must reach to stay. It excludes `alpha`.
    min_size : float, optional
        The minimum number of samples in a level, or their minimum share if below 1.
    max_levels : int, optional
        The maximum number of levels, not counting that of missing values.
    weighting : {"auto", "freq", "precision"}, default "auto"
        The meaning of `sample_weight`. "auto" selects frequencies if all weights are integers, as
        in scikit-learn, and otherwise precisions.
    seed : int, default 0
        The seed of the calibration.

    Attributes
    ----------
    cuts_ : list of numpy.ndarray
        The boundaries between the levels of each feature.
    encodings_ : list of numpy.ndarray
        For each feature, the output for each level and then for missing values.
    pvalues_ : numpy.ndarray
        The p-value of each feature's test of trend.
    fits_ : list of StepFit
        The result of `redmon` for each feature, or None for a constant one.

    Examples
    --------
    >>> import steadfit as sf
    >>> cars = sf.datasets.load("cars")
    >>> binner = ReducedMonotonicBinner(encode="ordinal").fit(cars[["speed"]], cars["dist"])
    >>> binner.cuts_[0].tolist(), binner.transform(cars[["speed"]])[[0, -1], 0].tolist()
    ([12.5, 23.5], [0.0, 2.0])
    """

    def __init__(
        self,
        *,
        encode: str = "auto",
        family: str = "auto",
        method: str = "best",
        alpha: float | None = None,
        sls: float | None = None,
        min_size: float | None = None,
        max_levels: int | None = None,
        weighting: str = "auto",
        seed: int = 0,
    ) -> None:
        self.encode = encode
        self.family = family
        self.method = method
        self.alpha = alpha
        self.sls = sls
        self.min_size = min_size
        self.max_levels = max_levels
        self.weighting = weighting
        self.seed = seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        """Find the levels of each feature.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numeric features, which may be NaN.
        y : array-like of shape (n_samples,)
            The target: numbers, or two class labels.
        sample_weight : array-like of shape (n_samples,), optional
            Frequencies or precisions, according to `weighting`.

        Returns
        -------
        self
            The fitted transformer.

        Raises
        ------
        ValueError
            If `X` or `y` fails scikit-learn's validation.
        SteadfitError
            If an option, `y` or `sample_weight` is invalid, or "woe" lacks a binomial target.
        """
        encode = validate_choice("encode", self.encode, ("auto", "woe", "mean", "ordinal"))
        x, y = validate_data(
            self, X, y, dtype=np.float64, ensure_all_finite="allow-nan", ensure_min_samples=2
        )
        data, options = read_sample_weight(sample_weight, len(y), self.weighting)
        options |= {name: getattr(self, name) for name in _FIT_OPTIONS}
        is_used = data.get("sample_weight", np.ones(len(y))) > 0
        self.fits_, self.cuts_, self.encodings_ = [], [], []
        for column in x.T:
            present = column[is_used & ~np.isnan(column)]
            is_constant = not len(present) or present.min() == present.max()
            # A constant cannot be fitted, but any split gives the family and the overall mean.
            feature = np.cumsum(is_used) % 2 if is_constant else column
            fit = sf.redmon("y ~ x", data | {"x": feature, "y": y}, missing=True, **options)
            self.fits_.append(None if is_constant else fit)
            self.cuts_.append(np.empty(0) if is_constant else fit.cuts)
            self.encodings_.append(_encode_levels(fit, encode, is_constant))
        self.pvalues_ = np.array([1.0 if fit is None else fit.pvalue for fit in self.fits_])
        return self

    def transform(self, X: Any) -> FloatArray:  # noqa: N803
        """Replace each value by the encoding of its level.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The same features as in `fit`.

        Returns
        -------
        numpy.ndarray of shape (n_samples, n_features)
            The encodings, which are finite.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If `fit` has not been called.
        ValueError
            If `X` fails scikit-learn's validation, or its features differ from those in `fit`.
        """
        check_is_fitted(self, "encodings_")
        x = validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan", reset=False)
        features = zip(np.where(np.isnan(x), np.inf, x).T, self.cuts_, self.encodings_, strict=True)
        return np.column_stack(
            [encodings[find_levels(cuts, column)] for column, cuts, encodings in features]
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
        return tags


def _encode_levels(fit: Any, encode: str, is_constant: bool) -> FloatArray:
    """Return the output for each level of `fit`, and then for missing values."""
    levels, level_count = fit.levels, 1 if is_constant else len(fit.cuts) + 1
    if encode == "ordinal":
        return np.arange(level_count + 1.0)
    if encode == "woe" and "woe" not in levels:
        raise SteadfitError(
            f'encode="woe" needs a binomial target, but its family is {fit.family}.'
        )
    name = "woe" if encode != "mean" and "woe" in levels else "mean"
    neutral = 0.0 if name == "woe" else np.average(fit.observed, weights=fit.sample.total_weights)
    values = [neutral] if is_constant else levels[name].to_numpy()
    return np.append(values, neutral)[: level_count + 1]
