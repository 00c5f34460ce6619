"""A user-defined estimator with one tuning parameter."""

import numpy as np


def tweedie(x, h=1.0):
    """Apply Tweedie's formula x + f′(x)/f(x), with f a kernel density estimate of bandwidth h."""
    estimate = np.empty_like(x)
    for i in range(x.size):
        weights = np.exp(-0.5 * ((x - x[i]) / h) ** 2)
        estimate[i] = x[i] + np.sum(weights * (x - x[i])) / (h**2 * np.sum(weights))
    return estimate
