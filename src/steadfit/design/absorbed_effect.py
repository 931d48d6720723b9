"""The choice of the effect that is eliminated as a diagonal block, and a design's size limits."""

from collections.abc import Sequence

from steadfit.design.effect import Effect, check_column_count
from steadfit.errors import SteadfitError
from steadfit.solvers.linalg.storage import MAX_COLUMN_COUNT, MAX_ELEMENT_COUNT

# Measured: with fewer cells a dense fit takes a few hundredths of a second, and needs no numba.
MIN_ABSORBED_CELL_COUNT = 300
# With fewer cells per other column, the covariance root is too full for sparse storage to pay.
MIN_CELLS_PER_OTHER_COLUMN = 2


def select_absorbed_effect(effects: Sequence[Effect], row_count: int) -> Effect | None:
    """Return the largest effect that has indicator columns and is contained in no other."""
    width = effects[-1].stop
    candidates = [
        effect
        for effect in effects
        # A cell for each row is an identifier, which leaves nothing to estimate.
        if MIN_ABSORBED_CELL_COUNT <= len(effect.cells) < row_count
        and effect.is_indicator_coded
        and not any(other.contains(effect) for other in effects)
    ]
    if not candidates:
        return None
    largest = max(candidates, key=lambda effect: len(effect.cells))
    is_dominant = len(largest.cells) >= MIN_CELLS_PER_OTHER_COLUMN * (width - len(largest.cells))
    return largest if is_dominant or width > MAX_COLUMN_COUNT else None


def check_design_size(effects: Sequence[Effect], absorbed: Effect | None) -> None:
    """Raise an error that names the first effect with which the design exceeds a limit."""
    width = 0
    for effect in effects:
        if effect is absorbed:
            continue
        for variable in effect.classes:
            if len(variable.levels) > MAX_COLUMN_COUNT:
                raise SteadfitError(
                    f"{variable.name} has {len(variable.levels):,} levels, and the limit of a "
                    f"design is {MAX_COLUMN_COUNT:,} columns. If it identifies rows, remove it. If "
                    "it identifies groups, make it a random effect of lme; lm and glm also fit one "
                    "such term, if it has reference or glm coding and is in no interaction."
                )
        width += effect.stop - effect.start
        check_column_count(effect.name, width)
        if absorbed is not None and width * len(absorbed.cells) > MAX_ELEMENT_COUNT:
            raise SteadfitError(
                f"With {effect.name} the design has {width:,} columns besides the "
                f"{len(absorbed.cells):,} of {absorbed.name}, and the limit of their product is "
                f"{MAX_ELEMENT_COUNT:,}. Merge levels or drop the term."
            )
