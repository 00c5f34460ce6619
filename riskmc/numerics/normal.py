"""The Box-Muller transform (Box and Muller 1958) of 64 bits: 40 for the radius and 24 for the direction.

The radius and direction are computed in single precision, which doubles the SIMD width, and multiplied in
double precision. The rounding errors take either sign, so the variance is 1 to within 3e-8. Every operation
is rounded separately, and so gives the same bits on any CPU or GPU.

The bits of the word, from the least significant, are: 0-21 the angle, 22 the sign of the radius, 23 the swap
of sine and cosine, and 24-63 the radius. Bits 24-31 are also reused as the angle's least significant bits.
"""

import math

import numpy as np

from riskmc.jit.options import no_fma
from riskmc.numerics.elementary import LN2, Word

type Scalar = float | np.float32 | np.int32 | np.uint32

SIGN_BIT = np.uint32(1 << 22)
SWAP_BIT = np.uint32(1 << 23)
ANGLE_MASK = np.uint32(2**32 - 4)
"""The mask that clears SIGN_BIT and SWAP_BIT, once they are rotated to the two lowest bits."""
ANGLE_CENTRING_BITS = np.uint32(2**31 + 2)
"""The bits to flip so that the angle, as a signed integer, is symmetric about 0."""

FLOAT32_MANTISSA_MASK = np.uint32(2**23 - 1)
SQRT_HALF_BITS = np.float32(math.sqrt(0.5)).view(np.uint32)
SCALED_SQRT_HALF_BITS = np.float32(2**41 * math.sqrt(0.5)).view(np.uint32)  # u is held as 2⁴¹u.
MIN_SQUARED_RADIUS = np.float32(2**-25)
"""The substitute for a squared radius that rounds to 0 (u ≈ 1): the mean of such values before rounding."""


def float32_from_bits(bits: np.uint32) -> np.float32:
    """Reinterpret 32 bits as a float32."""
    return np.uint32(bits).view(np.float32)


def float32_to_bits(value: np.float32) -> np.uint32:
    """Reinterpret a float32 as 32 bits."""
    return np.float32(value).view(np.uint32)


@no_fma
def multiply_add(a: Scalar, b: Scalar, c: Scalar) -> np.float32:
    """Return a·b + c in single precision, rounded after each operation.

    Args:
        a, b, c: Numbers, each of which is first converted to float32.
    """
    return np.float32(a) * np.float32(b) + np.float32(c)


@no_fma
def compute_radius(high_bits: np.uint32, low_bits: np.uint32) -> np.float32:
    """Return ±√(−2 log u), of magnitude up to 7.5, for the uniform u in the top 40 bits of a word.

    As in `elementary.log`, u = 2ᵉm with m in [√½, √2), and s = (m − 1)/(m + 1). The polynomial `series`
    times s approximates −2 log m = −4 atanh s.
    """
    scaled_uniform = multiply_add(high_bits, 2**9, np.int32(low_bits >> np.uint32(23) | np.uint32(1)))  # 2⁴¹u
    bits = np.uint32(float32_to_bits(scaled_uniform) - SCALED_SQRT_HALF_BITS)
    exponent = np.float32(np.int32(np.int32(bits) >> np.int32(23)))
    mantissa = float32_from_bits((bits & FLOAT32_MANTISSA_MASK) + SQRT_HALF_BITS)
    s = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    z = s * s
    series = multiply_add(-0.5956383, z, -0.7996146)
    series = multiply_add(series, z, -1.333335)
    series = multiply_add(series, z, -4)
    squared_radius = multiply_add(series, s, exponent * np.float32(-2 * LN2))
    squared_radius = squared_radius if squared_radius > MIN_SQUARED_RADIUS else MIN_SQUARED_RADIUS
    radius = np.float32(math.sqrt(squared_radius))
    return -radius if np.uint32(low_bits & SIGN_BIT) else radius


@no_fma
def compute_direction(low_bits: np.uint32) -> tuple[np.float32, np.float32]:
    """Return a point on the unit circle: 22 bits give an angle within ±45°, and SWAP_BIT reflects it.

    The radius's lowest 8 bits, which affect it only in the far tail, extend the angle, for a finer resolution
    of the variates near 0. The polynomials approximate the cosine and sine of `quarter_turns`·π/2.
    """
    rotated_bits = np.uint32(low_bits << np.uint32(10) | low_bits >> np.uint32(22))
    signed_angle = np.int32((rotated_bits & ANGLE_MASK) ^ ANGLE_CENTRING_BITS)
    quarter_turns = np.float32(signed_angle) * np.float32(2**-32)
    z = quarter_turns * quarter_turns
    cosine = multiply_add(-0.02045406, z, 0.2536147)
    cosine = multiply_add(cosine, z, -1.2336985)
    cosine = multiply_add(cosine, z, 1)
    sine = multiply_add(-0.0045714793, z, 0.07966622)
    sine = multiply_add(sine, z, -0.6459616)
    sine = multiply_add(sine, z, 1.5707963) * quarter_turns
    return (sine, cosine) if np.uint32(low_bits & SWAP_BIT) else (cosine, sine)


def polar_to_cartesian(radius: np.float32, cosine: np.float32, sine: np.float32) -> tuple[float, float]:
    """Return the point's coordinates in double precision, so that the variates of a long vector do not tie.

    Args:
        radius: The result of `compute_radius`.
        cosine, sine: The result of `compute_direction`.
    """
    return np.float64(radius) * np.float64(cosine), np.float64(radius) * np.float64(sine)


def box_muller(bits: Word) -> tuple[float, float]:
    """Return two independent N(0, 1) variates from 64 random bits."""
    cosine, sine = compute_direction(np.uint32(bits))
    radius = compute_radius(np.uint32(bits >> np.uint64(32)), np.uint32(bits))
    return polar_to_cartesian(radius, cosine, sine)
