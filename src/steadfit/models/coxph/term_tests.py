"""Likelihood-ratio tests of a Cox model's terms, by refitting within subspaces."""

import math

import numpy as np
import pandas as pd
from scipy import special

from steadfit.arrays import FloatArray
from steadfit.design.effect import Effect
from steadfit.inference.hypotheses import build_hypotheses
from steadfit.models.coxph.problem import CoxProblem
from steadfit.solvers.cox.newton import solve_cox
from steadfit.solvers.linalg.qr import compute_r_factor
from steadfit.solvers.status import Status


def compute_likelihood_ratio_tests(problem: CoxProblem, llf: float, test_type: int) -> pd.DataFrame:
    """Return a likelihood-ratio test of each term.

    Type I adds terms sequentially. Type II adds each term to those that do not contain it. Types
    III and IV constrain the term's estimable functions to zero in the full model.
    """
    design, terms = problem.design, problem.design.layout.terms
    llf_by_rank = {design.rank: llf}
    records = []
    term_hypotheses = build_hypotheses(design, test_type) if test_type > 2 else {}
    for k, term in enumerate(terms):
        if test_type > 2:
            rows = term_hypotheses[term.name] @ problem.to_coded
            full_basis = np.eye(design.rank)
            reduced_basis = np.linalg.qr(rows.T, mode="complete")[0][:, len(rows) :]
        else:
            noncontaining = [
                other for other in terms if other is not term and not other.contains(term)
            ]
            others = terms[:k] if test_type == 1 else noncontaining
            full_basis = _compute_submodel_basis(problem, [*others, term])
            reduced_basis = _compute_submodel_basis(problem, others)
        # Caching by model size is valid only for sequential (type I) models.
        llf_by_rank = llf_by_rank if test_type == 1 else {design.rank: llf}
        for basis in (full_basis, reduced_basis):
            if basis.shape[1] not in llf_by_rank:
                llf_by_rank[basis.shape[1]] = _compute_max_llf(problem, basis)
        df = full_basis.shape[1] - reduced_basis.shape[1]
        chisq = 2 * (llf_by_rank[full_basis.shape[1]] - llf_by_rank[reduced_basis.shape[1]])
        chisq = max(chisq, 0.0) if df else math.nan
        records.append((df, chisq, special.chdtrc(df, chisq)))
    index = pd.Index([term.name for term in terms], name="term")
    return pd.DataFrame(records, index, ["df", "chisq", "p"])


def _compute_submodel_basis(problem: CoxProblem, effects: list[Effect]) -> FloatArray:
    """Return a basis, in solver coordinates, of the submodel that has only `effects`."""
    design = problem.design
    effect_indices = [design.layout.effects.index(effect) for effect in effects]
    columns = design.r_factor.rows[:, np.isin(design.layout.effect_indices, effect_indices)]
    independent = columns[:, ~compute_r_factor(columns).aliased]
    return np.asarray(np.linalg.qr(problem.data.scale[:, None] * independent)[0])


def _compute_max_llf(problem: CoxProblem, basis: FloatArray) -> float:
    solution = solve_cox(problem.sets._replace(x=basis.T @ problem.sets.x), problem.ties)
    return solution.llf if solution.status <= Status.UNBOUNDED else math.nan
