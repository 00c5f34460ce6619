"""The effect of a prior's tail on an estimator's loss.

The *tail bias* is the part of the risk that comes from means which a run is unlikely to draw. A *row* is one
estimator at one θ, which here is redrawn from its prior in every replicate. A *mean* is one θᵢ. The
loss's *moment limit* is the order below which its moments are finite.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy.special import betaincinv, gammainccinv, stdtrit

from riskmc.arrays import FloatArray, IntArray
from riskmc.config.shape_table import draw_fixed_vector
from riskmc.config.study import Problem
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.exact.solvers import get_solver
from riskmc.models.distributions import Prior

GROWTH_DISTANCES = (1e3, 1e4)
"""The multiples of a t prior's scale, or of σ if that is larger, at which the loss's growth is measured."""
MAX_HEAVY_TAIL_DF = 16
"""A t prior with more degrees of freedom is treated as giving the loss finite moments of every order."""
MIN_UNBOUNDED_LOSS = 1e3
"""A loss counts as growing only if it exceeds this at the larger distance, in `Problem.loss_scale_factor`."""
MIN_MOMENT_LIMIT = 1.5
"""The floor on a moment limit. A limit ≤ 1 means infinite risk, which two distances cannot prove."""
EXPECTED_EXCEEDANCES = 0.5
"""A tail is represented by the quantile beyond which a run expects this many draws."""
MAX_RARE_DRAW_COUNT = 10
"""A mixture component, or the far end of a beta prior, is rare if a run expects fewer draws than this."""


class _RareMean(NamedTuple):
    """A mean that a run may not draw, and the approximate number of such draws that the run then lacks."""

    value: float
    missing_count: float


def _build_outlier_loss(
    problem: Problem, prior: Prior, configured: ConfiguredEstimator
) -> Callable[[float], float]:
    """Build the absolute change in one fixed replicate's loss, as a function of the θᵢ with the largest σ."""
    typical_theta = draw_fixed_vector(prior, problem.k, draw_number=0)
    index = problem.sigma.to_array().argmax()
    typical_batch = problem.make_batch(
        get_solver(problem).draw_typical_data(problem, typical_theta), typical_theta
    )

    def compute_loss(mean: float) -> float:
        theta = typical_theta.copy()
        theta[index] = mean
        x = typical_batch.ordinary_estimates[0].copy()
        # Additive noise (x = θ + σ·noise) is preserved. Otherwise the observation is set to its mean.
        x[index] = mean + x[index] - typical_theta[index] if problem.model.has_additive_noise else mean
        batch = problem.make_batch(problem.model.find_nearest_data(x, typical_batch), theta)
        return float(problem.loss.compute_coordinate_losses(batch, configured.compute_estimates(batch)).sum())

    typical_loss = compute_loss(typical_theta[index])
    return lambda mean: float(np.nan_to_num(abs(compute_loss(mean) - typical_loss)))


def _compute_student_moment_limit(problem: Problem, prior: Prior, configured: ConfiguredEstimator) -> float:
    """Compute the moment limit, max(df/p, MIN_MOMENT_LIMIT), of a loss that grows like |θ|ᵖ; else inf."""
    mean, scale, df = prior.parameter_values
    if scale == 0 or df > MAX_HEAVY_TAIL_DF:
        return math.inf
    compute_outlier_loss = _build_outlier_loss(problem, prior, configured)
    distance_scale = max(scale, problem.sigma.max)
    near_loss, far_loss = (
        compute_outlier_loss(mean + distance * distance_scale)
        + compute_outlier_loss(mean - distance * distance_scale)
        for distance in GROWTH_DISTANCES
    )
    if not far_loss > near_loss > 0:
        return math.inf
    exponent = round(math.log(far_loss / near_loss) / math.log(GROWTH_DISTANCES[1] / GROWTH_DISTANCES[0]), 1)
    if exponent > 0 and far_loss > MIN_UNBOUNDED_LOSS * problem.loss_scale_factor:
        return max(df / exponent, MIN_MOMENT_LIMIT)
    return math.inf


def compute_student_moment_limits(problem: Problem) -> FloatArray:
    """Compute the moment limit of each row, of shape (thetas, estimators). It is inf without a t prior."""
    limits = np.full(problem.shape, np.inf)
    for index, theta_spec in enumerate(problem.theta_specs):
        prior = theta_spec.per_replicate_prior
        if prior and prior.family == "student_t":
            limits[index] = [
                _compute_student_moment_limit(problem, prior, each) for each in problem.configured_estimators
            ]
    return limits


def _find_rare_means(prior: Prior, draw_count: float) -> list[_RareMean]:
    """Return representative means that `draw_count` draws from the prior are likely to miss."""
    parameters = prior.parameter_values
    tail_probability = EXPECTED_EXCEEDANCES / draw_count
    if prior.family == "student_t":
        mean, scale, df = parameters
        distance = -scale * stdtrit(df, tail_probability)
        # In a tail of index df, E[θ² | θ > q] is about q²·df/(df − 2).
        return [_RareMean(mean + sign * distance, EXPECTED_EXCEEDANCES * df / (df - 2)) for sign in (-1, 1)]
    if prior.family == "laplace":
        mean, scale = parameters
        distance = scale * math.log(draw_count)  # Each tail beyond it has the probability 0.5/draw_count.
        return [_RareMean(mean + sign * distance, EXPECTED_EXCEEDANCES) for sign in (-1, 1)]
    if prior.family == "gamma" and parameters[0] < parameters[1]:  # mean < sd, so the shape is below 1.
        mean, sd = parameters
        gamma_shape = (mean / sd) ** 2
        scale = sd**2 / mean
        quantile = scale * gammainccinv(gamma_shape, tail_probability)
        # `scale` is the size-biased mean E[θ²]/E[θ], in the limit as the shape tends to 0.
        return [_RareMean(max(quantile, scale), min(1, draw_count * gamma_shape))]
    if prior.family == "beta" and min(parameters) < 1:
        # Most means are near one boundary, and a few are far from it.
        min_shape, max_shape = sorted(parameters)
        if draw_count * min_shape >= MAX_RARE_DRAW_COUNT:
            return []
        quantile = 1 - betaincinv(max_shape, min_shape, tail_probability)
        size_biased_mean = 1 / (1 + max_shape)  # E[distance²]/E[distance], as `min_shape` tends to 0.
        distance = max(quantile, size_biased_mean)
        value = distance if min_shape == parameters[0] else 1 - distance
        return [_RareMean(value, min(1, draw_count * min_shape))]
    if prior.family == "mixture":
        expected_counts = draw_count * np.array(parameters[::3])  # A component is (weight, mean, sd).
        return [
            # A run may lack all `count` draws, or one Poisson sd if less. Half are put at each of mean ± sd.
            _RareMean(mean + sign * sd, min(count, math.sqrt(count)) / 2)
            for count, mean, sd in zip(expected_counts, parameters[1::3], parameters[2::3], strict=True)
            if count < MAX_RARE_DRAW_COUNT
            for sign in (-1, 1)
        ]
    return []


def estimate_prior_tail_bias(problem: Problem, replicate_counts: IntArray) -> FloatArray:
    """Estimate each row's tail bias. The result, like `replicate_counts`, is (thetas, estimators)."""
    missing_loss = np.zeros(problem.shape)
    for theta_index, theta_spec in enumerate(problem.theta_specs):
        prior = theta_spec.per_replicate_prior
        if prior is None:
            continue
        for estimator_index in np.flatnonzero(replicate_counts[theta_index]):
            row = (theta_index, estimator_index)
            rare_means = _find_rare_means(prior, problem.k * replicate_counts[row])
            if rare_means:
                compute_outlier_loss = _build_outlier_loss(
                    problem, prior, problem.configured_estimators[estimator_index]
                )
                missing_loss[row] = sum(count * compute_outlier_loss(mean) for mean, count in rare_means)
    return missing_loss / np.maximum(replicate_counts, 1)
