"""Flags and intervals of rows whose risk depends on events that few or no replicates sampled."""

import pytest
from scipy import stats

from support.calibration.risk_cases import SURE_SOFT_CONFIG, SURE_SOFT_RISK
from support.calibration.risk_coverage import assert_unflagged_misses_are_rare
from support.helpers import make_fixed_theta, make_spike_theta, run_one_row


def test_unsampled_nonzero_loss_is_flagged_and_covered():
    estimator = {"name": "hard_threshold", "threshold": 6}
    row = run_one_row(k=10, theta=make_spike_theta(0), estimator=estimator, replicates=10_000)
    assert row["flags"] == "rare_events"
    assert row["risk_low"] <= row["exact_risk"] <= row["risk_high"]


@pytest.mark.parametrize("replicates", [50, 5000])
def test_unsampled_departure_from_x_gives_zero_excess_and_a_flag(replicates):
    def shift_if_first_exceeds_five(x):
        return x + 3 * (x[0] > 5)

    row = run_one_row(
        theta=make_fixed_theta([0] * 10), estimator=shift_if_first_exceeds_five, replicates=replicates
    )
    true_risk = 10 + 90 * stats.norm.sf(5) + 6 * stats.norm.pdf(5)
    assert (row["excess"], row["flags"], row["verdict"]) == (0, "rare_events", "unresolved")
    assert row["risk_low"] < true_risk < row["risk_high"]


@pytest.mark.parametrize(
    ("config", "replicates"),
    [
        ({"theta": make_fixed_theta([0]), "estimator": {"rule": "x + 1e6 * (x > 5.5)"}}, 10**5),
        ({"k": 10, "theta": make_spike_theta(30), "estimator": {"name": "pretest", "threshold": 740}}, 30),
    ],
)
def test_unsampled_large_loss_flags_the_simulation_and_keeps_the_exact_risk(config, replicates):
    row = run_one_row(**config, replicates=replicates)
    assert row["flags"] != ""
    assert row["verdict"] == "worse"
    assert row["risk_low"] < row["exact_risk"] < row["risk_high"]


def test_rare_large_sigma_estimate_is_flagged_or_covered():
    """σ̂ is so large in 1 of 6,000 replicates that `sure_soft` treats the means as noise, with loss 800."""
    rows = [run_one_row(**SURE_SOFT_CONFIG, replicates=500, seed=seed) for seed in range(40)]
    assert_unflagged_misses_are_rare(rows, SURE_SOFT_RISK)
