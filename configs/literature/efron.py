"""Efron's g-modelling of the prior of Poisson means."""

import numpy as np
from mixtures import compute_posterior
from scipy import optimize, special, stats

SUPPORT = np.arange(1.0, 33.0)
MONOMIALS = np.vander(np.linspace(-1, 1, SUPPORT.size), 6, increasing=True)
BASIS = np.linalg.qr(MONOMIALS).Q[:, 1:]  # Orthonormal polynomials of degrees 1 to 5.


def g_model(x):
    """Fit a prior on SUPPORT whose log is a quintic, by maximum likelihood with a small ridge penalty."""
    unique_counts, count_index, frequency = np.unique(x, return_inverse=True, return_counts=True)
    likelihood = stats.poisson.pmf(unique_counts[:, None], SUPPORT)

    def compute_objective_and_gradient(coefficients):
        prior = special.softmax(BASIS @ coefficients)
        score = BASIS.T @ (frequency @ compute_posterior(likelihood, prior) - x.size * prior)
        penalty = 0.05 * coefficients @ coefficients
        objective = penalty - frequency @ np.log(likelihood @ prior)
        gradient = 0.1 * coefficients - score
        return objective, gradient

    fit = optimize.minimize(compute_objective_and_gradient, np.zeros(BASIS.shape[1]), jac=True)
    prior = special.softmax(BASIS @ fit.x)
    posterior_means = compute_posterior(likelihood, prior) @ SUPPORT
    return {"estimate": posterior_means[count_index], "prior": prior}


def prior_squared(prior):
    """Return the square of each fitted probability, whose mean gives the variance of the fitted prior."""
    return prior**2
