"""The sorts, sums and exponential that replace numba's in users' compiled functions."""

import math

import numba
import numpy as np
import pytest

from riskmc.jit.numba_internals.checked_lowering import CHECKED_OPTIONS
from support.helpers import make_fixed_theta, run_one_row


@pytest.mark.parametrize("values", [[-1, 0, 2, np.inf], [3, 1, np.nan], [7, 1, -2]])
def test_sorts_match_numpy_with_ties_and_nans(values):
    def apply_sorts(x):
        partly_sorted = x.copy()
        partly_sorted[::2].sort()
        return (
            np.sort(x),
            partly_sorted,
            np.argsort(x),
            x.argsort(),
            np.argsort(x[::-1]),
            (x > 1).argsort(),
            x,
        )

    compiled = numba.njit(apply_sorts, **CHECKED_OPTIONS)
    rng = np.random.default_rng(1)
    for size in (0, 1, 7, 100, 5000):
        x = rng.choice(values, size)
        for actual, expected in zip(compiled(x.copy()), apply_sorts(x), strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_argsort_of_tied_counts_needs_no_interpreter_fallback(caplog):
    def shrink_all_but_max(z):
        max_index = z.argsort()[-1]
        estimates = 0.5 * (z + z.mean())
        estimates[max_index] = z[max_index]
        return estimates

    theta = make_fixed_theta(np.linspace(1, 3, 40))
    config = {"model": "poisson", "loss": "squared", "theta": theta, "replicates": 2000}
    compiled = run_one_row(**config, estimator={"name": shrink_all_but_max, "compile": True})
    interpreted = run_one_row(**config, estimator={"name": shrink_all_but_max, "compile": False})
    assert compiled["risk"] == pytest.approx(interpreted["risk"], rel=1e-12)
    assert "runs as Python" not in caplog.text


def test_sums_round_as_numpy_does():
    def compute_sums(x):
        return np.sum(x), x.sum(), np.mean(x), x.mean()

    compiled = numba.njit(compute_sums, **CHECKED_OPTIONS)
    rng = np.random.default_rng(1)
    for size in range(1, 129):
        x = rng.normal(size=size)
        assert compiled(x) == compute_sums(x)


def test_exp_is_accurate_to_one_ulp_over_the_whole_range():
    rng = np.random.default_rng(1)
    edge_cases = [0, -0.0, 1e-300, 709.78, 709.79, -708.5, -745.1, -745.2, 1e308, -1e308]
    non_finite = [np.inf, -np.inf, np.nan]
    x = np.concatenate([edge_cases, non_finite, rng.uniform(-750, 715, 10**5), rng.normal(size=10**5)])
    with np.errstate(all="ignore"):
        expected = np.exp(x.astype(np.longdouble)).astype(float)
    actual = numba.njit(lambda x: np.exp(x), **CHECKED_OPTIONS)(x)
    is_finite = np.isfinite(expected)
    assert np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True)
    assert (abs(actual[is_finite] - expected[is_finite]) <= np.spacing(expected[is_finite])).all()
    default_exp = numba.njit(lambda x: np.exp(x))  # Code that riskmc does not compile still calls libm.
    assert default_exp(x[-1000:]).tolist() == [math.exp(value) for value in x[-1000:]]
