"""The robust critical value χ of Armstrong, Kolesár and Plagborg-Møller (2022).

Let b be an estimate's bias in units of its standard deviation, and Z be standard normal. χ is the smallest
value for which P(|Z + b| > χ) ≤ 1 − level under every distribution of b with a given E[b²].
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtr

from riskmc.arrays import FloatArray
from riskmc.numerics.special import normal_upper_quantile

# The geometric grid of the lookup table, in the offset χ − z, where z is the normal critical value.
MIN_OFFSET = 1e-6
MAX_OFFSET = 1e8
TABLE_SIZE = 1500

BISECTION_ITERATIONS = 70
BRACKET_MARGIN = 10
"""The search for the least favourable b covers [0, χ + BRACKET_MARGIN]."""
DIFFERENCE_STEP = 1e-6
"""The step of the finite difference in b: relative for b < 1, and roughly absolute above that."""
MIN_DENOMINATOR = 1e-100
"""The floor on the denominator of p(b) in `_build_table`, which tends to 0 with b."""


class CriticalValueTable(NamedTuple):
    """Points on the curve of χ against E[b²], in ascending order. Both arrays have shape (TABLE_SIZE,)."""

    log_mean_squared_bias: FloatArray
    log_offset: FloatArray
    """The values of log(χ − z)."""


@lru_cache(maxsize=8)
def _build_table(level: float) -> CriticalValueTable:
    """Tabulate the largest E[b²] for which each χ has the coverage probability `level`.

    The least favourable distribution has one atom at 0 and one at some b. Let p(b) be the probability on b at
    which the coverage equals `level`. The largest E[b²] is the minimum of b²p(b), subject to p(b) ≤ 1.
    """
    offsets = np.geomspace(MIN_OFFSET, MAX_OFFSET, TABLE_SIZE)
    chi = normal_upper_quantile((1 - level) / 2) + offsets
    unbiased_noncoverage = 2 * ndtr(-chi)

    def compute_atom_probability(bias: FloatArray) -> FloatArray:
        """Return p(b) for each χ."""
        added_noncoverage = ndtr(bias - chi) + ndtr(-bias - chi) - unbiased_noncoverage
        return np.asarray((1 - level - unbiased_noncoverage) / np.maximum(added_noncoverage, MIN_DENOMINATOR))

    # Bisect for the smallest b at which p(b) ≤ 1 and b²p(b) is increasing.
    low = np.zeros(chi.size)
    high = chi + BRACKET_MARGIN
    for _ in range(BISECTION_ITERATIONS):
        bias = (low + high) / 2
        next_bias = bias + DIFFERENCE_STEP * np.minimum(bias, 1 + DIFFERENCE_STEP * bias)
        probability = compute_atom_probability(bias)
        is_increasing = compute_atom_probability(next_bias) * next_bias**2 >= probability * bias**2
        is_past_minimum = (probability <= 1) & is_increasing
        low = np.where(is_past_minimum, low, bias)
        high = np.where(is_past_minimum, bias, high)
    return CriticalValueTable(np.log(high**2 * compute_atom_probability(high)), np.log(offsets))


def compute_robust_critical_values(mean_squared_bias: FloatArray, level: float) -> FloatArray:
    """Return χ for each value of E[b²], by interpolation or, beyond the table, by Chebyshev's inequality."""
    table = _build_table(level)
    log_mean_squared_bias = np.log(mean_squared_bias)
    log_offsets = np.interp(log_mean_squared_bias, table.log_mean_squared_bias, table.log_offset)
    interpolated = normal_upper_quantile((1 - level) / 2) + np.exp(log_offsets)
    chebyshev_bound = np.sqrt(mean_squared_bias / (1 - level))  # Var(Z) = 1 is negligible beside E[b²].
    return np.where(log_mean_squared_bias < table.log_mean_squared_bias[-1], interpolated, chebyshev_bound)
