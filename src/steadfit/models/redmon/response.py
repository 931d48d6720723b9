"""The response of a step function, and the family that it implies."""

from typing import NamedTuple

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.design.expressions import Expression
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError
from steadfit.models.coxph.outcome import describe_event, read_outcome
from steadfit.models.glm.response import GLMResponse, read_response, read_two_numbers
from steadfit.solvers.step_families import STEP_FAMILIES, StepFamily
from steadfit.validation import validate_choice

# A rate that was saved with three or more digits, times its exposure, is this close to a count.
_COUNT_TOLERANCE = 0.005
_MAX_COUNT_ERROR = 0.05


class StepResponse(NamedTuple):
    family: StepFamily
    response: GLMResponse  # For survival, its values are the event indicators.
    time: FloatArray | None = None


def read_step_response(
    source: Expression, sample: Sample, family_name: str, has_offset: bool
) -> StepResponse:
    """Read `source` under the family `family_name`, which may be "auto"."""
    name = validate_choice("family", family_name, ["auto", *STEP_FAMILIES])
    is_survival, ones = source.function == "Surv", np.ones(sample.size)
    is_class = source.function == "cbind" or is_survival or sample.is_class(source)
    if name == "auto" and is_class:
        name = "cox" if is_survival else "binomial"
    if name in ("auto", "binomial") and not is_class:
        values = sample.evaluate_numeric(source)
        is_proportion = name == "binomial" and 0 <= values.min() <= values.max() <= 1
        if not is_proportion and (response := read_two_numbers(source, sample)) is not None:
            return StepResponse(STEP_FAMILIES["binomial"], response)
        if name == "auto":
            name = "poisson" if _is_rate(values, sample, has_offset) else "gaussian"
    family = STEP_FAMILIES[name]
    if family.is_survival:
        time, is_event = read_outcome(source, sample)
        event = describe_event(source, sample)
        return StepResponse(
            family, GLMResponse(is_event.astype(float), ones, sample.weights, event), time
        )
    if is_survival:
        raise SteadfitError(f'{source.text} needs family="cox", not "{name}".')
    return StepResponse(family, read_response(source, sample, family.distribution))


def _is_rate(values: FloatArray, sample: Sample, has_offset: bool) -> bool:
    """Whether `values` are counts with an offset, or small counts divided by their weights."""
    if not (has_offset or sample.is_weighted) or values.min() < 0:
        return False
    if (values == np.rint(values)).all():
        return has_offset
    counts = values * sample.weights
    tolerances = np.minimum(_COUNT_TOLERANCE * counts, _MAX_COUNT_ERROR)
    return bool(values.min() == 0 and (np.abs(counts - np.rint(counts)) <= tolerances).all())
