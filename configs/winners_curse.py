"""A bootstrap correction of selection bias, and interval metrics by the rank of |x|."""

import numpy as np

RANKS = np.array([1, 2, 5, 10, 20, 50, 100, 200, 500, 1000])  # Rank 1 is the largest |x|.


def blocks(rng, k, correlation):
    """Draw unit-variance noise that is correlated within blocks of 20. A tenth of the means are 3."""
    theta = np.where(np.arange(k) < k // 10, 3.0, 0.0)
    block_noise = rng.normal(size=k)[np.arange(k) // 20]
    noise = np.sqrt(correlation) * block_noise + np.sqrt(1 - correlation) * rng.normal(size=k)
    return {"theta": theta, "x": theta + noise}


def argsort_by_magnitude(x):
    """Return the indices that sort the last axis by decreasing |x|."""
    return np.argsort(-np.abs(x), axis=-1)


def bootstrap(x, sigma, rng, level, resamples):
    """Estimate the selection bias at each rank by a parametric bootstrap around x, and subtract it.

    `resamples` is the number of bootstrap samples, and `level` is the confidence level of the interval.
    """
    noise = sigma * rng.normal(size=(resamples, x.size))
    resampled = x + noise
    signed_error_by_rank = np.take_along_axis(
        np.sign(resampled) * noise, argsort_by_magnitude(resampled), axis=1
    )
    rank_index = np.argsort(argsort_by_magnitude(x))
    signed_error = signed_error_by_rank[:, rank_index]
    error_quantiles = np.quantile(signed_error, [(1 - level) / 2, (1 + level) / 2], axis=0)
    bounds = x - np.sign(x) * error_quantiles
    estimate = x - np.sign(x) * signed_error.mean(axis=0)
    return {"estimate": estimate, "low": bounds.min(axis=0), "high": bounds.max(axis=0)}


def coverage_by_rank(x, theta, low, high):
    """Return whether the interval contains θ, at each rank in RANKS."""
    is_covered = (low <= theta) & (theta <= high)
    return is_covered[argsort_by_magnitude(x)[RANKS - 1]]


def width_by_rank(x, low, high):
    """Return the width of the interval at each rank in RANKS."""
    width = high - low
    return width[argsort_by_magnitude(x)[RANKS - 1]]
