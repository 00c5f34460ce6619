"""Synthetic data sets with known θ, and priors with stated parameters, for the tests of posteriors."""

from typing import NamedTuple

import numpy as np
from scipy import special

from riskmc.priors.families import FAMILIES
from riskmc.priors.posterior import Posterior
from riskmc.priors.prior import Components, Prior, Units

MODEL_NAMES = ("normal", "poisson", "binomial")
SCALE_KEYS = {"normal": "sigma", "poisson": "exposure", "binomial": "trials"}


class Sample(NamedTuple):
    """The true means, and the keyword arguments of `riskmc.fit`."""

    theta: np.ndarray
    data: dict

    @property
    def ordinary_estimates(self):
        return self.data["x"] / self.data.get("exposure", self.data.get("trials", 1))

    def compute_loss(self, estimates):
        return np.sum((estimates - self.theta) ** 2)

    def compute_relative_loss(self, estimates):
        """Return the squared error relative to that of the ordinary estimates."""
        return self.compute_loss(estimates) / self.compute_loss(self.ordinary_estimates)


def make_units(x, scale):
    x = np.array(x, float)
    return Units(x, np.full(x.shape, scale, float), np.empty((x.size, 0)))


def make_posterior(model, components, x, scale, **prior_fields):
    """Return the posterior under a mixture that is a list of (weight, location, spread)."""
    prior = Prior(
        family=FAMILIES[model], components=Components(*np.array(components, float).T), **prior_fields
    )
    return Posterior(prior, make_units(x, scale))


def draw_sigma(rng, k):
    return np.sqrt(rng.uniform(0.1, 1, k))


def draw_normal_sample(rng, theta, sigma):
    return Sample(theta, {"x": rng.normal(theta, sigma), "sigma": sigma})


def draw_named_sample(rng, prior_name, k):
    """Draw normal data with variances from 0.1 to 1."""
    sigma = draw_sigma(rng, k)
    theta = {
        "normal": rng.normal(size=k),
        "two_point": rng.choice([-1.0, 1.0], k),
        "student": rng.standard_t(3, k) / np.sqrt(3),
        "sparse": 4.0 * (np.arange(k) < k / 10),
        "variance": sigma**2,
    }[prior_name]
    return draw_normal_sample(rng, theta, sigma)


def draw_linked_sample(rng, model, offsets):
    """Draw data whose link(θ) is `offsets` plus a constant, with unequal scales."""
    k = offsets.size
    if model == "normal":
        return draw_normal_sample(rng, offsets, draw_sigma(rng, k) / 2)
    sizes = rng.integers(30, 300, k).astype(float)
    if model == "poisson":
        theta = np.exp(offsets - 2)
        return Sample(theta, {"x": rng.poisson(sizes * theta), "exposure": sizes})
    theta = special.expit(offsets - 1)
    return Sample(theta, {"x": rng.binomial(sizes.astype(int), theta), "trials": sizes})


def draw_computed_sigma_sample(rng, kind, k):
    """Draw published values whose standard errors are computed from them, with θ independent of size."""
    if kind == "percentage":
        theta = rng.beta(30, 170, k)
        trials = rng.integers(60, 250, k)
        x = np.maximum(rng.binomial(trials, theta), 1) / trials
        return Sample(100 * theta, {"x": 100 * x, "sigma": 100 * np.sqrt(x * (1 - x) / trials)})
    theta = rng.gamma(25, 1 / 25, k)
    expected_counts = rng.uniform(15, 60, k)
    counts = np.maximum(rng.poisson(theta * expected_counts), 1)
    if kind == "rate":
        return Sample(theta, {"x": counts / expected_counts, "sigma": np.sqrt(counts) / expected_counts})
    assert kind == "log_ratio"
    return Sample(np.log(theta), {"x": np.log(counts / expected_counts), "sigma": counts**-0.5})
