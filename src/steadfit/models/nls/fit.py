"""The result of nonlinear least squares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.declarations.models.nls import DECLARATION
from steadfit.design.derivatives import compile_curve
from steadfit.design.expressions import CONSTANTS, parse_expression
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError, format_list
from steadfit.inference.information_criteria import compute_information_criteria
from steadfit.inference.wald import Estimates, build_inference_table, compute_critical_value
from steadfit.models.coefficients import (
    EXACT_FIT,
    NO_RESIDUAL_DF,
    CoefficientFit,
    compute_normal_llf,
)
from steadfit.models.nls.problem import CurveModel
from steadfit.models.nls.profile import compute_profile_limits
from steadfit.notes import Note
from steadfit.prediction.curve import CurvePredictor
from steadfit.solvers import tape
from steadfit.solvers.nonlinear import (
    CurveProblem,
    CurveSolution,
    find_unidentified_parameters,
    is_exact_fit,
    solve_curve,
)
from steadfit.solvers.status import Status
from steadfit.solvers.variable_projection import compute_projected_start
from steadfit.validation import validate_choice

_LARGE_OFFSET_RATIO = 10  # Of an input's minimum to its range; calendar years exceed it.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CurveFit(CoefficientFit):
    """The result of `nls`. Tests and limits use the model linearised at the estimates.

    Attributes
    ----------
    deviance : float
        The weighted sum of squared residuals.
    """

    declaration = DECLARATION

    specification: CurveModel
    problem: CurveProblem
    solution: CurveSolution
    deviance: float

    @property
    def names(self) -> Sequence[str]:
        return self.specification.curve.parameters

    def can_fit_effects(self, effects: FloatArray) -> bool:
        """Return True: a user-specified nonlinear curve has no column space to test against."""
        return True

    @property
    def df_model(self) -> int:
        """The number of parameters that are not fixed at a bound."""
        return int(np.sum(~self.solution.is_fixed))

    @property
    def df_resid(self) -> int:
        """The number of observations minus `df_model`."""
        return self.nobs - self.df_model

    @property
    def scale(self) -> float:
        """The residual variance."""
        return self.estimates.scale

    @property
    def sigma(self) -> float:
        """The residual standard deviation."""
        return math.sqrt(self.scale)

    @property
    def iterations(self) -> int:
        return self.solution.iteration_count

    @cached_property
    def llf(self) -> float:
        """The normal log-likelihood at the estimates."""
        return compute_normal_llf(self.sample, self.deviance)

    @property
    def _information_criteria(self) -> tuple[float, float]:
        """As in R, the variance counts as a parameter."""
        return compute_information_criteria(self.llf, self.df_model + 1, self.nobs)

    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Compute confidence limits for the parameters.

        Parameters
        ----------
        alpha : float, default 0.05
            The limits have confidence level 1 - alpha.
        method : {"wald", "profile"}, default "wald"
            Limits from the linearised model, or from the profile t statistic. A profile limit that
            is not reached is the parameter's bound, or infinite.

        Returns
        -------
        DataFrame
            The `lower` and `upper` limit of each parameter.

        Raises
        ------
        SteadfitError
            If `alpha` is not between 0 and 1, or `method` is unknown.
        """
        limits = super().conf_int(alpha)
        if validate_choice("method", method, ("wald", "profile")) == "profile" and self.scale > 0:
            critical_root = float(compute_critical_value(self.df_resid, alpha)) * self.sigma
            for k in range(len(limits)):
                limits.iloc[k] = compute_profile_limits(
                    self.problem, self.solution, k, critical_root
                )
        return limits

    def _compute_jacobian(self, data: FloatArray) -> FloatArray:
        return tape.evaluate_jacobian(self.problem.tape, self.estimates.values, data)

    def compute_unit_errors(self, data: FloatArray) -> FloatArray:
        """Return the standard errors of the curve at `data`, for a residual variance of 1."""
        return np.asarray(
            np.linalg.norm(self._compute_jacobian(data) @ self.estimates.root, axis=1)
        )

    def design_matrix(self) -> pd.DataFrame:
        """Return the Jacobian of the curve at the estimates.

        Returns
        -------
        DataFrame
            One row per usable row, and one column per parameter.
        """
        gradients = self._compute_jacobian(self.problem.data)
        return pd.DataFrame(gradients, self.sample.labels, list(self.names))

    def predict(
        self, new: Any = None, *, interval: str | None = None, alpha: float = 0.05
    ) -> pd.Series | pd.DataFrame:
        """Predict the left side of the formula, optionally with limits.

        Parameters
        ----------
        new : DataFrame or mapping, optional
            Rows to predict. The default is the fitted rows. Prediction limits of a weighted fit
            require the weights column.
        interval : {"confidence", "prediction"}, optional
            Delta-method limits for the mean or for a new observation.
        alpha : float, default 0.05
            The limits have level 1 - `alpha`.

        Returns
        -------
        Series or DataFrame
            The predictions; with `interval`, the columns `fit`, `lower` and `upper`.

        Raises
        ------
        SteadfitError
            If a required column is absent from `new`, the curve is not finite at one of its rows,
            or `interval` or `alpha` is invalid.
        """
        rows = self.sample if new is None else new
        return self.build_predictor().predict(rows, interval=interval, alpha=alpha)

    def build_predictor(self, needs_limits: bool = True) -> CurvePredictor:
        model = self.specification
        return CurvePredictor(self.sample.inputs, model.curve, self.estimates, model.weights)

    def estimate(self, functions: str | Sequence[str], *, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate functions of the parameters by the delta method.

        Parameters
        ----------
        functions : str or sequence of str
            Expressions of the parameters, such as ``"log(2) / rate"``.
        alpha : float, default 0.05
            The confidence limits have level 1 - `alpha`.

        Returns
        -------
        DataFrame
            One row per function, with its estimate, standard error, test and limits.

        Raises
        ------
        SteadfitError
            If an expression is invalid, has a name that is not a parameter, or has a value or
            derivative that is not finite at the estimates.
        """
        texts = functions if isinstance(functions, list | tuple) else [functions]
        evaluations = np.reshape(
            [self._evaluate_function(text) for text in texts], (-1, len(self.names) + 1)
        )
        gradients, estimates = evaluations[:, :-1], self.estimates
        table = build_inference_table(
            evaluations[:, -1],
            estimates.compute_standard_errors(gradients),
            estimates.compute_row_df(gradients),
            alpha,
        )
        return self._build_estimate_frame(table, list(texts))

    def _evaluate_function(self, text: Any) -> FloatArray:
        """Return the gradient of the expression `text` at the estimates, followed by its value."""
        expression = parse_expression(text)
        if unknown := set(expression.names) - {*self.names, *CONSTANTS}:
            raise SteadfitError(
                f"{text}: {min(unknown)} is not a parameter. The parameters are "
                f"{format_list(self.names, 20)}."
            )
        curve = compile_curve(expression, self.names)
        data = curve.evaluate_inputs(self.sample.select_rows(np.arange(1)))
        gradient_and_value = tape.evaluate_registers(
            curve.tape, self.estimates.values, data, curve.tape.output_registers
        )[:, 0]
        if not np.isfinite(gradient_and_value).all():
            raise SteadfitError(f"{text} or its derivative is not finite at the estimates.")
        return gradient_and_value

    def refit(self, rows: IntArray) -> "CurveFit":
        """Fit a subset of the rows, starting from this fit's estimates.

        Parameters
        ----------
        rows : ndarray of int
            Indices among the usable rows. A repeated index counts repeatedly.

        Returns
        -------
        CurveFit
            The fit to those rows.

        Raises
        ------
        SteadfitError
            If `rows` do not identify the parameters, or the fit does not converge.
        """
        return self.refit_from(rows, self.estimates.values)

    def refit_from(self, rows: IntArray, start: FloatArray) -> "CurveFit":
        """Run `refit` on `rows` from the starting values `start`."""
        sample = self.sample.resample_rows(rows)
        return fit_curve(
            self.specification, sample, self.specification.build_problem(sample), start
        )

    def build_export_dict(self) -> dict[str, Any]:
        return super().build_export_dict() | {"scale": self.scale}


def fit_curve(
    model: CurveModel, sample: Sample, problem: CurveProblem, start: FloatArray
) -> CurveFit:
    names, free_count = np.array(model.curve.parameters), int(np.sum(model.lower < model.upper))
    if sample.nobs < free_count:
        raise SteadfitError(f"{sample.nobs} rows cannot determine {free_count} parameters.")
    solution = solve_curve(problem, start)
    if not solution.status.has_estimates:
        model.check_finite(sample, problem.data, start, "At the starting values")
        projected = compute_projected_start(problem, start)
        restarted = solution if projected is None else solve_curve(problem, projected)
        if not restarted.status.has_estimates:
            raise SteadfitError(
                _format_failure_message(names, solution) + _describe_offsets(model, problem)
            )
        solution = restarted
    theta, is_fixed, deviance = solution.parameters, solution.is_fixed, solution.sse
    df, notes = sample.nobs - int(np.sum(~is_fixed)), []
    if (is_at_bound := is_fixed & (model.lower < model.upper)).any():
        parameter_text = format_list(
            f"{name} = {value:g}"
            for name, value in zip(names[is_at_bound], theta[is_at_bound], strict=True)
        )
        notes.append(
            Note(
                "parameter_at_bound",
                f"At a bound: {parameter_text}. A parameter there has no standard error or "
                "test, and those of the others treat it as known.",
            )
        )
    if not df or is_exact_fit(problem, solution):
        deviance = 0.0
        notes.append(EXACT_FIT if df else NO_RESIDUAL_DF)
    scale = deviance / df if df else math.nan
    return CurveFit(
        formula=model.text,
        sample=sample,
        observed=problem.y,
        fitted=tape.evaluate_curve(problem.tape, theta, problem.data),
        estimates=Estimates(theta, solution.covariance_root, scale, df, is_fixed),
        specification=model,
        problem=problem,
        solution=solution,
        deviance=deviance,
        notes=tuple(notes),
    )


def _describe_offsets(model: CurveModel, problem: CurveProblem) -> str:
    """Return advice for an input so far from zero that a parameter defined at zero overflows."""
    for source, values in zip(model.curve.inputs, problem.data, strict=True):
        if np.isfinite(values).all() and values.min() > _LARGE_OFFSET_RATIO * np.ptp(values) > 0:
            return (
                f" {source.text} is far from 0 relative to its range: if a parameter is the "
                f"curve's value at 0, write ({source.text} - {values.min():.15g}) instead."
            )
    return ""


def _format_failure_message(names: Any, solution: CurveSolution) -> str:
    pairs = zip(names, solution.parameters, strict=True)
    last_iterate_text = (
        f"It stopped at {format_list((f'{name} = {value:.6g}' for name, value in pairs), 20)}"
    )
    if solution.status == Status.SINGULAR:
        return (
            f"The fit did not converge: the data do not determine "
            f"{format_list(names[find_unidentified_parameters(solution)])}. {last_iterate_text}, "
            "where the Jacobian is rank deficient. Try other starting values, set bounds, or "
            "remove a parameter."
        )
    return (
        f"The fit did not converge in {solution.iteration_count:,} iterations. "
        f"{last_iterate_text}. Try other starting values; if a parameter diverges, bound it or use "
        "a simpler curve."
    )
