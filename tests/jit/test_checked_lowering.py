"""A compiled user's function gives the results, and raises the errors, of the interpreted function."""

import math

import numba
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import riskmc
from riskmc.estimators.forms import user
from support import naive
from support.helpers import assert_risk_close, make_fixed_theta, run_one_row, run_rows

NORMAL_CONFIG = {"theta": make_fixed_theta([0] * 5)}
POISSON_CONFIG = {"model": "poisson", "loss": "squared", "theta": make_fixed_theta([2] * 5)}


def keep_large_shares(z):
    total = z.sum()
    return np.where(z / total > 0.3, z, z.mean()) if total else z


def use_negative_integer_power(x):
    return x * (1 - 2 ** -len([value for value in x if abs(value) > 3]))


def overflow_integer(x):
    product = 1
    for value in x:
        product *= 10**7 if value > 1 else 1
    return x * (product > 1e20)


def divide_numpy_floats(z):
    return z * max(0, 1 - 1 / (z[0] + z[1]))  # NumPy gives −inf where a Python float would raise.


def add_numpy_booleans(x):
    return x * ((x[0] > 1) + (x[1] > 1))  # In NumPy, True + True is True.


def add_overlapping_slices(x):
    x[1:] += x[:-1]  # NumPy copies the right-hand side first.
    return x


def add_overlapping_slices_rarely(x):
    return add_overlapping_slices(x) if x.max() > 4.4 else x


def catch_exception(x):
    try:
        return x * (1 / np.floor(abs(x[0]) + 0.99) < 5)
    except Exception:
        return x


def catch_exception_in_inner_function(x):
    def compute_factor(exponent):
        try:
            return 2**exponent
        except Exception:
            return 7

    return x * compute_factor(-int(x[0] > 3))


def shift_right_beyond_64_bits(x):
    return x * (1 >> 64 * int(x[0] > 3))


def negate_min_integer(x):
    return x * (-(-(2**63 - 1) - int(x[0] > 3)) > 0)


def take_abs_of_min_integer(x):
    return x * (abs(-(2**63 - 1) - int(x[0] > 3)) > 0)


@pytest.mark.parametrize(
    ("function", "config", "expects_fallback"),
    [
        (keep_large_shares, POISSON_CONFIG, False),
        (use_negative_integer_power, NORMAL_CONFIG, True),
        (overflow_integer, NORMAL_CONFIG, True),
        (divide_numpy_floats, POISSON_CONFIG, True),
        (add_numpy_booleans, NORMAL_CONFIG, True),
        (add_overlapping_slices, NORMAL_CONFIG, True),
        (add_overlapping_slices_rarely, NORMAL_CONFIG, True),
        (catch_exception, NORMAL_CONFIG, True),
        (catch_exception_in_inner_function, NORMAL_CONFIG, True),
        (shift_right_beyond_64_bits, NORMAL_CONFIG, True),
        (negate_min_integer, NORMAL_CONFIG, True),
        (take_abs_of_min_integer, NORMAL_CONFIG, True),
    ],
)
def test_compiled_risk_equals_interpreted_risk(function, config, expects_fallback, caplog):
    compiled = run_one_row(**config, estimator={"name": function, "compile": True}, replicates=50_000)
    assert ("runs as Python" in caplog.text) == expects_fallback
    interpreted = run_one_row(**config, estimator={"name": function, "compile": False}, replicates=50_000)
    assert compiled["risk"] == pytest.approx(interpreted["risk"], rel=1e-9)


def test_guarded_division_has_the_reference_risk():
    def estimate_batch(z, theta):
        with np.errstate(invalid="ignore"):
            return np.where(z / z.sum(1, keepdims=True) > 0.3, z, z.mean(1, keepdims=True))

    reference = naive.simulate_risk(estimate_batch, np.full(5, 2.0), 10**6, 1, "poisson", "squared")
    assert_risk_close(
        run_one_row(**POISSON_CONFIG, estimator=keep_large_shares, replicates=10**6), *reference
    )


def test_negative_integer_power_has_the_exact_risk():
    exceedance_count = stats.binom(5, 2 * stats.norm.sf(3))
    tail_moment = stats.chi2(3).sf(9)  # This equals E[X²; X² > 9].
    mean_square_above = tail_moment / stats.chi2(1).sf(9)
    mean_square_below = (1 - tail_moment) / stats.chi2(1).cdf(9)
    expected_risk = exceedance_count.expect(
        lambda n: (1 - 2.0**-n) ** 2 * (n * mean_square_above + (5 - n) * mean_square_below)
    )
    row = run_one_row(**NORMAL_CONFIG, estimator=use_negative_integer_power, replicates=10**6)
    assert_risk_close(row, expected_risk)


def test_frequent_fallback_disables_the_compiled_function(monkeypatch, caplog):
    monkeypatch.setattr(user, "MAX_LEAKED_BYTES", 10_000)
    estimator = {"name": use_negative_integer_power}
    compiled = run_one_row(**NORMAL_CONFIG, estimator=estimator | {"compile": True}, replicates=20_000)
    assert "often differs" in caplog.text
    interpreted = run_one_row(**NORMAL_CONFIG, estimator=estimator | {"compile": False}, replicates=20_000)
    assert compiled == interpreted


def test_formula_rounds_after_each_operation():
    config = POISSON_CONFIG | {"theta": make_fixed_theta([10])}
    row = run_one_row(**config, estimator={"rule": "x if 0.1 * x - 1 > 0 else 10"})
    assert row["exact_risk"] == pytest.approx(stats.poisson(10).expect(lambda z: (z > 10) * (z - 10) ** 2))
    row = run_one_row(**config, estimator={"rule": "0 if x == 10 and 0.1 * x - 1 > 0 else 10"})
    assert row["risk"] == pytest.approx(0, abs=1e-9)


def divide_by_zero_count(x):
    return x * max(0, 1 - 1 / len([value for value in x if abs(value) > 0.1]))


def take_root_of_negative(x):
    return x * max(0, 1 - 1 / math.sqrt(np.sum(x * x) - 0.1))


def read_unassigned_variable(x):
    if x[0] < 4:
        factor = 0.5
    return x * factor


def overflow_float(x):
    return x * min(1, math.exp(180 * x[0]))


def raise_rarely(x):
    if x[0] > 3.5:
        raise ValueError("did not converge")
    return x - expit(x)


@pytest.mark.parametrize(
    ("function", "error_class"),
    [
        (divide_by_zero_count, ZeroDivisionError),
        (take_root_of_negative, ValueError),
        (read_unassigned_variable, UnboundLocalError),
        (overflow_float, OverflowError),
        (raise_rarely, ValueError),
    ],
)
def test_run_reports_an_input_on_which_python_raises(function, error_class):
    with pytest.raises(riskmc.RiskmcError, match=rf"replicate \d+: {error_class.__name__}") as caught:
        run_rows(**NORMAL_CONFIG, estimator=function, replicates=2e6)
    reported_values = str(caught.value).partition("x = [")[2].partition("]")[0].split(",")
    with pytest.raises(error_class):
        function(np.array(reported_values, float))


def test_large_integer_default_is_not_rounded_to_a_float():
    row = run_one_row(**NORMAL_CONFIG, estimator=lambda x, key=2**60 + 1: x * (key % 2) / 2)
    assert_risk_close(row, 1.25)


@pytest.mark.parametrize("decorator", [numba.cfunc("f8(f8)"), numba.vectorize(["f8(f8)"]), numba.njit])
def test_edit_to_a_compiled_callee_takes_effect(decorator):
    def make_estimator(factor):
        scale_value = decorator(lambda value: factor * value)
        return lambda x: np.array([scale_value(value) for value in x])

    for factor in (0.5, 0.25):
        estimator = {"name": make_estimator(factor), "compile": True}
        assert_risk_close(run_one_row(**NORMAL_CONFIG, estimator=estimator, replicates=2000), 5 * factor**2)
