"""The sparse prediction error variance equals the textbook formula in dense matrices."""

import numpy as np
import pytest
from saved_model_cases import TRAINING_DATA, create_new_data, fit_case
from scipy import stats
from scipy.linalg import block_diag


def build_random_design(fit, data):
    """Return Z and G, with a block for each group of each term."""
    predictor = fit.build_predictor()
    sample = predictor.inputs.select_rows(data, predictor.list_sources())
    columns, covariances = [], []
    for term in predictor.terms:
        indicators = np.eye(len(term.values))[term.groups.encode_rows(sample)]
        products = indicators[:, :, None] * term.build_columns(sample)[:, None]
        columns.append(products.reshape(len(data), -1))
        covariances += [term.covariance] * len(term.values)
    return np.hstack(columns), block_diag(*covariances)


@pytest.mark.parametrize("name", ["lme", "lme-crossed", "lme-repeated-random"])
def test_confidence_limits_within_groups_match_the_dense_formula(name):
    fit, new = fit_case(name), create_new_data()[7:]
    (z, g), new_z = build_random_design(fit, TRAINING_DATA), build_random_design(fit, new)[0]
    x, new_x = fit.design.x, fit.design.encoder.encode_rows(new).x
    residual = fit.scale * np.eye(len(x))
    if name == "lme-repeated-random":
        residual = np.kron(np.eye(len(x) // 3), fit.residual_cov)
    residual /= np.sqrt(np.outer(fit.sample.weights, fit.sample.weights))
    precision, cross = np.linalg.inv(z @ g @ z.T + residual), new_z @ g @ z.T
    adjusted = new_x - cross @ precision @ x
    covariance = new_z @ g @ new_z.T - cross @ precision @ cross.T
    covariance += adjusted @ np.linalg.inv(x.T @ precision @ x) @ adjusted.T
    critical = stats.t.ppf(0.975, fit.estimates.compute_row_df(new_x))
    limits = fit.predict(new, interval="confidence")
    np.testing.assert_allclose(
        limits.upper - limits.fit, critical * np.diag(covariance) ** 0.5, 1e-7
    )
