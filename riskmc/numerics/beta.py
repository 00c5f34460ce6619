"""Beta variates, as G/(G + H) for independent G ~ Gamma(alpha) and H ~ Gamma(beta).

The gamma sampler requires shape ≥ 1, so a smaller shape a is *boosted*: a Gamma(a) variate is a Gamma(a + 1)
variate times U^(1/a), for a uniform U. A draw's *address* is its arguments of the counter-based generator
`generate_bits`: `position` is its index within the replicate, and `purpose` selects an independent stream.
"""

from riskmc.jit.function_pointers import Pointer
from riskmc.numerics import MIN_MEAN, REJECTED_DRAW
from riskmc.numerics.elementary import exp, log
from riskmc.numerics.gamma import try_marsaglia_tsang
from riskmc.numerics.normal import box_muller
from riskmc.numerics.philox import (
    HALF_WORD_BITS,
    LOW_HALF_MASK,
    PURPOSE_PRIOR,
    PURPOSE_PRIOR_GAMMA,
    RETRY_STRIDE,
    bits_to_uniform,
    generate_bits,
)

MAX_PROBABILITY = 1.0 - 2.0**-53
"""The largest float64 below 1."""


def _try_draw_odds(
    alpha: float, beta: float, seed: int, replicate: int, position: int, purpose: int
) -> float:
    """Return G/H with boosted shapes from one attempt, or REJECTED_DRAW if either variate is rejected."""
    proposal_bits, acceptance_bits = generate_bits(seed, replicate, position, purpose)
    g_normal, h_normal = box_muller(proposal_bits)
    g_uniform = bits_to_uniform(acceptance_bits >> HALF_WORD_BITS << HALF_WORD_BITS)
    g = try_marsaglia_tsang(alpha + (alpha < 1.0), g_normal, g_uniform)
    h_uniform = bits_to_uniform((acceptance_bits & LOW_HALF_MASK) << HALF_WORD_BITS)
    h = try_marsaglia_tsang(beta + (beta < 1.0), h_normal, h_uniform)
    return g / h if (g > 0.0) & (h > 0.0) else REJECTED_DRAW


def _draw_odds(alpha: float, beta: float, seed: int, replicate: int, position: int, purpose: int) -> float:
    """Return G/H with boosted shapes, retrying until an attempt is accepted."""
    odds = REJECTED_DRAW
    while odds < 0.0:
        odds = _try_draw_odds(alpha, beta, seed, replicate, position, purpose)
        purpose += RETRY_STRIDE
    return odds


def _draw_boost_correction(alpha: float, beta: float, seed: int, replicate: int, position: int) -> float:
    """Return the factor U^(1/alpha)/V^(1/beta) for the odds, omitting each shape that was not boosted."""
    u_bits, v_bits = generate_bits(seed, replicate, position, PURPOSE_PRIOR)
    log_numerator = log(bits_to_uniform(u_bits)) * ((alpha < 1.0) / alpha)
    log_denominator = log(bits_to_uniform(v_bits)) * ((beta < 1.0) / beta)
    return exp(log_numerator - log_denominator)


def _convert_odds_to_probability(odds: float) -> float:
    """Return p = odds/(1 + odds), clamped away from 0 and 1 so that 1/(p(1 − p)) is finite."""
    return min(max(1.0 / (1.0 + 1.0 / odds), MIN_MEAN), MAX_PROBABILITY)


def draw_beta(alpha: float, beta: float, seed: int, replicate: int, position: int) -> float:
    """Return a Beta(alpha, beta) variate.

    Args:
        alpha, beta: The positive shape parameters.
        seed, replicate, position: The address of the draw.
    """
    odds = _draw_odds(alpha, beta, seed, replicate, position, PURPOSE_PRIOR_GAMMA)
    return _convert_odds_to_probability(odds * _draw_boost_correction(alpha, beta, seed, replicate, position))


def draw_beta_tile(
    alpha: float, beta: float, out: Pointer, seed: int, first_replicate: int, lane_count: int, position: int
) -> None:
    """Compute `draw_beta` for consecutive replicates, with the first attempts vectorised.

    Args:
        alpha, beta: The positive shape parameters.
        out: The output, of length `lane_count`.
        seed, first_replicate, position: The address of the draw in lane 0.
        lane_count: The number of replicates. Each is one SIMD lane.
    """
    for lane in range(lane_count):
        out[lane] = _try_draw_odds(alpha, beta, seed, first_replicate + lane, position, PURPOSE_PRIOR_GAMMA)
    retry_purpose = PURPOSE_PRIOR_GAMMA + RETRY_STRIDE
    for lane in range(lane_count):
        if out[lane] < 0.0:
            out[lane] = _draw_odds(alpha, beta, seed, first_replicate + lane, position, retry_purpose)
    if min(alpha, beta) < 1.0:
        for lane in range(lane_count):
            out[lane] *= _draw_boost_correction(alpha, beta, seed, first_replicate + lane, position)
    for lane in range(lane_count):
        out[lane] = _convert_odds_to_probability(out[lane])
