"""Exact risks, compared with reference values, published figures and closed forms."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

import riskmc
from support.exact_cases import REFERENCE_CASES, make_reference_config
from support.helpers import make_fixed_theta, make_spike_theta, run_one_row, run_rows

PRETEST_ABSOLUTE_TOLERANCE = 1e-12
"""The excess of `pretest` can be exponentially small."""


@pytest.mark.parametrize("estimator", sorted({case["estimator"] for case in REFERENCE_CASES}))
def test_exact_excess_matches_reference_values(estimator):
    tolerance = PRETEST_ABSOLUTE_TOLERANCE if estimator == "pretest" else 0
    for case in REFERENCE_CASES:
        if case["estimator"] != estimator:
            continue
        row = run_one_row(**make_reference_config(case), method="exact")
        assert row["exact_excess"] == pytest.approx(float(case["excess"]), rel=1e-9, abs=tolerance), case
        assert (row["risk"], row["risk_se"], row["replicates"]) == (row["exact_risk"], 0, 0)
        assert row["method"] == "exact"


def test_exact_risk_of_james_stein_matches_published_value():
    theta = make_fixed_theta([0.1, 0.2, 0.3, 0.15, 0.11, 0.87])
    row = run_one_row(theta=theta, sigma="1/sqrt(20)", estimator="james_stein", method="exact")
    assert (row["ordinary_risk"], row["risk"]) == pytest.approx((0.3, 0.2617), abs=5e-5)


def test_exact_risk_of_clevenson_zidek_matches_published_values():
    config = {"model": "poisson", "estimator": "clevenson_zidek", "method": "exact"}
    row = run_one_row(theta=make_fixed_theta([0.01] * 5), **config)
    assert row["risk"] == pytest.approx(0.25286, abs=5e-6)
    theta = make_fixed_theta([9.1] + [0.1] * 9)
    normalized, squared = run_rows(theta=theta, loss=["normalized", "squared"], **config)
    gain = stats.poisson(10).expect(lambda t: 9 * t / (t + 9) * ((2 * t + 9) / 10 - 2))  # Stigler's (4.3).
    assert normalized["risk"] == pytest.approx(10 - gain, rel=1e-9)
    assert squared["risk"] == pytest.approx(23.1, abs=5e-2)


def test_exact_risk_of_soft_threshold_matches_closed_form_for_many_distinct_means():
    theta = np.linspace(-3, 20, 100_000)
    t = 2.0
    zero_probability = stats.norm.cdf(t - theta) - stats.norm.cdf(-t - theta)
    boundary_terms = (t - theta) * stats.norm.pdf(t + theta) + (t + theta) * stats.norm.pdf(t - theta)
    expected = (1 + t * t + (theta**2 - t * t - 1) * zero_probability - boundary_terms).sum()
    estimator = {"name": "soft_threshold", "threshold": t}
    row = run_one_row(theta=make_fixed_theta(theta), estimator=estimator, method="exact")
    assert row["risk"] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(("mean", "threshold"), [(0.3, 0.002), (0, 1), (2, 2), (40, 39)])
def test_exact_risk_of_hard_threshold_matches_scipy_under_absolute_loss(mean, threshold):
    def compute_integrand(x):
        return abs(x * (abs(x) > threshold) - mean) * stats.norm.pdf(x - mean)

    breakpoints = [max(-threshold, mean - 9), threshold, mean]
    expected, _ = integrate.quad(compute_integrand, mean - 10, mean + 10, points=breakpoints, epsabs=1e-13)
    estimator = {"name": "hard_threshold", "threshold": threshold}
    row = run_one_row(theta=make_fixed_theta([mean]), estimator=estimator, loss="absolute", method="exact")
    assert row["risk"] == pytest.approx(expected, rel=1e-9)


def test_exact_bayes_risks_match_closed_forms_under_normal_prior():
    estimators = [{"name": "bayes", "tau": 3, "mean": 5}, "efron_morris"]
    prior = {"shape": "normal", "mean": 5, "sd": 3}
    bayes, empirical_bayes = run_rows(k=12, sigma=2, theta=prior, estimator=estimators, method="exact")
    assert bayes["excess"] == pytest.approx(-12 * 16 / 13, rel=1e-10)
    assert empirical_bayes["excess"] == pytest.approx(-9 * 16 / 13, rel=1e-10)


def compute_poisson_deviation(mean):
    return stats.poisson(mean).expect(lambda z: abs(z - mean))


@pytest.mark.parametrize(
    ("means", "expected"),
    [
        ([0, 0.4, 7], compute_poisson_deviation(0.4) + compute_poisson_deviation(7)),
        ([0, 0, 1e11], math.sqrt(2e11 / math.pi)),
    ],
)
def test_exact_ordinary_risk_of_counts_is_mean_absolute_deviation(means, expected):
    theta = make_fixed_theta(means)
    row = run_one_row(model="poisson", theta=theta, estimator="ordinary", loss="absolute", method="exact")
    assert row["risk"] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    "prior",
    [
        {"shape": "normal", "sd": 0},
        {"shape": "laplace", "scale": 0},
        {"shape": "student_t", "scale": 0, "df": 3},
    ],
)
def test_exact_ordinary_risk_treats_degenerate_prior_as_fixed_poisson_mean(prior):
    row = run_one_row(model="poisson", k=10, loss="absolute", theta=prior | {"mean": 5}, estimator="ordinary")
    assert row["risk"] == pytest.approx(10 * compute_poisson_deviation(5))


def test_exact_risk_is_omitted_if_integrand_is_large_at_end_of_range():
    row = run_one_row(k=1, theta=make_spike_theta(0), estimator={"rule": "exp(5 * x)"})
    assert row["exact_risk"] is None


def test_james_stein_ties_at_the_limit_of_dominance_with_an_estimated_variance():
    # The limit is c = 2(k − 2)·df/(df + 2).
    config = {"k": 10, "df": 2, "theta": {"shape": "spike", "norm": [0, 2]}, "method": "exact"}
    table = riskmc.run(config, estimator={"name": "james_stein", "c": 8})
    assert table["verdict"].to_pylist() == ["tie", "tie"]


@pytest.mark.parametrize(("k", "df"), [(100, 2), (100, 10), (100_000, 2)])
def test_positive_part_with_estimated_variance_is_exact_at_large_k(k, df):
    config = {"k": k, "df": df, "theta": {"shape": "spike", "norm": 0}, "estimator": "james_stein_plus"}
    c = (k - 2) * df / (df + 2)

    # S²/(kW) is F(k, df), and S² + df·W is χ²(k + df), independently of it.
    def compute_weighted_loss(ratio):
        fraction = k * ratio / (k * ratio + df)
        return (1 - c / (k * ratio)) ** 2 * fraction * (k + df) * stats.f.pdf(ratio, k, df)

    expected = integrate.quad(compute_weighted_loss, c / k, np.inf, epsrel=1e-11)[0]
    assert riskmc.run(config, method="exact")["exact_risk"][0].as_py() == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("low", [-0.05, 2.95])
def test_absolute_risk_of_many_distinct_means_matches_its_closed_form(low):
    theta = np.linspace(low, low + 0.1, 100)
    estimator = {"name": "hard_threshold", "threshold": 3}
    row = run_one_row(theta=make_fixed_theta(theta), estimator=estimator, loss="absolute", method="exact")
    lower = -3 - theta
    upper = 3 - theta

    def integrate_absolute_noise(limit):
        return np.sign(limit) * (stats.norm.pdf(0) - stats.norm.pdf(limit))

    kept_error = 2 * stats.norm.pdf(0) - integrate_absolute_noise(upper) + integrate_absolute_noise(lower)
    zeroed_error = abs(theta) * (stats.norm.cdf(upper) - stats.norm.cdf(lower))
    assert row["risk"] == pytest.approx((kept_error + zeroed_error).sum(), rel=1e-9)
