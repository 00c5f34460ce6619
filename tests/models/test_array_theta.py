"""A θ with several axes, and an x that lacks the shape of θ, against independent NumPy loops."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import riskmc
from riskmc import RiskmcError
from riskmc.simulation.execution import local_executor
from support.helpers import ROOT, assert_risk_close
from support.r_functions import requires_r

K = 3
REPLICATE_COUNT = 20
THETA = np.arange(6.0).reshape(K, 2)
COLUMN_WEIGHTS = np.array([0.5, 0.9])


def draw_pairs(rng, k):
    theta = np.arange(2.0 * k).reshape(k, 2)
    sigma = rng.uniform(1, 2, (k, 2))
    return {"theta": theta, "sigma": sigma, "x": theta + sigma * rng.normal(size=(k, 2))}


def draw_batched_pairs(rng, k, n):
    theta = rng.normal(size=(n, k, 2))
    return {"theta": theta, "sigma": np.full(n, 2.0), "x": theta + 2 * rng.normal(size=(n, k, 2))}


def get_fixed_theta():
    return {"theta": THETA}


def draw_sample(rng, k, sample_size=2):
    return {"theta": np.eye(k), "x": rng.normal(size=(sample_size, k))}


def shrink_columns(x, sigma):
    estimate = x * COLUMN_WEIGHTS
    return {"estimate": estimate, "low": estimate - sigma, "high": estimate + sigma}


def compute_covariance(x):
    return x.T @ x / len(x)


def spectral_loss(estimate, theta):
    return np.linalg.norm(estimate - theta, 2)


def first_column_width(low, high, k):
    return (high - low)[:, 0].sum() / k


def errors(estimate, theta):
    return estimate - theta


def make_config(**keys):
    return {"k": K, "replicates": REPLICATE_COUNT, "data": draw_pairs, "estimator": shrink_columns} | keys


def draw_all(config):
    return [riskmc.draw(config, replicate=index + 1) for index in range(REPLICATE_COUNT)]


@pytest.mark.parametrize("is_batched", [False, True])
def test_losses_and_metrics_of_matrix_match_loop(is_batched):
    config = make_config(
        data={"name": draw_batched_pairs, "batched": True} if is_batched else draw_pairs,
        estimator={"name": shrink_columns, "batched": is_batched},
        loss=["squared", "absolute", spectral_loss],
        metric=["mse", "bias", "coverage", first_column_width, errors],
    )
    draws = draw_all(config)
    sigma = np.array([draw["sigma"] for draw in draws])
    error = np.array([draw["x"] * COLUMN_WEIGHTS - draw["theta"] for draw in draws])
    table = riskmc.run(config)
    squared, absolute, spectral = table.to_pylist()
    assert (squared["k"], squared["entries"]) == (K, 2 * K)
    assert squared["risk"] == pytest.approx(np.square(error).sum(axis=(1, 2)).mean())
    assert absolute["risk"] == pytest.approx(abs(error).sum(axis=(1, 2)).mean())
    assert spectral["risk"] == pytest.approx(np.linalg.norm(error, 2, axis=(1, 2)).mean())
    assert squared["mse"] == pytest.approx(np.square(error).mean())
    assert squared["coverage"] == pytest.approx((abs(error) <= sigma).mean())
    assert squared["first_column_width"] == pytest.approx(2 * sigma[..., 0].mean())
    assert squared["bias"] == pytest.approx(error.mean(axis=0).ravel())
    assert squared["errors"] == pytest.approx(squared["bias"])


@pytest.mark.parametrize("reshape", [np.transpose, np.ravel, lambda x: x[0], lambda x: x[None]])
def test_estimate_of_another_shape_is_rejected(reshape):
    with pytest.raises(RiskmcError, match=r"not real numbers of shape \(3, 2\)"):
        riskmc.run(make_config(estimator={"name": lambda x: reshape(x), "compile": True}))


def test_builtin_and_formula_treat_entries_as_coordinates():
    estimators = ["james_stein", {"label": "formula", "phi": "m - 2", "m": "entries"}]
    config = make_config(data=get_fixed_theta, sigma=2, estimator=estimators, replicates=2000)
    (reference,) = riskmc.run(
        {"theta": {"values": THETA.ravel()}, "sigma": 2, "estimator": "james_stein", "method": "exact"}
    ).to_pylist()
    builtin, formula = riskmc.run(config).to_pylist()
    assert (builtin["c"], builtin["k"]) == (THETA.size - 2, K)
    assert_risk_close(builtin, reference["risk"])
    assert formula["risk"] == pytest.approx(builtin["risk"])
    assert riskmc.replay(config, estimator="james_stein").shape == THETA.shape


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data": get_fixed_theta, "estimator": {"label": "a", "phi": "k - 2"}}, '"k" in a formula'),
        ({"data": get_fixed_theta, "sigma": {"values": [1, 2, 3]}}, "Return sigma from the function"),
        ({"data": draw_sample, "sigma": 1, "estimator": "ordinary"}, "requires an x with the shape of theta"),
        ({"data": {"name": draw_sample, "sample_size": [2, K]}}, "at some grid points"),
        ({"data": lambda: {"theta": np.ones((K, 0))}}, r"shape \(3, 0\)"),
        ({"data": lambda: {"theta": THETA, "sigma": THETA.T + 1}}, r"as sigma, not .* \(3, 2\)"),
        ({"data": lambda: {"theta": THETA, "sigma": abs(THETA - 2)}}, r"k = 3, replicate 1, entry \(2, 1\)"),
        (
            {"data": lambda: {"theta": THETA, "covariates": THETA}, "estimator": "eb_adm"},
            "covariates = false",
        ),
    ],
)
def test_invalid_array_study_is_rejected(keys, message):
    with pytest.raises(RiskmcError, match=message):
        riskmc.run(make_config(**keys))


def test_x_of_another_shape_has_no_ordinary_estimator():
    def sample_size(x):
        return len(x)

    config = make_config(data=draw_sample, estimator=compute_covariance, metric=sample_size)
    losses = [np.square(compute_covariance(draw["x"]) - np.eye(K)).sum() for draw in draw_all(config)]
    (row,) = riskmc.run(config).to_pylist()
    assert row["risk"] == pytest.approx(np.mean(losses))
    assert (row["ordinary_risk"], row["verdict"], row["sample_size"]) == (None, None, 2)


def test_estimator_that_does_not_read_x_requires_no_units():
    def draw_predictions(rng, k):
        return draw_pairs(rng, k) | {"prediction": rng.normal(size=(k, 2))}

    config = make_config(data=draw_predictions, estimator=lambda prediction: prediction + 1)
    losses = [np.square(draw["prediction"] + 1 - THETA).sum() for draw in draw_all(config)]
    assert riskmc.run(config)["risk"].to_pylist() == pytest.approx([np.mean(losses)])


def test_skipped_replicates_of_matrix_match_loop(tmp_path):
    def fit(x):
        if x[0, 1] < THETA[0, 1] - 1:
            raise ValueError("no fit")
        return x * COLUMN_WEIGHTS

    path = tmp_path / "draws.parquet"
    config = make_config(estimator={"name": fit, "units": "data"}, on_error="skip", keep=path)
    successes = [draw["x"] for draw in draw_all(config) if draw["x"][0, 1] >= THETA[0, 1] - 1]
    losses = [np.square(fit(x) - THETA).sum() for x in successes]
    (row,) = riskmc.run(config).to_pylist()
    assert row["failures"] == REPLICATE_COUNT - len(successes) > 0
    assert row["risk"] == pytest.approx(np.mean(losses))
    kept = pq.read_table(path)
    assert kept["loss_value"].drop_null().to_pylist() == pytest.approx(losses)
    assert set(kept["k"].to_pylist()) == {K}


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", [None, "local"])
@pytest.mark.parametrize("name", ["covariance", "ridge_lasso"])
def test_example_is_bit_identical_on_workers(name, scheduler, monkeypatch):
    config_path = ROOT / "configs" / f"{name}.toml"
    expected = riskmc.run(config_path, threads=1)
    monkeypatch.setattr(local_executor, "PROCESS_POOL_THRESHOLD_SECONDS", 0)
    monkeypatch.setattr(local_executor, "MIN_MEASUREMENT_SECONDS", 0)
    assert riskmc.run(config_path, scheduler=scheduler, threads=2).equals(expected)


@requires_r
def test_r_functions_exchange_matrices(tmp_path):
    path = tmp_path / "pairs.R"
    path.write_text(
        "pairs <- function(k) list(theta = matrix(0:(2 * k - 1), k, 2, byrow = TRUE))\n"
        "shrink <- function(x) x %*% diag(c(0.5, 0.9))\n"
    )
    config = make_config(data=f"{path}:pairs", estimator=[f"{path}:shrink", shrink_columns])
    np.testing.assert_array_equal(riskmc.draw(config)["theta"], THETA)
    in_r, in_python = riskmc.run(config)["risk"].to_pylist()
    assert in_r == pytest.approx(in_python)
