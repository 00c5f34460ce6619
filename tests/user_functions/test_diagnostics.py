"""Diagnostics of user-defined estimators, losses and metrics."""

import math
import sys

import numpy as np
import pytest

import riskmc
from riskmc.user_functions import resource_limits
from support.helpers import MAX_STANDARD_ERRORS, assert_risk_close, make_spike_theta, run_one_row, run_rows

PRIOR = {"shape": "normal", "sd": 1}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits memory")
def test_pole_search_cannot_exhaust_memory():
    allocated_sizes = []

    def allocate_by_bandwidth(x):
        allocated_sizes.append(np.empty(int(10 / x.std())).nbytes)
        return x / 2

    assert_risk_close(run_one_row(k=50, theta=PRIOR, estimator=allocate_by_bandwidth, replicates=100), 25)
    assert 10**6 < max(allocated_sizes) < 2**32


def test_pole_search_cannot_hang(monkeypatch):
    monkeypatch.setattr(resource_limits, "MIN_TIMEOUT_SECONDS", 0.2)

    def iterate_by_bandwidth(x):
        position = 0
        while position < 10:
            try:
                position += x.std()
            except Exception:
                continue
        return x / 2

    assert_risk_close(run_one_row(k=50, theta=PRIOR, estimator=iterate_by_bandwidth, replicates=100), 25)


def compute_linex_loss(estimate, theta):
    return np.sum(np.expm1(estimate - theta) - (estimate - theta))


def compute_capped_loss(estimate, theta):
    return min(20, np.sum((estimate - theta) ** 2))


@pytest.mark.parametrize(
    ("loss", "estimator", "k", "is_flagged"),
    [
        (compute_linex_loss, "james_stein", 10, True),
        (compute_linex_loss, lambda x: x * (1 - 8 / (x @ x)), 10, True),
        (compute_linex_loss, "james_stein_plus", 10, False),
        (lambda estimate, theta: np.sum((estimate - theta) ** 4), "james_stein", 8, True),
        (lambda estimate, theta: np.sum(abs(estimate - theta)), "james_stein", 4, False),
        (compute_capped_loss, "james_stein", 3, False),
    ],
)
def test_pole_is_flagged_according_to_the_growth_of_the_loss(loss, estimator, k, is_flagged):
    """A loss that grows like r^q has a variance only if k > 2q."""
    row = run_one_row(k=k, theta=make_spike_theta(6), loss=loss, estimator=estimator, replicates=2000)
    assert (row["flags"] == "heavy_tail") == is_flagged
    assert not (is_flagged and row["verdict"] == "better")


@pytest.mark.parametrize(
    "loss", [compute_capped_loss, lambda estimate, theta: np.sum((estimate - theta) ** 2)]
)
def test_light_tailed_loss_keeps_its_verdict_under_every_seed(loss):
    config = {
        "k": 10,
        "theta": make_spike_theta(1.5),
        "loss": loss,
        "estimator": "james_stein_plus",
        "replicates": 2000,
    }
    assert {run_one_row(**config, seed=seed)["verdict"] for seed in range(1, 13)} == {"better"}


def test_infinite_metric_has_an_infinite_mean_and_no_standard_error():
    config = {
        "model": "binomial",
        "k": 12,
        "trials": 20,
        "replicates": 500,
        "theta": {"shape": "beta", "alpha": 10, "beta": 30},
        "estimator": "beta_eb",
        "metric": ["alpha", lambda x: [x[0], -math.inf if x[0] > 9 else 0]],
    }
    table = riskmc.run(config)
    (row,) = table.to_pylist()
    assert (row["alpha"], row["alpha_se"]) == (math.inf, None)
    assert abs(row["lambda"][0] - 5) < MAX_STANDARD_ERRORS * row["lambda_se"][0]
    assert row["lambda"][1] == -math.inf
    riskmc.check(config, table, seed=2)


def test_estimator_with_other_names_for_its_interval_is_reported(caplog):
    estimators = [lambda x: {"estimate": x, "lower": x - 1, "upper": x + 1}, "ordinary"]
    row, _ = run_rows(k=3, theta=make_spike_theta(0), estimator=estimators, metric="coverage", replicates=10)
    assert row["coverage"] is None
    assert 'returns lower, upper, but not "low" and "high"' in caplog.text


def test_loss_growth_measurement_cannot_hang(monkeypatch):
    monkeypatch.setattr(resource_limits, "MIN_TIMEOUT_SECONDS", 0.2)

    def count_to_squared_error(estimate, theta):
        return sum(1 for _ in range(int(np.sum((estimate - theta) ** 2))))

    row = run_one_row(
        k=1, theta=make_spike_theta(0), loss=count_to_squared_error, estimator={"rule": "2.5"}, replicates=20
    )
    assert row["risk"] == pytest.approx(6)
