"""Maximum marginal likelihood for the beta-binomial model.

Zᵢ ~ Binomial(nᵢ, pᵢ) and pᵢ ~ Beta(α, β), with α = Mm and β = M(1 − m). Here m is the prior mean, M is the
concentration, and 1/M is the dispersion.
"""

import math
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.solvers.conjugate.dispersion import SCAN_RATIO, compute_min_dispersion
from riskmc.jit.options import no_allocation, no_inline
from riskmc.numerics.rising_factorial import (
    RisingFactorialTable,
    build_rising_factorial_table,
    sum_digamma_differences,
    sum_log_rising_factorials,
)
from riskmc.numerics.roots import make_maximiser

MAX_MEAN_ITERATIONS = 200
MEAN_RELATIVE_TOLERANCE = 1e-13


class BinomialSample(NamedTuple):
    """The counts, labelled so that success is the rarer outcome, which keeps m accurate."""

    successes: RisingFactorialTable
    failures: RisingFactorialTable
    trials: RisingFactorialTable
    total_successes: float
    total_failures: float
    mean_trials: float
    warm_start: FloatArray
    """The last solution for m, shape (1,), from which the next solve starts."""


@no_inline
@no_allocation
def _solve_mean(concentration: float, sample: BinomialSample) -> tuple[float, float]:
    """Return the maximum-likelihood m given M, and at that m the derivative in M of the terms in α and β.

    Those terms are Σ log[Γ(α + z)/Γ(α)] + Σ log[Γ(β + n − z)/Γ(β)]. If a and b are m and 1 − m times their
    derivatives in α and β, the maximum has m = a/(a + b). Secant steps accelerate this fixed-point iteration.
    """
    mean = sample.warm_start[0]
    previous_mean = previous_residual = a = b = 0.0
    for iteration in range(MAX_MEAN_ITERATIONS):
        a = mean * sum_digamma_differences(concentration * mean, sample.successes)
        b = (1.0 - mean) * sum_digamma_differences(concentration * (1.0 - mean), sample.failures)
        residual = a / (a + b) - mean
        if abs(residual) <= MEAN_RELATIVE_TOLERANCE * mean:
            break
        secant_mean = mean - residual * (mean - previous_mean) / (residual - previous_residual)
        previous_mean = mean
        previous_residual = residual
        mean = secant_mean if iteration > 0 and 0.0 < secant_mean < 1.0 else mean + residual
    sample.warm_start[0] = mean
    return mean, a + b


@no_allocation
def _compute_profile_log_likelihood(dispersion: float, sample: BinomialSample) -> float:
    """Return the beta-binomial log likelihood maximised over m, up to a constant."""
    concentration = 1.0 / dispersion
    mean = _solve_mean(concentration, sample)[0]
    alpha = concentration * mean
    beta = concentration * (1.0 - mean)
    total = sum_log_rising_factorials(alpha, sample.successes) + sample.total_successes * math.log(mean)
    total += sum_log_rising_factorials(beta, sample.failures) + sample.total_failures * math.log1p(-mean)
    return total - sum_log_rising_factorials(concentration, sample.trials)


@no_allocation
def _compute_scaled_score(dispersion: float, sample: BinomialSample) -> float:
    """Return the score (the profile log likelihood's derivative in 1/M), scaled to be nearly linear."""
    concentration = 1.0 / dispersion
    score = sum_digamma_differences(concentration, sample.trials) - _solve_mean(concentration, sample)[1]
    return score * (concentration + sample.mean_trials) ** 2


_maximize_profile_likelihood = make_maximiser(_compute_profile_log_likelihood, _compute_scaled_score)


def fit_beta(x: FloatArray, trials: FloatArray) -> tuple[float, float]:
    """Fit a beta prior by maximum marginal likelihood.

    Args:
        x: The numbers of successes, shape (k,).
        trials: The numbers of trials, shape (k,).

    Returns:
        The concentration M and the mean m. M is infinite if the data show no overdispersion, have only one
        outcome or have no nᵢ above 1. Otherwise it is 0 if every Zᵢ is 0 or nᵢ.
    """
    failures = np.empty(x.size)
    total_successes = total_failures = max_trials = 0.0
    mixed_count = 0.0  # Coordinates with both successes and failures.
    nonzero_count = 0.0
    for i in range(x.size):
        failures[i] = trials[i] - x[i]
        total_successes += x[i]
        total_failures += failures[i]
        max_trials = max(max_trials, trials[i])
        mixed_count += x[i] * failures[i] > 0.0
        nonzero_count += x[i] > 0.0
    pooled_proportion = total_successes / (total_successes + total_failures)
    if total_successes * total_failures == 0.0 or max_trials == 1.0:
        return math.inf, pooled_proportion
    if mixed_count == 0.0:
        return 0.0, nonzero_count / x.size

    is_relabelled = total_successes > total_failures
    rare_counts = failures if is_relabelled else x
    common_counts = x if is_relabelled else failures
    rare_total = total_failures if is_relabelled else total_successes
    common_total = total_successes if is_relabelled else total_failures
    warm_start = np.full(1, rare_total / (rare_total + common_total))
    sample = BinomialSample(
        successes=build_rising_factorial_table(rare_counts),
        failures=build_rising_factorial_table(common_counts),
        trials=build_rising_factorial_table(trials),
        total_successes=rare_total,
        total_failures=common_total,
        mean_trials=(rare_total + common_total) / x.size,
        warm_start=warm_start,
    )
    min_dispersion = compute_min_dispersion(max_trials)
    max_dispersion = x.size * (1.0 + math.log(max_trials)) / mixed_count  # Above it, the score is negative.
    # The scan's points are spaced geometrically in their distance from −1/max_trials.
    dispersion = _maximize_profile_likelihood(
        min_dispersion, max_dispersion, -1.0 / max_trials, SCAN_RATIO, sample
    )
    if not dispersion > min_dispersion:
        return math.inf, pooled_proportion
    mean = _solve_mean(1.0 / dispersion, sample)[0]
    return 1.0 / dispersion, 1.0 - mean if is_relabelled else mean
