"""An invalid data function raises an error that identifies the function, the replicate and the cause."""

import numpy as np
import pytest

import riskmc
from support.helpers import run_rows
from support.study_functions import BASE_CONFIG, HALVING_RULE, draw_linked, draw_standard_normal


def make_failing_data_function(threshold, corrupt):
    """Return a data function that applies `corrupt` to its result if theta[0] exceeds `threshold`."""

    def draw_data(rng, k):
        valid_data = {"theta": rng.normal(size=k), "sigma": np.ones(k)}
        return corrupt(valid_data) if valid_data["theta"][0] > threshold else valid_data

    return draw_data


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda data: 1 / 0, r"ZeroDivisionError: division by zero \(test_data_function_errors.py, line"),
        (
            lambda data: data | {"theta": data["theta"][1:]},
            r"shape \(5,\) as theta, not real numbers of shape \(6,\)",
        ),
        (lambda data: data | {"theta": data["theta"] * np.nan}, "coordinate 1: nan in theta"),
        (lambda data: data | {"sigma": 0}, "0 cannot be a standard error"),
        (
            lambda data: data | {"x": data["theta"]},
            "the keys theta, sigma, x, but its first call returned theta, sigma",
        ),
        (lambda data: data["theta"], 'a ndarray, not a dict with the key "theta"'),
    ],
)
def test_data_function_error_names_the_first_failing_replicate(corrupt, cause):
    valid_config = {"k": 6, "data": draw_standard_normal, "estimator": HALVING_RULE}
    first = next(
        replicate for replicate in range(1, 999) if riskmc.draw(valid_config, replicate)["theta"][0] > 2
    )
    with pytest.raises(
        riskmc.RiskmcError, match=f'data function "draw_data" failed at k = 6, replicate {first}\\b.*{cause}'
    ):
        run_rows(**BASE_CONFIG, data=make_failing_data_function(2, corrupt), estimator=HALVING_RULE)


def draw_batch_with_shared_theta(rng, n, k):
    return {"theta": np.tile(rng.normal(size=k), (n, 1))}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"name": draw_batch_with_shared_theta, "batched": True}, "not independent"),
        ({"name": draw_linked, "nois": "uniform"}, 'Did you mean "noise"'),
    ],
)
def test_data_function_with_dependent_replicates_or_an_unknown_parameter_is_rejected(data, cause):
    with pytest.raises(riskmc.RiskmcError, match=cause):
        run_rows(**BASE_CONFIG, data=data, estimator=HALVING_RULE)


def draw_batch_with_shared_scale(rng, n, k):
    return {"theta": rng.normal(size=(n, k)) * rng.uniform(0, 4)}


def draw_batch_with_shared_offset(rng, n, k):
    return {"theta": rng.normal(size=(n, k)) + rng.normal(size=k)}


def draw_batch_with_shared_noise(rng, n, k):
    theta = 9 * rng.normal(size=(n, k))
    return {"theta": theta, "x": theta + rng.normal(size=k)}


@pytest.mark.parametrize(
    "draw_batch", [draw_batch_with_shared_scale, draw_batch_with_shared_offset, draw_batch_with_shared_noise]
)
def test_batched_data_function_that_shares_a_draw_between_replicates_is_rejected(draw_batch):
    with pytest.raises(riskmc.RiskmcError, match=r"not independent|same noise"):
        run_rows(**BASE_CONFIG, data={"name": draw_batch, "batched": True}, estimator=HALVING_RULE)
