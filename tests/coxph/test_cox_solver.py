"""The partial likelihood against its definition, and the solver's statuses."""

from itertools import combinations

import numpy as np
import pytest

from steadfit.solvers.cox import newton
from steadfit.solvers.cox.likelihood import (
    BRESLOW,
    DISCRETE,
    EFRON,
    compute_efron_sums,
    evaluate_likelihood,
)
from steadfit.solvers.cox.risk_sets import SurvivalData
from steadfit.solvers.cox.warm_start import compute_next_start, solve_from_start
from steadfit.solvers.status import Status

# Like the orthogonalization of a design, this spreads a level over several columns.
MIXING = np.array([[1.0, 0.0, 0.01], [0.0, 1.0, 0.01], [0.0, 0.0, 1.0]])


def build_survival_data(x, time, event, stratum=None):
    ones = np.ones(len(time))
    return SurvivalData.from_unsorted(
        np.asarray(x, float).reshape(len(time), -1),
        np.asarray(time, float),
        np.asarray(event, bool),
        stratum=np.zeros(len(time), np.int64) if stratum is None else stratum,
        offset=0 * ones,
        weight=ones,
        count=ones,
    )


def build_subset_risk_sets(data, rows):
    return data.build_risk_sets(np.isin(data.order, rows).astype(float))


def simulate_tied_data(n=24):
    rng = np.random.default_rng(1)
    return rng.normal(size=(n, 2)), rng.integers(1, 5, n), rng.random(n) < 0.7, np.arange(n) % 2


def compute_reference_llf(beta, ties, x, time, event, stratum):
    risk, llf = np.exp(x @ beta), 0.0
    for level, event_time in set(zip(stratum[event], time[event], strict=True)):
        at_risk = risk[(stratum == level) & (time >= event_time)]
        event_risks = risk[(stratum == level) & (time == event_time) & event]
        fractions = np.arange(len(event_risks)) / len(event_risks) * (ties == EFRON)
        total = np.prod(at_risk.sum() - fractions * event_risks.sum())
        if ties == DISCRETE:
            total = sum(map(np.prod, combinations(at_risk, len(event_risks))))
        llf += np.log(event_risks.prod() / total)
    return llf


@pytest.mark.parametrize("ties", [BRESLOW, EFRON, DISCRETE])
def test_likelihood_and_derivatives_away_from_the_optimum(ties):
    case, beta = simulate_tied_data(), np.array([1.5, -2.0])
    data = build_survival_data(*case)
    sets = data.build_risk_sets()

    def evaluate_at(point):
        return evaluate_likelihood(sets, point, ties, np.ones(len(sets.event_starts)))

    llf, score, information = evaluate_at(beta)
    assert llf == pytest.approx(compute_reference_llf(beta / data.scale, ties, *case), rel=1e-12)
    for k, step in enumerate(1e-5 * np.eye(2)):
        above, below = evaluate_at(beta + step), evaluate_at(beta - step)
        assert score[k] == pytest.approx((above[0] - below[0]) / 2e-5, rel=1e-7)
        np.testing.assert_allclose(information[k], (below[1] - above[1]) / 2e-5, rtol=1e-6)


def test_efron_quadrature_matches_direct_summation():
    d = 300_000
    f = np.arange(d) / d
    remaining_risk = 2.0 - 2.0 * f
    terms = [
        np.log(remaining_risk),
        1 / remaining_risk,
        f / remaining_risk,
        remaining_risk**-2,
        f * remaining_risk**-2,
        f**2 * remaining_risk**-2,
    ]
    np.testing.assert_allclose(
        compute_efron_sums(2.0, 2.0, float(d)), np.mean(terms, axis=1), rtol=1e-12
    )


@pytest.mark.parametrize("ties", [BRESLOW, EFRON, DISCRETE])
def test_a_subset_with_a_warm_start_is_the_fit_of_those_rows(ties):
    case, rows = simulate_tied_data(60), np.arange(5, 50)
    full_data, subset_data = (
        build_survival_data(*case),
        build_survival_data(*(values[rows] for values in case)),
    )
    warm = newton.solve_cox(
        build_subset_risk_sets(full_data, rows), ties, start=np.array([3.0, -3.0])
    )
    cold = newton.solve_cox(subset_data.build_risk_sets(), ties)
    assert warm.status == cold.status == Status.CONVERGED
    np.testing.assert_allclose(
        warm.coefficients / full_data.scale, cold.coefficients / subset_data.scale
    )
    assert warm.llf == pytest.approx(cold.llf, rel=1e-12)


def test_degenerate_subsets_return_a_status():
    data = build_survival_data([1, 1, 1, 0, 0, 0, 1], range(7), [1, 1, 1, 1, 1, 0, 0])
    expected = {
        (0, 1, 2): Status.SINGULAR,
        (5, 6): Status.SINGULAR,
        (0, 1, 2, 3, 4, 5): Status.UNBOUNDED,
        tuple(range(7)): Status.CONVERGED,
    }
    for rows, status in expected.items():
        assert newton.solve_cox(build_subset_risk_sets(data, rows), EFRON).status == status


@pytest.mark.parametrize("seed", range(4))
def test_an_overshoot_in_a_rare_level_does_not_stop_the_other_coefficients(seed):
    # The only row of a level fails first, so the first Newton step in that level is enormous.
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3000, 2))
    time, event = rng.exponential(np.exp(-4 * x[:, 0])), np.ones(3000)
    first = time.argmin()
    x[first] = -2
    with_level = build_survival_data(np.c_[x, np.arange(3000) == first] @ MIXING, time, event)
    without_row = build_survival_data(*(np.delete(v, first, 0) for v in (x, time, event)))
    actual, expected = (
        newton.solve_cox(data.build_risk_sets(), EFRON) for data in (with_level, without_row)
    )
    assert actual.status == Status.UNBOUNDED
    assert actual.llf == pytest.approx(expected.llf, abs=1e-5)
    np.testing.assert_allclose(
        (MIXING @ (actual.coefficients / with_level.scale))[:2],
        expected.coefficients / without_row.scale,
        atol=1e-6,
    )


@pytest.mark.parametrize("has_empty_level", [False, True])
def test_a_start_from_a_similar_subset_reaches_the_same_maximum(has_empty_level):
    rng = np.random.default_rng(2)
    levels, time, event = np.arange(600) % 31, rng.exponential(size=600), rng.random(600) < 0.8
    event &= (levels != 3) | (not has_empty_level)
    data = build_survival_data(np.eye(31)[levels, 1:], time, event)
    previous = newton.solve_cox(build_subset_risk_sets(data, np.arange(590)), EFRON)
    root, sets = None if has_empty_level else previous.root, data.build_risk_sets()
    warm = solve_from_start(sets, EFRON, compute_next_start(previous), root, 1e-5)
    cold = newton.solve_cox(sets, EFRON)
    assert warm.status == cold.status == previous.status
    np.testing.assert_allclose(*(np.delete(s.coefficients, 2) for s in (warm, cold)), atol=1e-7)
