"""Sums over counts z of the log rising factorial log[a(a + 1)…(a + z − 1)], and of its derivative in a.

The marginal likelihoods of conjugate priors consist of these sums. Unlike differences of log Γ, they stay
accurate at a very large a.
"""

import math
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.jit.options import no_allocation, no_inline
from riskmc.numerics.elementary import log_ratio
from riskmc.numerics.vectors import find_magnitude_range

# For n observed counts, the logs of the first min(BASE + PER_COUNT·n, MAX) factors a + j are summed directly.
BASE_DIRECT_FACTORS = 64.0
DIRECT_FACTORS_PER_COUNT = 8.0
MAX_DIRECT_FACTORS = 4096.0


class RisingFactorialTable(NamedTuple):
    """A summary of counts z, from which the sums can be evaluated at any a."""

    exceedance_counts: FloatArray
    """The number of z > j, for each directly summed factor a + j. That is the factor's multiplicity."""
    large_counts: FloatArray
    """The z above `exceedance_counts.size`. Stirling's series covers their remaining factors."""


def digamma_series(y: float) -> float:
    """Return log y − 1/(2y) − digamma(y) by its asymptotic series, to double precision for y ≥ 16."""
    t = 1.0 / (y * y)
    return t * (1 / 12 - t * (1 / 120 - t * (1 / 252 - t * (1 / 240 - t * (1 / 132 - t * 691 / 32760)))))


@no_inline
def build_rising_factorial_table(counts: FloatArray) -> RisingFactorialTable:
    """Return the table for a vector of non-negative counts."""
    _, max_count = find_magnitude_range(counts)
    factor_limit = BASE_DIRECT_FACTORS + DIRECT_FACTORS_PER_COUNT * counts.size
    direct_factor_count = int(min(max_count, factor_limit, MAX_DIRECT_FACTORS))
    frequencies = np.zeros(direct_factor_count + 1)
    large_counts = np.empty(counts.size)
    next_large_index = 0
    for i in range(counts.size):
        frequencies[int(min(counts[i], direct_factor_count))] += 1.0
        large_counts[next_large_index] = counts[i]
        next_large_index += counts[i] > direct_factor_count
    for j in range(direct_factor_count - 1, 0, -1):  # Accumulate from the top, so that entry j is #{z ≥ j}.
        frequencies[j] += frequencies[j + 1]
    return RisingFactorialTable(frequencies[1:], large_counts[:next_large_index])


@no_inline
@no_allocation
def sum_digamma_differences(a: float, table: RisingFactorialTable) -> float:
    """Return Σ[digamma(a + z) − digamma(a)], the derivative in a of the sum of log rising factorials."""
    exceedance_counts, large_counts = table
    total = 0.0
    series_start = a + exceedance_counts.size
    for j in range(np.int32(exceedance_counts.size)):
        total += exceedance_counts[j] / (a + np.int32(j))
    for i in range(large_counts.size):
        # digamma(a + z) − digamma(series_start), from digamma(y) = log y − 1/(2y) − digamma_series(y).
        remaining_factor_count = large_counts[i] - exceedance_counts.size
        total += log_ratio(remaining_factor_count, series_start) + 0.5 * remaining_factor_count / (
            series_start * (series_start + remaining_factor_count)
        )
        total += digamma_series(series_start) - digamma_series(series_start + remaining_factor_count)
    return total


def _evaluate_stirling_series(a: float, z: float) -> float:
    """Return log Γ(a + z) − z log a, up to a term that depends only on a."""
    reciprocal = 1.0 / (a + z)
    return (a + z - 0.5) * math.log1p(z / a) - z + reciprocal * (1 / 12 - reciprocal**2 / 360)


@no_inline
@no_allocation
def sum_log_rising_factorials(a: float, table: RisingFactorialTable) -> float:
    """Return Σ log[a(a + 1)…(a + z − 1)/aᶻ], in which each rising factorial is normalised by aᶻ."""
    exceedance_counts, large_counts = table
    total = 0.0
    if large_counts.size:
        total = -large_counts.size * _evaluate_stirling_series(a, exceedance_counts.size)
    for j in range(exceedance_counts.size):
        total += exceedance_counts[j] * math.log1p(j / a)
    for i in range(large_counts.size):
        total += _evaluate_stirling_series(a, large_counts[i])
    return total
