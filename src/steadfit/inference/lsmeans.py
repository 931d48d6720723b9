"""LS-means: predictions for a balanced or the observed population, at the covariates' means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.class_options import unwrap_class_factor
from steadfit.design.columns import Column, normalize_level
from steadfit.design.dense_limit import check_dense_shape
from steadfit.design.effect import Effect, check_column_count, find_cells, match_cells
from steadfit.design.expressions import parse_expression
from steadfit.design.layout import Layout
from steadfit.design.levels import ClassVariable
from steadfit.design.matrix import Design
from steadfit.design.sample import Sample
from steadfit.design.tokens import split_top_level
from steadfit.errors import SteadfitError, format_list
from steadfit.validation import validate_number


@dataclass(frozen=True, eq=False)
class LSMeanWeights:
    """For each level of a term, the weights of the singular coefficients."""

    index: pd.Index
    rows: FloatArray
    slice_variable_count: int = 0  # The leading levels of `index` that come from `by`.

    @property
    def slice_index(self) -> pd.Index:
        """The levels of the `by` variables for each mean; a constant if there are none."""
        if not self.slice_variable_count:
            return pd.Index(np.zeros(len(self.index), dtype=np.int64))
        return self.index.droplevel(list(range(self.slice_variable_count, self.index.nlevels)))

    @property
    def level_index(self) -> pd.Index:
        """The levels of the term for each mean."""
        return self.index.droplevel(list(range(self.slice_variable_count)))


def build_lsmean_weights(
    design: Design,
    term: str,
    at: Mapping[str, float] | None = None,
    by: str | Sequence[str] | None = None,
    margin_weights: FloatArray | None = None,
) -> LSMeanWeights:
    """Weight the other class variables equally, or by the sums of the rows' `margin_weights`."""
    layout, variables = design.layout, find_class_variables(design.layout, term)
    slice_variables = _find_slice_variables(layout, by, variables)
    variables = slice_variables + variables
    combinations = _list_level_combinations(layout, variables, term)
    values, counts = _compute_covariate_values(design, {} if at is None else at)
    check_dense_shape(len(combinations), design.singular.width)
    rows = np.zeros((len(combinations), design.singular.width))
    for effect in layout.effects:
        if margin_weights is None:
            shares = _compute_cell_weights(layout, effect)
        else:
            shares = _compute_observed_margins(design, effect, variables, margin_weights)
        cell_weights = np.tile(shares, (len(combinations), 1))
        for k, variable in enumerate(variables):
            if variable in effect.classes:
                cell_weights *= combinations[:, k, None] == effect.get_cell_levels([variable]).T
        totals = cell_weights.sum(axis=1, keepdims=True)
        # Where no cell matches, NaN marks the mean as not estimable.
        cell_weights /= np.where(totals > 0, totals, np.nan)
        means = effect.multiply_covariates(values, len(counts)) @ counts / counts.sum()
        rows[:, effect.start : effect.stop] = np.kron(cell_weights, means)
    labels = [[item.levels[k] for k in combinations[:, j]] for j, item in enumerate(variables)]
    index = pd.MultiIndex.from_arrays(labels, names=[item.name for item in variables])
    return LSMeanWeights(
        index if len(variables) > 1 else index.get_level_values(0), rows, len(slice_variables)
    )


def format_level(level: object) -> str:
    """Return the text by which users name a level, or a cell of an interaction, as in "p:2"."""
    parts = level if isinstance(level, list | tuple) else [level]
    return ":".join(str(normalize_level(part)) for part in parts)


def _find_slice_variables(
    layout: Layout, by: str | Sequence[str] | None, compared: list[ClassVariable]
) -> list[ClassVariable]:
    terms = [] if by is None else by if isinstance(by, list | tuple) else [by]
    variables = [item for term in terms for item in find_class_variables(layout, str(term))]
    if shared := [item.name for item in variables if item in compared]:
        raise SteadfitError(f"{shared[0]} is in both term and by. Remove it from one of them.")
    return list(dict.fromkeys(variables))


def _compute_observed_margins(
    design: Design, effect: Effect, fixed: list[ClassVariable], row_weights: FloatArray
) -> FloatArray:
    """For each cell, the total weight of the rows that match it in all but `fixed` variables."""
    averaged = [variable for variable in effect.classes if variable not in fixed]
    if not averaged:
        return np.ones(len(effect.cells))
    codes = [variable.encode_rows(design.sample) for variable in averaged]
    margins, row_margins = find_cells(codes, [len(variable.levels) for variable in averaged])
    cell_margins = match_cells(margins, list(effect.get_cell_levels(averaged).T))
    return np.append(np.bincount(row_margins, row_weights), 0.0)[cell_margins]


def find_class_variables(layout: Layout, term: str) -> list[ClassVariable]:
    """The class variables of a term, named as in the formula or bare, and joined by : or *."""
    if not isinstance(term, str):
        raise SteadfitError(f'term must be a string such as "a" or "a:b", not {term!r}.')
    known = {item.name.casefold(): item for item in layout.classes}
    known |= {item.name: item for item in layout.classes} | {i.key: i for i in layout.classes}
    variables_found = []
    for text in [term] if term in known else split_top_level(term, ":" if ":" in term else "*"):
        variable = known.get(text)
        if variable is None:
            source = unwrap_class_factor(parse_expression(text))
            variable = known.get(source.key) or known.get(source.text.casefold())
        if variable is None:
            names = format_list(item.name for item in layout.classes) or "none"
            raise SteadfitError(
                f"{text} is not a class variable of this model (it has {names}). "
                "Use C() in the formula to treat a numeric column as a class variable."
            )
        variables_found.append(variable)
    return list(dict.fromkeys(variables_found))


def _list_level_combinations(layout: Layout, variables: list[ClassVariable], term: str) -> IntArray:
    """Return the occupied cells if the model crosses `variables`, otherwise all combinations."""
    for effect in layout.effects:
        if set(variables) <= set(effect.classes):
            return np.unique(effect.get_cell_levels(variables), axis=0)
    check_column_count(term, prod(len(variable.levels) for variable in variables))
    return np.array(list(product(*(range(len(variable.levels)) for variable in variables))))


def _compute_cell_weights(layout: Layout, effect: Effect) -> FloatArray:
    """Return equal cell weights, except that nested levels split their parent's weight."""
    cell_weights = np.ones(len(effect.cells))
    for variable in effect.classes:
        if parents := layout.find_parents(variable):
            parent_cell = np.unique(effect.get_cell_levels(parents), axis=0, return_inverse=True)[
                1
            ].ravel()
            child_cells = np.unique(
                np.column_stack([parent_cell, effect.get_cell_levels([variable])]), axis=0
            )
            cell_weights /= np.bincount(child_cells[:, 0])[parent_cell]
    return cell_weights


def _compute_covariate_values(
    design: Design, at: Mapping[str, float]
) -> tuple[dict[str, FloatArray], FloatArray]:
    """The covariates' values, and the counts by which their products are averaged.

    As in SAS, `at` turns the mean of a product into the product of weighted means.
    """
    sample = _fix_covariates(design, at)
    values = design.layout.evaluate_covariates(sample)
    if not at:
        return values, sample.freq
    row_weights = sample.total_weights[:, None] / sample.total_weights.sum()
    return {key: rows @ row_weights for key, rows in values.items()}, np.ones(1)


def _fix_covariates(design: Design, at: Mapping[str, float]) -> Sample:
    """Return the sample with each covariate in `at` set to its constant value."""
    if not isinstance(at, Mapping):
        raise SteadfitError(f'at must be a dict such as {{"age": 50}}, not {at!r}.')
    sample, effects = design.sample, design.layout.effects
    names = {name for e in effects for item in e.covariates for name in item.source.names}
    columns = dict(sample.columns)
    for name, value in at.items():
        if name not in names:
            known = format_list(sorted(names)) or "none"
            raise SteadfitError(f"at names {name!r}, which is not a covariate (they are {known}).")
        columns[name] = Column(name, "number", np.full(sample.size, validate_number(name, value)))
    return replace(sample, columns=columns, is_new=True)
