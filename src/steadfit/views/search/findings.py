"""The sentences of a search's verdict and conclusion."""

from enum import Enum

import pandas as pd

from steadfit.errors import format_list
from steadfit.models.base import Fit
from steadfit.rendering.formatting import format_label
from steadfit.search.detection.thresholds import SIGNIFICANCE_LEVEL
from steadfit.search.result import Search

_MAX_LABEL_COUNT = 20
_MAX_SIZE_CHANGE_COUNT = 4


class _Outcome(Enum):
    """How an effect responds to the removal of the outliers: a singular and a plural predicate."""

    LOSES_SIGNIFICANCE = ("is no longer significant", "are no longer significant")
    GAINS_SIGNIFICANCE = ("becomes significant", "become significant")
    GAINS_WITH_OPPOSITE_SIGN = (
        "changes sign and becomes significant",
        "change sign and become significant",
    )
    CHANGES_SIGN = (
        "is significant with the opposite sign",
        "are significant with the opposite sign",
    )
    BECOMES_UNTESTABLE = ("can no longer be tested", "can no longer be tested")
    STAYS_SIGNIFICANT = ("stays significant", "stay significant")


_CHANGES = [outcome for outcome in _Outcome if outcome is not _Outcome.STAYS_SIGNIFICANT]


def format_labels(labels: list[object]) -> str:
    """Join row or group labels for a sentence, abbreviating after `_MAX_LABEL_COUNT`."""
    items = [*map(format_label, labels[:_MAX_LABEL_COUNT]), *labels[_MAX_LABEL_COUNT:]]
    return format_list(items, _MAX_LABEL_COUNT)


def format_verdict(flagged_labels: list[object], label_count: int, unit: str) -> str:
    """Return a sentence that names the outliers among `label_count` rows or groups."""
    total, names = f"{label_count:,} {unit}s", format_labels(flagged_labels)
    if not flagged_labels:
        return f"No outliers were found among the {total}."
    if len(flagged_labels) == 1:
        return f"One of the {total} is an outlier: {unit} {names}."
    return f"{len(flagged_labels):,} of the {total} are outliers: {unit}s {names}."


def format_conclusion(search: Search[Fit], untested_changes: list[str]) -> str:
    """Return sentences on what changes without the outliers, of which there is at least one."""
    prefix = "Without it" if search.flagged.sum() == 1 else "Without them"
    impact = search.impact
    tests, qualifier = impact, ""
    # Few conclusions depend on the intercept, whose meaning depends on each predictor's origin.
    if len(tests) > 1 and "Intercept" in tests.index:
        if _classify_outcome(tests.loc["Intercept"]) in _CHANGES:
            qualifier = ", the intercept aside"
        tests = tests.drop("Intercept")
    if (terms := select_distinct_term_tests(search)) is not None:
        tests = pd.concat([terms.drop(impact.index, errors="ignore"), tests])
    names: dict[_Outcome | None, list[str]] = {}
    for name, row in tests.dropna(subset=["p", "clean_p"], how="all").iterrows():
        names.setdefault(_classify_outcome(row), []).append(format_label(name))
    clauses = [
        f"{format_list(names[outcome])} {outcome.value[len(names[outcome]) > 1]}"
        for outcome in _Outcome
        if outcome in names
    ]
    size_changes = _list_size_changes(impact[impact.index.isin(tests.index)])
    if other_changes := [*untested_changes, *size_changes]:
        text = f"{prefix} the conclusion changes: {'; '.join(other_changes)}."
        text += f" At the 5% level, {'; '.join(clauses)}." if clauses else ""
    elif any(outcome in names for outcome in _CHANGES):
        text = f"{prefix} the conclusion changes at the 5% level: {'; '.join(clauses)}."
    elif tests["p"].notna().any():
        remainder = f"no {'other ' if clauses else ''}effect is significant in either fit"
        if clauses and None not in names:
            remainder = "no sign changes"
        # A quantity without a test, such as the effective degrees of freedom, may still change.
        has_changed = (impact["estimate"] - impact["clean_estimate"]).abs() > 0
        subject = "the tests do" if has_changed[impact["p"].isna()].any() else "the conclusion does"
        details = ", and ".join([*clauses, remainder])
        text = f"{prefix} {subject} not change at the 5% level{qualifier}: {details}."
    else:
        text = f"{prefix} the fit changes as the table shows. It has no tests to compare."
    if len(shifts := impact["shift"].abs().dropna()):
        text += (
            f" The estimate that moves most is that of {format_label(shifts.idxmax())}, by "
            f"{shifts.max():.2f} standard errors."
        )
    return text


def select_distinct_term_tests(search: Search[Fit]) -> pd.DataFrame | None:
    """Return `term_impact`, or None if it only repeats the tests of the coefficients."""
    terms = search.term_impact
    return None if terms is None or terms.index.isin(search.impact.index).all() else terms


def _list_size_changes(impact: pd.DataFrame) -> list[str]:
    """Return at most one clause, on the effects that stay significant but change in size."""
    changes = [
        f"the estimate of {format_label(name)} goes from {row['estimate']:.3g} to "
        f"{row['clean_estimate']:.3g}"
        for name, row in impact[impact["size_changes"]].iterrows()
        if _classify_outcome(row) is _Outcome.STAYS_SIGNIFICANT
    ]
    return [format_list(changes, _MAX_SIZE_CHANGE_COUNT)] if changes else []


def _classify_outcome(row: pd.Series) -> _Outcome | None:
    """Classify one row of an impact table. None means that it is significant in neither fit."""
    was_significant = row["p"] < SIGNIFICANCE_LEVEL
    is_significant = row["clean_p"] < SIGNIFICANCE_LEVEL
    changes_sign = row["sign_changes"] == 1
    if pd.isna(row["p"]):
        return _Outcome.GAINS_SIGNIFICANCE if is_significant else None
    if pd.isna(row["clean_p"]):
        return _Outcome.BECOMES_UNTESTABLE
    if was_significant and is_significant:
        return _Outcome.CHANGES_SIGN if changes_sign else _Outcome.STAYS_SIGNIFICANT
    if is_significant:
        return _Outcome.GAINS_WITH_OPPOSITE_SIGN if changes_sign else _Outcome.GAINS_SIGNIFICANCE
    return _Outcome.LOSES_SIGNIFICANCE if was_significant else None
