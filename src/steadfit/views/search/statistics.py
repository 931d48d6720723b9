"""The labels and plots of the columns of `Search.steps`. A model's view extends the common ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field

SMOOTH_CHANGE_GUIDE = (
    "It changes smoothly while the entering rows agree with the model; a kink marks rows that do "
    "not."
)


@dataclass(frozen=True)
class StatisticPlot:
    """A plot with one panel for each of `columns` that the search has."""

    columns: tuple[str, ...]
    title: str
    guide: str


@dataclass(frozen=True, kw_only=True)
class StatisticCatalog:
    """A column that is in no plot and is not hidden appears in the plot "fit_statistics"."""

    labels: Mapping[str, str]  # The axis label of each column. The default is its name.
    plots: Mapping[str, StatisticPlot]  # By the `kind` option of `plot`.
    overview_columns: tuple[str, ...]  # Candidates for the overview's last panels, by priority.
    hidden_columns: tuple[str, ...] = ()
    # The columns that are drawn on a p-value axis, each with the subject of its test.
    p_value_columns: Mapping[str, str] = field(default_factory=dict)


COMMON_STATISTICS = StatisticCatalog(
    labels={
        "scale": "Residual variance",
        "cook": "Cook's distance",
        "modified_cook": "Modified Cook's distance",
        "deviance": "Residual deviance",
        "llf": "Log-likelihood",
        "aic": "AIC",
        "bic": "BIC",
    },
    plots={
        "scale": StatisticPlot(
            ("scale",),
            "Scale",
            "The unexplained variation rises gently as rows join in order of fit. A sharp rise at "
            "the end comes from rows that do not belong.",
        ),
        "cook": StatisticPlot(
            ("cook", "modified_cook"),
            "Influence of each step",
            "How far the coefficients move at each step. A peak is an influential row joining.",
        ),
        "deviance": StatisticPlot(("deviance",), "Deviance", SMOOTH_CHANGE_GUIDE),
        "aic": StatisticPlot(("aic",), "AIC", SMOOTH_CHANGE_GUIDE),
        "llf": StatisticPlot(("llf",), "Log-likelihood", SMOOTH_CHANGE_GUIDE),
    },
    overview_columns=("scale", "cook", "llf"),
)
