"""Edge cases and equivariance of `group_linear`, `ash` and `horseshoe`, which all accept unequal σ."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from speed import numpy_priors

import riskmc
from support import naive_fits
from support.estimator_calls import estimate_unchecked
from support.estimator_samples import NOISE_KINDS, assert_close_beyond_rounding, draw_heavy_tailed_sample

REFERENCES = {
    "group_linear": naive_fits.group_linear,
    "ash": lambda x, sigma: naive_fits.fit_ash(x, sigma)[0],
    "horseshoe": lambda x, sigma: naive_fits.fit_horseshoe(x, sigma)[0],
}

EDGE_CASES = {
    "equal x": ([2.5] * 6, [1.0] * 6),
    "no x above sigma": ([0.3, -1.0, 0.9], [1.0, 1.0, 2.0]),
    "one x just above sigma": ([1 + 1e-9, 0.2], [1.0, 1.0]),
    "one outlier": ([1e12, 0.5, -2.0, 3.5, 0.0], [1.0] * 5),
    "all outliers": ([1e12, -3e12, 2e9, 1e15], [1.0, 2.0, 0.5, 1.0]),
    "extreme outlier": ([1e100, 3e-50, 0.0, -5e-50], [1e-50] * 4),
    "sigma over 100 decades": ([4e-50, 1e-20, 3.0, -2e20, 5e50, 0.0], [1e-50, 1e-25, 1.0, 1e20, 1e50, 1e-50]),
}


@pytest.mark.parametrize("case", EDGE_CASES)
@pytest.mark.parametrize("name", REFERENCES)
def test_estimator_matches_reference_in_edge_case(name, case):
    x, sigma = map(np.array, EDGE_CASES[case])
    assert_close_beyond_rounding(estimate_unchecked(name, x, sigma), REFERENCES[name](x, sigma), sigma, 1e-7)


@pytest.mark.parametrize("name", REFERENCES)
def test_estimator_maps_zeros_to_zeros(name):
    for k in (1, 2, 3, 100, 5000):
        for sigma in (1e-50, 1e50, np.geomspace(1e-50, 1e50, k)):
            assert_array_equal(riskmc.shrink(np.zeros(k), sigma, name), 0)


@pytest.mark.parametrize("noise", ["equal", "unequal"])
@pytest.mark.parametrize("name", ["ash", "horseshoe"])
def test_pooling_changes_estimates_by_at_most_1e_minus_4_sigma(name, noise, rng):
    x, sigma = draw_heavy_tailed_sample(rng, 4000, noise)
    assert_close_beyond_rounding(riskmc.shrink(x, sigma, name), REFERENCES[name](x, sigma), sigma, 1e-4)


@pytest.mark.parametrize("k", [3, 100, 3000])
@pytest.mark.parametrize("noise", NOISE_KINDS)
@pytest.mark.parametrize("name", REFERENCES)
def test_estimator_is_scale_sign_and_permutation_equivariant(name, noise, k, rng):
    x, sigma = draw_heavy_tailed_sample(rng, k, noise)
    expected = riskmc.shrink(x, sigma, name)
    order = rng.permutation(k)
    for unit in (1e-47, 0.3, 1e47):
        actual = estimate_unchecked(name, x * unit, sigma * unit) / unit
        assert_close_beyond_rounding(actual, expected, sigma, 1e-8)
    actual = -riskmc.shrink(-x[order], sigma[order], name)
    assert_close_beyond_rounding(actual, expected[order], sigma[order], 1e-8)


@pytest.mark.parametrize("k", [100, 3000])
@pytest.mark.parametrize("name", REFERENCES)
def test_estimator_ignores_rounding_error_in_sigma(name, k, rng):
    x, sigma = draw_heavy_tailed_sample(rng, k, "equal")
    perturbed_sigma = sigma + np.spacing(sigma) * rng.integers(-2, 3, k)
    actual = estimate_unchecked(name, x, perturbed_sigma)
    assert_close_beyond_rounding(actual, estimate_unchecked(name, x, sigma), sigma, 1e-8)


@pytest.mark.parametrize("decades", [0, 0.3, 4])
@pytest.mark.parametrize("name", REFERENCES)
def test_estimator_reduces_loss_for_million_sparse_coordinates(name, decades, rng):
    sigma = 10 ** rng.uniform(-decades, decades, 10**6)
    theta = 3.0 * (np.arange(10**6) % 10 == 0)
    x = rng.normal(theta, sigma)
    loss_reduction = ((x - theta) ** 2 - (riskmc.shrink(x, sigma, name) - theta) ** 2) / sigma**2
    assert loss_reduction.mean() > 4 * stats.sem(loss_reduction)


@pytest.mark.parametrize("k", [10, 300])
@pytest.mark.parametrize("noise", ["equal", "unequal"])
@pytest.mark.parametrize("name", REFERENCES)
def test_numpy_benchmark_peer_matches_estimator(name, noise, k, rng):
    _, sigma = draw_heavy_tailed_sample(rng, k, noise)
    x = rng.normal(4.0 * (np.arange(k) < k / 10), sigma, (30, k))
    actual = numpy_priors.ESTIMATORS[name](x, sigma, None)
    assert_close_beyond_rounding(actual, estimate_unchecked(name, x, sigma), sigma, 1e-4)
