"""Tweedie's formula with a kernel density estimate, for heteroscedastic sample means."""

import numpy as np


def samples(rng, k, m):
    """Draw θ ~ 0.7 N(0, 0.1) + 0.3 N(3, 0.1), and return the mean and standard error of m observations.

    The variance of each unit's observations is uniform on (2, 12).
    """
    component_means = np.where(rng.random(k) < 0.7, 0, 3)
    theta = rng.normal(component_means, np.sqrt(0.1))
    noise_sd = np.sqrt(rng.uniform(2, 12, k))
    observations = rng.normal(theta, noise_sd, (m, k))
    standard_errors = observations.std(axis=0, ddof=1) / np.sqrt(m)
    return {"theta": theta, "x": observations.mean(axis=0), "sigma": standard_errors}


def apply_tweedie_formula(x, sigma, bandwidth):
    """Return x + σ²f′/f, with f a kernel estimate of the density of x among units of a similar σ."""
    differences = x - x[:, None]
    x_distance = differences / (bandwidth * sigma[:, None])
    sigma_distance = np.log(sigma / sigma[:, None]) / 0.3
    weights = np.exp(-0.5 * x_distance**2 - 0.5 * sigma_distance**2)
    return x + np.sum(weights * differences, axis=1) / weights.sum(axis=1) / bandwidth**2


def kernel_tweedie(x, sigma, rng):
    """Apply Tweedie's formula with the bandwidth that minimises a validation error.

    For added noise z ~ N(0, σ²), x + z/2 and x − 2z are approximately uncorrelated given θ. The first
    is the training set and the second is the validation set.
    """
    z = sigma * rng.normal(size=x.size)

    def compute_validation_error(bandwidth):
        estimate = apply_tweedie_formula(x + z / 2, sigma * np.sqrt(1.25), bandwidth)
        return np.sum((estimate - (x - 2 * z)) ** 2)

    best_bandwidth = min([0.4, 0.6, 0.9, 1.35], key=compute_validation_error)
    return apply_tweedie_formula(x, sigma, best_bandwidth)
