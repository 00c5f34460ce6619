"""Random data and tolerance checks that the tests of the built-in estimators share."""

import numpy as np

SIGMA_HALF_RANGES = {"equal": 0, "unequal": 0.3, "decades": 3}
"""Half the range of log₁₀ σ for each kind of noise."""

NOISE_KINDS = list(SIGMA_HALF_RANGES)


def draw_sparse_sample(rng, k):
    """Return x with σ = 1, for means that are 0 except for a random fraction that share one value."""
    return rng.normal(size=k) + rng.uniform(0, 6) * (rng.random(k) < rng.random() ** 2)


def draw_heavy_tailed_sample(rng, k, noise_kind):
    """Return x and σ, for means that are a mixture of 0 and a t distribution."""
    half_range = SIGMA_HALF_RANGES[noise_kind]
    sigma = 0.7 * 10 ** rng.uniform(-half_range, half_range, k)
    theta = 3 * rng.standard_t(3, k) * (rng.random(k) < rng.uniform(0.05, 0.6))
    return rng.normal(theta, sigma), sigma


def draw_observations(rng, theta, sigma):
    """Return normal observations, or Poisson counts if `sigma` is 0."""
    return rng.normal(theta, sigma) if np.any(sigma) else rng.poisson(theta).astype(float)


def assert_close_in_sigmas(actual, expected, sigma, tolerance=1e-5):
    assert abs((actual - expected) / sigma).max() < tolerance


def assert_close_beyond_rounding(actual, expected, sigma, tolerance):
    """Assert that errors are at most `tolerance`·σ, after allowing for the rounding of `expected`."""
    errors = (abs(actual - expected) - 1e-14 * abs(expected)) / sigma
    assert errors.max() <= tolerance
