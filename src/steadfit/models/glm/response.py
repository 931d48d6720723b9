"""Parsing and validation of the response of a GLM formula."""

from dataclasses import dataclass, replace

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.design.expressions import Expression
from steadfit.design.sample import Sample
from steadfit.errors import SteadfitError, format_list
from steadfit.solvers.glm.family import Family


@dataclass(frozen=True, eq=False)
class GLMResponse:
    values: FloatArray  # For the binomial, proportions.
    trials: FloatArray  # Ones, except for binomial counts.
    weights: FloatArray  # Precision weight times trials.
    event: str | None = None  # The event whose probability a binomial model describes.
    is_binary: bool = False  # Whether each row is a single Bernoulli trial.
    is_integer: bool = True  # False for fractional counts, which have no likelihood.

    def has_binary_counts(self, family: Family) -> bool:
        """Whether the response is a count of `family` that is always 0 or 1."""
        if family.is_proportion or not family.is_discrete:
            return self.is_binary
        return self.is_integer and bool(np.rint(self.values * self.trials).max() <= 1)

    def select_rows(self, rows: IntArray) -> "GLMResponse":
        return replace(
            self, values=self.values[rows], trials=self.trials[rows], weights=self.weights[rows]
        )


def read_binomial_counts(source: Expression, sample: Sample) -> tuple[FloatArray, FloatArray]:
    """Return the event and non-event counts of `cbind(events, others)`."""
    if len(source.arguments) != 2 or source.parse_options():
        raise SteadfitError(
            f"{source.text}: cbind() takes the events and the other outcomes, as in "
            "cbind(dead, total - dead)."
        )
    events, nonevents = (sample.evaluate_numeric(part) for part in source.arguments)
    for part, values in zip(source.arguments, (events, nonevents), strict=True):
        _validate_values(part, sample, values, values < 0, "A count must not be negative.")
    return events, nonevents


def read_response(source: Expression, sample: Sample, family: Family) -> GLMResponse:
    if family.is_proportion:
        return _read_binomial_response(source, sample, family)
    if source.function == "cbind":
        raise SteadfitError(f'{source.text} needs family="binomial", not "{family.name}".')
    values = _read_valid_values(source, sample, family)
    if family.is_discrete and not _is_integer_valued(values):
        # A rate times its weight, the exposure, may be an integer count.
        is_integer = _is_integer_valued(values * sample.weights)
        return GLMResponse(values, sample.weights, sample.weights, is_integer=is_integer)
    return GLMResponse(values, np.ones(sample.size), sample.weights)


def _read_valid_values(source: Expression, sample: Sample, family: Family) -> FloatArray:
    values = sample.evaluate_numeric(source)
    requirement = family.describe_valid_responses(source.text, values)
    _validate_values(source, sample, values, family.find_invalid_responses(values), requirement)
    return values


def _read_binomial_response(source: Expression, sample: Sample, family: Family) -> GLMResponse:
    ones = np.ones(sample.size)
    if source.function == "cbind":
        events, nonevents = read_binomial_counts(source, sample)
        trials = events + nonevents
        is_integer = _is_integer_valued(events) and _is_integer_valued(nonevents)
        event, binary = source.arguments[0].text, is_integer and bool((trials == 1).all())
        return GLMResponse(
            events / trials, trials, trials * sample.weights, event, binary, is_integer
        )
    if (
        source.column
        and sample.is_class(source)
        and sample.columns[source.column].kind != "boolean"
    ):
        codes, levels = sample.encode_classes(source)
        if len(levels) != 2:
            raise SteadfitError(
                f"A binomial response has two values, but {source.text} has {len(levels):,}: "
                f"{format_list(map(repr, levels))}. Name the event, as in "
                f"{source.text} == {levels[-1]!r}."
            )
        event = f"{source.text} == {levels[1]!r}"
        return GLMResponse(codes.astype(float), ones, sample.weights, event, is_binary=True)
    values = _read_valid_values(source, sample, family)
    if _is_integer_valued(values):
        event = source.text if sample.is_class(source) else f"{source.text} == 1"
        return GLMResponse(values, ones, sample.weights, event, is_binary=True)
    trials = sample.weights
    is_integer = _is_integer_valued(trials) and _is_integer_valued(values * trials)
    return GLMResponse(values, trials, trials, source.text, is_integer=is_integer)


def _is_integer_valued(values: FloatArray) -> bool:
    rounding_errors = np.abs(values - np.rint(values))
    return not rounding_errors.any() or bool((rounding_errors <= 1e-7 * values).all())


def _validate_values(
    source: Expression, sample: Sample, values: FloatArray, is_invalid: BoolArray, requirement: str
) -> None:
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise SteadfitError(
            f"{source.text} is {values[row]:g} in row {sample.labels[row]} "
            f"({np.count_nonzero(is_invalid):,} invalid in total). {requirement}"
        )


def read_two_numbers(source: Expression, sample: Sample) -> GLMResponse | None:
    """Return the binary response whose event is the larger of exactly two numbers, or None."""
    values = sample.evaluate_numeric(source)
    is_event = values == (high := values.max())
    if not (is_event != (values == values.min())).all():
        return None
    event = f"{source.text} == {high:.15g}"
    return GLMResponse(is_event.astype(float), np.ones(sample.size), sample.weights, event, True)
