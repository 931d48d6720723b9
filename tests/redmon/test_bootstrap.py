"""Bootstrap and plots of reduced monotonic regression."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import steadfit as sf

X = np.arange(120.0)
NOISE = np.random.default_rng(3).standard_normal(120)


def test_strong_step_has_narrower_interval_than_weak_step():
    y = 12.0 * (X >= 40) + 1.2 * (X >= 80) + NOISE
    bootstrap = sf.redmon("y ~ x", {"x": X, "y": y}).bootstrap(300)
    strong_cut, weak_cut = bootstrap.cuts.iloc[0], bootstrap.cuts.iloc[-1]
    assert (strong_cut.name, strong_cut["nearby"]) == (39.5, 1)
    assert 37 < strong_cut["lower"] <= 39.5 <= strong_cut["upper"] < 42
    assert weak_cut["upper"] - weak_cut["lower"] > 2 * (strong_cut["upper"] - strong_cut["lower"])
    assert bootstrap.directions.to_dict() == {"up": 1, "down": 0, "flat": 0}
    assert bootstrap.all_cuts.sum() == pytest.approx(
        bootstrap.levels @ (bootstrap.levels.index - 1)
    )
    assert bootstrap.all_cuts[39.5] == strong_cut["same"]
    assert "Number of levels" in bootstrap.summary()


def test_band_of_large_step_matches_intervals_of_two_means():
    y = 50.0 * (X >= 60) + NOISE
    band = sf.redmon("y ~ x", {"x": X // 60, "y": y}).bootstrap(2000).band
    errors = NOISE.reshape(2, 60).std(axis=1) / np.sqrt(60)
    assert_allclose(band["upper"] - band["lower"], 2 * 1.96 * errors, rtol=0.07)


def test_flat_fit_has_empty_cut_table():
    bootstrap = sf.redmon("y ~ x", {"x": X, "y": (-1) ** X}).bootstrap(100)
    assert bootstrap.cuts.empty
    assert bootstrap.directions["flat"] == bootstrap.levels[1] > 0.8
    assert "(none)" in bootstrap.summary()


@pytest.mark.parametrize("options", [{"resamples": 0}, {"alpha": 1}, {"seed": 0.5}])
def test_invalid_option_error_names_the_option(options):
    with pytest.raises(sf.SteadfitError, match=next(iter(options))):
        sf.redmon("y ~ x", {"x": X, "y": X + NOISE}).bootstrap(**options)


def test_plot_shows_data_both_fits_and_band():
    fit = sf.redmon("dist ~ speed", sf.datasets.load("cars"))
    (ax,) = fit.plot(band=fit.bootstrap(50, alpha=0.1)).axes
    isotonic, reduced = ax.lines
    assert len(ax.collections[0].get_offsets()) == 50
    assert_allclose(np.unique(isotonic.get_ydata()), fit.isotonic_levels["mean"])
    assert reduced.get_xdata().tolist() == [4, 12.5, 12.5, 23.5, 23.5, 25]
    assert "90% bootstrap band" in ax.get_legend().get_texts()[-1].get_text()


@pytest.mark.filterwarnings("ignore:The response y is constant")
@pytest.mark.parametrize("y", [X * 0, X // 40, X, NOISE], ids=["constant", "exact", "line", "flat"])
def test_path_plot_has_one_point_per_merge(y):
    fit = sf.redmon("y ~ x", {"x": X, "y": y})
    y_values = fit.plot("path").axes[0].lines[0].get_ydata()
    assert len(y_values) == len(fit.path)
    assert np.isfinite(y_values).all()
