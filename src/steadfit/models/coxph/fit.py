"""The result of a Cox model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.declarations.models.coxph import DECLARATION
from steadfit.design.description import build_aliasing_notes
from steadfit.design.matrix import Design, PredictionDesign
from steadfit.errors import SteadfitError, format_list
from steadfit.inference.sandwich import RobustEstimates
from steadfit.inference.wald import Estimates
from steadfit.models.coxph.inference import CoxInference
from steadfit.models.coxph.problem import CoxOptions, CoxProblem
from steadfit.models.coxph.unbounded import UnboundedEstimates, UnboundedRobustEstimates
from steadfit.models.robust import SINGULAR_SANDWICH, build_robust_export
from steadfit.notes import Note
from steadfit.prediction.cox import CoxPredictor
from steadfit.prediction.survival import StratumBaseline, Subjects
from steadfit.solvers.cox import newton
from steadfit.solvers.cox.baseline import BaselineHazard, compute_deviance_residuals
from steadfit.solvers.cox.risk_sets import compute_tie_bound
from steadfit.solvers.status import Status


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CoxFit(CoxInference):
    """The result of `coxph`. Fitted values are log hazards, relative to the stratum's mean row."""

    declaration = DECLARATION

    @cached_property
    def baseline(self) -> BaselineHazard:
        problem = self.problem
        return BaselineHazard(problem.data, problem.sets, self.solution.coefficients, problem.ties)

    @property
    def resid(self) -> pd.Series:
        """Martingale residuals: each row's observed minus expected number of events."""
        return self.sample.to_series(self.problem.event - self.baseline.expected_events, "residual")

    @property
    def resid_deviance(self) -> pd.Series:
        """Deviance residuals. A negative value indicates longer survival than expected."""
        return self.sample.to_series(self.compute_scaled_residuals(), "deviance_residual")

    @property
    def resid_schoenfeld(self) -> pd.DataFrame:
        """Schoenfeld residuals: each event's covariates minus their mean over its risk set."""
        rows, _, residuals = self.baseline.compute_schoenfeld_residuals()
        order = np.argsort(rows)
        values = residuals[order] @ self.problem.from_coded
        return pd.DataFrame(values, self.sample.labels[rows[order]], self.design.kept_names)

    @property
    def is_gaussian(self) -> bool:
        return False

    def compute_scaled_residuals(self) -> FloatArray:
        return compute_deviance_residuals(self.problem.event, self.baseline.expected_events)

    def build_predictor(self, needs_limits: bool = True) -> CoxPredictor:
        """Return what `predict` needs, and with `needs_limits` also the baseline hazards."""
        problem = self.problem
        null_space = self.design.null_space if self.design.aliased.any() else None
        return CoxPredictor(
            self.design.encoder,
            Estimates(problem.to_coded @ self.solution.coefficients, problem.to_coded @ self._root),
            problem.options.offset,
            problem.strata.group_index,
            problem.coded_means,
            null_space,
            None if null_space is None else problem.compute_null_coordinates(null_space),
            self._stratum_baselines if needs_limits else (),
        )

    @cached_property
    def _stratum_baselines(self) -> tuple[StratumBaseline, ...]:
        data, baselines = self.problem.data, []
        for stratum, mean in enumerate(self.problem.means):
            times = self.baseline.get_event_times(stratum)
            log_scale, totals = self.baseline.accumulate_increments(stratum, self._root)
            last_time = data.time[data.stratum_starts[stratum]]
            baselines.append(
                StratumBaseline(
                    times,
                    compute_tie_bound(times, data.typical_gap),
                    float(2 * last_time - compute_tie_bound(last_time, data.typical_gap)),
                    log_scale - float(mean @ self.solution.coefficients),
                    totals[0],
                    totals[1],
                    totals[2:] - np.outer(mean @ self._root, totals[0]),
                )
            )
        return tuple(baselines)

    @property
    def _root(self) -> FloatArray:
        """A square root of the solver's covariance; NaN unless the fit converged."""
        return self.covariance_root * (1.0 if self.solution.status == Status.CONVERGED else np.nan)

    def predict(
        self,
        new: Any = None,
        *,
        scale: str = "link",
        interval: str | None = None,
        alpha: float = 0.05,
    ) -> pd.Series | pd.DataFrame:
        """Predict the log hazard or the hazard, relative to the stratum's mean row.

        For survival probabilities, use `survival`.

        Parameters
        ----------
        new : DataFrame or mapping, optional
            The rows to predict. The default is the fitted rows.
        scale : {"link", "risk"}, default "link"
            Predict the log relative hazard or the relative hazard.
        interval : {"confidence"}, optional
            Add confidence limits.
        alpha : float, default 0.05
            The limits have confidence level 1 - alpha.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            The predictions; with `interval`, the columns `fit`, `lower` and `upper`.

        Raises
        ------
        SteadfitError
            If an option is invalid, or `new` lacks a required column or has an unknown stratum.
        """
        rows = PredictionDesign(self.sample, self.design.matrix) if new is None else new
        predictor = self.build_predictor(needs_limits=False)
        return predictor.predict(rows, interval=interval, alpha=alpha, scale=scale)

    def survival(self, new: Any = None, *, times: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate survival curves with confidence limits.

        Parameters
        ----------
        new : DataFrame or mapping, optional
            The subjects. The default is the mean row of each stratum.
        times : array_like, optional
            Non-negative evaluation times. The default is every event time.
        alpha : float, default 0.05
            The limits have confidence level 1 - alpha.

        Returns
        -------
        pandas.DataFrame
            `survival`, `se`, `lower`, `upper` and `cumulative_hazard`, indexed by row and time.
            Values are NaN after a stratum's last follow-up time.

        Raises
        ------
        SteadfitError
            If `times` or `alpha` is invalid, `new` lacks a required column or has an unknown
            stratum, or the result would exceed 20 million rows.
        """
        subjects = self._select_curve_subjects(new)
        return self.build_predictor().curves.build_survival_table(subjects, times, alpha)

    def median_survival(self, new: Any = None, *, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate median survival times, with Brookmeyer and Crowley's confidence limits.

        Parameters
        ----------
        new : DataFrame or mapping, optional
            The subjects. The default is the mean row of each stratum.
        alpha : float, default 0.05
            The limits have confidence level 1 - alpha.

        Returns
        -------
        pandas.DataFrame
            `median`, `lower` and `upper`: the first times at which the curve of `survival` and its
            limits are at most 0.5. A value is NaN if that is not reached during follow-up.

        Raises
        ------
        SteadfitError
            If `alpha` is invalid, or `new` lacks a required column or has an unknown stratum.
        """
        subjects = self._select_curve_subjects(new)
        return self.build_predictor().curves.build_median_table(subjects, alpha)

    def _select_curve_subjects(self, new: Any) -> Subjects:
        """Return the rows of `new`, or else the mean row of each stratum."""
        if new is not None:
            return self.build_predictor().locate_subjects(new)[1]
        strata, weights = self.problem.strata, self.sample.total_weights
        indices = np.arange(len(strata.cells))
        totals = np.bincount(strata.codes, weights * self.problem.offset).astype(float)
        offset = totals / np.bincount(strata.codes, weights)
        x = np.zeros_like(self.problem.means)
        return Subjects(strata.build_index(), indices, x, indices, offset)

    def refit(self, rows: IntArray) -> "CoxFit":
        return fit_design(self.design.select_rows(rows), self.problem.options)

    def compute_row_columns(self) -> dict[str, FloatArray]:
        return super().compute_row_columns() | {
            "deviance_residual": self.compute_scaled_residuals()
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        ph_table = self.ph_test().assign(ties=self.ties, transform="km")
        return super().tables() | {
            "hazard_ratios": self.hazard_ratios(self.limit_alpha),
            "proportionality": ph_table.rename_axis(index="term", columns=None),
        }

    def build_export_dict(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in ("llnull", "lrt", "wald", "score")}
        ph_table = self.ph_test()
        values["hazard_ratios"] = self.hazard_ratios()["hazard_ratio"].to_dict()
        values["ph_test"] = ph_table.attrs | {"p": ph_table["p"].to_dict()}
        robust = build_robust_export(self.problem.options.robust, self.estimates)
        return super().build_export_dict() | values | robust


def fit_design(design: Design, options: CoxOptions) -> CoxFit:
    problem = CoxProblem.from_design(design, options)
    design, data = problem.design, problem.data
    solution = newton.solve_cox(problem.sets, problem.ties)
    if solution.status > Status.UNBOUNDED:
        raise SteadfitError(
            "The Cox model did not converge. Check the covariates, weights and offset for "
            "extreme values, or remove a term."
        )
    beta, covariance_root = (
        solution.coefficients,
        problem.compute_covariance_root(problem.sets, solution),
    )
    estimates, notes = _build_estimates(problem, solution, covariance_root)
    return CoxFit(
        formula=design.formula.text,
        sample=design.sample,
        design=design,
        observed=problem.time,
        fitted=data.restore_input_order(
            beta @ data.x - (problem.means @ beta)[data.stratum] + data.offset
        ),
        estimates=estimates,
        problem=problem,
        solution=solution,
        covariance_root=covariance_root,
        notes=(*build_aliasing_notes(design), *notes),
    )


def _build_estimates(
    problem: CoxProblem, solution: newton.CoxSolution, covariance_root: FloatArray
) -> tuple[Estimates, list[Note]]:
    """Return the estimates in the design's coding, and the notes on their validity."""
    to_coded, unbounded = problem.to_coded, problem.find_unbounded_coefficients(solution)
    values, root = to_coded @ solution.coefficients, to_coded @ covariance_root
    fields: dict[str, Any] = {}
    if problem.clusters is not None:
        cluster_count = int(problem.clusters.max()) + 1
        fields |= {"model_root": to_coded @ solution.root, "cluster_count": cluster_count}
    if not unbounded.any():
        if problem.clusters is None:
            return Estimates(values, root), []
        estimates = RobustEstimates(values, root, **fields)
        return estimates, [SINGULAR_SANDWICH] if len(values) and estimates.is_singular else []
    names = format_list(np.array(problem.design.kept_names)[unbounded])
    remedy = (
        'Use anova(test="lr") and conf_int(method="profile"), or merge' if not fields else "Merge"
    )
    note = Note(
        "unbounded_coefficient",
        f"Unbounded coefficient: {names}. Every event has the extreme value of its risk set, so "
        "the partial likelihood is monotone. The estimate is infinite, and its Wald test is NaN. "
        f"{remedy} levels that have no events.",
    )
    estimates_class = UnboundedRobustEstimates if fields else UnboundedEstimates
    direction = np.where(unbounded, to_coded @ solution.step, 0.0)
    return estimates_class(values, root, untestable=unbounded, direction=direction, **fields), [
        note
    ]
