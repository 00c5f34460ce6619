"""A vectorisable `np.exp` for users' functions. numba calls libm for each element, far slower than NumPy.

Unlike `numerics.elementary.exp`, this version must be accurate to one unit in the last place (ULP) for every
float64.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from numba.np import ufunc_db

from riskmc.jit.numba_internals.dispatchers import create_intrinsic_callee, emit_call
from riskmc.jit.options import DEFAULT_OPTIONS

LN2_HIGH = 6.93147180369123816490e-01
"""The leading bits of ln 2, so that n·LN2_HIGH is exact (range reduction of Cody and Waite 1980)."""
LN2_LOW = 1.90821492927058770002e-10
"""The remainder ln 2 − LN2_HIGH."""
TAYLOR_COEFFICIENTS = tuple((1 / math.factorial(n), 1 / math.factorial(n + 1)) for n in range(12, 0, -2))
"""The pairs (1/n!, 1/(n + 1)!) for n = 12, 10, ..., 2."""
UNDERFLOW_ARGUMENT = -746.0
"""An argument whose exponential rounds to 0."""
OVERFLOW_ARGUMENT = 710.0
"""An argument whose exponential overflows to infinity."""


@create_intrinsic_callee
def _exp2_integer(n: float) -> float:
    """Return 2ⁿ for an integer-valued n, by shifting the biased exponent into the exponent field."""
    # Adding 2⁵² puts the integer n + 1023, the biased exponent, in the low bits of the significand.
    bits = np.float64(n + (2.0**52 + 1023)).view(np.uint64)
    return np.uint64(bits << np.uint64(52)).view(np.float64)


def _exp(value: float) -> float:
    """Return exp(value) as 2ⁿ·exp(r), with |r| ≤ ½ ln 2."""
    clamped = value if value > UNDERFLOW_ARGUMENT else UNDERFLOW_ARGUMENT
    clamped = clamped if clamped < OVERFLOW_ARGUMENT else OVERFLOW_ARGUMENT
    n = np.rint(clamped * (1 / math.log(2.0)))
    r = (clamped - n * LN2_HIGH) - n * LN2_LOW
    half_n = np.floor(0.5 * n)  # 2ⁿ is applied as two factors, because it could overflow as one.
    even_terms = 0.0
    odd_terms = 0.0
    for even_coefficient, odd_coefficient in TAYLOR_COEFFICIENTS:
        even_terms = even_terms * (r * r) + even_coefficient
        odd_terms = odd_terms * (r * r) + odd_coefficient
    exp_r = 1.0 + (r + r * r * (even_terms + r * odd_terms))
    result: float = exp_r * _exp2_integer(half_n) * _exp2_integer(n - half_n)
    return value if math.isnan(value) else result


_INLINED_EXP = create_intrinsic_callee(_exp, **DEFAULT_OPTIONS)


@contextmanager
def use_vectorised_exp() -> Iterator[None]:
    """Replace the float64 loop of `np.exp` in code that is compiled within the block.

    The caller must hold numba's compiler lock, which keeps the replacement out of other code.
    """
    loops = ufunc_db.get_ufunc_info(np.exp)  # The key "d->d" means float64 to float64.
    default_loop = loops["d->d"]
    loops["d->d"] = partial(emit_call, _INLINED_EXP)
    try:
        yield
    finally:
        loops["d->d"] = default_loop
