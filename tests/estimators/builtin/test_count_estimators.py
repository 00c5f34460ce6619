"""The estimators for Poisson and binomial counts, against slow references and published results."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from speed import numpy_estimators

import riskmc
from support import naive_fits
from support.estimator_calls import estimate_unchecked
from support.estimator_samples import assert_close_in_sigmas


def shrink_counts(z, name):
    return riskmc.shrink(z, estimator=name, model="poisson")


@pytest.mark.parametrize("k", [3, 10, 500])
@pytest.mark.parametrize("name", ["robbins", "gamma_eb", "peng"])
@pytest.mark.parametrize("scale", [0.3, 3, 300])
def test_count_estimator_matches_numpy(name, k, scale, rng):
    z = rng.poisson(rng.gamma(2, scale, (20, k))).astype(float)
    expected = numpy_estimators.ESTIMATORS[name](z, np.zeros(k), None)
    assert_allclose([shrink_counts(row, name) for row in z], expected, rtol=1e-9, atol=1e-9)


def test_robbins_and_gamma_eb_match_published_insurance_claim_results():
    """Thyrion's data, from Efron and Hastie (2016), table 6.1."""
    z = np.repeat(np.arange(8.0), [7840, 1317, 239, 42, 14, 4, 4, 1])
    first_indices = np.searchsorted(z, np.arange(7))
    published = {
        "robbins": [0.168, 0.363, 0.527, 1.33, 1.43, 6.00, 1.75],
        "gamma_eb": [0.164, 0.398, 0.632, 0.866, 1.10, 1.33, 1.57],
    }
    for name, expected in published.items():
        assert [float(f"{value:.3g}") for value in shrink_counts(z, name)[first_indices]] == expected


def test_robbins_and_peng_are_accurate_for_large_counts(rng):
    z = rng.integers(0, 5, 60) + rng.choice([0, 254, 1e12], 60)
    frequencies = Counter(z)
    expected = [(count + 1) * frequencies[count + 1] / frequencies[count] for count in z]
    assert_allclose(estimate_unchecked("robbins", z, sigma=0), expected, rtol=1e-15)
    harmonic = special.digamma(z + 1) + np.euler_gamma
    expected = z - (58 - frequencies[0]) * harmonic / (harmonic @ harmonic)
    assert_allclose(estimate_unchecked("peng", z, sigma=0), expected, rtol=1e-14, atol=1e-14)


def test_peng_has_lower_risk_than_ordinary_estimator(rng):
    theta = np.array([0.5, 1, 1, 2, 3, 0.2])
    z = rng.poisson(theta, (3000, 6))
    estimates = estimate_unchecked("peng", z, sigma=0)
    loss_reduction = ((z - theta) ** 2).sum(axis=1) - ((estimates - theta) ** 2).sum(axis=1)
    assert loss_reduction.mean() > 4 * stats.sem(loss_reduction)


@pytest.mark.parametrize(
    "z", [[0] * 30 + [1e12], [3, 0, 1e6, 40, 1e12], [0, 0, 1, 5, 255], [0, 0, 1, 5, 256]]
)
def test_gamma_eb_solves_score_equation(z):
    z = np.array(z, float)
    mean = z.mean()

    def compute_score(shape):
        return (special.digamma(z + shape) - special.digamma(shape) - np.log1p(mean / shape)).sum()

    shape = optimize.brentq(compute_score, 1e-6, 100, xtol=1e-300)
    assert_allclose(
        estimate_unchecked("gamma_eb", z, sigma=0), (z + shape) * mean / (mean + shape), rtol=1e-10
    )


def test_gamma_eb_approaches_linear_rule_for_large_counts(rng):
    z = rng.poisson(1e12 + 1e6 * rng.normal(size=200)).astype(float)
    factor = 1 - z.mean() / z.var()
    expected = z.mean() + factor * (z - z.mean())
    assert_allclose(estimate_unchecked("gamma_eb", z, sigma=0), expected, rtol=0, atol=10)  # σ is 1e6.


@pytest.mark.parametrize("z", [[2, 3, 3, 4], [0, 2], [7], [1e12, 1e12 + 5]])
def test_gamma_eb_pools_underdispersed_counts(z):
    assert_allclose(estimate_unchecked("gamma_eb", z, sigma=0), np.mean(z), rtol=1e-15)


def test_gamma_eb_matches_reference_with_exposures():
    rng = np.random.default_rng(16)
    for k, shape, min_exposure, max_exposure in (
        (5, 1, 1, 9),
        (60, 0.1, 0.1, 1e3),
        (40, 1e3, 1, 50),
        (30, 20, 1e2, 1e5),
        (200, 2, 0.01, 1),
    ):
        exposure = np.exp(rng.uniform(np.log(min_exposure), np.log(max_exposure), k))
        z = rng.poisson(exposure * rng.gamma(shape, 1 / shape, k))
        actual = riskmc.shrink(z, estimator="gamma_eb", exposure=exposure * 1e5) * 1e5
        assert_close_in_sigmas(actual, naive_fits.gamma_eb(z, exposure), exposure**-0.5, 2e-4)


def test_beta_eb_matches_reference():
    rng = np.random.default_rng(17)
    for k, alpha, beta, max_trials in (
        (6, 2, 2, 9),
        (50, 0.2, 0.3, 30),
        (40, 900, 100, 40),
        (30, 300, 2, 20_000),
        (200, 1, 40, 6),
    ):
        trials = rng.integers(1, max_trials, k)
        z = rng.binomial(trials, rng.beta(alpha, beta, k))
        actual = riskmc.shrink(z, estimator="beta_eb", trials=trials)
        assert_close_in_sigmas(actual, naive_fits.beta_eb(z, trials), trials**-0.5, 2e-4)


def test_conjugate_priors_find_global_maximum_of_bimodal_likelihood():
    """The two large units give a local maximum at zero dispersion, and the small units a higher one."""
    z = np.array([5000, 5000, *[0, 10] * 6])
    sizes = np.array([10_000, 10_000, *[10] * 12])
    assert_allclose(riskmc.shrink(z, None, "beta_eb", trials=sizes), naive_fits.beta_eb(z, sizes), atol=1e-5)
    assert_allclose(
        riskmc.shrink(z, None, "gamma_eb", exposure=sizes), naive_fits.gamma_eb(z, sizes), atol=1e-5
    )


def test_conjugate_priors_are_point_masses_for_underdispersed_counts():
    sizes = np.array([1e4, 2e4, 3e6, 4e4])
    assert riskmc.fit(sizes / 4, None, "gamma_eb", exposure=sizes).fitted["shape"] == np.inf
    assert riskmc.fit(sizes / 4, None, "beta_eb", trials=sizes).fitted["alpha"] == np.inf


def test_conjugate_priors_approach_eb_ml_for_large_counts():
    rng = np.random.default_rng(18)
    trials = np.round(rng.uniform(1e9, 5e9, 50))
    z = rng.binomial(trials.astype(int), 0.3 + 1e-5 * rng.normal(size=50))
    for name, size_keyword, variance in (("beta_eb", "trials", 0.21), ("gamma_eb", "exposure", 0.3)):
        sigma = np.sqrt(variance / trials)
        actual = riskmc.shrink(z, None, name, **{size_keyword: trials})
        assert_close_in_sigmas(actual, riskmc.shrink(z / trials, sigma, "eb_ml"), sigma, 1e-3)


@pytest.mark.parametrize("name", ["beta_eb", "npmle", "auto"])
def test_count_estimator_handles_proportions_of_zero_and_one(name):
    trials = np.arange(2, 32)
    zeros = np.zeros_like(trials)
    # The prior of `location_scale` is never a point mass, so `auto` allows for a fraction of one event.
    tolerance = 0.5 / trials.sum() if name == "auto" else 1e-12
    for z in (zeros, trials):
        fit = riskmc.fit(z, None, name, trials=trials)
        assert_allclose(fit.estimate, z / trials, atol=tolerance)
        assert ((fit.low <= fit.estimate) & (fit.estimate <= fit.high) & (fit.low < fit.high)).all()
    assert_allclose(riskmc.shrink([1, 0, 0, 1, 1], None, name, trials=1).mean(), 0.6, atol=1e-6)
    assert_allclose(riskmc.shrink([3], None, name, trials=[4]), 0.75)
    rates = riskmc.shrink(zeros, None, name.replace("beta", "gamma"), exposure=trials)
    assert_allclose(rates, 0, atol=tolerance if name == "auto" else 0)


def test_peng_ties_with_ordinary_estimator_only_below_three_means():
    theta = {"shape": "constant", "value": [0.1, 2]}
    study = {"model": "poisson", "k": [1, 2, 3], "loss": "squared", "theta": theta, "estimator": "peng"}
    for row in riskmc.run(study, replicates=2000).to_pylist():
        assert (row["verdict"] == "tie") == (row["k"] < 3)
        if row["k"] < 3:
            assert (row["excess"], row["risk_se"], row["flags"]) == (0, 0, "")
