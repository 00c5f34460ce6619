"""The column `baseline_excess`: the risk difference from a baseline, estimated on common random numbers."""

from itertools import batched

import pytest

import riskmc
from support.helpers import MAX_STANDARD_ERRORS, NORMAL_CRITICAL_VALUE, make_spike_theta, run_rows


@pytest.mark.parametrize("baseline", ["james_stein_plus", "james_stein", "soft_threshold"])
def test_paired_difference_matches_the_difference_of_exact_risks(baseline):
    estimators = ["james_stein", "james_stein_plus", "efron_morris", "soft_threshold"]
    rows = run_rows(k=5, theta=make_spike_theta(2), estimator=estimators, baseline=baseline)
    (baseline_row,) = (row for row in rows if row["estimator"] == baseline)
    for row in rows:
        expected = row["exact_risk"] - baseline_row["exact_risk"]
        assert abs(row["baseline_excess"] - expected) <= MAX_STANDARD_ERRORS * row["baseline_excess_se"]
    assert baseline_row["baseline_excess"] == baseline_row["baseline_excess_se"] == 0


def test_paired_difference_of_similar_estimators_is_far_more_precise_than_their_risks():
    estimator = {"name": "james_stein_plus", "c": [8, 8.01]}
    _, row = run_rows(k=10, theta=make_spike_theta(2), estimator=estimator, baseline="james_stein_plus (c=8)")
    assert 0 < row["baseline_excess_se"] < row["risk_se"] / 50


@pytest.mark.parametrize("run_length", [{"replicates": 50}, {"replicates": 3000}, {"precision": 0.3}])
@pytest.mark.parametrize("baseline", ["oracle_separable", "james_stein_plus"])
def test_paired_difference_equals_the_difference_of_reported_risks(baseline, run_length):
    estimators = ["oracle_separable", "npmle", "james_stein_plus", "hard_threshold", "ordinary"]
    theta = {"shape": "sparse", "count": 50, "value": [3, 4.5, 7]}
    table = riskmc.run(
        {"k": 100, "theta": theta, "estimator": estimators, "baseline": baseline, **run_length}
    )
    assert table.num_rows == 3 * len(estimators)
    for rows in batched(table.to_pylist(), len(estimators), strict=True):
        risks = {row["estimator"]: row["risk"] for row in rows}
        assert len({(row["method"], row["replicates"]) for row in rows}) == 1
        for row in rows:
            assert row["baseline_excess"] == pytest.approx(row["risk"] - risks[baseline], abs=1e-9)
        assert risks["oracle_separable"] < risks["npmle"]  # The oracle is the best separable rule.


def test_paired_difference_that_no_replicate_sampled_is_flagged_and_covered():
    true_difference = -0.00134
    config = {
        "k": 10,
        "theta": make_spike_theta(5),
        "estimator": ["james_stein", "james_stein_plus"],
        "baseline": "james_stein",
    }
    for seed in range(20):
        _, row = run_rows(**config, replicates=500, seed=seed)
        assert row["flags"] == "rare_differences"
        assert (
            abs(row["baseline_excess"] - true_difference) < NORMAL_CRITICAL_VALUE * row["baseline_excess_se"]
        )


def test_difference_that_never_varies_has_an_error_that_covers_the_exact_one():
    baseline, row = run_rows(
        k=3, theta=make_spike_theta(8), estimator=["james_stein", "james_stein_plus"], baseline="james_stein"
    )
    exact_difference = row["exact_excess"] - baseline["exact_excess"]
    assert exact_difference < 0
    assert abs(row["baseline_excess"] - exact_difference) < 2 * row["baseline_excess_se"] < 1e-11
