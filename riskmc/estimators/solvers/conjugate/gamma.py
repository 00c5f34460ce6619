"""Maximum marginal likelihood for the gamma-Poisson (negative binomial) model.

Zᵢ ~ Poisson(eᵢλᵢ) for exposures e, and λᵢ is gamma with mean m and shape α. The dispersion is c = 1/α, and
the marginal mean of Zᵢ is μᵢ = meᵢ.
"""

import math
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.solvers.conjugate.dispersion import SCAN_RATIO, compute_min_dispersion
from riskmc.jit.options import no_allocation, no_inline
from riskmc.numerics.elementary import log_ratio
from riskmc.numerics.rising_factorial import (
    RisingFactorialTable,
    build_rising_factorial_table,
    sum_digamma_differences,
    sum_log_rising_factorials,
)
from riskmc.numerics.roots import make_maximiser

MAX_MEAN_ITERATIONS = 1000
MEAN_RELATIVE_TOLERANCE = 1e-7
MIN_MEAN_RATIO = 0.25
"""The minimum ratio of m after a Newton step to m before it, which keeps m positive."""


class PoissonSample(NamedTuple):
    """The counts and their exposures."""

    counts: FloatArray
    exposure: FloatArray
    rising_factorials: RisingFactorialTable
    total_count: float
    warm_start: FloatArray
    """The last solution for m, shape (1,), from which the next solve starts."""


@no_inline
@no_allocation
def _solve_mean(dispersion: float, sample: PoissonSample) -> float:
    """Solve the score equation Σ(z − μ)/(1 + cμ) = 0, which is convex in m, by Newton's method."""
    counts = sample.counts
    exposure = sample.exposure
    mean = sample.warm_start[0]
    for _ in range(MAX_MEAN_ITERATIONS):
        score = negative_derivative = 0.0
        for i in range(counts.size):
            weight = 1.0 / (1.0 + dispersion * mean * exposure[i])
            score += weight * (counts[i] - mean * exposure[i])
            negative_derivative += weight * weight * exposure[i] * (1.0 + dispersion * counts[i])
        step = score / negative_derivative
        mean = max(mean + step, MIN_MEAN_RATIO * mean)
        if abs(step) < MEAN_RELATIVE_TOLERANCE * mean:
            break
    sample.warm_start[0] = mean
    return float(mean)


@no_allocation
def _compute_profile_log_likelihood(dispersion: float, sample: PoissonSample) -> float:
    """Return the negative binomial log likelihood maximised over m, up to a constant."""
    shape = 1.0 / dispersion
    mean = _solve_mean(dispersion, sample)
    total = sum_log_rising_factorials(shape, sample.rising_factorials) + sample.total_count * math.log(mean)
    for i in range(sample.counts.size):
        total -= (shape + sample.counts[i]) * math.log1p(mean * sample.exposure[i] / shape)
    return total


@no_inline
@no_allocation
def _compute_scaled_score(dispersion: float, sample: PoissonSample) -> float:
    """Return the profile log likelihood's derivative in c, scaled to be nearly linear for root finding."""
    shape = 1.0 / dispersion
    exposure = sample.exposure
    dispersion_times_mean = _solve_mean(dispersion, sample) * dispersion
    log_sum = 0.0
    for i in range(exposure.size):
        log_sum += log_ratio(dispersion_times_mean * exposure[i], 1.0)  # log(1 + cμᵢ)
    score = log_sum - sum_digamma_differences(shape, sample.rising_factorials)
    return score * (shape + sample.total_count / exposure.size) ** 2


_maximize_profile_likelihood = make_maximiser(_compute_profile_log_likelihood, _compute_scaled_score)


def fit_gamma(x: FloatArray, exposure: FloatArray) -> tuple[float, float]:
    """Fit a gamma prior by maximum marginal likelihood.

    Args:
        x: The counts, shape (k,).
        exposure: Their exposures, shape (k,).

    Returns:
        The shape α and the mean m. α is infinite if the counts show no overdispersion.
    """
    total_count = total_exposure = nonzero_count = max_exposure = max_rate = 0.0
    for i in range(x.size):
        total_count += x[i]
        total_exposure += exposure[i]
        nonzero_count += x[i] > 0.0
        max_exposure = max(max_exposure, exposure[i])
        max_rate = max(max_rate, x[i] / exposure[i])
    pooled_rate = total_count / total_exposure
    if total_count == 0.0:
        return math.inf, 0.0

    # Double the upper bound on c until the score, which has the sign of Σlog(1 + cμᵢ) − Σ(ψ(α + zᵢ) − ψ(α)),
    # stays negative. Each nonzero count adds at least c to the second sum, and m is at most `max_rate`.
    high = 1.0
    while high * nonzero_count <= x.size * math.log1p(high * max_rate * max_exposure):
        high *= 2.0
    max_expected_count = pooled_rate * max_exposure
    low = compute_min_dispersion(max_expected_count)
    sample = PoissonSample(x, exposure, build_rising_factorial_table(x), total_count, np.full(1, pooled_rate))
    # The scan for local maxima is geometric in 1 + c·max_expected_count.
    dispersion = _maximize_profile_likelihood(low, high, -1.0 / max_expected_count, SCAN_RATIO, sample)
    if dispersion > low:
        return 1.0 / dispersion, _solve_mean(dispersion, sample)
    return math.inf, pooled_rate
