"""Gamma variates with unit scale and shape ≥ 1, by the rejection method of Marsaglia and Tsang (2000)."""

import math

from riskmc.numerics import REJECTED_DRAW
from riskmc.numerics.elementary import Word, log
from riskmc.numerics.normal import box_muller
from riskmc.numerics.philox import RETRY_STRIDE, bits_to_uniform, generate_bits


def try_marsaglia_tsang(shape: float, normal: float, u: float) -> float:
    """Return the proposal d·v, with d = shape − ⅓ and v = (1 + normal/√(9d))³, or REJECTED_DRAW.

    Args:
        shape: The shape, at least 1.
        normal: An N(0, 1) variate, for the proposal.
        u: A uniform variate, for the acceptance test.
    """
    d = shape - 1 / 3
    cube_root = 1.0 + normal * (1.0 / math.sqrt(9.0 * d))
    v = cube_root * cube_root * cube_root
    log_acceptance = 0.5 * normal * normal + d * (1.0 - v + log(abs(v)))
    return d * v if (cube_root > 0.0) & (log(u) < log_acceptance) else REJECTED_DRAW


def try_draw_gamma(shape: float, proposal_bits: Word, acceptance_bits: Word) -> float:
    """Return a gamma variate from one attempt, or REJECTED_DRAW.

    Args:
        shape: The shape, at least 1.
        proposal_bits, acceptance_bits: Two independent random words.
    """
    return try_marsaglia_tsang(shape, box_muller(proposal_bits)[0], bits_to_uniform(acceptance_bits))


def draw_gamma(shape: float, seed: int, replicate: int, position: int, purpose: int) -> float:
    """Return a gamma variate, retrying until an attempt is accepted.

    Args:
        shape: The shape, at least 1.
        seed, replicate, position, purpose: The Philox key and counter of the first attempt. `position`
            indexes the draw within the replicate, and `purpose` selects an independent stream.
    """
    value = REJECTED_DRAW
    while value < 0.0:  # REJECTED_DRAW is negative.
        proposal_bits, acceptance_bits = generate_bits(seed, replicate, position, purpose)
        value = try_draw_gamma(shape, proposal_bits, acceptance_bits)
        purpose += RETRY_STRIDE
    return value
