"""The declaration of `redmon`."""

from steadfit.declarations import values
from steadfit.declarations.base import Flag, ModelDeclaration
from steadfit.declarations.shared_flags import FREQ, OFFSET, PREDICT, WEIGHTS

DECLARATION = ModelDeclaration(
    name="redmon",
    title="Reduced monotonic regression",
    view_path="fits.redmon:StepFitView",
    adapter_path="redmon.adapter:MonotoneAdapter",
    statistics={"sigma": "Residual SD", "rsquared": "R-squared"},
    arm_effects_remedy='Add C({column}) to adjust, or make it the predictor with method="best".',
    takes_seed=True,
    help="reduced monotonic regression: a few steps in one predictor",
    example='"risk ~ dose" --method up',
    options=(
        Flag("family", "NAME", "auto (default), gaussian, binomial, poisson, gamma or cox"),
        Flag("adjust", "TERMS", 'covariates, such as "age + sex"', combine_values=list),
        OFFSET,
        Flag(
            "method",
            "DIRECTION",
            "up, down or best (default); once, or once for each formula",
            combine_values=list,
            is_per_formula=True,
        ),
        Flag("alpha", "P", "the probability of any step under no trend", float),
        Flag("sls", "P", "the significance level to stay, in place of --alpha", float),
        Flag("min-size", "SIZE", "the minimum size of a level: a count, or a share below 1", float),
        Flag("max-levels", "N", "the maximum number of levels", int),
        Flag(
            "missing-level", "", "keep the rows without the predictor as a level", option="missing"
        ),
        Flag(
            "order",
            "a,b,c",
            "the classes of the predictor, from lowest to highest",
            values.split_commas,
        ),
        Flag(
            "ref",
            "LEVEL",
            "the reference level of the ratios: a number, first (default) or last",
            values.parse_number_or_keyword,
        ),
        Flag("null", "KIND", "permutation (default) or normal"),
        WEIGHTS,
        FREQ,
    ),
    extras=(
        PREDICT,
        Flag(
            "survival",
            "TIMES",
            "the Kaplan-Meier estimate of each level at these times",
            values.parse_numbers,
            values.concatenate_lists,
            handler="prediction:compute_level_survival",
        ),
        Flag(
            "bootstrap",
            "N",
            "reselect the steps in N resamples",
            int,
            handler="bootstrap:run_bootstrap",
        ),
    ),
)
