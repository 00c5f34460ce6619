"""Robust empirical Bayes intervals for each unit (coordinate), for linear estimators m + w(x − m).

m and A are the prior's mean and variance, and w = A/(A + σ²). χ is the critical value that gives average
coverage under any distribution of the bias with a given mean square: see `critical_values`.
"""

from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.base import Bounds, ConfiguredEstimator, EstimatorOutput, extend_bounds
from riskmc.estimators.forms.vector import VectorEstimator
from riskmc.estimators.intervals.critical_values import compute_robust_critical_values
from riskmc.estimators.solvers.linear.regression import fit_weighted_regressions
from riskmc.models.base import Batch
from riskmc.models.covariates import build_intercept_regressor
from riskmc.numerics.special import normal_upper_quantile

# Limits on the quantile bins of σ in `_estimate_local_variances`.
MIN_UNITS_PER_BIN = 10
MAX_BIN_COUNT = 20


class IntervalTerms(NamedTuple):
    """The terms of the interval x − (1 − w)(x − m) ± χwσ. Each broadcasts to the shape (replicates, k)."""

    residuals: FloatArray
    """The residuals x − m."""
    prior_variances: FloatArray
    """The prior variance A of each unit."""
    data_weights: FloatArray
    """The weights w."""
    critical_values: FloatArray
    """The critical values χ."""


def _estimate_local_variances(residuals: FloatArray, sigma: FloatArray, variance: FloatArray) -> FloatArray:
    """Return the larger of A = `variance` and its moment estimate within each unit's quantile bin of σ.

    A few precise units that agree can make the fitted A very small, but are no evidence about the others.
    """
    replicate_count, k = residuals.shape
    bin_count = min(k // MIN_UNITS_PER_BIN, round(k ** (1 / 3)) + 1, MAX_BIN_COUNT)
    if bin_count < 2:
        return variance
    edges = np.quantile(sigma, np.arange(1, bin_count) / bin_count, axis=1, keepdims=True, method="lower")
    # Each replicate has a separate range of bin indices.
    bin_indices = sum(sigma > edge for edge in edges) + bin_count * np.arange(replicate_count)[:, None]

    def sum_within_bins(values: FloatArray) -> FloatArray:
        """Return the sum of `values` over each unit's bin."""
        return np.asarray(np.bincount(bin_indices.ravel(), values.ravel())[bin_indices])

    # Proportional to 1/Var(residual²), which is 1/[2(A + σ²)²] under a normal prior.
    weights = ((variance + sigma.min(axis=1, keepdims=True) ** 2) / (variance + sigma**2)) ** 2
    moment_estimates = sum_within_bins(weights * (residuals**2 - sigma**2)) / sum_within_bins(weights)
    return np.asarray(np.fmax(variance, moment_estimates))


def compute_interval_terms(
    batch: Batch, regressors: FloatArray, prior_variance: FloatArray, level: float
) -> IntervalTerms:
    """Compute each interval's terms. χ assumes E[bias²]/variance = (σ²/A)(1 + Var(m)/A), for the fitted m.

    Args:
        batch: Normal data.
        regressors: The orthonormal regressors that m is fitted on, shape (replicates or 1, p, k).
        prior_variance: The fitted A > 0, shape (replicates,).
        level: The confidence level.
    """
    residuals, centre_variances = fit_weighted_regressions(batch.x, batch.sigma, regressors, prior_variance)
    prior_variances = _estimate_local_variances(residuals, batch.sigma, prior_variance[:, None])
    variance_ratios = batch.sigma**2 / prior_variances
    mean_squared_bias = variance_ratios * (1 + centre_variances / prior_variances)
    return IntervalTerms(
        residuals=residuals,
        prior_variances=prior_variances,
        data_weights=1 / (1 + variance_ratios),
        critical_values=compute_robust_critical_values(mean_squared_bias, level),
    )


def compute_linear_interval(configured: ConfiguredEstimator, batch: Batch, output: EstimatorOutput) -> Bounds:
    """Compute each unit's robust interval, or the ordinary interval around x if that is shorter.

    If σ is estimated, the robust interval widens by the same factor as the ordinary one.

    Args:
        configured: A linear estimator whose fitted A is never 0.
        batch: The data.
        output: Its estimates and fitted A.
    """
    estimator = configured.estimator
    assert isinstance(estimator, VectorEstimator)
    if estimator.get_regressors:
        regressors = estimator.get_regressors(batch)
    else:
        regressors = build_intercept_regressor(batch.x.shape[1])
    fixed_mean = configured.parameter_values.get("mean", 0)  # The user's value of m, if any.
    centred_batch = batch.with_arrays(x=batch.x - fixed_mean)
    terms = compute_interval_terms(centred_batch, regressors, output.fitted["A"], configured.level)

    ordinary_critical_value = batch.model.compute_critical_value(configured.level)
    ordinary_half_widths = ordinary_critical_value * batch.sigma
    t_to_z_ratio = ordinary_critical_value / normal_upper_quantile((1 - configured.level) / 2)
    robust_half_widths = terms.critical_values * terms.data_weights * batch.sigma * t_to_z_ratio
    robust_centres = batch.x - (1 - terms.data_weights) * terms.residuals

    centres = np.where(robust_half_widths < ordinary_half_widths, robust_centres, batch.x)
    half_widths = np.minimum(robust_half_widths, ordinary_half_widths)
    return extend_bounds((centres - half_widths, centres + half_widths), output.estimate)
