"""The default estimator's random effects for the levels of a category."""

import numpy as np
import pytest
from scipy import stats

import riskmc
from support.helpers import MAX_STANDARD_ERRORS

UNIT_COUNT = 200
SEED_COUNT = 20
TOP_COUNT = 20


def draw_pairs(seed, level_variance, slope=0, unit_count=UNIT_COUNT):
    """Return θ, the arguments of `riskmc.fit`, and the exact posterior mean, for levels of two rows."""
    rng = np.random.default_rng(seed)
    level_indices = np.arange(unit_count) // 2
    covariance = np.eye(unit_count) + level_variance * (level_indices[:, None] == level_indices)
    z = rng.normal(size=unit_count)
    theta = slope * z + np.linalg.cholesky(covariance) @ rng.normal(size=unit_count)
    sigma = np.sqrt(rng.uniform(0.5, 2, unit_count))
    x = rng.normal(theta, sigma)
    posterior_mean = slope * z + covariance @ np.linalg.solve(covariance + np.diag(sigma**2), x - slope * z)
    covariates = {"ward": [f"W{index}" for index in level_indices], "z": z}
    return theta, {"x": x, "sigma": sigma, "covariates": covariates}, posterior_mean


@pytest.mark.parametrize(("level_variance", "slope"), [(0, 0), (1, 0), (10, 0), (0.3, 5)])
def test_estimates_approach_the_hierarchical_posterior_mean(level_variance, slope):
    regrets = []
    for seed in range(SEED_COUNT):
        theta, arguments, expected = draw_pairs(seed, level_variance, slope)
        estimates = riskmc.shrink(**arguments)
        regrets.append(np.mean((estimates - expected) ** 2) / np.mean((expected - theta) ** 2))
    assert np.mean(regrets) < 0.08


@pytest.mark.slow
def test_top_probabilities_are_calibrated_with_levels_of_two_rows():
    shortfalls = []
    for seed in range(SEED_COUNT):
        theta, arguments, _ = draw_pairs(seed, level_variance=0)
        probabilities = riskmc.fit(**arguments, level=None).prob_top(TOP_COUNT / UNIT_COUNT)
        selected = np.argsort(probabilities)[-TOP_COUNT:]
        correct_count = np.isin(selected, np.argsort(theta)[-TOP_COUNT:]).sum()
        shortfalls.append(probabilities[selected].sum() - correct_count)
    assert abs(np.mean(shortfalls)) < 3 * np.std(shortfalls, ddof=1) / np.sqrt(SEED_COUNT)


def test_estimates_do_not_depend_on_the_order_of_rows_or_covariates():
    _, arguments, _ = draw_pairs(0, level_variance=1, slope=1)
    covariates = arguments["covariates"] | {"region": list("ABCDE") * (UNIT_COUNT // 5)}
    expected = riskmc.shrink(arguments["x"], arguments["sigma"], covariates=covariates)
    reversed_covariates = {name: values[::-1] for name, values in reversed(covariates.items())}
    actual = riskmc.shrink(arguments["x"][::-1], arguments["sigma"][::-1], covariates=reversed_covariates)
    np.testing.assert_allclose(actual[::-1], expected, atol=1e-7)


def test_default_shrinks_the_levels_of_a_small_data_set():
    _, arguments, _ = draw_pairs(0, level_variance=1, unit_count=16)
    fit = riskmc.fit(**arguments)
    assert fit.estimator == "location_scale"
    assert 'the 8 levels of "ward" toward each other. The printed effects are relative to "W0".' in fit.reason


def test_large_level_with_almost_no_exposure_stays_near_the_common_rate():
    rng = np.random.default_rng(1)
    level_indices = np.arange(200) // 40
    exposure = np.where(level_indices == 4, 1e-4, 20)
    counts = rng.poisson(exposure * rng.gamma(10, 0.1, 200))
    covariates = {"region": [f"R{index}" for index in level_indices]}
    estimates = riskmc.shrink(counts, exposure=exposure, covariates=covariates)
    np.testing.assert_allclose(estimates[level_indices == 4], 1, rtol=0.2)


def test_intervals_cover_if_most_levels_have_one_row():
    level_indices = np.r_[np.arange(100), np.arange(50) % 5]
    covariates = {"district": [f"D{index}" for index in level_indices]}
    coverages = []
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        theta = rng.normal(rng.normal(0, 0.4, 100)[level_indices], 0.15)
        sigma = np.exp(rng.uniform(np.log(0.1), np.log(0.6), theta.size))
        fit = riskmc.fit(rng.normal(theta, sigma), sigma, covariates=covariates)
        coverages.append(((fit.low <= theta) & (theta <= fit.high))[level_indices < 5].mean())
    assert np.mean(coverages) > 0.95 - 3 * np.std(coverages, ddof=1) / np.sqrt(SEED_COUNT)


def test_covariate_that_a_category_determines_is_rejected_by_name():
    _, arguments, _ = draw_pairs(0, level_variance=1, unit_count=16)
    covariates = {"region": list("AAAAAAAABBBBBBBB"), "ward": arguments["covariates"]["ward"]}
    with pytest.raises(riskmc.RiskmcError, match='"region" is constant within each level of "ward"'):
        riskmc.shrink(**arguments | {"covariates": covariates})


def test_gross_outliers_do_not_shorten_the_intervals_of_other_rows():
    rng = np.random.default_rng(21)
    levels = np.arange(160) % 80
    coverages = []
    for _ in range(40):
        theta = rng.normal(0, 0.35, 80)[levels] + rng.normal(0, 0.4, levels.size)
        theta[:5] -= 5
        fit = riskmc.fit(rng.normal(theta, 0.35), 0.35, covariates={"family": levels.astype(str)})
        coverages.append(np.mean((fit.low <= theta)[5:] & (theta <= fit.high)[5:]))
    assert abs(np.mean(coverages) - 0.95) < MAX_STANDARD_ERRORS * stats.sem(coverages)
