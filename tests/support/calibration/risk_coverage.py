"""Measurement of interval coverage and flag rate over many seeds, and the criteria of docs/validation.md."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple
from unittest import mock

import numpy as np
from scipy import stats

from riskmc.api.execution import ExecutionOptions
from riskmc.api.loading import load_study
from riskmc.api.run import run_study
from riskmc.kernels.sampling import draw_batch
from riskmc.simulation.validation import audit
from support.calibration.risk_cases import REFERENCE_SEED
from support.helpers import MAX_STANDARD_ERRORS, NORMAL_CRITICAL_VALUE

MIN_LONG_RUN_REPLICATES = 500
SHORT_RUN_COVERAGE_RANGE = (0.91, 1)
LONG_RUN_COVERAGE_RANGE = (0.93, 0.97)
MAX_FLAG_RATE = 0.05
"""The limit for a case that does not expect flags."""
MAX_ERROR_RATIO = 1.5
"""The factor within which `risk_se` must match the standard deviation of the estimate across seeds."""
MAX_FLAG_RATE_FOR_ERROR_RATIO = 0.5
AUDITED_REPLICATES = 32
"""The audit of compiled functions changes no number, and at its default size would dominate the run time."""


class CoverageResult(NamedTuple):
    """The statistics of one case at one replicate count, over one run for each seed."""

    flag_rate: float
    """The fraction of runs that have a diagnostic flag."""
    unflagged_coverage: float
    """The fraction of unflagged runs whose interval contains the true value."""
    error_ratio: float
    """The typical standard error of unflagged runs, divided by the standard deviation of all estimates."""
    covered_or_flagged_rate: float
    estimate_variance: float
    """The variance of the estimate across all seeds."""


@cache
def _evaluate_reference(reference):
    """Return the value of a case's `reference`, computing it at most once."""
    return reference() if callable(reference) else reference


def _get_true_value(case, rows):
    """Return the true risk or paired difference of `case`, given the rows of any one run."""
    if case.reference is not None:
        return _evaluate_reference(case.reference)
    if case.is_paired:
        return rows[-1]["exact_risk"] - rows[0]["exact_risk"]
    return rows[-1]["exact_risk"]


def _compute_typical_error(standard_errors, control_levels):
    """Return the root mean square, weighted by frequency, of the median error at each control level."""
    masks = [control_levels == level for level in np.unique(control_levels)]
    return np.sqrt(sum(mask.mean() * np.median(standard_errors[mask]) ** 2 for mask in masks))


def measure_coverage(case, replicates, seed_count):
    """Run a case once for each seed, and compare its intervals with the true value.

    Args:
        case: A `CoverageCase`.
        replicates: The number of replicates in each run.
        seed_count: The number of runs. Their seeds count from 0.

    Returns:
        A `CoverageResult`. Its statistics of unflagged runs are NaN if every run is flagged.
    """
    study = load_study(case.config, replicates=replicates)
    with mock.patch.object(audit, "MAX_AUDITED_REPLICATES", AUDITED_REPLICATES):
        runs = [
            run_study(replace(study, seed=seed), execution=ExecutionOptions(threads=1)).to_pylist()
            for seed in range(seed_count)
        ]
        true_value = _get_true_value(case, runs[0])

    def get_column(name):
        return np.array([rows[-1][name] for rows in runs])

    if case.is_paired:
        estimates = get_column("baseline_excess")
        standard_errors = get_column("baseline_excess_se")
        is_covered = abs(estimates - true_value) <= NORMAL_CRITICAL_VALUE * standard_errors
    else:
        estimates = get_column("risk")
        standard_errors = get_column("risk_se")
        is_covered = (get_column("risk_low") <= true_value) & (true_value <= get_column("risk_high"))

    is_unflagged = get_column("flags") == ""
    if is_unflagged.any():
        unflagged_coverage = is_covered[is_unflagged].mean()
        typical_error = _compute_typical_error(
            standard_errors[is_unflagged], get_column("controls")[is_unflagged]
        )
        error_ratio = typical_error / estimates.std()
    else:
        unflagged_coverage = np.nan
        error_ratio = np.nan
    return CoverageResult(
        flag_rate=1 - is_unflagged.mean(),
        unflagged_coverage=unflagged_coverage,
        error_ratio=error_ratio,
        covered_or_flagged_rate=np.mean(is_covered | ~is_unflagged),
        estimate_variance=estimates.var(),
    )


def is_error_ratio_checked(case, result):
    """Return True if MAX_ERROR_RATIO applies: the case estimates a risk, and most runs are unflagged."""
    return not case.is_paired and result.flag_rate < MAX_FLAG_RATE_FOR_ERROR_RATIO


def find_violations(case, result, *, replicates, seed_count, max_standard_errors):
    """Return a message for each criterion of docs/validation.md that a measurement violates.

    Args:
        case: The `CoverageCase` that was measured.
        result: Its `CoverageResult`.
        replicates: The number of replicates in each run.
        seed_count: The number of runs.
        max_standard_errors: The tolerance of each rate, in binomial standard errors.
    """
    is_long_run = replicates >= MIN_LONG_RUN_REPLICATES
    min_coverage, max_coverage = LONG_RUN_COVERAGE_RANGE if is_long_run else SHORT_RUN_COVERAGE_RANGE
    tolerance = max_standard_errors * np.sqrt(0.95 * 0.05 / seed_count)

    violations = []
    if result.covered_or_flagged_rate < min_coverage - tolerance:
        violations.append(f"covered_or_flagged_rate is below {min_coverage}")
    if not case.expects_flags:
        if result.flag_rate > MAX_FLAG_RATE + tolerance:
            violations.append(f"flag_rate exceeds {MAX_FLAG_RATE}")
        if not min_coverage - tolerance <= result.unflagged_coverage <= max_coverage + tolerance:
            violations.append(f"unflagged_coverage is outside [{min_coverage}, {max_coverage}]")
    if (
        is_error_ratio_checked(case, result)
        and not 1 / MAX_ERROR_RATIO <= result.error_ratio <= MAX_ERROR_RATIO
    ):
        violations.append(f"error_ratio is outside [1/{MAX_ERROR_RATIO}, {MAX_ERROR_RATIO}]")
    return violations


def assert_unflagged_misses_are_rare(rows, true_risk):
    """Assert that the number of unflagged intervals that exclude `true_risk` is consistent with a 5% rate."""
    miss_count = sum(
        not row["flags"] and not row["risk_low"] <= true_risk <= row["risk_high"] for row in rows
    )
    assert miss_count <= stats.binom.isf(stats.norm.sf(MAX_STANDARD_ERRORS), len(rows), 0.05), miss_count


def simulate_loss_variance(config, replicates=20_000):
    """Return the variance of the last estimator's loss in one replicate, without variance reduction."""
    (problem,) = load_study(config).problems
    batch = draw_batch(problem, 0, REFERENCE_SEED, replicates)
    estimates = problem.configured_estimators[-1].compute_estimates(batch)
    return problem.loss.compute_coordinate_losses(batch, estimates).sum(axis=1).var()
