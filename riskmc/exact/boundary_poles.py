"""The pole of the normalized loss at a boundary of θ for counts: a rate of 0, or a probability of 0 or 1."""

import math
from typing import cast

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.config.study import Problem
from riskmc.models.counts import CountModel
from riskmc.models.distributions import Prior

BOUNDARY_OFFSET = 1e-12
"""The distance of the tested θ from the boundary, as an expected count."""
BOUNDARY_TOLERANCE = 1e-5
"""An estimate within this many counts of the boundary is treated as equal to it."""


def _get_boundary_exponent(boundary: float, prior: Prior | None) -> float:
    """Return the a for which P(|θ − boundary| < t) falls like tᵃ. `prior` is None for a fixed θ."""
    if prior is None:
        return math.inf
    if prior.family == "gamma" and boundary == 0:
        mean, sd = prior.parameter_values
        return round((mean / sd) ** 2, 9)
    if prior.family == "beta":
        return prior.parameter_values[int(boundary)]
    if prior.family == "uniform" and boundary in prior.parameter_values:
        return 1
    return math.inf


def _compute_moment_limits_at(boundary: float, problem: Problem) -> FloatArray:
    """Compute the part of `compute_boundary_moment_limits` that is due to one boundary."""
    exponents = np.array(
        [_get_boundary_exponent(boundary, spec.per_replicate_prior) for spec in problem.theta_specs]
    )
    if not problem.loss.is_normalized or exponents.min() > 2:  # Then the variance is finite.
        return np.full(problem.shape, np.inf)
    sizes = problem.noise.scale.to_array()  # The exposures or numbers of trials.
    # Each count is 0 to 3 events from the boundary, and the first is on it.
    events = np.minimum(np.arange(problem.k) % 4, cast(CountModel, problem.model).max_rate * sizes)
    batch = problem.make_batch(
        abs(boundary * sizes - events), abs(boundary - (events + BOUNDARY_OFFSET) / sizes)
    )
    is_off_boundary = [
        abs(configured.compute_estimates(batch)[0, 0] - boundary) * sizes.max() > BOUNDARY_TOLERANCE
        for configured in problem.configured_estimators
    ]
    return np.where(is_off_boundary, exponents[:, None], np.inf)


def compute_boundary_moment_limits(problem: Problem) -> FloatArray:
    """Compute the order below which the loss on counts has finite moments, of shape (thetas, estimators).

    Normalized loss divides by the variance, which is 0 at a rate of 0 and at a probability of 1. That is a
    pole if the prior approaches such a boundary, and the estimate for a count on the boundary is not on it.
    """
    boundaries = filter(math.isfinite, (0, cast(CountModel, problem.model).max_rate))
    return np.asarray(np.min([_compute_moment_limits_at(each, problem) for each in boundaries], axis=0))
