"""Invalid losses and metrics, and invalid estimator outputs that they read, are rejected."""

import math

import numpy as np
import pandas as pd
import pytest

import riskmc
from support.helpers import (
    make_spike_theta,
    run_rows,
)
from support.study_functions import (
    BASE_CONFIG,
    HALVING_RULE,
    compute_max_error,
    compute_z_interval,
    draw_linked,
)


def make_failing_score(compute_value):
    """Return a loss or metric that is compute_value() if x[0] > 3, and 1 otherwise."""

    def compute_score(x):
        return compute_value() if x[0] > 3 else 1.0

    return compute_score


@pytest.mark.parametrize("key", ["loss", "metric"])
@pytest.mark.parametrize(
    ("compute_value", "cause"),
    [
        (lambda: [][0], "IndexError"),
        (lambda: math.nan, "NaN"),
        (lambda: [1, 2], "not one number"),
        (lambda: None, "None"),
    ],
)
def test_loss_or_metric_error_names_the_failing_replicate(key, compute_value, cause):
    config = BASE_CONFIG | {"theta": make_spike_theta(0), "estimator": HALVING_RULE}
    with pytest.raises(
        riskmc.RiskmcError, match=rf'{key} "compute_score" failed at .*replicate (\d+): .*{cause}'
    ) as raised:
        run_rows(**config, **{key: make_failing_score(compute_value)})
    replicate = int(raised.value.message.split("replicate ")[1].split(":")[0])
    assert riskmc.draw(config, replicate)["x"][0] > 3


def test_estimator_error_is_not_attributed_to_the_metric():
    def invert_bounds(x):
        return {"estimate": x, "low": x, "high": x - (x[0] > 3)}

    config = BASE_CONFIG | {"theta": make_spike_theta(0), "metric": ["width", compute_max_error]}
    with pytest.raises(
        riskmc.RiskmcError, match=r'estimator "invert_bounds" failed .*low that is above its high'
    ):
        run_rows(**config, estimator=invert_bounds)


def make_data_with_conflicting_key(k):
    """Return θ = 0 and the auxiliary key "first", which is also an output of `compute_z_interval`."""
    return {"theta": np.zeros(k), "first": 0.5}


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"metric": "covrage"}, 'Did you mean "coverage"'),
        ({"metric": lambda estimat: 0}, 'Did you mean "estimate"'),
        ({"metric": lambda first: first, "sigma": 1}, "is ambiguous"),
        ({"metric": "risk"}, "another column"),
        ({"metric": lambda x: np.outer(x, x)}, "a number, or a vector"),
        ({"loss": lambda x: x[0]}, "negative"),
        ({"level": 95}, "between 0 and 1"),
        ({"method": "exact"}, "no exact"),
        ({"keep": "k.csv"}, "Parquet"),
        ({"sigma": 2, "data": draw_linked}, "not used"),
    ],
)
def test_run_rejects_invalid_scoring_settings(overrides, cause):
    with pytest.raises(riskmc.RiskmcError, match=cause):
        riskmc.run(
            BASE_CONFIG
            | {"data": make_data_with_conflicting_key, "estimator": compute_z_interval}
            | overrides
        )


def return_interval_rarely(x):
    if x[0] > 3:
        return {"estimate": x, "low": x, "high": x}
    return {"estimate": x}


def return_sorted_series(x):
    return pd.Series(x).sort_values()


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (compute_z_interval, "depend on the units"),
        ({"name": return_interval_rarely, "units": "sigma"}, "which it did not at first"),
        ({"name": return_sorted_series, "compile": False}, "another order"),
    ],
)
def test_run_rejects_outputs_with_ambiguous_units_keys_or_order(estimator, cause):
    with pytest.raises(riskmc.RiskmcError, match=cause):
        run_rows(
            **BASE_CONFIG,
            theta=make_spike_theta(0),
            sigma=3,
            estimator=[estimator, "ordinary"],
            metric="width",
        )


def compute_pooled_interval(x):
    return {"estimate": x, "low": x - x.std(), "high": x + x.std()}


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (
            {"estimator": {"name": compute_pooled_interval, "batched": True}, "metric": "width"},
            "depends on the others",
        ),
        (
            {
                "data": {"name": lambda k, level: make_data_with_conflicting_key(k), "level": 5},
                "estimator": compute_z_interval,
            },
            "ambiguous",
        ),
        ({"model": "poisson", "loss": lambda sigma: 1.0}, 'has the parameter "sigma"'),
    ],
)
def test_run_rejects_pooled_intervals_and_unresolvable_parameters(overrides, cause):
    with pytest.raises(riskmc.RiskmcError, match=cause):
        riskmc.run(
            BASE_CONFIG | {"data": make_data_with_conflicting_key, "estimator": HALVING_RULE} | overrides
        )
