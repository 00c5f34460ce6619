"""Branch-free log and exp, so that LLVM can vectorise a loop that calls them.

libm's versions would make such a loop scalar, and ten times slower. The polynomials are Chebyshev fits with a
relative error of about 1e-14. The results do not depend on the platform's maths library.
"""

import math

import numpy as np

from riskmc.jit.options import no_reassociation

Word = np.uint64
"""A 64-bit pattern: random bits, or the representation of a float64."""

LN2 = math.log(2.0)

# The IEEE 754 layout of a float64.
MANTISSA_MASK = np.uint64(2**52 - 1)
EXPONENT_SHIFT = np.uint64(52)
ONE_BITS = np.uint64(0x3FF << 52)
SQRT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.uint64)
SQRT_HALF_TO_ONE_OFFSET = ONE_BITS - SQRT_HALF_BITS
TWO_POW_52_BITS = np.float64(2.0**52).view(np.uint64)
BIASED_ROUNDING_CONSTANT = 2.0**52 + 1023
"""Adding this to a small float rounds it to an integer n, and leaves 2ⁿ's biased exponent in the low bits."""

MAX_BINARY_EXPONENT = 1000.0
"""`exp` clamps the base-2 logarithm of its result to ± this value."""
FLUSH_TO_ZERO_LOGARITHM = -300.0
"""The product of two numbers with smaller logarithms could be subnormal, which is slow."""


def float_from_bits(bits: Word) -> float:
    """Reinterpret 64 bits as a float64."""
    return float(np.uint64(bits).view(np.float64))


def float_to_bits(value: float) -> Word:
    """Reinterpret a float64 as 64 bits."""
    return np.float64(value).view(np.uint64)


@no_reassociation
def log(value: float) -> float:
    """Return log(2ᵉm) = e ln 2 + 2 atanh((m − 1)/(m + 1)), m in [√½, √2), for a positive normal float."""
    # The offset carries into the exponent field if the mantissa is at least √2.
    bits = float_to_bits(value) + SQRT_HALF_TO_ONE_OFFSET
    exponent = float_from_bits(TWO_POW_52_BITS | (bits >> EXPONENT_SHIFT)) - BIASED_ROUNDING_CONSTANT
    mantissa = float_from_bits((bits & MANTISSA_MASK) + SQRT_HALF_BITS)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    series = (0.16621817152858928 * z + 0.18140193802865992) * z + 0.22222862280108716
    series = ((series * z + 0.2857142413832416) * z + 0.40000000011206505) * z + 0.6666666666666208
    return exponent * LN2 + s * (series * z + 2.0)


@no_reassociation
def log_ratio(difference: float, base: float) -> float:
    """Return log((base + difference)/base), which like log1p stays accurate for a small difference."""
    relative_difference = difference / base
    ratio = 1.0 + relative_difference
    return log(ratio) + (relative_difference - (ratio - 1.0)) / ratio  # Correct for the rounding of `ratio`.


@no_reassociation
def exp(value: float) -> float:
    """Return exp(value) = 2ⁿ·2ᶻ, with integer n and |z| ≤ ½, clamped to [2⁻¹⁰⁰⁰, 2¹⁰⁰⁰]."""
    binary_exponent = min(max(value * (1 / LN2), -MAX_BINARY_EXPONENT), MAX_BINARY_EXPONENT)
    rounded = binary_exponent + BIASED_ROUNDING_CONSTANT
    z = binary_exponent - (rounded - BIASED_ROUNDING_CONSTANT)
    series = (4.4558179083360645e-10 * z + 7.074194297288521e-09) * z + 1.0178057087733941e-07
    series = ((series * z + 1.3215432535912375e-06) * z + 1.5252733841556773e-05) * z + 1.5403530463724353e-4
    series = ((series * z + 0.001333355814640647) * z + 0.009618129107587256) * z + 0.055504108664821625
    series = ((series * z + 0.24022650695910158) * z + LN2) * z + 1.0
    return series * float_from_bits(float_to_bits(rounded) << EXPONENT_SHIFT)


def exp_or_zero(logarithm: float) -> float:
    """Return `exp(logarithm)`, or 0 if `logarithm` is below FLUSH_TO_ZERO_LOGARITHM."""
    return 0.0 if logarithm < FLUSH_TO_ZERO_LOGARITHM else exp(logarithm)
