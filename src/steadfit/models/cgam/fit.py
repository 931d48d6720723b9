"""The result of `cgam`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.declarations.models.cgam import DECLARATION
from steadfit.design.expressions import Expression
from steadfit.design.tokens import tokenize
from steadfit.errors import SteadfitError, format_list
from steadfit.inference.shape_tests import ShapeTest
from steadfit.inference.wald import compute_critical_value
from steadfit.models.cgam.term_effects import TermEffects
from steadfit.models.cgam.term_tests import compute_flatness_test, compute_shape_test
from steadfit.models.cgam.terms import SplineColumns, SplineTerm, stack_transforms
from steadfit.models.shape.estimation import (
    build_fit_fields,
    describe_contradiction,
    find_optimum,
    get_shape_test_scale,
    solve_model,
)
from steadfit.models.shape.fit import ShapeFit
from steadfit.models.shape.inputs import ShapeInputs
from steadfit.prediction.additive import AdditivePredictor, SmoothBasis
from steadfit.solvers.penalized.additive import AdditiveBasis
from steadfit.solvers.status import Status

_CURVE_POINT_COUNT = 200


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AdditiveFit(ShapeFit):
    """The result of `cgam`. `params` holds the intercept and the covariates' coefficients."""

    declaration = DECLARATION

    basis: AdditiveBasis
    term_effects: TermEffects
    specified_penalties: FloatArray | None
    shape_tests: tuple[ShapeTest, ...]
    column_means: list[FloatArray]  # Of each spline; they centre the terms.
    pilot: Sequence[FloatArray | None]  # The coefficients to which the penalties are adapted.

    @property
    def term_names(self) -> list[str]:
        """The smooth and surface terms, as the formula spells them."""
        return [item.term.text for item in self.term_effects.terms]

    @property
    def shape_predictors(self) -> list[Expression]:
        return [source for item in self.term_effects.terms for source in item.term.predictors]

    @property
    def has_fixed_penalties(self) -> bool:
        return self.specified_penalties is not None

    @property
    def pen(self) -> pd.Series:
        """The penalty parameter of each smooth term, specified or selected."""
        return pd.Series(self.optimum.penalties, self.term_names, name="pen", copy=True)

    @property
    def knots(self) -> dict[str, FloatArray]:
        """The ascending knots of each predictor of a smooth or surface term."""
        axes = [knots for item in self.term_effects.terms for knots in item.spline.axis_knots]
        pairs = zip(self.shape_predictors, axes, strict=True)
        return {source.text: knots.copy() for source, knots in pairs}

    @cached_property
    def term_edf(self) -> FloatArray:
        optimum = self.optimum
        diagonal = self.basis.compute_parameter_edf(
            optimum.equations, optimum.penalties, optimum.solution.face
        )
        return np.array([diagonal[span].sum() for span in self.basis.slices])

    def compute_term_test(self, index: int) -> ShapeTest:
        return compute_flatness_test(self, self.basis, self.term_effects.terms[index], index)

    @cached_property
    def _flatness_tests(self) -> list[ShapeTest]:
        return [self.compute_term_test(index) for index in range(len(self.term_effects.terms))]

    def smooth_table(self) -> pd.DataFrame:
        """Describe and test each smooth or surface term.

        Returns
        -------
        pandas.DataFrame
            One row per term, with its `shape`, `edf` and `pen`. `chisq` and `p` test that the term
            is flat, against its shape. `shape_p` tests the shape against an unconstrained term.
        """
        table = {
            "shape": [item.term.shape for item in self.term_effects.terms],
            "edf": self.term_edf,
            "pen": self.optimum.penalties,
            "chisq": [test.chisq for test in self._flatness_tests],
            "p": [test.p for test in self._flatness_tests],
            "shape_p": [test.p for test in self.shape_tests],
        }
        return pd.DataFrame(table, pd.Index(self.term_names, name="term"), copy=True)

    def anova(self, type: int | str = 3) -> pd.DataFrame:
        """Test each term: first the smooth terms, then the covariates.

        Parameters
        ----------
        type : int or str, default 3
            The hypothesis type for the covariates: 1 to 4, or "I" to "IV". A smooth term is always
            adjusted for all other terms.

        Returns
        -------
        pandas.DataFrame
            One row per term. A smooth term has the test of `smooth_table`, whose null distribution
            is a mixture with mean degrees of freedom `df`. A covariate has a Wald test.

        Raises
        ------
        SteadfitError
            If `type` is not one of the four types.
        """
        covariates = super().anova(type)
        smooths = pd.DataFrame(self._flatness_tests, pd.Index(self.term_names, name="term"))
        smooths = smooths.assign(den_df=self.estimates.df, F=smooths["chisq"] / smooths["df"])
        smooths = smooths[self._test_columns]
        return pd.concat([smooths, covariates]) if len(covariates) else smooths

    def find_term(self, term: str) -> int:
        """Return the index of the smooth term that has the text or the predictor `term`."""

        def normalize_text(text: str) -> list[str]:
            return [token.text.strip("`") for token in tokenize(text)]

        for index, item in enumerate(self.term_effects.terms):
            if term in (source.text for source in item.term.predictors):
                return index
        for index, name in enumerate(self.term_names):
            if isinstance(term, str) and normalize_text(term) == normalize_text(name):
                return index
        raise SteadfitError(
            f"term must be a smooth term or its predictor, not {term!r}. The smooth terms are "
            f"{format_list(self.term_names, 20)}."
        )

    def partial_effect(self, term: str, new: Any = None, *, alpha: float = 0.05) -> pd.DataFrame:
        """Evaluate one smooth term on the scale of the link, centred on the fitted rows.

        Parameters
        ----------
        term : str
            The term, or one of its predictors, as the formula spells it.
        new : DataFrame or mapping, optional
            Rows with the term's columns. The default is 200 points over the range of a curve, or
            the pairs of knots of a surface.
        alpha : float, default 0.05
            The pointwise limits have level 1 - `alpha`.

        Returns
        -------
        pandas.DataFrame
            The columns `effect`, `lower` and `upper`, indexed by the rows of `new`, or by
            default by the values of the predictors.

        Raises
        ------
        SteadfitError
            If `term` is not a smooth term, `new` lacks its columns, or `alpha` is invalid.
        """
        index = self.find_term(term)
        item = self.term_effects.terms[index]
        if new is not None:
            sample = self.sample.select_new_rows(new, item.term.predictors)
            values = self._tabulate_effect(index, item.evaluate_predictors(sample), alpha)
            return pd.DataFrame(
                {name: sample.expand_to_input(column) for name, column in values.items()},
                sample.index,
            )
        axes, names = item.spline.axis_knots, [source.text for source in item.term.predictors]
        if len(axes) == 1:
            grid = pd.Index(np.linspace(axes[0][0], axes[0][-1], _CURVE_POINT_COUNT), name=names[0])
        else:
            grid = pd.MultiIndex.from_product(axes, names=names)
        points = [grid.get_level_values(level).to_numpy() for level in range(len(axes))]
        return pd.DataFrame(self._tabulate_effect(index, points, alpha), grid)

    def _tabulate_effect(
        self, index: int, points: list[FloatArray], alpha: float
    ) -> dict[str, FloatArray]:
        effect = self.term_effects.evaluate_term(index, points)
        multiplier = float(compute_critical_value(self.estimates.df, alpha))
        lower, upper = self.term_effects.compute_term_limits(index, points, multiplier)
        return {"effect": effect, "lower": lower, "upper": upper}

    def build_predictor(self, needs_limits: bool = True) -> AdditivePredictor:
        effects = self.term_effects
        return AdditivePredictor(
            self.design.encoder,
            self.inputs.options.build_response_model(self.scale, self.estimates.df),
            tuple(
                SmoothBasis(item.term.text, tuple(item.term.predictors), item.spline)
                for item in effects.terms
            ),
            effects.coefficients,
            effects.undersmoothed_coefficients,
            effects.covariance_root,
        )

    def compute_residual_df(self, nobs: int, edf: float) -> float:
        return _subtract_edf(nobs, edf)

    def refit(self, rows: IntArray) -> "AdditiveFit":
        inputs = self.inputs.select_rows(rows)
        return fit_additive_model(
            inputs, self.term_effects.terms, self.specified_penalties, self.column_means
        )

    def refit_with_penalties(self, rows: IntArray, penalties: FloatArray) -> "AdditiveFit":
        inputs, terms = self.inputs.select_rows(rows), self.term_effects.terms
        return fit_additive_model(inputs, terms, penalties, self.column_means, self.pilot)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the result tables.

        Returns
        -------
        dict of str to DataFrame
            The common tables, `smooth_terms`, and `effect_1` onwards for the partial effects.
        """
        effects = {
            f"effect_{number}": self.partial_effect(name, alpha=self.limit_alpha)
            for number, name in enumerate(self.term_names, 1)
        }
        return super().tables() | {"smooth_terms": self.smooth_table()} | effects

    def build_export_dict(self) -> dict[str, Any]:
        extra = {"smooth_terms": self.smooth_table().to_dict("index"), "knots": self.knots}
        return super().build_export_dict() | extra


def _subtract_edf(nobs: int, edf: float) -> float:
    return round(nobs - edf, 9)  # A saturated fit must have exactly zero.


def fit_additive_model(
    inputs: ShapeInputs,
    terms: tuple[SplineTerm, ...],
    penalties: FloatArray | None,
    column_means: list[FloatArray] | None = None,
    pilot: Sequence[FloatArray | None] | None = None,
) -> AdditiveFit:
    """Fit the model. Each of the last three arguments is estimated if it is None."""
    options, nobs = inputs.options, inputs.design.sample.nobs
    problem, columns = inputs.build_problem(), SplineColumns(inputs.design, terms, column_means)
    basis, initial = columns.build_basis(pilot or [None] * len(terms)), None
    if pilot is None:
        pilot, pilot_basis = [None] * len(terms), basis
        if not isinstance(result := solve_model(options, problem, basis, nobs, None), Status):
            pilot = basis.compute_term_coefficients(result.solution.parameters)
            basis = columns.build_basis(pilot)
            # A separated pilot has no information left from which to continue.
            if result.status == Status.CONVERGED:
                initial = basis.convert_solution(pilot_basis, result.solution)
    optimum = find_optimum(options, problem, basis, nobs, penalties, initial)
    fields = build_fit_fields(inputs, problem, basis, optimum, _subtract_edf)
    scale = get_shape_test_scale(options, fields["notes"])
    tests = tuple(
        compute_shape_test(basis, optimum, term, index, scale) for index, term in enumerate(terms)
    )
    for item, test in zip(terms, tests, strict=True):
        remedy = "Check the shape, or fit s() for comparison."
        fields["notes"] += describe_contradiction(
            f"that {item.term.text} is {item.term.shape}", test, remedy
        )
    transform = stack_transforms(basis.whitening, basis.blocks)
    undersmoothed, root = basis.fit_undersmoothed(optimum.equations, optimum.penalties)
    term_effects = TermEffects(
        terms,
        transform @ optimum.solution.parameters,
        transform @ undersmoothed,
        transform @ root * math.sqrt(fields["estimates"].scale),
    )
    return AdditiveFit(
        design=inputs.design,
        term_effects=term_effects,
        specified_penalties=penalties,
        shape_tests=tests,
        column_means=columns.column_means,
        pilot=pilot,
        **fields,
    )
