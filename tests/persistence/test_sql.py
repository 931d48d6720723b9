"""`to_sql` equals `predict` in SQLite, DuckDB and PostgreSQL.

The PostgreSQL tests use the server that the variable STEADFIT_TEST_POSTGRESQL names.
"""

import os
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest
from saved_model_cases import CASES, TRAINING_DATA, create_new_data, fit_case

import steadfit as sf
from steadfit.design.expressions import UNARY_FUNCTIONS

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
_SQL_TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "M": "TIMESTAMP"}


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def evaluate(self, expression, data):
        """Return the value of `expression` for each row of `data`, with NaN for NULL."""
        data = data.assign(position=range(len(data)))
        columns = ", ".join(
            '"{}" {}'.format(name.replace('"', '""'), _SQL_TYPES.get(values.dtype.kind, "TEXT"))
            for name, values in data.items()
        )
        rows = [
            [None if pd.isna(v) else str(v) if isinstance(v, pd.Timestamp) else v for v in row]
            for row in data.astype(object).itertuples(index=False)
        ]
        placeholders = ", ".join(["%s" if self.dialect == "postgresql" else "?"] * data.shape[1])
        execute = self.connection.execute
        execute("DROP TABLE IF EXISTS scored_rows")
        execute(f"CREATE TEMPORARY TABLE scored_rows ({columns})")
        execute(
            f"INSERT INTO scored_rows VALUES {', '.join([f'({placeholders})'] * len(rows))}",
            [value for row in rows for value in row],
        )
        results = execute(f"SELECT {expression} FROM scored_rows t ORDER BY position").fetchall()
        assert all(
            value is None or (type(value) is float and value == value) for (value,) in results
        )
        return np.array([value for (value,) in results], dtype=float)

    def assert_matches(self, model, data, expected=None, **options):
        expected = model.predict(data, **options) if expected is None else expected
        actual = self.evaluate(model.to_sql(self.dialect, **options), data)
        np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-12)


@pytest.fixture(
    scope="module",
    params=["sqlite", "duckdb", pytest.param("postgresql", marks=pytest.mark.postgresql)],
)
def database(request):
    if request.param == "postgresql":
        import psycopg

        connection = psycopg.connect(os.environ["STEADFIT_TEST_POSTGRESQL"], autocommit=True)
        # No table of the database is visible, so only temporary ones can be dropped.
        connection.execute("SET search_path = pg_temp")
    else:
        connection = {"sqlite": sqlite3, "duckdb": duckdb}[request.param].connect(":memory:")
    with closing(connection):
        yield Database(request.param, connection)


def predict_or_skip(fit, data, tmp_path, **options):
    fit.save(tmp_path / "model.json")
    return sf.load_model(tmp_path / "model.json").predict(data, on_error="skip", **options)["fit"]


@pytest.mark.parametrize("name", CASES)
def test_expression_equals_predict(name, database, tmp_path):
    fit, new = fit_case(name), create_new_data()
    new.loc[8, "g"], new.loc[9, "k"], new.loc[10, "optional"] = "unseen", 7, "unseen"
    new.loc[11, "subject"], new.loc[12, "h"], new.loc[13, "optional"] = 99, " ", " "
    variants = [
        {k: v for k, v in o.items() if k in ("scale", "random")} for o in CASES[name].variants
    ]
    for options in {str(options): options for options in variants}.values():
        expected = predict_or_skip(fit, new, tmp_path, **options)
        assert expected.notna().sum() > 20
        database.assert_matches(fit, new, expected, **options)
        loaded_sql = sf.load_model(tmp_path / "model.json").to_sql(database.dialect, **options)
        np.testing.assert_allclose(database.evaluate(loaded_sql, new), expected, 1e-10, 1e-12)


def test_line_solved_by_hand(database):
    fit = sf.lm("y ~ x + g", {"x": [0, 1, 0, 1], "g": list("aabb"), "y": [1, 3, 11, 13]})
    data = pd.DataFrame({"x": [5, 2, 2], "g": ["b", "a", "B"]})
    expression = fit.to_sql(database.dialect, table="t")
    np.testing.assert_allclose(database.evaluate(f"10 * {expression}", data), [210, 50, np.nan])


@pytest.mark.parametrize(
    "term",
    [
        *(f"{name}(x)" for name in UNARY_FUNCTIONS),
        "yeo_johnson(x, 0.5) + yeo_johnson(x, 0) + yeo_johnson(x, 2)",
        "minimum(x, 0.7) + maximum(log(x), -1)",
        "x %% 0.75 + 1 / x + x^-1 + 2^x - -x",
        "x^0.5",
        "1 / (1 + 2 / x) + floor(log10(abs(x) + 999)) / 2",
        "(0.2 < x <= 0.5) + 2 * (x > 0.8 | !(x >= 0.1) & x != 0) + pi * (x == 1)",
        "exp(-2000 * x^2) + x",
    ],
)
def test_function_equals_numpy_and_is_null_where_undefined(term, database, tmp_path):
    x = np.linspace(0.01, 0.99, 9)
    fit = sf.lm(f"y ~ 0 + I({term} + x / 8)", {"x": x, "y": 1 + x**2})
    new = pd.DataFrame({"x": [-2.5, -1, -0.5, 0, 1e-7, 0.3, 0.5, 1, 1.5, 2.5, 30, np.nan, np.inf]})
    expected = predict_or_skip(fit, new, tmp_path).to_numpy(copy=True)
    expected[-1] = np.nan  # An infinite input is NULL even where its function is finite.
    database.assert_matches(fit, new, expected)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit", "log", "identity"])
def test_probability_is_accurate_in_the_tails(link, database):
    fit = sf.glm("event ~ a", TRAINING_DATA, family="binomial", link=link)
    new = pd.DataFrame({"a": [-1e6, *np.linspace(-15, 15, 61), 1e6]})
    actual = database.evaluate(fit.to_sql(database.dialect), new)
    np.testing.assert_allclose(actual, fit.predict(new), rtol=1e-10, atol=1e-290)


def test_many_levels_and_terms_stay_within_the_engines_limits(database):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 120))).add_prefix("x")
    fit = sf.lm(f"y ~ {' + '.join(data)}", data.assign(y=rng.normal(size=300)))
    database.assert_matches(fit, data[:3])
    data = pd.DataFrame({"g": [f"L{k}" for k in range(1100)] * 2, "y": rng.normal(size=2200)})
    database.assert_matches(sf.lm("y ~ 0 + g", data), data[::100])


def test_dates_and_wide_integers_are_levels(database):
    days = pd.to_datetime(["2020-01-01", "2020-02-01"] * 3)
    data = pd.DataFrame({"Day": days, "id": 2**60 + np.arange(6) // 2, "y": [1, 2, 4, 8, 16, 32]})
    database.assert_matches(sf.lm("y ~ C(day) + C(id)", data), data)


def test_groups_select_their_fit(database, tmp_path):
    fits = sf.fit_each(sf.lm, "y ~ a + flag", TRAINING_DATA, by=["optional", "k"])
    new = create_new_data()
    new.loc[8, "k"] = 7
    expected = predict_or_skip(fits, new, tmp_path)
    database.assert_matches(sf.load_model(tmp_path / "model.json"), new, expected)


def test_sqlite_text_in_a_numeric_column_is_null_and_a_missing_column_is_an_error():
    expression = sf.lm("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 5]}).to_sql("sqlite")
    with closing(sqlite3.connect(":memory:")) as connection:
        source = "SELECT '' AS x UNION ALL SELECT 'NA' UNION ALL SELECT '2.5'"
        rows = connection.execute(f"SELECT {expression} FROM ({source})").fetchall()
        assert rows == [(None,), (None,), (pytest.approx(6),)]
        with pytest.raises(sqlite3.OperationalError, match="no such column: x"):
            connection.execute(f"SELECT {expression} FROM (SELECT 1 AS z)")


def test_invalid_options_are_named():
    with pytest.raises(sf.SteadfitError, match="dialect must be one of"):
        fit_case("lm").to_sql("oracle")
    with pytest.raises(sf.SteadfitError, match="to_sql has no option 'scale'"):
        fit_case("lm").to_sql(scale="link")
