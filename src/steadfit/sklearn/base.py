"""The conversion of arrays to the columns and formula of a fitter."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from steadfit.arrays import FloatArray
from steadfit.design.expressions import parse_expression
from steadfit.errors import SteadfitError
from steadfit.validation import validate_choice


class FormulaRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Turns arrays into the columns and formula that a fitter takes. `fit_` is its result."""

    weighting: str

    def _fit(self, data: dict[str, Any], names: list[str], weights: dict[str, Any]) -> Any:
        """Fit `y` to the columns in `names`, which are quoted for use in a formula."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numeric features, without missing values.
        y : array-like of shape (n_samples,)
            The response.
        sample_weight : array-like of shape (n_samples,), optional
            Frequencies or precisions, according to `weighting`.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If `X` or `y` fails scikit-learn's validation.
        SteadfitError
            If an option or `sample_weight` is invalid, or the model cannot be fitted.
        """
        x, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        data = self._build_columns(x)
        names = [quote_name(name) for name in data]
        weight_columns, weights = read_sample_weight(sample_weight, len(y), self.weighting)
        data |= weight_columns
        self.fit_ = self._fit(data | {"y": y}, names, weights)
        return self

    def predict(self, X: Any) -> FloatArray:  # noqa: N803
        """Predict the response.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The same features as in `fit`.

        Returns
        -------
        numpy.ndarray of shape (n_samples,)
            The predictions.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If `fit` has not been called.
        ValueError
            If `X` fails scikit-learn's validation, or its features differ from those in `fit`.
        """
        check_is_fitted(self, "fit_")
        x = validate_data(self, X, dtype=np.float64, reset=False)
        return self._predict(x)

    def _predict(self, x: FloatArray) -> FloatArray:
        return np.array(self.fit_.predict(self._build_columns(x)), dtype=float)

    def _build_columns(self, x: FloatArray) -> dict[str, Any]:
        """Map feature names to columns, using x0, x1, ... if any name is invalid in a formula."""
        names = [str(name) for name in getattr(self, "feature_names_in_", [])]
        valid_names = {name for name in names if name.strip() and "`" not in name}
        if len(valid_names - {"y", "sample_weight", "Intercept"}) < x.shape[1]:
            names = [f"x{column}" for column in range(x.shape[1])]
        return dict(zip(names, x.T, strict=True))


def quote_name(name: str) -> str:
    return name if name.isidentifier() and parse_expression(name).column == name else f"`{name}`"


def read_sample_weight(
    sample_weight: Any, row_count: int, weighting: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the column of `sample_weight` and the option that names it, if it is given."""
    weighting = validate_choice("weighting", weighting, ("auto", "freq", "precision"))
    if sample_weight is None:
        return {}, {}
    values = validate_sample_weight(sample_weight, row_count)
    is_freq = weighting == "freq" or (weighting == "auto" and not (values % 1).any())
    return {"sample_weight": values}, {"freq" if is_freq else "weights": "sample_weight"}


def validate_sample_weight(sample_weight: Any, row_count: int) -> FloatArray:
    values: FloatArray = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if values.shape != (row_count,):
        raise SteadfitError(f"sample_weight must have shape ({row_count},), not {values.shape}.")
    return values


def compute_coefficients(fit: Any, slope_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the leading coefficients and the last `slope_count`, which have minimum norm.

    That is `LinearRegression`'s solution for aliased features. It does not depend on their order,
    and gives a one-hot level without training rows the mean effect of the other levels.
    """
    values = np.nan_to_num(fit.params.to_numpy(float))
    null_space, split_index = fit.design.r_factor.null_space, len(values) - slope_count
    if null_space.size and slope_count:
        shift = np.linalg.lstsq(null_space[split_index:], values[split_index:])[0]
        values = values - null_space @ shift
    return values[:split_index], values[split_index:]
