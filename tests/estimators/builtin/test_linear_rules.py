"""The linear empirical Bayes rules, against slow references and published results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from speed import numpy_estimators

import riskmc
from support import naive_fits
from support.estimator_calls import fit_interpreted
from support.estimator_samples import assert_close_in_sigmas, draw_sparse_sample
from support.helpers import MAX_STANDARD_ERRORS, run_rows

LINEAR_RULES = ["eb_moments", "eb_ml", "eb_reml", "eb_adm", "sure_linear"]


def generate_regression_samples():
    rng = np.random.default_rng(15)
    for k, prior_sd, decades in ((7, 1, 1), (12, 0, 0.5), (40, 3, 3), (25, 1, 0), (30, 0.3, 2)):
        sigma = 10 ** rng.uniform(-decades / 2, decades / 2, k)
        covariates = rng.normal(size=(k, 2))
        x = 2 + covariates @ [1, -2] + np.hypot(prior_sd, sigma) * rng.normal(size=k)
        yield x, sigma, covariates


def compute_objective(name, variances, x, v):
    """Return the function that the rule `name` maximises, at each prior variance."""
    a = np.reshape(variances, (-1, 1))
    if name == "sure_linear":
        b = v / (v + a)
        return -(b**2 * (x - x.mean()) ** 2 + b * (a - v + 2 * v / x.size)).sum(axis=1)
    w = 1 / (a + v)
    mean = (w @ x / w.sum(axis=1))[:, None]
    log_likelihood = (np.log(w) - w * (x - mean) ** 2).sum(axis=1) / 2
    if name != "eb_ml":
        log_likelihood -= np.log(w.sum(axis=1)) / 2
    if name == "eb_adm":
        log_likelihood += np.log(a[:, 0])
    return log_likelihood


@pytest.mark.parametrize("k", [4, 10, 16, 17, 200, 3000])
@pytest.mark.parametrize("name", LINEAR_RULES)
def test_linear_rule_matches_numpy_with_equal_variances(name, k, rng):
    x = np.array([draw_sparse_sample(rng, k) for _ in range(30)])
    expected = numpy_estimators.ESTIMATORS[name](x, np.ones(k), None)
    assert_allclose([riskmc.shrink(row, 1, name) for row in x], expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("name", LINEAR_RULES)
def test_linear_rule_matches_numpy_when_objective_is_unimodal(name, rng):
    sigma = rng.uniform(0.5, 2, 300)
    x = sigma * rng.normal(size=(10, 300)) + 4.0 * (np.arange(300) < 60)
    expected = numpy_estimators.ESTIMATORS[name](x, sigma, None)
    assert_allclose([riskmc.shrink(row, sigma, name) for row in x], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", ["eb_ml", "eb_reml", "eb_adm", "sure_linear"])
def test_linear_rule_finds_global_optimum_of_prior_variance(name, rng):
    grid = np.geomspace(1e-10, 1e10, 3000)
    multimodal_count = 0
    for _ in range(300):
        k = rng.integers(4, 9)
        sigma = 10 ** rng.uniform(-2, 2, k)
        x = sigma * rng.standard_t(2, k) * 2
        values = compute_objective(name, grid, x, sigma**2)
        tolerance = 1e-11 * (1 + abs(values.max()))
        differences = np.diff(values)
        is_increasing = np.append(True, differences[abs(differences) > tolerance] > 0)
        maximum_count = (is_increasing[:-1] & ~is_increasing[1:]).sum()
        multimodal_count += maximum_count > 1

        variance, mean = fit_interpreted(name, x, sigma).values()
        assert compute_objective(name, variance, x, sigma**2)[0] >= values.max() - tolerance
        expected = mean + variance / (variance + sigma**2) * (x - mean)
        assert_allclose(riskmc.shrink(x, sigma, name), expected, rtol=1e-8)
    assert multimodal_count > 0


def test_eb_reml_is_accurate_when_one_weight_dominates():
    # For k = 2 the restricted likelihood is that of x₁ − x₂ ~ N(0, 2A + v₁ + v₂).
    x = np.array([0.0, 1.5e8])
    sigma = np.array([1e-8, 1e8])
    variance = (1.5e8**2 - 1e16) / 2
    weights = 1 / (variance + sigma**2)
    mean = weights @ x / weights.sum()
    assert_allclose(riskmc.shrink(x, sigma, "eb_reml"), mean + variance * weights * (x - mean), rtol=1e-12)


def test_linear_rules_match_published_eight_schools_results():
    """The data are from Rubin (1981), and the results from Tak, Kelly and Morris's paper on Rgbp."""
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    se = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    expected_fit = {"A": pytest.approx(118, abs=0.5), "mean": pytest.approx(8.168, abs=5e-4)}
    assert fit_interpreted("eb_adm", y, se) == expected_fit
    expected = [14.98, 8.08, 4.65, 7.59, 2.74, 4.63, 13.48, 9.19]
    assert_allclose(riskmc.shrink(y, se, "eb_adm"), expected, atol=0.005)
    for name in ("eb_moments", "eb_ml", "eb_reml"):
        assert_allclose(riskmc.shrink(y, se, name), np.average(y, weights=se**-2))


@pytest.mark.parametrize("name", LINEAR_RULES)
def test_linear_rule_matches_reference_with_covariates_or_fixed_mean(name):
    for x, sigma, covariates in generate_regression_samples():
        design = np.column_stack([np.ones(x.size), covariates])
        expected = naive_fits.apply_linear_rule(name, x, sigma, design)
        assert_close_in_sigmas(riskmc.shrink(x, sigma, name, covariates=covariates), expected, sigma)

        rescaled_covariates = covariates * [1e-9, 1e3] + [0, 1e9]
        actual = riskmc.shrink(1e20 * x, 1e20 * sigma, name, covariates=rescaled_covariates) / 1e20
        assert_close_in_sigmas(actual, expected, sigma)

        expected = 1.5 + naive_fits.apply_linear_rule(name, x - 1.5, sigma, np.empty((x.size, 0)))
        assert_close_in_sigmas(riskmc.shrink(x, sigma, name, mean=1.5), expected, sigma)


def test_eb_adm_intervals_are_translation_equivariant_with_fixed_mean():
    x = np.array([20.0, 0, -11, -1, -9, -7, 10, 4] * 3)
    sigma = np.array([15.0, 10, 16, 11, 9, 11, 10, 18] * 3)
    original = riskmc.fit(x, sigma, "eb_adm", mean=0)
    shifted = riskmc.fit(x + 108, sigma, "eb_adm", mean=108)
    assert_allclose([shifted.low - 108, shifted.high - 108], [original.low, original.high], atol=1e-6)


def test_fitted_mean_is_reported_in_data_units():
    config = {"k": 20, "sigma": 10, "theta": {"shape": "constant", "value": 50}, "metric": "mean"}
    for row in run_rows(**config, estimator=["eb_ml", "limited_translation"], replicates=2000):
        assert abs(row["mean"] - 50) < MAX_STANDARD_ERRORS * row["mean_se"]


def test_eb_trend_equals_eb_adm_with_log_sigma_as_covariate():
    for x, sigma, covariates in generate_regression_samples():
        design = np.ones((x.size, 1))
        if np.ptp(sigma) > 0:
            design = np.column_stack([design, np.log(sigma)])
        expected = naive_fits.apply_linear_rule("eb_adm", x, sigma, design)
        assert_close_in_sigmas(riskmc.shrink(x, sigma, "eb_trend"), expected, sigma)
        expected = naive_fits.apply_linear_rule("eb_adm", x, sigma, np.column_stack([design, covariates]))
        assert_close_in_sigmas(riskmc.shrink(x, sigma, "eb_trend", covariates=covariates), expected, sigma)


def test_eb_trend_ignores_rounding_error_in_sigma():
    x = np.arange(9.0) ** 2
    sigma = 1 + np.arange(9) * 1e-15
    assert_allclose(riskmc.shrink(x, sigma, "eb_trend"), riskmc.shrink(x, 1, "eb_adm"))


def test_efron_morris_plus_shrinks_toward_weighted_regression():
    for x, sigma, covariates in generate_regression_samples():
        design = np.column_stack([np.ones(x.size), covariates])
        coefficients, (sum_of_squares,), *_ = np.linalg.lstsq(design / sigma[:, None], x / sigma)
        factor = max(0, 1 - (x.size - 5) / sum_of_squares)
        fit = riskmc.fit(x, sigma, "efron_morris_plus", covariates=covariates, level=None)
        assert_allclose(fit.estimate, design @ coefficients + factor * (x - design @ coefficients))
        assert_allclose([*fit.fitted.values()], [x.size - 5, *coefficients, factor], atol=1e-9)
