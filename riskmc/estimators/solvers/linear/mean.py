"""Estimation of A and m in the model xᵢ ~ N(m, A + vᵢ), where v = σ² and the weights are w = 1/(A + v).

A and m are the prior's variance and mean, and `variance` in the code is A. This is the intercept-only case of
the module `regression`, at a third of the cost.
"""

import math
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.solvers.linear.variance import SCAN_RATIO, bracket_prior_variance, minimize_sure
from riskmc.jit.options import no_allocation
from riskmc.numerics.roots import make_maximiser
from riskmc.numerics.vectors import compute_mean, find_magnitude_range, sum_squared_deviations


class MeanLikelihoodData(NamedTuple):
    """The inputs of the likelihood of A, for a common mean."""

    x: FloatArray
    sigma: FloatArray
    pivot_index: int
    """The index of the pivot, the coordinate with the minimum σ. Sums are taken about its x."""
    restricted: float
    """1 for the restricted likelihood (REML), and 0 otherwise."""
    adjusted: float
    """1 for the adjusted likelihood, which is multiplied by A, and 0 otherwise."""


@no_allocation
def _compute_weighted_mean(x: FloatArray, sigma: FloatArray, variance: float, origin: float) -> float:
    """Return Σwx/Σw, summed about a nearby `origin` to avoid cancellation."""
    weight_sum = weighted_sum = 0.0
    for i in range(x.size):
        weight = 1.0 / (variance + sigma[i] ** 2)
        weight_sum += weight
        weighted_sum += weight * (x[i] - origin)
    return origin + weighted_sum / weight_sum


@no_allocation
def _find_pivot_index(sigma: FloatArray, min_sigma: float) -> int:
    """Return the first index at which `sigma` equals `min_sigma`."""
    index = 0
    while sigma[index] > min_sigma:
        index += 1
    return index


@no_allocation
def _compute_log_likelihood(variance: float, data: MeanLikelihoodData) -> float:
    """Return twice the log likelihood, Σ log w − Σw(x − m)² − restricted·log Σw + adjusted·2 log A."""
    x, sigma, pivot_index, restricted, adjusted = data
    mean = _compute_weighted_mean(x, sigma, variance, x[pivot_index])
    weight_sum = total = 0.0
    for i in range(x.size):
        weight = 1.0 / (variance + sigma[i] ** 2)
        weight_sum += weight
        total += math.log(weight) - weight * (x[i] - mean) ** 2
    return total - restricted * math.log(weight_sum) + (2.0 * math.log(variance) if adjusted else 0.0)


@no_allocation
def _compute_scoring_step(variance: float, data: MeanLikelihoodData) -> float:
    """Return the Fisher scoring step: the derivative of `_compute_log_likelihood` divided by Σw².

    The step is nearly linear in A. The sums exclude the pivot, whose weight may dominate all the others,
    and are taken over the deviations d from its x.
    """
    x, sigma, pivot_index, restricted, adjusted = data
    sum_w = sum_wd = sum_w2 = sum_w2d = sum_w2d2 = 0.0
    for i in range(x.size):
        weight = (0.0 if i == pivot_index else 1.0) / (variance + sigma[i] ** 2)
        weighted_deviation = weight * (x[i] - x[pivot_index])
        sum_w += weight
        sum_wd += weighted_deviation
        sum_w2 += weight * weight
        sum_w2d += weight * weighted_deviation
        sum_w2d2 += weighted_deviation * weighted_deviation
    pivot_weight = 1.0 / (variance + sigma[pivot_index] ** 2)
    mean_deviation = sum_wd / (pivot_weight + sum_w)
    information = pivot_weight * pivot_weight + sum_w2

    # The score compares Σw²(x − m)² with its expected value: Σw, or Σw − Σw²/Σw for REML.
    observed = sum_w2d2 - 2.0 * mean_deviation * sum_w2d + mean_deviation * mean_deviation * information
    if restricted:
        expected = (2.0 * pivot_weight * sum_w + sum_w * sum_w - sum_w2) / (pivot_weight + sum_w)
    else:
        expected = pivot_weight + sum_w
    adjustment = 2.0 / variance if adjusted else 0.0
    return float((observed - expected + adjustment) / information)


_maximize_likelihood = make_maximiser(_compute_log_likelihood, _compute_scoring_step)


@no_allocation
def fit_likelihood(
    x: FloatArray, sigma: FloatArray, restricted: float, adjusted: float
) -> tuple[float, float]:
    """Fit A ≥ 0 by maximum likelihood, REML or adjusted likelihood, at the global maximum.

    Args:
        x: The observations, shape (k,).
        sigma: Their standard deviations, shape (k,).
        restricted: 1 for the restricted likelihood, and 0 otherwise.
        adjusted: 1 to multiply the likelihood by A, and 0 otherwise.

    Returns:
        A and the weighted mean m.
    """
    min_sigma, max_sigma = find_magnitude_range(sigma)
    mean = compute_mean(x)
    low, high = bracket_prior_variance(
        sum_squared_deviations(x, mean), x.size - restricted, min_sigma**2, max_sigma**2, adjusted
    )
    if low == high:
        return low, mean
    pivot_index = _find_pivot_index(sigma, min_sigma)
    data = MeanLikelihoodData(x, sigma, pivot_index, restricted, adjusted)
    # The search scans [low, high] at points where A + min v grows by the factor SCAN_RATIO.
    variance = _maximize_likelihood(low, high, -(min_sigma**2), SCAN_RATIO, data)
    return variance, _compute_weighted_mean(x, sigma, variance, x[pivot_index])


def fit_sure_linear(x: FloatArray, sigma: FloatArray) -> tuple[float, float]:
    """Return the A that minimises SURE for shrinkage toward the unweighted mean x̄, and x̄."""
    min_sigma, max_sigma = find_magnitude_range(sigma)
    mean = compute_mean(x)
    if min_sigma == max_sigma:
        return max(0.0, sum_squared_deviations(x, mean) / (x.size - 1) - min_sigma**2), mean
    squared_residuals = np.empty(x.size)
    residual_df = np.empty(x.size)
    for i in range(x.size):
        squared_residuals[i] = (x[i] - mean) ** 2
        residual_df[i] = 1.0 - 1.0 / x.size  # 1 minus the leverage.
    return minimize_sure(squared_residuals, sigma, residual_df), mean


@no_allocation
def fit_eb_moments(x: FloatArray, sigma: FloatArray) -> tuple[float, float]:
    """Return the moment estimate A = max(0, Σ(x − x̄)²/(k − 1) − Σv/k), and the weighted mean m."""
    mean = compute_mean(x)
    sample_variance = sum_squared_deviations(x, mean) / (x.size - 1)
    min_sigma, max_sigma = find_magnitude_range(sigma)
    if min_sigma == max_sigma:
        return max(0.0, sample_variance - min_sigma**2), mean
    variance = max(0.0, sample_variance - sum_squared_deviations(sigma, 0.0) / x.size)
    return variance, _compute_weighted_mean(x, sigma, variance, x[_find_pivot_index(sigma, min_sigma)])
