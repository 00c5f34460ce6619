"""Built-in and user-defined metrics have their theoretical means and standard errors."""

import math

import numpy as np
import pytest
from scipy import stats

import riskmc
from support.helpers import (
    MAX_STANDARD_ERRORS,
    make_fixed_theta,
    make_spike_theta,
    run_one_row,
    run_rows,
)
from support.study_functions import (
    BASE_CONFIG,
    HALVING_RULE,
    assert_column_close,
    compute_max_error,
    compute_z_interval,
)


def test_metrics_match_theory():
    theta = np.array([0, 0, 6.0])
    critical_value = stats.norm.ppf(0.9)
    metrics = ["mse", "rmse", "bias", "coverage", "width", "fdp", "power", "first", "ends", compute_max_error]
    estimators = [{"name": compute_z_interval, "units": "sigma"}, "ordinary", HALVING_RULE]
    user_defined, ordinary, halved = run_rows(
        theta=make_fixed_theta(theta),
        sigma=2,
        estimator=estimators,
        metric=metrics,
        level=0.8,
        replicates=3000,
    )
    power = stats.norm.sf(critical_value - 3) + stats.norm.cdf(-critical_value - 3)
    fdp = sum(
        stats.binom.pmf(false_count, 2, 0.2) * (power * false_count / (false_count + 1) + 1 - power)
        for false_count in (1, 2)
    )
    expected_values = {
        "mse": 4,
        "rmse": 2 * stats.chi(3).mean() / math.sqrt(3),
        "bias": 0,
        "coverage": 0.8,
        "width": 4 * critical_value,
        "fdp": fdp,
        "power": power,
        "compute_max_error": 3 / math.sqrt(math.pi),
    }
    for column, expected in expected_values.items():
        assert_column_close(user_defined, column, expected)
        assert_column_close(ordinary, column, expected)
    assert user_defined["coverage_se"] == pytest.approx(math.sqrt(0.16 / 3 / 3000), rel=0.05)
    assert_column_close(user_defined, "first", 0)
    assert_column_close(user_defined, "ends", [0, 3])
    assert_column_close(halved, "bias", -theta / 2)
    assert_column_close(halved, "fdp", 2 / 3)
    assert (halved["coverage"], halved["width_se"], halved["ends"]) == (None, None, None)
    assert ordinary["first"] is None


def test_metrics_read_the_intervals_and_fitted_parameters_of_builtin_estimators():
    config = BASE_CONFIG | {"theta": {"shape": "normal", "sd": 2}, "metric": ["coverage", "mean"]}
    bayes, empirical_bayes = run_rows(**config, estimator=[{"name": "bayes", "tau": 2}, "eb_ml"])
    assert_column_close(bayes, "coverage", 0.95)
    assert_column_close(empirical_bayes, "mean", 0)
    assert empirical_bayes["mean_se"] == pytest.approx(math.sqrt(5 / 6 / 4000), rel=0.05)
    poisson_row = run_one_row(
        model="poisson", theta=make_fixed_theta([3, 3]), estimator="ordinary", metric="coverage"
    )
    # The lower confidence bound first exceeds 3 at a count of 8.
    assert_column_close(poisson_row, "coverage", stats.poisson.cdf(7, 3))


def test_power_is_null_if_every_mean_is_zero():
    row = run_one_row(
        **BASE_CONFIG, theta=make_spike_theta(0), estimator="hard_threshold", metric=["power", "fdp"]
    )
    assert row["power"] is None
    false_positive_probability = 2 * stats.norm.sf(math.sqrt(2 * math.log(6)))
    assert_column_close(row, "fdp", 1 - (1 - false_positive_probability) ** 6)


def test_mse_uses_sufficient_statistics_under_any_loss():
    config = {"model": "poisson", "theta": make_fixed_theta([1, 2, 9]), "estimator": "clevenson_zidek"}
    row = run_one_row(**config, metric="mse")
    expected_mse = run_one_row(**config, loss="squared")["exact_risk"] / 3
    assert (row["method"], row["loss"]) == ("sufficient", "normalized")
    assert_column_close(row, "mse", expected_mse)
    assert run_one_row(**config, metric="mse", method="exact")["mse"] == pytest.approx(expected_mse)


def test_precision_applies_to_the_listed_loss_and_not_to_mse():
    config = {
        "k": 10,
        "sigma": 1e4,
        "loss": "normalized",
        "theta": make_spike_theta(3e4),
        "estimator": "james_stein",
    }
    (without_mse,) = riskmc.run(config, precision=0.01).to_pylist()
    (row,) = riskmc.run(config, precision=0.01, metric="mse").to_pylist()
    assert row["replicates"] == without_mse["replicates"]
    assert abs(row["mse"] - row["exact_risk"] * 1e8 / 10) < MAX_STANDARD_ERRORS * row["mse_se"]


def test_metric_with_a_heavy_tail_is_flagged():
    def compute_inverse_square(x):
        return 1 / x[0] ** 2

    row = run_one_row(
        **BASE_CONFIG, theta=make_spike_theta(0), estimator=HALVING_RULE, metric=compute_inverse_square
    )
    assert row["flags"] == "heavy_metric"


def test_indicator_metric_that_is_never_true_has_a_positive_standard_error():
    def is_extreme(x):
        return x[0] > 6

    row = run_one_row(
        **BASE_CONFIG, theta=make_spike_theta(0), estimator="ordinary", metric=[is_extreme, "width"]
    )
    assert (row["is_extreme"], row["is_extreme_se"], row["width_se"]) == (0, 1.5 / 4000, 0)


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_intervals_that_cannot_follow_the_level_get_a_warning(level, caplog):
    def add_margin(x, margin=1.96):
        return {"estimate": x, "low": x - margin, "high": x + margin}

    theta = {"shape": "constant", "value": 0}
    riskmc.run(
        {"k": 3, "theta": theta, "estimator": add_margin}, metric="coverage", level=level, replicates=20
    )
    assert ('has no parameter "level"' in caplog.text) == (level == 0.8)


def test_level_column_holds_the_level_of_each_estimator():
    estimators = [{"name": compute_z_interval, "level": 0.5}, "ordinary"]
    rows = run_rows(**BASE_CONFIG, theta=make_spike_theta(0), estimator=estimators, metric="coverage")
    for row, level in zip(rows, (0.5, 0.95), strict=True):
        assert row["level"] == level
        assert_column_close(row, "coverage", level)


def test_coverage_does_not_use_the_bounds_of_a_uniform_prior():
    theta = {"shape": "uniform", "low": -2, "high": 2}
    ordinary, james_stein = run_rows(
        k=10, theta=theta, estimator=["ordinary", "james_stein"], metric="coverage", replicates=100
    )
    assert ordinary["coverage"] is not None
    assert james_stein["coverage"] is None
