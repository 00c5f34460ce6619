"""The errors for users' estimators that fail during a run."""

import itertools

import numpy as np
import pytest

import riskmc
from support.helpers import make_fixed_theta, run_rows

THETA = make_fixed_theta([0.5, -1, 2, 0, 3])


def raise_rarely(x):
    if x[0] > 4:
        raise ValueError("too large")
    return x


def index_out_of_bounds_rarely(x):
    return x + 0 * x[x.size * (x[0] > 4)]


def return_wrong_shape_rarely(x):
    return x[1:] if x[0] > 4 else x


def return_nan_rarely(x):
    return x + 0 * np.sqrt(4 - x[..., :1])


@pytest.mark.parametrize(
    ("estimator", "pattern"),
    [
        (
            raise_rarely,
            r"ValueError: too large \(test_user_estimator_failures.py, line \d+\). Its input was x = \[4\.",
        ),
        (index_out_of_bounds_rarely, r"IndexError: .* x = \[4\."),
        (return_wrong_shape_rarely, r"shape \(4,\), not real numbers of shape \(5,\).* x = \[4\."),
        ({"name": return_nan_rarely, "batched": True}, r"NaN.* x = \[4\."),
        ({"name": lambda x: None}, "replicate 1: .*returned None"),
        ({"rule": "min(x, sqrt(7 - x))"}, r"NaN.* was 7\.\d+, coordinate 5 of x = "),
        ({"phi": "min(1, sqrt(s2 - 1))"}, r"NaN.* was s2 = 0\."),
    ],
)
def test_failure_message_identifies_estimator_row_and_input(estimator, pattern):
    with pytest.raises(
        riskmc.RiskmcError, match=f'estimator ".*" failed at k = 5, theta = values.*{pattern}'
    ):
        run_rows(theta=THETA, estimator=estimator, replicates=10**6)


def test_nondeterministic_function_is_rejected():
    counter = itertools.count()
    with pytest.raises(riskmc.RiskmcError, match="different results"):
        run_rows(theta=THETA, estimator=lambda x: x + next(counter))
