"""User-defined estimators whose estimate diverges at some x, for the tests of poles."""

import numpy as np


def shrink_to_mean_with_epsilon(x, epsilon):
    """Shrink towards the mean. The pole, where all observations are equal, is bounded if `epsilon` > 0."""
    residuals = x - x.mean()
    return x - residuals / (np.sum(residuals * residuals) + epsilon)


def shrink_to_five(x):
    """Shrink towards the point (5, ..., 5), which is a pole."""
    residuals = x - 5
    return x - 0.1 / np.sum(residuals * residuals) * residuals


def shrink_each_pair(x):
    """Shrink consecutive pairs of coordinates towards 0, so that each pair has a pole in two dimensions."""
    estimates = np.empty_like(x)
    for start in range(0, x.size, 2):
        pair = x[start : start + 2]
        estimates[start : start + 2] = (1 - 0.1 / np.sum(pair * pair)) * pair
    return estimates
