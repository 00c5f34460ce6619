"""The diagnostics find a pole or a rare loss that depends on particular coordinates of x."""

import numpy as np
import pytest

from support.helpers import run_one_row

MEANS = np.linspace(-1.5, 1.5, 10)


def run_function(function, means=MEANS, **keys):
    return run_one_row(theta={"shape": "values", "values": list(means)}, estimator=function, **keys)


def build_block_james_stein(indices):
    def estimate(x):
        block = x[indices]
        estimates = x / 2
        estimates[indices] = block * (1 - 0.1 / (block @ block))
        return estimates

    return estimate


@pytest.mark.parametrize(
    ("function", "expected_flag"),
    [
        (lambda x: x / 2 + 0.02 / x[4], "infinite_risk"),
        (lambda x: x / 2 + 0.02 / (x[4] - x[7]), "infinite_risk"),
        (build_block_james_stein([1, 8]), "infinite_risk"),
        (build_block_james_stein([3, 4, 5]), "heavy_tail"),  # d = 3 has a finite mean, but no variance.
    ],
    ids=["coordinate", "difference", "pair", "triple"],
)
def test_pole_in_some_coordinates_has_their_codimension(function, expected_flag):
    assert run_function(function, replicates=50)["flags"] == expected_flag


def test_pole_that_needs_every_coordinate_has_a_finite_variance():
    row = run_function(build_block_james_stein(list(range(10))), replicates=100)
    assert (row["flags"], row["verdict"]) == ("", "better")


@pytest.mark.parametrize("replicates", [30, 50, 100])
@pytest.mark.parametrize(
    ("function", "keys"),
    [
        # P(x[3] > 2) = 0.006 at a loss of about 3,000, and the ordinary risk is 10.
        (lambda x: np.where(x[3] > 2, 12 * x, x / 2), {}),
        (lambda x: np.where(x[6] < -2, 12 * x, x / 2), {}),
        # P(x[3] > 10) = 0.003 at a loss of about 50,000, and the ordinary risk is 45.
        (lambda x: np.where(x[3] > 10, 12 * x, 0.9 * x), {"model": "poisson", "loss": "squared"}),
    ],
    ids=["upper", "lower", "poisson"],
)
def test_rare_loss_in_one_coordinate_is_never_better(function, keys, replicates):
    means = MEANS + 4.5 if keys else MEANS
    for seed in range(5):
        row = run_function(function, means, replicates=replicates, seed=seed, **keys)
        assert row["flags"]
        assert row["verdict"] != "better"


def test_failure_when_every_coordinate_is_extreme_is_not_flagged():
    def estimate(x):
        if x.min() > 1.5:
            raise ValueError("x is implausible")
        return x / 2

    assert run_function(estimate, replicates=50)["flags"] == ""
