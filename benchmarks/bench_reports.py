"""Reports and plots, timed apart from the search that they show."""

import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Case

import steadfit as sf

FORMULA = "y ~ x0 + x1 + x2 + x3"


def create_data(row_count, outlier_fraction=0.002, level_count=20):
    rng = np.random.default_rng(row_count)
    data = pd.DataFrame(rng.standard_normal((row_count, 4))).add_prefix("x")
    signal, is_outlier = data.sum(axis=1) / 4, rng.random(row_count) < outlier_fraction
    return data.assign(
        y=signal + rng.standard_normal(row_count) + 9 * is_outlier,
        count=rng.poisson(np.exp(1 + signal)) + 40 * is_outlier,
        g=np.array([f"g{k:03d}" for k in range(level_count)])[
            rng.integers(level_count, size=row_count)
        ],
    )


def run_search(
    row_count, formula=FORMULA, fitter="lm", outlier_fraction=0.002, level_count=20, **options
):
    return sf.forward_search(
        getattr(sf, fitter)(
            formula, create_data(row_count, outlier_fraction, level_count), **options
        )
    )


def write_report(result):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "report.html"
        result.report(path)
        assert path.stat().st_size < 5_000_000
        assert "is left out" not in path.read_text(encoding="utf-8")


def fit_groups(group_count):
    data = create_data(20 * group_count).assign(g=lambda data: data.index % group_count)
    return sf.fit_each(sf.lm, FORMULA, data, by="g")


def render_png(result):
    result.plot().savefig(io.BytesIO(), format="png")


def create_report_case(name, *arguments, **options):
    """Time the first call, including imports, because a report is written once."""
    search = partial(run_search, *arguments, **options)
    return Case(f"Report of a search, {name}", search, write_report, max_seconds=10, repeat=False)


CASES = [
    create_report_case("100 rows", 100, outlier_fraction=0.05),
    create_report_case("100,000 rows", 100_000),
    create_report_case("100,000 rows, 40% outliers", 100_000, outlier_fraction=0.4),
    create_report_case("10,000 rows, 50 levels", 10_000, FORMULA + " + g", level_count=50),
    create_report_case(
        "Poisson, 100,000 rows", 100_000, "count ~ x0 + x1", "glm", family="poisson"
    ),
    Case(
        "Report of 400 small fits",
        partial(fit_groups, 400),
        write_report,
        max_seconds=10,
        repeat=False,
    ),
    Case("Overview of a search as PNG, 1,000,000 rows", partial(run_search, 1_000_000), render_png),
    Case(
        "Residual plots as PNG, 1,000,000 rows",
        lambda: sf.lm(FORMULA, create_data(1_000_000)),
        render_png,
    ),
]
