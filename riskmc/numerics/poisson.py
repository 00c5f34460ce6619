"""Poisson variates, exact for any mean from 0 to 1e12.

A mean below MIN_REJECTION_MEAN uses inversion by sequential search. A larger one uses the transformed
rejection of algorithm PTRS (Hörmann 1993), without its squeeze (fast acceptance test). Means that are the
same in every replicate can use the lookup tables of the module `count_tables` instead.
"""

import math

import numpy as np

from riskmc.numerics import REJECTED_DRAW
from riskmc.numerics.elementary import Word, exp, log, log_ratio
from riskmc.numerics.philox import PURPOSE_COUNT, RETRY_STRIDE, bits_to_uniform, generate_bits

MIN_REJECTION_MEAN = 10.0
"""The smallest mean for which transformed rejection is valid."""
MIN_SEARCH_PROBABILITY = 1e-18
"""Sequential search stops at a count whose probability is no greater than this."""
SEARCH_STEPS_PER_PASS = 4
"""The number of steps that a vectorised search takes in registers, between its loads and stores."""
MAX_PROPOSED_COUNT = 1e15
"""The acceptance test clamps a proposal to this value."""


def poisson_log_pmf(count: float, mean: float) -> float:
    """Return log P(Z = count), without the cancellation that the textbook formula has at large means.

    Stirling's series is evaluated at count + 8, and the recurrence of the factorial shifts it back to count.
    """
    shifted_count = count + 8.0
    shift_factor = (count + 1.0) * (count + 2.0) * (count + 3.0) * (count + 4.0)
    shift_factor *= (count + 5.0) * (count + 6.0) * (count + 7.0) * shifted_count / (mean * mean) ** 4
    reciprocal = 1.0 / shifted_count
    t = reciprocal * reciprocal
    stirling_error = (1 / 12 - (1 / 360 - (1 / 1260 - t * (1 / 1680)) * t) * t) * reciprocal
    half_deviance = shifted_count * log_ratio(shifted_count - mean, mean) - (shifted_count - mean)
    return (
        0.5 * log(shift_factor * shift_factor * reciprocal * (0.5 / math.pi)) - half_deviance - stirling_error
    )


def is_search_active(residual: float, probability: float) -> bool:
    """Return whether the variate exceeds the count to which `residual` and `probability` belong."""
    return (residual > probability) & (probability > MIN_SEARCH_PROBABILITY)


def advance_sequential_search(
    variate: float, residual: float, probability: float, ratio: float
) -> tuple[float, float, float]:
    """Perform one branch-free step of inversion by sequential search, from a count n to n + 1.

    Args:
        variate: The minimum of n and the variate. It is the variate once the search is not active.
        residual: The uniform variate minus P(Z < n).
        probability: P(Z = n).
        ratio: P(Z = n + 1)/P(Z = n), which is mean/(n + 1) for a Poisson distribution.

    Returns:
        The next `variate`, `residual` and `probability`.
    """
    increment = 1.0 if is_search_active(residual, probability) else 0.0
    return variate + increment, residual - probability, probability * ratio


def try_ptrs(mean: float, u_bits: Word, v_bits: Word) -> float:
    """Return a Poisson variate from one attempt of PTRS, or REJECTED_DRAW. The symbols are Hörmann's.

    Args:
        mean: The mean, at least MIN_REJECTION_MEAN.
        u_bits: A random word for the proposal.
        v_bits: A random word for the acceptance test.
    """
    b = 0.931 + 2.53 * math.sqrt(mean)
    a = -0.059 + 0.02483 * b
    u = bits_to_uniform(u_bits) - 0.5
    us_reciprocal = 1.0 / (0.5 - abs(u))
    count: float = np.floor((2.0 * a * us_reciprocal + b) * u + mean + 0.43)
    # This is v/(α(a/us² + b)), with 1/α = 1.1239 + 1.1328/(b − 3.4), rearranged to have one division.
    numerator = bits_to_uniform(v_bits) * (1.1239 * (b - 3.4) + 1.1328)
    scaled_v = numerator / ((b - 3.4) * (a * us_reciprocal * us_reciprocal + b))
    is_accepted = (count >= 0.0) & (
        log(scaled_v) <= poisson_log_pmf(min(abs(count), MAX_PROPOSED_COUNT), mean)
    )
    return count if is_accepted else REJECTED_DRAW


def _draw_by_rejection(mean: float, seed: int, replicate: int, position: int) -> float:
    """Return a Poisson variate by PTRS, retrying until an attempt is accepted."""
    count = REJECTED_DRAW
    attempt = 1  # The bits of attempt 0 give the uniform variates for inversion.
    while count < 0.0:  # REJECTED_DRAW is negative.
        u_bits, v_bits = generate_bits(seed, replicate, position, PURPOSE_COUNT + RETRY_STRIDE * attempt)
        count = try_ptrs(mean, u_bits, v_bits)
        attempt += 1
    return count


def draw_poisson(mean: float, u: float, seed: int, replicate: int, position: int) -> float:
    """Return a Poisson variate, without a lookup table.

    Args:
        mean: The mean, in [0, 1e12].
        u: The uniform variate to invert, if `mean` is below MIN_REJECTION_MEAN.
        seed, replicate, position: The key and counter of the random bits for rejection sampling, otherwise.
    """
    if mean >= MIN_REJECTION_MEAN:
        return _draw_by_rejection(mean, seed, replicate, position)
    count = 0.0
    probability = exp(-mean)
    while is_search_active(u, probability):
        count, u, probability = advance_sequential_search(count, u, probability, mean * (1.0 / (count + 1.0)))
    return count
