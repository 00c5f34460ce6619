"""Numerical robustness of the estimators that have a reference in `numpy_estimators`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from speed import numpy_estimators

from support.estimator_calls import (
    estimate_unchecked,
    estimate_vector,
    get_min_k,
    supports_model,
    supports_unequal_variances,
)
from support.estimator_samples import draw_observations

NAMES = list(numpy_estimators.ESTIMATORS)
NORMAL_NAMES = [name for name in NAMES if supports_model(name, "normal")]
POISSON_NAMES = [name for name in NAMES if supports_model(name, "poisson")]
UNEQUAL_VARIANCE_NAMES = [name for name in NAMES if supports_unequal_variances(name)]


@pytest.mark.parametrize("name", NORMAL_NAMES)
def test_estimator_handles_constant_data_and_single_outlier(name):
    for k in (get_min_k(name), 5, 100):
        assert_array_equal(estimate_vector(name, np.zeros(k)), 0)
        assert_allclose(estimate_vector(name, np.full(k, 1e6)), 1e6, rtol=0, atol=0.05)
        x = 1e6 * (np.arange(k) == 0)
        assert_allclose(estimate_vector(name, x), x, rtol=0, atol=0.05)


@pytest.mark.parametrize("name", POISSON_NAMES)
def test_estimator_handles_zero_and_very_large_counts(name, rng):
    for k in (1, 5, 100):
        assert_array_equal(estimate_vector(name, np.zeros(k), sigma=0), 0)
        for theta in (np.full(k, 1e12), 1e12 * (np.arange(k) == 0), 10 ** rng.uniform(-6, 12, k)):
            z = rng.poisson(theta).astype(float)
            estimates = estimate_unchecked(name, z, sigma=0, theta=theta)
            assert np.isfinite(estimates).all()
            if name != "robbins":
                assert (abs(estimates - z) <= 6 * np.sqrt(z + 1)).all()


@pytest.mark.parametrize("name", ["limited_translation", *UNEQUAL_VARIANCE_NAMES])
def test_estimator_keeps_precision_with_large_common_offset(name, rng):
    theta = rng.normal(0, 2, 100)
    unequal_sigma = rng.uniform(0.5, 2, 100)
    sigmas = [1.0, unequal_sigma] if name in UNEQUAL_VARIANCE_NAMES else [1.0]
    for sigma in sigmas:
        x = rng.normal(theta, sigma)
        shifted = estimate_vector(name, x + 1e6, sigma, theta + 1e6)
        assert_allclose(shifted - 1e6, estimate_vector(name, x, sigma, theta), rtol=0, atol=1e-7)


@pytest.mark.parametrize("name", UNEQUAL_VARIANCE_NAMES)
def test_estimator_is_scale_equivariant(name, rng):
    theta = rng.normal(0, 2, 100)
    sigma = rng.uniform(0.5, 2, 100)
    x = rng.normal(theta, sigma)
    for unit in (1e-8, 1e8):
        scaled = estimate_vector(name, x * unit, sigma * unit, theta * unit)
        assert_allclose(scaled / unit, estimate_vector(name, x, sigma, theta), rtol=0, atol=1e-8)


@pytest.mark.parametrize("name", UNEQUAL_VARIANCE_NAMES)
def test_estimator_handles_sigma_over_sixteen_decades(name, rng):
    sigma = np.geomspace(1e-8, 1e8, 100)
    theta = rng.normal(0, 0.01, 100)
    estimates = estimate_vector(name, rng.normal(theta, sigma), sigma, theta)
    assert np.isfinite(estimates).all()
    if name not in ("eb_moments", "sure_linear"):  # In these two, the x with the largest σ dominate A.
        assert (abs(estimates - theta) < 6 * np.minimum(sigma, 0.01)).all()


@pytest.mark.parametrize("name", NAMES)
def test_estimator_reduces_loss_for_million_coordinates_with_two_means(name, rng):
    sigma = 1.0 if name in NORMAL_NAMES else 0.0
    theta = 3.0 * (np.arange(10**6) % 10 == 0)
    x = draw_observations(rng, theta, sigma)
    loss_reduction = (x - theta) ** 2 - (estimate_vector(name, x, sigma, theta) - theta) ** 2
    assert loss_reduction.mean() > 4 * stats.sem(loss_reduction)
