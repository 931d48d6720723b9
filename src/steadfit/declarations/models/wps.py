"""The declaration of `wps`."""

from steadfit.declarations import values
from steadfit.declarations.base import Flag, ModelDeclaration
from steadfit.declarations.shared_flags import (
    CLASS_FLAGS,
    FREQ,
    INTERVAL,
    PAIRWISE_FLAGS,
    PREDICT,
    SHAPE_FAMILY_FLAGS,
    WEIGHTS,
)

# These replace the declared statistics unless the fit is by least squares.
GLM_STATISTICS = {
    "family": "Family",
    "link": "Link",
    "edf": "Effective df",
    "df_resid": "Residual df",
    "deviance": "Deviance",
    "sse_linear": "Deviance without the surface",
    "scale": "Dispersion used",
    "aic": "AIC",
    "pen": "Penalty",
}

DECLARATION = ModelDeclaration(
    name="wps",
    title="Warped-plane spline",
    view_path="fits.wps:WarpedPlaneFitView",
    adapter_path="wps:SurfaceAdapter",
    statistics={
        "edf": "Effective df",
        "df_resid": "Residual df",
        "sigma": "Residual SD",
        "sse": "SSE",
        "sse_linear": "SSE without the surface",
        "gcv": "GCV",
        "pen": "Penalty",
    },
    has_means=False,
    help="warped-plane spline: a surface monotone in two predictors",
    example='"loss ~ dd(hard, tens)"',
    options=(
        *SHAPE_FAMILY_FLAGS,
        Flag(
            "pen",
            "VALUE",
            "the penalty: a number, auto (default) or gcv",
            values.parse_number_or_keyword,
        ),
        Flag("penalty", "KIND", "slopes (default) or differences"),
        Flag("cpar", "VALUE", "the cost of a degree of freedom in the variance", float),
        WEIGHTS,
        FREQ,
        *CLASS_FLAGS,
    ),
    extras=(*PAIRWISE_FLAGS, PREDICT, INTERVAL),
)
