"""Means whose location m(σ) and scale s(σ) depend on the standard error, and an estimator that fits both."""

import numpy as np
from mixtures import fit_normal_npmle


def precision_dependent(rng, k):
    """Draw θ = m(σ) + s(σ)τ, where m(σ) = −log σ and s(σ) = 0.6√σ.

    τ is a skewed gamma variable with mean 0 and variance 1.
    """
    sigma = np.random.default_rng(11).lognormal(-0.5, 0.4, k)  # Fixed across replicates.
    tau = (rng.gamma(4, size=k) - 4) / 2
    return {"theta": -np.log(sigma) + 0.6 * np.sqrt(sigma) * tau, "sigma": sigma}


def location_scale(x, sigma):
    """Fit m and s² as lines in log σ, standardise, and compute the posterior mean of τ under its NPMLE."""
    design = np.column_stack([np.ones(x.size), np.log(sigma)])

    def fit_line(y):
        coefficients = np.linalg.lstsq(design / sigma[:, None], y / sigma)[0]
        return design @ coefficients

    location = fit_line(x)
    prior_variance = fit_line((x - location) ** 2 - sigma**2)
    scale = np.sqrt(np.maximum(prior_variance, 0.05 * sigma**2))
    atoms, probabilities = fit_normal_npmle((x - location) / scale, sigma / scale)
    return location + scale * (probabilities @ atoms)
