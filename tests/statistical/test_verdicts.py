"""The `verdict` column: exact where the risk is known, and otherwise with a simultaneous error rate."""

import numpy as np
import pytest

from support.helpers import MAX_STANDARD_ERRORS, make_fixed_theta, make_spike_theta, run_one_row, run_rows


def test_verdicts_follow_the_exact_risk_where_it_is_known():
    rows = run_rows(
        k=[3, 10],
        theta=make_spike_theta({"from": 0, "to": 30, "steps": 100}),
        estimator={"name": "james_stein", "c": [0, "k-2", "2*(k-2)", "2*(k-2) + 1e-6"]},
        replicates=1000,
    )
    assert [row["verdict"] for row in rows] == ["tie", "better", "tie", "worse"] * 200


def test_verdict_is_tie_for_james_stein_at_k_2_with_estimated_variance():
    row = run_one_row(k=2, df=10, theta=make_spike_theta(1), estimator="james_stein")
    assert row["verdict"] == "tie"


def test_verdict_is_not_tie_for_a_rule_that_differs_only_at_a_count_of_zero():
    row = run_one_row(
        model="poisson",
        theta=make_fixed_theta([200, 200]),
        replicates=1000,
        estimator={"rule": "max(x, 0.5)"},
    )
    assert row["verdict"] != "tie"


@pytest.mark.slow
def test_verdicts_without_exact_risks_control_the_family_wise_error_rate():
    """James-Stein has no exact risk when written as a formula. At c = 2(k − 2) its true excess is 0."""
    seed_count = 60
    estimator = {"rule": "x * (1 - c / s2)", "c": ["2*(k-2)", "k-2"]}
    theta = make_spike_theta({"from": 0, "to": 10, "steps": 50})
    runs = [
        run_rows(k=10, theta=theta, estimator=estimator, replicates=5000, seed=seed)
        for seed in range(seed_count)
    ]

    false_positive_count = sum(any(row["verdict"] != "unresolved" for row in rows[::2]) for rows in runs)
    count_error = np.sqrt(0.05 * 0.95 * seed_count)
    assert false_positive_count <= 0.05 * seed_count + MAX_STANDARD_ERRORS * count_error

    dominating_rows = [row for rows in runs for row in rows[1::2]]
    assert {row["verdict"] for row in dominating_rows if not row["flags"]} == {"better"}
    assert np.mean([bool(row["flags"]) for row in dominating_rows]) < 0.02


def shrink_slightly_and_threshold(x):
    return np.where(np.abs(x) > 2.3, x - 0.02 * (x - x.mean()), 0.0)


@pytest.mark.slow
@pytest.mark.parametrize("replicates", [30, 100])
def test_verdict_is_not_better_when_a_rare_large_loss_was_not_sampled(replicates):
    """The threshold adds a loss of 25 in 1.7% of replicates, which outweighs the gain of 0.16."""
    for seed in range(20):
        row = run_one_row(
            theta=make_fixed_theta([5] * 5),
            estimator=shrink_slightly_and_threshold,
            replicates=replicates,
            seed=seed,
        )
        assert row["verdict"] != "better"


def test_ordinary_estimator_is_unflagged_under_a_prior_with_a_long_tail():
    theta = {"shape": "gamma", "alpha": 0.5, "scale": 2}
    row = run_one_row(model="poisson", k=10, loss="squared", theta=theta, estimator="ordinary")
    assert (row["risk"], row["risk_se"], row["flags"]) == (pytest.approx(10), 0, "")
