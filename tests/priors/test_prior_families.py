"""The conjugate formulas of each family, against scipy.stats and quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from riskmc.priors.families import FAMILIES, NORMAL
from support.naive_posteriors import QuadraturePosterior, make_component
from support.prior_samples import MODEL_NAMES

LOCATIONS = np.array([-1.5, 0.2, 1.0])
SPREADS = np.array([0.8, 0.1, 0.4])
OBSERVATIONS = [
    ("normal", -2.5, 0.7),
    ("normal", 4.0, 3.0),
    ("poisson", 0.0, 2.5),
    ("poisson", 31.0, 12.0),
    ("binomial", 0.0, 6.0),
    ("binomial", 17.0, 40.0),
    ("binomial", 9.0, 9.0),
]
DISTRIBUTIONS = [
    ("normal", stats.norm(2, 3)),
    ("poisson", stats.gamma(7, scale=0.01)),
    ("poisson", stats.gamma(0.05, scale=30)),
    ("binomial", stats.beta(30, 70)),
    ("binomial", stats.beta(0.05, 400)),
]


def list_reference_posteriors(model, x, scale, shift=0):
    return [
        QuadraturePosterior(model, [(1, location + shift, spread)], x, scale)
        for location, spread in zip(LOCATIONS, SPREADS, strict=True)
    ]


@pytest.mark.parametrize(("model", "x", "scale"), OBSERVATIONS)
def test_log_marginals_match_quadrature_up_to_a_constant(model, x, scale):
    expected = np.log([posterior.marginal for posterior in list_reference_posteriors(model, x, scale)])
    log_marginals = FAMILIES[model].compute_log_marginals(x, scale, LOCATIONS, SPREADS)
    assert_allclose(np.diff(log_marginals), np.diff(expected), atol=1e-8)


@pytest.mark.parametrize(("model", "x", "scale"), OBSERVATIONS)
def test_moments_match_quadrature(model, x, scale):
    posteriors = list_reference_posteriors(model, x, scale)
    moments = FAMILIES[model].compute_moments(x, scale, LOCATIONS, SPREADS)
    assert_allclose(moments.means, [posterior.mean for posterior in posteriors], rtol=1e-8)
    assert_allclose(moments.variances, [posterior.variance for posterior in posteriors], rtol=1e-8)


@pytest.mark.parametrize(("model", "x", "scale"), OBSERVATIONS)
def test_sensitivities_are_the_derivatives_of_the_means(model, x, scale):
    step = 1e-4
    upper_means = np.array([posterior.mean for posterior in list_reference_posteriors(model, x, scale, step)])
    lower_means = np.array(
        [posterior.mean for posterior in list_reference_posteriors(model, x, scale, -step)]
    )
    moments = FAMILIES[model].compute_moments(x, scale, LOCATIONS, SPREADS)
    assert_allclose(moments.sensitivities, (upper_means - lower_means) / (2 * step), rtol=1e-5)


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_uninformative_scale_gives_the_moments_of_the_prior(model):
    family = FAMILIES[model]
    moments = family.compute_moments(0.0, family.uninformative_scale, LOCATIONS, SPREADS)
    expected = make_component(model, LOCATIONS, SPREADS)
    assert_allclose(moments.means, expected.mean(), rtol=1e-12)
    assert_allclose(moments.variances, expected.var(), rtol=1e-12)


@pytest.mark.parametrize(("model", "distribution"), DISTRIBUTIONS)
def test_tails_have_small_relative_error(model, distribution):
    probabilities = np.array([1e-12, 1e-3, 0.3])
    moments = (distribution.mean(), distribution.var())
    family = FAMILIES[model]
    assert_allclose(family.compute_cdf(*moments, distribution.ppf(probabilities)), probabilities, rtol=1e-7)
    assert_allclose(family.compute_sf(*moments, distribution.isf(probabilities)), probabilities, rtol=1e-7)


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_tails_are_zero_or_one_outside_the_support(model):
    theta = np.array([-np.inf, -50, 50, np.inf])
    assert_allclose(FAMILIES[model].compute_cdf(0.3, 0.01, theta), [0, 0, 1, 1], atol=1e-200)
    assert_allclose(FAMILIES[model].compute_sf(0.3, 0.01, theta), [1, 1, 0, 0], atol=1e-200)


def test_point_mass_has_a_right_continuous_cdf():
    theta = np.array([1.0, 2.0, 3.0])
    with np.errstate(all="ignore"):
        assert_array_equal(NORMAL.compute_cdf(2.0, 0.0, theta), [0, 1, 1])
        assert_array_equal(NORMAL.compute_sf(2.0, 0.0, theta), [1, 0, 0])


@pytest.mark.parametrize(("model", "distribution"), DISTRIBUTIONS)
def test_draws_follow_the_distribution_with_the_given_moments(model, distribution):
    means = np.full(20_000, distribution.mean())
    variances = np.full(20_000, distribution.var())
    draws = FAMILIES[model].draw(means, variances, np.random.default_rng(1))
    assert stats.kstest(draws, distribution.cdf).pvalue > 1e-5


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_link_maps_a_component_mean_to_its_location(model):
    means = make_component(model, LOCATIONS, SPREADS).mean()
    assert_allclose(FAMILIES[model].apply_link(means), LOCATIONS)
    assert_allclose(FAMILIES[model].invert_link(LOCATIONS), means)
