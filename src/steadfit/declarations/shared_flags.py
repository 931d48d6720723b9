"""The flags that several models declare."""

from steadfit.declarations import values
from steadfit.declarations.base import Flag

WEIGHTS = Flag("weights", "COLUMN", "precision weights")
FREQ = Flag("freq", "COLUMN", "frequency weights")
OFFSET = Flag("offset", "TERM", "a column, or a call such as log(years), whose coefficient is 1")
COV_TYPE = Flag("cov-type", "TYPE", "robust standard errors: HC0, HC1, HC2 or HC3")
CLUSTER = Flag("cluster", "COLUMN", "standard errors that allow for correlation within its groups")
SHAPE_FAMILY_FLAGS = (
    Flag("family", "NAME", "auto (default: binomial if two-valued, else gaussian), or as in glm"),
    Flag(
        "link", "NAME", "as in glm; a shape applies on this scale", values.parse_number_or_keyword
    ),
    Flag("dispersion", "VALUE", "a number, pearson or deviance", values.parse_number_or_keyword),
    Flag("theta", "VALUE", "a known theta of negbin", values.parse_number_or_keyword),
    OFFSET,
)
CLUSTER_UNIT = Flag("unit", "UNIT", "row, or group to enter the whole groups of --cluster")
CLASS_FLAGS = (
    Flag(
        "coding",
        "[VAR=]CODING",
        "reference (default), glm, effect, ordinal, polynomial, or orth and one of effect, "
        "ref, ordinal and poly",
        combine_values=values.parse_variable_options,
    ),
    Flag(
        "ref",
        "[VAR=]LEVEL",
        "the reference level; or first or last",
        combine_values=values.parse_variable_options,
    ),
    Flag(
        "order",
        "[VAR=]ORDER",
        "internal (default), formatted, data or freq; or VAR=a,b,c",
        combine_values=values.parse_level_orders,
    ),
    Flag(
        "descending",
        "VAR|all",
        "reverse the order of the levels",
        combine_values=values.parse_variable_selection,
    ),
    Flag(
        "missing-level",
        "VAR|all",
        "keep missing values as a level",
        combine_values=values.parse_variable_selection,
        option="missing",
    ),
)

PREDICT = Flag(
    "predict", "FILE", "predict the rows of this file", handler="prediction:compute_predictions"
)
INTERVAL = Flag(
    "interval", "KIND", "confidence or prediction limits, with --predict", requires=("predict",)
)
PROFILE_LIMITS = Flag(
    "profile-limits",
    "",
    "profile-likelihood confidence limits of the coefficients",
    handler="diagnostics:compute_profile_limits",
)
ANOVA = Flag(
    "anova",
    "TYPE",
    "tests by term, of Type 1, 2, 3 or 4",
    combine_values=list,
    handler="effects:compute_anova",
)
LSMEANS = Flag(
    "lsmeans",
    "TERM",
    "the LS-means of a class variable or of a:b",
    combine_values=list,
    handler="effects:compute_lsmeans",
)
PAIRWISE_FLAGS = (
    Flag(
        "pairwise",
        "TERM",
        "all differences between the levels of a term, or those from --control",
        combine_values=list,
        handler="effects:compute_pairwise",
    ),
    Flag(
        "contrast",
        "FUNCTION",
        'as in "arm=-1,0,1" or "arm[high] - arm[placebo]"; join several by ; for a joint test',
        combine_values=list,
        handler="contrasts:compute_contrasts",
    ),
    Flag(
        "control",
        "[TERM=]LEVEL",
        "compare each other level with this one",
        combine_values=values.parse_variable_options,
        requires=("pairwise", "risks"),
    ),
    Flag(
        "adjust",
        "METHOD",
        "tukey (default), dunnett (default with --control), bonferroni or none",
        requires=("pairwise", "risks"),
    ),
    Flag(
        "alternative",
        "SIDE",
        "two-sided (default), less or greater",
        requires=("pairwise", "contrast", "risks"),
    ),
    Flag(
        "slice",
        "VAR",
        "give means, differences and tests within each level of this class variable",
        combine_values=list,
        requires=("lsmeans", "pairwise"),
    ),
    Flag(
        "margins",
        "WEIGHTS",
        "average over other class variables with equal (default) or proportional weights",
        requires=("lsmeans", "pairwise"),
    ),
    Flag(
        "at",
        "x=1,...",
        "covariate values to use instead of the means",
        values.parse_named_numbers,
        values.merge_dicts,
        requires=("lsmeans", "pairwise"),
    ),
)
EFFECT_FLAGS = (ANOVA, LSMEANS, *PAIRWISE_FLAGS, PREDICT, INTERVAL)
RISK_FLAGS = (
    Flag(
        "risks",
        "TERM",
        "a binomial model's standardized risks, with their differences and ratios",
        combine_values=list,
        handler="effects:compute_risks",
    ),
    Flag(
        "measure",
        "KIND",
        "difference, ratio or odds-ratio (default: the first two)",
        combine_values=list,
        requires=("risks",),
    ),
    Flag("variance", "KIND", "ye, unconditional or conditional", requires=("risks",)),
)
