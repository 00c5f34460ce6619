"""`compare` on standard errors that are computed from the values, and on real trends."""

import numpy as np
import pandas as pd
import pytest

import riskmc
from riskmc.models import get_models
from riskmc.models.base import Batch
from riskmc.real_data.sigma_dependence import detect_variance_function
from riskmc.real_data.split_risk import SplitRiskEvaluator
from support.calibration.compare_verdicts import DESIGNS, draw_log_counts, draw_percentages, draw_real_trend
from support.helpers import MAX_STANDARD_ERRORS

RECOMPUTED = b"recomputed on each split"


def get_rows(table):
    return {row["estimator"]: row for row in table.to_pylist()}


def regress_on_sigma(x, sigma):
    return np.polyval(np.polyfit(np.log(sigma), x, 1), np.log(sigma))


@pytest.mark.parametrize("design", ["rates", "percentages", "log counts"])
def test_trend_estimators_are_not_credited_with_noise_in_sigma(design):
    theta, x, sigma = DESIGNS[design](np.random.default_rng(1), 1000)
    estimators = ["eb_adm", "eb_trend", "group_linear", regress_on_sigma]
    best_loss, *trend_losses = (np.sum((riskmc.shrink(x, sigma, spec) - theta) ** 2) for spec in estimators)
    assert best_loss < min(trend_losses)
    table = riskmc.compare(x, sigma, estimators)
    assert table["estimator"][0].as_py() == "eb_adm"
    assert RECOMPUTED in table.schema.metadata[b"conclusion"]

    uncorrected_table = riskmc.compare(x, sigma, estimators, independent_se=True)
    assert get_rows(uncorrected_table)["eb_adm"]["clearly_behind"]
    assert RECOMPUTED not in uncorrected_table.schema.metadata[b"conclusion"]


def test_risk_ratio_of_a_function_that_reads_sigma_matches_its_true_loss():
    theta, x, sigma = draw_percentages(np.random.default_rng(2), 5000)
    expected = np.sum((regress_on_sigma(x, sigma) - theta) ** 2) / np.sum((x - theta) ** 2)
    row = get_rows(riskmc.compare(x, sigma, ["ordinary", regress_on_sigma]))["regress_on_sigma"]
    assert abs(row["risk_ratio"] - expected) < MAX_STANDARD_ERRORS * row["risk_ratio_se"] < 0.2


def test_bias_of_log_counts_accounts_for_the_error_in_a_gap():
    """The logs are σ²/2 too low, so the splits overstate the error of a weighted mean, which is higher."""
    theta, x, sigma = draw_log_counts(np.random.default_rng(3), 5000)
    batch = Batch(get_models()["normal"], {"x": x[None], "sigma": sigma[None]})
    evaluator = SplitRiskEvaluator(batch, 2, 1, detect_variance_function(batch))
    weighted_mean = np.average(x, weights=sigma**-2)
    weighted_score = evaluator.score_estimates(np.full((2, x.size), weighted_mean))
    difference = weighted_score - evaluator.score_estimates(np.full((2, x.size), x.mean()))
    expected = np.sum((weighted_mean - theta) ** 2 - (x.mean() - theta) ** 2) / evaluator.ordinary_risk
    # The error of the gap is that of the mean of x, times twice the distance between the two centres.
    standard_error = 2 * (weighted_mean - x.mean()) * np.sqrt(np.sum(sigma**2)) / evaluator.ordinary_risk
    tolerance = MAX_STANDARD_ERRORS * standard_error
    assert abs(difference.excess + difference.value_bias_effect - expected) < tolerance
    assert abs(difference.excess - expected) > tolerance


def test_sigma_from_an_unknown_formula_is_recomputed():
    rng = np.random.default_rng(4)
    x = rng.normal(rng.normal(0, 0.5, 1000), 1)
    table = riskmc.compare(x, 1 + 0.02 * x, ["eb_adm", "eb_trend"])
    assert RECOMPUTED in table.schema.metadata[b"conclusion"]
    assert get_rows(table)["eb_trend"]["clearly_behind"]


def test_real_trend_is_found():
    _, x, sigma = draw_real_trend(np.random.default_rng(5), 1000)
    table = riskmc.compare(x, sigma, ["eb_adm", "eb_trend"])
    assert table.schema.metadata[b"conclusion"] == b"eb_trend is clearly the best of these on your data."


@pytest.mark.parametrize("name", ["location_scale", "auto"])
@pytest.mark.slow
def test_independent_se_is_passed_to_location_scale(cli, name):
    """θ = −2 log σ is a real trend with the form that log counts produce by chance."""
    rng = np.random.default_rng(6)
    sigma = rng.lognormal(-1, 0.4, 300)
    pd.DataFrame({"x": rng.normal(-2 * np.log(sigma), sigma), "se": sigma}).to_csv("data.csv", index=False)
    command = f"compare data.csv --value x --se se -e eb_adm,{name}".split()
    assert "add --independent-se" in cli(*command).stdout
    assert f"{name} is clearly the best" in cli(*command, "--independent-se").stdout
