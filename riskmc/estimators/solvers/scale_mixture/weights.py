"""Penalised maximum likelihood for the weights π of a mixture of centred normals.

The first component is the atom at 0. A penalty factor π₀ᵖ is equivalent to p pseudo-observations that have
positive likelihood only under that atom, so the constrained Newton method of `npmle.newton` applies as is.
As there, observation i has multiplicity nᵢ and marginal density fᵢ, under unnormalised weights w. The term
−Σⱼ wⱼ in the objective replaces the constraint on their sum: at the maximum they sum to Σᵢ nᵢ.
"""

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.solvers.npmle.newton import GRADIENT_TOLERANCE, MAX_NEWTON_STEPS, take_newton_step
from riskmc.estimators.solvers.scale_mixture.mixture import fill_likelihoods, is_homoscedastic
from riskmc.estimators.solvers.scale_mixture.pooling import pool_observations
from riskmc.numerics.sorting import search_sorted
from riskmc.numerics.vectors import add_multiple, dot

INITIAL_SUPPORT_STRIDE = 3
"""The index spacing of the components that may have initial weight. Few weights make early steps cheap."""


def _maximize_likelihood(likelihoods: FloatArray, multiplicities: FloatArray, weights: FloatArray) -> None:
    """Maximise Σᵢ nᵢ log fᵢ − Σⱼ wⱼ in place, by Newton steps in the active components.

    A component is active if its weight is positive, or its gradient is a non-negative local maximum.
    """
    component_count, n = likelihoods.shape
    density = np.zeros(n)
    multiplicity_over_density = np.empty(n)
    curvature = np.empty(n)
    gradient = np.empty(component_count)
    active_indices = np.empty(component_count, np.int64)
    for j in range(component_count):
        add_multiple(density, weights[j], likelihoods[j])
    for _ in range(MAX_NEWTON_STEPS):
        for i in range(n):
            multiplicity_over_density[i] = multiplicities[i] / density[i]
            curvature[i] = multiplicity_over_density[i] / density[i]
        for j in range(component_count):
            gradient[j] = dot(likelihoods[j], multiplicity_over_density) - 1.0
        active_count = 0
        max_gradient = 0.0
        for j in range(component_count):
            neighbour_gradient = max(gradient[max(j - 1, 0)], gradient[min(j + 1, component_count - 1)])
            if weights[j] > 0.0 or gradient[j] >= max(neighbour_gradient, 0.0):
                active_indices[active_count] = j
                max_gradient = max(max_gradient, abs(gradient[j]))
                active_count += 1
        if max_gradient <= GRADIENT_TOLERANCE:
            break
        take_newton_step(
            likelihoods, multiplicities, density, curvature, weights, gradient, active_indices[:active_count]
        )


def fit_mixture_weights(
    x: FloatArray, sigma: FloatArray, variances: FloatArray, null_power: float
) -> FloatArray:
    """Return the π that maximises π₀^null_power times the marginal likelihood.

    Args:
        x: The observations, shape (k,).
        sigma: Their standard deviations, shape (k,).
        variances: The variances of the components, ascending from 0, shape (m,).
        null_power: The exponent p of the penalty: the number of pseudo-observations at the atom.

    Returns:
        The weights, shape (m,), which sum to 1.
    """
    # For large k, similar observations are replaced by a few points with multiplicities.
    pooled_x, pooled_sigma, pooled_multiplicities = pool_observations(x, sigma, variances.size)
    n = pooled_x.size
    last_index = variances.size - 1
    has_equal_sigma = is_homoscedastic(pooled_sigma)
    likelihoods = np.empty((variances.size, n + 1))  # Column n is the pseudo-observation.
    multiplicities = np.empty(n + 1)
    for j in range(variances.size):
        fill_likelihoods(pooled_x, pooled_sigma, has_equal_sigma, variances[j], likelihoods[j])
        likelihoods[j, n] = 0.0
    likelihoods[0, n] = 1.0
    multiplicities[n] = null_power

    # Initial weights: assign x to the atom if |x| ≤ 2σ, else to a component with standard deviation ≥ |x|/2.
    weights = np.zeros(variances.size)
    weights[0] = null_power
    for i in range(n):
        j = 0
        if abs(pooled_x[i]) > 2.0 * pooled_sigma[i]:
            j = min(search_sorted(variances, 0.25 * pooled_x[i] * pooled_x[i]), last_index)
            j += (last_index - j) % INITIAL_SUPPORT_STRIDE
        multiplicities[i] = pooled_multiplicities[i]
        weights[j] += pooled_multiplicities[i]
    _maximize_likelihood(likelihoods, multiplicities, weights)

    weight_sum = 0.0
    for j in range(weights.size):
        weight_sum += weights[j]
    for j in range(weights.size):
        weights[j] /= weight_sum
    return weights
