"""Posteriors by quadrature of scipy.stats densities, without the conjugate formulas of `riskmc.priors`."""

import numpy as np
from scipy import integrate, special, stats

GRID_SIZE = 8001
LINK_RANGES = {"normal": (-30, 30), "poisson": (-30, 6), "binomial": (-20, 20)}
"""The range of link(θ) that the quadrature covers."""
INVERSE_LINKS = {"normal": np.positive, "poisson": np.exp, "binomial": special.expit}


def make_component(model, location, spread):
    """Return the distribution of θ that a location and a spread define."""
    if model == "normal":
        return stats.norm(location, spread)
    if model == "poisson":
        return stats.gamma(spread**-2, scale=np.exp(location) * spread**2)
    mean = special.expit(location)
    concentration = 1 / (spread**2 * mean * (1 - mean))
    return stats.beta(mean * concentration, (1 - mean) * concentration)


def compute_likelihood(model, x, scale, theta):
    if model == "normal":
        return stats.norm.pdf(x, theta, scale)
    if model == "poisson":
        return stats.poisson.pmf(x, scale * theta)
    return stats.binom.pmf(x, scale, theta)


class QuadraturePosterior:
    """The posterior of one unit under a mixture of (weight, location, spread), on a grid in link(θ)."""

    def __init__(self, model, components, x, scale):
        self._model = model
        self._components = components
        self._x = x
        self._scale = scale
        self.marginal = self._integrate(np.ones_like)
        self.mean = self._integrate(np.positive) / self.marginal
        self.variance = self._integrate(lambda theta: (theta - self.mean) ** 2) / self.marginal

    def _integrate(self, function, upper=None):
        lower, max_upper = LINK_RANGES[self._model]
        grid = np.linspace(lower, max_upper if upper is None else upper, GRID_SIZE)
        theta = INVERSE_LINKS[self._model](grid)
        jacobian = {"normal": 1, "poisson": theta, "binomial": theta * (1 - theta)}[self._model]
        density = sum(
            weight * make_component(self._model, location, spread).pdf(theta)
            for weight, location, spread in self._components
        )
        likelihood = compute_likelihood(self._model, self._x, self._scale, theta)
        return integrate.simpson(function(theta) * likelihood * density * jacobian, x=grid)

    def compute_cdf(self, theta):
        link = {"normal": np.positive, "poisson": np.log, "binomial": special.logit}[self._model]
        return self._integrate(np.ones_like, link(theta)) / self.marginal
