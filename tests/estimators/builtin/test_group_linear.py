"""The `group_linear` estimator, against its definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import riskmc
from support import naive_fits
from support.estimator_calls import estimate_unchecked, fit_interpreted
from support.estimator_samples import NOISE_KINDS, assert_close_beyond_rounding, draw_heavy_tailed_sample


@pytest.mark.parametrize("k", [1, 2, 3, 4, 7, 8, 26, 27, 64, 125, 999, 1000, 30_000])
@pytest.mark.parametrize("noise", NOISE_KINDS)
def test_group_linear_matches_definition(noise, k, rng):
    x, sigma = draw_heavy_tailed_sample(rng, k, noise)
    expected = naive_fits.group_linear(x, sigma)
    for order in (slice(None), np.argsort(sigma)):
        actual = riskmc.shrink(x[order], sigma[order], "group_linear")
        assert_allclose(actual, expected[order], rtol=1e-11, atol=1e-11)


def test_group_linear_bin_count_is_floor_of_cube_root():
    for k, expected in [(1, 1), (7, 1), (8, 2), (63, 3), (64, 4), (125, 5), (999, 9), (1000, 10)]:
        fit = riskmc.fit(np.zeros(k), np.linspace(1, 2, k), "group_linear", level=None)
        assert fit.fitted == {"bins": expected}
    assert fit_interpreted("group_linear", np.zeros(64), 3.0) == {"bins": 1}


def test_group_linear_equals_efron_morris_plus_with_equal_variances(rng):
    x = rng.normal(3, 1, 100)
    residuals = x - x.mean()
    expected = x - min(1, 97 * 0.3**2 / (residuals @ residuals)) * residuals
    for sigma in (0.3, rng.choice([0.3, 0.1 + 0.2], 100)):
        assert_allclose(estimate_unchecked("group_linear", x, sigma), expected, rtol=1e-13)


def test_group_linear_assigns_sigma_on_edge_to_upper_bin_in_any_units(rng):
    sigma = np.repeat([1.0, 2.0, 4.0, 8.0], 10)
    x = rng.normal(0, 2 * sigma)
    expected = naive_fits.group_linear(x, sigma * np.repeat([1, 1 + 1e-13, 1 + 1e-13, 1], 10))
    for unit in 10 ** rng.uniform(-40, 40, 50):
        actual = riskmc.shrink(x * unit, sigma * unit, "group_linear") / unit
        assert_close_beyond_rounding(actual, expected, sigma, 1e-11)


def test_group_linear_keeps_precision_when_bin_means_are_far_apart(rng):
    sigma = rng.choice([1.0, 4.0], 20)
    x = np.round(rng.normal(0, 1.5 * sigma) * 64) / 64
    offsets = 1e9 * (sigma - 2)
    actual = riskmc.shrink(x + offsets, sigma, "group_linear") - offsets
    assert_allclose(actual, naive_fits.group_linear(x, sigma), rtol=0, atol=2 * np.spacing(2e9))


@pytest.mark.parametrize("prior_scale", [0, 1, 3])
def test_group_linear_has_lower_risk_than_ordinary_estimator(prior_scale, rng):
    sigma = np.geomspace(0.3, 3, 30)
    theta = prior_scale * sigma * rng.normal(size=30)
    x = rng.normal(theta, sigma, (20_000, 30))
    estimates = estimate_unchecked("group_linear", x, sigma)
    loss_reduction = ((x - theta) ** 2 - (estimates - theta) ** 2).sum(axis=1)
    assert loss_reduction.mean() > 4 * stats.sem(loss_reduction)
