"""From a formula and options to the covariates, response and family of a shape-constrained GLM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from steadfit.arrays import IntArray
from steadfit.design.class_options import ClassOptions
from steadfit.design.column_source import ColumnSource
from steadfit.design.expressions import Expression
from steadfit.design.formula import Formula
from steadfit.design.matrix import Design, build_design
from steadfit.models.glm import _drop_zero_trial_rows
from steadfit.models.glm.options import (
    GLMOptions,
    LinkOption,
    add_estimation_options,
    list_glm_families,
    parse_options,
    split_offsets,
    validate_custom_link,
)
from steadfit.models.glm.response import GLMResponse, read_response, read_two_numbers
from steadfit.solvers.glm.links import LINKS, CustomLink
from steadfit.solvers.glm.problem import GLMProblem


@dataclass(frozen=True, eq=False)
class ShapeInputs:
    """`design` holds the intercept and the covariates."""

    design: Design
    response: GLMResponse
    options: GLMOptions

    def select_rows(self, rows: IntArray) -> Self:
        """Select `rows`. Repeats become frequencies."""
        response = self.response.select_rows(np.flatnonzero(np.bincount(rows)))
        return replace(self, design=self.design.select_rows(rows), response=response)

    @property
    def has_binary_counts(self) -> bool:
        """Whether every count is 0 or 1, in which case the mean determines the variance."""
        return self.response.has_binary_counts(self.options.family)

    def build_problem(self) -> GLMProblem:
        """Return the likelihood's arrays. The columns belong to the basis, so `x` has none."""
        sample, options = self.design.sample, self.options
        return GLMProblem.from_arrays(
            options.family,
            options.link,
            np.zeros((sample.size, 0)),
            self.response.values,
            self.response.weights * sample.freq,
            options.compute_offset(sample),
        )


def read_inputs(
    covariates: Formula,
    predictors: Sequence[Expression],
    data: Any,
    *,
    family: str,
    link: LinkOption,
    dispersion: float | str | None,
    theta: float | None,
    offset: str | None,
    weights: str | None,
    freq: str | None,
    classes: ClassOptions,
) -> ShapeInputs:
    """Select the rows with complete `covariates` and `predictors`, and read the response."""
    table, source = ColumnSource.from_data(data), covariates.response
    covariates, offsets = split_offsets(covariates, offset, table.frame)
    design = build_design(
        covariates,
        table,
        weights=weights,
        freq=freq,
        extra_sources=[*predictors, *offsets],
        **classes,
    )
    binary_response = None
    if str(family).lower() == "auto":
        if source.function == "cbind":
            is_binomial = True
        elif design.sample.is_class(source):
            is_binomial = len(design.sample.encode_classes(source)[1]) == 2
        else:
            binary_response = read_two_numbers(source, design.sample)
            is_binomial = binary_response is not None
        family = "binomial" if is_binomial else "gaussian"
    options = parse_options(family, link, dispersion, offsets, weights, list_glm_families(theta))
    options = add_estimation_options(options, "ml", theta, None)
    if link is None and options.link.compute_derivative(np.ones(1))[0] < 0:
        # Under a decreasing link, an increasing term would decrease the mean.
        options = replace(options, link=LINKS[options.family.fallback_link])
    if source.function == "cbind" and options.family.is_proportion:
        design = _drop_zero_trial_rows(design, classes)
    response = binary_response or read_response(source, design.sample, options.family)
    if isinstance(options.link, CustomLink):
        means = options.family.compute_initial_mean(response.values, response.weights)
        validate_custom_link(options.link, np.quantile(means, [0.25, 0.5, 0.75]))
    return ShapeInputs(design, response, options)
