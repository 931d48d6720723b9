"""Identifiability checks for the variance parameters of random terms."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import block_diag

from steadfit.arrays import FloatArray
from steadfit.design.matrix import Design
from steadfit.design.random_terms import Grouping, RandomTerm, orthonormalize_design
from steadfit.errors import SteadfitError, format_list

MAX_EFFECTS_PER_LEVEL = 12  # Per term; 12 effects have 78 variances and covariances.
_SINGULARITY_TOLERANCE = 1e-10  # Relative information below this is rounding error.


def check_nonzero_effects(terms: Sequence[RandomTerm]) -> None:
    """Raise if a term's columns are all zero. This also applies to subset refits."""
    if empty := [term.design.formula.text for term in terms if not term.design.rank]:
        raise SteadfitError(f"The effects of {empty[0]!r} are zero in every row. Remove the term.")


def check_identifiability(design: Design, terms: Sequence[RandomTerm]) -> None:
    check_nonzero_effects(terms)
    for term in terms:
        grouping, width = term.grouping, term.design.rank
        if grouping.level_count < 2:
            raise SteadfitError(
                f"{grouping.name} has only one level in the usable rows, so it has no variance "
                "to estimate. Remove it from random."
            )
        if width > MAX_EFFECTS_PER_LEVEL:
            raise SteadfitError(
                f"{term.design.formula.text!r} gives each group {width:,} correlated effects, and "
                f'the limit is {MAX_EFFECTS_PER_LEVEL}. For one variance across a class, use "1 | '
                'g/class".' + _suggest_repeated(term)
            )
    if design.sample.nobs == design.rank:
        return  # A saturated fit reports only coefficients, with a note.
    for term in terms:
        _check_not_confounded(design, term)
        same_grouping_terms = [
            other for other in terms if _is_same_grouping(term.grouping, other.grouping)
        ]
        if same_grouping_terms[0] is term:
            _check_independent_components(design, same_grouping_terms)


def _suggest_repeated(term: RandomTerm) -> str:
    """Return a sentence that points from an effect for each visit to `repeated`, if it applies."""
    if len(classes := term.design.layout.classes) != 1:
        return ""
    covariance = f"us({classes[0].name} | {term.grouping.name})"
    return f' For a covariance of repeated measures, replace random by repeated="{covariance}".'


def _is_same_grouping(first: Grouping, other: Grouping) -> bool:
    return first is other or (first.level_count == other.level_count and first.is_nested_in(other))


def _sum_products_by_level(
    grouping: Grouping, left: FloatArray, right: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return `left.T @ diag(weights) @ right` within each level."""
    sums = np.empty((grouping.level_count, left.shape[1], right.shape[1]))
    for a, column in enumerate(left.T):
        for b, other in enumerate(right.T):
            products = weights * column
            products *= other
            sums[:, a, b] = np.bincount(grouping.levels, products, grouping.level_count)
    return sums


def _check_not_confounded(design: Design, term: RandomTerm) -> None:
    if term.grouping.level_count > design.rank:
        return
    weights = design.sample.total_weights
    cross_products = _sum_products_by_level(
        term.grouping, term.orthonormal_design.values, orthonormalize_design(design).values, weights
    ) / np.sqrt(design.sample.nobs)
    if (
        np.linalg.eigvalsh(np.einsum("lap,lbp->ab", cross_products, cross_products))[-1]
        > 1 - _SINGULARITY_TOLERANCE
    ):
        raise SteadfitError(
            f"The fixed effects already fit each level of {term.grouping.name}, which leaves "
            f"nothing for {format_list(term.names)}. Make the effect fixed or random, not both."
        )


def _check_independent_components(design: Design, terms: Sequence[RandomTerm]) -> None:
    """Check that the derivatives of the response covariance are linearly independent.

    Their inner products require only each level's z'Wz. The residual variance is last.
    """
    grouping, sample = terms[0].grouping, design.sample
    blocks = [term.orthonormal_design.values for term in terms]
    z = blocks[0] if len(blocks) == 1 else np.hstack(blocks)
    grams = _sum_products_by_level(grouping, z, z, sample.total_weights)
    free = block_diag(*(np.ones((term.design.rank,) * 2) for term in terms))
    a, b = np.array([p for p in combinations_with_replacement(range(len(free)), 2) if free[p]]).T
    gram_products = np.tensordot(grams, grams, (0, 0))
    i, j = a[:, None], b[:, None]
    inner = np.empty((len(a) + 1, len(a) + 1))
    inner[:-1, :-1] = (gram_products[i, a, j, b] + gram_products[i, b, j, a]) / 2
    inner[-1] = inner[:, -1] = np.append(grams.sum(axis=0)[a, b], sample.nobs)
    norms = np.sqrt(np.diag(inner))
    values, vectors = np.linalg.eigh(inner / norms / norms[:, None])
    if values[0] > _SINGULARITY_TOLERANCE:
        return
    names = format_list(name for term in terms for name in term.names)
    if np.abs(vectors[-1, values <= _SINGULARITY_TOLERANCE]).max() > 1e-6:
        raise SteadfitError(
            f"The levels of {grouping.name} have too few rows ({sample.nobs:,} in "
            f"{grouping.level_count:,} levels) to separate {names} from the residual. Remove "
            f"{'the term' if len(free) == 1 else 'a random slope'}.{_suggest_repeated(terms[0])}"
        )
    raise SteadfitError(
        f"The variances of {names} are not identifiable: an effect is repeated, two "
        "groupings are the same, or a slope's variable is constant within each group. Remove one."
    )
