"""Checks for the cases in which even the allowlisted fields would reveal the treatment."""

from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np
import pandas as pd
from scipy import special

from steadfit.arrays import BoolArray, IntArray
from steadfit.design.columns import Column, normalize_level
from steadfit.design.tokens import tokenize
from steadfit.errors import SteadfitError, format_list
from steadfit.models.base import Fit
from steadfit.views.blinding.redaction import is_column_token

# A numeric treatment with more distinct values is a continuous dose.
MAX_ARM_COUNT = 20
# The quantile bins that stand in for the arms of a continuous dose.
_DOSE_BIN_COUNT = 4
# The probability of withholding flags that are independent of the arm is below this level.
_CONCENTRATION_ALPHA = 0.001
# A smaller share of an arm is shown regardless: the visits of one subject are all in one arm.
_MIN_CONCENTRATED_SHARE = 0.1


def find_treatment(fit: Fit, name: str) -> Column:
    """Return the column of `fit` called `name`, preferring an exact match of letter case."""
    columns = list(fit.sample.columns.values())
    if not isinstance(name, str):
        raise SteadfitError(f"blind must name the treatment's column, not be {name!r}.")
    exact = [column for column in columns if column.name == name]
    if matches := exact or [item for item in columns if item.name.casefold() == name.casefold()]:
        return matches[0]
    raise SteadfitError(
        f"Cannot blind {name!r}: the model uses only {format_list(item.name for item in columns)}. "
        "Put the treatment in the formula, or its effect would decide which rows are flagged."
    )


def validate_fit(fit: Fit, treatment: Column) -> None:
    """Raise unless the row labels and the flags of `fit` are free of `treatment`."""
    if _is_response(fit, treatment.name):
        raise SteadfitError(
            f"{treatment.name} is the response, which every blind review withholds. Name the "
            "treatment's column."
        )
    labels = fit.sample.labels
    for level, name in enumerate(labels.names):
        is_named = str(name).casefold() == treatment.name.casefold() or _is_response(fit, name)
        if is_named or reveals_arms(labels.get_level_values(level), treatment):
            raise SteadfitError(
                f"A blind review shows row labels, and these hold "
                f"{name if is_named else treatment.name}. Label the rows otherwise."
            )
    if _is_continuous(treatment):
        return
    codes, arms = treatment.factorize_values()
    # If the model can fit one generic value for each arm, it can fit any.
    effects = np.random.default_rng(0).uniform(1, 2, len(arms) + 1)[codes]
    if not fit.can_fit_effects(effects):
        remedy = fit.declaration.arm_effects_remedy.format(column=treatment.name)
        raise SteadfitError(
            f"Cannot blind {treatment.name}: the model does not fit a free effect for each arm, "
            f"so the effect would decide which rows are flagged. {remedy}"
        )


def validate_response_groups(fit: Fit, names: Iterable[str]) -> None:
    """Raise if one of the grouping columns `names` is the response of `fit`."""
    for name in names:
        if _is_response(fit, name):
            raise SteadfitError(f"Groups by {name} would show the response. Group otherwise.")


def validate_treatment_groups(fits: Sequence[Fit], names: Iterable[str], column: str) -> None:
    """Raise if the columns `names`, which split the data into `fits`, would unblind `column`."""
    names = list(names)
    for name in names:
        if name.casefold() == str(column).casefold():
            raise SteadfitError(f"Groups by {column} would show it. Fit all its levels together.")
    treatments = (find_treatment(fit, column).values for fit in fits)
    if names and not any(len(pd.unique(values)) > 1 for values in treatments):
        raise SteadfitError(
            f"No group by {format_list(names)} has a fit with two values of {column}, so the "
            "groups could show it. Group otherwise."
        )


def reveals_arms(labels: pd.Index, treatment: Column) -> bool:
    """Whether `labels`, one for each usable row, recode `treatment` or contain an arm's name."""
    codes, arms = treatment.factorize_values()
    if not 1 < len(arms) <= min(MAX_ARM_COUNT, len(labels) - 1):
        return False
    if labels.nunique() <= len(arms) + 1:
        pairs = pd.DataFrame({"label": labels, "arm": codes}).drop_duplicates()
        if pairs["label"].is_unique:
            return True
    if pd.api.types.is_numeric_dtype(labels):
        return False
    texts = labels.astype(str).str.lower()
    return any(
        np.array_equal(
            texts.str.contains(str(normalize_level(arm)).lower(), regex=False), codes == code
        )
        for code, arm in enumerate(arms)
    )


def are_flags_concentrated(treatment: Column, row_units: IntArray, is_flagged: BoolArray) -> bool:
    """Whether the flagged units cover so much of one arm that their list would identify it.

    `row_units` gives each usable row's index into `is_flagged`. A unit counts once in each arm in
    which it has a row. The test is binomial, with a Bonferroni correction over the arms.
    """
    if _is_continuous(treatment):
        codes = np.asarray(pd.qcut(treatment.values, _DOSE_BIN_COUNT, False, duplicates="drop"))
    else:
        codes = treatment.factorize_values()[0]
    codes = pd.factorize(codes, use_na_sentinel=False)[0]
    arm_count = codes.max() + 1
    units, arms = np.divmod(np.unique(row_units * arm_count + codes), arm_count)
    sizes = np.bincount(arms)
    flagged_counts = np.bincount(arms[is_flagged[units]], minlength=arm_count)
    tails = special.bdtrc(flagged_counts - 1, int(flagged_counts.sum()), sizes / sizes.sum())
    is_significant = tails * arm_count < _CONCENTRATION_ALPHA
    return bool((is_significant & (flagged_counts >= _MIN_CONCENTRATED_SHARE * sizes)).any())


def _is_continuous(treatment: Column) -> bool:
    return treatment.kind == "number" and len(treatment.factorize_values()[1]) > MAX_ARM_COUNT


def _is_response(fit: Fit, name: object) -> bool:
    left_side = takewhile(lambda token: token.text != "~", tokenize(fit.formula))
    return any(is_column_token(token, name) for token in left_side)
