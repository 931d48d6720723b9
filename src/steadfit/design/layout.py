"""The row-independent structure of a design: effects, levels, knots and coded columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate, product

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.design.absorbed_effect import check_design_size, select_absorbed_effect
from steadfit.design.bases import Covariate, build_covariate
from steadfit.design.class_options import ClassOptionResolver, unwrap_class_factor
from steadfit.design.codings import CODINGS
from steadfit.design.effect import (
    Effect,
    Factor,
    find_cells,
    get_class_variables,
    match_cells,
)
from steadfit.design.formula import Formula
from steadfit.design.levels import ClassVariable, build_class_variable, check_shared_reference
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError
from steadfit.solvers.linalg.block_matrix import AbsorbedBlock, BlockMatrix, ScatterBlock
from steadfit.solvers.linalg.storage import MatrixEntries, StoredMatrix
from steadfit.validation import validate_choice

Variables = dict[str, ClassVariable | Covariate]


@dataclass(frozen=True, eq=False)
class SingularLayout:
    """The columns of the singular design, which no coding affects."""

    effects: tuple[Effect, ...]  # the intercept is first, if there is one

    @cached_property
    def classes(self) -> list[ClassVariable]:
        return list(dict.fromkeys(item for effect in self.effects for item in effect.classes))

    @property
    def terms(self) -> list[Effect]:
        """The effects without the intercept."""
        return [effect for effect in self.effects if effect.factors]

    def evaluate_covariates(self, sample: Sample) -> dict[str, FloatArray]:
        covariates = {item.key: item for effect in self.effects for item in effect.covariates}
        return {key: covariate.evaluate_basis(sample) for key, covariate in covariates.items()}

    def find_parents(self, variable: ClassVariable) -> list[ClassVariable]:
        """Return the variables that `variable` is nested in: those in a superset of its terms."""

        def find_effects(target: ClassVariable) -> set[Effect]:
            return {effect for effect in self.effects if target in effect.classes}

        return [other for other in self.classes if find_effects(other) > find_effects(variable)]

    def build_singular_matrix(
        self, sample: Sample, cells: Sequence[IntArray | None], absorbed: Effect | None = None
    ) -> BlockMatrix:
        """Build the singular design of `sample`, given each row's cell index in each effect."""
        dense_columns = [
            column
            for effect in self.effects
            if not effect.classes
            for column in range(effect.start, effect.stop)
        ]
        dense, dense_count, absorbed_block = np.empty((len(dense_columns), sample.size)), 0, None
        scatters: list[ScatterBlock] = []
        values: dict[str, FloatArray] = {}
        for effect, cell in zip(self.effects, cells, strict=True):
            target = dense[dense_count : dense_count + effect.columns_per_cell]
            dense_count += effect.columns_per_cell if cell is None else 0
            if cell is None and len(effect.factors) == 1 and effect.covariates[0].basis is None:
                # A plain covariate is evaluated in place: on many rows, copies dominate a fit.
                values[effect.covariates[0].key] = target
                sample.evaluate_numeric(effect.covariates[0].source, out=target[0])
                continue
            for item in effect.covariates:
                if item.key not in values:
                    values[item.key] = item.evaluate_basis(sample)
            rows = effect.multiply_covariates(values, sample.size)
            if len(effect.covariates) > 1:
                sources = [name for item in effect.covariates for name in item.source.names]
                sample.check_finite(effect.name, np.abs(rows).max(axis=0), sources)
            if cell is None:
                target[:] = rows
            else:
                if effect is absorbed:
                    absorbed_block = AbsorbedBlock(len(scatters), effect.start, effect.stop)
                offsets = cell if len(rows) == 1 else cell * len(rows)
                scatters += [
                    ScatterBlock(offsets + (effect.start + k), row if effect.covariates else None)
                    for k, row in enumerate(rows)
                ]
        columns = np.array(dense_columns, dtype=np.int64)
        return BlockMatrix(dense, columns, tuple(scatters), self.effects[-1].stop, absorbed_block)

    def encode_new_rows(self, sample: Sample) -> tuple[BlockMatrix, BoolArray]:
        """Return the singular design of new rows, and a mask of those in occupied cells."""
        codes = {variable: variable.encode_rows(sample) for variable in self.classes}
        is_occupied = np.ones(sample.size, dtype=bool)
        cells: list[IntArray | None] = [None] * len(self.effects)
        for k, effect in enumerate(self.effects):
            if len(effect.classes) == 1:  # Its cells are its levels, in order.
                cells[k] = codes[effect.classes[0]]
            elif effect.classes:
                cell = match_cells(effect.cells, [codes[item] for item in effect.classes])
                is_occupied &= cell >= 0
                cells[k] = np.maximum(cell, 0)
        return self.build_singular_matrix(sample, cells), is_occupied


@dataclass(frozen=True, eq=False)
class Layout(SingularLayout):
    coding: StoredMatrix  # singular columns by coded columns; sparse if an effect is absorbed
    names: tuple[str, ...]  # of the coded columns
    effect_indices: IntArray  # the effect index of each coded column
    overspecified: BoolArray  # coded columns of effects under SAS's singular coding
    absorbed: Effect | None = None  # the effect that is eliminated as a diagonal block


def build_layout(
    formula: Formula, sample: Sample, resolver: ClassOptionResolver, can_absorb: bool = False
) -> tuple[Layout, BlockMatrix]:
    """Build the layout of `formula`, and return it with the singular design of `sample`."""
    variables, codes = _build_variables(formula, sample, resolver)
    is_glm_coding = validate_choice("coding", resolver.get_model_option("coding"), CODINGS) == "glm"
    if all(isinstance(item, Covariate) and item.basis is None for item in variables.values()):
        layout, row_cells = _build_numeric_effects(formula)
    else:
        effects, row_cells = _build_effects(formula, variables, codes)
        absorbed = select_absorbed_effect(effects, sample.size) if can_absorb else None
        layout = _build_coded_layout(effects, is_glm_coding, absorbed)
    return layout, layout.build_singular_matrix(sample, row_cells, layout.absorbed)


@lru_cache(maxsize=4)
def _build_numeric_effects(formula: Formula) -> tuple[Layout, list[IntArray | None]]:
    """Without levels and knots the layout is independent of the rows, so groups share it."""
    variables: Variables = {factor.key: Covariate(factor, factor) for factor in formula.factors}
    effects, row_cells = _build_effects(formula, variables, {})
    return _build_coded_layout(effects, False, None), row_cells


def _build_effects(
    formula: Formula, variables: Variables, codes: Mapping[ClassVariable, IntArray]
) -> tuple[list[Effect], list[IntArray | None]]:
    """Return the effects, and each row's cell index in each effect that has class variables."""
    terms = _resolve_terms(formula, variables)
    if not terms:
        raise SteadfitError(f"{formula.text!r} has neither an intercept nor a term.")
    effects: list[Effect] = []
    row_cells: list[IntArray | None] = []
    for term_factors in _mark_margins(terms):
        cells, cell = np.zeros((1, 0), dtype=np.int64), None
        if classes := get_class_variables(term_factors):
            counts = [len(variable.levels) for variable in classes]
            cells, cell = find_cells([codes[variable] for variable in classes], counts)
        for part in product(*map(_split_factor, term_factors)):
            effects.append(Effect(part, cells, effects[-1].stop if effects else 0))
            row_cells.append(cell)
    return effects, row_cells


def _build_variables(
    formula: Formula, sample: Sample, resolver: ClassOptionResolver
) -> tuple[Variables, Mapping[ClassVariable, IntArray]]:
    variables: Variables = {}
    classes: dict[str, tuple[ClassVariable, IntArray]] = {}
    for factor in formula.factors:
        is_basis = factor.function in ("spline", "poly")
        if factor.function == "C" or (not is_basis and sample.is_class(factor)):
            source = unwrap_class_factor(factor)
            if source.key not in classes:
                classes[source.key] = build_class_variable(source, sample, resolver)
            variables[factor.key] = classes[source.key][0]
        else:
            variables[factor.key] = build_covariate(factor, sample)
    codes = dict(classes.values())
    resolver.check_names([factor for factor in formula.factors if variables[factor.key] in codes])
    check_shared_reference(list(codes), resolver)
    return variables, codes


def _resolve_terms(formula: Formula, variables: Variables) -> list[tuple[Factor, ...]]:
    """Resolve factors to variables. A repeated class variable is dropped, so terms may merge."""
    terms: dict[tuple[str, ...], tuple[Factor, ...]] = {(): ()} if formula.intercept else {}
    for term in formula.terms:
        factors: list[Factor] = []
        for factor in term.factors:
            if variables[factor.key] not in get_class_variables(factors):
                factors.append(Factor(factor.text, variables[factor.key]))
        terms.setdefault(tuple(sorted(item.variable.key for item in factors)), tuple(factors))
    return list(terms.values())


def _mark_margins(terms: list[tuple[Factor, ...]]) -> list[tuple[Factor, ...]]:
    """Mark each factor whose term, without it, lies in the span of simpler terms.

    Only class variables and B-splines can have a margin, because only their columns sum to one.
    """
    spans_by_covariates: dict[tuple[str, ...], list[set[object]]] = {}
    marked = list(terms)
    for k in sorted(range(len(terms)), key=lambda k: len(terms[k])):
        variables = [factor.variable for factor in terms[k]]
        unit_sum_variables: set[object] = {
            item
            for item in variables
            if isinstance(item, ClassVariable) or (item.sums_to_one and variables.count(item) == 1)
        }
        covariate_keys = tuple(
            sorted(item.key for item in variables if item not in unit_sum_variables)
        )
        lower_order_spans = spans_by_covariates.setdefault(covariate_keys, [])
        marked[k] = tuple(
            replace(
                factor,
                has_margin=any(
                    unit_sum_variables - {factor.variable} <= span for span in lower_order_spans
                ),
            )
            if factor.variable in unit_sum_variables
            else factor
            for factor in terms[k]
        )
        lower_order_spans.append(unit_sum_variables)
    return marked


def _split_factor(factor: Factor) -> list[Factor]:
    variable = factor.variable
    if isinstance(variable, ClassVariable) or not variable.is_split:
        return [factor]
    return [
        Factor(part.name, part) for part in variable.split_basis(variable.width - factor.has_margin)
    ]


def _build_coded_layout(
    effects: list[Effect], keep_all_spline_columns: bool, absorbed: Effect | None
) -> Layout:
    check_design_size(effects, absorbed)
    blocks = [effect.build_coding(keep_all_spline_columns) for effect in effects]
    names = tuple(name for _, labels in blocks for name in labels)
    if len(set(names)) < len(names):
        duplicate_name = next(name for name in names if names.count(name) > 1)
        raise SteadfitError(
            f"Two columns of the design would be called {duplicate_name!r}. "
            "Rename a column or level."
        )
    owners = np.repeat(np.arange(len(effects)), [len(labels) for _, labels in blocks])
    offsets = accumulate((len(labels) for _, labels in blocks), initial=0)
    shifted = [
        (block.rows + effect.start, block.columns + offset, block.values)
        for effect, (block, _), offset in zip(effects, blocks, offsets, strict=False)
    ]
    rows, columns, values = map(np.concatenate, zip(*shifted, strict=True))
    entries = MatrixEntries(rows, columns, values, (effects[-1].stop, len(names)))
    coding = entries.to_matrix(use_sparse=absorbed is not None)
    singular = [
        any(item.coding == "glm" for item in effect.classes)
        or (keep_all_spline_columns and any(item.sums_to_one for item in effect.covariates))
        for effect in effects
    ]
    return Layout(tuple(effects), coding, names, owners, np.array(singular)[owners], absorbed)
