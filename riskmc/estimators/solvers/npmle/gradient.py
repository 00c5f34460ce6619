"""The gradient Σᵢ nᵢLᵢⱼ/fᵢ − 1 of the NPMLE's objective on a grid of atoms, and its local maxima.

The nonparametric MLE of the prior has the atom weights w ≥ 0 that maximise Σᵢ nᵢ log fᵢ − Σⱼ wⱼ. Observation
i has multiplicity nᵢ, likelihood Lᵢⱼ at atom j, and marginal density fᵢ = Σⱼ Lᵢⱼwⱼ. The support is the atoms
of positive weight. Likelihoods and gradients are computed only where the search needs them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskmc.arrays import FloatArray
from riskmc.jit.options import no_allocation, no_inline
from riskmc.models.likelihood import log_likelihoods
from riskmc.numerics.elementary import exp_or_zero
from riskmc.numerics.vectors import dot

UNKNOWN_GRADIENT = -2.0
"""The marker of a gradient that has not been computed. Every gradient is at least −1."""

UNFILLED_ROW_MARKER = -1.0
"""The first entry of a row of likelihoods that has not been computed."""

NEAR_CONVERGENCE_GRADIENT = 1e-6
"""The absolute gradient below which the neighbours of a support point are searched.

Near convergence, a barely positive maximum beside a support point may lie between the scanned points.
"""


class LazyLikelihoods(NamedTuple):
    """A likelihood matrix whose rows are computed on first use."""

    matrix: FloatArray
    """L by atom and observation. An extra last column, if any, stands for all observations of large σ."""
    x: FloatArray
    inverse_sigma: FloatArray
    atoms: FloatArray
    aggregate_likelihoods: FloatArray
    """The values of that extra column, if there is one: see `npmle.prior`."""


@no_inline
@no_allocation
def fill_atom_likelihoods(x: FloatArray, inverse_sigma: FloatArray, atom: float, out: FloatArray) -> None:
    """Compute the likelihood of θ = atom for each x, relative to its maximum over θ.

    Args:
        x: The observations, shape (n,).
        inverse_sigma: 1/σ, shape (n,).
        atom: The value of θ.
        out: The array whose first n entries receive the result.
    """
    log_likelihoods(x, inverse_sigma, atom, out)  # The model's function, bound at compile time.
    for i in range(x.size):
        out[i] = exp_or_zero(out[i])


@no_inline
@no_allocation
def _evaluate_gradient(
    likelihoods: LazyLikelihoods, count_ratios: FloatArray, gradient: FloatArray, index: int
) -> float:
    """Return the gradient at one grid point and cache it in `gradient`, or UNKNOWN_GRADIENT off the grid."""
    if not 0 <= index < gradient.size:
        return UNKNOWN_GRADIENT
    if gradient[index] == UNKNOWN_GRADIENT:
        row = likelihoods.matrix[index]
        if row[0] < 0.0:  # This is UNFILLED_ROW_MARKER.
            fill_atom_likelihoods(likelihoods.x, likelihoods.inverse_sigma, likelihoods.atoms[index], row)
            if row.size > likelihoods.x.size:
                row[-1] = likelihoods.aggregate_likelihoods[index]
        gradient[index] = dot(row, count_ratios) - 1.0
    return float(gradient[index])


@no_allocation
def _find_local_maximum(
    likelihoods: LazyLikelihoods, count_ratios: FloatArray, gradient: FloatArray, index: int, step: int
) -> int:
    """Return the index of a local maximum of the gradient, by pattern search with a halving `step`."""
    while step:
        best_index = index
        for neighbour in range(index - step, index + step + 1, 2 * step):
            if _evaluate_gradient(likelihoods, count_ratios, gradient, neighbour) > gradient[best_index]:
                best_index = neighbour
        if step > 1 or best_index == index:  # Steps of 1 continue for as long as they improve.
            step //= 2
        index = best_index
    return index


@no_inline
@no_allocation
def find_gradient_maxima(
    likelihoods: LazyLikelihoods,
    count_ratios: FloatArray,
    weights: FloatArray,
    gradient: FloatArray,
    is_maximum: NDArray[np.bool_],
    stride: int,
) -> None:
    """Find the non-negative local maxima of the gradient, by a coarse scan and then local searches.

    Args:
        likelihoods: The likelihoods of m atoms and n observations.
        count_ratios: nᵢ/fᵢ, shape (n,).
        weights: The current weights, shape (m,).
        gradient: The array that receives the gradient on the support and at the maxima, shape (m,). Other
            entries may be UNKNOWN_GRADIENT.
        is_maximum: The array that receives a mask of the maxima, shape (m,).
        stride: The spacing of the scan, in grid points.
    """
    for j in range(gradient.size):
        gradient[j] = UNKNOWN_GRADIENT
        is_maximum[j] = False
    for j in range(gradient.size):
        is_scan_point = j % stride == 0 or j == gradient.size - 1
        if not (is_scan_point or weights[j] > 0.0):
            continue
        value = _evaluate_gradient(likelihoods, count_ratios, gradient, j)
        is_scan_maximum = is_scan_point
        if is_scan_point:
            for neighbour in range(j - stride, j + stride + 1, 2 * stride):
                is_scan_maximum &= value >= _evaluate_gradient(likelihoods, count_ratios, gradient, neighbour)
        if is_scan_maximum or (weights[j] > 0.0 and abs(value) < NEAR_CONVERGENCE_GRADIENT):
            initial_step = stride // 2 if is_scan_maximum else 1
            maximum_index = _find_local_maximum(likelihoods, count_ratios, gradient, j, initial_step)
            is_maximum[maximum_index] = gradient[maximum_index] >= 0.0
