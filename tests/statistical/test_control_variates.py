"""Control variates: their selection, their known means, and the variance reduction that they achieve.

A short run at a large k adds two controls to the ordinary loss: X·ε, and the loss of the oracle, which is the
best separable rule for the true θ.
"""

from itertools import batched
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import riskmc
from riskmc.kernels.oracle import STEPS_PER_SIGMA, build_oracle_control
from riskmc.metrics.losses import LOSSES, SQUARED
from riskmc.models.normal import MODEL
from riskmc.models.vector import Vector
from support import naive
from support.calibration.risk_cases import halve_observations, make_sparse_config, universal_soft_threshold
from support.calibration.risk_coverage import assert_unflagged_misses_are_rare, simulate_loss_variance
from support.helpers import (
    MAX_STANDARD_ERRORS,
    assert_risk_close,
    make_fixed_theta,
    make_spike_theta,
    run_one_row,
    run_rows,
)


class LossCumulants(NamedTuple):
    mean: float
    variance: float
    fourth: float


def compute_posterior_mean(x, atoms, counts):
    """Return the oracle's estimates at σ = 1, when `counts[i]` of the means equal `atoms[i]`."""
    return softmax(np.log(counts) - (x[..., None] - atoms) ** 2 / 2, axis=-1) @ atoms


def integrate_oracle_cumulants(atoms, counts):
    """Return the cumulants of the oracle's loss by the trapezium rule, without riskmc's discretisation."""
    noise = np.linspace(-9, 9, 3601)
    weights = stats.norm.pdf(noise) * (noise[1] - noise[0])
    losses = (compute_posterior_mean(atoms[:, None] + noise, atoms, counts) - atoms[:, None]) ** 2
    deviations = losses - (losses @ weights)[:, None]
    second_moments = deviations**2 @ weights
    fourth_moments = deviations**4 @ weights
    return LossCumulants(
        mean=counts @ losses @ weights,
        variance=counts @ second_moments,
        fourth=counts @ (fourth_moments - 3 * second_moments**2),
    )


def measure_variance_reduction(k, norm):
    """Return the variance of the sample mean of James-Stein's loss, divided by that of riskmc's estimate."""
    row = run_one_row(k=k, theta=make_spike_theta(norm), estimator="james_stein", replicates=10**6)
    theta = np.eye(k)[0] * norm
    losses = naive.simulate_coordinate_losses(naive.make_row_estimator(row), theta, 200_000, seed=1)
    return losses.sum(axis=1).var() / (row["risk_se"] ** 2 * row["replicates"])


@pytest.mark.parametrize(("count", "value"), [(50, 4), (500, 3), (5, 7)])
def test_oracle_control_has_the_moments_of_the_best_separable_rule(count, value):
    expected = integrate_oracle_cumulants(np.array([0.0, value]), np.array([1000 - count, count]))
    oracle = build_oracle_control(MODEL, Vector(1000, count, value, value), 1.0, SQUARED)
    # The rule changes over a width of 1/value, and the control is constant on each step.
    discretisation_rtol = (value / STEPS_PER_SIGMA) ** 2
    assert oracle.risk / STEPS_PER_SIGMA**2 == pytest.approx(expected.mean, rel=discretisation_rtol)
    assert oracle.excess_kurtosis == pytest.approx(
        expected.fourth / expected.variance**2, rel=discretisation_rtol
    )


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("sigma", "offset"), [(1, 0), (0.03, -1e4)])
def test_oracle_control_sample_mean_matches_its_known_mean(loss, sigma, offset):
    replicates = 10**6
    rng = np.random.default_rng(1)
    theta = offset + sigma * np.append(rng.standard_t(3, 6), [0, 0, 0.5 / STEPS_PER_SIGMA, 900])
    oracle = build_oracle_control(MODEL, Vector.from_array(theta), sigma, LOSSES[loss])
    losses = oracle.compute_losses(theta + sigma * rng.normal(size=(replicates, theta.size)), theta)
    assert abs(losses.mean() - oracle.risk) < MAX_STANDARD_ERRORS * losses.std() / np.sqrt(replicates)


@pytest.mark.parametrize(
    "overrides", [{}, {"sigma": 0.5}, {"sigma": 2, "loss": "normalized"}, {"replicates": 5000}]
)
def test_oracle_control_makes_the_risk_of_oracle_separable_nearly_exact(overrides):
    sigma = overrides.get("sigma", 1)
    loss_unit = 1 if overrides.get("loss") == "normalized" else sigma**2
    expected = integrate_oracle_cumulants(np.array([0, 3.3]), np.array([80, 20]))
    config = make_sparse_config(100, 20, 3.3 * sigma, estimator="oracle_separable", replicates=50)
    row = run_one_row(**config | overrides)
    assert_risk_close(row, expected.mean * loss_unit)
    assert (row["controls"], row["flags"]) == ("oracle", "")
    assert row["risk_se"] < 0.1 * loss_unit * np.sqrt(expected.variance / row["replicates"])


def test_oracle_control_leaves_a_margin_for_a_branch_that_no_replicate_executed():
    def apply_two_point_bayes_rule(x, nonzero_fraction=0.2):
        return 3 / (1 + np.exp(-3 * (x - 1.5)) * (1 - nonzero_fraction) / nonzero_fraction)

    def refit_if_mean_is_extreme(x):
        is_extreme = abs(x.mean() - 0.6) * np.sqrt(x.size) > 2.576
        return apply_two_point_bayes_rule(x, x.mean() / 3 if is_extreme else 0.2)

    theta = np.repeat([3.0, 0.0], [40, 160])
    x = theta + np.random.default_rng(0).normal(size=(20_000, theta.size))
    refitted_losses = (np.array([refit_if_mean_is_extreme(replicate) for replicate in x]) - theta) ** 2
    oracle_losses = (apply_two_point_bayes_rule(x) - theta) ** 2
    oracle_risk = integrate_oracle_cumulants(np.array([0.0, 3.0]), np.array([160, 40])).mean
    true_risk = oracle_risk + np.sum(refitted_losses - oracle_losses, axis=1).mean()

    estimator = {"name": refit_if_mean_is_extreme, "compile": False}
    rows = [
        run_one_row(theta=make_fixed_theta(theta), estimator=estimator, replicates=50, seed=seed)
        for seed in range(40)
    ]
    assert_unflagged_misses_are_rare(rows, true_risk)


@pytest.mark.parametrize(
    ("config", "replicates", "expected"),
    [
        (make_sparse_config(50, 10, 3), 29, ["ordinary", "ordinary"]),
        (make_sparse_config(49, 10, 3), 30, ["ordinary", "ordinary"]),
        (make_sparse_config(50, 10, 3), 30, ["oracle", "noise"]),
        (make_sparse_config(50, 10, 3, df=10), 30, ["oracle", "noise"]),
        (make_sparse_config(50, 10, 3), 1000, ["oracle", "all"]),
        (make_sparse_config(1000, 5, 7), 500, ["noise", "noise"]),  # The oracle's loss has a kurtosis of 53.
        (make_sparse_config(1000, 5, 7), 600, ["oracle", "noise"]),
        (make_sparse_config(50, 50, 3), 30, ["noise", "noise"]),  # The oracle's loss is always 0.
        ({"theta": make_fixed_theta([*np.linspace(0, 3, 49), 1e5])}, 30, ["noise", "noise"]),
        (
            make_sparse_config(50, 10, 3, sigma=make_fixed_theta(np.linspace(1, 2, 50))),
            30,
            ["ordinary", "ordinary"],
        ),
        ({"k": 50, "theta": {"shape": "laplace"}}, 30, ["ordinary", "ordinary"]),
    ],
)
def test_control_level_follows_from_the_config_and_the_replicate_count(config, replicates, expected):
    rows = run_rows(**config, estimator=["npmle", "james_stein_plus"], replicates=replicates)
    assert [row["controls"] for row in rows] == expected


def test_control_level_of_a_linear_rule_is_ordinary():
    row = run_one_row(**make_sparse_config(100, 5, 3), estimator=halve_observations, replicates=50)
    assert row["controls"] == "ordinary"
    assert_risk_close(row, (100 + 5 * 9) / 4)


def test_controls_reduce_the_variance_for_james_stein():
    assert measure_variance_reduction(10, np.sqrt(40)) > 20
    assert min(measure_variance_reduction(k, norm) for k in (7, 9, 30) for norm in (0, 1, 3, 10)) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "value", "min_reduction"), [(50, 4, 10), (500, 3, 10), (500, 5, 10), (5, 7, 1 / 1.2)]
)
def test_controls_reduce_the_variance_for_npmle(count, value, min_reduction):
    seed_count = 60
    replicates = 50
    reference_replicates = 2000
    config = make_sparse_config(1000, count, value, estimator="npmle")
    risks = [run_one_row(**config, replicates=replicates, seed=seed)["risk"] for seed in range(seed_count)]
    unadjusted_variance = simulate_loss_variance(config, reference_replicates) / replicates
    reduction = unadjusted_variance / np.var(risks, ddof=1)
    log_reduction_error = np.sqrt(2 / seed_count + 2 / reference_replicates)
    assert np.log(reduction / min_reduction) > -MAX_STANDARD_ERRORS * log_reduction_error


@pytest.mark.parametrize("replicates", [50, 5000])
def test_controls_and_risk_of_a_row_do_not_depend_on_the_other_rows(replicates):
    estimators = ["soft_threshold", "npmle", universal_soft_threshold, "efron_morris_plus"]
    values = [3, 9]
    settings = {"replicates": replicates, "method": "full"}
    config = make_sparse_config(60, 10, values, estimator=estimators, baseline="npmle", **settings)
    table = riskmc.run(config, threads=1)
    assert riskmc.run(config, threads=3).equals(table)

    for value, rows in zip(values, batched(table.to_pylist(), len(estimators), strict=True), strict=True):
        baseline_risk = rows[estimators.index("npmle")]["risk"]
        for estimator, row in zip(estimators, rows, strict=True):
            separate_row = run_one_row(**make_sparse_config(60, 10, value), estimator=estimator, **settings)
            assert row["controls"] == separate_row["controls"]
            assert row["risk"] == pytest.approx(separate_row["risk"], rel=1e-9)
            assert row["risk_se"] == pytest.approx(separate_row["risk_se"], rel=1e-9)
            assert row["baseline_excess"] == pytest.approx(row["risk"] - baseline_risk, abs=1e-9)
