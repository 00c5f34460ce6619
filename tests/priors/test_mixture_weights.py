"""`fit_weights`, against closed forms, the optimality conditions and a general optimiser."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from riskmc.priors.fitting.weights import STEP_TOLERANCE, fit_weights


def draw_problem(component_count, pseudocount):
    rng = np.random.default_rng(1)
    x = rng.normal(rng.choice([-2, 0, 0, 3], 300))
    log_likelihoods = stats.norm.logpdf(x[:, None], np.linspace(-5, 5, component_count))
    return log_likelihoods, rng.uniform(0.5, 3, 300), np.full(component_count, pseudocount)


def test_weights_of_disjoint_components_are_the_smoothed_frequencies():
    counts = np.array([700.0, 40.0, 1.0])
    pseudocounts = np.array([0.5, 2.0, 0.01, 0.3])
    fit = fit_weights(np.where(np.eye(3, 4), 0, -np.inf), counts, pseudocounts)
    totals = np.r_[counts, 0] + pseudocounts
    assert_allclose(fit.weights, totals / totals.sum(), rtol=1e-6)


def test_score_of_disjoint_components_is_the_leave_one_out_log_likelihood():
    counts = np.array([70, 4, 1])
    log_likelihoods = np.where(np.eye(3), -2.0, -np.inf).repeat(counts, axis=0)
    fit = fit_weights(log_likelihoods, np.ones(75), np.full(3, 0.5))
    expected = counts @ (np.log((counts - 1 + 0.5) / (74 + 1.5)) - 2)
    assert fit.score == pytest.approx(expected, rel=STEP_TOLERANCE)


def test_identical_components_get_weights_proportional_to_their_pseudocounts():
    fit = fit_weights(np.zeros((50, 3)), np.ones(50), np.array([0.1, 0.2, 0.7]))
    assert_allclose(fit.weights, [0.1, 0.2, 0.7], rtol=1e-6)


def test_weights_match_a_general_optimiser():
    log_likelihoods, multiplicities, pseudocounts = draw_problem(6, 0.5)

    def compute_log_likelihood(log_weights):
        return multiplicities @ special.logsumexp(log_likelihoods + log_weights, axis=1)

    def compute_objective(parameters):
        log_weights = special.log_softmax(np.r_[0, parameters])
        return -compute_log_likelihood(log_weights) - pseudocounts @ log_weights

    solution = optimize.minimize(compute_objective, np.zeros(5), jac="3-point")
    expected = special.softmax(np.r_[0, solution.x])
    fit = fit_weights(log_likelihoods, multiplicities, pseudocounts)
    assert_allclose(fit.weights, expected, atol=1e-6)


@pytest.mark.parametrize("pseudocount", [1, 1e-2, 1e-6])
@pytest.mark.parametrize("component_count", [1, 5, 80])
def test_weights_satisfy_the_first_order_conditions(component_count, pseudocount):
    log_likelihoods, multiplicities, pseudocounts = draw_problem(component_count, pseudocount)
    weights = fit_weights(log_likelihoods, multiplicities, pseudocounts).weights
    likelihoods = np.exp(log_likelihoods)
    gradient = multiplicities / (likelihoods @ weights) @ likelihoods + pseudocounts / weights
    assert_allclose(gradient, multiplicities.sum() + pseudocounts.sum(), rtol=1e-6)


def test_weights_do_not_depend_on_the_scale_of_a_likelihood():
    log_likelihoods, multiplicities, pseudocounts = draw_problem(10, 0.1)
    offsets = np.linspace(-1e4, 1e4, 300)[:, None]
    expected = fit_weights(log_likelihoods, multiplicities, pseudocounts).weights
    assert_allclose(fit_weights(log_likelihoods + offsets, multiplicities, pseudocounts).weights, expected)
