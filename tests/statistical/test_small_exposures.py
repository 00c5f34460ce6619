"""Results for a unit so small that most runs would draw no event in it, although it dominates the risk."""

import numpy as np
import pytest

import riskmc
from support.helpers import MAX_STANDARD_ERRORS

EXPOSURES = np.array([5.0, 2e4, 3e4, 4e4])
RATES = np.array([1e-4, 2e-4, 3e-4, 4e-4])
VARIANCES = RATES / EXPOSURES
HALVING_RISK = np.sum(VARIANCES + RATES**2) / 4
STUDY = {"model": "poisson", "loss": "squared", "replicates": 200}


def halve_rates(x, exposure):
    return x / exposure / 2


def guess_rates(x, exposure):
    return np.full(x.size, 2e-4)


def draw_counts(rng, k):
    return {"theta": RATES, "x": rng.poisson(EXPOSURES * RATES), "exposure": EXPOSURES}


def assert_within_errors(row, column, expected):
    errors = np.array(row[f"{column}_se"])
    assert np.all(abs(np.array(row[column]) - expected) <= MAX_STANDARD_ERRORS * errors), column
    assert np.all(errors < abs(expected) / 2), column


@pytest.mark.parametrize("quantiles", [[], [0.5]])
def test_metrics_and_baseline_ratio_include_the_rare_count(quantiles):
    row, _ = riskmc.run(
        STUDY,
        theta={"values": RATES},
        exposure={"values": EXPOSURES},
        estimator=[halve_rates, guess_rates],
        baseline="guess_rates",
        metric=["bias", "empirical_se", "baseline_ratio"],
        quantiles=quantiles,
    ).to_pylist()
    assert_within_errors(row, "bias", -RATES / 2)
    assert_within_errors(row, "empirical_se", np.sqrt(VARIANCES) / 2)
    assert_within_errors(row, "baseline_ratio", HALVING_RISK / np.sum((RATES - 2e-4) ** 2))
    if quantiles:  # A count of 1 in the first unit would give a loss of 0.01.
        assert row["loss_quantiles"][0] < 1e-6


def test_unsampled_count_of_a_data_function_is_flagged_and_covered():
    table = riskmc.run(STUDY, k=4, data=draw_counts, estimator=[halve_rates, guess_rates])
    row, constant_row = table.to_pylist()
    assert row["risk"] < HALVING_RISK / 10  # No replicate drew the event.
    assert row["flags"] == "rare_events"
    assert row["risk_low"] < HALVING_RISK < row["risk_high"]
    assert constant_row["flags"]
    assert abs(row["ordinary_risk"] - VARIANCES.sum()) < 2 * row["ordinary_risk_se"]


@pytest.mark.parametrize("output", [{"metric": "bias"}, {"coordinates": True}])
def test_results_by_coordinate_are_flagged_if_a_unit_has_no_event(output):
    def draw_rare_count(rng, k):
        return {"theta": rates, "x": rng.poisson(rates)}

    rates = np.array([1e-5, 5, 5, 5])  # The first unit hardly affects the total risk.
    config = STUDY | {"estimator": {"rule": "x / 2"}}
    assert not riskmc.run(config, k=4, data=draw_rare_count)["flags"][0].as_py()
    assert not riskmc.run(config | output, theta={"values": rates})["flags"][0].as_py()
    table = riskmc.run(config | output, k=4, data=draw_rare_count)
    assert table["flags"].to_pylist() == ["rare_events"]
    assert "?" in riskmc.show(table, output.get("metric", "coordinate_risks"), where="position=1").to_text()
