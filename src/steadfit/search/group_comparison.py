"""Site checks: which groups of rows differ from the others in the level or spread of residuals."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.columns import Column
from steadfit.errors import SteadfitError, capture_warnings, warn
from steadfit.interrupts import guard_interrupts
from steadfit.models.base import Fit
from steadfit.notes import Note
from steadfit.rendering.files import convert_to_json_types
from steadfit.results import Result
from steadfit.search.groups.heterogeneity import GroupMeasure, Heterogeneity, assess_heterogeneity
from steadfit.search.groups.inputs import align_column, encode_subjects, select_subjects
from steadfit.search.groups.measures import Nesting, find_repeats, measure_repeats
from steadfit.search.groups.residuals import RowModel, build_row_model
from steadfit.search.groups.scores import measure_residuals
from steadfit.validation import validate_integer, validate_probability

MIN_GROUP_COUNT = 3
MAX_OBSERVATION_COUNT = 20_000_000  # Frequencies are expanded to rows.
# The reason for a significant measure that is below and above the other groups'.
REASONS = {
    "level": ("low level", "high level"),
    "spread": ("low spread", "high spread"),
    "carried": ("", "values carried forward"),
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GroupComparison(Result):
    """The result of `compare_groups`.

    Attributes
    ----------
    fit : Fit
        The fit whose residuals are compared.
    alpha : float
        The intended probability that any of the ordinary groups is flagged.
    threshold : float
        The p-value below which a measure flags its group: `alpha` over the number of tests.
    subject : str or None
        The name of the grouping within which rows are taken as correlated.
    notes : tuple of str
        Warnings about the comparison.
    """

    view_path = "group_comparison:GroupComparisonView"

    fit: Fit
    groups: Column  # On the usable rows of `fit`.
    labels: pd.Index
    sizes: IntArray
    measures: Mapping[str, tuple[GroupMeasure, Heterogeneity]]
    carried_shares: FloatArray | None
    level_unit: str
    subject: str | None
    alpha: float
    seed: int
    notes: tuple[Note, ...]
    argument_names: Mapping[str, str]  # The column given for `groups`, `subject` and `visit`.

    @property
    def title(self) -> str:
        """The display name of the comparison."""
        return f"Comparison of groups by {self.groups.name}"

    @property
    def formula(self) -> str:
        """The formula of the fit."""
        return self.fit.formula

    def __repr__(self) -> str:
        return f"<{self.title}: {len(self.flagged):,} of {len(self.labels):,} flagged>"

    @property
    def threshold(self) -> float:
        tests = [test for _, test in self.measures.values()]
        return self.alpha / max(sum(int(np.isfinite(test.p).sum()) for test in tests), 1)

    @property
    def table(self) -> pd.DataFrame:
        """By group: `n`, `level`, `spread`, `carried`, their p-values, `flagged` and `reason`."""
        undefined = np.full(len(self.labels), np.nan)
        columns: dict[str, Any] = {"n": self.sizes}
        reasons: list[list[str]] = [[] for _ in self.labels]
        for name in REASONS:
            differences, p = undefined, undefined
            if name in self.measures:
                measure, test = self.measures[name]
                differences, p = measure.estimates - test.centre, test.p
            if name == "carried":
                if self.carried_shares is None:
                    continue
                columns[name] = self.carried_shares
                p = np.where(differences > 0, p / 2, 1 - p / 2)
            else:
                columns[name] = np.exp(differences) if name == "spread" else differences
            columns[f"{name}_p"] = p
            for index in np.flatnonzero(p < self.threshold):
                reasons[index].append(REASONS[name][int(differences[index] > 0)])
        columns |= {"flagged": list(map(bool, reasons)), "reason": list(map(", ".join, reasons))}
        return pd.DataFrame(columns, self.labels, copy=True)

    @property
    def flagged(self) -> list[Any]:
        """The labels of the flagged groups."""
        return list(self.labels[self.table["flagged"]].tolist())

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the result tables.

        Returns
        -------
        dict of str to pandas.DataFrame
            `groups`, which is `table`.
        """
        return {"groups": self.table}

    def to_dict(self) -> dict[str, Any]:
        """Return the main results.

        Returns
        -------
        dict
            The options, the flagged labels and the table, as JSON-serializable values.
        """
        fields = {
            "column": self.groups.name,
            "subject": self.subject,
            "alpha": self.alpha,
            "threshold": self.threshold,
            "flagged": self.flagged,
            "groups": self.table.reset_index(names="label").to_dict("records"),
            "warnings": [note.text for note in self.notes],
        }
        return dict(convert_to_json_types(fields))


@guard_interrupts
def compare_groups(
    fit: Fit,
    groups: Any,
    *,
    subject: Any = None,
    visit: Any = None,
    alpha: float = 0.01,
    seed: int = 0,
) -> GroupComparison:
    """Find groups, such as a trial's sites, whose residuals differ from the other groups'.

    Each group's level and spread are tested in both directions, allowing for ordinary variation
    between groups. With repeated rows, so is the share of values carried forward between visits.

    Parameters
    ----------
    fit : Fit
        The result of any fitter. Its terms for the groups, fixed or random, are not subtracted.
    groups : Series, array_like or str
        The group of each row of the fitted data, or the name of a column that the model uses. A
        Series is matched by its index.
    subject : Series, array_like or str, optional
        The subject of each row. The default is the subject of `repeated`, `random` or `cluster`.
    visit : Series, array_like or str, optional
        The time or ordered visit of each row. The default is the visit of `repeated`, or else the
        order of the rows.
    alpha : float, default 0.01
        The probability of flagging any group if all are ordinary.
    seed : int, default 0
        The seed that breaks the ties of a rounded, counted or censored response.

    Returns
    -------
    GroupComparison
        Its `table` has a row for each group. It has `summary`, `plot`, `report` and `blinded`.

    Raises
    ------
    SteadfitError
        If a column does not match the fitted rows, there are fewer than three groups, or an option
        is invalid.

    Examples
    --------
    >>> import steadfit as sf
    >>> data = sf.datasets.load("sleepstudy")
    >>> fit = sf.lme("Reaction ~ Days", data, random="1 + Days | Subject")
    >>> len(sf.compare_groups(fit, data["Subject"]).table)
    18
    """
    if not isinstance(fit, Fit):
        raise SteadfitError(f"fit must be the result of a fitter, not a {type(fit).__name__}.")
    alpha, seed = validate_probability("alpha", alpha), validate_integer("seed", seed)
    arguments = {"groups": groups, "subject": subject, "visit": visit}
    columns = {
        name: align_column(fit.sample, name, values)
        for name, values in arguments.items()
        if values is not None or name == "groups"
    }
    codes, labels = columns["groups"].factorize_values()
    present = np.unique(codes[codes >= 0])
    _validate_sizes(fit, columns["groups"].name, len(present))
    with capture_warnings():  # A refit without the groups' terms repeats the fit's warnings.
        model = build_row_model(fit, codes)
    rows = np.repeat(np.arange(len(codes)), (fit.sample.freq * (codes >= 0)).astype(np.int64))
    row_groups = np.searchsorted(present, codes[rows])
    subject_name, nesting = _build_nesting(model, columns.get("subject"), rows, row_groups)
    model = _select_rows(model, columns.get("visit"), rows)
    measures, carried_shares = measure_residuals(model, nesting, seed), None
    if nesting.subject_sizes.max() > 1 and not model.is_survival:
        times = rows.astype(float) if model.times is None else model.times
        follows, repeats = find_repeats(model.observed, times, nesting)
        measures["carried"] = measure_repeats(follows, repeats, nesting)
        transition_counts = np.bincount(row_groups, follows)
        carried_shares = np.bincount(row_groups, repeats) / np.where(
            transition_counts > 0, transition_counts, np.nan
        )
    tested = {
        name: (measure, test)
        for name, measure in measures.items()
        if (test := assess_heterogeneity(measure)) is not None
    }
    notes = _build_notes(columns["groups"], "level" in tested)
    for note in notes:
        warn(note)
    return GroupComparison(
        fit=fit,
        groups=columns["groups"],
        labels=pd.Index([labels[code] for code in present], name=columns["groups"].name),
        sizes=np.bincount(row_groups),
        measures=tested,
        carried_shares=carried_shares,
        level_unit=_get_level_unit(model),
        subject=subject_name,
        alpha=alpha,
        seed=seed,
        notes=notes,
        argument_names={name: column.name for name, column in columns.items()},
    )


def _validate_sizes(fit: Fit, name: str, group_count: int) -> None:
    if group_count < MIN_GROUP_COUNT:
        raise SteadfitError.create_blind_safe(
            f"A comparison needs at least {MIN_GROUP_COUNT} groups, and {name} has fewer in the "
            "fitted rows."
        )
    if fit.nobs > MAX_OBSERVATION_COUNT:
        raise SteadfitError.create_blind_safe(
            f"A comparison of groups takes at most {MAX_OBSERVATION_COUNT:,} observations, "
            f"frequencies included, not {fit.nobs:,}."
        )


def _build_nesting(
    model: RowModel, subject: Column | None, rows: IntArray, groups: IntArray
) -> tuple[str | None, Nesting]:
    candidates = {name: codes[rows] for name, codes in model.subject_candidates.items()}
    if subject is None:
        name = select_subjects(candidates, groups)
    else:
        name, candidates = subject.name, {subject.name: subject.factorize_values()[0][rows]}
    subjects = np.arange(len(rows)) if name is None else encode_subjects(candidates[name], groups)
    subject_groups = np.zeros(subjects.max() + 1, dtype=np.int64)
    subject_groups[subjects] = groups
    return name, Nesting(subjects, subject_groups)


def _select_rows(model: RowModel, visit: Column | None, rows: IntArray) -> RowModel:
    times = model.times
    if visit is not None:
        if visit.kind == "text":
            raise SteadfitError.create_blind_safe(
                f"visit must be a number, a date or a categorical, but {visit.name} is text, "
                "which has no time order."
            )
        times = visit.factorize_values()[0].astype(float)
    return replace(
        model,
        observed=model.observed[rows],
        expected=model.expected[rows],
        weights=model.weights[rows],
        times=None if times is None else times[rows],
    )


def _get_level_unit(model: RowModel) -> str:
    if not model.family.is_discrete:
        return "SDs"
    if model.is_survival:
        return "log hazard ratio"
    return "log odds ratio" if model.family.is_proportion else "log rate ratio"


def _build_notes(groups: Column, is_tested: bool) -> tuple[Note, ...]:
    notes = []
    if missing_count := int(groups.is_missing.sum()):
        text = f"{groups.name} is missing in {missing_count:,} fitted rows, which are in no group."
        notes.append(Note("missing_group", text, is_blind_safe=True))
    if not is_tested:
        text = "The residuals do not vary, so the groups' levels and spreads are not tested."
        notes.append(Note("no_residual_variation", text))
    return tuple(notes)
