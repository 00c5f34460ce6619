"""Infinite risks from poles of the estimator, and from priors that approach a variance of 0."""

import math

import pytest

from support.helpers import MAX_STANDARD_ERRORS, make_spike_theta, run_one_row, run_rows


@pytest.mark.parametrize(
    ("estimator", "loss", "min_finite_k"),
    [
        ({"name": "james_stein", "c": 1}, "squared", 3),
        ({"name": "james_stein", "c": 1}, "absolute", 2),
        ({"phi": "1 / s2"}, "squared", 7),
        ({"phi": "s2 / (1 + s2)"}, "squared", 1),
        ({"rule": "x - x / s2"}, "squared", 3),
        ({"rule": "x - 1 / x"}, "squared", 99),
        ({"rule": "x - 1 / x if x < 0 else x"}, "absolute", 99),
    ],
)
def test_pole_gives_infinite_risk_below_critical_dimension(estimator, loss, min_finite_k):
    rows = run_rows(
        k=list(range(1, 9)), theta=make_spike_theta(5), estimator=estimator, loss=loss, replicates=100
    )
    for row in rows:
        is_infinite = row["k"] < min_finite_k
        assert (row["risk"] == math.inf) == is_infinite
        assert (row["flags"] == "infinite_risk") == is_infinite
        if is_infinite:
            assert (row["verdict"], row["replicates"]) == ("worse", 0)


@pytest.mark.parametrize("estimator", [{"phi": "1 / (s2 - 3)"}, {"rule": "x + 0.01 / (x - 1.3)"}])
def test_pole_away_from_origin_gives_infinite_risk(estimator):
    assert run_one_row(k=5, theta=make_spike_theta(1), estimator=estimator)["risk"] == math.inf


def test_normalized_risk_is_infinite_if_gamma_prior_has_density_at_zero():
    prior = {"shape": "gamma", "alpha": [1, 2, 3]}
    rows = run_rows(model="poisson", k=4, theta=prior, estimator=["clevenson_zidek", {"rule": "(x + 1) / 2"}])
    assert [row["flags"] for row in rows[:5]] == ["", "infinite_risk", "", "heavy_tail", ""]
    expected = 1 + 1 / 2 - 2 + 3  # 1 + E[(1 − λ)²/λ]
    assert abs(rows[5]["risk"] - expected) < MAX_STANDARD_ERRORS * rows[5]["risk_se"]
