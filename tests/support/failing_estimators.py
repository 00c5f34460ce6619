"""Estimators whose failures and warnings depend on x, with their conditions for a reference loop."""

import warnings

import numpy as np

UPPER_LIMIT = 2.0
LOWER_LIMIT = -1.0


def halve_unless_large(x):
    if x[0] > UPPER_LIMIT:
        raise ValueError("the first coordinate is too large")
    return x / 2


def halve_batch_unless_large(x):
    if (x[:, 0] > UPPER_LIMIT).any():
        raise ValueError("the first coordinate is too large")
    return x / 2


def shrink_unless_small(x):
    return np.full_like(x, np.nan) if x[1] < LOWER_LIMIT else 0.8 * x


def halve_with_intervals(x):
    estimate = halve_unless_large(x)
    return {"estimate": estimate, "low": estimate - 1, "high": estimate + 1, "first": x[0]}


def halve_with_warning(x):
    if (x[..., 2] > UPPER_LIMIT).any():
        warnings.warn(f"the gap is {x[..., 2].max()}", stacklevel=1)
    return x / 2


def fail_in_two_ways(x):
    if x[1] < LOWER_LIMIT:
        raise ZeroDivisionError(f"the pivot is {x[1]}")
    return halve_with_warning(halve_unless_large(x) * 2)


def fail_at_random(x, rng):
    draw = rng.random()
    if draw < 0.1:
        raise ArithmeticError(f"drew {draw}")
    return x / 2


def fail_always(x):
    raise ValueError("no fit")
