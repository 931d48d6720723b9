"""The index, ratio columns and labels of a table of differences."""

import numpy as np
import pandas as pd

from steadfit.inference.lsmeans import LSMeanWeights
from steadfit.inference.multiplicity import ComparisonMethod
from steadfit.inference.pairwise import Pairs
from steadfit.rendering.formatting import format_label

_PAIR_NAMES = ("level", "minus")


def build_pair_index(means: LSMeanWeights, pairs: Pairs) -> pd.MultiIndex:
    """Return the levels of the `by` variables, then the two compared levels."""
    levels = means.level_index
    if levels.nlevels > 1:
        levels = levels.map(format_label)
    slices = [means.index.get_level_values(k) for k in range(means.slice_variable_count)]
    names = [f"{item.name}_" if item.name in _PAIR_NAMES else item.name for item in slices]
    # A slice without the control, marked -1, is still labelled with it.
    second = np.where(pairs.second < 0, pairs.second.max(initial=0), pairs.second)
    return pd.MultiIndex.from_arrays(
        [*(item[pairs.first] for item in slices), levels[pairs.first], levels[second]],
        names=[*names, *_PAIR_NAMES],
    )


def add_ratio_columns(frame: pd.DataFrame, ratio_name: str | None) -> pd.DataFrame:
    """Append the exponentials of the estimate and its limits, unless `ratio_name` is None."""
    if ratio_name is None:
        return frame
    sources = {ratio_name: "estimate", "ratio_lower": "lower", "ratio_upper": "upper"}
    with np.errstate(over="ignore"):
        return frame.assign(**{name: np.exp(frame[source]) for name, source in sources.items()})


def label_comparisons(frame: pd.DataFrame, method: ComparisonMethod) -> pd.DataFrame:
    """Record the direction and the method in `attrs` and in the name of the column axis."""
    frame.attrs = {"adjust": method.adjust, "direction": "first minus second"}
    label = f"first minus second, adjust={method.adjust}"
    if method.alternative != "two-sided":
        frame.attrs["alternative"] = method.alternative
        label += f", alternative={method.alternative}"
    return frame.rename_axis(columns=label)
