"""The horseshoe prior as a finite mixture, and the maximum marginal likelihood estimate of its scale.

The prior is θ ~ N(0, s²), where s is half-Cauchy with global scale τ, in the units of x. In the marginal
density's integral over s, substitute s = c·sinh r, where c is the minimum σ. The integrand is then an even,
analytic function of r, for which the midpoint rule converges geometrically. Each node is a mixture component.
The nodes do not depend on τ, so their likelihoods are computed once and only their weights change.

When τ < c, the half-Cauchy density's pole at s = iτ is close to the real line, and quadrature misses the mass
near 0. The error is the residue at the pole. It acts as one more component, with variance −τ² and weight
2/(1 + exp(2π·asin(τ/c)/h)) for step size h. This pole component tends to an atom at 0 as τ tends to 0.
"""

import math
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.solvers.scale_mixture.mixture import fill_likelihoods, is_homoscedastic
from riskmc.estimators.solvers.scale_mixture.pooling import pool_observations
from riskmc.jit.options import no_allocation, no_inline
from riskmc.numerics.elementary import log
from riskmc.numerics.roots import make_maximiser
from riskmc.numerics.vectors import find_magnitude_range

STEP_SIZE = 0.2
"""The step h in r. The midpoint rule's relative error is about 20·exp(−π²/2h), or 4e-10."""

MAX_NODE_MULTIPLE = 20.0
"""The nodes extend to this multiple of the maximum |x| or σ."""

# For large r the integrand is a series in exp(−2r). The last node, shifted and widened by these two
# constants, matches the sum of the first two terms of that series over all the remaining nodes.
TAIL_SHIFT = 0.5 * math.log1p(math.exp(-2.0 * STEP_SIZE))
TAIL_WIDTH_FACTOR = 1.0 / math.tanh(STEP_SIZE)

MAX_POLE_RATIO = math.sqrt(0.5)
"""The value of τ/c above which the pole's weight is less than the error of the midpoint rule."""

SCAN_RATIO = 2.0
"""The ratio of successive values of τ in the scan for local maxima of the likelihood."""


class QuadratureNodes(NamedTuple):
    """The m nodes of the midpoint rule."""

    min_sigma: float
    variances: FloatArray
    """The variance s² at each node, followed by the pole's −τ², shape (m + 1,)."""
    widths: FloatArray
    """The length of each node's interval of s, multiplied by 2/π, shape (m,)."""


class HorseshoeLikelihoodData(NamedTuple):
    """The inputs and the workspace of the marginal likelihood of τ, for n points from `pool_observations`."""

    nodes: QuadratureNodes
    x: FloatArray
    sigma: FloatArray
    has_equal_sigma: bool
    multiplicities: FloatArray
    """The number of original observations that each point represents."""
    likelihoods: FloatArray
    """The likelihoods by component and observation, shape (m + 1, n)."""
    weights: FloatArray
    """The weight of each component at the current τ."""
    density: FloatArray
    """The marginal density of each observation at the current τ."""
    density_derivative: FloatArray
    """The derivative of `density` in log τ."""


def make_quadrature_nodes(x: FloatArray, sigma: FloatArray) -> QuadratureNodes:
    """Return the nodes s = c·sinh r, at r = h/2, 3h/2, …, that cover the range of the data."""
    min_sigma, max_sigma = find_magnitude_range(sigma)
    data_scale = max(find_magnitude_range(x)[1], max_sigma)
    node_count = int(math.log(2.0 * MAX_NODE_MULTIPLE * data_scale / min_sigma) / STEP_SIZE) + 2
    variances = np.zeros(node_count + 1)
    widths = np.empty(node_count)
    exp_r = math.exp(0.5 * STEP_SIZE)
    for j in range(node_count):
        width = STEP_SIZE / math.pi * min_sigma
        if j == node_count - 1:
            exp_r *= math.exp(TAIL_SHIFT)
            width *= TAIL_WIDTH_FACTOR
        s = 0.5 * min_sigma * (exp_r - 1.0 / exp_r)
        variances[j] = s * s
        widths[j] = width * (exp_r + 1.0 / exp_r)
        exp_r *= math.exp(STEP_SIZE)
    return QuadratureNodes(min_sigma, variances, widths)


@no_allocation
def _update_mixture(tau: float, nodes: QuadratureNodes, weights: FloatArray) -> float:
    """Set `weights` and the pole's variance for this τ, and return d log(pole weight)/d log τ."""
    min_sigma, variances, widths = nodes
    pole_index = widths.size
    ratio = tau / min_sigma
    for j in range(pole_index):
        weights[j] = widths[j] * tau / (tau * tau + variances[j])
    variances[pole_index] = weights[pole_index] = 0.0
    if ratio >= MAX_POLE_RATIO:
        return 0.0
    frequency = 2.0 * math.pi / STEP_SIZE
    variances[pole_index] = -tau * tau
    weights[pole_index] = 2.0 / (1.0 + math.exp(frequency * math.asin(ratio)))
    return float((0.5 * weights[pole_index] - 1.0) * frequency * ratio / math.sqrt(1.0 - ratio * ratio))


@no_allocation
def _get_node_terms(index: int, tau: float, data: HorseshoeLikelihoodData) -> tuple[float, float, int]:
    """Return a node's weight (0 past the last node), its derivative in log τ, and its `likelihoods` row."""
    row = min(index, data.nodes.widths.size - 1)
    is_in_range = row == index
    variance = data.nodes.variances[row]
    weight = data.weights[row] * is_in_range
    return weight, weight * ((variance - tau * tau) / (variance + tau * tau)), row


@no_inline
@no_allocation
def _update_density(tau: float, data: HorseshoeLikelihoodData) -> None:
    """Compute `data.density` and `data.density_derivative` for this τ."""
    nodes, x, sigma, has_equal_sigma, _, likelihoods, weights, density, derivative = data
    log_weight_derivative = _update_mixture(tau, nodes, weights)
    pole_index = nodes.widths.size
    pole_variance = nodes.variances[pole_index]
    pole_weight = weights[pole_index]
    pole_likelihoods = likelihoods[pole_index]
    if pole_weight > 0.0:
        fill_likelihoods(x, sigma, has_equal_sigma, pole_variance, pole_likelihoods)
    for i in range(x.size):
        precision = 1.0 / (pole_variance + sigma[i] * sigma[i])
        density[i] = pole_weight * pole_likelihoods[i]
        log_likelihood_derivative = pole_variance * precision * (x[i] * x[i] * precision - 1.0)
        derivative[i] = density[i] * (log_weight_derivative + log_likelihood_derivative)

    for j in range(0, pole_index, 4):  # Unrolled by four nodes, to reduce loads and stores.
        weight_0, derivative_0, row_0 = _get_node_terms(j, tau, data)
        weight_1, derivative_1, row_1 = _get_node_terms(j + 1, tau, data)
        weight_2, derivative_2, row_2 = _get_node_terms(j + 2, tau, data)
        weight_3, derivative_3, row_3 = _get_node_terms(j + 3, tau, data)
        for i in range(x.size):
            density[i] += (
                weight_0 * likelihoods[row_0, i]
                + weight_1 * likelihoods[row_1, i]
                + weight_2 * likelihoods[row_2, i]
                + weight_3 * likelihoods[row_3, i]
            )
            derivative[i] += (
                derivative_0 * likelihoods[row_0, i]
                + derivative_1 * likelihoods[row_1, i]
                + derivative_2 * likelihoods[row_2, i]
                + derivative_3 * likelihoods[row_3, i]
            )


@no_allocation
def _compute_log_likelihood(tau: float, data: HorseshoeLikelihoodData) -> float:
    """Return the marginal log likelihood of τ, up to a constant."""
    _update_density(tau, data)
    total = 0.0
    for i in range(data.x.size):
        total += data.multiplicities[i] * log(data.density[i])
    return total


@no_allocation
def _compute_score(tau: float, data: HorseshoeLikelihoodData) -> float:
    """Return the derivative of the marginal log likelihood in log τ."""
    _update_density(tau, data)
    total = 0.0
    for i in range(data.x.size):
        total += data.multiplicities[i] * (data.density_derivative[i] / data.density[i])
    return total


_maximize_likelihood = make_maximiser(_compute_log_likelihood, _compute_score)


def _compute_likelihoods(x: FloatArray, sigma: FloatArray, variances: FloatArray) -> FloatArray:
    """Return the likelihoods by component and observation."""
    likelihoods = np.empty((variances.size, x.size))
    has_equal_sigma = is_homoscedastic(sigma)
    for j in range(variances.size):
        fill_likelihoods(x, sigma, has_equal_sigma, variances[j], likelihoods[j])
    return likelihoods


def fit_global_scale(
    x: FloatArray, sigma: FloatArray, nodes: QuadratureNodes, low: float, high: float
) -> float:
    """Return the τ in [low, high] that maximises the marginal likelihood.

    Args:
        x: The observations, shape (k,).
        sigma: Their standard deviations, shape (k,).
        nodes: The result of `make_quadrature_nodes`. Its pole variance is overwritten.
        low: The lower bound on τ, in the units of x.
        high: The upper bound on τ. It must not exceed the maximum σ, as the nodes must extend far beyond τ.
    """
    component_count = nodes.variances.size
    x, sigma, multiplicities = pool_observations(x, sigma, component_count)
    likelihoods = _compute_likelihoods(x, sigma, nodes.variances)
    weights = np.empty(component_count)
    density = np.empty(x.size)
    density_derivative = np.empty(x.size)
    data = HorseshoeLikelihoodData(
        nodes,
        x,
        sigma,
        is_homoscedastic(sigma),
        multiplicities,
        likelihoods,
        weights,
        density,
        density_derivative,
    )
    scan_origin = 0.0
    return _maximize_likelihood(low, high, scan_origin, SCAN_RATIO, data)


def compute_mixture_components(tau: float, nodes: QuadratureNodes) -> tuple[FloatArray, FloatArray]:
    """Return the variances and the weights of the components for this τ, each of shape (m + 1,).

    The variances are `nodes.variances` itself, whose last entry, the pole's, each call overwrites.
    """
    weights = np.empty(nodes.variances.size)
    _update_mixture(tau, nodes, weights)
    return nodes.variances, weights
