"""Parsing and validation of the `glm` options: family, link, dispersion and offset."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray
from steadfit.design.expressions import Expression, parse_expression
from steadfit.design.formula import Formula
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError, format_list
from steadfit.inference.sandwich import RobustOptions
from steadfit.prediction.generalized import ResponseModel
from steadfit.solvers.glm.families import FAMILIES
from steadfit.solvers.glm.family import Family
from steadfit.solvers.glm.firth import FirthSolver
from steadfit.solvers.glm.links import LINKS, CustomLink, Link, build_power_link
from steadfit.solvers.glm.negative_binomial import NegativeBinomial, solve_negative_binomial
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.glm.solve import GLMSolver, solve_glm
from steadfit.validation import validate_choice, validate_number

ArrayFunction = Callable[[FloatArray], FloatArray]
LinkOption = str | float | tuple[ArrayFunction, ArrayFunction, ArrayFunction] | None

_QUASI_FAMILIES = {"quasibinomial": "binomial", "quasipoisson": "poisson"}
_DISPERSION_ESTIMATORS = ("pearson", "deviance")


@dataclass(frozen=True, eq=False)
class GLMOptions:
    family: Family
    link: Link
    dispersion: float | str  # A fixed value, or the statistic that estimates it.
    offsets: tuple[Expression, ...]
    weights: str | None
    robust: RobustOptions | None = None
    is_firth: bool = False
    estimates_theta: bool = False  # In a fit's options, `family` then holds the estimate.

    def create_solver(self, problem: GLMProblem) -> GLMSolver:
        """Return the solver of `problem` and of its constrained versions."""
        if self.is_firth:
            return FirthSolver(problem)
        return solve_negative_binomial if self.estimates_theta else solve_glm

    @property
    def fixed_dispersion(self) -> float | None:
        """The dispersion, unless it is estimated."""
        return None if isinstance(self.dispersion, str) else self.dispersion

    def compute_scale(self, pearson: float, deviance: float, df: float) -> float:
        """Return the dispersion used for standard errors."""
        if self.fixed_dispersion is not None:
            return self.fixed_dispersion
        return (pearson if self.dispersion == "pearson" else deviance) / df if df > 0 else np.nan

    def build_response_model(self, dispersion: float, df: float) -> ResponseModel:
        """Return the part of a predictor that these options determine."""
        is_fixed = self.fixed_dispersion is not None
        return ResponseModel(
            self.family, self.link, self.offsets, self.weights, dispersion, is_fixed, df
        )

    def compute_offset(self, sample: Sample) -> FloatArray | None:
        return (
            np.sum([sample.evaluate_numeric(item) for item in self.offsets], 0)
            if self.offsets
            else None
        )


def parse_options(
    family: str,
    link: LinkOption,
    dispersion: float | str | None,
    offsets: tuple[Expression, ...],
    weights: str | None,
    families: Mapping[str, Family] = FAMILIES,
) -> GLMOptions:
    name = validate_choice("family", family, [*families, *_QUASI_FAMILIES])
    distribution = families[_QUASI_FAMILIES.get(name, name)]
    if dispersion is None:
        dispersion = "pearson" if name in _QUASI_FAMILIES else distribution.default_dispersion
    link_function = LINKS[distribution.default_link] if link is None else _read_link(link)
    return GLMOptions(distribution, link_function, _read_dispersion(dispersion), offsets, weights)


def list_glm_families(theta: float | None) -> dict[str, Family]:
    """Return the families of `glm`: those without a parameter, and the negative binomial."""
    if theta is not None and validate_number("theta", theta) <= 0:
        raise SteadfitError(f"theta must be positive, not {theta}.")
    family = NegativeBinomial(math.inf if theta is None else float(theta))
    return FAMILIES | {family.name: family}


def add_estimation_options(
    options: GLMOptions, method: str, theta: float | None, robust: RobustOptions | None
) -> GLMOptions:
    """Validate the options that select the estimator and its covariance."""
    family, has_theta = options.family, isinstance(options.family, NegativeBinomial)
    if theta is not None and not has_theta:
        raise SteadfitError(f'theta requires family="negbin", not "{family.name}".')
    is_firth = validate_choice("method", method, ("ml", "firth")) == "firth"
    if is_firth and not (family.is_discrete and options.link.name == family.canonical_link):
        raise SteadfitError(
            'method="firth" requires the binomial family with the logit link or the Poisson family '
            f"with the log link, not the {family.name} family with the {options.link.name} link."
        )
    if (is_firth or (has_theta and theta is None)) and options.fixed_dispersion != 1:
        subject = 'method="firth"' if is_firth else "The estimation of theta"
        raise SteadfitError(
            f"{subject} requires a full likelihood, so dispersion must be 1, not "
            f"{options.dispersion!r}. For robust standard errors, use cov_type."
        )
    estimates_theta = has_theta and theta is None
    return replace(options, robust=robust, is_firth=is_firth, estimates_theta=estimates_theta)


def _parse_number(value: object) -> object:
    """Convert a numeric string, as passed by the command line, to float; keep other values."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _read_dispersion(value: object) -> float | str:
    value = _parse_number(value)
    if isinstance(value, str):
        return validate_choice("dispersion, if not a number,", value, _DISPERSION_ESTIMATORS)
    if (fixed := validate_number("dispersion", value)) <= 0:
        raise SteadfitError(f"dispersion must be positive, not {value}.")
    return fixed


def _read_link(value: object) -> Link:
    value = _parse_number(value)
    if isinstance(value, str):
        return LINKS[validate_choice("link, if not a power such as 0.25,", value, LINKS)]
    if isinstance(value, tuple | list) and len(value) == 3 and all(map(callable, value)):
        return CustomLink(*value)
    if isinstance(value, tuple | list) or callable(value):
        raise SteadfitError(
            "A custom link must be three functions of an array: the link, its inverse, and the "
            "derivative of the inverse, as in link=(np.log, np.exp, np.exp)."
        )
    return build_power_link(validate_number("link", value))


@np.errstate(all="ignore")
def validate_custom_link(link: Link, means: FloatArray) -> None:
    """Raise if the link, inverse and derivative are inconsistent at `means`."""
    eta = link.compute_predictor(means)
    means, eta = means[np.isfinite(eta)], eta[np.isfinite(eta)]
    if not len(eta):
        raise SteadfitError("The link is undefined at the typical values of the response.")
    step = 1e-6 * (np.abs(eta) + 1e-3 * np.abs(eta).max()) + 1e-9 * (not eta.any())
    slope = (link.compute_mean(eta + step) - link.compute_mean(eta - step)) / (2 * step)
    checks = {
        "second function is not the inverse of the first": (link.compute_mean(eta), means, 1e-6),
        "third function is not the derivative of the second": (
            link.compute_derivative(eta),
            slope,
            1e-3,
        ),
    }
    for description, (actual, expected, tolerance) in checks.items():
        if not np.allclose(actual, expected, tolerance, 1e-9 * np.abs(expected).max()):
            raise SteadfitError(
                f"The link's {description}: it gives "
                f"{format_list(f'{item:.6g}' for item in actual)}, but the expected values are "
                f"{format_list(f'{item:.6g}' for item in expected)}."
            )


def split_offsets(
    formula: Formula, offset: str | None, frame: pd.DataFrame
) -> tuple[Formula, tuple[Expression, ...]]:
    """Return `formula` without `offset(...)` terms, and those terms together with `offset`."""
    if not isinstance(offset, str | None):
        raise SteadfitError(f"offset must name a column, not be a {type(offset).__name__}.")
    offsets = []
    if offset is not None:
        is_column = offset in frame.columns or "(" not in offset
        offsets.append(Expression.from_column(offset) if is_column else parse_expression(offset))
    for term in formula.terms:
        first, *others = term.factors
        if first.function == "offset" and not others and len(first.arguments) == 1:
            offsets.append(first.arguments[0])
            formula = formula.drop_term(term)
    return formula, tuple(offsets)
