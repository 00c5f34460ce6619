"""Scores estimators of proportions on random halves of each unit's trials.

The CSV file has a header, and the columns trials and successes. The error of an estimate δ is
Σ[(δ − p)² − p(1 − p)/(n − 1)] for the proportion p among the other n trials, divided by the raw proportions'.
"""

import argparse
from pathlib import Path

import numpy as np

import riskmc

ESTIMATORS = ("auto", "beta_eb", "npmle", "ordinary")
SPLIT_COUNT = 20
MIN_TRIAL_COUNT = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    counts = np.loadtxt(parser.parse_args().file, int, delimiter=",", skiprows=1)
    trials, successes = counts[counts[:, 0] >= MIN_TRIAL_COUNT].T
    training_trials = trials // 2
    test_trials = trials - training_trials
    is_scored = test_trials > 1
    rng = np.random.default_rng(1)
    errors = dict.fromkeys(ESTIMATORS, 0.0)
    for _ in range(SPLIT_COUNT):
        training_successes = rng.hypergeometric(successes, trials - successes, training_trials)
        proportions = ((successes - training_successes) / test_trials)[is_scored]
        variances = proportions * (1 - proportions) / (test_trials[is_scored] - 1)
        for name in ESTIMATORS:
            estimates = riskmc.shrink(training_successes, estimator=name, trials=training_trials)
            errors[name] += ((estimates[is_scored] - proportions) ** 2 - variances).sum()
    for name, error in errors.items():
        print(f"{name}: {error / errors['ordinary']:.3f}")


if __name__ == "__main__":
    main()
