"""Poisson and binomial counts, with an NPMLE rule for squared and for normalised loss."""

import numpy as np
from mixtures import compute_posterior, fit_weights
from scipy import stats


def gamma_mixture(rng, k):
    """Draw θ ~ 0.75 Gamma(5) + 0.25 Gamma(15)."""
    gamma_shape = np.where(rng.random(k) < 0.75, 5, 15)
    return {"theta": rng.gamma(gamma_shape)}


def binomial(rng, k):
    """Draw x ~ Binomial(5, p), where p ~ 0.4 δ(0.5) + 0.6 Beta(2, 5)."""
    p = np.where(rng.random(k) < 0.4, 0.5, rng.beta(2, 5, k))
    return {"theta": 5 * p, "x": rng.binomial(5, p), "binomial_n": 5}


def count_npmle(x, scaled, binomial_n=None):
    """Return E[θ | x], or 1/E[1/θ | x] if `scaled`, under the maximum likelihood prior on a grid.

    The likelihood is binomial with `binomial_n` trials if the data include that key, and Poisson otherwise.
    """
    unique_counts, count_index = np.unique(x, return_inverse=True)
    if binomial_n is None:
        grid = np.linspace(0.25, x.max() + 1, 100)
        likelihood = stats.poisson.pmf(unique_counts[:, None], grid)[count_index]
    else:
        grid = binomial_n * np.linspace(0.02, 0.98, 49)
        likelihood = stats.binom.pmf(unique_counts[:, None], binomial_n, grid / binomial_n)[count_index]
    probabilities = compute_posterior(likelihood, fit_weights(likelihood))
    if scaled:
        return 1 / (probabilities @ (1 / grid))
    return probabilities @ grid
