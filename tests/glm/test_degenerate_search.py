"""Steps that continue a separated or boundary fit equal the fits of their subsets."""

import numpy as np
import pandas as pd
import pytest

import steadfit as sf
from steadfit.search.adapters.glm import subset_solver
from steadfit.solvers.glm import separation
from steadfit.solvers.glm.solve import build_failed_solution
from steadfit.solvers.status import Status


def create_data(row_count, level_count=6):
    rng = np.random.default_rng(2)
    x, uniforms = rng.standard_normal(row_count), rng.random(row_count)
    data = pd.DataFrame({"x": x, "g": pd.Categorical(np.arange(row_count) % level_count)})
    return data.assign(y=1 * (uniforms < np.exp(-1.5 + 0.4 * x)))


@pytest.mark.parametrize(
    ("formula", "level_count", "options", "status"),
    [
        ("y ~ x", 6, {"family": "binomial", "link": "log"}, Status.BOUNDARY),
        ("y ~ x + g", 12, {"family": "binomial"}, Status.UNBOUNDED),
        ("y ~ x + g", 48, {"family": "poisson"}, Status.UNBOUNDED),  # Indexed indicator columns.
    ],
)
@pytest.mark.filterwarnings("ignore:.*separate zero counts")
def test_continued_steps_equal_cold_fits(formula, level_count, options, status):
    search = sf.forward_search(sf.glm(formula, create_data(240, level_count), **options))
    path, compared_count = search.path, 0
    for index, (subset, _) in zip(
        range(0, len(path.sizes), 5), path.iterate_subsets(path.sizes[::5], 240), strict=True
    ):
        with np.errstate(all="ignore"):
            step = search.adapter.fit_subset(subset, None)
        if step.status == status and step.coefficients is not None:
            assert path.status[index] == status
            np.testing.assert_allclose(path.coefficients[index], step.coefficients, atol=1e-4)
            assert path.statistics[index, 2] == pytest.approx(step.statistics[2], abs=1e-6)
            compared_count += 1
    assert compared_count >= 5


def test_projection_and_linear_program_separate_the_same_rows(monkeypatch):
    rng = np.random.default_rng(0)
    problems = []
    for _ in range(20):
        x = np.c_[np.eye(5)[np.arange(30) % 5], rng.standard_normal(30)]
        problems.append((x, np.sign(x @ rng.normal(0, 2, 6) + rng.standard_normal(30))))

    def list_separated_rows():
        results = (separation.find_separation(x, signs, np.zeros(6)) for x, signs in problems)
        return [[] if found is None else np.flatnonzero(found.rows).tolist() for found in results]

    by_projection = list_separated_rows()
    monkeypatch.setattr(separation, "_project_onto_cone", lambda *arguments: None)
    assert by_projection == list_separated_rows()
    assert any(0 < len(rows) < 30 for rows in by_projection)


def test_failing_subsets_are_retried_at_growing_intervals(monkeypatch):
    fit, sizes = sf.glm("y ~ x", create_data(600), family="poisson"), []
    solve_glm = subset_solver.solve_glm

    def fail_in_the_middle(problem, *arguments):
        if not 400 <= len(problem.y) < 500:
            return solve_glm(problem, *arguments)
        sizes.append(len(problem.y))
        return build_failed_solution(problem, Status.FAILED)

    monkeypatch.setattr(subset_solver, "solve_glm", fail_in_the_middle)
    monkeypatch.setattr(subset_solver, "continue_separated_fit", lambda *arguments: None)
    status = sf.forward_search(fit).steps["status"]
    assert (status.loc[490:499] == "failed").all()
    assert (status.loc[513:] == "converged").all()
    assert np.diff(sizes)[:5].tolist() == [2, 3, 5, 9, 13]
