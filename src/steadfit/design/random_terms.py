"""Random-effects terms such as `1 + age | site/subject`: grouping factors and their designs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import IntArray
from steadfit.design.class_options import ClassOptionResolver, unwrap_class_factor
from steadfit.design.effect import find_cells
from steadfit.design.expressions import Expression
from steadfit.design.formula import Formula, Term, parse_terms
from steadfit.design.group_index import GroupIndex
from steadfit.design.layout import build_layout
from steadfit.design.matrix import Design, check_dense_size
from steadfit.design.sample import Sample
from steadfit.design.tokens import split_top_level
from steadfit.errors import SteadfitError
from steadfit.solvers.linalg.orthonormal import OrthonormalColumns

_EXAMPLES = 'as in random="1 | subject", "1 + age | site/subject" or ["1 | plate", "1 | sample"]'


@dataclass(frozen=True, eq=False)
class RandomFormula:
    """A set of correlated random `effects`, and the `group` term that indexes them."""

    effects: Formula
    group: Term

    @property
    def sources(self) -> list[Expression]:
        return [*self.effects.factors, *self.group.factors]


def parse_random_formulas(random: Any, response: Expression) -> list[RandomFormula]:
    """Parse a string or a list. `a/b` gives one term per nesting level, `||` one per effect."""
    texts = [random] if isinstance(random, str) else random
    if not (isinstance(texts, list | tuple) and texts and all(isinstance(t, str) for t in texts)):
        raise SteadfitError(f"random must be a text string or a list of them, {_EXAMPLES}.")
    parsed = [
        term
        for text in texts
        for term_text in _split_random_terms(text)
        for term in _parse_random_term(term_text, response)
    ]
    if any(source.key == response.key for term in parsed for source in term.sources):
        raise SteadfitError(f"{response.text} is the response, so it cannot be in a random term.")
    return parsed


def _split_random_terms(text: str) -> list[str]:
    """Split `text` into terms, accepting nlme's `~ 1 | g` and lme4's `(1 | g) + (1 | h)`."""
    text = text.strip().removeprefix("~")
    summands = split_top_level(text, "+")
    if len(split_top_level(text, "|")) == 1 and all(p[:1] + p[-1:] == "()" for p in summands):
        return [summand[1:-1] for summand in summands]
    return [text]


def _parse_random_term(text: str, response: Expression) -> list[RandomFormula]:
    sides = split_top_level(text, "|")
    if not (len(sides) > 1 and sides[0] and sides[-1] and sides[1:-1] in ([], [""])):
        raise SteadfitError(
            f"A random term is its effects, a bar and a group, {_EXAMPLES}; {text!r} is not."
        )
    (terms, intercept), groups = parse_terms(sides[0]), parse_terms(sides[-1])[0]
    if not groups or not (terms or intercept):
        raise SteadfitError(f"{text!r} needs an effect before the bar, and a column after it.")
    parts = [(terms, intercept)]
    if len(sides) == 3:
        parts = [((), True)] if intercept else []
        parts += [((term,), False) for term in terms]
    return [
        RandomFormula(Formula(text, response, *part), group) for group in groups for part in parts
    ]


@dataclass(frozen=True, eq=False)
class Grouping:
    """The combinations of some variables that occur, and the combination of each row."""

    term: Term
    values: tuple[tuple[Any, ...], ...]  # of each variable
    cells: IntArray
    levels: IntArray

    @classmethod
    def from_sample(cls, term: Term, sample: Sample) -> "Grouping":
        codes, values = zip(
            *(sample.encode_classes(unwrap_class_factor(f)) for f in term.factors), strict=True
        )
        return cls(term, values, *find_cells(codes, [len(distinct) for distinct in values]))

    @property
    def name(self) -> str:
        return self.term.name

    @property
    def level_count(self) -> int:
        return len(self.cells)

    @cached_property
    def occupied(self) -> IntArray:
        """The indices of the levels that have rows. A row subset may omit some levels."""
        return np.flatnonzero(np.bincount(self.levels))

    @property
    def labels(self) -> pd.Index:
        names = [factor.text for factor in self.term.factors]
        if len(names) == 1:
            return pd.Index(self.values[0], name=names[0])
        return pd.MultiIndex(self.values, self.cells.T, names=names)

    def is_nested_in(self, other: "Grouping") -> bool:
        """Whether all the rows of each level share one level of the other grouping."""
        parent = np.zeros(self.level_count, dtype=np.int64)
        parent[self.levels] = other.levels
        return bool((parent[self.levels] == other.levels).all())

    @cached_property
    def index(self) -> GroupIndex:
        """The part of the grouping that applies to new data."""
        sources = tuple(map(unwrap_class_factor, self.term.factors))
        return GroupIndex(sources, self.values, self.cells)


@dataclass(frozen=True, eq=False)
class RandomTerm:
    grouping: Grouping
    design: Design  # The random-effects design, with one column for each effect of a level.

    @property
    def sources(self) -> list[Expression]:
        return [*self.design.formula.factors, *self.grouping.term.factors]

    @property
    def names(self) -> list[str]:
        return [f"{name} | {self.grouping.name}" for name in self.design.kept_names]

    @cached_property
    def orthonormal_design(self) -> OrthonormalColumns:
        """The design's columns, uncorrelated and with a weighted mean square of 1."""
        return orthonormalize_design(self.design, math.sqrt(self.design.sample.nobs))

    def select_rows(self, rows: IntArray) -> "RandomTerm":
        """Select `rows` as the design does. A level left without rows is kept, with no effect."""
        levels = self.grouping.levels[np.flatnonzero(np.bincount(rows))]
        return RandomTerm(replace(self.grouping, levels=levels), self.design.select_rows(rows))


def orthonormalize_design(design: Design, norm: float = 1.0) -> OrthonormalColumns:
    """Return orthogonal columns of weighted length `norm`, without a dense copy of the design."""
    root = norm * design.r_factor.invert()
    check_dense_size(design.matrix)
    return OrthonormalColumns(design.matrix.tall, design.matrix.small @ root, root)


def build_random_terms(formulas: Sequence[RandomFormula], sample: Sample) -> tuple[RandomTerm, ...]:
    """Class effects get reference coding: with a free covariance, any coding gives the same fit."""
    groups = {formula.group.key: formula.group for formula in reversed(formulas)}
    groupings = {key: Grouping.from_sample(group, sample) for key, group in groups.items()}
    terms = []
    for formula in formulas:
        effects = formula.effects
        layout = build_layout(effects, sample, ClassOptionResolver({}, effects.factors))
        terms.append(RandomTerm(groupings[formula.group.key], Design(effects, sample, *layout)))
    return tuple(terms)
