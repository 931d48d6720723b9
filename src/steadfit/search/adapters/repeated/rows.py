"""The search by row: each is judged by its conditional residual, given its subject's other rows.

Trimming by conditional residuals inflates the correlations of a subset, and ranking by those would
inflate them further, up to a singular matrix. The ranking therefore takes the covariance from the
robust reference fit, and the coefficients from the subset. The verdict uses whole refits.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.models.lme.repeated_fit import RepeatedFit
from steadfit.search.adapters.repeated.base import INLIER_LIMIT, RepeatedAdapter
from steadfit.search.adapters.repeated.subjects import SubjectAdapter
from steadfit.search.detection.envelopes import compute_trimmed_variance
from steadfit.search.detection.scores import UnitScores, build_continuous_scores
from steadfit.search.engine.model import Step
from steadfit.search.engine.subsets import create_mask
from steadfit.solvers.repeated import prediction
from steadfit.solvers.repeated.likelihood import Evaluation, evaluate_deviance
from steadfit.solvers.status import Status

# A row inside has at most this share of its cell's sum of squares, but for rounding error.
_MAX_SQUARES_SHARE = 0.99


class RepeatedRowAdapter(RepeatedAdapter):
    view_path = "search.models.repeated:RepeatedRowSearchView"

    def __init__(self, fit: RepeatedFit) -> None:
        super().__init__(fit)
        self.design_matrix = self.x

    @classmethod
    def list_factories(
        cls, fit: RepeatedFit
    ) -> Mapping[str, Callable[[RepeatedFit], RepeatedAdapter]]:
        """The unit "group" is the subject, which can also be named."""
        names = fit.repeated_term.subjects.name, "group"
        return {"row": cls} | {name: SubjectAdapter for name in names if name.lower() != "row"}

    @cached_property
    def _conditional_rows(self) -> FloatArray:
        """[A y] less its regression on the subject's other inliers, over the conditional SD."""
        problem, evaluation, is_inlier = self.reference
        patterns = problem.find_patterns(is_inlier)
        rows, variances = prediction.condition_rows(problem, patterns, evaluation.parameters)
        return np.asarray(rows / np.sqrt(variances)[:, None])

    @cached_property
    def _distance_factors(self) -> FloatArray:
        """The rows that the reference omits also have the error of its covariance."""
        df, conditional_df = self.count_degrees_of_freedom(self.reference.is_inlier)
        return np.where(self.reference.is_inlier, 1.0, conditional_df / df)

    def _compute_conditional_residuals(self, evaluation: Evaluation) -> FloatArray:
        return np.asarray(self._conditional_rows @ np.append(-evaluation.coefficients, 1.0))

    def _evaluate_at_reference(self, inside: BoolArray) -> Evaluation | None:
        problem, evaluation, _ = self.reference
        return evaluate_deviance(problem, problem.find_patterns(inside), evaluation.parameters)

    def fit_subset(self, subset: IntArray, warm_start: FloatArray | None) -> Step[FloatArray]:
        inside = create_mask(subset, self.size)
        if (evaluation := self._evaluate_at_reference(inside)) is None:
            return Step(Status.SINGULAR)
        step = self.create_step(self.solve_rows(inside, warm_start), inside)
        distances = np.abs(self._compute_conditional_residuals(evaluation))
        leverage = np.sum((self._conditional_rows[:, :-1] @ evaluation.root) ** 2, axis=1)
        step.distances = self._distance_factors * distances
        scale = math.sqrt(np.nansum(distances[inside] ** 2) / max(len(subset) - self.rank, 1))
        step.deletion_residuals = step.distances / np.sqrt(1 + leverage) / scale
        return step

    def compute_robust_distances(
        self, central: BoolArray, candidate_count: int, rng: np.random.Generator
    ) -> FloatArray:
        self.configure_reference(candidate_count, rng)
        return np.abs(self._compute_conditional_residuals(self.reference.evaluation))

    def score_units(self, inside: BoolArray, warm_start: FloatArray | None) -> UnitScores | None:
        """Return normal scores, which allow for the error of the estimated covariance."""
        if isinstance(result := self.solve_rows(inside, None), Status):
            return None
        problem, _, evaluation = result
        # One wrong row must not make the other rows of its subject look wrong.
        predictors = prediction.select_consistent_rows(problem, evaluation, INLIER_LIMIT)
        errors, sd = prediction.compute_deletion_errors(
            problem, problem.find_patterns(predictors), evaluation, inside
        )
        df, conditional_df = self.count_degrees_of_freedom(inside)
        ratios = np.maximum(np.abs(errors / sd), 1e-8)
        shares = np.minimum(ratios**2 / df, _MAX_SQUARES_SHARE)
        # t² over its df, with the row deleted from the variance and the correlations.
        squares = np.where(inside, shares / (1 - shares), conditional_df * (ratios / df) ** 2)
        # Wallace's (1959) normal approximation of t.
        scores = np.sqrt(conditional_df * np.log1p(squares)) * (1 - 2 / (8 * conditional_df + 3))
        scores *= np.where(inside, np.sqrt(df / conditional_df), 1.0)
        expected = self.y - np.nan_to_num(errors)
        return build_continuous_scores(self.y, expected, scores / ratios / sd, self.resolution, 1.0)

    def compute_trimming_factors(self, sizes: IntArray) -> FloatArray:
        """Trimming shrinks only the part of a variance that the other rows do not predict."""
        share = np.mean(1 / prediction.compute_inflation(self.fit.problem, self.fit.evaluation))
        return np.asarray(1 - share * (1 - compute_trimmed_variance(sizes, self.size)[:, None]))

    def find_ambiguous_rows(self, flagged: BoolArray) -> IntArray:
        """Return the flagged rows whose subject has one other row left."""
        blocks = self.fit.problem.blocks
        return np.flatnonzero(flagged & (np.bincount(blocks, ~flagged)[blocks] == 1))

    def compute_residuals(
        self, subset: IntArray, warm_start: FloatArray | None
    ) -> FloatArray | None:
        """Return conditional residuals, in the SDs of the reference fit."""
        evaluation = self._evaluate_at_reference(create_mask(subset, self.size))
        return None if evaluation is None else self._compute_conditional_residuals(evaluation)

    def compute_leverage(
        self, subset: IntArray, warm_start: FloatArray | None
    ) -> FloatArray | None:
        leverage = self.compute_row_leverage(create_mask(subset, self.size), warm_start)
        return None if leverage is None else leverage[subset]
