"""The declaration of `coxph`."""

from steadfit.declarations import values
from steadfit.declarations.base import Flag, ModelDeclaration
from steadfit.declarations.shared_flags import (
    ANOVA,
    CLASS_FLAGS,
    CLUSTER,
    CLUSTER_UNIT,
    FREQ,
    INTERVAL,
    OFFSET,
    PAIRWISE_FLAGS,
    PREDICT,
    PROFILE_LIMITS,
    WEIGHTS,
)

DECLARATION = ModelDeclaration(
    name="coxph",
    title="Cox proportional hazards model",
    view_path="fits.coxph:CoxFitView",
    adapter_path="coxph.rows:CoxRowAdapter",
    statistics={
        "event": "Event",
        "events": "Events",
        "ties": "Ties",
        "llf": "Partial log-likelihood",
        "aic": "AIC",
        "bic": "BIC",
        "concordance": "Concordance",
    },
    has_means=False,
    help="Cox proportional-hazards model",
    example='"Surv(time, status) ~ age + arm"',
    options=(
        Flag("ties", "RULE", "efron (default), breslow or discrete"),
        Flag(
            "strata",
            "COLUMN",
            "a baseline hazard for each level",
            combine_values=values.unwrap_singleton,
        ),
        OFFSET,
        WEIGHTS,
        FREQ,
        CLUSTER,
        *CLASS_FLAGS,
    ),
    extras=(
        ANOVA,
        *PAIRWISE_FLAGS,
        Flag(
            "ph-test",
            "",
            "test that the hazards are proportional",
            handler="diagnostics:compute_ph_test",
        ),
        Flag(
            "survival",
            "TIMES",
            "survival at these times: of the mean row, or the rows of --predict",
            values.parse_numbers,
            values.concatenate_lists,
            handler="prediction:compute_survival",
        ),
        Flag(
            "median-survival",
            "",
            "median survival with limits: of the mean row, or the rows of --predict",
            handler="prediction:compute_median_survival",
        ),
        PROFILE_LIMITS,
        PREDICT,
        INTERVAL,
    ),
    search_options=(CLUSTER_UNIT,),
)
