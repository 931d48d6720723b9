"""The declaration of `cgam`."""

from steadfit.declarations import values
from steadfit.declarations.base import Flag, ModelDeclaration
from steadfit.declarations.shared_flags import (
    CLASS_FLAGS,
    EFFECT_FLAGS,
    FREQ,
    SHAPE_FAMILY_FLAGS,
    WEIGHTS,
)


def _parse_penalties(text: str) -> object:
    penalties = [values.parse_number_or_keyword(part) for part in text.split(",")]
    return penalties if len(penalties) > 1 else penalties[0]


DECLARATION = ModelDeclaration(
    name="cgam",
    title="Shape-constrained additive model",
    view_path="fits.cgam:AdditiveFitView",
    adapter_path="shape.cgam:AdditiveAdapter",
    statistics={
        "family": "Family",
        "link": "Link",
        "edf": "Effective df",
        "df_resid": "Residual df",
        "deviance": "Deviance",
        "scale": "Dispersion used",
        "llf": "Log-likelihood",
        "aic": "AIC",
        "bic": "BIC",
    },
    help="additive model with increasing, decreasing, convex or concave terms",
    example='"log(ozone) ~ s.incr(temp) + s.decr.conv(wind) + s(solar)"',
    options=(
        *SHAPE_FAMILY_FLAGS,
        Flag(
            "pen",
            "VALUE",
            "the penalty: auto (default), a number, or one for each smooth term, as in 1,10",
            _parse_penalties,
        ),
        WEIGHTS,
        FREQ,
        *CLASS_FLAGS,
    ),
    extras=EFFECT_FLAGS,
)
