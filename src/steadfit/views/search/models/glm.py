"""The notes and statistics of a generalized linear model's search."""

from dataclasses import replace

from steadfit.models.glm import GLMFit
from steadfit.notes import Note
from steadfit.solvers.glm.family import CountFamily
from steadfit.views.search.statistics import COMMON_STATISTICS
from steadfit.views.search.view import SearchView

_MIN_EXPECTED_COUNT = 5
_PLOTS = COMMON_STATISTICS.plots
BINARY_RESPONSE = Note(
    "binary_response",
    "A binary response cannot show most outliers: one wrong 0 or 1 looks like any other unlikely "
    "outcome. A row is flagged only if the other rows make its outcome all but impossible, or if a "
    "covariate is remote and contradicts them.",
    is_blind_safe=True,
)


class GLMSearchView(SearchView):
    fit: GLMFit
    clean_fit: GLMFit

    statistic_catalog = replace(
        COMMON_STATISTICS,
        labels={
            **COMMON_STATISTICS.labels,
            "dispersion": "Dispersion",
            "null_deviance": "Null deviance",
            "theta": "Theta",
        },
        plots={
            **_PLOTS,
            "scale": replace(_PLOTS["scale"], columns=("dispersion",)),
            "deviance": replace(_PLOTS["deviance"], columns=("deviance", "null_deviance")),
        },
        overview_columns=("dispersion", *COMMON_STATISTICS.overview_columns),
        hidden_columns=("scale",),  # It equals the dispersion, or is fixed.
    )

    def list_model_notes(self) -> list[Note]:
        if self.fit.response.is_binary:
            return [BINARY_RESPONSE]
        search, clean_fit, family = self.search, self.clean_fit, self.fit.options.family
        if not isinstance(family, CountFamily) or search.clean_step.statistics is None:
            return []
        notes = []
        if overdispersion := clean_fit.describe_overdispersion():
            suffix = " This remains without the outliers." if search.unit_flags.any() else ""
            notes.append(Note("overdispersion", f"{overdispersion}{suffix}"))
        if overdispersion or (clean_fit.options.fixed_dispersion != 1 and clean_fit.dispersion > 1):
            text = "The adaptive rule allows for overdispersion, so it is not blamed on any rows."
            notes.append(Note("overdispersion_allowed", text))
        counts = clean_fit.response.weights * family.compute_boundary_distance(clean_fit.fitted)
        small_row_count = clean_fit.sample.freq @ (counts < _MIN_EXPECTED_COUNT)
        if clean_fit.response.is_integer and 2 * small_row_count > clean_fit.nobs:
            text = (
                f"Most expected counts are below {_MIN_EXPECTED_COUNT}, so the search cannot see a "
                "count that is too small, even a false zero. The envelopes are a rough guide here."
            )
            notes.append(Note("small_counts", text))
        return notes
