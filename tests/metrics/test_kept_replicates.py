"""The `keep` file holds the loss and the metrics of each replicate."""

import pyarrow.parquet as pq
import pytest
from scipy import stats

import riskmc
from support.helpers import MAX_STANDARD_ERRORS, make_spike_theta, run_one_row
from support.study_functions import make_grouped_zeros


def test_keep_and_metrics_follow_the_model_under_importance_sampling(tmp_path):
    def sum_squares(x):
        return x @ x

    config = {"k": 3, "theta": make_spike_theta(0), "estimator": "james_stein", "replicates": 5000}
    keep_path = tmp_path / "kept.parquet"
    row = run_one_row(**config, metric=sum_squares, keep=keep_path)
    assert row["risk"] == pytest.approx(run_one_row(**config, method="full")["risk"], rel=1e-9)
    kept_values = pq.read_table(keep_path)["sum_squares"].to_numpy()
    assert stats.kstest(kept_values, stats.chi2(3).cdf).pvalue > 1e-4
    assert abs(row["sum_squares"] - 3) < MAX_STANDARD_ERRORS * row["sum_squares_se"]
    # No weight exceeds 1/0.9, which bounds the variance. The estimate of an error is itself accurate to 2%.
    assert row["sum_squares_se"] < (6 / 5000 / 0.9) ** 0.5 * (1 + 0.02 * MAX_STANDARD_ERRORS)
    assert row["sum_squares"] == run_one_row(**config, metric=sum_squares)["sum_squares"]


def test_keep_and_show_accept_parameters_named_like_a_metric_and_its_standard_error(cli):
    rule = {"rule": "mu + (x-mu)*mu_se**2/(1+mu_se**2)", "mu": [0, 1], "mu_se": 1}
    config = {
        "k": 3,
        "theta": make_spike_theta(1),
        "estimator": rule,
        "replicates": 10,
        "keep": "kept.parquet",
    }
    riskmc.run(config, "risks.parquet")
    assert pq.read_table("kept.parquet")["mu"].to_pylist() == [0] * 10 + [1] * 10
    assert "mu=1" in cli("show", "risks.parquet").stdout.replace(" ", "")


def test_keep_accepts_a_vector_metric_that_is_defined_for_only_some_data(tmp_path):
    def scale_by_group(estimate, group):
        return estimate * group

    keep_path = tmp_path / "kept.parquet"
    config = {
        "k": 3,
        "theta": make_spike_theta(1),
        "data": {"name": make_grouped_zeros},
        "estimator": "ordinary",
        "metric": scale_by_group,
        "keep": str(keep_path),
        "replicates": 10,
        "sigma": 1,
    }
    riskmc.run(config)
    assert pq.read_table(keep_path).num_rows == 20
