"""Measure the intervals and `prob_top` for means of small samples, with and without `sample_size`."""

from typing import NamedTuple

import numpy as np

import riskmc

DATA_SET_COUNT = 40
ROW_COUNT = 300
TOP_SHARE = 0.1
SAMPLE_SIZE_RANGE = 3, 50
MIN_STANDARD_ERROR = 0.02
"""The replacement for a standard error of 0, which is an error without `sample_size`."""


def draw_normal(rng, effect, size):
    return effect, rng.normal(effect, 1, size)


def draw_unequal_normal(rng, effect, size):
    return effect, rng.normal(effect, rng.lognormal(0, 1), size)


def draw_ratings(rng, effect, size):
    probability = np.clip(0.8 + 0.15 * effect, 0.02, 0.98)
    return 1 + 4 * probability, 1 + rng.binomial(
        4, rng.beta(1.5 * probability, 1.5 * (1 - probability), size)
    )


def draw_exponential(rng, effect, size):
    return effect, effect + rng.exponential(1, size) - 1


def draw_lognormal(rng, effect, size):
    return np.exp(effect), rng.lognormal(effect - 0.5, 1, size)


SAMPLERS = {
    "Normal, with one variance": draw_normal,
    "Normal, with lognormal variances": draw_unequal_normal,
    "Ratings from 1 to 5": draw_ratings,
    "Exponential": draw_exponential,
    "Lognormal": draw_lognormal,
}
"""Functions that return a row's true mean and its observations."""


class Score(NamedTuple):
    coverage: float
    expected_correct_count: float
    correct_count: float


def score_fit(fit, theta):
    top_count = round(TOP_SHARE * ROW_COUNT)
    probabilities = fit.prob_top(TOP_SHARE)
    selected = np.argsort(-probabilities)[:top_count]
    correct_count = np.isin(selected, np.argsort(-theta)[:top_count]).sum()
    return Score(
        np.mean((fit.low <= theta) & (theta <= fit.high)), probabilities[selected].sum(), correct_count
    )


def score_data_set(draw_sample, rng):
    """Return the scores without and with `sample_size`."""
    sizes = np.exp(rng.uniform(*np.log(SAMPLE_SIZE_RANGE), ROW_COUNT)).round().astype(int)
    rows = [draw_sample(rng, rng.normal(0, 0.5), size) for size in sizes]
    theta = np.array([true_mean for true_mean, _ in rows])
    means = [sample.mean() for _, sample in rows]
    sigma = np.array([sample.std(ddof=1) for _, sample in rows]) / np.sqrt(sizes)
    plain_fit = riskmc.fit(means, np.where(sigma > 0, sigma, MIN_STANDARD_ERROR))
    return score_fit(plain_fit, theta), score_fit(riskmc.fit(means, sigma, sample_size=sizes), theta)


def main():
    rng = np.random.default_rng(1)
    for title, draw_sample in SAMPLERS.items():
        scores = np.mean([score_data_set(draw_sample, rng) for _ in range(DATA_SET_COUNT)], axis=0)
        cells = [f"{coverage:.1%}; {expected:.1f}, {correct:.1f}" for coverage, expected, correct in scores]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
