"""The coefficients of a block solution, with the covariance and df that the options request."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.matrix import Design
from steadfit.design.random_terms import RandomTerm
from steadfit.errors import SteadfitError
from steadfit.inference.kenward_roger import KenwardRogerEstimates
from steadfit.inference.sandwich import build_robust_estimates, compute_sandwich_root
from steadfit.inference.satterthwaite import SatterthwaiteEstimates
from steadfit.inference.wald import Estimates
from steadfit.models.lme.blocks import arrange_groups
from steadfit.models.lme.options import EMPIRICAL, KENWARD_ROGER, MixedOptions
from steadfit.notes import Note
from steadfit.solvers.repeated.likelihood import Evaluation, evaluate_deviance
from steadfit.solvers.repeated.prediction import whiten_rows
from steadfit.solvers.repeated.problem import BlockProblem
from steadfit.solvers.repeated.sensitivity import compute_sensitivity
from steadfit.solvers.repeated.solve import compute_coefficients, encode_parameters

_FIRST_ORDER_NOTE = Note(
    "first_order_kenward_roger",
    "Kenward and Roger's covariance is not positive definite, so its second-derivative term is "
    "omitted, as by PROC MIXED's KR(FIRSTORDER). The data determine a correlation poorly.",
)


def build_estimates(
    problem: BlockProblem,
    evaluation: Evaluation,
    options: MixedOptions,
    scale: float,
    uses_expected_information: bool = False,
) -> tuple[Estimates, tuple[Note, ...]]:
    """Return the estimates and any notes. `scale` is only the unit of their covariance root."""
    values, root = compute_coefficients(problem, evaluation)
    model = Estimates(values, root / np.sqrt(scale), scale, len(problem.blocks) - len(values))
    if options.cov_type:
        return _build_sandwich_estimates(problem, evaluation, model, options.cov_type), ()
    if options.ddf != KENWARD_ROGER:
        sensitivity = partial(_compute_derivatives, problem, evaluation)
        return SatterthwaiteEstimates(
            values, model.root, scale, model.df, sensitivity=sensitivity, is_scale_profiled=False
        ), ()
    derivatives, first_order, second_order = compute_sensitivity(
        problem,
        evaluation,
        adjusts_covariance=True,
        uses_expected_information=uses_expected_information,
    )
    assert first_order is not None
    assert second_order is not None
    adjusted = np.eye(len(values)) + first_order
    is_definite = (np.linalg.eigvalsh(adjusted - second_order) > 0).all()
    estimates = KenwardRogerEstimates(
        values,
        model.root @ np.linalg.cholesky(adjusted - is_definite * second_order),
        scale,
        model.df,
        sensitivity=derivatives.copy,
        is_scale_profiled=False,
        unadjusted_root=model.root,
    )
    return estimates, () if is_definite else (_FIRST_ORDER_NOTE,)


def _compute_derivatives(problem: BlockProblem, evaluation: Evaluation) -> FloatArray:
    return compute_sensitivity(problem, evaluation).derivatives


def _build_sandwich_estimates(
    problem: BlockProblem, evaluation: Evaluation, model: Estimates, cov_type: str
) -> Estimates:
    """Treat the whitened rows as those of least squares, with a cluster for each block."""
    if problem.shared_components or len(problem.data) < 2:
        raise SteadfitError.create_blind_safe(
            "cov_type requires two or more independent subjects, so no random term may span them. "
            "Make that term a fixed effect, or omit cov_type."
        )
    (whitened, residuals), blocks = whiten_rows(problem, evaluation), problem.blocks
    estimates = build_robust_estimates(
        model,
        whitened,
        residuals * np.sqrt(model.scale),
        np.ones(len(blocks)),
        "HC0" if cov_type == EMPIRICAL else cov_type,
        blocks,
    )
    if cov_type != EMPIRICAL:
        return estimates
    meat_root = compute_sandwich_root(whitened * residuals[:, None], blocks)
    return replace(estimates, root=model.root @ meat_root, leverage=None)


def adjust_random_term_estimates(
    design: Design,
    terms: Sequence[RandomTerm],
    options: MixedOptions,
    covariances: Sequence[FloatArray],
    scale: float,
) -> tuple[Estimates, tuple[Note, ...]]:
    """Apply `ddf` or `cov_type` to a fit with independent residuals, given its variances."""
    arrays = arrange_groups(design, terms, is_sandwich=options.cov_type is not None)
    problem = arrays.build_problem(design, options.reml)
    parameters = encode_parameters(problem, scale, covariances)
    if (evaluation := evaluate_deviance(problem, problem.find_patterns(), parameters)) is None:
        raise SteadfitError.create_blind_safe(
            "The residual variance is too small beside the random effects' for ddf or cov_type."
        )
    # Kenward and Roger use the expected information, and so does R's pbkrtest.
    return build_estimates(problem, evaluation, options, scale, uses_expected_information=True)
