"""Recomputes σ on each split of `compare`, if σ may have been computed from x.

Such a σ contains the noise of x, and so the test part of every split. An estimator that reads σ, as a
covariate or as a weight, is then credited with noise that it recovered. If σ² = V(x)/n, the σ of the training
part, √(V(training x)/n), does not contain the test part, and depends on the values as the user's σ does.
"""

import math

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.models.base import Batch
from riskmc.priors.families import NORMAL
from riskmc.priors.fitting.fit import MIN_SINGLE_UNIT_COUNT
from riskmc.priors.fitting.sample import build_sample
from riskmc.priors.fitting.trend import select_size_measure
from riskmc.priors.prior import Units
from riskmc.priors.size import CONSTANT_VARIANCE, VarianceFunction

MAX_LOG_SIGMA_CHANGE = math.log(2)
"""The limit on the change in log σ on a split. It applies near the boundary of the domain of V."""
OUTER_GROUP_DIVISOR = 3
"""The resistant line joins the medians of the lowest and the highest third of the values."""
RECOMPUTED_SIGMA_NOTE = (
    "The standard errors may be computed from the values, so they were recomputed on each split. "
    "If they are not computed from the values, add --independent-se."
)


def compute_log_sigma_changes(function: VarianceFunction, x: FloatArray, new_x: FloatArray) -> FloatArray:
    """Return the change in log σ if the values change from `x` to `new_x`.

    Args:
        function: The V in σ² = V(x)/n.
        x: The values, of shape (k,).
        new_x: Other values, whose last axis has the length k. The result has the same shape.
    """
    with np.errstate(all="ignore"):
        changes = (function.compute_log(new_x) - function.compute_log(x)) / 2
    changes[np.isnan(changes)] = -np.inf  # V falls to 0 at the boundary of its domain.
    return np.clip(changes, -MAX_LOG_SIGMA_CHANGE, MAX_LOG_SIGMA_CHANGE)


def compute_value_biases(function: VarianceFunction, x: FloatArray, sigma: FloatArray) -> FloatArray:
    """Return σ²·d(log σ)/dx, the bias that x may have as an estimate of θ.

    The log of a count has this bias, −σ²/2, and a rate has none. The data cannot tell them apart reliably.

    Args:
        function: The V in σ² = V(x)/n.
        x, sigma: The values and their standard errors, of shape (k,).
    """
    below, above = compute_log_sigma_changes(function, x, np.array([x - sigma, x + sigma]))
    return np.asarray(sigma * (above - below) / 2)


def _fit_log_linear_variance(x: FloatArray, sigma: FloatArray) -> VarianceFunction:
    """Return the V(x) = exp(bx) that accounts for the whole trend, from Tukey's resistant line."""
    order = np.lexsort((sigma, x))
    group_size = x.size // OUTER_GROUP_DIVISOR
    points = np.array([x, 2 * np.log(sigma)])[:, order]
    run, rise = np.median(points[:, -group_size:], axis=1) - np.median(points[:, :group_size], axis=1)
    slope = rise / run if run else 0
    return VarianceFunction("log_linear", "", lambda values: slope * values)


def detect_variance_function(batch: Batch) -> VarianceFunction | None:
    """Return the V by which σ may have been computed from x, by the test of `location_scale`, or None."""
    if not (batch.model.has_sigma and np.ptp(batch.sigma)):
        return None
    x = batch.x[0]
    sigma = batch.sigma[0]
    covariates = np.empty((x.size, 0))
    if "covariates" in batch.arrays:
        covariates = batch.regressors[0, 1:].T * np.sqrt(x.size)
    if x.size - covariates.shape[1] <= MIN_SINGLE_UNIT_COUNT:  # The trend requires one more unit.
        return None
    sample = build_sample(NORMAL, Units(x, sigma, covariates))
    with np.errstate(all="ignore"):
        measure = select_size_measure(sample if covariates.size else sample.thin())
    if measure.variance_function is not CONSTANT_VARIANCE:
        return measure.variance_function
    # The trend may be spurious although no known formula explains it.
    return _fit_log_linear_variance(x, sigma) if measure.is_trend_declined else None
