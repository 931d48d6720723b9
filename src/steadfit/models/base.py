"""The base class of all fits: fitted rows, notes and exports."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, ParamSpec, Self, TypeVar

import numpy as np
import pandas as pd

from steadfit.arrays import FloatArray, IntArray
from steadfit.declarations.base import ModelDeclaration
from steadfit.design.sample import Sample
from steadfit.errors import warn
from steadfit.frames import create_name_index
from steadfit.interrupts import guard_interrupts
from steadfit.notes import Note
from steadfit.prediction.base import Predictor
from steadfit.rendering.files import PathLike, convert_to_json_types
from steadfit.rendering.provenance import format_call
from steadfit.results import Result
from steadfit.validation import validate_choice, validate_probability

if TYPE_CHECKING:
    from steadfit.persistence.export import FitDescription

SAVED_LIMITS = ("predict", "all", "minimal")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(Result):
    """An immutable fit result. Every table that it returns is a new copy.

    Attributes
    ----------
    formula : str
        The model formula.
    notes : tuple of str
        Warnings about the validity of the results.
    call : str
        The source text of the call that created the fit.
    limit_alpha : float
        One minus the confidence level in the summary, plots, report, `tables` and `to_dict`.
    """

    declaration: ClassVar[ModelDeclaration]

    formula: str
    sample: Sample
    observed: FloatArray
    fitted: FloatArray
    notes: tuple[Note, ...] = ()
    call: str = ""
    call_options: Mapping[str, Any] = field(default_factory=dict)  # As JSON types, for `save`.
    limit_alpha: float = 0.05

    @abstractmethod
    def predict(self, new: Any = None) -> pd.Series | pd.DataFrame:
        """Predict the response.

        Parameters
        ----------
        new : DataFrame or mapping, optional
            New data. By default, the rows that were fitted.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            The prediction for each row.

        Raises
        ------
        SteadfitError
            If `new` lacks a required column.
        """

    @abstractmethod
    def refit(self, rows: IntArray) -> "Fit":
        """Fit a subset of the rows with the same levels, knots and centring, without warnings.

        Parameters
        ----------
        rows : array of int
            Indices into the usable rows. A row counts as often as it is listed.

        Returns
        -------
        Fit
            A new fit of the same model.

        Raises
        ------
        SteadfitError
            If the model cannot be fitted to `rows`.
        """

    @abstractmethod
    def build_predictor(self, needs_limits: bool = True) -> Predictor:
        """Return what `predict` needs, without rows. Only `needs_limits` may cost extra work."""

    def list_coefficients(self) -> list[tuple[str, float, float]]:
        """Return the name, the estimate and the standard error of each coefficient."""
        return []

    def build_description(self, limits: str) -> "FitDescription":
        """Return the content of a saved model."""
        from steadfit.persistence.export import FitDescription  # Deferred: fitting never needs it.

        return FitDescription(
            self.model,
            self.formula,
            self.call_options,
            self.nobs,
            [note.code for note in self.notes],
            self.list_coefficients(),
            self.build_predictor().select_limits(validate_choice("limits", limits, SAVED_LIMITS)),
        )

    @guard_interrupts
    def save(self, path: PathLike, *, limits: str = "predict") -> None:
        """Write the model as one JSON file without training rows, which `load_model` reads.

        Parameters
        ----------
        path : str or path-like
            The output file, which is written atomically.
        limits : {"predict", "all", "minimal"}, default "predict"
            The limits that the file supports. "predict" gives those of `predict`. "all" adds those
            of a Cox model's survival curves, which reveal the covariates of single events.
            "minimal" omits a mixed model's limits within groups, and each group's covariate sums.
            "predict" omits those too if a group has one row, which they would reveal.

        Raises
        ------
        SteadfitError
            If `path` cannot be written, or the fit has a custom link function.
        """
        from steadfit.persistence.export import build_document, write_document

        write_document(build_document([({}, self.build_description(limits))]), path)

    def to_sql(self, dialect: str = "sqlite", *, table: str | None = None, **options: Any) -> str:
        """Return one SQL expression that equals `predict`.

        Parameters
        ----------
        dialect : {"sqlite", "duckdb", "postgresql"}, default "sqlite"
            The database engine.
        table : str, optional
            A table name or alias that qualifies each column.
        **options
            `scale` or `random`, if `predict` has that option.

        Returns
        -------
        str
            The expression. It is NULL for a missing value or an unseen level.

        Raises
        ------
        SteadfitError
            If `dialect` or an option is invalid, or the fit has a custom link function.
        """
        from steadfit.persistence.export import translate_predictor

        return translate_predictor(self.build_predictor(False), dialect, table, options)

    @property
    def model(self) -> str:
        """The name of the fitter."""
        return self.declaration.name

    @property
    def title(self) -> str:
        """The display name of the model."""
        return self.declaration.title

    @property
    def view_path(self) -> str:
        return self.declaration.view_path

    @property
    def statistics(self) -> Mapping[str, str]:
        """The label of each attribute that the summary shows and `to_dict` holds."""
        return self.declaration.statistics

    @property
    def nobs(self) -> int:
        """The number of observations, frequencies included."""
        return self.sample.nobs

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted value of each usable row."""
        return self.sample.to_series(self.fitted, "fitted")

    @property
    def resid(self) -> pd.Series:
        """Observed minus fitted."""
        return self.sample.to_series(self.observed - self.fitted, "residual")

    @property
    def is_gaussian(self) -> bool:
        """Whether the errors are additive and continuous, with constant variance."""
        return True

    def compute_scaled_residuals(self) -> FloatArray:
        """Return residuals scaled to unit mean square. Non-Gaussian models override this."""
        residuals = np.sqrt(self.sample.weights) * (self.observed - self.fitted)
        residual_rms = math.sqrt(self.sample.freq @ residuals**2 / self.nobs)
        # The residuals of an exact fit are rounding error and must not be rescaled.
        is_exact = (
            residual_rms <= 1e-13 * np.abs(np.sqrt(self.sample.weights) * self.observed).max()
        )
        return np.zeros_like(residuals) if is_exact else residuals / residual_rms

    def with_conf_level(self, conf_level: float) -> Self:
        """Return a copy whose summary, plots, report and exports have another confidence level.

        A method with the parameter `alpha`, such as `conf_int`, is not affected.

        Parameters
        ----------
        conf_level : float
            The confidence level, such as 0.9.

        Returns
        -------
        Fit
            The same estimates.

        Raises
        ------
        SteadfitError
            If `conf_level` is not between 0 and 1.
        """
        alpha = 1 - validate_probability("conf_level", conf_level)
        call = self.call and f"{self.call}.with_conf_level({conf_level})"
        return replace(self, limit_alpha=alpha, call=call)

    def emit_warnings(self) -> Self:
        """Emit each note as a warning, and return `self`."""
        for note in self.notes:
            warn(note)
        return self

    def __repr__(self) -> str:
        return f"<{self.title}: {self.formula}, {self.nobs:,} observations>"

    def can_fit_effects(self, effects: FloatArray) -> bool:
        """Whether the model can absorb `effects`, one for each usable row, of any size and sign.

        A blind review requires this of effects that are constant within each arm. It refuses a
        model that does not override this method.
        """
        return False

    def compute_row_columns(self) -> dict[str, FloatArray]:
        """Return the columns of `rows.csv`, with one value per usable row."""
        return {"fitted": self.fitted, "residual": self.resid.to_numpy()}

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the result tables.

        Returns
        -------
        dict of str to pandas.DataFrame
            The tables by name. `rows` has one row for each input row, used or not.
        """
        columns = self.compute_row_columns()
        values = np.array([self.sample.expand_to_input(column) for column in columns.values()])
        names = create_name_index(columns)
        return {"rows": pd.DataFrame(values.T, self.sample.index, names, copy=False)}

    def build_export_dict(self) -> dict[str, Any]:
        """Return the content of `to_dict` before conversion to JSON types."""
        header = {"model": self.model, "formula": self.formula, "nobs": self.nobs}
        values = {name: getattr(self, name) for name in self.statistics}
        unused_row_count = len(self.sample.index) - self.sample.size
        return (
            header
            | {"rows_not_used": unused_row_count}
            | values
            | {"warnings": [note.text for note in self.notes]}
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the main results.

        Returns
        -------
        dict
            The model, formula, statistics and warnings, as JSON-serializable values.
        """
        return dict(convert_to_json_types(self.build_export_dict()))


Arguments = ParamSpec("Arguments")
Fitted = TypeVar("Fitted", bound=Fit)
# They accept a `ColumnSource` as `data`, which a user's function may not.
PUBLIC_FITTERS: list[Callable[..., Fit]] = []


def record_call(fitter: Callable[Arguments, Fitted]) -> Callable[Arguments, Fitted]:
    """Decorate a public fitter to store its call in the result, for use in reports."""

    @guard_interrupts
    @wraps(fitter)
    def fit_and_record(*args: Arguments.args, **options: Arguments.kwargs) -> Fitted:
        fit = fitter(*args, **options)
        call_options = {name: options[name] for name in options if name not in ("formula", "data")}
        call = format_call(f"fit = sf.{fit.model}", [repr(fit.formula), "data"], call_options)
        object.__setattr__(fit, "call", call)  # The frozen fit has no other references yet.
        object.__setattr__(fit, "call_options", convert_to_json_types(call_options))
        return fit

    PUBLIC_FITTERS.append(fit_and_record)
    return fit_and_record
