"""Random number generation and numerical tools, as Python functions that numba compiles on demand.

A *lane* is one element of a SIMD vector, and holds one replicate. A *tile* is an array whose last axis is the
lanes. `philox` defines the arguments `seed`, `replicate`, `position` and `purpose`, which address a draw.
"""

MIN_MEAN = 1e-100
"""The substitute for a mean very close to 0. Gamma and beta draws are clamped to it, so 1/θ is finite."""

REJECTED_DRAW = -1.0
"""The result of a rejection sampler's failed attempt. Every accepted value is non-negative."""
