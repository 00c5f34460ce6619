"""Adaptive thresholds and limited translation, against slow references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, special, stats
from speed import numpy_estimators

import riskmc
from support.estimator_calls import estimate_unchecked, fit_interpreted
from support.estimator_samples import draw_sparse_sample


@pytest.mark.parametrize("k", [4, 10, 16, 17, 200, 3000])
@pytest.mark.parametrize("name", ["limited_translation", "sure_soft", "fdr"])
def test_threshold_estimator_matches_numpy(name, k, rng):
    x = np.array([draw_sparse_sample(rng, k) for _ in range(30)])
    expected = numpy_estimators.ESTIMATORS[name](x, np.ones(k), None)
    assert_allclose([riskmc.shrink(row, 1, name) for row in x], expected, rtol=0, atol=1e-11)


def test_limited_translation_ranges_from_ordinary_to_efron_morris_plus(rng):
    x = rng.normal(3, 2, 12)
    residuals = x - x.mean()
    assert_array_equal(riskmc.shrink(x, 1, "limited_translation", cap=0, c=9), x)
    assert_array_equal(riskmc.shrink(x, 1, "limited_translation", cap=1, c=0), x)
    expected = x.mean() + (1 - 9 / (residuals @ residuals)) * residuals
    assert_allclose(estimate_unchecked("limited_translation", x, cap=np.inf, c=9), expected)


@pytest.mark.parametrize("k", [1, 2, 9, 40, 400])
def test_sure_soft_handles_ties_and_zeros(k, rng):
    for _ in range(30):
        x = np.round(draw_sparse_sample(rng, k) * 7) / 7.01
        thresholds = [t for t in np.unique(np.append(0, abs(x))) if t <= np.sqrt(2 * np.log(k))]
        best = min(thresholds, key=lambda t: np.minimum(x * x, t * t).sum() - 2 * (abs(x) <= t).sum())
        assert_allclose(riskmc.shrink(x, 1, "sure_soft"), x - np.clip(x, -best, best), atol=1e-14)


@pytest.mark.parametrize("q", [0, 0.01, 0.4, 0.99, 1])
def test_fdr_keeps_benjamini_hochberg_discoveries(q, rng):
    for k in [1, 2, 7, 300] * 10:
        x = draw_sparse_sample(rng, k)
        is_discovery = stats.false_discovery_control(2 * stats.norm.sf(abs(x))) <= q
        assert_array_equal(riskmc.shrink(x, 1, "fdr", q=q), x * is_discovery)


def compute_laplace_marginal(x, a):
    """Return the marginal density of x under a Laplace prior with rate a."""
    tail_sum = np.exp(-a * x) * special.ndtr(x - a) + np.exp(a * x) * special.ndtr(-x - a)
    return a / 2 * np.exp(a * a / 2) * tail_sum


def compute_posterior_median(x, w, a):
    """Return the posterior median under (1 − w)δ₀ + w·Laplace(a), by quadrature."""

    def compute_joint_density(theta):
        return a / 2 * np.exp(-a * theta - (abs(x) - theta) ** 2 / 2) / np.sqrt(2 * np.pi)

    def compute_tail_minus_half(bound):
        tail_mass = w * integrate.quad(compute_joint_density, bound, abs(x) + 12, epsabs=0, epsrel=1e-11)[0]
        return tail_mass / ((1 - w) * stats.norm.pdf(x) + w * compute_laplace_marginal(x, a)) - 0.5

    if compute_tail_minus_half(0) > 0:
        return np.sign(x) * optimize.brentq(compute_tail_minus_half, 0, abs(x) + 1)
    return 0.0


def test_ebayes_laplace_matches_numpy_when_likelihood_is_unimodal(rng):
    x = rng.normal(size=(10, 300)) + 4.0 * (np.arange(300) < 60)
    expected = numpy_estimators.ebayes_laplace(x, np.ones(300), None)
    assert_allclose([riskmc.shrink(row, 1, "ebayes_laplace") for row in x], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("k", [2, 5, 12, 40])
def test_ebayes_laplace_returns_posterior_median_at_global_maximum(k, rng):
    t = np.sqrt(2 * np.log(k))

    def compute_min_weight(a):  # The weight for which P(θ > 0 | x = t) = ½.
        positive_mass = a / 2 * np.exp(a * a / 2 - a * t) * special.ndtr(t - a)
        return stats.norm.pdf(t) / (stats.norm.pdf(t) + 2 * positive_mass - compute_laplace_marginal(t, a))

    def compute_log_likelihood(x, w, a):
        return np.log((1 - w) * stats.norm.pdf(x) + w * compute_laplace_marginal(x, a)).sum(axis=-1)

    rates = np.geomspace(0.04, 3, 100)[:, None, None]
    weights = compute_min_weight(rates) ** np.linspace(0, 1, 100)[:, None]
    for _ in range(4):
        x = draw_sparse_sample(rng, k)
        w, a = fit_interpreted("ebayes_laplace", x).values()
        assert 0.04 <= a <= 3
        assert compute_min_weight(a) - 1e-12 <= w <= 1
        assert compute_log_likelihood(x, w, a) >= compute_log_likelihood(x, weights, rates).max() - 1e-10
        expected = [compute_posterior_median(value, w, a) for value in x[:6]]
        assert_allclose(riskmc.shrink(x, 1, "ebayes_laplace")[:6], expected, atol=1e-8)
