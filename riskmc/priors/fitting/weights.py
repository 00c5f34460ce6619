"""The weights of a finite mixture, by maximum likelihood with a Dirichlet penalty.

Unit i has the multiplicity nᵢ and the likelihood Lᵢⱼ under component j, which has aⱼ > 0 pseudo-observations.
The weights maximise Σᵢ nᵢ log fᵢ + Σⱼ aⱼ log wⱼ, where fᵢ = Σⱼ Lᵢⱼwⱼ. The penalty is a logarithmic barrier,
so the solution is a point on the central path of a primal-dual interior-point method.
"""

from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.priors.posterior import normalize_log_weights

MAX_ITERATIONS = 60
EM_ITERATIONS = 4
"""The number of EM steps that give the starting point."""
BARRIER_REDUCTION = 0.1
"""The factor by which each iteration reduces the barrier's excess over the pseudo-observations."""
BOUNDARY_FRACTION = 0.99
"""The fraction of the distance to 0 that a step may move a variable."""
MAX_LEVERAGE = 0.99
STEP_TOLERANCE = 1e-4
"""The largest relative change in a weight at convergence. The remaining error is about its square."""


class MixtureFit(NamedTuple):
    """The fitted weights of m components for n units."""

    weights: FloatArray
    """The weights, of shape (m,), which sum to 1."""
    score: float
    """An estimate of the sum over units of log fᵢ, each under the weights that the other units would give."""


def _compute_step_length(relative_steps: FloatArray) -> float:
    """Return the length, at most 1, that keeps each variable positive."""
    return BOUNDARY_FRACTION / max(-relative_steps.min(), BOUNDARY_FRACTION)


def fit_weights(
    log_likelihoods: FloatArray, multiplicities: FloatArray, pseudocounts: FloatArray
) -> MixtureFit:
    """Maximise the penalised likelihood.

    Args:
        log_likelihoods: log L, of shape (n, m).
        multiplicities: The nᵢ, of shape (n,).
        pseudocounts: The aⱼ, of shape (m,).
    """
    likelihoods, log_scales = normalize_log_weights(log_likelihoods)
    # The weights are scaled to sum to Σn + Σa at the maximum, which replaces the constraint by a term −Σw.
    weights = np.ones(pseudocounts.size)
    for _ in range(EM_ITERATIONS):
        weights = weights * ((multiplicities / (likelihoods @ weights)) @ likelihoods) + pseudocounts
    slacks = np.ones(pseudocounts.size)
    total_pseudocount = pseudocounts.sum()
    root_multiplicities = np.sqrt(multiplicities)
    for _ in range(MAX_ITERATIONS):
        scores = likelihoods * (root_multiplicities / (likelihoods @ weights))[:, None]
        information = scores.T @ scores
        barrier = np.maximum(
            pseudocounts, BARRIER_REDUCTION * (weights @ slacks - total_pseudocount) / weights.size
        )
        hessian = information + np.diag(slacks / weights)
        step = np.linalg.solve(hessian, root_multiplicities @ scores + barrier / weights - 1)
        relative_step = step / weights
        slack_step = barrier / weights - slacks * (1 + relative_step)
        weights = weights + _compute_step_length(relative_step) * step
        slacks = slacks + _compute_step_length(slack_step / slacks) * slack_step
        if abs(relative_step).max() < STEP_TOLERANCE:
            break
    scores = likelihoods / (likelihoods @ weights)[:, None]
    leverages = np.vecdot(scores @ np.linalg.inv(hessian), scores)
    log_ratios = np.log1p(-np.minimum(leverages * np.minimum(multiplicities, 1), MAX_LEVERAGE))
    # Omitting a unit multiplies its fᵢ by about 1 − leverage, and reduces the sum of the weights by 1.
    log_densities = np.log(likelihoods @ weights / (weights.sum() - 1)) + log_scales + log_ratios
    return MixtureFit(weights / weights.sum(), float(multiplicities @ log_densities))
