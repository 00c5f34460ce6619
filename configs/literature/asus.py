"""Soft thresholding of sparse means, with thresholds that depend on an auxiliary variable."""

import numpy as np


def sparse_with_side(rng, k, side_sd):
    """Draw each mean from U(2, 6) with probability 0.05, and set the others to 0.

    The auxiliary variable `side` is |θ + noise|, where the noise has standard deviation `side_sd`.
    """
    theta = np.where(rng.random(k) < 0.05, rng.uniform(2, 6, k), 0)
    return {"theta": theta, "side": np.abs(theta + side_sd * rng.normal(size=k))}


def minimize_sure(z):
    """Return the minimum SURE over soft thresholds up to √(2 log n), and the minimising threshold.

    `z` holds n normal observations with variance 1.
    """
    n = z.size
    thresholds = np.append(0, np.sort(np.abs(z)))
    zero_count = np.arange(n + 1)
    sure = n - 2 * zero_count + np.cumsum(thresholds**2) + (n - zero_count) * thresholds**2
    max_threshold = np.sqrt(2 * np.log(n))
    best_index = np.argmin(np.where(thresholds <= max_threshold, sure, np.inf))
    return sure[best_index], thresholds[best_index]


def two_thresholds(x, sigma, side):
    """Split the means into two groups by `side`, and soft-threshold each group.

    The split point and both thresholds minimise SURE.
    """
    z = x / sigma

    def compute_total_sure(split):
        sure_below, _ = minimize_sure(z[side <= split])
        sure_above, _ = minimize_sure(z[side > split])
        return sure_below + sure_above

    split_grid = np.quantile(side, np.linspace(0.5, 0.99, 25))
    split = min(split_grid, key=compute_total_sure)
    _, threshold_below = minimize_sure(z[side <= split])
    _, threshold_above = minimize_sure(z[side > split])
    threshold = np.where(side <= split, threshold_below, threshold_above)
    estimate = sigma * np.sign(z) * np.maximum(np.abs(z) - threshold, 0)
    return {
        "estimate": estimate,
        "threshold_below": threshold_below,
        "threshold_above": threshold_above,
        "split": split,
    }
