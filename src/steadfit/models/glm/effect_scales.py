"""LS-means and their differences, transformed from the scale of a link."""

import numpy as np
import pandas as pd

from steadfit.prediction.response_limits import compute_mean_limits, compute_means
from steadfit.solvers.glm.family import Family
from steadfit.solvers.glm.links import Link


def get_ratio_name(family: Family, link: Link) -> str | None:
    """Return the name of an exponentiated difference, or None if that is not a ratio."""
    if link.name == "log":
        return family.log_link_ratio_name
    return "odds_ratio" if link.name == "logit" else None


@np.errstate(all="ignore")
def add_response_means(table: pd.DataFrame, family: Family, link: Link) -> pd.DataFrame:
    """Append the LS-means of `table`, and their limits, on the scale of the response."""
    eta, upper = table["estimate"].to_numpy(), table["upper"].to_numpy()
    low, high = compute_mean_limits(family, link, eta, upper - eta)
    means = compute_means(family, link, eta, table.index)
    return table.assign(mean=means, mean_lower=low, mean_upper=high)
