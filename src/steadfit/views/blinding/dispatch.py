"""The entry point of `Result.blinded`."""

from steadfit.errors import SteadfitError
from steadfit.models.base import Fit
from steadfit.results import Result
from steadfit.search.group_comparison import GroupComparison
from steadfit.search.result import Search
from steadfit.views.blinding.fit_view import create_fit_view
from steadfit.views.blinding.group_view import create_group_view
from steadfit.views.blinding.search_view import create_search_view


def create_blind_view(result: Result, column: str) -> Result:
    """Return the view of `result` that hides the treatment in `column`."""
    if isinstance(result, Fit):
        return create_fit_view(result, column)
    if isinstance(result, Search):
        return create_search_view(result, column)
    if isinstance(result, GroupComparison):
        return create_group_view(result, column)
    raise SteadfitError(f"{result.title}: this result has no further blind view.")
