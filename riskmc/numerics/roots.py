"""Root finding and maximisation in one dimension.

Each solver is built for one function, which the compiler then inlines. That function has the signature
`f(x, data)`, and the solver passes `data` through to it.
"""

import math
from collections.abc import Callable

from riskmc.jit.options import no_allocation

type ScalarFunction[Data] = Callable[[float, Data], float]
type Solver[Data] = Callable[[float, float, float, float, Data], float]

MAX_ITERATIONS = 200
RELATIVE_TOLERANCE = 1e-14
FIRST_BISECTION_ITERATION = 12
"""A function that needs this many iterations is far from linear, so every second step then bisects."""


def make_root_finder[Data](function: ScalarFunction[Data]) -> Solver[Data]:
    """Return `find_root(a, f_a, b, f_b, data)`, which finds a root of `function` between a and b.

    f_a and f_b are the values at a and b, which must bracket a root. The method is false position (regula
    falsi), with the correction of Anderson and Björck (1973).
    """

    @no_allocation
    def find_root(a: float, f_a: float, b: float, f_b: float, data: Data) -> float:
        # b is the latest iterate, and a is the other end of the bracket.
        for iteration in range(MAX_ITERATIONS):
            x = (a * f_b - b * f_a) / (f_b - f_a)
            if f_b == 0.0 or abs(x - b) <= RELATIVE_TOLERANCE * abs(x):
                return x
            if iteration >= FIRST_BISECTION_ITERATION and iteration % 2 == 0:
                x = 0.5 * (a + b)
            f_x = function(x, data)
            if (f_x > 0.0) == (f_b > 0.0):
                f_a *= 1.0 - f_x / f_b if abs(f_x) < abs(f_b) else 0.5
            else:
                a = b
                f_a = f_b
            b = x
            f_b = f_x
        return b

    return find_root


def make_maximiser[Data](objective: ScalarFunction[Data], derivative: ScalarFunction[Data]) -> Solver[Data]:
    """Return `maximise(low, high, origin, ratio, data)`, which searches [low, high] for the maximiser.

    `objective` may have several local maxima. The solver scans the sign of `derivative` at points whose
    distances from `origin` < `low` grow by the factor `ratio` > 1, and returns the best of the local maxima
    that it brackets and the two ends.
    `derivative` may be scaled by any positive function: the closer to linear it is, the faster the solver.
    """
    find_root = make_root_finder(derivative)

    @no_allocation
    def maximise(low: float, high: float, origin: float, ratio: float, data: Data) -> float:
        best = math.nan
        left = low
        left_slope = 1.0  # A positive value makes `low` a local maximum if the derivative there is ≤ 0.
        right = low
        while True:
            right_slope = derivative(right, data)
            changes_sign = left_slope > 0.0 >= right_slope
            if changes_sign or (right >= high and right_slope > 0.0):
                if changes_sign and right > low:
                    local_maximum = find_root(left, left_slope, right, right_slope, data)
                else:
                    local_maximum = right
                if math.isnan(best) or objective(local_maximum, data) > objective(best, data):
                    best = local_maximum
            if not right < high:
                return best
            left = right
            left_slope = right_slope
            right = min(high, origin + (right - origin) * ratio)

    return maximise
