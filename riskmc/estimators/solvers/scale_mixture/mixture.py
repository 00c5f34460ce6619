"""Likelihoods and posterior means under the prior θ ~ Σⱼ wⱼN(0, Aⱼ), for x ~ N(θ, σ²)."""

import math

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.jit.options import no_allocation, no_inline, no_reassociation
from riskmc.numerics.elementary import exp_or_zero
from riskmc.numerics.vectors import find_magnitude_range

BLOCK_SIZE = 512
"""The number of posterior means that are computed together, so that their sums stay in the cache."""

MIN_DENSITY = 1e-300
"""The density of an implicit component of infinite variance. It leaves x unshrunk if all others underflow."""


def _compute_scaled_density(x: float, sigma: float, precision: float, sqrt_precision: float) -> float:
    """Return √(2π)·max(|x|, σ) times the density of N(0, 1/precision) at x.

    With that factor, the maximum over variances ≥ σ² is in [0.6, 1] for any x and σ.
    """
    return max(abs(x), sigma) * sqrt_precision * exp_or_zero(-0.5 * x * x * precision)


@no_inline
@no_allocation
def fill_likelihoods(
    x: FloatArray, sigma: FloatArray, has_equal_sigma: bool, variance: float, out: FloatArray
) -> None:
    """Compute the density of N(0, A + σ²) at each x, up to a factor that does not depend on A.

    Args:
        x: The observations, shape (n,).
        sigma: Their standard deviations, shape (n,).
        has_equal_sigma: True if all σ are equal, which selects a faster loop.
        variance: The component's variance A.
        out: The array whose first n entries receive the result.
    """
    if has_equal_sigma:
        common_sigma = sigma[0]
        precision = 1.0 / (variance + common_sigma * common_sigma)
        sqrt_precision = math.sqrt(precision)
        for i in range(x.size):
            out[i] = _compute_scaled_density(x[i], common_sigma, precision, sqrt_precision)
    else:
        for i in range(x.size):
            precision = 1.0 / (variance + sigma[i] * sigma[i])
            out[i] = _compute_scaled_density(x[i], sigma[i], precision, math.sqrt(precision))


@no_allocation
def is_homoscedastic(sigma: FloatArray) -> bool:
    """Return whether all σ are exactly equal."""
    min_sigma, max_sigma = find_magnitude_range(sigma)
    return min_sigma == max_sigma


@no_reassociation
def shrink_by_mixture(
    x: FloatArray, sigma: FloatArray, variances: FloatArray, weights: FloatArray
) -> FloatArray:
    """Overwrite each x with its posterior mean, x·E[A/(A + σ²) | x].

    Args:
        x: The observations, shape (k,).
        sigma: Their standard deviations, shape (k,).
        variances: The variance A of each component, shape (m,).
        weights: The weight of each component, shape (m,).

    Returns:
        The array `x`.
    """
    has_equal_sigma = is_homoscedastic(sigma)
    buffer_size = min(x.size, BLOCK_SIZE)
    likelihoods = np.empty(buffer_size)
    density = np.empty(buffer_size)
    slope_sum = np.empty(buffer_size)  # Σ weight·likelihood·slope, where a component's slope is A/(A + σ²).
    for start in range(0, x.size, BLOCK_SIZE):
        block_x = x[start : start + BLOCK_SIZE]
        block_sigma = sigma[start : start + BLOCK_SIZE]
        for i in range(block_x.size):
            density[i] = slope_sum[i] = MIN_DENSITY
        for j in range(variances.size):
            variance = variances[j]
            weight = weights[j]
            if weight > 0.0:
                fill_likelihoods(block_x, block_sigma, has_equal_sigma, variance, likelihoods)
                for i in range(block_x.size):
                    density[i] += weight * likelihoods[i]
                    # A separate statement for the slope would change the compiled code's rounding errors.
                    slope_sum[i] += (
                        weight * likelihoods[i] * (variance / (variance + block_sigma[i] * block_sigma[i]))
                    )
        for i in range(block_x.size):
            block_x[i] *= slope_sum[i] / density[i]
    return x
