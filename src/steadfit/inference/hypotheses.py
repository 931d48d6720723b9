"""SAS's four types of estimable functions, found on the singular design.

See "The Four Types of Estimable Functions" in the SAS/STAT User's Guide.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.dense_limit import check_dense_shape
from steadfit.design.effect import Effect, match_cells
from steadfit.design.estimability import ESTIMABILITY_TOLERANCE, compute_orthonormal_basis
from steadfit.design.matrix import Design
from steadfit.errors import SteadfitError
from steadfit.solvers.linalg.qr import RFactor

ROMAN_NUMERALS = {1: "I", 2: "II", 3: "III", 4: "IV"}


def parse_anova_type(value: object) -> int:
    """Accept 3, "3" or "III"."""
    for hypothesis_type, numeral in ROMAN_NUMERALS.items():
        if str(value).upper() in (str(hypothesis_type), numeral):
            return hypothesis_type
    raise SteadfitError(f"type must be 1, 2, 3 or 4, not {value!r}.")


def build_hypotheses(design: Design, hypothesis_type: int) -> dict[str, FloatArray]:
    """Return each term's hypothesis matrix, over the coefficients that are not aliased."""
    terms = design.layout.terms
    return {effect.name: build_hypothesis(design, effect, hypothesis_type) for effect in terms}


def build_hypothesis(design: Design, effect: Effect, hypothesis_type: int) -> FloatArray:
    """Return the hypothesis matrix of `effect`, over the coefficients that are not aliased."""
    check_dense_shape(len(effect.columns), design.singular.width)
    rows = build_singular_hypothesis(design, effect, hypothesis_type)
    return np.asarray(rows @ design.matrix.small)


def build_singular_hypothesis(design: Design, effect: Effect, hypothesis_type: int) -> FloatArray:
    if hypothesis_type == 1:
        return _select_factor_rows(design.singular_r_factor, effect.columns)
    containing = [other for other in design.layout.effects if other.contains(effect)]
    if hypothesis_type == 2 and containing:
        return _build_type2_hypothesis(design, effect, containing)
    if hypothesis_type == 4 and not all(_is_complete(design, other) for other in containing):
        return _Type4HypothesisBuilder(design, effect, containing).build()
    return _build_type3_hypothesis(design, effect, containing)


def _select_factor_rows(r_factor: RFactor, columns: IntArray) -> FloatArray:
    """Return the rows of R for `columns`: their contribution given the earlier columns."""
    return r_factor.rows[np.isin(np.flatnonzero(~r_factor.aliased), columns)]


def concatenate_columns(effects: Sequence[Effect]) -> IntArray:
    return np.concatenate([np.arange(0), *(effect.columns for effect in effects)])


def _build_type2_hypothesis(design: Design, effect: Effect, containing: list[Effect]) -> FloatArray:
    others = [item for item in design.layout.effects if item not in (effect, *containing)]
    order = concatenate_columns([*others, effect, *containing])
    reordering = design.select_singular_columns(order).small
    rows = _select_factor_rows(
        design.compute_r_factor(reordering), np.argsort(order)[effect.columns]
    )
    return rows[:, np.argsort(order)]


def _build_type3_hypothesis(design: Design, effect: Effect, containing: list[Effect]) -> FloatArray:
    """Project the effect's unit vectors on the estimable functions of it and its containers."""
    columns, count = concatenate_columns([effect, *containing]), len(effect.columns)
    null = compute_orthonormal_basis(design.null_space.basis[columns])
    # After this rotation the projections of the unit vectors are mutually orthogonal.
    rotation = np.linalg.svd(null[:count])[0].T
    projected = -(rotation @ null[:count]) @ null.T
    projected[:, :count] += rotation
    lengths = np.linalg.norm(projected, axis=1)
    kept = lengths > ESTIMABILITY_TOLERANCE
    return _unscale_rows(design, columns, projected[kept] / lengths[kept, None])


def _unscale_rows(design: Design, columns: IntArray, scaled: FloatArray) -> FloatArray:
    rows = np.zeros((len(scaled), design.singular.width))
    rows[:, columns] = scaled
    return rows * design.null_space.scales


def _is_complete(design: Design, effect: Effect) -> bool:
    return not effect.list_empty_cells(
        np.flatnonzero(design.cell_counts[effect.columns[:: effect.columns_per_cell]]), 1
    )


class _Type4HypothesisBuilder:
    """Type IV: distribute each level comparison equally over the usable cells."""

    def __init__(self, design: Design, effect: Effect, containing: list[Effect]) -> None:
        self.design, self.count = design, len(effect.columns)
        self.columns = concatenate_columns([effect, *containing])
        self.null = compute_orthonormal_basis(design.null_space.basis[self.columns])
        self.free = _build_type3_hypothesis(design, effect, containing) / design.null_space.scales
        # For each column of a containing effect: the effect's own column that it belongs to.
        self.parent = np.concatenate([_find_parent_columns(effect, other) for other in containing])
        finest = [not any(top.contains(other) for top in containing) for other in containing]
        self.finest = np.repeat(finest, [len(other.columns) for other in containing])

    def build(self) -> FloatArray:
        comparisons = _reduce_to_echelon_form(self.free[:, self.columns[: self.count]])
        rows: list[FloatArray] = []
        basis = np.empty((self.count, 0))
        for comparison, restricted in _generate_comparisons(comparisons):
            if len(rows) == len(comparisons):
                break
            orthogonal_part = comparison - basis @ (basis.T @ comparison)
            if np.linalg.norm(orthogonal_part) > ESTIMABILITY_TOLERANCE:
                row = self.distribute_weights(comparison, restricted)
                if row is not None:
                    rows.append(row)
                    basis = np.column_stack(
                        [basis, orthogonal_part / np.linalg.norm(orthogonal_part)]
                    )
        return _unscale_rows(self.design, self.columns, np.reshape(rows, (-1, len(self.columns))))

    def distribute_weights(self, comparison: FloatArray, restricted: bool) -> FloatArray | None:
        """Return the estimable function with the most even finest-cell weights, or None."""
        usable = (np.abs(comparison[self.parent]) > ESTIMABILITY_TOLERANCE) | (not restricted)
        fine, coarse = usable & self.finest, usable & ~self.finest
        target, null = -comparison @ self.null[: self.count], self.null[self.count :]
        absorbed = compute_orthonormal_basis(null[coarse].T)
        left = np.eye(len(target)) - absorbed @ absorbed.T
        cell_weights = np.zeros(len(null))
        cell_weights[fine] = _solve_minimum_norm(left @ null[fine].T, left @ target)
        cell_weights[coarse] = _solve_minimum_norm(null[coarse].T, target - cell_weights @ null)
        if np.linalg.norm(cell_weights @ null - target) > ESTIMABILITY_TOLERANCE:
            return None
        return np.concatenate([comparison, cell_weights])


def _generate_comparisons(comparisons: FloatArray) -> Iterator[tuple[FloatArray, bool]]:
    """Yield each level against the last, then against earlier ones, then over any cells."""
    yield from ((comparison, True) for comparison in comparisons)
    for k in reversed(range(len(comparisons))):
        yield from ((comparison - comparisons[k], True) for comparison in comparisons[:k])
    yield from ((comparison, False) for comparison in comparisons)


def _find_parent_columns(effect: Effect, container: Effect) -> IntArray:
    cell = np.zeros(len(container.cells), dtype=np.int64)
    if effect.classes:
        cell = match_cells(effect.cells, list(container.get_cell_levels(effect.classes).T))
    return (cell[:, None] * effect.columns_per_cell + np.arange(effect.columns_per_cell)).ravel()


def _solve_minimum_norm(matrix: FloatArray, target: FloatArray) -> FloatArray:
    """Return the minimum-norm least-squares solution, for entries of order one."""
    left, singular_values, right = np.linalg.svd(matrix, full_matrices=False)
    kept = singular_values > ESTIMABILITY_TOLERANCE
    return np.asarray(right[kept].T @ (target @ left[:, kept] / singular_values[kept]))


def _reduce_to_echelon_form(rows: FloatArray) -> FloatArray:
    """The reduced row echelon form of independent rows."""
    rows, pivot_count = compute_orthonormal_basis(rows.T).T.copy(), 0
    for column in range(rows.shape[1]):
        if (
            pivot_count < len(rows)
            and np.abs(rows[pivot_count:, column]).max() > ESTIMABILITY_TOLERANCE
        ):
            pivot_row = pivot_count + int(np.abs(rows[pivot_count:, column]).argmax())
            pivot = rows[pivot_row] / rows[pivot_row, column]
            rows[pivot_row] = rows[pivot_count]
            rows -= np.outer(rows[:, column], pivot)
            rows[pivot_count], pivot_count = pivot, pivot_count + 1
    return rows
