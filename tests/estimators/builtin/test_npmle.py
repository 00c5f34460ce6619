"""Posterior means under discrete priors: `npmle` and `oracle_separable`, against slow references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from speed import numpy_estimators

import riskmc
from support import naive_fits
from support.estimator_calls import estimate_vector
from support.estimator_samples import assert_close_in_sigmas, draw_observations, draw_sparse_sample


@pytest.mark.parametrize("k", [1, 5, 70, 900])
@pytest.mark.parametrize("scale", [0.01, 2, 300])
@pytest.mark.parametrize("noise", ["equal", "unequal", "poisson"])
def test_oracle_separable_matches_direct_sum_over_theta(noise, scale, k, rng):
    sigma = {"equal": np.full(k, 0.7), "unequal": 10 ** rng.uniform(-2, 2, k), "poisson": np.zeros(k)}[noise]
    theta = rng.gamma(2, scale, k) * (rng.random(k) < 0.9)
    x = draw_observations(rng, theta, sigma)
    x[0] += 40  # An outlier under the model.
    expected = numpy_estimators.oracle_separable(x[None], sigma, theta)[0]
    assert_allclose(estimate_vector("oracle_separable", x, sigma, theta), expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("k", [2, 10, 300])
@pytest.mark.parametrize("scale", [0.1, 1, 10])
@pytest.mark.parametrize("noise", ["equal", "unequal", "poisson"])
def test_npmle_matches_dense_fit_on_same_grid(noise, scale, k, rng):
    """Binning is the only approximation here, and it may change an estimate by 1e-4σ."""
    sigma = {"equal": np.full(k, 0.7), "unequal": rng.uniform(0.6, 1.1, k), "poisson": np.zeros(k)}[noise]
    x = draw_observations(rng, rng.gamma(2, scale, k), sigma)
    expected = numpy_estimators.dense_npmle(x[None], sigma, None, tolerance=1e-11)[0]
    tolerance = 7e-5 if noise == "equal" else 1e-7
    assert_allclose(estimate_vector("npmle", x, sigma), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("scale", [0.1, 10])
def test_binned_benchmark_peer_matches_dense_fit(scale, rng):
    sigma = np.full(1000, 0.7)
    x = rng.normal(rng.gamma(2, scale, sigma.size), sigma)[None]
    expected = numpy_estimators.dense_npmle(x, sigma, None, tolerance=1e-11)
    assert_allclose(numpy_estimators.npmle(x, sigma, None, tolerance=1e-11), expected, rtol=0, atol=7e-5)


@pytest.mark.parametrize("k", [200, 11_000])
def test_npmle_is_accurate_with_coarser_lattices_for_larger_sigma(k, rng):
    """The grids differ, so the estimates agree only to a fraction of the grid spacing σ/16."""
    sigma = rng.uniform(0.5, 2.5, k)
    x = rng.normal(rng.choice([0.0, 3.0], k), sigma)
    expected = numpy_estimators.dense_npmle(x[None], sigma, None)[0]
    errors = (riskmc.shrink(x, sigma, "npmle") - expected) / sigma
    assert np.sqrt(np.mean(errors**2)) < 1 / 160


@pytest.mark.parametrize("size_keyword", ["exposure", "trials"])
@pytest.mark.parametrize("max_size_multiple", [1, 12])
def test_npmle_matches_reference_for_counts_with_sizes(size_keyword, max_size_multiple):
    """The grids differ, which changes an estimate by a fraction of its standard error."""
    rng = np.random.default_rng(19)
    sizes = 10 * rng.integers(1, max_size_multiple + 1, 120)
    rates = rng.choice([0, 0.2, 0.7, 1], 120)
    if size_keyword == "trials":
        z = rng.binomial(sizes, rates)
        atoms = np.sin(np.linspace(0, np.pi / 2, 500)) ** 2
        likelihoods = stats.binom.pmf(z[:, None], sizes[:, None], atoms)
    else:
        z = rng.poisson(sizes * rates)
        atoms = np.linspace(0, 1.5, 500) ** 2
        likelihoods = stats.poisson.pmf(z[:, None], sizes[:, None] * atoms)
    actual = riskmc.shrink(z, None, "npmle", **{size_keyword: sizes})
    assert_close_in_sigmas(actual, naive_fits.npmle(likelihoods, atoms), sizes**-0.5, 0.03)


def test_npmle_separates_two_points_only_beyond_two_sigma():
    assert_allclose(riskmc.shrink([-0.75, 0.75], 1, "npmle"), 0, atol=1e-9)
    atom = optimize.brentq(lambda a: a - 1.5 * np.tanh(1.5 * a), 0.1, 2)
    assert_allclose(riskmc.shrink([-1.5, 1.5], 1, "npmle")[1], atom * np.tanh(1.5 * atom), atol=1 / 32)


def test_npmle_estimates_are_unchanged_by_distant_outlier(rng):
    x = draw_sparse_sample(rng, 200)
    expected = np.append(riskmc.shrink(x, 1, "npmle"), 1e6)
    assert_allclose(riskmc.shrink(np.append(x, 1e6), 1, "npmle"), expected, rtol=0, atol=1e-7)


def test_npmle_reports_prior_moments_and_atom_count():
    fit = riskmc.fit([0, 0, 0, 20], 1, "npmle", level=None)
    assert fit.fitted == pytest.approx({"A": 75, "mean": 5, "atoms": 2})
