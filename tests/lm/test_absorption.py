"""Fits with an absorbed class effect equal the dense fits, and need no dense matrix."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

import steadfit as sf
from steadfit.cli import main
from steadfit.design import absorbed_effect
from steadfit.design.codings import CODINGS
from steadfit.solvers.linalg import row_blocks

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")


def create_data(row_count, level_count):
    rng = np.random.default_rng(level_count)
    group = rng.permutation(row_count) % level_count
    x = rng.standard_normal(row_count)
    eta = 0.4 * x + 0.3 * np.sin(group)
    count = rng.poisson(np.exp(1.5 + eta))
    return pd.DataFrame(
        {
            "g": np.char.add("g", np.char.zfill(group.astype(str), 6)),
            "region": np.array(list("pqr"))[group % 3],
            "h": rng.choice(list("ab"), row_count),
            "x": x,
            "timestamp": 1.7e9 + 3e3 * rng.standard_normal(row_count),
            "level_constant": np.cos(group),
            "w": rng.uniform(0.2, 5, row_count),
            "y": eta + rng.standard_normal(row_count),
            "count": count,
            "zero_levels": count * ~np.isin(group, [4, 17]),
            "zero_reference": count * ~np.isin(group, [0, 9]),
            "event": np.select(
                [group == 0, group == 5], [1, 0], rng.logistic(size=row_count) < eta
            ),
        }
    )


DATA = create_data(1200, 24)


@pytest.fixture
def fit_both(monkeypatch):
    """Return the function that fits a model with and without absorption."""

    def fit(fitter, formula, **options):
        dense = fitter(formula, DATA, **options)
        with monkeypatch.context() as patch:
            patch.setattr(absorbed_effect, "MIN_ABSORBED_CELL_COUNT", 10)
            patch.setattr(absorbed_effect, "MIN_CELLS_PER_OTHER_COLUMN", 0)
            return fitter(formula, DATA, **options), dense

    return fit


def assert_same_results(absorbed, dense, *getters, tolerance=1e-8):
    assert absorbed.aliased == dense.aliased
    assert [note.text for note in absorbed.notes] == [note.text for note in dense.notes]
    common = [
        lambda fit: fit.params,
        lambda fit: fit.bse,
        lambda fit: fit.cov_params(),
        lambda fit: fit.predict(DATA.head(60), interval="confidence"),
        lambda fit: fit.influence(),
        *(lambda fit, kind=kind: fit.anova(kind) for kind in (1, 2, 3, 4)),
    ]
    for get_result in (*common, *getters):
        np.testing.assert_allclose(get_result(absorbed), get_result(dense), tolerance, tolerance)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + g + h",
        "y ~ 0 + g + x",
        "y ~ level_constant + g + x",
        "y ~ g + level_constant + x + I(2 * x)",
        "y ~ region + g + spline(x, knots=2) * h",
        "y ~ region + region:g + x",
        "y ~ g * h + x",
        "y ~ g * x + h",
    ],
)
@pytest.mark.parametrize("coding", ["reference", "glm"])
def test_linear_fit_equals_the_dense_fit(fit_both, formula, coding):
    absorbed, dense = fit_both(sf.lm, formula, weights="w", coding=coding)
    assert absorbed.design.layout.absorbed is not None
    assert dense.design.layout.absorbed is None
    assert_same_results(absorbed, dense, lambda fit: fit.lsmeans("g"))


@pytest.mark.parametrize("coding", sorted(set(CODINGS) - {"polynomial"}))
def test_coding_of_another_class_does_not_prevent_absorption(fit_both, coding):
    absorbed, dense = fit_both(sf.lm, "y ~ h * x + g", coding={"h": coding})
    assert absorbed.design.layout.absorbed is not None
    assert_same_results(absorbed, dense)


def test_timestamp_keeps_its_precision(fit_both):
    for fitter, formula, options in (
        (sf.lm, "y ~ timestamp + g", {}),
        (sf.glm, "count ~ timestamp + g", {"family": "poisson"}),
    ):
        absorbed = fit_both(fitter, formula, **options)[0]
        centered = fitter(formula, DATA.assign(timestamp=DATA.timestamp - 1.7e9), **options)
        np.testing.assert_allclose(absorbed.params.iloc[1:], centered.params.iloc[1:], 1e-6)
        np.testing.assert_allclose(absorbed.bse.iloc[1:], centered.bse.iloc[1:], 1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("count ~ x + g + h", {"family": "poisson"}),
        ("count ~ region + g + x", {"family": "poisson", "link": "sqrt", "coding": "glm"}),
        ("count ~ x + g", {"family": "poisson", "cov_type": "HC3"}),
        ("count ~ x + g", {"family": "negbin"}),
        ("zero_levels ~ x + g + h", {"family": "poisson"}),
        ("zero_reference ~ x + g + h", {"family": "poisson"}),
        ("zero_reference ~ level_constant + g + x", {"family": "quasipoisson"}),
        ("event ~ h + g + x", {"family": "binomial"}),
        ("event ~ g + x", {"family": "binomial", "method": "firth"}),
    ],
)
def test_generalized_fit_equals_the_dense_fit(fit_both, formula, options):
    absorbed, dense = fit_both(sf.glm, formula, **options)
    assert absorbed.design.layout.absorbed is not None
    tests = [lambda fit, kind=kind: fit.anova(kind, test="wald") for kind in (1, 2, 3)]
    assert_same_results(absorbed, dense, *tests, lambda fit: fit.lsmeans("g"), tolerance=1e-6)


def test_refit_without_some_levels_equals_the_dense_refit(fit_both):
    rows = np.flatnonzero(~DATA.g.isin(["g000000", "g000007"]))
    absorbed, dense = (fit.refit(rows) for fit in fit_both(sf.lm, "y ~ x + g"))
    assert len(absorbed.aliased) == 2
    assert_same_results(absorbed, dense)


def test_search_and_profile_limits_equal_those_of_the_dense_fit(fit_both):
    absorbed, dense = fit_both(sf.glm, "count ~ x + g", family="poisson")
    np.testing.assert_allclose(
        absorbed.conf_int(method="profile"), dense.conf_int(method="profile"), 1e-6
    )
    absorbed, dense = (sf.forward_search(fit) for fit in fit_both(sf.lm, "y ~ x + g"))
    np.testing.assert_allclose(absorbed.params.iloc[-1], dense.params.iloc[-1], 1e-8)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("event", "binomial")])
def test_saved_model_has_a_sparse_root_and_predicts_the_same(fit_both, tmp_path, response, family):
    fit = fit_both(sf.glm, f"{response} ~ x + g", family=family)[0]
    path = tmp_path / "model.json"
    fit.save(path)
    document = json.loads(path.read_text())
    assert document["format_version"] == 1
    model = sf.load_model(path)
    np.testing.assert_allclose(
        model.predict(DATA, interval="confidence"), fit.predict(DATA, interval="confidence"), 1e-12
    )
    assert model.to_sql() == fit.to_sql()
    document["fits"][0]["predictor"]["estimates"]["covariance"]["root"]["rows"][0] = 999
    path.write_text(json.dumps(document | {"checksum": None}))
    with pytest.raises(sf.SteadfitError, match=r"covariance\.root has an index that is out of"):
        sf.load_model(path)


@pytest.fixture(scope="module")
def wide_data():
    return create_data(36_000, 12_000)


def test_wide_linear_fit_matches_the_within_estimator(wide_data):
    fit = sf.lm("y ~ x + g", wide_data)
    means = wide_data.groupby("g")[["x", "y"]].mean()
    x, y = (wide_data[["x", "y"]] - means.loc[wide_data.g].to_numpy()).to_numpy().T
    slope = x @ y / (x @ x)
    variance = np.sum((y - slope * x) ** 2) / (36_000 - 12_001)
    differences = (means - means.iloc[0]).iloc[1:]
    np.testing.assert_allclose(fit.params.iloc[2:], differences.y - slope * differences.x, 0, 1e-11)
    errors = np.sqrt(variance * (2 / 3 + differences.x**2 / (x @ x)))
    np.testing.assert_allclose(fit.bse.iloc[1:], [np.sqrt(variance / (x @ x)), *errors], 1e-10)
    reduction = sf.lm("y ~ x", wide_data).deviance - fit.deviance
    np.testing.assert_allclose(fit.anova().loc["g", ["df", "sum_sq"]], [11_999, reduction], 1e-10)
    assert "Type III tests" in str(fit.summary())
    for compute in (fit.cov_params, fit.influence, fit.design_matrix, lambda: fit.lsmeans("g")):
        with pytest.raises(sf.SteadfitError, match=r"needs a dense matrix of 12,00\d by 12,00\d"):
            compute()


def test_wide_poisson_fit_has_infinite_estimates_for_levels_without_counts(wide_data):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = sf.glm("zero_levels ~ x + g", wide_data, family="poisson")
    assert "separate zero counts" in str(caught[0].message)
    totals = wide_data.groupby("g").zero_levels.sum()
    assert (fit.params.iloc[2:] == -np.inf).tolist() == (totals.iloc[1:] == 0).tolist()
    residuals = wide_data.zero_levels - fit.predict()
    np.testing.assert_allclose(residuals.groupby(wide_data.g).sum(), 0, atol=1e-9)
    assert abs(residuals @ wide_data.x) < 1e-7


def test_wide_class_that_cannot_be_absorbed_raises_an_error(wide_data):
    with pytest.raises(sf.SteadfitError, match=r"g has 12,000 levels.*reference or glm coding"):
        sf.lm("y ~ g", wide_data, coding="effect")
    with pytest.raises(sf.SteadfitError, match="another term may separate"):
        sf.glm("x > 0 ~ x + g", wide_data, family="binomial")


def test_results_do_not_depend_on_the_thread_count(monkeypatch):
    data, results = create_data(45_000, 400), []
    for thread_count in ("1", "3"):
        monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
        fits = [
            sf.lm("y ~ x + g", data, weights="w"),
            sf.glm("count ~ x + g", data, family="poisson"),
            sf.glm("event ~ x + region", data, family="binomial", link="probit"),
        ]
        results.append(np.concatenate([[*fit.params, *fit.bse] for fit in fits]))
    np.testing.assert_array_equal(*results)
    monkeypatch.setattr(row_blocks, "_MIN_BLOCK_ROW_COUNT", len(data))
    unsplit = sf.glm("event ~ x + region", data, family="binomial", link="probit")
    np.testing.assert_allclose(fits[2].params, unsplit.params, 1e-10)


def test_command_reports_and_saves_a_wide_fit(wide_data, tmp_path, capsys):
    path, model_path = tmp_path / "data.csv", tmp_path / "model.json"
    wide_data[["y", "x", "g", "h"]].to_csv(path, index=False)
    assert main(["lm", str(path), "y ~ x + g + h", "--save", str(model_path)]) == 0
    assert "g[T.g011999]" in capsys.readouterr().out
    assert len(sf.load_model(model_path).params) == 12_002
