"""The risk of the default estimator against `eb_adm`, and the calibration of its posterior.

Each check compares a mean over independent data sets with its bound, within MAX_STANDARD_ERRORS.
"""

import numpy as np
import pytest
from scipy import stats

import riskmc
from riskmc.priors import ranks
from support.helpers import MAX_STANDARD_ERRORS
from support.prior_samples import draw_computed_sigma_sample, draw_linked_sample, draw_named_sample

PRIOR_NAMES = ("normal", "two_point", "student", "sparse", "variance")
COMPUTED_SIGMA_KINDS = ("rate", "percentage", "log_ratio")
COUNT_MODEL_NAMES = ("poisson", "binomial")
MIN_COVERAGE = 0.93
REPLICATE_COUNTS = {10: 600, 30: 300, 100: 100, 200: 100, 1000: 40}
"""The number of data sets of a slow test, by k."""


def mark_slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def draw_samples(kind, k, replicate_count):
    rng = np.random.default_rng(1)
    for _ in range(replicate_count):
        if kind in PRIOR_NAMES:
            yield draw_named_sample(rng, kind, k)
        elif kind in COUNT_MODEL_NAMES:
            yield draw_linked_sample(rng, kind, rng.normal(0, 0.3, k))
        else:
            yield draw_computed_sigma_sample(rng, kind, k)


def assert_mean_is_not_positive(values):
    assert np.mean(values) <= MAX_STANDARD_ERRORS * stats.sem(values)


def find_covered_rows(fit, theta):
    return (fit.low <= theta) & (theta <= fit.high)


@pytest.mark.parametrize(
    ("kind", "k", "replicate_count", "max_ratio"),
    [
        ("normal", 30, 40, 1.03),
        ("sparse", 200, 12, 0.25),
        ("variance", 200, 12, 0.25),
        *(mark_slow("normal", k, REPLICATE_COUNTS[k], 1.03) for k in (30, 200, 1000)),
        *(mark_slow(kind, 200, REPLICATE_COUNTS[200], 0.25) for kind in ("sparse", "variance")),
        *(
            mark_slow(kind, k, REPLICATE_COUNTS[k], 1.05)
            for kind in COMPUTED_SIGMA_KINDS
            for k in (30, 200, 1000)
        ),
    ],
)
def test_risk_is_at_most_a_multiple_of_that_of_eb_adm(kind, k, replicate_count, max_ratio):
    assert_mean_is_not_positive(
        [
            sample.compute_loss(riskmc.shrink(**sample.data))
            - max_ratio * sample.compute_loss(riskmc.shrink(**sample.data, estimator="eb_adm"))
            for sample in draw_samples(kind, k, replicate_count)
        ]
    )


@pytest.mark.parametrize(
    ("kind", "k", "replicate_count"),
    [
        *((kind, 100, 12) for kind in ("normal", "rate", "binomial")),
        *(
            mark_slow(kind, k, REPLICATE_COUNTS[k])
            for kind in (*PRIOR_NAMES, *COMPUTED_SIGMA_KINDS, *COUNT_MODEL_NAMES)
            for k in (10, 30, 100, 1000)
        ),
    ],
)
def test_default_intervals_cover_on_average(kind, k, replicate_count):
    assert_mean_is_not_positive(
        [
            MIN_COVERAGE - find_covered_rows(riskmc.fit(**sample.data), sample.theta).mean()
            for sample in draw_samples(kind, k, replicate_count)
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["normal", "sparse"])
@pytest.mark.parametrize("name", ["ash", "npmle", "horseshoe", "eb_ml", "efron_morris_plus"])
def test_intervals_of_other_estimators_cover_on_average(name, kind):
    assert_mean_is_not_positive(
        [
            MIN_COVERAGE - find_covered_rows(riskmc.fit(**sample.data, estimator=name), sample.theta).mean()
            for sample in draw_samples(kind, 30, 100)
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["normal", "student", "sparse"])
def test_intervals_cover_extreme_rows_and_are_narrow_for_sparse_means(kind):
    shortfalls = []
    for sample in draw_samples(kind, 1000, REPLICATE_COUNTS[1000]):
        x, sigma = sample.data.values()
        fit = riskmc.fit(x, sigma)
        shortfalls.append(np.sum(0.88 - find_covered_rows(fit, sample.theta)[abs(x) > 3 * sigma]))
        if kind == "sparse":
            assert (fit.high - fit.low).mean() < 1.96 * sigma.mean()
    assert_mean_is_not_positive(shortfalls)


@pytest.mark.parametrize(
    ("name", "null_fraction", "replicate_count"),
    [
        ("auto", 0.8, 12),
        *(mark_slow(name, fraction, 100) for name in ("auto", "ash") for fraction in (0, 0.5, 0.9, 1)),
    ],
)
def test_false_sign_rate_is_below_the_threshold(name, null_fraction, replicate_count):
    rng = np.random.default_rng(2)
    excesses = []
    discovery_count = 0
    for _ in range(replicate_count):
        theta = np.where(rng.random(300) < null_fraction, 0, rng.normal(0, 3, 300))
        fit = riskmc.fit(rng.normal(theta), 1, name, level=None)
        is_discovery = fit.lfsr < 0.05
        is_false = np.sign(fit.estimate) != np.sign(theta)
        excesses.append(np.sum(is_false[is_discovery] - 0.05))
        discovery_count += is_discovery.sum()
    assert_mean_is_not_positive(excesses)
    # A third of the signals have |z| > 3.
    assert discovery_count >= 0.2 * (1 - null_fraction) * 300 * replicate_count


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["normal", "student", "binomial"])
def test_top_and_threshold_probabilities_are_calibrated(monkeypatch, kind):
    monkeypatch.setattr(ranks, "MAX_DRAW_COUNT", 500)
    edges = [0.05, 0.3, 0.7, 0.95]
    errors = []
    for sample in draw_samples(kind, 200, 60):
        fit = riskmc.fit(**sample.data, level=None)
        events = [stats.rankdata(-sample.theta) <= 20, sample.theta > 0.3]
        errors.append(
            [
                np.bincount(np.digitize(probabilities, edges), event - probabilities, len(edges) + 1)[1:-1]
                for event, probabilities in zip(events, [fit.prob_top(0.1), fit.prob_above(0.3)], strict=True)
            ]
        )
    assert (abs(np.mean(errors, axis=0)) < MAX_STANDARD_ERRORS * stats.sem(errors)).all()
