"""The built-in metrics.

Each function receives the arrays that its parameters name, of shape (replicates, k), and returns a value for
each replicate. NaN excludes a replicate from the mean. `riskmc list` prints the docstrings as descriptions.
"""

from collections.abc import Callable

import numpy as np

from riskmc.arrays import BoolArray, FloatArray


def mse(estimate: FloatArray, theta: FloatArray) -> FloatArray:
    """the mean squared error over coordinates"""
    return np.square(estimate - theta).mean(axis=1)


def rmse(estimate: FloatArray, theta: FloatArray) -> FloatArray:
    """the square root of mse, in each replicate"""
    return np.sqrt(mse(estimate, theta))


def bias(estimate: FloatArray, theta: FloatArray) -> FloatArray:
    """the vector estimate - theta"""
    return estimate - theta


def coverage(low: FloatArray, high: FloatArray, theta: FloatArray) -> FloatArray:
    """the proportion of intervals that contain their theta"""
    return np.asarray(((low <= theta) & (theta <= high)).mean(axis=1))


def width(low: FloatArray, high: FloatArray) -> FloatArray:
    """the mean width of the intervals"""
    return (high - low).mean(axis=1)


def _find_discoveries(estimate: FloatArray, low: FloatArray | None, high: FloatArray | None) -> BoolArray:
    """Return a mask of the intervals that exclude 0 or, without intervals, of the non-zero estimates."""
    if low is None or high is None:
        return np.not_equal(estimate, 0)
    return (low > 0) | (high < 0)


def fdp(
    estimate: FloatArray, theta: FloatArray, low: FloatArray | None = None, high: FloatArray | None = None
) -> FloatArray:
    """the proportion of discoveries whose theta is 0; 0 if there are none"""
    is_discovery = _find_discoveries(estimate, low, high)
    return np.asarray((is_discovery & (theta == 0)).sum(axis=1) / np.maximum(is_discovery.sum(axis=1), 1))


def power(
    estimate: FloatArray, theta: FloatArray, low: FloatArray | None = None, high: FloatArray | None = None
) -> FloatArray:
    """the proportion of non-zero theta that are discoveries"""
    is_discovery = _find_discoveries(estimate, low, high)
    is_signal = theta != 0
    return np.asarray((is_discovery & is_signal).sum(axis=1) / is_signal.sum(axis=1))


METRICS: dict[str, Callable[..., FloatArray]] = {
    function.__name__: function for function in (mse, rmse, bias, coverage, width, fdp, power)
}
