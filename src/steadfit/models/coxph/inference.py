"""The statistics, tests and coefficient limits of a Cox fit."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from steadfit.arrays import FloatArray
from steadfit.errors import SteadfitError
from steadfit.inference.hypotheses import parse_anova_type
from steadfit.inference.information_criteria import compute_information_criteria
from steadfit.inference.wald import compute_critical_value
from steadfit.models.coxph.outcome import describe_event
from steadfit.models.coxph.problem import CoxProblem
from steadfit.models.coxph.profile import CoxProfile
from steadfit.models.coxph.term_tests import compute_likelihood_ratio_tests
from steadfit.models.coxph.unbounded import UnboundedEstimates
from steadfit.models.effects import EffectsFit
from steadfit.solvers.cox import newton
from steadfit.solvers.cox.concordance import compute_concordance
from steadfit.solvers.cox.proportionality import TRANSFORMS
from steadfit.solvers.status import Status
from steadfit.validation import validate_choice


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CoxInference(EffectsFit):
    """The part of `CoxFit` that does not involve the baseline hazard."""

    problem: CoxProblem
    solution: newton.CoxSolution
    covariance_root: FloatArray  # In the solver's coordinates; a sandwich with `cluster`.

    @cached_property
    def _values_and_errors(self) -> tuple[FloatArray, FloatArray]:
        values, errors = super()._values_and_errors
        if isinstance(self.estimates, UnboundedEstimates):
            values[self._estimated_mask] = self.estimates.compute_limits(np.eye(self.design.rank))
        return values, errors

    @property
    def event(self) -> str:
        """The condition under which a row is an event, such as `status == 1`."""
        return describe_event(self.design.formula.response, self.sample)

    @property
    def events(self) -> int:
        """The number of events, frequencies included."""
        return int(self.sample.freq @ self.problem.event)

    @property
    def ties(self) -> str:
        """The method for tied event times."""
        return self.problem.options.ties

    @property
    def cluster(self) -> str | None:
        """The column of the cluster-robust covariance, or None for the model-based one."""
        robust = self.problem.options.robust
        return None if robust is None else robust.cluster

    def _reject_clusters(self, option: str) -> None:
        if self.cluster is not None:
            raise SteadfitError(
                f"{option} uses the partial likelihood, which assumes independent rows, so it is "
                f"invalid with cluster={self.cluster!r}. The default, Wald's method, is robust."
            )

    @property
    def df_model(self) -> int:
        """The number of coefficients that are not aliased."""
        return self.design.rank

    @property
    def llf(self) -> float:
        """The maximized partial log-likelihood."""
        return self.solution.llf

    @cached_property
    def llnull(self) -> float:
        """The partial log-likelihood with every coefficient at zero."""
        return newton.compute_null_llf(self.problem.sets, self.problem.ties)

    @property
    def _information_criteria(self) -> tuple[float, float]:
        """As in R and SAS, the sample size is the number of events."""
        return compute_information_criteria(self.llf, self.df_model, self.events)

    @property
    def lrt(self) -> float:
        """The likelihood-ratio statistic of all coefficients together. It ignores `cluster`."""
        return max(2 * (self.llf - self.llnull), 0.0)

    @property
    def wald(self) -> float:
        """Wald's statistic of all coefficients together; NaN if one is unbounded."""
        return self.problem.compute_wald_statistic(self.solution, self.covariance_root)

    @cached_property
    def score(self) -> float:
        """The score statistic of all coefficients together, which extends the log-rank test."""
        return self.problem.compute_score_statistic()

    @cached_property
    def concordance(self) -> float:
        """Harrell's C: the fraction of comparable pairs whose higher risk fails first."""
        return compute_concordance(self.problem.sets, self.solution.coefficients)

    def global_tests(self) -> pd.DataFrame:
        """Test the hypothesis that every coefficient is zero.

        Returns
        -------
        pandas.DataFrame
            `chisq`, `df` and `p` of the likelihood-ratio, Wald and score tests. With `cluster`,
            the last two are robust, and the first is omitted.
        """
        chisq = np.array([self.lrt, self.wald, self.score])
        p = special.chdtrc(self.df_model or math.nan, chisq)
        table = {"chisq": chisq, "df": self.df_model, "p": p}
        tests = pd.DataFrame(table, index=["Likelihood ratio", "Wald", "Score"])
        return tests if self.cluster is None else tests.iloc[1:]

    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Compute confidence limits for the coefficients.

        Parameters
        ----------
        alpha : float, default 0.05
            The limits have confidence level 1 - alpha.
        method : {"wald", "profile"}, default "wald"
            Wald limits, or profile-likelihood limits. An infinite estimate has a finite profile
            limit on one side.

        Returns
        -------
        pandas.DataFrame
            The `lower` and `upper` limit of each coefficient.

        Raises
        ------
        SteadfitError
            If `alpha` is not between 0 and 1, or `method` is unknown, or "profile" with `cluster`.
        """
        limits = super().conf_int(alpha)
        if validate_choice("method", method, ("wald", "profile")) == "profile":
            self._reject_clusters('method="profile"')
            critical_root = float(compute_critical_value(math.inf, alpha))
            profile = CoxProfile(self.problem, self.solution, critical_root)
            for column, row in enumerate(np.flatnonzero(self._estimated_mask)):
                limits.iloc[row] = profile.compute_limits(column, float(self._columns[0][row]))
        return limits

    @property
    def ratio_name(self) -> str:
        return "hazard_ratio"

    def hazard_ratios(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Exponentiate the coefficients and their confidence limits.

        Parameters
        ----------
        alpha : float, default 0.05
            The limits have confidence level 1 - alpha.
        method : {"wald", "profile"}, default "wald"
            The limits of `conf_int`.

        Returns
        -------
        pandas.DataFrame
            `hazard_ratio`, `lower`, `upper` and the Wald test's `p` for each coefficient.

        Raises
        ------
        SteadfitError
            If `alpha` is not between 0 and 1, or `method` is invalid.
        """
        table = self.coefficient_table(alpha)
        table[["lower", "upper"]] = self.conf_int(alpha, method=method)
        with np.errstate(over="ignore"):
            ratios = np.exp(table[["estimate", "lower", "upper"]])
        return ratios.rename(columns={"estimate": "hazard_ratio"}).assign(p=table["p"])

    def anova(self, type: int | str = 3, *, test: str | None = None) -> pd.DataFrame:
        """Test each term of the model.

        Parameters
        ----------
        type : int or str, default 3
            The hypothesis type, 1 to 4, as for `lm`.
        test : {"wald", "lr"}, optional
            Types III and IV default to Wald tests. Types I and II compare nested models, so they
            are likelihood-ratio tests. With `cluster`, every type is a robust Wald test.

        Returns
        -------
        pandas.DataFrame
            `df`, `chisq` and `p` for each term.

        Raises
        ------
        SteadfitError
            If `type` or `test` is unknown, or `test` is not available for `type` or `cluster`.
        """
        test_type = parse_anova_type(type)
        tests = ("wald", "lr") if test_type > 2 or self.cluster is not None else ("lr",)
        test = tests[0] if test is None else test
        if validate_choice(f"For type {test_type}, test", test, tests) == "wald":
            return super().anova(test_type)
        self._reject_clusters('test="lr"')
        return compute_likelihood_ratio_tests(self.problem, self.llf, test_type)

    def validate_transform(self, transform: str) -> str:
        transform = validate_choice("transform", transform, TRANSFORMS)
        if transform == "log" and not self.problem.time[self.problem.event].all():
            raise SteadfitError(
                'transform="log" is undefined for an event at time zero. Use transform="km".'
            )
        return transform

    def ph_test(self, transform: str = "km") -> pd.DataFrame:
        """Test proportional hazards, by the score test of R's `cox.zph`.

        With `cluster`, the variance of the score is cluster-robust.

        Parameters
        ----------
        transform : {"km", "rank", "identity", "log"}, default "km"
            The function of time. "km" is one minus the Kaplan-Meier curve.

        Returns
        -------
        pandas.DataFrame
            `chisq`, `df` and `p` for each term and for `GLOBAL`. The name of the column axis and
            `attrs` record the tie method and the transform.

        Raises
        ------
        SteadfitError
            If `transform` is unknown, or is "log" with an event at time zero.
        """
        transform, problem = self.validate_transform(transform), self.problem
        beta = self.solution.coefficients if self.solution.status == Status.CONVERGED else None
        columns = problem.compute_ph_tests(problem.sets, beta, transform, problem.data.count)
        table = pd.DataFrame(columns, index=list(problem.term_bases))
        table.attrs = {"ties": self.ties, "transform": transform}
        return table.rename_axis(columns=f"ties={self.ties}, transform={transform}")
