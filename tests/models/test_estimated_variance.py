"""Simulations of the normal model with σ estimated on `df` degrees of freedom."""

import numpy as np
import pytest
from scipy import stats

import riskmc
from support.helpers import (
    MAX_STANDARD_ERRORS,
    assert_risk_close,
    make_fixed_theta,
    make_spike_theta,
    run_one_row,
    run_rows,
)
from support.model_checks import DRAW_COUNT, assert_distribution, assert_run_rejects, draw_batch


@pytest.mark.parametrize("df", [1, 4, 300])
def test_estimated_variance_is_independent_scaled_chi_square(df):
    batch = draw_batch({"k": 1, "sigma": 3, "df": df, "theta": {"shape": "gamma", "alpha": df / 2}})
    assert_distribution(df * (batch.sigma / 3) ** 2, stats.chi2(df))
    assert_distribution((batch.x - batch.theta) / batch.sigma, stats.t(df))
    assert abs(np.corrcoef(batch.sigma.T, batch.theta.T)[0, 1]) < MAX_STANDARD_ERRORS / np.sqrt(DRAW_COUNT)


@pytest.mark.parametrize(("name", "offset"), [("james_stein", 2), ("efron_morris", 3)])
def test_estimated_variance_scales_excess_by_df_over_df_plus_2(name, offset):
    """Check James and Stein (1961). Known σ gives −(k − offset)² E[1/(k − offset + 2J)], with J Poisson."""
    rows = run_rows(
        k=[offset + 1, 10], sigma=2, df=[1, 3, 20], theta=make_spike_theta([0, 6]), estimator=name
    )
    for row in rows:
        k = row["k"]
        df = row["df"]
        noncentrality = row["theta_norm"] ** 2 / 4
        if name == "efron_morris":
            noncentrality *= 1 - 1 / k
        inverse_moment = stats.poisson(noncentrality / 2).expect(lambda j, k=k: 1 / (k - offset + 2 * j))
        excess = -4 * (k - offset) ** 2 * inverse_moment * df / (df + 2)
        assert row["exact_excess"] == pytest.approx(excess, rel=1e-8)
        assert row["c"] == pytest.approx((k - offset) * df / (df + 2))
        assert row["sigmas"] == f"df={df:g}"
        assert_risk_close(row, 4 * k + excess)


def test_estimated_variance_risks_match_numpy_reference():
    def shrink_by_sigma(x, sigma, df):
        return x / (1 + df * sigma)

    rng = np.random.default_rng(3)
    theta = np.array([2.0, 0, 0, 0, 0, 0])
    x = theta + rng.normal(size=(10**6, 6))
    sigma_estimate = np.sqrt(rng.chisquare(4, (10**6, 1)) / 4)
    s2 = (x * x).sum(1, keepdims=True) / sigma_estimate**2
    reference_estimates = {
        "ordinary": x,
        "james_stein_plus": x * np.maximum(0, 1 - 4 * 4 / 6 / s2),
        "pretest": x * (s2 / 6 > stats.f.ppf(0.95, 6, 4)),
        "soft_threshold": x - np.clip(x, -sigma_estimate, sigma_estimate),
        "shrink_by_sigma": x / (1 + 4 * sigma_estimate),
    }
    soft_threshold = {"name": "soft_threshold", "threshold": 1}
    rows = run_rows(
        df=4,
        theta=make_fixed_theta(theta),
        estimator=["ordinary", "james_stein_plus", "pretest", soft_threshold, shrink_by_sigma],
        loss="normalized",
        metric="coverage",
    )
    for row in rows:
        losses = ((reference_estimates[row["estimator"]] - theta) ** 2).sum(1)
        assert_risk_close(row, losses.mean(), losses.std() / 1000)
    ordinary, james_stein_plus, *_ = rows
    assert_risk_close(james_stein_plus, james_stein_plus["exact_risk"])
    assert abs(ordinary["coverage"] - 0.95) < MAX_STANDARD_ERRORS * ordinary["coverage_se"]


def test_estimated_variance_applies_if_data_function_returns_x():
    def draw_data(rng, k):
        return {"theta": np.zeros(k), "x": rng.normal(size=k)}

    row = run_one_row(k=12, sigma=1, df=2, data=draw_data, estimator="james_stein", replicates=4000)
    assert_risk_close(row, 7)


def test_estimated_variance_widens_posterior_interval():
    fit = riskmc.fit([0.0, 1], 1, "bayes", tau=1e6, df=5)
    assert fit.high - fit.estimate == pytest.approx(stats.t.ppf(0.975, 5))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"df": 0.5}, "must be at least 1"),
        (
            {
                "df": 3,
                "theta": {"shape": "student_t", "df": 5},
                "estimator": {"name": "james_stein", "c": "df"},
            },
            "is ambiguous",
        ),
    ],
)
def test_df_validation_rejects_invalid_config(overrides, message):
    assert_run_rejects(overrides, message)
