"""The caveats of a search that apply to every model."""

import numpy as np

from steadfit.arrays import IntArray
from steadfit.errors import format_list
from steadfit.models.base import Fit
from steadfit.notes import Note
from steadfit.search.detection.signal_rule import MIN_MONITORED_STEP_COUNT
from steadfit.search.result import Search
from steadfit.solvers.status import Status
from steadfit.views.search.findings import format_labels

_EXTREME_RESIDUAL = 7.0  # In robust SDs: an unflagged unit beyond this is still named.
_MAX_EXTREME_COUNT = 5
_MAX_PLAUSIBLE_OUTLIER_FRACTION = 0.25
_FAILURE_DESCRIPTIONS = {
    Status.UNBOUNDED: "an estimate was infinite, as under separation",
    Status.SINGULAR: "the subset did not determine every parameter",
    Status.ITERATION_LIMIT: "the fit did not converge",
    Status.FAILED: "the fit failed",
}


def list_diagnostic_notes(search: Search[Fit], remedy: str) -> list[Note]:
    """Describe non-Gaussian errors, with the advice `remedy`, and suspect covariates."""
    diagnostics, errors, notes = search.diagnostics, search.error_model, []
    table = search.row_diagnostics
    magnitudes = table["residual"][table["reason"] == ""].abs()
    if len(extremes := magnitudes[magnitudes > _EXTREME_RESIDUAL][:_MAX_EXTREME_COUNT]):
        qualifier = " other" if search.unit_flags.any() else ""
        text = (
            f"Still check the most extreme{qualifier} {search.unit}{'s' * (len(extremes) > 1)}: "
            f"{format_labels(extremes.index.tolist())}, up to {extremes.max():.0f} robust SDs from "
            "the fit. A heavy tail could produce that, but so could an error."
        )
        notes.append(Note("extreme_units", text))
    if not errors.is_gaussian:
        consequence = (
            "The verdict allows for this."
            if search.rule == "adaptive"
            else 'rule="normal" flags valid rows in such data; the default rule does not.'
        )
        notes.append(Note("non_gaussian_errors", f"{errors.description} {consequence} {remedy}"))
    for name, unit_mask in diagnostics.faulty_covariates.items():
        count = len(search.units.list_labels(np.flatnonzero(unit_mask)))
        subject = "One flagged row has" if count == 1 else f"{count:,} flagged rows have"
        text = (
            f"{subject} a value of {name} far from all others, and a response that contradicts it. "
            f"Check {name} there: if it is right, its effect does not extend so far."
        )
        notes.append(Note("covariate_errors", text))
    if remote := diagnostics.unflagged_remote_units:
        labels = search.units.list_labels(np.flatnonzero(np.any(list(remote.values()), axis=0)))
        text = (
            f"Some values of {format_list(list(remote))} are far from all others, but their rows "
            "are not flagged, because the response does not contradict them. A weak effect cannot "
            f"reveal a wrong value, so check row{'s' * (len(labels) > 1)} {format_labels(labels)}."
        )
        notes.append(Note("remote_covariates", text))
    if names := diagnostics.find_nonlinear_covariates():
        text = (
            f"The rows in the tail of {format_list(names)} disagree with the other rows' fit, but "
            "gradually, so they are not flagged. The likelier cause is a nonlinear effect: try "
            f"spline({names[0]}) or a transformation."
        )
        notes.append(Note("nonlinear_effect", text))
    return notes


def list_verdict_notes(search: Search[Fit]) -> list[Note]:
    """Describe alternative verdicts, and the outliers that the search could not have found."""
    unit, first_size, notes = search.unit, search.first_monitored_size, []

    def format_units(units: IntArray) -> str:
        return format_labels(search.units.list_labels(units))

    for flags in search.alternative_flags:
        text = (
            f"The data allow two readings. From a start that also trusts the {unit}s with remote "
            f"predictors, the outliers are: {format_units(np.flatnonzero(flags)) or 'none'}."
        )
        notes.append(Note("alternative_verdict", text))
    if search.second_population is not None:
        members = np.flatnonzero(search.second_population)
        text = (
            f"The data may hold two populations. At m = {search.size - len(members):,} a search "
            f"from one of them crosses its 99.999% envelope, and the other {len(members):,} "
            f"{unit}s then mask themselves. They are too many to be outliers: look for a missing "
            f"class variable. They are: {format_units(members)}."
        )
        notes.append(Note("second_population", text))
    if search.size - first_size < MIN_MONITORED_STEP_COUNT and not search.unit_flags.any():
        text = (
            f"The verdict needs {MIN_MONITORED_STEP_COUNT} steps from m = {first_size:,} on, and "
            f"there are only {search.size:,} {unit}s. So no outlier could be found, however gross."
        )
        notes.append(Note("too_few_units", text, is_blind_safe=True))
    elif (start_size := int(search.path.sizes[0])) > first_size + 2:
        text = (
            f"The search began with {start_size:,} of the {search.size:,} {unit}s, so it could not "
            f"unmask more than {search.size - start_size:,} outliers."
        )
        notes.append(Note("large_start", text, is_blind_safe=True))
    if (fraction := search.unit_flags.mean()) > _MAX_PLAUSIBLE_OUTLIER_FRACTION:
        text = (
            f"With {fraction:.0%} of the {unit}s flagged, the model is in doubt rather than the "
            f"{unit}s. Look for a missing term, a mixture of groups, or a response that needs "
            "transforming."
        )
        notes.append(Note("model_in_doubt", text, is_blind_safe=True))
    if len(rows := search.diagnostics.find_unit_leverage_rows()):
        text = (
            "These rows cannot be tested, because each alone determines a coefficient, as the "
            f"only row of a level does: {format_units(rows)}."
        )
        notes.append(Note("lone_rows", text))
    return notes


def list_step_notes(search: Search[Fit]) -> list[Note]:
    """Describe the steps whose fit failed, and a stride above 1."""
    path, notes = search.path, []
    for status, description in _FAILURE_DESCRIPTIONS.items():
        if len(sizes := path.sizes[path.status == status]):
            text = (
                f"At {len(sizes):,} of {len(path.sizes):,} steps, the last at m = {sizes[-1]:,}, "
                f"{description}. They are marked in the table of steps, and were passed over."
            )
            notes.append(Note("failed_steps", text))
    if search.stride > 1:
        text = (
            f"The search took up to {search.stride:,} {search.unit}s a step where nothing was "
            "happening. Set stride to 1 for every step."
        )
        notes.append(Note("long_steps", text, is_blind_safe=True))
    return notes
