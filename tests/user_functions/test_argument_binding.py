"""Each parameter of a user-defined function is bound to the value of the same name."""

from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
import pytest

import riskmc
from support.helpers import (
    MAX_STANDARD_ERRORS,
    assert_risk_close,
    make_fixed_theta,
    make_spike_theta,
    run_one_row,
    run_rows,
)
from support.study_functions import BASE_CONFIG

SMALL_STUDY = {"k": 10, "replicates": 500}
PRIOR = {"shape": "normal", "mean": 5, "sd": 1}


def shrink_to_centre(x, centre):
    target = x.mean() if centre == "mean" else 0.0
    return target + 0.5 * (x - target)


def shrink_to_text_centre(x, centre: str):
    return shrink_to_centre(x, centre)


def shrink_to_literal_centre(x, centre: Literal["mean", "zero"]):
    return shrink_to_centre(x, centre)


def shrink_to_numeric_centre(x, centre: float):
    return centre + 0.5 * (x - centre)


def shrink_to_either_centre(x, centre: float | str = 0.0):
    return shrink_to_centre(x, centre)


@pytest.mark.parametrize("function", [shrink_to_centre, shrink_to_either_centre, lambda x, centre=0.0: x])
@pytest.mark.parametrize("centre", ["mean", [0, "mean"], "k", "e"])
def test_string_argument_that_names_a_value_is_ambiguous(function, centre):
    with pytest.raises(
        riskmc.RiskmcError, match=r'is ambiguous.*centre = \{ fixed = "\w+" \}.*centre = "1\*'
    ):
        run_rows(**SMALL_STUDY, theta=PRIOR, estimator={"name": function, "centre": centre})


@pytest.mark.parametrize(
    ("function", "centre", "expected_risk"),
    [
        (shrink_to_centre, {"fixed": "mean"}, 5.5),  # 1 for the mean, and 9 × (1 + 1)/4 for the residuals.
        (shrink_to_centre, ["mean", "zero"], 5.5),
        (shrink_to_text_centre, "mean", 5.5),
        (shrink_to_literal_centre, "mean", 5.5),
        (shrink_to_numeric_centre, "mean", 5),
        (lambda x, centre: shrink_to_numeric_centre(x, centre), "1*mean", 5),
        (lambda x, centre: shrink_to_numeric_centre(x, centre), "theta_mean", 5),
        (lambda x, centre: shrink_to_numeric_centre(x, centre), ["mean", "2*mean"], 5),
    ],
)
def test_string_argument_is_text_or_expression_as_declared(function, centre, expected_risk):
    row = run_rows(**SMALL_STUDY, theta=PRIOR, estimator={"name": function, "centre": centre})[0]
    assert_risk_close(row, expected_risk)


def draw_with_oracle_key(rng, k, scale=2):
    theta = rng.normal(size=k)
    return {"theta": theta, "z": theta}


@pytest.mark.parametrize(
    ("function", "expected_risk"),
    [
        (lambda z: z, 0),
        (lambda z, x: (z + x) / 2, 2.5),
        (lambda y: y, 10),
        (lambda y, z: y, 10),
        (lambda sigma, x: x / sigma, 10),
        (lambda k, z: z + 1 / k, 0.1),
        (lambda rng, z: z + rng.normal(size=z.size), 10),
        (lambda y, /, scale, *, k: y * scale / 2, 10),
        (lambda y, unused=None, sigma=None, /: y / sigma, 10),
        (partial(lambda x, sigma: x * sigma, sigma=0), 10),
    ],
)
def test_parameters_receive_the_values_of_their_names(function, expected_risk):
    row = run_one_row(**SMALL_STUDY, sigma=1, data=draw_with_oracle_key, estimator=function)
    assert_risk_close(row, expected_risk)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (lambda theta: theta, 'first parameter of <lambda>, "theta", is ambiguous'),
        (lambda scale, z: z, 'first parameter of <lambda>, "scale", is ambiguous'),
        (lambda x, sigma=1.0: x, 'change "sigma=1.0" to "sigma"'),
        (lambda x, theta=None: x, 'change "theta=None" to "theta"'),
        (lambda x, z=0: x, 'default for "z"'),
        ({"name": lambda x, z: x, "z": 1}, "Remove it from the table"),
        (lambda x, bandwidth: x, '"bandwidth" is missing'),
        (lambda x, sigma: x * max(0, 1 - sigma**2 / (x @ x)), r'with "sigma = sigma\[0\]"'),
        (lambda x: (x, x - 1, x + 1), r'name them: \{"estimate"'),
        (lambda x: {"estimate": x, "low": x}, 'returns only "low"'),
    ],
)
def test_ambiguous_or_incomplete_estimator_is_rejected_with_the_fix(estimator, message):
    with pytest.raises(riskmc.RiskmcError, match=message):
        run_rows(**SMALL_STUDY, sigma=1, data=draw_with_oracle_key, estimator=estimator, metric="coverage")


def test_name_in_two_scopes_is_rejected_unless_qualified():
    config = {"k": 3, "replicates": 4, "df": 5, "theta": {"shape": "student_t", "df": 3}}
    for overrides in (
        {"estimator": lambda x, df: x},
        {"estimator": lambda x, df=None: x},
        {"estimator": {"name": "bayes", "tau": "df"}},
        {"estimator": "ordinary", "metric": lambda df: df},
    ):
        with pytest.raises(riskmc.RiskmcError, match=r'"df" in .* is ambiguous.*"theta_df"'):
            run_rows(**config, **overrides)

    def get_values(theta_df, param_tau, k):
        return [theta_df, param_tau, k]

    row = run_one_row(**config, estimator={"name": "bayes", "tau": "2 * theta_df"}, metric=get_values)
    assert row["get_values"] == [3, 6, 3]


def test_low_and_high_are_bound_to_the_interval_and_not_to_the_uniform_prior():
    def get_values(low, high, theta_low):
        return [np.mean(high - low), theta_low]

    theta = {"shape": "uniform", "low": -7, "high": 7}
    ordinary, james_stein = run_rows(
        **SMALL_STUDY, theta=theta, estimator=["ordinary", "james_stein"], metric=get_values
    )
    assert ordinary["get_values"] == pytest.approx([2 * 1.959964, -7])
    assert james_stein["get_values"] is None


def draw_from_prior(rng, k, sigma):
    return {"theta": rng.normal(0, sigma, k)}


def test_prior_parameter_may_be_named_sigma():
    config = SMALL_STUDY | {"data": {"name": draw_from_prior, "sigma": 2}}
    assert_risk_close(run_one_row(**config, estimator=lambda x, theta_sigma: x / (1 + theta_sigma**-2)), 8)
    with pytest.raises(riskmc.RiskmcError, match=r'"sigma" in <lambda> is ambiguous'):
        run_rows(**config, estimator=lambda x, sigma: x)


def test_data_function_with_a_default_sigma_rejects_the_top_level_sigma():
    def draw_data(rng, k, sigma=1.0):
        return {"theta": 0, "x": sigma * rng.normal(size=k)}

    with pytest.raises(riskmc.RiskmcError, match="does not receive the top-level sigma"):
        run_rows(**SMALL_STUDY, sigma=2, data=draw_data, estimator="james_stein")


@pytest.mark.parametrize("key", ["z", "sd", "y", "df", "level", "estimate", "low", "exposure", "k", 7])
def test_unused_key_is_reported_but_not_rejected(key, caplog):
    row = run_one_row(**SMALL_STUDY, data=lambda: {"theta": 0, key: 2}, estimator={"rule": "x / 2"})
    assert_risk_close(row, 2.5)
    assert f'returns "{key}", which no function reads' in caplog.text


def test_auxiliary_data_may_be_named_sigma_under_a_count_model():
    row = run_one_row(
        **SMALL_STUDY,
        model="poisson",
        loss="squared",
        exposure=1,
        data=lambda: {"theta": 4, "sigma": 0.5},
        estimator=lambda x, sigma: sigma * x,
    )
    assert_risk_close(row, 10 * (4 / 4 + 2**2))


def test_loss_receives_the_true_sigma_and_an_estimator_its_estimate():
    def compute_scaled_loss(estimate, theta, sigma):
        return np.sum(((estimate - theta) / sigma) ** 2)

    def report_variance(x, sigma):
        return {"estimate": x, "log_variance": np.log(sigma[0] ** 2 / 4)}

    config = {
        "k": 12,
        "df": 5,
        "sigma": 2,
        "replicates": 4000,
        "theta": make_spike_theta(1),
        "metric": "log_variance",
    }
    row = run_one_row(**config, loss=compute_scaled_loss, estimator=report_variance)
    assert_risk_close(row, 12)
    expected_log_variance = -0.213134  # ψ(5/2) − log(5/2)
    assert abs(row["log_variance"] - expected_log_variance) < MAX_STANDARD_ERRORS * row["log_variance_se"]


def test_batched_estimator_receives_the_estimated_sigma_of_each_replicate():
    def apply_soft_threshold(x, sigma):
        return np.sign(x) * np.maximum(np.abs(x) - sigma, 0)

    estimators = [
        {"name": apply_soft_threshold, "batched": is_batched, "label": str(is_batched)}
        for is_batched in (False, True)
    ]
    single, batched = run_rows(**SMALL_STUDY, df=20, theta=make_spike_theta(2), estimator=estimators)
    assert batched["risk"] == pytest.approx(single["risk"], rel=1e-12)


def shrink_by_group(x):
    frame = pd.DataFrame({"y": x, "group": np.arange(len(x)) % 3})
    return frame.groupby("group").y.apply(lambda y: y.mean() + 0.8 * (y - y.mean()))


@pytest.mark.parametrize(
    "function",
    [
        shrink_by_group,
        lambda x: pd.Series(x, [f"unit {i}" for i in range(x.size)]).sort_index(),
        lambda x: pd.DataFrame({"estimate": x}).iloc[::-1],
        lambda x: pd.Series(x).iloc[::-1].to_frame(),
    ],
)
def test_pandas_result_in_another_order_is_rejected(function):
    with pytest.raises(riskmc.RiskmcError, match="may be in another order"):
        run_rows(k=12, replicates=5, theta=make_spike_theta(1), estimator=function)


def test_pandas_result_runs_after_the_suggested_fix():
    theta = np.linspace(-3, 3, 12)
    group_residuals = theta - np.tile(theta.reshape(4, 3).mean(axis=0), 4)
    row = run_one_row(
        theta={"values": theta}, replicates=200, estimator=lambda x: shrink_by_group(x).sort_index(level=-1)
    )
    assert_risk_close(row, 3 + 0.64 * 9 + 0.04 * group_residuals @ group_residuals)


def test_data_series_in_different_orders_are_rejected():
    def draw_data(rng, k):
        theta = pd.Series(np.arange(k), list("abc"))
        return {"theta": theta, "x": (theta + rng.normal(size=k)).iloc[::-1]}

    with pytest.raises(riskmc.RiskmcError, match="its x is a pandas Series"):
        run_rows(k=3, replicates=5, data=draw_data, estimator="ordinary")


def test_counts_are_usable_as_indices_and_do_not_truncate_estimates():
    def halve_in_place(x):
        estimate = np.empty_like(x)
        estimate[:] = x / 2
        return estimate

    def halve_by_lookup(x):
        x += 1  # A failed first attempt must not modify the x of the second.
        return (np.arange(np.bincount(x).size) - 1)[x] / 2

    for function in (halve_in_place, halve_by_lookup):
        assert riskmc.shrink([1, 3, 0], model="poisson", estimator=function).tolist() == [0.5, 1.5, 0]


def test_dry_run_prints_the_source_of_each_argument(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def shrink(y, h, sd, k, tol=1e-3): return y\ndef score(estimate, param_h): return 0\n"
    )
    (tmp_path / "study.toml").write_text(
        'model = "normal"\nk = 3\nreplicates = 10\nmetric = "mine.py:score"\n'
        'theta = { shape = "normal", sd = 2 }\nestimator = { name = "mine.py:shrink", h = 1 }\n'
    )
    lines = [" ".join(line.split()) for line in cli("run", "study.toml", "--dry-run").stdout.splitlines()]
    assert lines[4:] == [
        'Arguments of estimator "mine.py:shrink", not compiled:',
        "y x in the data",
        "h its own table",
        "sd the theta or data table",
        "k the run's settings",
        "tol its default",
        "",
        'Arguments of metric "score":',
        "estimate the estimator's outputs",
        "param_h h in the estimator's parameters",
    ]


def test_integer_estimates_from_integer_counts_are_rejected():
    def halve_in_place(x):
        estimate = np.empty_like(x)
        estimate[:] = np.arange(x.max() + 1)[x] / 2
        return estimate

    with pytest.raises(riskmc.RiskmcError, match=r"truncated estimates.*dtype=float"):
        riskmc.shrink([1, 3, 0], model="poisson", estimator=halve_in_place)


@pytest.mark.parametrize(
    ("theta_index", "key", "index", "message"),
    [
        ([2, 1, 0], "y", [2, 1, 0], "integer index is not increasing"),
        (list("abc"), "y", list("cab"), "labels of theta in another order"),
        (None, "covariates", [2, 0, 1], "its covariates is a pandas Series"),
    ],
)
def test_auxiliary_series_must_be_aligned_with_theta(theta_index, key, index, message):
    def draw_data(rng, k):
        theta = rng.normal(size=k)
        return {
            "theta": pd.Series(theta, theta_index) if theta_index else theta,
            key: pd.Series(theta, index),
        }

    with pytest.raises(riskmc.RiskmcError, match=message):
        run_rows(k=3, sigma=1, replicates=5, data=draw_data, estimator=lambda x, y=None, covariates=None: x)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            {"estimator": {"name": lambda x, level: x, "level": 0.5}, "loss": lambda level: level},
            "param_level",
        ),
        ({"estimator": lambda x, level=3: x, "level": 0.9}, 'default "level=3"'),
        ({"estimator": lambda z: z, "theta": make_spike_theta(0)}, "x for some data"),
        ({"estimator": {"name": lambda z: z, "units": "sigma"}}, "does not read"),
    ],
)
def test_ambiguous_value_is_rejected(overrides, message):
    with pytest.raises(riskmc.RiskmcError, match=message):
        run_rows(**SMALL_STUDY, sigma=2, data=draw_with_oracle_key, **overrides)


def test_partial_may_set_the_first_parameter():
    assert riskmc.shrink([2.0, 4], 1, partial(lambda h, y: h * y, h=0.5)).tolist() == [1, 2]


def test_auxiliary_data_are_passed_by_name_and_protected_from_mutation():
    def draw_samples(rng, k, m):
        theta = rng.normal(size=k)
        sample = theta[:, None] + rng.normal(size=(k, m))
        return {"theta": theta, "x": sample[:, 0], "sample": sample}

    def compute_mean_and_clear_sample(x, sample, m):
        mean = sample.sum(axis=-1) / m
        sample[:] = 0
        return mean

    estimators = [
        compute_mean_and_clear_sample,
        {"name": compute_mean_and_clear_sample, "label": "second"},
        {"name": compute_mean_and_clear_sample, "label": "batched", "batched": True},
    ]
    for row in run_rows(**BASE_CONFIG, data={"name": draw_samples, "m": [2, 5]}, estimator=estimators):
        assert_risk_close(row, 6 / row["theta_m"])


@pytest.mark.parametrize("is_batched", [False, True])
def test_auxiliary_key_named_mean_does_not_replace_the_mean_in_a_rule(is_batched):
    def make_data(rng, k):
        return {"theta": np.full(k, 5.0), "mean": 5.0}

    def make_batch(rng, k, n):
        return {"theta": np.full((n, k), 5.0), "mean": np.full((n, 1), 5.0)}

    def shrink_toward_mean(x, mean):
        return (x + mean) / 2

    estimators = [{"name": shrink_toward_mean, "units": "data"}, {"rule": "mean"}]
    data = {"name": make_batch, "batched": True} if is_batched else {"name": make_data}
    function_row, rule_row = run_rows(k=4, sigma=2, data=data, estimator=estimators, replicates=2000)
    assert_risk_close(function_row, 4)
    assert_risk_close(rule_row, 4)


def test_expressions_and_functions_receive_the_parameters_of_theta():
    def compute_posterior_mean(x, sd):
        return x * sd**2 / (1 + sd**2)

    estimators = [{"name": "bayes", "tau": "sd"}, compute_posterior_mean]
    rows = run_rows(**BASE_CONFIG, theta={"shape": "normal", "sd": [0.5, 3]}, estimator=estimators)
    assert [row["tau"] for row in rows] == [0.5, None, 3, None]
    for row in rows:
        assert_risk_close(row, 6 * row["theta_sd"] ** 2 / (1 + row["theta_sd"] ** 2))


def test_parameters_may_be_text_booleans_or_arrays(caplog):
    def apply_weights(x, weights, direction, is_doubled):
        magnitude = 2 if is_doubled else 1
        sign = 1 if direction == "up" else -1
        return x * weights * magnitude * sign

    theta = make_fixed_theta([1, 1, 1])
    table = {
        "name": apply_weights,
        "weights": {"fixed": [0, 1, 2]},
        "direction": ["up", "down"],
        "is_doubled": [True, False],
    }
    rows = run_rows(theta=theta, estimator=table, replicates=4000)
    assert [(row["direction"], row["is_doubled"]) for row in rows[:2]] == [("up", "true"), ("up", "false")]
    for row, factor in zip(rows, (2, 1, -2, -1), strict=True):
        assert_risk_close(
            row, sum((factor * weight) ** 2 + (factor * weight - 1) ** 2 for weight in (0, 1, 2))
        )
    assert "runs as Python" not in caplog.text
    with pytest.raises(riskmc.RiskmcError, match="may be one vector"):
        run_rows(theta=theta, estimator=table | {"weights": [0, 1, 2]})
    sweep_table = table | {"weights": {"sweep": [0, 1, 2]}, "direction": "up", "is_doubled": True}
    assert len(run_rows(theta=theta, estimator=sweep_table, replicates=10)) == 3


def test_df_is_passed_to_a_parameter_that_defaults_to_none():
    def fill_with_df(x, sigma, df=None):
        return x * 0 + (df or 0)

    assert riskmc.shrink([1.0, 2], 1, fill_with_df, df=5).tolist() == [5, 5]
