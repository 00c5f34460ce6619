"""Means of shape (k, 2) on a circle, the NPMLE with atoms at the observations, and the Bayes rule."""

import numpy as np
from scipy import special

RADIUS = 2
EM_STEP_COUNT = 100


def place_on_circle(angles):
    return RADIUS * np.c_[np.cos(angles), np.sin(angles)]


def circle(rng, k):
    return {"theta": place_on_circle(rng.uniform(0, 2 * np.pi, k)), "sigma": rng.uniform(0.5, 1, (k, 2))}


def compute_likelihoods(x, sigma, atoms):
    """Return each unit's likelihood of each atom, scaled to sum to 1."""
    return special.softmax(-np.square((x[:, None] - atoms) / sigma[:, None]).sum(axis=2) / 2, axis=1)


def grid_npmle(x, sigma):
    likelihoods = compute_likelihoods(x, sigma, x)
    weights = np.ones(len(x))
    for _ in range(EM_STEP_COUNT):
        weights *= (1 / (likelihoods @ weights)) @ likelihoods
    return (likelihoods * weights) @ x / (likelihoods @ weights)[:, None]


def circle_posterior(x, sigma):
    atoms = place_on_circle(np.linspace(0, 2 * np.pi, 200, endpoint=False))
    return compute_likelihoods(x, sigma, atoms) @ atoms
