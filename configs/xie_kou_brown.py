"""Heteroscedastic data in which the means depend on the variances."""

import numpy as np


def linked(rng, k):
    """Draw variances uniformly on (0.1, 1), and set each mean to its variance."""
    variance = rng.uniform(0.1, 1, k)
    return {"theta": variance, "sigma": np.sqrt(variance)}


def uniform_noise(rng, k):
    """Draw the means and variances of `linked`, and add uniform noise."""
    data = linked(rng, k)
    unit_noise = rng.uniform(-np.sqrt(3), np.sqrt(3), k)
    return data | {"x": data["theta"] + data["sigma"] * unit_noise}


def two_groups(rng, k):
    """Draw σ² = 0.1 with θ ~ N(2, 0.1), or σ² = 0.5 with θ ~ N(0, 0.5), with equal probability."""
    is_precise = rng.random(k) < 0.5
    sigma = np.sqrt(np.where(is_precise, 0.1, 0.5))
    return {"theta": rng.normal(np.where(is_precise, 2, 0), sigma), "sigma": sigma}
