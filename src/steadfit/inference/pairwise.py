"""The pairs of means that a table compares, and the joint hypothesis of each slice."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.matrix import Design
from steadfit.errors import SteadfitError, format_list
from steadfit.inference.linear_functions import remove_redundant_rows
from steadfit.inference.lsmeans import LSMeanWeights, format_level

MAX_PAIRWISE_ENTRIES = 50_000_000  # 400 MB of weights.


@dataclass(frozen=True, eq=False)
class Pairs:
    """Each difference is mean `first` minus mean `second`. A family is adjusted as one."""

    first: IntArray
    second: IntArray
    family: IntArray


def list_pairs(means: LSMeanWeights, term: str, control: Any) -> Pairs:
    """Within each slice, list all pairs, or each level with `control` unless that is None."""
    slices = pd.factorize(means.slice_index)[0]
    sizes = np.bincount(slices)
    pair_count = int(np.sum(sizes * (sizes - 1) // 2 if control is None else sizes - 1))
    if pair_count * means.rows.shape[1] > MAX_PAIRWISE_ENTRIES:
        raise SteadfitError(
            f"{term} has {pair_count:,} pairs of levels, which is too many for one table. "
            "Pass the required differences to estimate()."
        )
    if control is None:
        first, second = np.nonzero(np.triu(slices[:, None] == slices, 1))
        return Pairs(first, second, slices[first])
    is_control = _match_control(means.level_index, term, control)
    # A slice without the control gets -1, which `build_differences` makes non-estimable.
    controls = np.full(len(sizes), -1)
    controls[slices[is_control]] = np.flatnonzero(is_control)
    first = np.flatnonzero(~is_control)
    return Pairs(first, controls[slices[first]], slices[first])


def build_differences(means: LSMeanWeights, pairs: Pairs) -> FloatArray:
    """Return the weights of each difference, or NaN if its slice lacks the control."""
    rows = means.rows[pairs.first] - means.rows[pairs.second]
    rows[pairs.second < 0] = np.nan
    return rows


def _match_control(levels: pd.Index, term: str, control: Any) -> Any:
    """Return the mask of `levels` that equal `control`, compared as text so that "2" matches 2."""
    texts = np.array([format_level(level) for level in levels])
    is_control = texts == format_level(control)
    if not is_control.any():
        raise SteadfitError(
            f"control is {control!r}, which is not a level of {term}. Its levels are "
            f"{format_list(map(repr, dict.fromkeys(texts.tolist())))}."
        )
    return is_control


def build_slice_hypotheses(design: Design, means: LSMeanWeights) -> list[FloatArray]:
    """For each slice, return independent rows that span its estimable differences."""
    slices, hypotheses = pd.factorize(means.slice_index)[0], []
    for code in range(slices.max() + 1):
        remaining, differences = means.rows[slices == code], [means.rows[:0]]
        # Estimability of a difference is an equivalence relation. As in SAS, each class of it is
        # compared with its last level.
        while len(remaining) > 1:
            rows = remaining[:-1] - remaining[-1]
            is_estimable = design.null_space.is_estimable(rows)
            differences.append(rows[is_estimable])
            remaining = remaining[:-1][~is_estimable]
        coded = np.concatenate(differences) @ design.matrix.small
        hypotheses.append(remove_redundant_rows(design, coded) if len(coded) else coded)
    return hypotheses
