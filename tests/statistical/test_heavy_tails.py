"""The flags for losses with heavy tails, which come from poles of the estimator or from the prior."""

import math

import pytest
from scipy import integrate, stats

from support.helpers import assert_risk_close, make_fixed_theta, make_spike_theta, run_one_row, run_rows
from support.pole_estimators import shrink_each_pair, shrink_to_five, shrink_to_mean_with_epsilon


@pytest.mark.parametrize(
    ("rule", "reference_function"),
    [
        ("1/tanh(x) - 1/x", lambda x: 1 / math.tanh(x) - 1 / x),
        ("(exp(x) - 1 - x) / x**2", lambda x: (math.expm1(x) - x) / x**2),
        ("(1 - cos(x)) / x**2", lambda x: 2 * (math.sin(x / 2) / x) ** 2),
    ],
)
def test_pole_search_ignores_rounding_error_at_a_removable_singularity(rule, reference_function):
    def compute_weighted_loss(x):
        return reference_function(x) ** 2 * stats.norm.pdf(x)

    coordinate_risk = sum(integrate.quad(compute_weighted_loss, *bounds)[0] for bounds in ((-12, 0), (0, 12)))
    row = run_one_row(theta=make_fixed_theta([0] * 5), estimator={"rule": rule})
    assert row["flags"] == ""
    assert_risk_close(row, 5 * coordinate_risk)


def test_pole_bounded_by_an_epsilon_in_a_function_has_finite_risk():
    estimator = {"name": shrink_to_mean_with_epsilon, "epsilon": {"sweep": [1e-15, 1e-100, 0.0]}}
    *bounded_rows, unbounded_row = run_rows(theta=make_fixed_theta([0] * 3), estimator=estimator)
    assert [row["flags"] for row in bounded_rows] == ["heavy_tail"] * 2
    assert all(row["risk"] < math.inf for row in bounded_rows)
    assert unbounded_row["risk"] == math.inf


def test_pole_bounded_by_an_epsilon_in_a_formula_has_finite_risk():
    row = run_one_row(theta=make_fixed_theta([0] * 3), estimator={"rule": "x - 1/(abs(x) + 1e-12)"})
    assert row["flags"] == "heavy_tail"
    assert row["risk"] < math.inf


@pytest.mark.parametrize("replicates", [50, 10**5])
@pytest.mark.parametrize(
    ("theta", "estimator"),
    [
        ([7, 7], shrink_to_five),
        ([40, 40], shrink_to_five),
        ([5.5, 5, 5], shrink_to_five),
        ([3] * 5, {"rule": "x - 0.01 / (total - 9)"}),
    ],
)
def test_pole_at_any_location_is_flagged_and_prevents_the_verdict_better(theta, estimator, replicates):
    for seed in range(5):
        row = run_one_row(
            theta=make_fixed_theta(theta), estimator=estimator, replicates=replicates, seed=seed
        )
        assert row["flags"] == "heavy_tail"
        assert row["verdict"] != "better"


@pytest.mark.parametrize("replicates", [50, 10**5])
def test_pole_in_each_pair_of_coordinates_has_infinite_risk(replicates):
    row = run_one_row(theta=make_fixed_theta([0] * 12), estimator=shrink_each_pair, replicates=replicates)
    assert row["risk"] == math.inf  # E[1/χ²] diverges at 2 degrees of freedom.


@pytest.mark.parametrize("theta", [[40] * 3, [6] * 7, [6] * 30])
def test_pole_with_negligible_effect_is_not_flagged(theta):
    row = run_one_row(theta=make_fixed_theta(theta), estimator=shrink_to_five)
    assert (row["flags"], row["verdict"]) == ("", "better")


@pytest.mark.parametrize("estimator", [{"rule": "x + abs(x)**-0.4"}, lambda x: x + 0.01 / (x - 1.5)])
def test_pole_in_a_single_coordinate_is_flagged(estimator):
    """Importance sampling does not cover these poles."""
    row = run_one_row(k=4, theta=make_spike_theta(0), estimator=estimator)
    assert row["flags"] == "heavy_tail"


def test_pole_from_dividing_by_the_mean_is_flagged():
    row = run_one_row(theta=make_fixed_theta([4] * 3), estimator={"rule": "x / mean"})
    assert row["flags"] == "heavy_tail"


def test_pole_at_a_count_of_zero_is_flagged():
    formula_row, function_row = run_rows(
        model="poisson",
        theta=make_fixed_theta([10] * 3),
        estimator=[{"rule": "x - 1 / x"}, lambda x: x - 1 / x],
        replicates=100,
    )
    assert formula_row["flags"] == "infinite_risk"
    assert function_row["flags"] == "heavy_tail"


@pytest.mark.parametrize("df", [2.1, 2.5, 3, 4])
def test_t_prior_flags_only_a_simulated_loss_with_infinite_variance(df):
    config = {"k": 10, "theta": {"shape": "student_t", "df": df, "scale": 0.4}}
    exact_row, simulated_row, bounded_row = run_rows(
        **config, estimator=["bayes", lambda x: x / 2, "soft_threshold"]
    )
    halving_risk = 2.5 * (1 + 0.16 * df / (df - 2))
    assert exact_row["method"] == "exact"
    assert exact_row["risk"] == pytest.approx(halving_risk, rel=1e-8)
    assert exact_row["verdict"] == ("worse" if halving_risk > 10 else "better")
    assert (simulated_row["flags"], simulated_row["verdict"]) == ("heavy_tail", "unresolved")
    assert bounded_row["flags"] == ""
    assert_risk_close(bounded_row, run_one_row(**config, estimator="soft_threshold", method="exact")["risk"])


def test_mixture_prior_is_flagged_for_a_rare_component_that_was_never_drawn():
    prior = {"shape": "mixture", "weights": [1 - 1e-6, 1e-6], "means": [0, 1000]}
    for row in run_rows(k=10, theta=prior, estimator=["bayes", lambda x: x / 2], replicates=2000):
        assert row["flags"] == "heavy_tail"
        assert row["risk_low"] < 5 < row["risk_high"]
