"""The metrics `seconds` and `empirical_se`, the quantiles of the loss, and kept vectors."""

import time

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import stats

import riskmc
from riskmc.simulation.statistics.quantiles import estimate_quantiles
from riskmc.simulation.statistics.ratios import estimate_ratio
from support.helpers import make_spike_theta, run_one_row, run_rows
from support.r_functions import requires_r

SLEEP_SECONDS = 0.002
MAX_Z_SCORE = 4
PROBABILITIES = [0.025, 0.5, 0.975]
STUDY = {"model": "normal", "k": 4, "theta": make_spike_theta(2), "estimator": "ordinary", "replicates": 300}
ALL_MEASURES = {"metric": ["empirical_se", "seconds", "estimate"], "quantiles": PROBABILITIES}
TIMING_COLUMNS = ["seconds", "seconds_se"]


def sleep_once(x):
    time.sleep(SLEEP_SECONDS)
    return x


def sleep_for_each_replicate(x):
    time.sleep(SLEEP_SECONDS * len(x))
    return x


def halve(x):
    return x / 2


def halve_or_fail(x):
    if x[1] > -0.5:
        raise ValueError("no fit")
    return x / 2


def draw_observations(replicate_count):
    """Return x in the first replicates of STUDY, and θ."""
    observations = [riskmc.draw(STUDY, replicate=index + 1) for index in range(replicate_count)]
    return np.array([draw["x"] for draw in observations]), observations[0]["theta"]


def assert_within_errors(row, column, expected):
    assert (abs(np.array(row[column]) - expected) <= MAX_Z_SCORE * np.array(row[f"{column}_se"])).all()


@pytest.mark.parametrize("estimator", [sleep_once, {"name": sleep_for_each_replicate, "batched": True}])
def test_seconds_is_at_least_the_sleep(estimator):
    row = run_one_row(**STUDY | {"estimator": estimator, "metric": "seconds", "replicates": 20})
    assert row["seconds"] >= SLEEP_SECONDS


@requires_r
def test_seconds_of_r_function_is_at_least_the_sleep(tmp_path):
    path = tmp_path / "slow.R"
    path.write_text(f"fit <- function(x) {{ Sys.sleep({SLEEP_SECONDS}); x }}\n")
    row = run_one_row(**STUDY | {"estimator": f"{path}:fit", "metric": "seconds", "replicates": 20})
    assert row["seconds"] >= SLEEP_SECONDS


def test_seconds_excludes_data_generation_and_scoring(monkeypatch):
    clock = [0.0]

    def advance_clock(seconds):
        clock[0] += seconds

    def draw_data(k):
        advance_clock(100)
        return {"theta": np.zeros(k)}

    def estimate_slowly(x):
        advance_clock(3)
        return x

    def score_slowly(estimate):
        advance_clock(100)
        return 0.5

    monkeypatch.setattr(
        "riskmc.user_functions.call_timer.time", type("Clock", (), {"perf_counter": lambda: clock[0]})
    )
    config = {"k": 3, "data": draw_data, "estimator": estimate_slowly, "metric": ["seconds", score_slowly]}
    (row,) = riskmc.run(config, replicates=20, threads=1).to_pylist()
    assert (row["seconds"], row["seconds_se"]) == (3, 0)


def test_seconds_changes_no_other_column_and_check_ignores_it():
    estimators = ["james_stein", {"rule": "x / 2"}, {"name": halve, "compile": True}]
    config = STUDY | {"estimator": estimators, "baseline": "james_stein", "metric": ["bias", "seconds"]}
    table = riskmc.run(config)
    assert min(table["seconds"].to_pylist()) > 0
    assert table.drop_columns(TIMING_COLUMNS).equals(riskmc.run(config, metric="bias"))
    edited = table.set_column(table.column_names.index("seconds"), "seconds", table["risk"])
    riskmc.check(config, edited)
    riskmc.check(config, edited, seed=2)


def test_user_metric_named_seconds_gets_a_prefix():
    def seconds(estimate):
        return estimate[0]

    assert "own_seconds" in run_one_row(**STUDY, metric=seconds)


def test_measures_match_numpy_loop_without_dropped_replicates(tmp_path):
    keep_path = tmp_path / "kept.parquet"
    estimator = {"name": halve_or_fail, "on_error": "skip"}
    row = run_one_row(**STUDY | ALL_MEASURES | {"estimator": estimator, "keep": str(keep_path)})
    x, theta = draw_observations(STUDY["replicates"])
    is_success = x[:, 1] <= -0.5
    errors = x[is_success] / 2 - theta
    np.testing.assert_allclose(row["empirical_se"], errors.std(axis=0, ddof=1), rtol=1e-12)
    expected_quantiles = np.quantile(np.square(errors).sum(axis=1), PROBABILITIES)
    np.testing.assert_allclose(row["loss_quantiles"], expected_quantiles, rtol=1e-12)
    assert row["loss_quantile_probabilities"] == PROBABILITIES
    assert row["loss_quantiles_se"][::2] == [None, None]  # About 90 successes do not bound these tails.
    kept = pq.read_table(keep_path)
    assert "empirical_se" not in kept.column_names
    np.testing.assert_allclose(kept["estimate"].drop_null().to_pylist(), x[is_success] / 2)
    assert kept["seconds"].is_valid().to_pylist() == is_success.tolist()


def test_empirical_se_has_no_cancellation_under_large_bias():
    estimators = [{"rule": "x + 1e9"}, {"rule": "0 * x + 0.1"}]
    shifted, constant = run_rows(**STUDY | {"estimator": estimators, "metric": "empirical_se"})
    x, _ = draw_observations(STUDY["replicates"])
    np.testing.assert_allclose(shifted["empirical_se"], x.std(axis=0, ddof=1), rtol=1e-6)
    assert constant["empirical_se"] == constant["empirical_se_se"] == [0] * 4


def test_empirical_se_is_the_sd_of_the_error_if_theta_is_redrawn():
    replicate_count = 10_000
    keys = {"k": 400, "theta": {"shape": "normal", "sd": 3}, "replicates": replicate_count}
    row = run_one_row(**STUDY | keys | {"estimator": {"rule": "x / 2"}, "metric": "empirical_se"})
    z_scores = (np.array(row["empirical_se"]) - np.sqrt(10) / 2) / row["empirical_se_se"]
    assert abs(z_scores.mean()) < MAX_Z_SCORE / np.sqrt(400)
    assert abs(z_scores.std() - 1) < MAX_Z_SCORE / np.sqrt(2 * 400)


def test_quantiles_match_chi_square_under_each_loss_scale():
    keys = {"sigma": 3, "loss": ["squared", "normalized"], "replicates": 20_000, "quantiles": PROBABILITIES}
    squared, normalized = run_rows(**STUDY | keys)
    assert_within_errors(squared, "loss_quantiles", 9 * stats.chi2(4).ppf(PROBABILITIES))
    assert_within_errors(normalized, "loss_quantiles", stats.chi2(4).ppf(PROBABILITIES))


def test_quantiles_ignore_importance_sampling():
    keys = {"k": 3, "theta": make_spike_theta(0), "estimator": "james_stein", "replicates": 20_000}
    row = run_one_row(**STUDY | keys | {"quantiles": PROBABILITIES})  # The pole at 0 is oversampled.
    sum_squares = np.random.default_rng(1).chisquare(3, 4_000_000)
    assert_within_errors(
        row, "loss_quantiles", np.quantile((sum_squares - 1) ** 2 / sum_squares, PROBABILITIES)
    )


@pytest.mark.parametrize("distribution", [stats.chi2(4), stats.pareto(0.5), stats.poisson(3)])
@pytest.mark.parametrize("sample_size", [200, 2000])
def test_quantile_intervals_cover(distribution, sample_size):
    trial_count = 2000
    samples = distribution.rvs((trial_count, sample_size), random_state=1).astype(float)
    quantiles, errors = np.transpose(
        [estimate_quantiles(sample, PROBABILITIES) for sample in samples], (1, 0, 2)
    )
    coverage = (abs(quantiles - distribution.ppf(PROBABILITIES)) <= 1.96 * errors + 1e-12).mean(axis=0)
    assert coverage.min() > 0.95 - MAX_Z_SCORE * np.sqrt(0.95 * 0.05 / trial_count)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"quantiles": [0.5, 1]}, "strictly between 0 and 1"),
        ({"metric": "baseline_ratio"}, 'requires "baseline"'),
        ({"quantiles": "median"}, "quantiles"),
        ({"quantiles": 0.5, "method": "exact"}, "require a simulation"),
        ({"quantiles": 0.5, "replicates": 3e7}, "or keep would hold 30,000,000"),
    ],
)
def test_invalid_measures_are_rejected(keys, message):
    with pytest.raises(riskmc.RiskmcError, match=message):
        riskmc.run(STUDY | keys)


def test_check_show_plot_and_report_accept_the_measures():
    config = STUDY | ALL_MEASURES | {"estimator": ["ordinary", "james_stein_plus"], "replicates": 100}
    table = riskmc.run(config)
    riskmc.check(config, table)
    riskmc.check(config, table, seed=2)
    with pytest.raises(AssertionError, match="loss_quantile"):
        riskmc.check(config, table, seed=2, quantiles=[0.025, 0.51, 0.975])
    assert "0.975" in riskmc.show(table, value="loss_quantiles", se=True, rows="position").to_text()
    assert riskmc.plot(table, value="loss_quantiles").axes[0].get_xlabel() == "probability"
    page = riskmc.report(table).to_html()
    assert all(title in page for title in ("Empirical standard error", "Quantile of the loss", "Seconds"))


def test_baseline_ratio_matches_numpy_loop_on_shared_replicates():
    estimators = ["ordinary", {"name": halve_or_fail, "on_error": "skip"}]
    config = STUDY | {"estimator": estimators, "baseline": "ordinary", "metric": "baseline_ratio"}
    table = riskmc.run(config)
    x, theta = draw_observations(STUDY["replicates"])
    x = x[x[:, 1] <= -0.5]
    expected_ratio = np.square(x / 2 - theta).sum() / np.square(x - theta).sum()
    assert table["baseline_ratio"].to_pylist() == pytest.approx([1, expected_ratio], rel=1e-12)
    assert table["baseline_ratio_se"][0].as_py() == 0
    riskmc.check(config, table, seed=2)
    assert "Risk / baseline risk" in riskmc.report(table).to_html()


def test_ratio_error_includes_the_inflation_of_both_risks():
    losses = np.random.default_rng(1).uniform(1, 3, size=100)
    ratio, error = estimate_ratio(losses / 2, losses, 0.3, 0.8)  # The paired error is 0.
    assert ratio == pytest.approx(0.5)
    assert error == pytest.approx(0.5 / losses.mean())


def test_ratio_intervals_cover():
    trial_count = 4000
    x = np.random.default_rng(1).normal(size=(trial_count, 500, 4))
    pairs = zip(np.square(x / 2 - 0.5).sum(axis=2), np.square(x).sum(axis=2), strict=True)
    ratios, errors = np.transpose([estimate_ratio(*pair) for pair in pairs])
    coverage = (abs(ratios - 0.5) <= 1.96 * errors).mean()
    assert abs(coverage - 0.95) < MAX_Z_SCORE * np.sqrt(0.95 * 0.05 / trial_count)


def test_keep_holds_interval_bounds_as_lists(tmp_path):
    keep_path = tmp_path / "kept.parquet"
    keys = {"estimator": ["ordinary", halve], "metric": ["low", "width", "high", "bias"], "replicates": 10}
    run_rows(**STUDY | keys, keep=str(keep_path))
    kept = pq.read_table(keep_path)
    x, _ = draw_observations(10)
    assert kept.column_names[-3:] == ["low", "width", "high"]
    np.testing.assert_allclose(kept["high"].to_pylist()[:10], x + stats.norm.ppf(0.975))
    assert kept["low"].to_pylist()[10:] == [None] * 10


@pytest.mark.slow
def test_dask_gives_the_same_measures():
    config = STUDY | ALL_MEASURES | {"estimator": ["james_stein_plus", halve]}
    table = riskmc.run(config, scheduler="local", threads=2)
    assert min(table["seconds"].to_pylist()) > 0
    assert table.drop_columns(TIMING_COLUMNS).equals(riskmc.run(config).drop_columns(TIMING_COLUMNS))
