"""Metrics that read `lfsr` and `posterior_sd`, and the option `independent_se` in a study."""

import numpy as np
import pytest
from scipy import stats

import riskmc
from support.helpers import make_fixed_theta, run_one_row, run_rows
from support.study_functions import assert_column_close

SPARSE_STUDY = {"k": 200, "theta": {"shape": "sparse", "count": 20, "value": 5}, "replicates": 4}


def average_sd(posterior_sd):
    return posterior_sd.mean()


def average_lfsr(lfsr):
    return lfsr.mean()


def test_posterior_metrics_of_a_stated_prior_match_theory():
    row = run_one_row(
        theta=make_fixed_theta(np.zeros(5)),
        sigma=2,
        estimator={"name": "bayes", "tau": 3},
        metric=[average_sd, average_lfsr],
        replicates=200,
    )
    assert row["average_sd"] == pytest.approx(6 / np.sqrt(13))
    # The sign rate is Φ(−c|Z|), where c² = τ²/(τ² + σ²).
    expected_lfsr = stats.halfnorm.expect(lambda z: stats.norm.sf(z * 3 / np.sqrt(13)))
    assert_column_close(row, "average_lfsr", expected_lfsr)


def test_metrics_do_not_change_the_risk_of_auto():
    expected = run_one_row(**SPARSE_STUDY, estimator="location_scale")["risk"]
    for metrics in ("mse", ["fdp", "coverage", average_sd, average_lfsr]):
        row = run_one_row(**SPARSE_STUDY, estimator="auto", metric=metrics)
        assert row["risk"] == pytest.approx(expected, rel=1e-12)
    assert expected < 50


def test_posterior_metric_is_missing_for_an_estimator_without_a_prior():
    rows = run_rows(**SPARSE_STUDY, estimator=["eb_adm", "james_stein"], metric=average_sd)
    assert 0 < rows[0]["average_sd"] < 1
    assert rows[1]["average_sd"] is None


@pytest.mark.parametrize(("model", "estimator"), [("normal", "james_stein"), ("poisson", "location_scale")])
def test_sign_rate_metric_is_rejected_if_no_estimator_has_one(model, estimator):
    with pytest.raises(riskmc.RiskmcError, match="lfsr"):
        run_rows(**SPARSE_STUDY, model=model, loss="squared", estimator=estimator, metric=average_lfsr)
