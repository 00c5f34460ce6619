"""User-defined functions and configs that many tests share, and that worker processes can import."""

import numpy as np
from scipy import stats

from support.helpers import MAX_STANDARD_ERRORS, make_spike_theta

BASE_CONFIG = {"k": 6, "replicates": 4000}
HALVING_RULE = {"rule": "x / 2", "label": "half"}


def draw_linked(rng, k, noise="normal"):
    """Draw θ = v ~ U(0.1, 1), with noise of variance v, so that E[v] = 0.55 and E[θ²] = 0.37."""
    variance = rng.uniform(0.1, 1, k)
    data = {"theta": variance, "sigma": np.sqrt(variance)}
    if noise == "uniform":
        data["x"] = variance + np.sqrt(3 * variance) * rng.uniform(-1, 1, k)
    return data


def draw_linked_batch(rng, n, k):
    """Draw n replicates of `draw_linked`, with the first two means as auxiliary data."""
    variance = rng.uniform(0.1, 1, (n, k))
    return {"theta": variance, "sigma": np.sqrt(variance), "auxiliary": variance[:, :2]}


def draw_standard_normal(rng, k):
    return {"theta": rng.normal(size=k)}


def make_grouped_zeros(rng, k, target=None, rho=0, norm="l2"):
    """Return θ = 0 and group indices. `target`, `rho` and `norm` exist only to be set in a config."""
    return {"theta": np.zeros(k), "group": np.arange(k)}


def add_normal_noise(x, rng):
    return x + rng.normal(size=x.size)


def compute_z_interval(x, level):
    """Return x with its interval for sigma = 1, a scalar output "first" and a vector output "ends"."""
    half_width = stats.norm.ppf((1 + level) / 2)
    return {"estimate": x, "low": x - half_width, "high": x + half_width, "first": x[0], "ends": x[[0, -1]]}


def compute_linex_loss(estimate, theta):
    return np.sum(np.exp(estimate - theta) - (estimate - theta) - 1)


def compute_max_error(estimate, theta):
    return np.max(estimate - theta)


FULL_STUDY = {
    "k": [4, 9],
    "replicates": 1500,
    "theta": make_spike_theta(2),
    "data": {"name": draw_linked, "noise": ["normal", "uniform"]},
    "estimator": [HALVING_RULE, "ordinary"],
    "loss": ["squared", compute_linex_loss],
    "metric": ["mse", "coverage", "bias", compute_max_error],
    "baseline": "half",
}
"""A study of 24 rows, with built-in and user-defined data, losses and metrics."""


def assert_column_close(row, column, expected):
    """Assert that each element of row[column] is within MAX_STANDARD_ERRORS of `expected`."""
    actual = np.array(row[column])
    tolerance = MAX_STANDARD_ERRORS * np.array(row[f"{column}_se"]) + 1e-12
    assert np.all(abs(actual - expected) <= tolerance), (column, actual, expected, tolerance)
