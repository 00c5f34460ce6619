"""Coverage of the 95% intervals where unadjusted Monte Carlo fails. `make coverage` uses more seeds."""

import math

import pytest

from support.calibration.risk_cases import LARGE_K_CASES, SMALL_K_CASES, CoverageCase
from support.calibration.risk_coverage import MAX_ERROR_RATIO, find_violations, measure_coverage
from support.helpers import MAX_STANDARD_ERRORS

SEED_COUNT = 300
FAST_CASE_TITLES = ("james_stein, k = 4, norm = 0", "clevenson_zidek, means (1e-6, 2, 2, 2, 2)")
SMALL_K_PARAMETERS = [
    pytest.param(case, id=case.title, marks=() if case.title in FAST_CASE_TITLES else pytest.mark.slow)
    for case in SMALL_K_CASES
    if "norm = 30" not in case.title and "k = 5" not in case.title
]
UNSAMPLED_VARIANCE_TAIL = pytest.mark.xfail(
    reason="the error ratio is about 0.4, as most runs draw no large estimate of σ; see docs/validation.md",
    raises=AssertionError,
    strict=True,
)
LARGE_K_PARAMETERS = [
    pytest.param(case, id=case.title, marks=UNSAMPLED_VARIANCE_TAIL if "df" in case.config else ())
    for case in LARGE_K_CASES
    if case.max_replicates > 500
]


def assert_coverage_criteria_met(case, replicates, seed_count):
    result = measure_coverage(case, replicates, seed_count)
    violations = find_violations(
        case, result, replicates=replicates, seed_count=seed_count, max_standard_errors=MAX_STANDARD_ERRORS
    )
    assert not violations, result


@pytest.mark.parametrize("replicates", [30, 10_000])
@pytest.mark.parametrize("case", SMALL_K_PARAMETERS)
def test_intervals_cover_or_are_flagged_at_small_k(case, replicates):
    # The bound on risk_se has no sampling tolerance, and in these cases the standard deviation across seeds
    # itself takes many seeds to estimate.
    needs_more_seeds = replicates == 30 and "k = 3, norm = 0" in case.title
    assert_coverage_criteria_met(case, replicates, seed_count=2000 if needs_more_seeds else SEED_COUNT)


@pytest.mark.slow
@pytest.mark.parametrize("case", LARGE_K_PARAMETERS)
def test_intervals_cover_or_are_flagged_at_large_k_with_30_replicates(case):
    assert_coverage_criteria_met(case, replicates=30, seed_count=SEED_COUNT)


@pytest.mark.slow
def test_intervals_cover_although_most_runs_draw_no_large_estimate_of_sigma():
    (case,) = (case for case in LARGE_K_CASES if "df" in case.config)
    result = measure_coverage(case, replicates=30, seed_count=SEED_COUNT)
    tolerance = MAX_STANDARD_ERRORS * math.sqrt(0.95 * 0.05 / SEED_COUNT)
    assert result.unflagged_coverage >= 0.95 - tolerance


def test_standard_error_matches_the_spread_across_seeds_for_5000_poisson_means():
    config = {
        "model": "poisson",
        "loss": "squared",
        "k": 5000,
        "estimator": {"rule": "(x + 4) * 2 / 3"},
        "theta": {"shape": "gamma", "alpha": 4, "scale": 2},
    }
    case = CoverageCase("Bayes rule for a gamma prior", config, reference=5000 * 16 / 3)
    result = measure_coverage(case, replicates=50, seed_count=60)
    assert result.flag_rate == 0
    assert 1 / MAX_ERROR_RATIO < result.error_ratio < MAX_ERROR_RATIO
