"""Robust empirical Bayes intervals for the Poisson rate or binomial proportion of each unit (coordinate).

For normal data, the interval about the linear estimate m + w(x − m), with prior mean m, has the half-width
χwσ. The critical value χ (see `critical_values`) is *robust*: it needs only the prior's moments. χwσ is χ√w
posterior standard deviations, so here the bounds are the quantiles of a gamma or beta posterior at the tail
probability Φ(−χ√w), which follow the skewness of counts. "Rate" below includes a binomial proportion.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy.special import betaincinv, gammainccinv, gammaincinv, ndtr

from riskmc.arrays import FloatArray
from riskmc.estimators.base import (
    Bounds,
    ConfiguredEstimator,
    Estimator,
    compute_ordinary_interval,
    extend_bounds,
)
from riskmc.estimators.intervals.linear import compute_interval_terms
from riskmc.models import DEFAULT_MODEL, get_models
from riskmc.models.base import Batch
from riskmc.models.counts import CountModel
from riskmc.models.covariates import build_intercept_regressor

PSEUDOCOUNT = 0.5
"""The number of events (or failures) that sets the limits to which the pooled rate is clipped."""


class PosteriorInputs(NamedTuple):
    """The inputs of a conjugate posterior's quantiles. Each broadcasts to the shape (replicates, k)."""

    counts: FloatArray
    sizes: FloatArray
    """The exposures or trials."""
    prior_mean: FloatArray
    prior_variances: FloatArray
    data_weights: FloatArray
    """The weight w that the linear estimate gives to each unit's observed rate."""
    tail_probabilities: FloatArray
    """The posterior probability beyond each bound."""


def compute_gamma_bounds(inputs: PosteriorInputs) -> Bounds:
    """Return the quantiles of the gamma posterior of each Poisson rate.

    As w → 1, the upper bound approaches the exact (Garwood) one, a gamma quantile with shape count + 1.
    """
    prior_shape = inputs.prior_mean**2 / inputs.prior_variances
    posterior_rate = inputs.prior_mean / inputs.prior_variances + inputs.sizes
    posterior_shape = prior_shape + inputs.counts
    upper_shape = posterior_shape + inputs.data_weights * np.maximum(1 - prior_shape, 0)
    low = np.where(inputs.counts > 0, gammaincinv(posterior_shape, inputs.tail_probabilities), 0)
    high = gammainccinv(upper_shape, inputs.tail_probabilities)
    return low / posterior_rate, high / posterior_rate


def compute_beta_bounds(inputs: PosteriorInputs) -> Bounds:
    """Return the quantiles of the beta posterior of each binomial proportion.

    As w → 1, each bound approaches the exact (Clopper-Pearson) one. For x successes in n trials, the
    lower one is a quantile of Beta(x, n − x + 1).
    """
    mean = inputs.prior_mean
    concentration = np.maximum(mean * (1 - mean) / inputs.prior_variances - 1, 0)

    def compute_lower_bound(counts: FloatArray, prior_mean: FloatArray) -> FloatArray:
        """Return the lower bound on the probability of the outcome that has these counts."""
        prior_beta = concentration * (1 - prior_mean)
        alpha = concentration * prior_mean + np.maximum(counts, 1)
        beta = prior_beta + inputs.data_weights * np.maximum(1 - prior_beta, 0) + inputs.sizes - counts
        return np.where(counts > 0, betaincinv(alpha, beta, inputs.tail_probabilities), 0)

    failures = inputs.sizes - inputs.counts
    return compute_lower_bound(inputs.counts, mean), 1 - compute_lower_bound(failures, 1 - mean)


def compute_count_interval(
    batch: Batch,
    estimates: FloatArray,
    level: float,
    linear_rule: Estimator,
    compute_bounds: Callable[[PosteriorInputs], Bounds],
) -> Bounds:
    """Compute each unit's robust interval, or its unshrunk interval if k is too small for `linear_rule`.

    Args:
        batch: Poisson or binomial counts. Its `sigma` is 1/√size, where size is the exposure or trials.
        estimates: The estimates that the intervals must contain, shape (replicates, k).
        level: The confidence level, such as 0.95.
        linear_rule: The estimator that fits the prior's "mean" and variance "A" > 0 to the observed rates.
            These moments are valid whatever the shape of the prior.
        compute_bounds: `compute_gamma_bounds` or `compute_beta_bounds`.
    """
    model = batch.model
    assert isinstance(model, CountModel)
    k = batch.x.shape[1]
    if k < linear_rule.tags.min_k:
        return compute_ordinary_interval(batch, estimates, level)

    # A proportion has a pseudocount at both ends of its range, and so one more trial.
    added_size = 2 * PSEUDOCOUNT if math.isfinite(model.max_rate) else 0
    total_size = batch.sizes.sum(axis=1, keepdims=True)
    min_rate = PSEUDOCOUNT / (total_size + added_size)
    max_rate = model.max_rate - min_rate
    pooled_rate = np.clip(batch.x.sum(axis=1, keepdims=True) / total_size, min_rate, max_rate)

    # Treat the observed rates as normal, with the variances that they have at the pooled rate.
    sigma = np.broadcast_to(np.sqrt(model.compute_variances(pooled_rate, batch.sigma)), batch.x.shape)
    normal_model = get_models()[DEFAULT_MODEL]
    normal_batch = Batch(normal_model, {"x": batch.ordinary_estimates, "sigma": sigma})
    fitted = ConfiguredEstimator(linear_rule).estimate(normal_batch).fitted
    terms = compute_interval_terms(normal_batch, build_intercept_regressor(k), fitted["A"], level)

    inputs = PosteriorInputs(
        counts=batch.x,
        sizes=batch.sizes,
        prior_mean=np.clip(fitted["mean"][:, None], min_rate, max_rate),
        prior_variances=terms.prior_variances,
        data_weights=terms.data_weights,
        tail_probabilities=ndtr(-terms.critical_values * np.sqrt(terms.data_weights)),
    )
    return extend_bounds(compute_bounds(inputs), estimates)
