"""A user's function is called at most 1.5 × replicates + 20 times for a row, with slow calls on the pool."""

import os
import time

import numpy as np
import pytest

import riskmc
from riskmc.simulation import runner
from riskmc.simulation.checkpoint import store
from riskmc.simulation.execution import local_executor
from support.helpers import make_spike_theta, run_one_row

THREE_MEANS = {"shape": "values", "values": [0, 0, 0, 0, 0, 0, 2, 2, 5, 5]}


def shrink_positive_part(x):
    return x * max(0, 1 - (x.size - 2) / (x @ x))


def shrink_james_stein(x):
    return x * (1 - (x.size - 2) / (x @ x))


def threshold_softly(x):
    return np.sign(x) * np.maximum(abs(x) - 1, 0)


def subtract_reciprocal(x):
    return x - 1 / x


def subtract_shifted_reciprocal(x):
    return x - 1 / (x - 0.3)


def draw_means(rng, k):
    return {"theta": rng.normal(size=k)}


@pytest.fixture
def count_calls(tmp_path, monkeypatch):
    """Return a function that runs one row with checkpoints, and returns it with the number of calls."""
    monkeypatch.setattr(store, "MIN_RETAINED_SECONDS", 0)

    def run_counted(function, **keys):
        log_path = str(tmp_path / "calls.log")

        def estimate(x):
            with open(log_path, "a") as log:  # noqa: PTH123
                log.write(".")
            return function(x)

        units = {"units": "sigma"} if "df" in keys else {}
        config = {"k": 10, "estimator": {"name": estimate} | units} | keys
        (row,) = riskmc.run(config, tmp_path / "out.parquet", threads=1).to_pylist()
        return row, (tmp_path / "calls.log").stat().st_size

    return run_counted


@pytest.mark.parametrize("replicates", [2, 10, 30, 50, 70, 100, 200, 500])
@pytest.mark.parametrize(
    ("function", "keys"),
    [
        (shrink_positive_part, {"theta": make_spike_theta(5)}),
        (threshold_softly, {"theta": THREE_MEANS}),
        (threshold_softly, {"theta": THREE_MEANS, "df": 10}),
        (threshold_softly, {"theta": THREE_MEANS, "model": "poisson", "loss": "squared"}),
        (threshold_softly, {"data": draw_means}),
    ],
    ids=["positive_part", "threshold", "df", "poisson", "data_function"],
)
def test_calls_are_within_the_limit(count_calls, function, keys, replicates):
    row, call_count = count_calls(function, replicates=replicates, **keys)
    assert replicates < call_count <= 1.5 * replicates + 20
    assert replicates < (70 if "df" in keys else 50) or row["flags"] != "few_replicates"


@pytest.mark.parametrize("replicates", [10, 50, 500])
@pytest.mark.parametrize("function", [shrink_james_stein, subtract_shifted_reciprocal])
def test_calls_of_a_function_with_a_pole_are_within_the_limit(count_calls, function, replicates):
    _, call_count = count_calls(function, theta=make_spike_theta(3), replicates=replicates)
    assert call_count <= 1.5 * replicates + 20


def test_row_whose_diagnostics_exceed_the_budget_is_flagged():
    config = {"k": 100, "theta": make_spike_theta(3), "replicates": 10}
    row = run_one_row(**config, estimator=lambda x: x / 2)
    assert (row["flags"], row["verdict"]) == ("few_replicates", "unresolved")
    row = run_one_row(**config, estimator={"rule": "x / 2"})
    assert (row["flags"], row["verdict"]) == ("", "better")


def test_short_run_finds_an_infinite_risk():
    row = run_one_row(k=10, theta=make_spike_theta(3), estimator=subtract_reciprocal, replicates=2)
    assert row["flags"] == "infinite_risk"


@pytest.mark.parametrize("replicates", [10, 30, 50, 100, 200])
def test_short_run_flags_a_pole_at_another_location(replicates):
    config = {"k": 10, "theta": make_spike_theta(3), "estimator": subtract_shifted_reciprocal}
    expected_flags = {"heavy_tail"} if replicates >= 50 else {"heavy_tail", "rare_events", "few_replicates"}
    flags = {run_one_row(**config, replicates=replicates, seed=seed)["flags"] for seed in range(10)}
    assert flags <= expected_flags


@pytest.mark.slow
def test_slow_diagnostic_calls_run_on_the_pool_and_change_no_number(tmp_path, monkeypatch):
    monkeypatch.setattr(local_executor, "PROCESS_POOL_THRESHOLD_SECONDS", 0)
    log_path = str(tmp_path / "calls.log")

    def shrink_slowly(x):
        time.sleep(0.011)
        with open(log_path, "a") as log:  # noqa: PTH123
            log.write(f"{os.getpid()}\n")
        return x / (1 + np.exp(-abs(x)))

    config = {"k": 10, "theta": THREE_MEANS, "estimator": shrink_slowly, "replicates": 30}
    table = riskmc.run(config, threads=2)
    process_ids = (tmp_path / "calls.log").read_text().split()
    assert len(process_ids) > 50
    assert process_ids.count(str(os.getpid())) <= 10
    assert table.equals(riskmc.run(config, threads=1))


@pytest.mark.parametrize("thread_count", [1, 2])
def test_functions_are_timed_at_startup_only_if_a_pool_can_start(thread_count, monkeypatch):
    timed_studies = []
    monkeypatch.setattr(runner, "_estimate_slow_function_seconds", timed_studies.append)
    config = {"k": 3, "theta": make_spike_theta(1), "estimator": threshold_softly, "replicates": 10}
    riskmc.run(config, threads=thread_count)
    assert bool(timed_studies) == (thread_count > 1)
