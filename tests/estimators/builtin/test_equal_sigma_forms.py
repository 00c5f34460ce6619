"""With equal σ, studies run the linear rules as φ estimators, which must match their general forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import riskmc
from support.helpers import MAX_STANDARD_ERRORS, assert_risk_close, make_fixed_theta, run_one_row

NAMES = ["eb_moments", "eb_ml", "eb_reml", "eb_adm", "eb_trend", "sure_linear", "group_linear"]
SIGMA = 3


@pytest.mark.parametrize("name", NAMES)
def test_phi_form_gives_the_estimates_of_shrink(name):
    config = {"theta": make_fixed_theta([9, 10, 12, 14, 15]), "sigma": SIGMA, "estimator": name}
    for replicate in range(1, 9):
        x = riskmc.draw(config, replicate)["x"]
        assert_allclose(riskmc.replay(config, replicate, method="full"), riskmc.shrink(x, SIGMA, name))


def test_reml_has_the_exact_risk_of_its_closed_form():
    theta = np.linspace(0, 12, 6)
    row = run_one_row(theta=make_fixed_theta(theta), sigma=SIGMA, estimator="eb_reml")
    x = np.random.default_rng(0).normal(theta, SIGMA, (400_000, theta.size))
    residuals = x - x.mean(axis=1, keepdims=True)
    shrinkage = np.minimum(1, SIGMA**2 / x.var(axis=1, ddof=1, keepdims=True))
    losses = np.square(x - shrinkage * residuals - theta).sum(axis=1)
    assert row["method"] == "sufficient"
    assert_risk_close(row, losses.mean(), losses.std() / np.sqrt(losses.size))
    assert_risk_close(row, row["exact_risk"])


def test_fitted_values_remain_available_to_metrics():
    def prior_variance(A):
        return A

    theta = np.linspace(0, 60, 6)  # The sample variance is then never below σ².
    row = run_one_row(theta=make_fixed_theta(theta), sigma=SIGMA, estimator="eb_reml", metric=prior_variance)
    assert row["prior_variance"] == pytest.approx(
        theta.var(ddof=1), abs=MAX_STANDARD_ERRORS * row["prior_variance_se"]
    )
