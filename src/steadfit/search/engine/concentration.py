"""The default robust ranking: concentration steps with the model's own fits."""

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.errors import SteadfitError
from steadfit.search.engine.model import SubsetModel, WarmStartT, select_full_rank_subset
from steadfit.search.engine.subsets import exclude_units
from steadfit.solvers.concentration import compute_half_size, concentrate_fit

_MAX_RANDOM_SUBSET_COUNT = 20  # Each costs several fits of the model.
_FINALIST_COUNT = 3
_MAX_CONCENTRATION_STEPS = 6


def compute_concentrated_distances(
    model: SubsetModel[WarmStartT],
    central: BoolArray,
    candidate_count: int,
    rng: np.random.Generator,
    initial_distances: FloatArray | None = None,
) -> FloatArray:
    """Return the distances from the best fit to half of the `central` units.

    Concentration begins at `initial_distances`, or else at the fits of random subsets.
    """
    half_size = compute_half_size(int(central.sum()), model.rank)

    def compute_objective(distances: FloatArray) -> float:
        return compute_trimmed_sum_of_squares(distances[central], half_size)

    if initial_distances is None:
        rankings = _rank_by_random_subsets(model, central, half_size, candidate_count, rng)
        rankings = sorted(rankings, key=compute_objective)[:_FINALIST_COUNT]
    else:
        rankings = [initial_distances]
    if not rankings:
        raise SteadfitError(
            "No subset of the rows could be fitted, so the search cannot start. "
            "Simplify the model, or list rows that are known to be valid in start=."
        )
    finalists = [
        concentrate_distances(model, distances, central, half_size, _MAX_CONCENTRATION_STEPS)
        for distances in rankings
    ]
    return min(finalists, key=compute_objective)


def concentrate_distances(
    model: SubsetModel[WarmStartT],
    distances: FloatArray,
    central: BoolArray,
    subset_size: int,
    max_iterations: int,
    *,
    use_warm_starts: bool = True,
) -> FloatArray:
    """Refit the `subset_size` closest `central` units until the subset repeats."""

    def select_rows(state: tuple[FloatArray, WarmStartT | None]) -> IntArray:
        return select_full_rank_subset(model, exclude_units(state[0], central), subset_size)

    def refit(
        subset: IntArray, state: tuple[FloatArray, WarmStartT | None]
    ) -> tuple[FloatArray, WarmStartT | None] | None:
        step = model.fit_subset(subset, state[1] if use_warm_starts else None)
        if step.distances is None:
            return None
        return np.fmin(step.distances, np.inf), step.warm_start

    initial_state: tuple[FloatArray, WarmStartT | None] = (distances, None)
    return concentrate_fit(initial_state, select_rows, refit, max_iterations)[0]


def compute_trimmed_sum_of_squares(distances: FloatArray, count: int) -> float:
    """Return the sum of squares of the `count` smallest distances."""
    return float(np.square(np.partition(distances, count - 1)[:count]).sum())


def _rank_by_random_subsets(
    model: SubsetModel[WarmStartT],
    central: BoolArray,
    half_size: int,
    candidate_count: int,
    rng: np.random.Generator,
) -> list[FloatArray]:
    """Return the distances from the fits of all `central` units and of small random subsets."""
    central_step = model.fit_subset(np.flatnonzero(central), None)
    steps, subset_size = [central_step], min(2 * model.rank + 1, half_size)
    for _ in range(min(candidate_count, _MAX_RANDOM_SUBSET_COUNT)):
        keys = exclude_units(rng.random(model.size), central)
        subset = select_full_rank_subset(model, keys, subset_size)
        steps.append(model.fit_subset(subset, central_step.warm_start))
    return [np.fmin(step.distances, np.inf) for step in steps if step.distances is not None]
