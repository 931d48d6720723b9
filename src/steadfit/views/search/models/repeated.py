"""The notes of the searches of repeated measures, by row and by subject."""

from steadfit.views.search.models.lme import GroupReasonSearchView, MixedRowSearchView


class RepeatedRowSearchView(MixedRowSearchView):
    def describe_scores(self) -> str:
        return (
            "Each expected value is predicted from the subject's other rows, by the fit without "
            "the outliers. Residuals are normal scores, given the variance of that prediction."
        )


class SubjectSearchView(GroupReasonSearchView):
    def describe_scores(self) -> str:
        return (
            "Observed and expected are means over the subject's visits. The residual is a t "
            "statistic for the subject's level or scatter, whichever is more extreme."
        )
