"""The horseshoe estimator, against adaptive quadrature and a closed form."""

import numpy as np
import pytest
from scipy import special, stats

import riskmc
from support import naive_fits
from support.estimator_calls import fit_interpreted
from support.estimator_samples import NOISE_KINDS, assert_close_beyond_rounding, draw_heavy_tailed_sample


def fit_tau(x, sigma):
    return fit_interpreted("horseshoe", x, sigma)["tau"]


def compute_log_likelihood(x, sigma, tau):
    return naive_fits.integrate_horseshoe(x, sigma, tau * stats.gmean(sigma)).log_density.sum()


@pytest.mark.slow
@pytest.mark.parametrize("k", [1, 2, 3, 10, 60, 700])
@pytest.mark.parametrize("noise", NOISE_KINDS)
def test_horseshoe_matches_adaptive_quadrature(noise, k, rng):
    x, sigma = draw_heavy_tailed_sample(rng, k, noise)
    expected, tau = naive_fits.fit_horseshoe(x, sigma)
    assert_close_beyond_rounding(riskmc.shrink(x, sigma, "horseshoe"), expected, sigma, 1e-7)
    assert fit_tau(x, sigma) == pytest.approx(tau, rel=1e-7)


def test_horseshoe_matches_closed_form_for_one_coordinate():
    """The bounds force τ = 1, and the posterior density of κ = 1/(1 + λ²) is ∝ exp(−κx²/2)/√(1 − κ)."""
    x = np.append(np.linspace(-12, 12, 97), np.geomspace(12, 1e4, 40))
    kappa = 2 / 3 * special.hyp1f1(2, 2.5, -(x**2) / 2) / special.hyp1f1(1, 1.5, -(x**2) / 2)
    actual = np.concatenate([riskmc.shrink([value], 1, "horseshoe") for value in x])
    assert_close_beyond_rounding(actual, x * (1 - kappa), 1, 1e-7)


def test_horseshoe_tau_is_clipped_to_bounds():
    assert fit_tau(np.zeros(50), 3.0) == pytest.approx(1 / 50, rel=1e-15)
    assert fit_tau(np.full(50, 40.0), 3.0) == 1


def test_horseshoe_finds_global_maximum_of_bimodal_likelihood():
    """The precise x near 0 favours a small τ, and the others a large one."""
    sigma = np.array([0.0005, 1, 1, 1, 1])
    taus = np.geomspace(1 / 5, 1, 9)
    best_indices = set()
    for signal in (3.0, 3.15, 3.2, 3.3):
        x = np.array([0.0005, signal, 1.2, 2.6, -1.4])
        log_likelihoods = [compute_log_likelihood(x, sigma, tau) for tau in taus]
        assert compute_log_likelihood(x, sigma, fit_tau(x, sigma)) >= max(log_likelihoods) - 1e-9
        is_bimodal = log_likelihoods[0] > log_likelihoods[1] and log_likelihoods[-1] > log_likelihoods[-2]
        if is_bimodal:
            best_indices.add(np.argmax(log_likelihoods))
    assert best_indices == {0, 8}
