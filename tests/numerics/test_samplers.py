"""Goodness-of-fit tests of the normal, Poisson and prior samplers."""

import math

import numpy as np
import pytest
from scipy import stats

from riskmc.api.loading import load_study
from riskmc.kernels.sampling import draw_batch
from riskmc.numerics import stream
from riskmc.numerics.count_tables import build_count_tables, look_up_count
from riskmc.numerics.stream import MIN_LONG_K
from support.helpers import MAX_STANDARD_ERRORS, make_fixed_theta


def draw_x_and_theta(theta, replicate_count, **config):
    problem = load_study({"theta": theta, "estimator": "ordinary", "loss": "squared", **config}).problems[0]
    batch = draw_batch(problem, 0, 7, replicate_count)
    return batch.x, batch.theta


def assert_fits(observations, distribution):
    """Run a χ² test on bins whose probabilities halve toward each tail, down to 20 expected observations."""
    tail_probabilities = 0.5 ** np.arange(4, math.log2(observations.size / 20))
    probabilities = np.concatenate([tail_probabilities, np.linspace(0.1, 0.9, 41), 1 - tail_probabilities])
    edges = np.unique(distribution.ppf(probabilities))
    expected = observations.size * np.diff([0, *distribution.cdf(edges), 1])
    observed = np.bincount(np.searchsorted(edges, observations.ravel()), minlength=expected.size)
    if expected[-1] < 5:  # Merge the last two bins.
        expected = np.append(expected[:-2], expected[-2:].sum())
        observed = np.append(observed[:-2], observed[-2:].sum())
    assert stats.chisquare(observed, expected).pvalue > 1e-5


def test_normals_fit_to_five_sigma_and_are_independent():
    x, _ = draw_x_and_theta(make_fixed_theta(np.zeros(10)), 2_000_000)
    assert_fits(x, stats.norm)
    assert_fits((x * x).sum(1), stats.chi2(10))
    neighbours = np.column_stack([x[:-1, :5], x[:-1, :5] ** 2, x[1:, :2]])
    standard_errors = np.ones((12, 12)) / math.sqrt(len(x))
    standard_errors[range(5), range(5, 10)] *= math.sqrt(3)  # A variate and its square are not independent.
    assert (np.triu(abs(np.corrcoef(neighbours.T)), 1) < MAX_STANDARD_ERRORS * standard_errors).all()


@pytest.mark.parametrize("k", [MIN_LONG_K, MIN_LONG_K + 515])
def test_long_vectors_get_the_same_normals_as_short_ones(k, monkeypatch):
    means = np.linspace(-1, 1, k)[None]
    sds = np.linspace(0.5, 2, k)[None]
    random_stream = stream.RandomStream(seed=7, first_replicate=2**32 - 1, replicate_count=3, k=k)
    x = random_stream.draw_normal(means, sds)
    monkeypatch.setattr(stream, "MIN_LONG_K", k + 1)
    assert np.array_equal(x, random_stream.draw_normal(means, sds))


@pytest.mark.parametrize("mean", [1e-3, 0.7, 9.99, 10, 83.5, 1e5, 1e9])
@pytest.mark.parametrize("uses_table", [True, False])
def test_poisson_counts_fit_their_distribution(mean, uses_table):
    theta = make_fixed_theta([mean] * 4) if uses_table else {"shape": "uniform", "low": mean, "high": mean}
    assert_fits(draw_x_and_theta(theta, 500_000, model="poisson", k=4)[0], stats.poisson(mean))


def test_poisson_counts_fit_at_the_min_and_max_mean():
    z, _ = draw_x_and_theta(make_fixed_theta([0, 1e12]), 4_000_000, model="poisson")
    assert not z[:, 0].any()
    assert_fits((z[:, 1] - 1e12) / 1e6, stats.norm)  # The Poisson and normal CDFs differ by under 1e-6.


def test_count_tables_invert_the_cdf():
    means = np.array([0, 1e-9, 3, 40, 90, 5000.5])
    offsets, cdf, guide = build_count_tables([means])
    for mean, offset in zip(means, offsets, strict=False):
        for u in (2.0**-53, 1e-9, 0.3, 0.9, 1 - 1e-12):
            count = look_up_count(cdf, guide, offset, *cdf[offset : offset + 2], u)
            assert stats.poisson.cdf(count - 1, mean) < u <= stats.poisson.cdf(count, mean)


@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        ({"shape": "normal", "mean": 1, "sd": 2}, stats.norm(1, 2)),
        ({"shape": "laplace", "mean": -1, "scale": 3}, stats.laplace(-1, 3)),
        ({"shape": "student_t", "df": 2.5, "scale": 2}, stats.t(2.5, 0, 2)),
        ({"shape": "uniform", "low": -1, "high": 4}, stats.uniform(-1, 5)),
        ({"shape": "gamma", "alpha": 0.3, "scale": 2}, stats.gamma(0.3, 0, 2)),
        ({"shape": "gamma", "alpha": 40}, stats.gamma(40)),
    ],
)
def test_prior_draws_fit_their_distribution(prior, distribution):
    x, theta = draw_x_and_theta(prior, 400_000, k=3, sigma=2)
    assert_fits(theta, distribution)
    assert_fits(x - theta, stats.norm(0, 2))


def test_mixture_prior_has_its_atom_and_its_slab():
    _, theta = draw_x_and_theta(
        {"shape": "mixture", "weights": [0.7, 0.3], "means": [0, 5], "sds": [0, 2]}, 200_000, k=3
    )
    assert abs((theta == 0).mean() - 0.7) < MAX_STANDARD_ERRORS * math.sqrt(0.21 / theta.size)
    assert_fits(theta[theta != 0], stats.norm(5, 2))
