"""A fit with a linear predictor: tests by term, LS-means, and estimable functions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import BoolArray, FloatArray
from steadfit.design import description
from steadfit.design.matrix import Design, to_dense_array
from steadfit.errors import SteadfitError
from steadfit.inference.hypotheses import build_hypothesis, parse_anova_type
from steadfit.inference.linear_functions import parse_linear_functions, remove_redundant_rows
from steadfit.inference.lsmeans import LSMeanWeights, build_lsmean_weights
from steadfit.inference.multiplicity import adjust_differences, apply_alternative, select_method
from steadfit.inference.pairwise import build_differences, build_slice_hypotheses, list_pairs
from steadfit.inference.submodels import create_reduction_function, find_comparison
from steadfit.models.coefficients import CoefficientFit
from steadfit.models.comparison_tables import add_ratio_columns, build_pair_index, label_comparisons
from steadfit.solvers.least_squares import solve_least_squares
from steadfit.solvers.linalg.block_matrix import MatrixProduct
from steadfit.solvers.linalg.storage import is_sparse
from steadfit.validation import validate_choice

CovariateValues = Mapping[str, float] | None
SliceTerms = str | Sequence[str] | None

# Far above the rounding error of a projection, and far below a generic vector's residual.
_SPAN_TOLERANCE = 1e-6


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EffectsFit(CoefficientFit):
    """A fit with a linear predictor built from formula terms."""

    design: Design

    @property
    def names(self) -> Sequence[str]:
        return self.design.names

    @property
    def _estimated_mask(self) -> BoolArray:
        return ~self.design.aliased

    @property
    def _aliased_fill_values(self) -> FloatArray:
        return np.where(self.design.layout.overspecified, 0.0, np.nan)

    @property
    def aliased(self) -> list[str]:
        """The columns that are linear combinations of earlier columns."""
        return [
            name for name, kept in zip(self.names, self._estimated_mask, strict=True) if not kept
        ]

    def can_fit_effects(self, effects: FloatArray) -> bool:
        """Whether `effects` lie in the span of the design and of its strata's constants."""
        design = self.design
        if design.strata is None:
            weights = self.sample.total_weights
            residuals = solve_least_squares(
                design.matrix, design.factor.invert(), effects, weights
            )[1]
        else:
            columns = pd.DataFrame(np.column_stack([design.x, effects]))
            centered = (columns - columns.groupby(design.strata).transform("mean")).to_numpy()
            basis = np.linalg.qr(centered[:, :-1])[0]
            residuals = centered[:, -1] - basis @ (basis.T @ centered[:, -1])
        return bool(np.abs(residuals).max() <= _SPAN_TOLERANCE * np.abs(effects).max())

    def design_matrix(self) -> pd.DataFrame:
        """Build the design matrix.

        Returns
        -------
        pandas.DataFrame
            The coded columns of the usable rows, including aliased columns.
        """
        values = to_dense_array(MatrixProduct(self.design.singular, self.design.layout.coding))
        return pd.DataFrame(values, self.sample.labels, list(self.names), copy=False)

    def class_levels(self) -> pd.DataFrame:
        """List the levels of the class variables.

        Returns
        -------
        pandas.DataFrame
            One row for each level of each class variable, in order, with its count and role.
        """
        return description.build_level_table(self.design)

    @property
    def _test_columns(self) -> list[str]:
        return ["df", "chisq", "p"] if math.isinf(self.estimates.df) else ["df", "den_df", "F", "p"]

    def _test_hypotheses(self, hypotheses_by_term: Mapping[Any, FloatArray]) -> pd.DataFrame:
        rows = [
            self.estimates.test_hypothesis(hypothesis) for hypothesis in hypotheses_by_term.values()
        ]
        return self._build_test_table(rows, hypotheses_by_term)

    def _build_test_table(self, rows: list[dict[str, float]], terms: Iterable[Any]) -> pd.DataFrame:
        return pd.DataFrame(rows, pd.Index(list(terms), name="term"), self._test_columns)

    def _test_terms(self, hypothesis_type: int, weighted_design: Design) -> pd.DataFrame:
        """Make the Wald test of each term. `weighted_design` has the weights of the information."""
        estimates, layout, rows = self.estimates, self.design.layout, []
        # Types I and II adjust a term for others, in the metric of the information.
        design = weighted_design if hypothesis_type < 3 else self.design
        compute_reduction = None
        if is_sparse(estimates.root):
            compute_reduction = create_reduction_function(weighted_design, estimates.values)
        for effect in layout.terms:
            # These hypothesis matrices would need a dense row for each absorbed column.
            if compute_reduction and (hypothesis_type < 3 or effect is layout.absorbed):
                comparison = find_comparison(layout.effects, effect, hypothesis_type)
                assert comparison is not None, "no effect contains the absorbed one"
                total, rank = compute_reduction(comparison)
                if estimates.is_separated and layout.absorbed not in comparison.reduced:
                    total = math.nan  # The hypothesis involves the infinite levels.
                test = estimates.test_sum_of_squares(total, rank, estimates.df)
            else:
                test = estimates.test_hypothesis(build_hypothesis(design, effect, hypothesis_type))
            rows.append(test)
        return self._build_test_table(rows, (effect.name for effect in layout.terms))

    def anova(self, type: int | str = 3) -> pd.DataFrame:
        """Test each term with SAS's estimable functions.

        Parameters
        ----------
        type : int or str, default 3
            The hypothesis type: 1 to 4, or "I" to "IV".

        Returns
        -------
        pandas.DataFrame
            One row per term, with its degrees of freedom, test statistic and p-value.

        Raises
        ------
        SteadfitError
            If `type` is not one of the four types.
        """
        return self._test_terms(parse_anova_type(type), self.design)

    def estimate(
        self, functions: Any, *, alternative: str = "two-sided", alpha: float = 0.05
    ) -> pd.DataFrame:
        """Estimate linear functions of the coefficients.

        Parameters
        ----------
        functions : str, sequence, dict, pandas.Series or pandas.DataFrame
            A function is a coefficient name, a weight for every coefficient, a dict from
            coefficient to weight, or a dict from a class term to the weights of its LS-means. A
            list or a frame specifies several functions.
        alternative : {"two-sided", "less", "greater"}, default "two-sided"
            The sign of the function under the alternative. A one-sided test has one finite limit.
        alpha : float, default 0.05
            The confidence level of the limits is `1 - alpha`.

        Returns
        -------
        pandas.DataFrame
            One row per function, with its estimate, standard error, test and limits.

        Raises
        ------
        SteadfitError
            If a function is malformed, names an unknown coefficient or level, or is not estimable.
        """
        labels, rows = parse_linear_functions(self.design, functions)
        table = apply_alternative(self.estimates.build_table(rows, alpha), alternative, alpha)
        return self._build_estimate_frame(table, labels)

    def contrast(self, functions: Any) -> pd.Series:
        """Test the joint hypothesis that linear functions are all zero.

        Parameters
        ----------
        functions : str, sequence, dict, pandas.Series or pandas.DataFrame
            The functions, in any form that `estimate` accepts.

        Returns
        -------
        pandas.Series
            The degrees of freedom, test statistic and p-value.

        Raises
        ------
        SteadfitError
            If a function is invalid or not estimable, or if all weights are zero.
        """
        rows = remove_redundant_rows(self.design, parse_linear_functions(self.design, functions)[1])
        if not len(rows):
            raise SteadfitError("Every weight of the contrast is zero, so it tests nothing.")
        return self._test_hypotheses({"contrast": rows}).iloc[0]

    def _estimate_singular_functions(self, rows: FloatArray, alpha: float) -> dict[str, FloatArray]:
        """Estimate functions of the singular coefficients; NaN where not estimable."""
        estimable = self.design.null_space.is_estimable(rows)
        estimable_table = self.estimates.build_table(
            rows[estimable] @ self.design.matrix.small, alpha
        )
        table = {name: np.full(len(rows), np.nan) for name in estimable_table}
        for name, values in estimable_table.items():
            table[name][estimable] = values
        return table

    @property
    def ratio_name(self) -> str | None:
        """The name of an exponentiated difference, or None if that is not a ratio."""
        return None

    @property
    def _margin_weights(self) -> FloatArray:
        """Each row's count in the observed margins. Precision weights are not counts."""
        return self.sample.freq

    def _build_lsmean_weights(
        self, term: str, at: CovariateValues, by: SliceTerms, weights: str
    ) -> LSMeanWeights:
        is_equal = validate_choice("weights", weights, ("equal", "proportional")) == "equal"
        margin_weights = None if is_equal else self._margin_weights
        return build_lsmean_weights(self.design, term, at, by, margin_weights)

    def _add_response_means(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add columns on the scale of the response to LS-means, if the model has a link."""
        return table

    def lsmeans(
        self,
        term: str,
        *,
        by: SliceTerms = None,
        weights: str = "equal",
        at: CovariateValues = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Compute the least-squares means of a class term, on the scale of the linear predictor.

        Parameters
        ----------
        term : str
            A class variable, or an interaction such as `"a:b"`.
        by : str or list of str, optional
            Class variables within whose levels to compute the means.
        weights : {"equal", "proportional"}, default "equal"
            Average over the other class variables equally, or by their observed margins.
        at : dict, optional
            Covariate values by name. Other covariates are set to their means, and an offset to 0.
        alpha : float, default 0.05
            The confidence level of the limits is `1 - alpha`.

        Returns
        -------
        pandas.DataFrame
            The estimate, standard error and limits for each level; NaN where not estimable. A GLM
            adds `mean`, `mean_lower` and `mean_upper`, on the scale of the response.

        Raises
        ------
        SteadfitError
            If `term` or `by` is not a class term, an option is invalid, or the model has no
            LS-means.
        """
        if not self.declaration.has_means:
            raise SteadfitError("This model has no intercept, so it has no LS-means. Use pairwise.")
        means = self._build_lsmean_weights(term, at, by, weights)
        table = self._estimate_singular_functions(means.rows, alpha)
        del table["t"], table["p"]
        return self._add_response_means(self._build_estimate_frame(table, means.index))

    def pairwise(
        self,
        term: str,
        *,
        control: Any = None,
        by: SliceTerms = None,
        adjust: str | None = None,
        alternative: str = "two-sided",
        weights: str = "equal",
        at: CovariateValues = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Compare the LS-means of a class term: all pairs, or each level with a control.

        Parameters
        ----------
        term : str
            A class variable, or an interaction such as `"a:b"`.
        control : level, optional
            The level to subtract from each other level. For an interaction, a tuple of levels.
        by : str or list of str, optional
            Class variables within whose levels to compare. Each level is adjusted separately.
        adjust : {"dunnett", "tukey", "bonferroni", "none"}, optional
            The multiplicity adjustment of p-values and limits. The default is "dunnett" with a
            control. Otherwise it is "tukey" (Tukey-Kramer), or "bonferroni" for one-sided tests.
        alternative : {"two-sided", "less", "greater"}, default "two-sided"
            The sign of the difference under the alternative. A one-sided test has one finite limit.
        weights : {"equal", "proportional"}, default "equal"
            Average over the other class variables equally, or by their observed margins.
        at : dict, optional
            Covariate values by name. Other covariates are set to their means.
        alpha : float, default 0.05
            The confidence level of the limits is `1 - alpha`.

        Returns
        -------
        pandas.DataFrame
            One row per pair: the index level `level` minus the index level `minus`. The name of the
            column axis and `attrs` record that direction and the adjustment. Logit, log and Cox
            models add the odds, rate or hazard ratio, with `ratio_lower` and `ratio_upper`.

        Raises
        ------
        SteadfitError
            If `term`, `control`, `by` or an option is invalid, or there are too many pairs for one
            table.
        """
        method = select_method(adjust, alternative, alpha, has_control=control is not None)
        means = self._build_lsmean_weights(term, at, by, weights)
        pairs = list_pairs(means, term, control)
        rows = build_differences(means, pairs)
        table = adjust_differences(
            self._estimate_singular_functions(rows, alpha),
            pairs,
            method,
            lambda indices: rows[indices] @ self.design.matrix.small @ self.estimates.root,
        )
        frame = self._build_estimate_frame(table, build_pair_index(means, pairs))
        return label_comparisons(add_ratio_columns(frame, self.ratio_name), method)

    def slice_tests(
        self, term: str, *, by: SliceTerms, weights: str = "equal", at: CovariateValues = None
    ) -> pd.DataFrame:
        """Test that the LS-means of a term are equal, within each level of other variables.

        Parameters
        ----------
        term : str
            A class variable, or an interaction such as `"a:b"`.
        by : str or list of str
            The class variables whose levels are the slices, as in SAS's `SLICE=`.
        weights : {"equal", "proportional"}, default "equal"
            Average over the other class variables equally, or by their observed margins.
        at : dict, optional
            Covariate values by name. Other covariates are set to their means.

        Returns
        -------
        pandas.DataFrame
            One unadjusted Wald test per slice, of the differences that are estimable in it.

        Raises
        ------
        SteadfitError
            If `term` or `by` is not a class term, or an option is invalid.
        """
        means = self._build_lsmean_weights(term, at, by, weights)
        if not means.slice_variable_count:
            raise SteadfitError("by must name a class variable. For a test overall, use anova().")
        tests = self._test_hypotheses(dict(enumerate(build_slice_hypotheses(self.design, means))))
        return tests.set_axis(means.slice_index.unique())

    def tables(self) -> dict[str, pd.DataFrame]:
        levels = {"class_levels": self.class_levels()} if self.design.layout.classes else {}
        return super().tables() | levels

    def build_export_dict(self) -> dict[str, Any]:
        return super().build_export_dict() | {"aliased": self.aliased}
