"""The terms of an additive model: their splines, and the solver's basis on the fitted rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.matrix import Design
from steadfit.design.sample import Sample
from steadfit.design.smooth_term import ShapeTerm, SmoothTerm
from steadfit.errors import SteadfitError, format_list
from steadfit.solvers.linalg.block_matrix import BlockMatrix, MatrixProduct
from steadfit.solvers.linalg.columns import DesignColumns
from steadfit.solvers.linalg.qr import compute_r_factor
from steadfit.solvers.penalized.additive import AdditiveBasis, TermBlock, build_term_block
from steadfit.solvers.penalized.splines import (
    CurveSpline,
    Spline,
    SurfaceSpline,
    build_spline_matrix,
)
from steadfit.solvers.surface.grid import KnotGrid

# The equations are dense, so their cost is cubic in this number.
MAX_COEFFICIENT_COUNT = 2_000
# A surface's default grid stops growing at this many observations, with 12 by 12 knots.
_MAX_SURFACE_NOBS = 2_000
# Up to this size (32 MB), dense products are faster than sparse ones.
_MAX_DENSE_ELEMENT_COUNT = 4_000_000


@dataclass(frozen=True, eq=False)
class SplineTerm:
    """A term of the formula, with its knots."""

    term: ShapeTerm
    spline: Spline

    def evaluate_predictors(self, sample: Sample) -> list[FloatArray]:
        return [sample.evaluate_numeric(predictor) for predictor in self.term.predictors]


def build_spline_terms(terms: Sequence[ShapeTerm], sample: Sample) -> tuple[SplineTerm, ...]:
    """Compute the knots of each term."""
    splines: list[Spline] = []
    for term in terms:
        values = [sample.evaluate_numeric(predictor) for predictor in term.predictors]
        if isinstance(term, SmoothTerm):
            knots = term.compute_knots(values[0], sample.nobs)
            splines.append(CurveSpline(knots, term.axis.sign, term.curvature_sign))
        else:
            grid_knots = term.compute_knots(
                values[0], values[1], min(sample.nobs, _MAX_SURFACE_NOBS)
            )
            signs = term.axes[0].sign, term.axes[1].sign
            splines.append(SurfaceSpline(KnotGrid(grid_knots, signs, 0, penalises_slopes=True)))
    if (count := sum(spline.width for spline in splines)) > MAX_COEFFICIENT_COUNT:
        raise SteadfitError(
            f"The smooth terms have {count:,} coefficients, and may have at most "
            f"{MAX_COEFFICIENT_COUNT:,}. Lower numknots, or use wps for a single fine surface."
        )
    return tuple(map(SplineTerm, terms, splines))


def stack_transforms(covariate_transform: FloatArray, blocks: Sequence[TermBlock]) -> FloatArray:
    """Return the block diagonal map from the parameters to the coefficients."""
    parts = [covariate_transform, *(block.transform for block in blocks)]
    stacked, row, column = np.zeros(np.sum([part.shape for part in parts], axis=0)), 0, 0
    for part in parts:
        stacked[row : row + part.shape[0], column : column + part.shape[1]] = part
        row, column = row + part.shape[0], column + part.shape[1]
    return stacked


class SplineColumns:
    """The whitened covariates and the splines on the rows of `design`, which has the intercept.

    `column_means` centre each spline. By default they are those of these rows.
    """

    def __init__(
        self, design: Design, terms: Sequence[SplineTerm], column_means: list[FloatArray] | None
    ) -> None:
        sample, self.splines = design.sample, [term.spline for term in terms]
        predictors = [term.evaluate_predictors(sample) for term in terms]
        _validate_identifiability(design, terms, predictors)
        self.whitening = design.r_factor.invert() * math.sqrt(sample.total_weights.sum())
        self.matrix = build_spline_matrix(design.x @ self.whitening, self.splines, predictors)
        if column_means is None:
            means = self.matrix.transpose_dot(sample.freq)[design.rank :] / sample.nobs
            column_means = np.split(means, np.cumsum([item.width for item in self.splines])[:-1])
        self.column_means = column_means
        is_small = sample.size * self.matrix.width <= _MAX_DENSE_ELEMENT_COUNT
        self._dense_columns = _to_dense_columns(self.matrix) if is_small else None

    def build_basis(self, pilot: Sequence[FloatArray | None]) -> AdditiveBasis:
        """Return the solver's basis, with penalties adapted to each term's `pilot` coefficients."""
        blocks = tuple(map(build_term_block, self.splines, self.column_means, pilot))
        transform = stack_transforms(np.eye(len(self.whitening)), blocks)
        x: DesignColumns = MatrixProduct(self.matrix, transform)
        if self._dense_columns is not None:
            x = (transform.T @ self._dense_columns).T
        return AdditiveBasis.from_blocks(x, self.whitening, blocks)


def _to_dense_columns(matrix: BlockMatrix) -> FloatArray:
    dense, rows = np.zeros((matrix.width, matrix.height)), np.arange(matrix.height)
    dense[matrix.dense_columns] = matrix.dense
    for scatter in matrix.scatters:
        dense[scatter.columns, rows] = scatter.values
    return dense


def _validate_identifiability(
    design: Design, terms: Sequence[SplineTerm], predictors: Sequence[Sequence[FloatArray]]
) -> None:
    """Raise an error unless the unpenalised columns are linearly independent."""
    columns, names = list(design.x.T), list(design.kept_names)
    for term, values in zip(terms, predictors, strict=True):
        scaled = [(x - x.mean()) / (np.ptp(x) or 1.0) for x in values]
        scaled += [scaled[0] * scaled[1]] if len(scaled) == 2 else []
        columns += scaled
        names += [term.term.text] * len(scaled)
    if design.sample.size < len(columns):
        raise SteadfitError(
            f"The model needs at least {len(columns)} distinct rows: 1 for each curve and "
            f"coefficient, and 3 for each surface. There are {design.sample.size}."
        )
    r_factor = compute_r_factor(np.array(columns).T, design.sample.total_weights)
    if r_factor.aliased.any():
        contributions = np.abs(r_factor.null_space[:, 0]) * np.linalg.norm(r_factor.rows, axis=0)
        is_involved = contributions[1:] >= 1e-6 * contributions[1:].max()
        involved = format_list(dict.fromkeys(np.array(names[1:])[is_involved].tolist()))
        raise SteadfitError(
            f"The linear parts of {involved} are collinear in the usable rows, so their effects "
            "cannot be separated. A smooth term already includes its predictor, and a surface its "
            "two predictors and their product: use each predictor in one term only."
        )
