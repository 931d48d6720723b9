"""A residual covariance such as `us(visit | arm / id)`: its subjects, groups and visits."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.class_options import ClassOptionResolver, unwrap_class_factor
from steadfit.design.expressions import Expression, parse_expression
from steadfit.design.formula import Formula, Term, parse_terms
from steadfit.design.levels import ClassVariable, find_level_index, order_levels
from steadfit.design.random_terms import Grouping
from steadfit.design.sample import Sample
from steadfit.design.tokens import split_top_level
from steadfit.design.visit_order import find_time_order
from steadfit.errors import SteadfitError, format_list
from steadfit.solvers.repeated.structures import SPATIAL_STRUCTURE, VISIT_STRUCTURES
from steadfit.validation import validate_choice

_EXAMPLES = 'as in repeated="us(visit | id)", "ar1(visit | arm / id)" or "sp_exp(day | id)"'


@dataclass(frozen=True, eq=False)
class RepeatedFormula:
    text: str
    structure: str
    locations: tuple[Expression, ...]  # The visit, or the coordinates of a spatial structure.
    group: Term | None
    subject: Term  # It includes the factors of `group`.

    @property
    def is_spatial(self) -> bool:
        return self.structure == SPATIAL_STRUCTURE

    @property
    def visit(self) -> Expression:
        return unwrap_class_factor(self.locations[0])

    @property
    def location_name(self) -> str:
        return ", ".join(unwrap_class_factor(location).text for location in self.locations)

    @property
    def sources(self) -> list[Expression]:
        return [*self.locations, *self.subject.factors]


def parse_repeated_formula(text: Any, response: Expression) -> RepeatedFormula:
    match = re.fullmatch(r"(?s)\s*(\w+)\s*\((.*)\)\s*", text) if isinstance(text, str) else None
    sides = split_top_level(match[2], "|") if match else []
    groups = parse_terms(sides[1])[0] if len(sides) == 2 and all(sides) else ()
    is_nested = len(groups) == 2 and set(groups[0].key) < set(groups[1].key)
    if not match or not (len(groups) == 1 or is_nested):
        raise SteadfitError.create_blind_safe(
            f"repeated is a structure of a visit and a subject, {_EXAMPLES}; {text!r} is not."
        )
    structure = validate_choice(
        "The structure in repeated", match[1], [*VISIT_STRUCTURES, SPATIAL_STRUCTURE]
    )
    locations = tuple(map(parse_expression, split_top_level(sides[0], ",")))
    if len(locations) > 1 and structure != SPATIAL_STRUCTURE:
        raise SteadfitError.create_blind_safe(
            f"{structure} takes one visit variable, not {sides[0]!r}. Only sp_exp takes several."
        )
    group = groups[0] if is_nested else None
    formula = RepeatedFormula(text.strip(), structure, locations, group, groups[-1])
    if any(source.key == response.key for source in formula.sources):
        raise SteadfitError.create_blind_safe(
            f"{response.text} is the response, so it cannot be in repeated."
        )
    return formula


@dataclass(frozen=True, eq=False)
class RepeatedTerm:
    formula: RepeatedFormula
    subjects: Grouping
    groups: Grouping | None
    # By row: the index in `visit.levels`, or a row of coordinates for a spatial structure.
    locations: Any
    visit: ClassVariable | None  # Its levels are in time order.
    positions: IntArray  # By level. A level with no usable row leaves a gap.

    def describe_location(self, row: int) -> str:
        if self.visit is not None:
            return f"{self.visit.name} {self.visit.levels[self.locations[row]]!r}"
        coordinates = ", ".join(f"{value:g}" for value in self.locations[row])
        return f"{self.formula.location_name} = {coordinates}"

    def select_rows(self, rows: IntArray) -> "RepeatedTerm":
        """Select `rows` as the design does, keeping all levels."""
        kept = np.flatnonzero(np.bincount(rows))
        subjects = replace(self.subjects, levels=self.subjects.levels[kept])
        groups = self.groups and replace(self.groups, levels=self.groups.levels[kept])
        return replace(self, subjects=subjects, groups=groups, locations=self.locations[kept])


def remove_visit_order(
    classes: Mapping[str, Any], formula: Formula, repeated: RepeatedFormula
) -> dict[str, Any]:
    """Return the class options of the fixed effects, of which the visit need not be one."""
    order, visit = classes.get("order"), repeated.visit
    is_fixed_effect = any(unwrap_class_factor(f).key == visit.key for f in formula.factors)
    if is_fixed_effect or not isinstance(order, Mapping):
        return dict(classes)
    others = {k: v for k, v in order.items() if str(k).casefold() != visit.text.casefold()}
    return {**classes, "order": others}


def build_repeated_term(
    formula: RepeatedFormula, fixed: Formula, sample: Sample, data: Any, classes: Mapping[str, Any]
) -> RepeatedTerm:
    """Encode the usable rows of `data`, and check that each subject has each visit at most once."""
    subjects = Grouping.from_sample(formula.subject, sample)
    groups = Grouping.from_sample(formula.group, sample) if formula.group else None
    if formula.group:
        # If no ID occurs in two groups, the label of a subject need not show its group.
        factors = tuple(f for f in formula.subject.factors if f.key not in formula.group.key)
        by_id = Grouping.from_sample(Term(factors), sample)
        subjects = by_id if by_id.level_count == subjects.level_count else subjects
    if formula.is_spatial:
        coordinates = np.column_stack([sample.evaluate_numeric(e) for e in formula.locations])
        term = RepeatedTerm(formula, subjects, groups, coordinates + 0.0, None, np.arange(0))
    else:
        resolver = ClassOptionResolver(classes, [*fixed.factors, *formula.locations])
        codes, values = sample.encode_classes(formula.visit)
        order = _order_visits(formula, sample, resolver)
        levels = tuple(values[index] for index in order)
        visit = ClassVariable(formula.visit, levels, "glm", 0)
        positions = _find_positions(visit, sample, data)
        term = RepeatedTerm(formula, subjects, groups, np.argsort(order)[codes], visit, positions)
    _check_unique_visits(term, sample)
    _check_constant_frequencies(term, sample)
    return term


def _order_visits(
    formula: RepeatedFormula, sample: Sample, resolver: ClassOptionResolver
) -> list[int]:
    """Return the indices of the visit's values in time order."""
    visit = formula.visit
    (codes, values), requested = (
        sample.encode_classes(visit),
        resolver.resolve_option(visit, "order"),
    )
    class_order = order_levels(visit.text, requested, codes, values, sample.freq)
    if isinstance(requested, list | tuple):
        return class_order
    is_categorical = visit.column is not None and sample.columns[visit.column].kind == "category"
    is_text = all(isinstance(value, str) for value in values)
    # Categories in alphabetical order may be a default, and any other order is deliberate.
    if not is_text or (is_categorical and list(values) != sorted(values)):
        return list(range(len(values)))
    if (time_order := find_time_order(values)) is not None:
        return time_order
    if str(requested).lower() == "data" and (data_order := _find_row_order(formula, sample)):
        return data_order
    if is_categorical or len(values) < 3 or not VISIT_STRUCTURES[formula.structure][0].uses_order:
        return class_order
    raise SteadfitError(
        f"{formula.structure} depends on the time order of {visit.text}, which its labels "
        f"{format_list(map(repr, values))} do not determine. List them in order, as in "
        f"order={{{visit.text!r}: [...]}} (--order {visit.text}=FIRST,SECOND,...), or use a "
        "numeric visit variable in repeated.",
        blind_message=f"{formula.structure} depends on the time order of {visit.text}, which its "
        "labels do not determine. List them in the option order, or use a numeric visit variable.",
    )


def _find_row_order(formula: RepeatedFormula, sample: Sample) -> list[int]:
    """Return the order of the rows of the first subject with every visit, or an empty list."""
    codes, values = sample.encode_classes(formula.visit)
    subjects = Grouping.from_sample(formula.subject, sample).levels
    rows = np.flatnonzero(np.bincount(subjects)[subjects] == len(values))
    order = codes[subjects == subjects[rows[0]]].tolist() if len(rows) else []
    return order if len(set(order)) == len(values) else []


def _find_positions(visit: ClassVariable, sample: Sample, data: Any) -> IntArray:
    """Rank the levels among all those in `data`, so that a visit that all missed is a gap."""
    consecutive = np.arange(len(visit.levels))
    if sample.size == len(sample.index) or visit.source.column is None:
        return consecutive
    all_rows = sample.select_new_rows(data, [visit.source])
    values = all_rows.encode_classes(visit.source)[1]
    order = find_time_order(values) if isinstance(values[0], str) else None
    ordered = values if order is None else [values[index] for index in order]
    positions = np.array([find_level_index(ordered, level) for level in visit.levels])
    is_alphabetical = order is None and all_rows.columns[visit.source.column].kind == "text"
    return consecutive if is_alphabetical or (np.diff(positions) < 0).any() else positions


def _describe_subject(term: RepeatedTerm, row: int) -> str:
    return f"{term.subjects.name} {term.subjects.labels.tolist()[term.subjects.levels[row]]!r}"


def _check_unique_visits(term: RepeatedTerm, sample: Sample) -> None:
    keys: FloatArray = np.column_stack([term.locations, term.subjects.levels])
    order = np.lexsort(keys.T)
    duplicates = np.flatnonzero((keys[order[1:]] == keys[order[:-1]]).all(axis=1))
    if not len(duplicates):
        return
    first, second = order[duplicates[0] : duplicates[0] + 2]
    remedy = (
        "Keep one row for each subject and visit, for example one parameter of a stacked file "
        "(--where). If subject IDs repeat between sites, write the subject as site:id."
    )
    raise SteadfitError(
        f"{_describe_subject(term, first)} has {term.describe_location(first)} more than once, in "
        f"rows {sample.labels[first]} and {sample.labels[second]} (duplicate rows: "
        f"{len(duplicates):,}). {remedy}",
        blind_message=f"A subject has the same {term.formula.location_name} twice. {remedy}",
    )


def _check_constant_frequencies(term: RepeatedTerm, sample: Sample) -> None:
    by_subject = np.zeros(term.subjects.level_count)
    by_subject[term.subjects.levels] = sample.freq
    if len(rows := np.flatnonzero(by_subject[term.subjects.levels] != sample.freq)):
        rule = "With repeated, freq counts identical subjects, so it must be constant within each"
        raise SteadfitError(
            f"{rule}, but it varies within {_describe_subject(term, rows[0])}. Use weights for "
            "precision.",
            blind_message=f"{rule}.",
        )
