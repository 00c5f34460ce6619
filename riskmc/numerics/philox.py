"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw 2011): 128 random bits as a pure function of a counter.

Every draw has an *address*, so any worker can run any replicate. The address has four parts:

- `seed`: the study's seed, which is the Philox key.
- `replicate`: the index of the replicate.
- `position`: the index of the draw within the replicate. A draw typically serves 1, 2 or 4 coordinates.
- `purpose`: one of the PURPOSE_ constants, which gives each kind of draw independent bits.
"""

import numpy as np

from riskmc.numerics.elementary import ONE_BITS, Word, float_from_bits

STREAM_VERSION = 5
"""The version of the random streams. Increment it with any change to the numbers that a seed gives."""

PURPOSE_NOISE = 0  # Normal noise.
PURPOSE_COUNT = 1  # Poisson and binomial variates.
PURPOSE_SUFFICIENT_STATISTICS = 2
PURPOSE_CHI_SQUARE = 3
PURPOSE_IMPORTANCE_SAMPLING = 4
PURPOSE_PRIOR = 5
PURPOSE_PRIOR_GAMMA = 6
"""The purpose of the gamma variates from which a gamma, Student's t or beta prior is drawn."""
RETRY_STRIDE = 256
"""The amount that a rejection sampler adds to its purpose for each new attempt."""

LOW_HALF_MASK = np.uint64(0xFFFFFFFF)
HALF_WORD_BITS = np.uint64(32)
NON_MANTISSA_BITS = np.uint64(12)

ROUND_COUNT = 10
# The round multipliers, and the Weyl increments of the key schedule.
PHILOX_M0 = np.uint64(0xD2511F53)
PHILOX_M1 = np.uint64(0xCD9E8D57)
PHILOX_W0 = np.uint64(0x9E3779B9)
PHILOX_W1 = np.uint64(0xBB67AE85)


def philox4x32(c0: Word, c1: Word, c2: Word, c3: Word, key0: Word, key1: Word) -> tuple[Word, Word]:
    """Return the Philox4x32-10 output for a counter and a key.

    Each 32-bit value is held in 64 bits, so that a CPU computes a full product with one instruction.

    Args:
        c0, c1, c2, c3: The counter. Only the low 32 bits of each are used.
        key0, key1: The key. Only the low 32 bits of each are used.

    Returns:
        Outputs 1 and 0 as the high and low half of one word, and outputs 3 and 2 as those of another.
    """
    for _ in range(ROUND_COUNT):
        product0 = PHILOX_M0 * (c0 & LOW_HALF_MASK)
        product1 = PHILOX_M1 * (c2 & LOW_HALF_MASK)
        c0 = (product1 >> HALF_WORD_BITS) ^ c1 ^ key0
        c1 = product1
        c2 = (product0 >> HALF_WORD_BITS) ^ c3 ^ key1
        c3 = product0
        key0 = key0 + PHILOX_W0
        key1 = key1 + PHILOX_W1
    return (c1 << HALF_WORD_BITS) | (c0 & LOW_HALF_MASK), (c3 << HALF_WORD_BITS) | (c2 & LOW_HALF_MASK)


def generate_bits(seed: int, replicate: int, position: int, purpose: int) -> tuple[Word, Word]:
    """Return the two random 64-bit words at an address.

    Args:
        seed, replicate: Integers of up to 64 bits.
        position, purpose: Integers of up to 32 bits.
    """
    key = np.uint64(seed)
    counter = np.uint64(replicate)
    return philox4x32(
        counter,
        counter >> HALF_WORD_BITS,
        np.uint64(position),
        np.uint64(purpose),
        key,
        key >> HALF_WORD_BITS,
    )


def bits_to_uniform(bits: Word) -> float:
    """Return a uniform variate in the open interval (0, 1), from the top 52 bits."""
    # ONE_BITS is 1.0 as bits, so the float is in [1, 2). The offset of half its spacing excludes 0 and 1.
    return float_from_bits(ONE_BITS | (bits >> NON_MANTISSA_BITS)) - (1.0 - 2.0**-53)
