"""Estimation of A in the Fay-Herriot model x ~ N(Zβ, A + v), where v = σ² and the weights are w = 1/(A + v).

`regressors` is Zᵀ, of shape (p, k). Its rows are orthonormal, or zero if collinear.
With p = 0 the prior mean is 0.
Throughout, r is a residual and h is a leverage in the regression at hand, weighted or not. Each `fit_by_*`
function returns the prior variance A and the residuals r, from which the estimates are x − vr/(A + v).
"""

import math
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.solvers.linear.variance import SCAN_RATIO, bracket_prior_variance, minimize_sure
from riskmc.jit.entry_points import entry_point
from riskmc.jit.options import no_allocation, no_inline
from riskmc.numerics.roots import make_maximiser
from riskmc.numerics.vectors import (
    add_multiple,
    add_unordered,
    broadcast_row_index,
    dot,
    find_magnitude_range,
)

# A workspace has one row for each orthogonalised regressor, followed by these.
RESIDUAL_ROW = -3
WEIGHT_ROW = -2
WEIGHTED_REGRESSOR_ROW = -1
EXTRA_ROW_COUNT = 3


class RegressionLikelihoodData(NamedTuple):
    """The inputs of the likelihood of A, for a regression."""

    x: FloatArray
    sigma: FloatArray
    regressors: FloatArray
    workspace: FloatArray
    restricted: float
    """1 for the restricted likelihood (REML), and 0 otherwise."""
    adjusted: float
    """1 for the adjusted likelihood, which is multiplied by A, and 0 otherwise."""


@no_inline
@no_allocation
def _solve_weighted_least_squares(
    variance: float, x: FloatArray, sigma: FloatArray, regressors: FloatArray, workspace: FloatArray
) -> float:
    """Fill the workspace by modified Gram-Schmidt in the inner product weighted by w, and return Σwh."""
    regressor_count = len(regressors)
    k = x.size
    weights = workspace[WEIGHT_ROW]
    weighted_regressor = workspace[WEIGHTED_REGRESSOR_ROW]
    for i in range(k):
        weights[i] = 1.0 / (variance + sigma[i] ** 2)
        workspace[regressor_count, i] = x[i]  # This is RESIDUAL_ROW.
    for j in range(regressor_count):
        for i in range(k):
            workspace[j, i] = regressors[j, i]

    weighted_leverage_sum = 0.0
    for j in range(regressor_count):
        regressor = workspace[j]
        sum_wz2 = sum_w2z2 = 0.0
        for i in range(k):
            weighted_regressor[i] = weights[i] * regressor[i]
            sum_wz2 = add_unordered(sum_wz2, weighted_regressor[i] * regressor[i])
            sum_w2z2 = add_unordered(sum_w2z2, weighted_regressor[i] * weighted_regressor[i])
        if sum_wz2 > 0.0:
            weighted_leverage_sum += sum_w2z2 / sum_wz2
            for row in range(j + 1, regressor_count + 1):
                add_multiple(workspace[row], -dot(weighted_regressor, workspace[row]) / sum_wz2, regressor)
    return weighted_leverage_sum


@no_allocation
def _sum_weighted_squares(values: FloatArray, weights: FloatArray) -> float:
    """Return Σ weights·values²."""
    total = 0.0
    for i in range(values.size):
        total = add_unordered(total, weights[i] * values[i] ** 2)
    return total


@no_allocation
def _compute_log_likelihood(variance: float, data: RegressionLikelihoodData) -> float:
    """Return twice the log likelihood, Σ log w − Σwr² − restricted·log det(ZᵀWZ) + adjusted·2 log A."""
    x, sigma, regressors, workspace, restricted, adjusted = data
    _solve_weighted_least_squares(variance, x, sigma, regressors, workspace)
    adjustment = 2.0 * math.log(variance) if adjusted else 0.0
    total = adjustment - _sum_weighted_squares(workspace[RESIDUAL_ROW], workspace[WEIGHT_ROW])
    for i in range(x.size):
        total += math.log(workspace[WEIGHT_ROW, i])
    for j in range(len(regressors)):
        squared_norm = _sum_weighted_squares(workspace[j], workspace[WEIGHT_ROW])
        total -= restricted * math.log(squared_norm) if squared_norm > 0.0 else 0.0
    return total


@no_allocation
def _compute_scoring_step(variance: float, data: RegressionLikelihoodData) -> float:
    """Return the derivative of `_compute_log_likelihood` divided by Σw², which is nearly linear in A."""
    x, sigma, regressors, workspace, restricted, adjusted = data
    weighted_leverage_sum = _solve_weighted_least_squares(variance, x, sigma, regressors, workspace)
    score = restricted * weighted_leverage_sum + (2.0 / variance if adjusted else 0.0)
    residuals = workspace[RESIDUAL_ROW]
    weights = workspace[WEIGHT_ROW]
    information = 0.0
    for i in range(x.size):
        score += (weights[i] * residuals[i]) ** 2 - weights[i]
        information += weights[i] ** 2
    return score / information


_maximize_likelihood = make_maximiser(_compute_log_likelihood, _compute_scoring_step)


def _solve_ordinary_least_squares(x: FloatArray, regressors: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the residuals, and each coordinate's contribution 1 − h to the residual degrees of freedom."""
    residuals = x.copy()
    residual_df = np.ones(x.size)
    for j in range(len(regressors)):
        add_multiple(residuals, -dot(regressors[j], residuals), regressors[j])
        for i in range(x.size):
            residual_df[i] = max(residual_df[i] - regressors[j, i] ** 2, 0.0)
    return residuals, residual_df


def fit_by_likelihood(
    x: FloatArray, sigma: FloatArray, regressors: FloatArray, restricted: float, adjusted: float
) -> tuple[float, FloatArray]:
    """Fit A ≥ 0 by maximum likelihood, REML or adjusted likelihood, at the global maximum.

    Args:
        x: The observations, shape (k,).
        sigma: Their standard deviations, shape (k,).
        regressors: The orthonormal regressors, shape (p, k).
        restricted: 1 for the restricted likelihood, and 0 otherwise.
        adjusted: 1 to multiply the likelihood by A, and 0 otherwise.

    Returns:
        A and the weighted least-squares residuals, shape (k,).
    """
    residuals, residual_df = _solve_ordinary_least_squares(x, regressors)
    min_sigma, max_sigma = find_magnitude_range(sigma)
    likelihood_df = np.rint(residual_df.sum()) if restricted else float(x.size)
    low, high = bracket_prior_variance(
        dot(residuals, residuals), likelihood_df, min_sigma**2, max_sigma**2, adjusted
    )
    if low == high:  # With equal variances, the bracket is the exact maximiser.
        return low, residuals
    workspace = np.empty((len(regressors) + EXTRA_ROW_COUNT, x.size))
    data = RegressionLikelihoodData(residuals, sigma, regressors, workspace, restricted, adjusted)
    # The search points are spaced geometrically in A + min v, so their origin is −min v.
    variance = _maximize_likelihood(low, high, -(min_sigma**2), SCAN_RATIO, data)
    _solve_weighted_least_squares(variance, residuals, sigma, regressors, workspace)
    return variance, workspace[RESIDUAL_ROW]


def fit_by_moments(x: FloatArray, sigma: FloatArray, regressors: FloatArray) -> tuple[float, FloatArray]:
    """Fit A = max(0, Σr² − Σv(1 − h))/Σ(1 − h), the moment estimator of Prasad and Rao.

    Args:
        x: The observations, shape (k,).
        sigma: Their standard deviations, shape (k,).
        regressors: The orthonormal regressors, shape (p, k).

    Returns:
        A and the weighted least-squares residuals, shape (k,).
    """
    residuals, residual_df = _solve_ordinary_least_squares(x, regressors)
    workspace = np.empty((len(regressors) + EXTRA_ROW_COUNT, x.size))
    signal_sum_of_squares = dot(residuals, residuals) - _sum_weighted_squares(sigma, residual_df)
    variance = max(0.0, signal_sum_of_squares) / residual_df.sum()
    _solve_weighted_least_squares(variance, residuals, sigma, regressors, workspace)
    return variance, workspace[RESIDUAL_ROW]


def fit_by_sure(x: FloatArray, sigma: FloatArray, regressors: FloatArray) -> tuple[float, FloatArray]:
    """Fit A by minimising Stein's unbiased risk estimate of shrinkage toward the unweighted regression.

    Args:
        x: The observations, shape (k,).
        sigma: Their standard deviations, shape (k,).
        regressors: The orthonormal regressors, shape (p, k).

    Returns:
        A and the ordinary least-squares residuals, shape (k,).
    """
    residuals, residual_df = _solve_ordinary_least_squares(x, regressors)
    squared_residuals = np.empty(x.size)
    for i in range(x.size):
        squared_residuals[i] = residuals[i] ** 2
    return minimize_sure(squared_residuals, sigma, residual_df), residuals


@entry_point
def _fill_weighted_regressions(
    x: FloatArray,
    sigma: FloatArray,
    regressors: FloatArray,
    variances: FloatArray,
    workspace: FloatArray,
    out: FloatArray,
) -> None:
    """Write the result of `fit_weighted_regressions` to `out`, which must contain zeros."""
    for replicate in range(len(x)):
        basis = regressors[broadcast_row_index(regressors, replicate)]
        variance = variances[broadcast_row_index(variances, replicate)]
        replicate_sigma = sigma[broadcast_row_index(sigma, replicate)]
        _solve_weighted_least_squares(variance, x[replicate], replicate_sigma, basis, workspace)
        for i in range(x.shape[1]):
            out[0, replicate, i] = workspace[RESIDUAL_ROW, i]
        for j in range(len(basis)):
            squared_norm = _sum_weighted_squares(workspace[j], workspace[WEIGHT_ROW])
            if squared_norm > 0.0:
                for i in range(x.shape[1]):
                    out[1, replicate, i] += workspace[j, i] ** 2 / squared_norm


def fit_weighted_regressions(
    x: FloatArray, sigma: FloatArray, regressors: FloatArray, variances: FloatArray
) -> FloatArray:
    """Fit each replicate by weighted least squares, for a given A.

    Args:
        x: The observations, shape (replicates, k).
        sigma: Their standard deviations, shape (replicates or 1, k).
        regressors: The orthonormal regressors, shape (replicates or 1, p, k).
        variances: The prior variance A, shape (replicates or 1,).

    Returns:
        The residuals and the variances of the fitted values, stacked to shape (2, replicates, k).
    """
    out = np.zeros((2, *x.shape))
    workspace = np.empty((regressors.shape[1] + EXTRA_ROW_COUNT, x.shape[1]))
    inputs = map(np.ascontiguousarray, (x, sigma, regressors, variances))
    _fill_weighted_regressions(*inputs, workspace, out)
    return out
