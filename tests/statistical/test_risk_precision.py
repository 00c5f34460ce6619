"""The precision of simulated risks: the `precision` setting, and rounding error at large θ."""

import pytest

import riskmc
from support.helpers import (
    MAX_STANDARD_ERRORS,
    assert_risk_close,
    make_fixed_theta,
    make_spike_theta,
    run_one_row,
)


def test_precision_sets_the_replicate_count_of_each_row_separately():
    precision = 0.003
    min_replicates = 8192
    config = {"k": 10, "theta": make_spike_theta([0, 5, 100]), "estimator": ["james_stein", "soft_threshold"]}
    rows = riskmc.run(config, precision=precision).to_pylist()
    for row in rows:
        assert row["risk_se"] <= precision
        assert row["risk_se"] > precision / 2 or row["replicates"] == min_replicates
        assert_risk_close(row, row["exact_risk"])
        fixed_length_row = run_one_row(
            k=10,
            theta=make_spike_theta(row["theta_norm"]),
            estimator=row["estimator"],
            replicates=row["replicates"],
        )
        assert fixed_length_row["risk"] == pytest.approx(row["risk"], rel=1e-9)
    james_stein_replicates = {
        row["theta_norm"]: row["replicates"] for row in rows if row["estimator"] == "james_stein"
    }
    assert james_stein_replicates[100] < james_stein_replicates[0] / 50


def test_precision_that_is_unattainable_raises_an_error():
    with pytest.raises(riskmc.RiskmcError, match=r"unattainable.*james_stein"):
        riskmc.run({"theta": make_fixed_theta([0, 1, 2]), "estimator": "james_stein", "precision": 1e-9})


@pytest.mark.parametrize("method", ["auto", "full"])
@pytest.mark.parametrize(
    ("estimator", "true_excess"), [("james_stein", -6.4e-11), ("efron_morris_plus", -49e-12 / 0.9)]
)
def test_tiny_excess_is_not_lost_to_cancellation(method, estimator, true_excess):
    row = run_one_row(k=10, theta=make_spike_theta(1e6), estimator=estimator, method=method, replicates=10**6)
    assert abs(row["excess"] - true_excess) < MAX_STANDARD_ERRORS * row["risk_se"] < 0.01 * abs(true_excess)
    assert row["verdict"] == "better"


def test_large_common_offset_does_not_change_the_risk_of_efron_morris():
    negative_offset_row, positive_offset_row = (
        run_one_row(
            k=9,
            theta={"shape": "linear", "low": low, "high": low + 2},
            estimator="efron_morris",
            method="full",
        )
        for low in (-500_000, 999_998)
    )
    assert positive_offset_row["risk"] == pytest.approx(negative_offset_row["risk"], rel=1e-8)
    assert_risk_close(positive_offset_row, positive_offset_row["exact_risk"])
