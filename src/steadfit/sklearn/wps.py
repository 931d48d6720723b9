"""The warped-plane spline as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import steadfit as sf
from steadfit.arrays import FloatArray
from steadfit.errors import SteadfitError
from steadfit.sklearn.base import FormulaRegressor, compute_coefficients
from steadfit.validation import validate_choice, validate_integer


class WarpedPlaneRegressor(FormulaRegressor):
    """A surface (`wps`) that is monotone in the first two features. Other features are linear.

    Parameters
    ----------
    directions : pair of {"up", "down"}, default ("up", "up")
        The direction along each of the first two features.
    numknots : int or pair of int, optional
        The number of knots per feature, ends included. The default grows with the row count.
    pen : float, "auto" or "gcv", default "auto"
        The penalty weight, or its selection criterion: REML ("auto") or GCV.
    penalty : {"slopes", "differences"}, default "slopes"
        Whether to penalise changes of slope or second differences.
    family : str, default "gaussian"
        A family of `glm`. It is never inferred from `y`, so that all folds fit the same model. With
        "binomial", `y` is 0 or 1 and `predict` returns probabilities.
    link : str or float, optional
        As in `wps`.
    weighting : {"auto", "freq", "precision"}, default "auto"
        The meaning of `sample_weight`. "auto" selects frequencies if all weights are integers, as
        in scikit-learn, and otherwise precisions.

    Attributes
    ----------
    knots_ : pair of numpy.ndarray
        The knots of the first two features.
    knot_values_ : numpy.ndarray
        The surface at each pair of knots, on the scale of the link.
    coef_ : numpy.ndarray
        The slopes of the other features.
    fit_ : WarpedPlaneFit
        The result of `wps`.

    Examples
    --------
    >>> import steadfit as sf
    >>> rubber = sf.datasets.load("rubber")
    >>> model = WarpedPlaneRegressor(directions=("down", "down"))
    >>> features, loss = rubber[["hard", "tens"]], rubber["loss"]
    >>> model.fit(features, loss).score(features, loss) > 0.8
    True
    """

    def __init__(
        self,
        *,
        directions: Sequence[str] = ("up", "up"),
        numknots: int | Sequence[int] | None = None,
        pen: float | str = "auto",
        penalty: str = "slopes",
        family: str = "gaussian",
        link: str | float | None = None,
        weighting: str = "auto",
    ) -> None:
        self.directions = directions
        self.numknots = numknots
        self.pen = pen
        self.penalty = penalty
        self.family = family
        self.link = link
        self.weighting = weighting

    def _fit(self, data: dict[str, Any], names: list[str], weights: dict[str, Any]) -> Any:
        if len(names) < 2:
            raise SteadfitError(
                "WarpedPlaneRegressor needs two features, but X has 1 feature(s). For one, use "
                "ReducedMonotonicRegressor."
            )
        directions = [
            validate_choice("directions", direction, ("up", "down"))
            for direction in self._get_pair("directions")
        ]
        arguments = names[:2]
        if self.numknots is not None:
            pair = self._get_pair("numknots") if np.ndim(self.numknots) else [self.numknots] * 2
            counts = tuple(validate_integer("numknots", count) for count in pair)
            arguments.append(f"numknots={counts}")
        function_name = "".join("i" if direction == "up" else "d" for direction in directions)
        surface = f"{function_name}({', '.join(arguments)})"
        formula = f"y ~ {' + '.join([surface, *names[2:]])}"
        fit = sf.wps(
            formula,
            data,
            family=self.family,
            link=self.link,
            pen=self.pen,
            penalty=self.penalty,
            **weights,
        )
        self.knots_, self.knot_values_ = fit.knots, np.array(fit.knot_values)
        self.coef_ = compute_coefficients(fit, len(names) - 2)[1]
        row_index = fit.sample.positions[0]
        covariates = list(data.values())[2 : len(names)]
        self._reference_covariates = np.array([column[row_index] for column in covariates])
        return fit

    def _predict(self, x: FloatArray) -> FloatArray:
        # The surface is estimable at a training row's covariates, whichever columns are aliased.
        at_reference = x.copy()
        at_reference[:, 2:] = self._reference_covariates
        eta = self.fit_.predict(self._build_columns(at_reference), scale="link").to_numpy()
        eta = eta + (x - at_reference)[:, 2:] @ self.coef_
        return np.asarray(self.fit_.inputs.options.link.compute_mean(eta))

    def _get_pair(self, name: str) -> list[Any]:
        value = getattr(self, name)
        if np.shape(value) != (2,):
            raise SteadfitError(f"{name} needs one value for each of two features, not {value!r}.")
        return list(value)
