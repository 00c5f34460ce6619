"""The posterior under a stated prior, against quadrature, scipy.stats and brute-force draws."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import riskmc
from riskmc.priors.families import FAMILIES
from riskmc.priors.inference import FixedPriorSet, compute_intervals, compute_running_means
from riskmc.priors.posterior import Posterior
from riskmc.priors.prior import Components, merge_duplicate_components
from riskmc.priors.size import SizeTrend
from support.helpers import MAX_STANDARD_ERRORS
from support.naive_posteriors import QuadraturePosterior, make_component
from support.prior_samples import MODEL_NAMES, make_posterior

MIXTURE = [(0.6, -1.5, 0.2), (0.3, 1.0, 0.3), (0.1, 0.0, 0.9)]
OBSERVATIONS = {
    "normal": ([-3.0, -0.1, 6.0], [0.5, 1.0, 2.0]),
    "poisson": ([0.0, 2.0, 90.0], [3.0, 2.0, 20.0]),
    "binomial": ([0.0, 4.0, 30.0], [3.0, 10.0, 30.0]),
}
NULL_WEIGHT = 0.7
SLAB_X = np.array([-5.0, -1.0, 0.0, 0.5, 2.5, 6.0])


def make_mixture_posteriors(model):
    x, scale = OBSERVATIONS[model]
    references = [QuadraturePosterior(model, MIXTURE, *unit) for unit in zip(x, scale, strict=True)]
    return make_posterior(model, MIXTURE, x, scale), references


def make_spike_and_slab_posteriors():
    """Return the posterior for a N(0, 4) slab, with the expected null probabilities and slab posteriors."""
    null_densities = NULL_WEIGHT * stats.norm.pdf(SLAB_X)
    slab_densities = (1 - NULL_WEIGHT) * stats.norm.pdf(SLAB_X, 0, np.sqrt(5))
    posterior = make_posterior("normal", [(1, 0, 2)], SLAB_X, 1, null_weight=NULL_WEIGHT)
    return posterior, null_densities / (null_densities + slab_densities), stats.norm(0.8 * SLAB_X, 0.8**0.5)


def make_prior_set(prior, interval_correction=None):
    return FixedPriorSet(
        estimation=prior, uncertainty=prior, interval_correction=interval_correction, sign=None
    )


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_mean_sd_and_tails_match_quadrature(model):
    posterior, references = make_mixture_posteriors(model)
    assert_allclose(posterior.mean, [reference.mean for reference in references], rtol=1e-8)
    assert_allclose(posterior.sd**2, [reference.variance for reference in references], rtol=1e-8)
    expected_cdf = np.array([reference.compute_cdf(0.6) for reference in references])
    assert_allclose(posterior.compute_cdf(0.6), expected_cdf, atol=1e-8)
    assert_allclose(posterior.compute_sf(0.6), 1 - expected_cdf, atol=1e-8)


@pytest.mark.parametrize("probability", [1e-6, 0.5, 0.975])
@pytest.mark.parametrize("model", MODEL_NAMES)
def test_quantiles_match_quadrature(model, probability):
    posterior, references = make_mixture_posteriors(model)
    for reference, quantile in zip(references, posterior.compute_quantile(probability), strict=True):
        assert reference.compute_cdf(quantile) == pytest.approx(probability, rel=1e-5)


@pytest.mark.parametrize("probability", [0.001, 0.025, 0.5, 0.975, 1 - 1e-6])
@pytest.mark.parametrize("spread", [1e-3, 1, 4])
def test_quantiles_of_skewed_gamma_posteriors_match_scipy(spread, probability):
    x = np.array([0, 0, 1, 1e6])
    exposure = np.array([1e-3, 1e5, 10, 1e6])
    posterior = make_posterior("poisson", [(1, 0, spread)], x, exposure)
    expected = stats.gamma.ppf(probability, spread**-2 + x, scale=1 / (spread**-2 + exposure))
    assert_allclose(posterior.compute_quantile(probability), expected, rtol=1e-6)


@pytest.mark.parametrize("probability", [0.001, 0.025, 0.5, 0.975, 1 - 1e-6])
@pytest.mark.parametrize(("location", "spread"), [(0, 4), (-9, 4), (5, 1), (-3, 1e-3)])
def test_quantiles_of_skewed_beta_posteriors_match_scipy(location, spread, probability):
    x = np.array([0, 0, 1, 1e4])
    trials = np.array([1, 1e6, 50, 1e4])
    alpha, beta = make_component("binomial", location, spread).args
    expected = stats.beta.ppf(probability, alpha + x, beta + trials - x)
    quantiles = make_posterior("binomial", [(1, location, spread)], x, trials).compute_quantile(probability)
    assert_allclose(quantiles, expected, rtol=1e-6)
    assert_allclose(1 - quantiles, 1 - expected, rtol=1e-5, atol=1e-14)


def test_quantiles_of_separated_modes_lie_in_the_correct_mode():
    posterior = make_posterior("normal", [(0.3, -1e3, 0.01), (0.7, 1e3, 0.01)], [np.nan], 1)
    assert posterior.compute_quantile(0.29) == pytest.approx(stats.norm.ppf(29 / 30, -1e3, 0.01), abs=1e-8)
    assert posterior.compute_quantile(0.31) == pytest.approx(stats.norm.ppf(1 / 70, 1e3, 0.01), abs=1e-8)


def test_point_mass_enters_the_moments_and_the_sign_rate():
    posterior, null_probabilities, slab = make_spike_and_slab_posteriors()
    slab_probabilities = 1 - null_probabilities
    mean = slab_probabilities * slab.mean()
    assert_allclose(posterior.null_probability, null_probabilities)
    assert_allclose(posterior.mean, mean)
    assert_allclose(posterior.sd**2, slab_probabilities * (slab.var() + slab.mean() ** 2) - mean**2)
    expected_lfsr = null_probabilities + slab_probabilities * np.minimum(slab.cdf(0), slab.sf(0))
    assert_allclose(posterior.lfsr, expected_lfsr)


@pytest.mark.parametrize("probability", [0.025, 0.2, 0.5, 0.9])
def test_quantile_is_exactly_zero_within_the_point_mass(probability):
    posterior, null_probabilities, slab = make_spike_and_slab_posteriors()
    negative_quantiles = slab.ppf(np.minimum(probability / (1 - null_probabilities), 1))
    positive_quantiles = slab.isf(np.minimum((1 - probability) / (1 - null_probabilities), 1))
    expected = np.minimum(negative_quantiles, 0) + np.maximum(positive_quantiles, 0)
    assert (expected == 0).any()
    assert_allclose(posterior.compute_quantile(probability), expected, rtol=1e-7)


def test_draws_are_exactly_zero_with_the_null_probability():
    posterior, null_probabilities, _ = make_spike_and_slab_posteriors()
    null_counts = (posterior.draw(20_000, np.random.default_rng(1)) == 0).sum(axis=0)
    for count, probability in zip(null_counts, null_probabilities, strict=True):
        assert stats.binomtest(count, 20_000, probability).pvalue > 1e-5


def test_sign_rate_is_accurate_in_both_tails():
    x = np.array([-30.0, -1.0, 0.0, 30.0])
    assert_allclose(make_posterior("normal", [(1, 0, 1)], x, 1).lfsr, stats.norm.sf(abs(x) / np.sqrt(2)))


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_draws_follow_the_posterior_and_are_independent(model):
    posterior, references = make_mixture_posteriors(model)
    draws = posterior.draw(10_000, np.random.default_rng(1))
    for unit_draws, reference in zip(draws.T, references, strict=True):
        for probability in (0.1, 0.6):
            error = reference.compute_cdf(np.quantile(unit_draws, probability)) - probability
            assert abs(error) < MAX_STANDARD_ERRORS * np.sqrt(probability * (1 - probability) / 10_000)
    assert abs(np.triu(np.corrcoef(draws.T), 1)).max() < MAX_STANDARD_ERRORS / 100


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_unit_without_an_observation_gets_its_prior(model):
    weights, locations, spreads = np.transpose(MIXTURE)
    components = make_component(model, locations, spreads)
    posterior = make_posterior(model, MIXTURE, [np.nan, np.nan], [np.nan, 5])
    assert_allclose(posterior.mean, weights @ components.mean())
    assert_allclose(posterior.compute_cdf(0.4), weights @ components.cdf(0.4))


def test_trend_shifts_and_stretches_the_prior_without_extrapolation():
    trend = SizeTrend(limits=(-1, 1), knots=np.array([-1.0, 0.0, 1.0]), scale_exponent=0.5)
    sizes = np.array([-2, -0.5, 0.25, 3])
    x = np.array([1.0, 2.0, 3.0, 4.0])
    trend_fields = {"trend": trend, "coefficients": np.array([2.0, 1, -3]), "covariance": np.zeros((3, 3))}
    posterior = make_posterior("normal", [(1, 0.4, 0.7)], x, np.exp(sizes), **trend_fields)
    multipliers = np.exp(0.5 * np.clip(sizes, -1, 1))
    prior_means = np.interp(sizes, [-1, 0, 1], [3, 4, 1]) + 0.4 * multipliers
    precisions = [np.exp(-2 * sizes), (0.7 * multipliers) ** -2]
    assert_allclose(posterior.mean, np.average([x, prior_means], axis=0, weights=precisions))


def test_uncertain_centre_widens_the_posterior_and_keeps_its_mean():
    # The shrinkage is ½, so the variance is ½ + ½²·0.4 (Morris 1983).
    posterior = make_posterior("normal", [(1, 0, 1)], [3], 1, covariance=np.array([[0.4]]), variance_factor=2)
    assert_allclose(posterior.mean, 1.5)
    assert_allclose(posterior.sd**2, 2 * 0.6)


def test_repeated_counts_and_several_blocks_keep_each_unit_with_its_posterior():
    rng = np.random.default_rng(1)
    exposure = rng.choice([0.5, 1, 7], 70_000)
    x = rng.poisson(exposure).astype(float)
    posterior = make_posterior("poisson", [(1, 0, 0.5)], x, exposure)
    thresholds = rng.uniform(0, 2, x.size)
    assert_allclose(posterior.mean, (4 + x) / (4 + exposure))
    assert_allclose(posterior.compute_cdf(thresholds), special.gammainc(4 + x, thresholds * (4 + exposure)))


def test_intervals_are_equal_tailed_and_include_the_correction_and_the_estimates():
    posterior = make_posterior("normal", [(1, 0, 1)], [0, 0], 1)
    shifted_prior = replace(posterior.prior, coefficients=np.ones(1))
    half_width = stats.norm.ppf(0.95) / np.sqrt(2)
    estimates = np.array([0, -9])
    bounds = compute_intervals(make_prior_set(posterior.prior), posterior.units, estimates, 0.9)
    assert_allclose(bounds, [[-half_width, -9], [half_width, half_width]])
    _, high = compute_intervals(
        make_prior_set(posterior.prior, shifted_prior), posterior.units, estimates, 0.9
    )
    assert_allclose(high, 0.5 + half_width)


def test_intervals_of_extreme_counts_reach_the_limits_of_the_support():
    posterior = make_posterior("binomial", [(1, 0, np.sqrt(2))], [0, 3, 8], 8)
    low, high = compute_intervals(make_prior_set(posterior.prior), posterior.units, posterior.mean, 0.9)
    assert_allclose(low, [0, *stats.beta.ppf(0.05, [4, 9], [6, 1])])
    assert_allclose(high, [*stats.beta.ppf(0.95, [1, 4], [9, 6]), 1])


def test_running_means_average_all_rates_that_are_at_most_as_large():
    rates = np.random.default_rng(1).integers(0, 12, 50) / 20
    assert_allclose(compute_running_means(rates), [rates[rates <= rate].mean() for rate in rates])


def test_summaries_do_not_modify_the_prior_or_the_units():
    posterior = make_posterior("normal", MIXTURE, [1, np.nan], 1, noise_error=0.1, covariance=np.ones((1, 1)))
    first_sd = posterior.sd
    posterior.compute_quantile(0.1)
    assert_array_equal(Posterior(posterior.prior, posterior.units).sd, first_sd)


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_cdf_derivatives_match_finite_differences(model):
    family = FAMILIES[model]
    means = np.array([0.02, 0.3, 0.9])
    variances = np.array([1e-3, 1e-2, 1e-3])
    locations = family.apply_link(np.array([0.01, 0.4, 0.88]))
    step = 1e-5
    below, at, above = (
        family.compute_cdf(means, variances, family.invert_link(locations + shift))
        for shift in (-step, 0, step)
    )
    expansion = family.expand_cdf(means, variances, family.invert_link(locations))
    assert_allclose(expansion.values, at, rtol=1e-12)
    assert_allclose(expansion.densities, (above - below) / (2 * step), rtol=1e-6)
    assert_allclose(expansion.slopes, (above - 2 * at + below) / step**2, rtol=1e-3)


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_quantiles_invert_the_cdf_of_random_mixtures(model):
    rng = np.random.default_rng(3)
    for _ in range(20):
        mixture = zip(
            rng.dirichlet(np.full(6, 0.5)),
            rng.normal(0, 1.5, 6),
            10 ** rng.uniform(-2.5, 0.2, 6),
            strict=True,
        )
        sizes = rng.integers(1, 40, 200)
        posterior = make_posterior(
            model, [*mixture], rng.integers(0, sizes + 1).astype(float), sizes.astype(float)
        )
        for probability in (0.025, 0.5, 0.9):
            assert_allclose(
                posterior.compute_cdf(posterior.compute_quantile(probability)), probability, atol=1e-8
            )


def test_merging_duplicate_components_adds_their_weights():
    mixture = Components(np.array([0.1, 0.2, 0.3, 0.4]), np.array([0.0, 1, 0, 0]), np.array([1.0, 1, 1, 2]))
    assert_allclose(merge_duplicate_components(mixture), [[0.4, 0.2, 0.4], [0, 1, 0], [1, 1, 2]])


def test_more_successes_without_a_failure_rank_higher():
    """The binomial likelihood ratio is monotone, so this holds under any prior that the units share."""
    fit = riskmc.fit([20, 5, 1, 0, 0, 1], trials=[20, 5, 1, 4, 3, 6])
    assert (np.diff(fit.prob_top(0.1)[:3]) < 0).all()
    assert (np.diff(fit.rank[:3]) > 0).all()


@pytest.mark.parametrize("copy_count", [1, 4], ids=["beta_eb", "location_scale"])
def test_more_trials_rank_higher_if_every_trial_succeeds(copy_count):
    trials = np.tile([1, 5, 10, 20, 35, 50], copy_count)
    fit = riskmc.fit(trials, trials=trials, level=None)
    assert (np.diff(fit.prob_top(0.1)[:6]) > 0).all()
    assert (np.diff(fit.prob_bottom(0.1)[:6]) < 0).all()


def test_larger_exposures_rank_lower_if_there_are_no_events():
    fit = riskmc.fit(np.zeros(6), exposure=[1, 5, 10, 20, 35, 50], level=None)
    assert (np.diff(fit.prob_bottom(0.1)) > 0).all()
