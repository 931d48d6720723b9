"""The entry points through which a result reaches its views."""

from pkgutil import resolve_name

from steadfit.results import Result, Viewable
from steadfit.views.base import View

__all__ = ["View", "create_blind_view", "create_view"]


def create_view(result: Viewable) -> View:
    """Return an instance of the class at `result.view_path`. A View is returned as is."""
    if isinstance(result, View):
        return result
    view: View = resolve_name(f"steadfit.views.{result.view_path}")(result)
    return view


def create_blind_view(result: Result, column: str) -> Result:
    """Return the view of `result` that hides the treatment in `column`."""
    from steadfit.views.blinding import dispatch  # It imports the search, which is slow to load.

    return dispatch.create_blind_view(result, column)
