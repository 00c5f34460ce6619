"""Expected ranks and the probabilities of a top or bottom share, against exact values and brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from riskmc.priors import ranks
from riskmc.priors.ranks import compute_expected_ranks, compute_extreme_probabilities
from support.helpers import MAX_STANDARD_ERRORS
from support.prior_samples import make_posterior

X = np.array([0.5, -0.4, 1.5])
SIGMA = np.array([0.2, 1.0, 2.0])
PROBABILITY_TOLERANCE = MAX_STANDARD_ERRORS * 0.5 / np.sqrt(ranks.MAX_DRAW_COUNT)
"""The tolerance of a frequency. Half of the range of a variable bounds its standard deviation."""


def make_normal_posteriors(x, sigma):
    """Return the posterior under a N(0, 1) prior, and the same as a scipy distribution."""
    precisions = 1 + sigma**-2
    return make_posterior("normal", [(1, 0, 1)], x, sigma), stats.norm(
        x / sigma**2 / precisions, precisions**-0.5
    )


def compute_maximum_probabilities(means, sds):
    grid = np.linspace(-8, 8, 4001)[:, None]
    log_cdfs = stats.norm.logcdf(grid, means, sds)
    densities = stats.norm.pdf(grid, means, sds) * np.exp(log_cdfs.sum(axis=1, keepdims=True) - log_cdfs)
    return np.trapezoid(densities, grid, axis=0)


@pytest.mark.parametrize("k", [2, 3])
def test_expected_ranks_match_the_pairwise_probabilities(k):
    posterior, reference = make_normal_posteriors(X[:k], SIGMA[:k])
    differences = reference.mean() - reference.mean()[:, None]
    expected = 0.5 + stats.norm.cdf(differences / np.hypot(reference.std(), reference.std()[:, None])).sum(
        axis=1
    )
    assert_allclose(compute_expected_ranks(posterior), expected, atol=(k - 1) * PROBABILITY_TOLERANCE)


@pytest.mark.parametrize("is_top", [True, False])
@pytest.mark.parametrize("k", [2, 3])
def test_extreme_probabilities_match_quadrature(k, is_top):
    posterior, reference = make_normal_posteriors(X[:k], SIGMA[:k])
    expected = compute_maximum_probabilities((1 if is_top else -1) * reference.mean(), reference.std())
    assert_allclose(
        compute_extreme_probabilities(posterior, 1, is_top=is_top), expected, atol=PROBABILITY_TOLERANCE
    )
    complements = compute_extreme_probabilities(posterior, k - 1, is_top=not is_top)
    assert_allclose(complements, 1 - expected, atol=PROBABILITY_TOLERANCE)


def test_ranks_of_counts_match_brute_force_in_several_chunks(monkeypatch):
    monkeypatch.setattr(ranks, "CHUNK_VALUE_COUNT", 300_000)
    rng = np.random.default_rng(1)
    trials = rng.integers(1, 60, 20)
    x = rng.binomial(trials, rng.uniform(size=20))
    posterior = make_posterior("binomial", [(1, 0, np.sqrt(2))], x, trials)
    drawn_ranks = stats.rankdata(-rng.beta(1 + x, 1 + trials - x, (ranks.MAX_DRAW_COUNT, 20)), axis=1)
    tolerance = np.sqrt(2) * PROBABILITY_TOLERANCE
    rank_errors = compute_expected_ranks(posterior) - drawn_ranks.mean(axis=0)
    assert (abs(rank_errors) < 2 * drawn_ranks.std(axis=0) * tolerance).all()
    top_probabilities = compute_extreme_probabilities(posterior, 4, is_top=True)
    assert_allclose(top_probabilities, (drawn_ranks <= 4).mean(axis=0), atol=tolerance)


def test_point_mass_ties_are_broken_at_random():
    x = np.array([0.3, 2.0])
    posterior = make_posterior("normal", [(1, 0, 1)], x, 1, null_weight=0.8)
    null_odds = 4 * stats.norm.pdf(x) / stats.norm.pdf(x, 0, np.sqrt(2))
    first_null, second_null = null_odds / (1 + null_odds)
    first_positive, second_positive = stats.norm.cdf(x / np.sqrt(2))
    expected = (
        first_null * second_null / 2
        + (1 - first_null) * second_null * first_positive
        + first_null * (1 - second_null) * (1 - second_positive)
        + (1 - first_null) * (1 - second_null) * stats.norm.cdf((x[0] - x[1]) / 2)
    )
    probabilities = compute_extreme_probabilities(posterior, 1, is_top=True)
    assert_allclose(probabilities, [expected, 1 - expected], atol=PROBABILITY_TOLERANCE)
    assert_allclose(
        compute_expected_ranks(posterior), [2 - expected, 1 + expected], atol=PROBABILITY_TOLERANCE
    )


@pytest.mark.parametrize("location", [0, 5, 1e9])
def test_prior_without_variance_gives_every_unit_the_same_rank(location):
    posterior = make_posterior("normal", [(1, location, 0)], location + np.arange(4.0), 1)
    assert_allclose(compute_expected_ranks(posterior), 2.5)
    assert_allclose(
        compute_extreme_probabilities(posterior, 1, is_top=True), 0.25, atol=PROBABILITY_TOLERANCE
    )


def test_ranks_do_not_depend_on_the_order_and_are_equal_for_equal_units():
    x = np.array([0.5, -1, 0.5, 2, 0.1])
    order = np.array([3, 2, 4, 0, 1])
    posterior, _ = make_normal_posteriors(x, np.ones(5))
    permuted_posterior, _ = make_normal_posteriors(x[order], np.ones(5))
    expected_ranks = compute_expected_ranks(posterior)
    probabilities = compute_extreme_probabilities(posterior, 2, is_top=True)
    assert_array_equal(compute_expected_ranks(permuted_posterior), expected_ranks[order])
    assert_array_equal(
        compute_extreme_probabilities(permuted_posterior, 2, is_top=True), probabilities[order]
    )
    assert expected_ranks[0] == expected_ranks[2]
    assert probabilities[0] == probabilities[2]
    assert expected_ranks.sum() == pytest.approx(15)
