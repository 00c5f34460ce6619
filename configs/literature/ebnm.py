"""Posterior means and intervals under a fitted normal prior and under the NPMLE."""

import numpy as np
from mixtures import fit_normal_npmle
from scipy.special import ndtri


def point_t(rng, k):
    """Draw θᵢ = 0 with probability 0.8, and otherwise 1.5 times Student's t on 5 degrees of freedom."""
    is_null = rng.random(k) < 0.8
    return {"theta": np.where(is_null, 0, 1.5 * rng.standard_t(5, k))}


def normal_prior(x, sigma, level):
    """Return the posterior mean and interval under N(0, A), with the MLE of A for a common σ."""
    weight = max(0, 1 - 1 / np.mean((x / sigma) ** 2))
    half_width = ndtri((1 + level) / 2) * np.sqrt(weight) * sigma
    estimate = weight * x
    return {"estimate": estimate, "low": estimate - half_width, "high": estimate + half_width}


def grid_npmle(x, sigma, level):
    """Return the posterior mean and interval under the maximum likelihood prior.

    The prior is discrete, so each bound is one of its atoms.
    """
    atoms, probabilities = fit_normal_npmle(x, sigma)
    cdf = probabilities.cumsum(axis=1)
    low = atoms[np.argmax(cdf >= (1 - level) / 2, axis=1)]
    high = atoms[np.argmax(cdf >= (1 + level) / 2, axis=1)]
    return {"estimate": probabilities @ atoms, "low": low, "high": high}
