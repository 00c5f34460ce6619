"""The risks of users' estimator functions, compiled and interpreted."""

import logging
import math

import numpy as np
import pytest
from scipy import special

from riskmc.estimators.registry import get_builtin_estimators
from support import naive
from support.helpers import assert_risk_close, make_fixed_theta, run_one_row, run_rows

THETA = make_fixed_theta([0.5, -1, 2, 0, 3])
POISSON_THETA = make_fixed_theta([1e-6, 2, 2, 2, 2])


def assert_same_risk(row, expected):
    assert (row["risk"], row["risk_se"]) == pytest.approx((expected["risk"], expected["risk_se"]), rel=1e-7)


@pytest.mark.parametrize("name", sorted(set(naive.ESTIMATORS) - {"ordinary"}))
def test_numpy_function_matches_equivalent_builtin(name):
    problem = (
        {"model": "poisson", "theta": POISSON_THETA}
        if "poisson" in get_builtin_estimators()[name].tags.models
        else {"theta": THETA}
    )
    builtin = run_one_row(**problem, estimator=name, method="full", replicates=20_000)
    function = {"name": naive.make_row_estimator(builtin), "batched": True}
    assert_same_risk(run_one_row(**problem, estimator=function, replicates=20_000), builtin)


def james_stein(x, sigma, c=3):
    x *= 1 - c / np.sum((x / sigma) ** 2)  # Mutating the arguments must not affect other estimators.
    sigma[:] = 0
    return x


def shrink_with_scipy(x):
    return x * (1 - 3 / np.exp(special.logsumexp(np.log(x * x))))


def test_compiled_function_cannot_mutate_shared_draws(caplog):
    problem = {"theta": THETA, "sigma": make_fixed_theta([1, 2, 1, 3, 1]), "method": "full"}
    first, builtin, second = run_rows(
        **problem,
        estimator=[
            james_stein,
            {"name": "james_stein", "label": "builtin"},
            {"name": james_stein, "label": "again"},
        ],
    )
    assert_same_risk(first, builtin)
    assert_same_risk(second, builtin)
    assert "runs as Python" not in caplog.text


def test_uncompilable_function_falls_back_to_interpreter(caplog):
    with caplog.at_level(logging.WARNING):
        interpreted, builtin = run_rows(
            theta=THETA,
            estimator=[{"name": shrink_with_scipy, "compile": True}, "james_stein"],
            method="full",
            replicates=2000,
        )
    assert_same_risk(interpreted, builtin)
    (warning,) = caplog.messages
    assert "shrink_with_scipy runs as Python" in warning
    assert "logsumexp" in warning


def test_function_receives_integer_parameters_as_ints():
    def keep_first(x, count):
        x[count:] = 0
        return x

    for row in run_rows(theta=THETA, estimator={"name": keep_first, "count": [1, 3]}):
        assert_risk_close(row, row["count"] + np.square(THETA["values"][int(row["count"]) :]).sum())


def test_function_with_pole_has_infinite_risk():
    assert run_one_row(theta=make_fixed_theta([5, 0]), estimator=james_stein)["risk"] == math.inf
