"""`load_model`, and the model that it returns."""

import copy
import os
from typing import Any, NamedTuple

import pandas as pd

from steadfit.design.sample import InputColumn, ModelInputs
from steadfit.errors import SteadfitError
from steadfit.persistence.document import create_damage_error, name_file_in_errors, read_document
from steadfit.persistence.export import check_option_names, translate_predictor, write_document
from steadfit.persistence.predictor_types import PREDICTOR_TYPES
from steadfit.persistence.records.expressions import ExpressionDecoder
from steadfit.persistence.records.values import Record, require
from steadfit.persistence.sql.builder import SqlBuilder
from steadfit.persistence.sql.predictors import translate_groups
from steadfit.prediction.base import Predictor
from steadfit.prediction.cox import CoxPredictor
from steadfit.prediction.partial import predict_by_group, predict_valid_rows
from steadfit.rendering.files import PathLike
from steadfit.validation import validate_choice


class InputType(NamedTuple):
    """How a reader must interpret a column of text for the model."""

    is_numeric: bool
    is_boolean: bool
    labels: frozenset[str]  # The levels and literals that the model compares it with.


class SavedModel:
    """The result of `load_model`: a model that predicts, and holds no training rows."""

    def __init__(self, document: Record) -> None:
        self._document = document
        self._predictors: dict[tuple[Any, ...], Predictor] = {}
        self._kinds: dict[str, str] = {}
        self._labels: dict[str, set[Any]] = {}
        for record in document["fits"]:
            self._add_fit(record)

    def _add_fit(self, record: Record) -> None:
        group, by = tuple(record["group"]), self._document["by"]
        require(len(group) == len(by), "a group does not have one value for each column of by")
        require(group not in self._predictors, f"the group {list(group)} has two fits")
        expressions, predictor = ExpressionDecoder(record["inputs"]), record["predictor"]
        self._predictors[group] = PREDICTOR_TYPES[predictor["type"]].decode(predictor, expressions)
        for name, column in expressions.inputs.columns.items():
            self._kinds[name] = column.kind
            self._labels.setdefault(name, set()).update(expressions.labels[name])
        for name, value in zip(by, group, strict=True):
            self._kinds.setdefault(name, "category")
            self._labels.setdefault(name, set()).update([] if value is None else [value])

    def __repr__(self) -> str:
        groups = f", {len(self._predictors):,} groups" if self.by else ""
        return f"<Saved {self.model}: {self.formula}, {self.nobs:,} observations{groups}>"

    @property
    def model(self) -> str:
        """The name of the fitter."""
        return str(self._document["model"])

    @property
    def formula(self) -> str:
        """The model formula."""
        return str(self._document["formula"])

    @property
    def options(self) -> dict[str, Any]:
        """The options that the fitter was given."""
        return dict(copy.deepcopy(self._document["options"]))

    @property
    def read_options(self) -> dict[str, Any]:
        """The arguments of `read_table` that the command read the training file with."""
        return dict(copy.deepcopy(self._document["read_options"]))

    @property
    def versions(self) -> dict[str, str]:
        """The versions of steadfit, its libraries and Python that saved the model."""
        return dict(self._document["versions"])

    @property
    def by(self) -> list[str]:
        """The columns that select a row's fit, if the file has a fit for each group."""
        return list(self._document["by"])

    @property
    def columns(self) -> list[str]:
        """The columns that predictions can use, including those that only limits need."""
        return list(self._kinds)

    @property
    def nobs(self) -> int:
        """The number of training observations, in all groups."""
        return sum(record["nobs"] for record in self._document["fits"])

    @property
    def params(self) -> pd.Series:
        """The coefficients, by group if there are groups."""
        return self._collect_coefficients("estimate")

    @property
    def bse(self) -> pd.Series:
        """The coefficients' standard errors."""
        return self._collect_coefficients("se")

    def _collect_coefficients(self, key: str) -> pd.Series:
        values = {
            (*fit["group"], item["name"]) if self.by else item["name"]: float(item[key])
            for fit in self._document["fits"]
            for item in fit["coefficients"]
        }
        return pd.Series(values, dtype=float)

    def describe_inputs(self) -> dict[str, InputType]:
        """Return the type of each of `columns`, as it was in the training data."""
        types = {}
        for name, kind in self._kinds.items():
            labels = self._labels[name]
            # The levels of a category may be numbers or booleans.
            level_types = set(map(type, labels)) if kind == "category" else set()
            is_boolean = kind == "boolean" or level_types == {bool}
            is_numeric = kind == "number" or bool(level_types & {int, float})
            types[name] = InputType(is_numeric, is_boolean, frozenset(map(str, labels)))
        return types

    def predict(
        self,
        new: Any,
        *,
        interval: str | None = None,
        alpha: float = 0.05,
        on_error: str = "raise",
        **options: Any,
    ) -> pd.Series | pd.DataFrame:
        """Predict as the fit does.

        Parameters
        ----------
        new : DataFrame or mapping
            The rows to predict.
        interval : {"confidence", "prediction"}, optional
            Add limits for the mean or for a new response, if the model has them.
        alpha : float, default 0.05
            The confidence level of the limits is `1 - alpha`.
        on_error : {"raise", "skip"}, default "raise"
            With "skip", a row with an unseen level or an invalid value gets NaN instead of
            causing an error, and the column `reason` explains each NaN.
        **options
            The other options of the fit's `predict`, such as `scale` and `random`. For a Cox model,
            `survival_times` adds a column of survival probabilities for each time.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            The predictions. A frame has `fit`, then `lower` and `upper` with `interval`, then
            `reason` with `on_error="skip"`.

        Raises
        ------
        SteadfitError
            If `new` lacks a required column, an option is invalid, or a row cannot be scored and
            `on_error` is "raise".
        """
        skips_errors = validate_choice("on_error", on_error, ("raise", "skip")) == "skip"
        check_option_names("predict", next(iter(self._predictors.values())).predict, options)
        options |= {"interval": interval, "alpha": alpha}
        if self.by:
            return predict_by_group(self._predictors, self.by, new, skips_errors, options)
        predictor = self._predictors[()]
        if skips_errors:
            return predict_valid_rows(predictor, new, options)
        return predictor.predict(new, **options)

    def survival(self, new: Any, *, times: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate the survival curves of a Cox model, as its fit does.

        Parameters
        ----------
        new : DataFrame or mapping
            The subjects.
        times : array_like, optional
            Non-negative evaluation times. The default is every event time.
        alpha : float, default 0.05
            The limits have confidence level 1 - alpha.

        Returns
        -------
        pandas.DataFrame
            `survival` and `cumulative_hazard`, indexed by row and time. A model saved with
            `limits="all"` also gives `se`, `lower` and `upper`.

        Raises
        ------
        SteadfitError
            If this is not a single Cox model, or `new`, `times` or `alpha` is invalid.
        """
        predictor = self._get_cox_predictor()
        subjects = predictor.locate_subjects(new)[1]
        return predictor.curves.build_survival_table(subjects, times, alpha)

    def median_survival(self, new: Any, *, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate the median survival times of a Cox model, as its fit does.

        Parameters
        ----------
        new : DataFrame or mapping
            The subjects.
        alpha : float, default 0.05
            The limits have confidence level 1 - alpha.

        Returns
        -------
        pandas.DataFrame
            `median`, and with `limits="all"` also `lower` and `upper`.

        Raises
        ------
        SteadfitError
            If this is not a single Cox model, or `new` or `alpha` is invalid.
        """
        predictor = self._get_cox_predictor()
        return predictor.curves.build_median_table(predictor.locate_subjects(new)[1], alpha)

    def _get_cox_predictor(self) -> CoxPredictor:
        if not isinstance(predictor := self._predictors.get(()), CoxPredictor):
            raise SteadfitError(
                "Survival curves need a single coxph model. With a Cox model for each group, use "
                "predict(new, survival_times=...)."
            )
        return predictor

    def to_sql(self, dialect: str = "sqlite", *, table: str | None = None, **options: Any) -> str:
        """Return one SQL expression that equals `predict`.

        Parameters
        ----------
        dialect : {"sqlite", "duckdb", "postgresql"}, default "sqlite"
            The database engine.
        table : str, optional
            A table name or alias that qualifies each column.
        **options
            `scale` or `random`, as for `predict`.

        Returns
        -------
        str
            The expression. It is NULL for a missing value, an unseen level or an unseen group.

        Raises
        ------
        SteadfitError
            If `dialect` or an option is invalid.
        """
        expressions = {
            group: translate_predictor(predictor, dialect, table, options)
            for group, predictor in self._predictors.items()
        }
        if not self.by:
            return expressions[()]
        inputs = ModelInputs({name: InputColumn(name, self._kinds[name]) for name in self.by}, {})
        return translate_groups(expressions, self.by, SqlBuilder(dialect, inputs, table))

    def save(self, path: PathLike) -> None:
        """Write the model again, with the content that was loaded.

        Parameters
        ----------
        path : str or path-like
            The output file, which is written atomically.

        Raises
        ------
        SteadfitError
            If `path` cannot be written.
        """
        write_document(self._document, path)


def load_model(path: PathLike) -> SavedModel:
    """Load a model that `fit.save` or `--save` wrote, in this release or an earlier one.

    Loading parses JSON, and runs no code from the file.

    Parameters
    ----------
    path : str or path-like
        The file.

    Returns
    -------
    SavedModel
        A model whose predictions and limits equal the fit's.

    Raises
    ------
    SteadfitError
        If the file cannot be opened, is damaged, is not a saved model, or has a newer format.

    Examples
    --------
    >>> import tempfile
    >>> import steadfit as sf
    >>> fit = sf.lm("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 4, 4, 7]})
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     fit.save(f"{directory}/model.json")
    ...     model = sf.load_model(f"{directory}/model.json")
    >>> model.predict({"x": [10]}).round(6).tolist()
    [19.3]
    """
    if not isinstance(path, str | os.PathLike):
        raise SteadfitError(f"path must name a file, not be a {type(path).__name__}.")
    with name_file_in_errors(path):
        document = read_document(path)
        try:
            return SavedModel(document)
        except (ValueError, OverflowError, RecursionError) as error:
            raise create_damage_error(str(error).removesuffix(".")) from error
