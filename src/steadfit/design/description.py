"""Descriptions of a design: levels, knots, empty cells and aliased columns."""

from math import prod

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray
from steadfit.design.bases import BSplineBasis, NaturalCubicBasis, TruncatedPowerBasis
from steadfit.design.codings import CODINGS_WITHOUT_REFERENCE
from steadfit.design.levels import ClassVariable
from steadfit.design.matrix import Design
from steadfit.errors import format_list
from steadfit.notes import Note

MAX_LISTED_CELL_COUNT = 8


def _count_level_observations(design: Design, variable: ClassVariable) -> FloatArray:
    effect = next(effect for effect in design.layout.effects if variable in effect.classes)
    counts = design.cell_counts[effect.columns[:: effect.columns_per_cell]]
    return np.bincount(effect.get_cell_levels([variable])[:, 0], counts).astype(float)


def _get_reference_index(variable: ClassVariable) -> int | None:
    return None if variable.coding in CODINGS_WITHOUT_REFERENCE else variable.reference


def build_level_table(design: Design) -> pd.DataFrame:
    """Build a table with one row for each level of each class variable."""
    records = [
        (
            variable.name,
            variable.levels[k],
            int(count),
            variable.coding,
            k == _get_reference_index(variable),
        )
        for variable in design.layout.classes
        for k, count in enumerate(_count_level_observations(design, variable))
    ]
    table = pd.DataFrame(records, columns=["variable", "level", "n", "coding", "reference"])
    return table.set_index(["variable", "level"])


def build_level_summary(design: Design) -> pd.DataFrame:
    """Build a table with one row for each class variable."""
    records = {
        variable.name: (
            len(variable.levels),
            variable.coding,
            ""
            if _get_reference_index(variable) is None
            else str(variable.levels[variable.reference]),
            format_list(variable.levels, 12),
        )
        for variable in design.layout.classes
    }
    return pd.DataFrame.from_dict(records, "index", columns=["levels", "coding", "ref", "values"])


def describe_knots(design: Design) -> list[str]:
    """Return one message for each spline, listing its interior knots."""
    messages = {}
    for covariate in (item for effect in design.layout.effects for item in effect.covariates):
        basis, name = covariate.basis, covariate.factor.text
        if isinstance(basis, BSplineBasis | NaturalCubicBasis | TruncatedPowerBasis):
            exterior_count = basis.degree + 1 if isinstance(basis, BSplineBasis) else 0
            if knot_labels := [
                f"{knot:.6g}"
                for knot in basis.knots[exterior_count : len(basis.knots) - exterior_count]
            ]:
                messages[name] = f"{name} has knots at {format_list(knot_labels, 20)}."
    return list(messages.values())


def describe_empty_cells(design: Design) -> list[str]:
    """Return one message for each crossed term with empty cells. Nested terms are skipped."""
    layout, messages = design.layout, []
    for effect in layout.terms:
        if not effect.classes or any(map(layout.find_parents, effect.classes)):
            continue
        occupied = np.flatnonzero(design.cell_counts[effect.columns[:: effect.columns_per_cell]])
        if count := prod(len(variable.levels) for variable in effect.classes) - len(occupied):
            names = [
                f"({name})" for name in effect.list_empty_cells(occupied, MAX_LISTED_CELL_COUNT)
            ]
            names += [f"{count - MAX_LISTED_CELL_COUNT:,} more"] * (count > MAX_LISTED_CELL_COUNT)
            messages.append(
                f"{effect.name} has no rows in {format_list(names, MAX_LISTED_CELL_COUNT + 1)}."
            )
    return messages


def build_aliasing_notes(design: Design) -> tuple[Note, ...]:
    """Return a note on the aliased columns, except those inherent in the `glm` coding."""
    unexpected = np.flatnonzero(design.aliased & ~design.layout.overspecified)
    if not len(unexpected):
        return ()
    names = format_list(design.names[k] for k in unexpected)
    constant = "zero" if design.strata is None else "constant within each baseline"
    return (
        Note(
            "aliased_columns",
            f"Aliased, and so not estimated: {names}. In the usable rows "
            f"{'it' if len(unexpected) == 1 else 'each'} is {constant}, or a combination of "
            "earlier columns.",
        ),
    )
