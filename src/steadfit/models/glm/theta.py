"""Inference for the estimated theta of a negative binomial model."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from steadfit.arrays import FloatArray
from steadfit.design.sample import Sample
from steadfit.inference.sandwich import RobustOptions, compute_sandwich_root
from steadfit.solvers.glm.negative_binomial import AlphaLikelihood, NegativeBinomial
from steadfit.solvers.glm.problem import GLMProblem
from steadfit.solvers.glm.solve import GLMSolution, solve_glm


def compute_theta_error(
    problem: GLMProblem,
    mean: FloatArray,
    theta: float,
    sample: Sample,
    robust: RobustOptions | None,
) -> float:
    """Return the standard error of `theta` from its observed information, or from a sandwich."""
    if math.isinf(theta):
        return math.nan
    likelihood = AlphaLikelihood(problem.y, problem.weights)
    information = likelihood.compute_derivatives(mean, 1 / theta)[1]
    if robust is None:
        return theta**2 / math.sqrt(information)
    influence = sample.weights * likelihood.compute_row_scores(mean, 1 / theta) / information
    clusters = robust.encode_clusters(sample)
    count = sample.nobs if clusters is None else int(clusters.max()) + 1
    root = compute_sandwich_root(influence[:, None], clusters, sample.freq)
    return theta**2 * abs(float(root[0, 0])) * math.sqrt(count / (count - 1))


def compute_poisson_test_p(problem: GLMProblem, solution: GLMSolution) -> float:
    """Return the p-value of the likelihood-ratio test of the Poisson limit.

    The limit is on the boundary, so the null distribution is an even mixture of 0 and chi-squared.
    """
    if solution.family == (poisson := NegativeBinomial()):
        return 1.0
    deviance = solve_glm(replace(problem, family=poisson), solution.coefficients).deviance
    saturated = problem.weights @ poisson.compute_saturated_llf(problem.y, np.ones(len(problem.y)))
    return float(special.chdtrc(1, max(deviance - 2 * saturated - solution.objective, 0.0))) / 2
