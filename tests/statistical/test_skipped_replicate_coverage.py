"""The coverage of intervals under on_error = "skip", where failure depends on x.

The estimators are linear, and fail outside a half-line of one coordinate. So every conditional risk follows
from the moments of a truncated normal distribution.
"""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import truncnorm

from riskmc.api.execution import ExecutionOptions, open_simulation, prepare_study
from riskmc.api.loading import load_study
from riskmc.simulation.execution.progress_store import NullProgressStore
from support.failing_estimators import LOWER_LIMIT, UPPER_LIMIT
from support.helpers import MAX_STANDARD_ERRORS, NORMAL_CRITICAL_VALUE, make_fixed_theta

SEED_COUNT = 500
LEVEL = 0.95


def halve(x):
    return np.where(x[:, :1] > UPPER_LIMIT, np.nan, x / 2)


def shrink(x):
    return np.where(x[:, 1:2] < LOWER_LIMIT, np.nan, 0.8 * x)


def compute_conditional_risk(factor, theta, upper_limit, lower_limit=-np.inf):
    """Return the risk of factor·x, given x[0] ≤ upper_limit and x[1] ≥ lower_limit."""
    means = theta.copy()
    variances = np.ones_like(theta)
    means[0], variances[0] = truncnorm(-np.inf, upper_limit - theta[0], loc=theta[0]).stats()
    means[1], variances[1] = truncnorm(lower_limit - theta[1], np.inf, loc=theta[1]).stats()
    return (factor**2 * variances + (factor * means - theta) ** 2).sum()


def simulate_seeds(config):
    """Yield the result under each seed. The study is validated and planned once, which saves most time."""
    execution = ExecutionOptions(threads=1)
    with (
        prepare_study(load_study(config), execution) as study,
        open_simulation(study, NullProgressStore(), execution) as simulation,
    ):
        for seed in range(SEED_COUNT):
            jobs = [replace(job, row_set=replace(job.row_set, seed=seed)) for job in simulation.jobs]
            yield from simulation.run_without_diagnostics(jobs)


def find_covered_values(result, expected_risk, expected_differences):
    """Return whether each 95% interval of the first row contains its expected value."""
    below, above = result.compute_half_widths((1 - LEVEL) / 2)
    is_covered = {"risk": (result.risk - below <= expected_risk) & (expected_risk <= result.risk + above)}
    differences = {
        "excess": (result.excess, result.comparison_errors.excess),
        "risk_ratio": (result.risk / result.ordinary_risk, result.comparison_errors.risk_ratio),
        "baseline_excess": result.compare_with_baseline(1)[:2],
    }
    for name, (value, error) in differences.items():
        is_covered[name] = abs(value - expected_differences[name]) <= NORMAL_CRITICAL_VALUE * error
    return {name: mask[0, 0] for name, mask in is_covered.items()}


@pytest.mark.slow
@pytest.mark.parametrize(("first_theta", "replicate_count"), [(0, 200), (1.5, 50), (1.5, 500), (3.3, 200)])
def test_intervals_cover_conditional_values(first_theta, replicate_count):
    theta = np.array([first_theta, 0.0, 0.5, -1.0, 2.0])
    risk = compute_conditional_risk(0.5, theta, UPPER_LIMIT)
    ordinary_risk = compute_conditional_risk(1, theta, UPPER_LIMIT)
    paired_risks = [
        compute_conditional_risk(factor, theta, UPPER_LIMIT, LOWER_LIMIT) for factor in (0.5, 0.8)
    ]
    expected_values = {
        "excess": risk - ordinary_risk,
        "risk_ratio": risk / ordinary_risk,
        "baseline_excess": paired_risks[0] - paired_risks[1],
    }
    config = {
        "theta": make_fixed_theta(theta),
        "estimator": [{"name": function, "batched": True} for function in (halve, shrink)],
        "baseline": "shrink",
        "on_error": "skip",
        "replicates": replicate_count,
    }
    results = list(simulate_seeds(config))
    outcomes = [find_covered_values(result, risk, expected_values) for result in results]
    coverages = {name: np.mean([outcome[name] for outcome in outcomes]) for name in outcomes[0]}
    failure_rate = np.mean([result.estimates.dropped_count[0, 0] for result in results]) / replicate_count
    print(
        f"{failure_rate:.0%} of {replicate_count}:",
        *(f"{name} {value:.1%}" for name, value in coverages.items()),
    )
    tolerance = MAX_STANDARD_ERRORS * np.sqrt(LEVEL * (1 - LEVEL) / SEED_COUNT)
    assert coverages == pytest.approx(dict.fromkeys(coverages, LEVEL), abs=tolerance)
