"""Bounds on the maximum-likelihood A, and the A that minimises Stein's unbiased risk estimate (SURE).

The model is x ~ N(m, A + v), where A is the prior variance, v = σ², and m is a common mean or a regression.
Throughout, r is an unweighted least-squares residual, and h is a leverage.
"""

import math
from typing import NamedTuple

from riskmc.arrays import FloatArray
from riskmc.jit.options import no_allocation
from riskmc.numerics.roots import make_maximiser
from riskmc.numerics.vectors import find_magnitude_range

SCAN_RATIO = 1.4
"""The ratio of successive values of A + min v in the scan for local maxima."""


def _solve_quadratic(a: float, b: float, c: float) -> float:
    """Return the larger root of aA² = bA + c, for a > 0 and c ≥ 0."""
    discriminant_root = math.sqrt(b * b + 4.0 * a * c)
    if b >= 0.0:
        return (b + discriminant_root) / (2.0 * a)
    return 2.0 * c / (discriminant_root - b)


def bracket_prior_variance(
    sum_of_squares: float, n: float, min_v: float, max_v: float, adjusted: float
) -> tuple[float, float]:
    """Bound the A that maximises the likelihood.

    Args:
        sum_of_squares: S² = Σr².
        n: The number of coordinates, or the residual degrees of freedom for the restricted likelihood.
        min_v: The minimum sampling variance.
        max_v: The maximum sampling variance.
        adjusted: 1 for the adjusted likelihood, which is A times the likelihood, and 0 otherwise.

    Returns:
        A lower and an upper bound. With equal variances, both are the exact maximiser.
    """
    power = 2.0 * adjusted  # The coefficient of log A in twice the log likelihood.
    if min_v == max_v:
        # Twice the score is S²/(A + v)² − n/(A + v) + power/A.
        b = sum_of_squares + (2.0 * power - n) * max_v
        variance = _solve_quadratic(n - power, b, power * max_v * max_v)
        return variance, variance
    # Twice the score lies between power/A − n/(A + min v) and S²/A² − n/(A + max v) + power/A.
    low = power * min_v / (n - power)
    high = _solve_quadratic(n - power, sum_of_squares + power * max_v, sum_of_squares * max_v)
    return low, high


class SureData(NamedTuple):
    """The inputs of Stein's unbiased risk estimate (SURE), each of shape (k,)."""

    squared_residuals: FloatArray
    sigma: FloatArray
    residual_df: FloatArray
    """The contribution 1 − h of each coordinate to the residual degrees of freedom."""


@no_allocation
def _compute_sure_reduction(variance: float, data: SureData) -> float:
    """Return SURE(0) − SURE(A), where SURE(A) = Σ[b²r² + b(A − v + 2vh)] and b = v/(A + v)."""
    squared_residuals, sigma, residual_df = data
    total = 0.0
    for i in range(sigma.size):
        slope = variance / (variance + sigma[i] ** 2)  # 1 − b, the coefficient of x in the estimate.
        total += slope * ((2.0 - slope) * squared_residuals[i] - 2.0 * residual_df[i] * sigma[i] ** 2)
    return total


@no_allocation
def _compute_scaled_derivative(variance: float, data: SureData) -> float:
    """Return −dSURE/dA = 2Σb²[wr² − (1 − h)] divided by 2Σb²w, where w = 1/(A + v) and b = vw."""
    squared_residuals, sigma, residual_df = data
    derivative = denominator = 0.0
    for i in range(sigma.size):
        weight = 1.0 / (variance + sigma[i] ** 2)
        squared_shrinkage = (weight * sigma[i] ** 2) ** 2
        derivative += squared_shrinkage * (weight * squared_residuals[i] - residual_df[i])
        denominator += squared_shrinkage * weight
    return derivative / denominator


_maximize_sure_reduction = make_maximiser(_compute_sure_reduction, _compute_scaled_derivative)


@no_allocation
def minimize_sure(squared_residuals: FloatArray, sigma: FloatArray, residual_df: FloatArray) -> float:
    """Return the A ≥ 0 that minimises SURE(A) = Σ[b²r² + b(A − v + 2vh)], where b = v/(A + v).

    Args:
        squared_residuals: r², shape (k,).
        sigma: √v, shape (k,).
        residual_df: 1 − h, shape (k,).
    """
    min_sigma, max_sigma = find_magnitude_range(sigma)
    weighted_df = weighted_squares = 0.0
    for i in range(sigma.size):
        weighted_df += sigma[i] ** 4 * residual_df[i]
        weighted_squares += sigma[i] ** 4 * squared_residuals[i]
    # For A > max v, w = 1/(A + v) lies between 1/(2A) and 1/A, so SURE increases above this bound.
    high = max(max_sigma**2, 4.0 * weighted_squares / weighted_df)
    data = SureData(squared_residuals, sigma, residual_df)
    # The scan of [0, high] is geometric in the distance from −min v.
    return _maximize_sure_reduction(0.0, high, -(min_sigma**2), SCAN_RATIO, data)
