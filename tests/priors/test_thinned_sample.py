"""The weighted sample to which the prior of a large data set is fitted."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import riskmc
from riskmc.priors.families import FAMILIES, NORMAL
from riskmc.priors.fitting.sample import MAX_SAMPLED_UNIT_COUNT, MAX_TOTAL_MULTIPLICITY, Sample, build_sample
from support.prior_samples import draw_named_sample, make_units


def draw_units(k):
    return make_units(*draw_named_sample(np.random.default_rng(1), "student", k).data.values())


def list_sorted_rows(sample):
    rows = np.array([sample.units.x, sample.units.scale, sample.multiplicities])
    return rows[:, np.lexsort(rows)]


def test_sample_at_the_size_limit_is_not_thinned():
    sample = build_sample(NORMAL, draw_units(MAX_SAMPLED_UNIT_COUNT))
    assert sample.thin() is sample


@pytest.mark.parametrize("k", [MAX_SAMPLED_UNIT_COUNT + 1, 60_000, 150_000])
def test_thinned_sample_has_distinct_units_and_the_moments_of_the_data(k):
    units = draw_units(k)
    sample = build_sample(NORMAL, units).thin()
    assert np.unique(sample.units.x).size == MAX_SAMPLED_UNIT_COUNT
    assert sample.unit_count == pytest.approx(min(k, MAX_TOTAL_MULTIPLICITY))
    assert {units.x.min(), units.x.max()} <= set(sample.units.x)
    # Stratification must be more accurate than one standard error of a simple random sample.
    for function in (lambda x, sigma: x, lambda x, sigma: x**2, lambda x, sigma: x * np.log(sigma)):
        values = function(units.x, units.scale)
        mean = sample.compute_mean(function(sample.units.x, sample.units.scale))
        assert mean == pytest.approx(values.mean(), abs=values.std() / np.sqrt(MAX_SAMPLED_UNIT_COUNT))


@pytest.mark.parametrize("model", ["normal", "binomial"])
def test_thinned_sample_does_not_depend_on_the_order(model):
    rng = np.random.default_rng(2)
    trials = rng.integers(1, 200, 40_000)
    units = draw_units(40_000) if model == "normal" else make_units(rng.binomial(trials, 0.5), trials)
    sample = build_sample(FAMILIES[model], units).thin()
    permuted_sample = build_sample(FAMILIES[model], units.select(rng.permutation(40_000))).thin()
    assert_array_equal(list_sorted_rows(permuted_sample), list_sorted_rows(sample))


def test_weighted_statistics_equal_those_of_the_repeated_values():
    values = np.array([3.0, -1.0, 7.0, 2.0])
    multiplicities = np.array([2, 5, 1, 3])
    sample = Sample(NORMAL, make_units(values, 1), multiplicities.astype(float))
    repeated = values.repeat(multiplicities)
    probabilities = np.array([0.01, 0.5, 0.7, 0.99])
    assert sample.compute_mean(values) == pytest.approx(repeated.mean())
    assert sample.compute_sd(values) == pytest.approx(repeated.std())
    expected = np.quantile(repeated, probabilities, method="inverted_cdf")
    assert_array_equal(sample.compute_quantile(values, probabilities), expected)


def test_fit_to_a_thinned_sample_approaches_the_bayes_rule_and_keeps_outliers():
    sample = draw_named_sample(np.random.default_rng(3), "normal", 40_000)
    x, sigma = sample.data.values()
    bayes_loss = sample.compute_loss(x / (1 + sigma**2))
    estimates = riskmc.shrink(np.r_[x, 25, 30], np.r_[sigma, 1, 1])
    assert sample.compute_loss(estimates[:-2]) < 1.005 * bayes_loss
    assert_allclose(estimates[-2:], [25, 30], atol=1)


def test_thinning_keeps_a_rare_category():
    rng = np.random.default_rng(4)
    is_rare = np.arange(20_000) < 3
    fit = riskmc.fit(rng.normal(10 * is_rare, 1.2), 1, covariates={"rare": is_rare * 1.0}, level=None)
    assert_allclose(fit.estimate[:3], 10, atol=3)
