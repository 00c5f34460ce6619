"""Print the coverage tables of docs/validation.md, and exit with status 1 if a case violates its criteria.

Run it with `make coverage ARGS="..."`, or alone:

    PYTHONPATH=tests python benchmarks/interval_calibration/risk_intervals.py [SEEDS [REPLICATES ...]]
"""

import argparse
import logging
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import riskmc
from support import naive
from support.calibration.risk_cases import (
    LARGE_K_CASES,
    SMALL_K_CASES,
    make_poisson_config,
    make_spike_config,
)
from support.calibration.risk_coverage import (
    find_violations,
    is_error_ratio_checked,
    measure_coverage,
    simulate_loss_variance,
)
from support.helpers import NORMAL_CRITICAL_VALUE

DEFAULT_SEED_COUNT = 2000
SMALL_K_REPLICATE_COUNTS = (30, 100, 500, 10_000)
LARGE_K_REPLICATE_COUNTS = (30, 50, 500, 2000)
UNADJUSTED_REPLICATES = 10_000
TOLERANCE_IN_STANDARD_ERRORS = 2
MAX_FLAG_RATE_TO_SHOW_COVERAGE = 0.95
MIN_SHOWN_FLAG_RATE = 0.005
"""The smallest rate that does not round to 0%."""


def _measure_case(case, replicate_counts, seed_count):
    """Return the `CoverageResult` of `case` by replicate count. Runs in a worker process."""
    logging.disable(logging.WARNING)
    return {
        replicates: measure_coverage(case, replicates, seed_count)
        for replicates in replicate_counts
        if replicates <= case.max_replicates
    }


def _format_cell(result, replicates, loss_variance):
    """Format the coverage, the flag rate and, unless `loss_variance` is None, the variance reduction."""
    if result is None:
        return ""
    text = f"{result.unflagged_coverage:.1%}" if result.flag_rate < MAX_FLAG_RATE_TO_SHOW_COVERAGE else "-"
    if result.flag_rate >= MIN_SHOWN_FLAG_RATE:
        text += f" ({result.flag_rate:.0%})"
    if loss_variance is not None:
        text += f", {loss_variance / replicates / result.estimate_variance:.3g}×"
    return text


def _print_row(case, results, replicate_counts, shows_variance_reduction):
    """Print the table row of one case."""
    loss_variance = None
    if shows_variance_reduction and results and not case.is_paired:
        loss_variance = simulate_loss_variance(case.config)
    label = f"{case.title} †" if case.expects_flags else case.title
    cells = [_format_cell(results.get(count), count, loss_variance) for count in replicate_counts]
    print(f"| {' | '.join([label, *cells])} |", flush=True)


def _print_summary(measurements):
    """Print the mean flag rates and the range of error ratios of (case, replicates, result) triples."""
    flag_rates = defaultdict(list)
    error_ratios = []
    for case, replicates, result in measurements:
        if not case.expects_flags:
            flag_rates[replicates].append(result.flag_rate)
        if is_error_ratio_checked(case, result):
            error_ratios.append(result.error_ratio)
    mean_flag_rates = ", ".join(f"{np.mean(rates):.1%}" for rates in flag_rates.values())
    print(f"\nFlagged, over the cases without †: {mean_flag_rates}")
    print(f"risk_se over the spread across seeds: {min(error_ratios):.2f} to {max(error_ratios):.2f}")


def report_coverage(cases, replicate_counts, seed_count, executor, *, shows_variance_reduction=False):
    """Measure the cases, and print a Markdown table, a summary and any violations.

    Args:
        cases: The `CoverageCase` of each row.
        replicate_counts: The replicates in each run, for each column.
        seed_count: The number of runs in each cell.
        executor: The executor that measures the cases.
        shows_variance_reduction: True to add the variance of the sample mean over that of riskmc's estimate.

    Returns:
        The number of violated criteria.
    """
    print(f"\n| Case | {' | '.join(f'{count:,}' for count in replicate_counts)} |")
    print("|---|" + "---|" * len(replicate_counts))
    measure_case = partial(_measure_case, replicate_counts=replicate_counts, seed_count=seed_count)
    measurements = []
    for case, results in zip(cases, executor.map(measure_case, cases), strict=True):
        _print_row(case, results, replicate_counts, shows_variance_reduction)
        measurements += [(case, replicates, result) for replicates, result in results.items()]
    _print_summary(measurements)

    violation_count = 0
    for case, replicates, result in measurements:
        violations = find_violations(
            case,
            result,
            replicates=replicates,
            seed_count=seed_count,
            max_standard_errors=TOLERANCE_IN_STANDARD_ERRORS,
        )
        for violation in violations:
            print(f"{case.title}, {replicates}: {violation}: {result}")
        violation_count += len(violations)
    return violation_count


def report_unadjusted_coverage(seed_count):
    """Print the coverage of the sample mean ± 1.96 standard errors, in the two cases where it is lowest."""
    poisson_means = [1e-6, 2, 2, 2, 2]
    for config, theta in (
        (make_spike_config(3, 0, estimator="james_stein"), np.zeros(3)),
        (make_poisson_config(poisson_means), np.array(poisson_means)),
    ):
        (row,) = riskmc.run(config, method="exact").to_pylist()
        estimator = naive.make_row_estimator(row)
        runs = (
            naive.simulate_risk(estimator, theta, UNADJUSTED_REPLICATES, seed, row["model"], row["loss"])
            for seed in range(seed_count)
        )
        coverage = np.mean([abs(risk - row["risk"]) <= NORMAL_CRITICAL_VALUE * error for risk, error in runs])
        print(f"Plain Monte Carlo, {row['estimator']} at {row['theta']}: {coverage:.1%}")


def _parse_arguments():
    """Parse the seed count and the replicate counts from the command line."""
    parser = argparse.ArgumentParser(description="Measure the coverage of the 95% risk intervals.")
    parser.add_argument(
        "seed_count",
        nargs="?",
        type=int,
        default=DEFAULT_SEED_COUNT,
        help="runs in each cell of the first table; the second has a quarter as many (default: %(default)s)",
    )
    parser.add_argument("replicate_counts", nargs="*", type=int, help="replicates in each run, by column")
    return parser.parse_args()


def main():
    arguments = _parse_arguments()
    seed_count = arguments.seed_count
    print(f"{seed_count:,} seeds. Coverage of unflagged rows, and in brackets the share flagged.")
    print(
        "The second table has a quarter of the seeds, and adds the plain mean's variance over the estimate's."
    )
    with ProcessPoolExecutor() as executor:
        violation_count = report_coverage(
            SMALL_K_CASES, arguments.replicate_counts or SMALL_K_REPLICATE_COUNTS, seed_count, executor
        )
        violation_count += report_coverage(
            LARGE_K_CASES,
            arguments.replicate_counts or LARGE_K_REPLICATE_COUNTS,
            seed_count // 4,
            executor,
            shows_variance_reduction=True,
        )
    report_unadjusted_coverage(seed_count)
    sys.exit(1 if violation_count else 0)


if __name__ == "__main__":
    main()
