"""The shape-constrained additive model as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import steadfit as sf
from steadfit.design.smooth_term import SHAPE_SIGNS
from steadfit.errors import SteadfitError
from steadfit.sklearn.base import FormulaRegressor
from steadfit.validation import validate_choice, validate_integer

# The formula function of each shape; a linear feature has none.
_SHAPE_FUNCTIONS = {name[2:] or "smooth": name for name in SHAPE_SIGNS} | {"linear": ""}


class ShapeConstrainedRegressor(FormulaRegressor):
    """An additive model (`cgam`) with a stated shape for each feature.

    Parameters
    ----------
    shapes : str or sequence of str, default "smooth"
        The shape of all features, or of each: "incr", "decr", "conv", "conc", a pair such as
        "incr.conc", the unconstrained "smooth", or "linear". At least one must not be "linear".
    family : str, default "gaussian"
        A family of `glm`. With "binomial", `y` is 0 or 1 and `predict` returns probabilities.
    link : str or float, optional
        As in `cgam`.
    numknots : int, optional
        The number of knots per feature, ends included. The default grows with the row count.
    pen : float, sequence of float or "auto", default "auto"
        The penalty parameter of the features that are not linear. "auto" selects them by REML.
    weighting : {"auto", "freq", "precision"}, default "auto"
        The meaning of `sample_weight`. "auto" selects frequencies if all weights are integers, as
        in scikit-learn, and otherwise precisions.

    Attributes
    ----------
    intercept_ : float
        The intercept, on the scale of the link.
    coef_ : numpy.ndarray
        The slopes of the linear features.
    edf_ : numpy.ndarray
        The effective degrees of freedom of each other feature.
    fit_ : AdditiveFit
        The result of `cgam`.

    Examples
    --------
    >>> import steadfit as sf
    >>> air = sf.datasets.load("airquality")
    >>> features, ozone = air[["temp", "wind"]], air["ozone"]
    >>> model = ShapeConstrainedRegressor(shapes=("incr", "decr.conv"))
    >>> model.fit(features, ozone).score(features, ozone) > 0.7
    True
    """

    def __init__(
        self,
        *,
        shapes: str | Sequence[str] = "smooth",
        family: str = "gaussian",
        link: str | float | None = None,
        numknots: int | None = None,
        pen: float | Sequence[float] | str = "auto",
        weighting: str = "auto",
    ) -> None:
        self.shapes = shapes
        self.family = family
        self.link = link
        self.numknots = numknots
        self.pen = pen
        self.weighting = weighting

    def _fit(self, data: dict[str, Any], names: list[str], weights: dict[str, Any]) -> Any:
        shapes = list(self.shapes) if np.ndim(self.shapes) else [self.shapes] * len(names)
        if len(shapes) != len(names):
            raise SteadfitError(
                f"shapes has {len(shapes)} values, but X has {len(names)} feature(s)."
            )
        functions = [
            _SHAPE_FUNCTIONS[validate_choice("shapes", shape, _SHAPE_FUNCTIONS)] for shape in shapes
        ]
        knots = ""
        if self.numknots is not None:
            knots = f", numknots={validate_integer('numknots', self.numknots, 2)}"
        terms = [
            f"{function}({name}{knots})" if function else name
            for function, name in zip(functions, names, strict=True)
        ]

        fit = sf.cgam(
            f"y ~ {' + '.join(terms)}",
            data,
            family=self.family,
            link=self.link,
            pen=self.pen,
            **weights,
        )
        coefficients = np.nan_to_num(fit.params.to_numpy(float))
        self.intercept_, self.coef_, self.edf_ = (
            coefficients[0],
            coefficients[1:],
            fit.term_edf.copy(),
        )
        return fit
