"""Maximum likelihood for mixture weights, by the constrained Newton method of Wang (2007).

Observation i has multiplicity nᵢ and likelihood Lᵢⱼ under component j. The weights w ≥ 0 maximise
Σᵢ nᵢ log fᵢ − Σⱼ wⱼ, where fᵢ = Σⱼ Lᵢⱼwⱼ; at the maximum they sum to k = Σᵢ nᵢ. Each iteration adds the local
maxima of the gradient to the support, and takes a Newton step subject to w ≥ 0. Few weights are positive, so
each step is cheap.

An *atom* is a component that is a point mass on a grid of θ. The *support* is the components with w > 0.
Callers scale each observation's likelihoods so that their maximum over the components is about 1.
"""

import numpy as np

from riskmc.arrays import FloatArray, IntArray
from riskmc.estimators.solvers.npmle.gradient import (
    UNFILLED_ROW_MARKER,
    LazyLikelihoods,
    find_gradient_maxima,
)
from riskmc.jit.options import no_allocation, no_inline
from riskmc.numerics.elementary import log
from riskmc.numerics.sorting import take
from riskmc.numerics.vectors import add_multiple, dot

GRADIENT_TOLERANCE = 1e-10
"""The tolerance on the gradient Σᵢ nᵢLᵢⱼ/fᵢ − 1, which at the maximum is 0 where w > 0 and ≤ 0 elsewhere."""

MAX_NEWTON_STEPS = 200

SCAN_STRIDE = 8
"""The stride, in atoms, of the scan for gradient maxima. Atoms are σ/16 apart, for the noise sd σ."""

MAX_FULL_SCAN_OBSERVATIONS = 256
"""The maximum number of observations for which a final scan of every grid point is cheap.

That scan finds the rare, almost flat maxima that SCAN_STRIDE misses.
"""

# Regularisation of the Hessian's diagonal, because neighbouring atoms are nearly collinear.
RELATIVE_RIDGE = 1e-10
ABSOLUTE_RIDGE = 1e-30

MAX_PIVOTS_PER_WEIGHT = 10
"""The iteration limit of `_solve_quadratic_program`, as a multiple of the number of weights."""

ARMIJO_FRACTION = 0.25
"""The fraction of the increase predicted by the directional derivative that a step must achieve."""

MAX_UNCHECKED_CHANGE = 0.25
"""The relative change in every fᵢ below which the quadratic model guarantees an increase."""

MIN_DENSITY_FRACTION = 0.1
"""The fraction of min(fᵢ, nᵢ) below which no step may take fᵢ.

At the maximum no gradient is positive, so fᵢ ≥ nᵢ·maxⱼ Lᵢⱼ ≈ nᵢ. Newton's method recovers slowly from far
below that.
"""


@no_inline
@no_allocation
def _pivot_tableau(tableau: FloatArray, index: int) -> None:
    """Apply a Gauss-Jordan pivot, which switches one weight between free and fixed at 0."""
    pivot_row = tableau[index]
    scale = 1.0 / tableau[index, index]
    pivot_row[index] = 1.0
    for j in range(pivot_row.size):
        pivot_row[j] *= scale
    for i in range(pivot_row.size - 1):
        if i != index:
            factor = tableau[i, index]
            tableau[i, index] = 0.0
            add_multiple(tableau[i], -factor, pivot_row)


@no_inline
def _solve_quadratic_program(tableau: FloatArray, initial_weights: FloatArray) -> FloatArray:
    """Return the w ≥ 0 that maximises g·d − ½d·Hd, where d = w − initial_weights.

    This is the active-set method of Lawson and Hanson. The tableau starts as [H | g]: the negative Hessian
    and the gradient. After pivoting, its last column holds the optimal value of each free weight, and the
    gradient of each weight fixed at 0.
    """
    size = initial_weights.size
    weights = initial_weights.copy()
    is_free = np.zeros(size)  # 1 or 0.
    for j in range(size):
        if initial_weights[j] > 0.0:
            _pivot_tableau(tableau, j)
            tableau[j, size] += initial_weights[j]
            is_free[j] = 1.0
    for _ in range(MAX_PIVOTS_PER_WEIGHT * size):
        # Move toward the optimum of the free weights, until one of them reaches 0.
        pivot_index = -1  # The weight to fix or free, or −1 for none.
        step = 1.0
        for j in range(size):
            if is_free[j] and tableau[j, size] < 0.0 and weights[j] < step * (weights[j] - tableau[j, size]):
                pivot_index = j
                step = weights[j] / (weights[j] - tableau[j, size])
        for j in range(size):
            weights[j] = max(weights[j] + is_free[j] * step * (tableau[j, size] - weights[j]), 0.0)
        if pivot_index < 0:  # No weight reached 0: free the fixed weight that has the maximum gradient.
            max_gradient = 0.1 * GRADIENT_TOLERANCE
            for j in range(size):
                if not is_free[j] and tableau[j, size] > max_gradient:
                    pivot_index = j
                    max_gradient = tableau[j, size]
            if pivot_index < 0:
                break
        weights[pivot_index] = 0.0
        is_free[pivot_index] = 1.0 - is_free[pivot_index]
        _pivot_tableau(tableau, pivot_index)
    return weights


@no_inline
@no_allocation
def _search_step_length(
    counts: FloatArray, density: FloatArray, density_change: FloatArray, weight_sum_change: float
) -> float:
    """Return a step length by Armijo backtracking, given the nᵢ, the fᵢ, and a full step's Δf and ΔΣw."""
    directional_derivative = -weight_sum_change
    max_relative_change = 0.0
    step = 1.0
    for i in range(counts.size):
        directional_derivative += counts[i] * density_change[i] / density[i]
        max_relative_change = max(max_relative_change, abs(density_change[i]) / density[i])
        while density[i] + step * density_change[i] < MIN_DENSITY_FRACTION * min(density[i], counts[i]):
            step *= 0.5
    while step * max_relative_change > MAX_UNCHECKED_CHANGE:
        increase = -step * weight_sum_change
        for i in range(counts.size):
            increase += counts[i] * log(1.0 + step * density_change[i] / density[i])
        if increase >= ARMIJO_FRACTION * step * directional_derivative:
            break
        step *= 0.5
    return step


@no_inline
def take_newton_step(
    likelihoods: FloatArray,
    counts: FloatArray,
    density: FloatArray,
    curvature: FloatArray,
    weights: FloatArray,
    gradient: FloatArray,
    active_indices: IntArray,
) -> None:
    """Take one damped Newton step in the active weights, subject to w ≥ 0.

    Args:
        likelihoods: L by component and observation, shape (m, n). Only the active rows are read.
        counts: The multiplicities nᵢ, shape (n,).
        density: The marginal densities fᵢ, shape (n,), which are updated in place.
        curvature: nᵢ/fᵢ², shape (n,).
        weights: The weights w, shape (m,), which are updated in place.
        gradient: The gradient in w, shape (m,). Only the active entries are read.
        active_indices: The components whose weights may change.
    """
    active_count = active_indices.size
    n = counts.size
    scaled_likelihoods = np.empty(n)
    tableau = np.empty((active_count, active_count + 1))
    for row in range(active_count):
        row_likelihoods = likelihoods[active_indices[row]]
        for i in range(n):
            scaled_likelihoods[i] = row_likelihoods[i] * curvature[i]
        for column in range(row + 1):
            hessian_entry = dot(likelihoods[active_indices[column]], scaled_likelihoods)
            tableau[row, column] = tableau[column, row] = hessian_entry
        tableau[row, row] = tableau[row, row] * (1.0 + RELATIVE_RIDGE) + ABSOLUTE_RIDGE
        tableau[row, active_count] = gradient[active_indices[row]]
    initial_weights = take(weights, active_indices)
    target_weights = _solve_quadratic_program(tableau, initial_weights)

    density_change = np.zeros(n)
    weight_sum_change = 0.0
    for j in range(active_count):
        add_multiple(density_change, target_weights[j] - initial_weights[j], likelihoods[active_indices[j]])
        weight_sum_change += target_weights[j] - initial_weights[j]
    step = _search_step_length(counts, density, density_change, weight_sum_change)
    add_multiple(density, step, density_change)
    for j in range(active_count):
        weights[active_indices[j]] = (1.0 - step) * initial_weights[j] + step * target_weights[j]


@no_inline
def maximize_grid_likelihood(
    likelihoods: LazyLikelihoods,
    counts: FloatArray,
    density: FloatArray,
    weights: FloatArray,
    tolerance: float,
) -> int:
    """Maximise the likelihood over the weights of consecutive grid points.

    Args:
        likelihoods: The likelihoods of m atoms and n observations. Its matrix is reset, then filled lazily.
        counts: The multiplicities nᵢ, shape (n,).
        density: The marginal densities fᵢ, shape (n,), which are updated in place.
        weights: The weights w, shape (m,), which are updated in place.
        tolerance: The iteration stops once |gradient| ≤ tolerance on the support and at its local maxima.

    Returns:
        The number of Newton steps.
    """
    matrix = likelihoods.matrix
    atom_count, n = matrix.shape
    gradient = np.empty(atom_count)
    is_maximum = np.empty(atom_count, np.bool_)
    active_indices = np.empty(atom_count, np.int64)
    count_ratios = np.empty(n)
    curvature = np.empty(n)
    for j in range(atom_count):
        matrix[j, 0] = UNFILLED_ROW_MARKER
    step_count = 0
    stride = SCAN_STRIDE
    while step_count < MAX_NEWTON_STEPS:
        for i in range(n):
            count_ratios[i] = counts[i] / density[i]
            curvature[i] = count_ratios[i] / density[i]
        find_gradient_maxima(likelihoods, count_ratios, weights, gradient, is_maximum, stride)
        active_count = 0
        max_gradient = 0.0
        for j in range(atom_count):
            if weights[j] > 0.0 or is_maximum[j]:
                active_indices[active_count] = j
                max_gradient = max(max_gradient, abs(gradient[j]))
                active_count += 1
        if max_gradient <= tolerance:
            if stride == 1 or n > MAX_FULL_SCAN_OBSERVATIONS:
                break
            stride = 1
            continue
        take_newton_step(matrix, counts, density, curvature, weights, gradient, active_indices[:active_count])
        step_count += 1
    return step_count
