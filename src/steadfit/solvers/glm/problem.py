"""The arrays of a generalized linear model, and its likelihood at given coefficients."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.glm.family import Family, LikelihoodTerms
from steadfit.solvers.glm.links import Link
from steadfit.solvers.linalg import columns
from steadfit.solvers.linalg.block_matrix import MatrixProduct
from steadfit.solvers.linalg.columns import DesignColumns
from steadfit.solvers.linalg.row_blocks import map_row_blocks, sum_products


class GLMIterate(NamedTuple):
    """The likelihood at one set of coefficients."""

    coefficients: FloatArray
    eta: FloatArray
    terms: LikelihoodTerms
    deviance: float  # Not finite if any mean is invalid.
    storage: FloatArray | None = None  # The array that `eta` and `terms` are rows of, if any.


@dataclass(frozen=True, eq=False)
class GLMProblem:
    """A design of n rows, with a response and a positive weight for each."""

    family: Family
    link: Link
    x: DesignColumns
    y: FloatArray
    weights: FloatArray
    offset: FloatArray | None
    response_logs: FloatArray
    is_unweighted: bool  # Whether every weight is 1.

    @classmethod
    def from_arrays(
        cls,
        family: Family,
        link: Link,
        x: DesignColumns,
        y: FloatArray,
        weights: FloatArray,
        offset: FloatArray | None = None,
    ) -> Self:
        return cls(
            family,
            link,
            x,
            y,
            weights,
            offset,
            family.compute_response_logs(y),
            bool((weights == 1).all()),
        )

    @property
    def column_count(self) -> int:
        return columns.count_columns(self.x)

    def select_rows(self, rows: IntArray) -> "GLMProblem":
        """Return the problem restricted to the indices `rows`."""
        x = columns.select_rows(self.x, rows)
        offset = None if self.offset is None else self.offset[rows]
        weights = np.ones(len(rows)) if self.is_unweighted else self.weights[rows]
        y, logs = self.y[rows], self.response_logs[rows]
        return GLMProblem(self.family, self.link, x, y, weights, offset, logs, self.is_unweighted)

    def apply_weights(self, values: FloatArray | float) -> FloatArray:
        """Return `values` times the weights. The result may alias `values`; do not mutate it."""
        if self.is_unweighted and isinstance(values, np.ndarray):
            return values
        return self.weights * values

    def replace_design(self, x: DesignColumns) -> Self:
        """Return a copy with the design matrix `x`."""
        return replace(self, x=x)

    def add_offset(self, offset: FloatArray) -> Self:
        """Return a copy with `offset` added to the existing offset."""
        return replace(self, offset=offset if self.offset is None else self.offset + offset)

    def shrink_response(self, fraction: float) -> Self:
        """Shrink the responses towards their mean, so that estimates are finite and interior."""
        center = self.family.compute_initial_mean(self.y, self.weights).mean()
        y = self.y + fraction * (center - self.y)
        return replace(self, y=y, response_logs=self.family.compute_response_logs(y))

    def compute_predictor(self, coefficients: FloatArray) -> FloatArray:
        eta = self.x.dot(coefficients)
        return eta if self.offset is None else eta + self.offset

    def compute_terms(self, eta: FloatArray, use_observed: bool = False) -> LikelihoodTerms:
        return self.family.compute_terms(self.link, self.y, self.response_logs, eta, use_observed)

    def evaluate_likelihood(
        self,
        coefficients: FloatArray,
        use_observed: bool = False,
        storage: FloatArray | None = None,
    ) -> GLMIterate:
        """Return the likelihood at `coefficients`, from one pass over each block of rows.

        The result may overwrite `storage`, that of a discarded iterate: on many rows, the page
        faults of new arrays cost as much as the arithmetic.
        """
        if not isinstance(x := self.x, MatrixProduct):
            eta = self.compute_predictor(coefficients)
            terms = self.compute_terms(eta, use_observed)
            deviance = 2 * sum_products(self.weights, terms.half_deviance)
            return GLMIterate(coefficients, eta, terms, deviance)
        storage = np.empty((5, len(self.y))) if storage is None else storage
        eta, arrays = storage[0], storage[1 : 4 + use_observed]
        expanded = x.expand_coefficients(coefficients)

        def evaluate_block(rows: slice) -> float:
            x.tall.multiply_rows(rows, expanded, eta[rows])
            if self.offset is not None:
                eta[rows] += self.offset[rows]
            y, logs = self.y[rows], self.response_logs[rows]
            block_terms = self.family.compute_terms(self.link, y, logs, eta[rows], use_observed)
            for array, values in zip(arrays, block_terms, strict=False):
                array[rows] = values
            return sum_products(self.weights[rows], block_terms.half_deviance)

        deviance = 2 * sum(map_row_blocks(evaluate_block, len(eta)))
        terms = LikelihoodTerms(
            arrays[0], arrays[1], arrays[2], arrays[3] if use_observed else None
        )
        return GLMIterate(coefficients, eta, terms, deviance, storage)

    def find_boundary_responses(self) -> BoolArray:
        """Return a mask of the responses on the boundary: a zero count, or a proportion 0 or 1."""
        is_boundary = np.zeros(len(self.y), dtype=bool)
        for boundary_value in self.family.boundary_values:
            is_boundary |= self.y == boundary_value
        return is_boundary

    def compute_limit_signs(self) -> FloatArray:
        """Return, per row, the sign of the infinite eta that maximizes its likelihood, or 0."""
        signs = np.zeros(len(self.y))
        with np.errstate(all="ignore"):
            limits = self.link.compute_predictor(np.array(self.family.boundary_values))
        for boundary_value, limit in zip(self.family.boundary_values, limits, strict=True):
            if np.isinf(limit):
                signs += np.sign(limit) * (self.y == boundary_value)
        return signs
