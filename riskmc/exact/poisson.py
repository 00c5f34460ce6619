"""The exact excess (risk minus that of the counts x) under the Poisson model, by summation.

A φ estimator is (1 − φ(T)/T)x, where T is the total count. A separable rule estimates each mean from its own
count alone. Each result is a pair (value, error bound).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.config.study import Problem
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.estimators.forms.phi import PhiEstimator
from riskmc.exact.evaluation import evaluate_pointwise
from riskmc.kernels.simd.sufficient_statistics import compute_poisson_statistics
from riskmc.metrics.losses import compute_coordinate_excess
from riskmc.models.vector import Vector
from riskmc.numerics.poisson import poisson_log_pmf

HALF_WIDTH_IN_SDS = 10
"""The half-width of the range of summation, in standard deviations."""
EXTRA_UPPER_COUNTS = 30
"""The extension of that range at its upper end, for the long right tail at a small mean."""
MAX_TERM_COUNT = 2**21
SUBSAMPLING_THRESHOLD = 1e5
"""The mean above which sums over equally spaced subsets of the counts are tried first."""
SUBSAMPLE_POINTS_PER_SD = (3, 7)
"""The number of counts per standard deviation in the coarse subset and in the fine one."""
SUBSAMPLING_TOLERANCE = 1e-10
"""The relative difference within which two subsampled sums are accepted."""
RELATIVE_ROUNDING_ERROR = 1e-14
INTEGRALS_PER_SUM = 10
"""The cost of one sum in units of the normal model's integrals, which `max_integral_count` limits."""


@lru_cache(maxsize=16)
def _tabulate_distribution(mean: float, stride: int) -> tuple[FloatArray, FloatArray]:
    """Return every `stride`-th count of non-negligible probability, and probabilities normalized to 1."""
    if mean == 0:
        return np.zeros(1), np.ones(1)
    half_width = HALF_WIDTH_IN_SDS * math.sqrt(mean)
    min_count = max(0, math.floor(mean - half_width))
    counts = np.arange(min_count, mean + half_width + EXTRA_UPPER_COUNTS, stride, dtype=float)
    if stride == 1:
        log_weights = np.concatenate([[0], np.cumsum(np.log(mean / counts[1:]))])  # P(z)/P(z − 1) = mean/z
    else:
        log_weights = np.array([poisson_log_pmf(count, mean) for count in counts.tolist()])
    weights = np.exp(log_weights - log_weights.max())
    return counts, weights / weights.sum()


def _generate_strides(mean: float) -> Iterator[int]:
    """Yield decreasing strides between counts. A smooth summand allows a large one, and a jump needs 1."""
    if mean > SUBSAMPLING_THRESHOLD:
        for point_count in SUBSAMPLE_POINTS_PER_SD:
            yield int(math.sqrt(mean) / point_count)
    if 2 * HALF_WIDTH_IN_SDS * math.sqrt(mean) < MAX_TERM_COUNT:
        yield 1


def _compute_expectation(function: Callable[[FloatArray], FloatArray], mean: float) -> tuple[float, float]:
    """Compute E[function(Z)] for Z ~ Poisson(mean), and its error bound. Both are NaN if no sum converges."""
    previous_total = math.nan
    for stride in _generate_strides(mean):
        counts, probabilities = _tabulate_distribution(mean, stride)
        terms = probabilities * function(counts)
        total = float(terms.sum())
        rounding_error = RELATIVE_ROUNDING_ERROR * float(abs(terms).sum())
        if total == math.inf:  # A count of positive probability has an infinite estimate.
            return total, 0.0
        if stride == 1:
            return total, rounding_error
        change = abs(total - previous_total)
        if change <= SUBSAMPLING_TOLERANCE * abs(total) + rounding_error:
            return total, rounding_error + change
        previous_total = total
    return math.nan, math.nan


def _compute_excess_given_total(
    problem: Problem, theta: Vector, configured: ConfiguredEstimator, totals: FloatArray
) -> FloatArray:
    """Evaluate a function of the total count whose expectation is the excess of a φ estimator."""
    is_normalized = problem.loss.is_normalized
    assert isinstance(configured.estimator, PhiEstimator)
    closed_form = configured.estimator.excess_given_total
    if closed_form:
        return closed_form(totals, theta, is_normalized, **configured.arguments)
    # The expectations of Σwx² and Σwx(x − θ) given the total, where w is 1/θ if normalized, or else 1.
    squared_norm, cross_product, *_ = compute_poisson_statistics(
        totals,  # type: ignore[arg-type]
        theta.total,
        theta.sum_of_squared_shares,
        problem.k,
        is_normalized,
    )
    positive_totals = np.maximum(totals, 1)
    phi = evaluate_pointwise(problem, configured, positive_totals)
    shrinkage_fraction = np.where(totals > 0, phi / positive_totals, 0)
    return shrinkage_fraction * (shrinkage_fraction * squared_norm - 2 * cross_product)


def compute_phi_excess(
    problem: Problem, theta: Vector, configured_estimators: Sequence[ConfiguredEstimator]
) -> FloatArray:
    """Compute the excess of φ estimators by summing over the total count.

    Args:
        problem: The source of k and the loss, which must be squared or normalized.
        theta: The means, which are the same in every replicate.
        configured_estimators: φ estimators only.

    Returns:
        The excess and its error bound, of shape (estimators, 2).
    """
    functions = [partial(_compute_excess_given_total, problem, theta, each) for each in configured_estimators]
    return np.array([_compute_expectation(function, theta.total) for function in functions])


def _compute_excess_given_count(
    problem: Problem, mean: float, configured: ConfiguredEstimator, counts: FloatArray
) -> FloatArray:
    """Evaluate the excess of a separable rule in one coordinate, at each count."""
    shifts = evaluate_pointwise(problem, configured, counts)  # estimate − count
    is_absolute = problem.loss.is_absolute
    excess: FloatArray = compute_coordinate_excess(  # type: ignore[assignment]
        shifts,  # type: ignore[arg-type]
        counts - mean,  # type: ignore[arg-type]
        is_absolute,
    )
    return excess / mean if problem.loss.is_normalized else excess


def compute_rule_excess(
    problem: Problem,
    theta: Vector,
    configured_estimators: Sequence[ConfiguredEstimator],
    max_integral_count: float,
) -> FloatArray:
    """Compute the excess of separable rules, with one sum for each distinct mean.

    Args:
        problem: The source of k and the loss.
        theta: The means, which are the same in every replicate.
        configured_estimators: Separable rules only.
        max_integral_count: The limit on INTEGRALS_PER_SUM × distinct means. Above it the result is NaN.

    Returns:
        The excess and its error bound, of shape (estimators, 2).
    """
    means, multiplicities = theta.count_values()
    if INTEGRALS_PER_SUM * means.size > max_integral_count:
        return np.full((len(configured_estimators), 2), np.nan)
    results = [
        [
            _compute_expectation(partial(_compute_excess_given_count, problem, mean, configured), mean)
            for configured in configured_estimators
        ]
        for mean in means
    ]
    return np.tensordot(multiplicities, results, 1)
