"""User-defined noise has no default sigma or exposure, and an undefined ordinary risk is null."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import riskmc
from support.helpers import MAX_STANDARD_ERRORS, assert_risk_close, make_spike_theta, run_one_row, run_rows

SMALL_STUDY = {"k": 10, "replicates": 400}
COMPARISON_COLUMNS = ("ordinary_risk", "excess", "risk_ratio", "verdict", "excess_se", "risk_ratio_se")


def draw_with_se(rng, k):
    theta = rng.normal(0, 0.2, k)
    se = np.full(k, 0.2)
    return {"theta": theta, "x": rng.normal(theta, se), "se": se}


def shrink_with_se(x, se):
    return x * 0.04 / (0.04 + se**2)


def draw_with_y(rng, k):
    theta = rng.normal(0, 1, k)
    return {"theta": theta, "y": theta + 0.3 * rng.normal(size=k)}


def halve_y(y):
    return y / 2


def draw_with_population(rng, k):
    theta = rng.gamma(5, 0.002, k)
    population = rng.integers(200, 3000, k)
    return {"theta": theta, "x": rng.poisson(theta * population), "population": population}


def compute_raw_rates(x, population):
    return x / population


def draw_regression(rng, k, sample_size):
    theta = (np.arange(k) < 5) * 1.0
    design = rng.normal(size=(sample_size, k))
    return {"theta": theta, "design": design, "response": design @ theta + rng.normal(size=sample_size)}


def fit_least_squares(design, response):
    return np.linalg.lstsq(design, response)[0]


def fit_ridge(design, response):
    return np.linalg.solve(design.T @ design + 20 * np.eye(design.shape[1]), design.T @ response)


REGRESSION_STUDY = SMALL_STUDY | {
    "data": {"name": draw_regression, "sample_size": [30, 100]},
    "estimator": [fit_least_squares, fit_ridge],
}


@pytest.mark.parametrize(
    "overrides",
    [
        {"estimator": "eb_reml"},
        {"estimator": {"phi": "k - 2"}},
        {"estimator": {"rule": "x / (1 + sigma)"}},
        {"estimator": {"rule": "x / 2", "units": "sigma"}},
        {"estimator": lambda x, sigma: x},
        {"estimator": lambda x, sigma=None: x},
        {"estimator": "ordinary", "metric": "coverage"},
        {"loss": "normalized"},
        {"loss": lambda estimate, theta, sigma: 1.0},
        {"metric": lambda sigma: 1.0},
        {"data": draw_with_y, "estimator": "ordinary", "metric": lambda y: 1.0},
        {"data": draw_with_y, "estimator": lambda x, y: y},
        {"data": draw_with_y, "estimator": halve_y, "metric": lambda x: 1.0},
    ],
)
def test_sigma_is_required_by_every_function_that_reads_it(overrides):
    with pytest.raises(riskmc.RiskmcError, match=r'requires "sigma", which has no default.*sigma = 1$'):
        riskmc.run(SMALL_STUDY | {"data": draw_with_se, "estimator": shrink_with_se} | overrides)


def test_study_that_needs_no_sigma_runs_without_one():
    config = SMALL_STUDY | {"data": draw_with_se, "estimator": [shrink_with_se, "ordinary"]}
    shrunk, ordinary = run_rows(**config)
    assert_risk_close(shrunk, 0.2)
    assert_risk_close(ordinary, 0.4)
    assert (shrunk["sigma"], shrunk["verdict"]) == (None, "better")
    assert riskmc.draw(config).keys() == {"theta", "x", "se"}


def test_builtin_and_user_estimator_agree_once_sigma_is_returned():
    def draw_with_sigma(rng, k):
        data = draw_with_se(rng, k)
        return data | {"sigma": data["se"]}

    user_defined, builtin = run_rows(
        **SMALL_STUDY, data=draw_with_sigma, estimator=[shrink_with_se, {"name": "bayes", "tau": 0.2}]
    )
    assert user_defined["risk"] == pytest.approx(builtin["risk"], rel=1e-12)


def test_exposure_is_required_and_gives_raw_rates_a_risk_ratio_of_1():
    def draw_with_exposure(rng, k):
        data = draw_with_population(rng, k)
        return data | {"exposure": data["population"]}

    config = SMALL_STUDY | {"model": "poisson", "loss": "squared", "estimator": compute_raw_rates}
    with pytest.raises(riskmc.RiskmcError, match=r'requires "exposure".*returns "population"'):
        run_rows(**config, data=draw_with_population)
    assert run_one_row(**config, data=draw_with_exposure)["risk_ratio"] == 1


def test_estimator_of_auxiliary_data_is_not_compared_with_an_x_that_has_other_noise():
    config = SMALL_STUDY | {"sigma": 1, "data": draw_with_y}
    row = run_one_row(**config, estimator=halve_y)
    assert_risk_close(row, 10 * 1.09 / 4)
    assert [row[name] for name in COMPARISON_COLUMNS] == [None] * len(COMPARISON_COLUMNS)
    with pytest.raises(riskmc.RiskmcError, match=r'with other noise\. Return the observations as "x"'):
        riskmc.run(config, estimator=[halve_y, {"rule": "x / 2"}])


def test_regression_has_risks_and_a_baseline_but_no_ratio():
    rows = run_rows(**REGRESSION_STUDY, baseline="fit_least_squares", metric="mse")
    for least_squares, ridge in zip(rows[::2], rows[1::2], strict=True):
        # The risk is the trace of the inverse Wishart mean.
        assert_risk_close(least_squares, 10 / (least_squares["theta_sample_size"] - 11))
        assert ridge["baseline_excess"] == pytest.approx(ridge["risk"] - least_squares["risk"])
        assert ridge["mse"] == pytest.approx(ridge["risk"] / 10)
        assert [ridge[name] for name in (*COMPARISON_COLUMNS, "sigma")] == [None] * 7


def test_risk_without_an_ordinary_estimator_keeps_its_relative_precision():
    row = run_one_row(
        **SMALL_STUDY,
        data=lambda rng, k: {"theta": 0, "y": 1e-12 * rng.normal(size=k)},
        estimator=halve_y,
    )
    assert abs(row["risk"] - 2.5e-24) < MAX_STANDARD_ERRORS * row["risk_se"] < 1e-24


def compute_entropy_loss(estimate, theta):
    return np.sum(theta * np.log(theta / estimate) + estimate - theta)


# At mean = 8, the first count of 0 occurs after several hundred replicates.
@pytest.mark.parametrize("mean", [1, 8])
def test_loss_that_is_undefined_for_x_has_no_ratio(mean):
    config = {"model": "poisson", "k": 10, "theta": {"shape": "constant", "value": mean}, "replicates": 3000}
    row = run_one_row(**config, loss=compute_entropy_loss, estimator={"rule": "x + 1"})
    coordinate_risk = stats.poisson(mean).expect(lambda x: mean * np.log(mean / (x + 1)) + x + 1 - mean)
    assert_risk_close(row, 10 * coordinate_risk)
    assert [row[name] for name in COMPARISON_COLUMNS] == [None] * len(COMPARISON_COLUMNS)


def test_loss_may_read_an_output_that_the_ordinary_estimator_lacks():
    row = run_one_row(
        **SMALL_STUDY,
        theta=make_spike_theta(0),
        loss=lambda size: size,
        estimator=lambda x: {"estimate": x, "size": x @ x},
    )
    assert_risk_close(row, 10)
    assert row["verdict"] is None


def test_reports_and_check_accept_rows_without_a_ratio(cli, tmp_path):
    baseline = riskmc.run(REGRESSION_STUDY, "table.parquet")
    assert "fit_ridge" in cli("show", "table.parquet", "--value", "risk,risk_ratio,verdict", "--se").stdout
    assert cli("plot", "table.parquet", "--dpi", 30).exit_code == 0
    for seed in (1, 2):
        riskmc.check(REGRESSION_STUDY, baseline, seed=seed)
        changed = {"name": lambda design, response: 0.5 * fit_ridge(design, response), "label": "fit_ridge"}
        with pytest.raises(AssertionError, match="fit_ridge"):
            riskmc.check(REGRESSION_STUDY, baseline, seed=seed, estimator=[fit_least_squares, changed])


@pytest.mark.parametrize("sample_sizes", [[30], [30, 100]])
def test_summary_shows_no_ratio_or_verdict(cli, tmp_path, sample_sizes):
    module_path = Path(__file__).as_posix()
    (tmp_path / "study.toml").write_text(
        f'model = "normal"\nk = 10\nreplicates = 20\nestimator = "{module_path}:fit_ridge"\n'
        f'data = {{ name = "{module_path}:draw_regression", sample_size = {sample_sizes} }}\n'
    )
    summary = cli("run", "study.toml").stdout
    assert "No ratio" in summary
    assert "verdict" not in summary


def test_exposure_parameter_must_be_returned():
    data = {"name": lambda rng, k, exposure: {"theta": 1, "x": rng.poisson(exposure, k)}, "exposure": 4}
    with pytest.raises(riskmc.RiskmcError, match='has a parameter "exposure" that it does not return'):
        run_rows(**SMALL_STUDY, model="poisson", data=data, estimator="ordinary")


def test_loss_that_is_undefined_at_a_count_of_0_has_no_ratio_even_if_no_zero_is_drawn():
    config = {"model": "poisson", "k": 3, "theta": {"shape": "constant", "value": 30}, "replicates": 20}
    assert run_one_row(**config, loss=compute_entropy_loss, estimator={"rule": "x + 1"})["risk_ratio"] is None


def test_check_accepts_a_longer_run_that_finds_the_loss_undefined_for_x():
    config = {"k": 1, "theta": {"values": [3]}, "loss": compute_entropy_loss, "replicates": 50}
    config["estimator"] = {"rule": "(abs(x) + 3) / 2"}
    short_run = riskmc.run(config)
    long_run = riskmc.run(config, replicates=10_000)
    assert long_run["ordinary_risk_se"].null_count == 1
    assert (short_run["risk_ratio"].null_count, long_run["risk_ratio"].null_count) == (0, 1)
    riskmc.check(long_run, short_run)
