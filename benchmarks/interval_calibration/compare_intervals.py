"""Print the figures of docs/validation.md on the bias, interval coverage and verdicts of `riskmc.compare`.

Run it with `make coverage`, or alone:

    PYTHONPATH=tests python benchmarks/interval_calibration/compare_intervals.py [REPLICATES] [--verdicts]
"""

import argparse

import numpy as np

from support.calibration.compare_accuracy import ESTIMATORS_BY_MODEL, measure_accuracy
from support.calibration.compare_verdicts import DESIGNS, measure_verdicts

DEFAULT_REPLICATES = 400
OBSERVATION_COUNTS = (10, 30, 200)
VERDICT_OBSERVATION_COUNTS = (30, 150, 1000)
PRIORS = ("smooth", "spiked")


def _print_row(model, k, replicates):
    """Print the largest biases and the lowest coverages, over both priors and all estimators of `model`."""
    fixed = [
        measure_accuracy(model, k, prior, is_theta_fixed=True, replicates=replicates) for prior in PRIORS
    ]
    redrawn = [
        measure_accuracy(model, k, prior, is_theta_fixed=False, replicates=replicates) for prior in PRIORS
    ]
    max_z_score = np.abs([accuracy.excess_z_scores for accuracy in fixed + redrawn]).max()
    max_ratio_bias = np.abs([accuracy.ratio_biases for accuracy in fixed + redrawn]).max()
    min_fixed_coverage = np.min([accuracy.ratio_coverages for accuracy in fixed])
    min_redrawn_coverage = np.min([accuracy.ratio_coverages for accuracy in redrawn])
    print(
        f"{model:10}{k:5}{max_z_score:7.1f}{max_ratio_bias:7.3f}"
        f"{min_fixed_coverage:8.1%}{min_redrawn_coverage:8.1%}",
        flush=True,
    )


def report_accuracy(replicates):
    """Print one line for each model and observation count."""
    print("Over both priors and each rival: the worst bias, of the excess in SE and of the ratio; and the")
    print("least coverage, with theta fixed and with theta redrawn.")
    for model in ESTIMATORS_BY_MODEL:
        for k in OBSERVATION_COUNTS:
            _print_row(model, k, replicates)


def report_verdicts(replicates):
    """Print one line for each design and observation count."""
    print("Data sets with a wrong verdict, by default and with independent_se; and with sigma recomputed.")
    for design in DESIGNS:
        for k in VERDICT_OBSERVATION_COUNTS:
            default = measure_verdicts(design, k, replicates)
            uncorrected = measure_verdicts(design, k, replicates, independent_se=True)
            rates = f"{default.wrong:6.0%}{uncorrected.wrong:6.0%}{default.corrected:6.0%}"
            print(f"{design:12}{k:5}{rates}", flush=True)


def main():
    parser = argparse.ArgumentParser(description="Measure the bias and interval coverage of riskmc.compare.")
    parser.add_argument(
        "replicates",
        nargs="?",
        type=int,
        default=DEFAULT_REPLICATES,
        help="data sets in each case (default: %(default)s)",
    )
    parser.add_argument(
        "--verdicts", action="store_true", help="measure wrong verdicts, if sigma is computed from the values"
    )
    arguments = parser.parse_args()
    report = report_verdicts if arguments.verdicts else report_accuracy
    report(arguments.replicates)


if __name__ == "__main__":
    main()
