"""Repeated observations of each mean, with estimators that read all of them."""

import numpy as np


def repeated(rng, k, m, noise: str):
    """Draw θ ~ N(0, 1), and m observations of each θ with variance 4.

    `noise` names the noise distribution. Built-in estimators receive only x, the mean of the observations.
    """
    theta = rng.normal(size=k)
    noise_samplers = {
        "normal": lambda: rng.normal(size=(k, m)),
        "laplace": lambda: rng.laplace(size=(k, m)) / np.sqrt(2),
        "uniform": lambda: rng.uniform(-1, 1, (k, m)) * np.sqrt(3),
        "student_t": lambda: rng.standard_t(5, (k, m)) * np.sqrt(3 / 5),
    }
    unit_noise = noise_samplers[noise]()
    observations = theta[:, None] + 2 * unit_noise
    return {
        "theta": theta,
        "x": observations.mean(axis=1),
        "sigma": 2 / np.sqrt(m),
        "observations": observations,
    }


def aurora(x, observations):
    """Regress each observation on the order statistics of the unit's other observations.

    `observations` has shape (k, m). The estimate is the average of the m fitted values.
    """
    k, m = observations.shape
    estimate = np.zeros_like(x)
    for j in range(m):
        order_statistics = np.sort(np.delete(observations, j, axis=1))
        design = np.column_stack([np.ones(k), order_statistics])
        coefficients = np.linalg.solve(design.T @ design, design.T @ observations[:, j])
        estimate += design @ coefficients / m
    return estimate


def median(observations):
    """Return the median of each unit's observations."""
    return np.median(observations, axis=1)
