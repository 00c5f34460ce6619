"""Simulations whose data function returns covariates."""

import numpy as np
import pandas as pd
import pytest

from support.helpers import assert_risk_close, run_rows
from support.model_checks import assert_run_rejects


def draw_linear_means(rng, k, has_intercept=False):
    covariates = rng.normal(size=(k, 2))
    theta = 5 + covariates @ [3, -1]
    if has_intercept:
        covariates = np.column_stack([np.ones(k), covariates])
    return {"theta": theta, "covariates": covariates}


def draw_collinear_covariates(rng, k):
    return {"theta": np.zeros(k), "covariates": np.outer(rng.random(k), [1, 2])}


def make_categorical_covariate(k):
    return {"theta": np.zeros(k), "covariates": pd.DataFrame({"g": pd.Categorical(np.arange(k) % 3)})}


def draw_sometimes_constant_covariate(rng, k):
    return {"theta": np.zeros(k), "covariates": rng.random(k) < 0.4}


def test_covariates_reduce_efron_morris_risk_under_true_regression(caplog):
    """Expect a risk of 3 for the fitted terms, plus James-Stein's 2 for the residuals."""
    rows = run_rows(
        k=20,
        data={"name": draw_linear_means, "has_intercept": [False, True]},
        estimator=["efron_morris", {"name": "efron_morris", "covariates": False}, "james_stein"],
        replicates=3000,
    )
    for with_covariates, without_covariates, _ in (rows[:3], rows[3:]):
        assert (with_covariates["c"], without_covariates["c"]) == (15, 17)
        assert_risk_close(with_covariates, 5)
        assert without_covariates["risk"] > 15
    assert "run without them: james_stein." in caplog.text


@pytest.mark.parametrize(
    ("data", "estimator", "message"),
    [
        (make_categorical_covariate, "eb_ml", "has a categorical column"),
        (draw_collinear_covariates, "eb_ml", "replicate 1: covariate 2 is collinear"),
        (
            draw_sometimes_constant_covariate,
            "eb_ml",
            r"replicate \d+: (covariate 1 is constant|it returned 0)",
        ),
        (draw_linear_means, "eb_adm", "requires k >= 6 with 2 covariates"),
    ],
)
def test_covariate_validation_rejects_invalid_data(data, estimator, message):
    assert_run_rejects({"data": data, "estimator": estimator}, message)
