"""Discretisation of the nonparametric MLE of a prior: the data are binned, and the atoms lie on a grid.

Bins and grid points are spaced evenly in position: the model's variance-stabilising scale, on which x has the
standard deviation σ. The model supplies `position` and the flag `is_discrete` as compile-time constants.
"""

import math

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.solvers.observations import WeightedObservations
from riskmc.jit.options import no_inline
from riskmc.models.likelihood import is_discrete, position
from riskmc.numerics.sorting import count_unique, label_pairs, shell_sort, take
from riskmc.numerics.vectors import find_magnitude_range

GRID_POINTS_PER_SIGMA = 16
BINS_PER_SIGMA = 8

MAX_K_WITHOUT_SIGMA_ROUNDING = 10_000
"""The number of coordinates above which different values of σ may share a bin."""

SIGMA_LEVELS_PER_DOUBLING = 32.0
"""The number of levels to which σ is then rounded, per factor of 2. The σ in one bin agree to about 2%."""

KEY_STRIDE = 4096.0
"""The multiplier of the bin index of x in the key KEY_STRIDE·index + level of σ."""

ATOM_RADIUS = 1.5
"""The half-width of the grid about each x, in units of σ rounded down to the minimum σ times a power of 2."""

LATTICE_COUNT = 256
"""The maximum number of evenly spaced lattices in the grid. Each has twice the spacing of the previous."""

# The columns of the array `sums`, one row per bin. The deviations d are taken about ORIGIN, one x of the bin.
ORIGIN, SUM_D, SUM_D2, SUM_D3, SUM_SIGMA = range(5)
COLUMN_COUNT = 5


@no_inline
def bin_observations(x: FloatArray, sigma: FloatArray, origin: float) -> WeightedObservations:
    """Replace the x in each bin by at most two weighted points that match its size and first three moments.

    Args:
        x: The observations, shape (k,).
        sigma: Their standard deviations in position, shape (k,).
        origin: The position on which the bins are aligned.

    Returns:
        The points, in ascending order of x.
    """
    k = x.size
    min_sigma, max_sigma = find_magnitude_range(sigma)
    # Observations with equal keys share a bin. With unequal σ and small k, discrete observations share one
    # only if both x and σ are equal, and continuous ones never do.
    keys = label_pairs(x, sigma) if is_discrete and min_sigma < max_sigma else np.empty(k)
    for i in range(k):
        offset = (position(x[i]) - origin) * BINS_PER_SIGMA
        if min_sigma == max_sigma:
            # Adding 0.5 merges −0.0 and 0.0, whose hashes differ.
            keys[i] = np.rint(offset / min_sigma) + 0.5
        elif k > MAX_K_WITHOUT_SIGMA_ROUNDING:
            level = np.rint(SIGMA_LEVELS_PER_DOUBLING * math.log2(sigma[i] / min_sigma))
            rounded_sigma = min_sigma * 2.0 ** (level / SIGMA_LEVELS_PER_DOUBLING)
            keys[i] = KEY_STRIDE * np.rint(offset / rounded_sigma) + level
        elif not is_discrete:
            keys[i] = i
    _, bin_sizes, labels = count_unique(keys)

    sums = np.zeros((bin_sizes.size, COLUMN_COUNT))
    for i in range(k):
        sums[labels[i], ORIGIN] = x[i]
    for i in range(k):
        bin_index = labels[i]
        deviation = x[i] - sums[bin_index, ORIGIN]
        sums[bin_index, SUM_D] += deviation
        sums[bin_index, SUM_D2] += deviation * deviation
        sums[bin_index, SUM_D3] += deviation * deviation * deviation
        sums[bin_index, SUM_SIGMA] += sigma[i]

    pooled_x = np.empty(2 * bin_sizes.size)
    pooled_sigma = np.empty(2 * bin_sizes.size)
    multiplicities = np.empty(2 * bin_sizes.size)
    n = 0
    for bin_index in range(bin_sizes.size):
        bin_size = bin_sizes[bin_index]
        mean = sums[bin_index, SUM_D] / bin_size
        second_moment = sums[bin_index, SUM_D2] / bin_size
        third_moment = sums[bin_index, SUM_D3] / bin_size
        variance = second_moment - mean * mean
        mean_sigma = min_sigma if min_sigma == max_sigma else sums[bin_index, SUM_SIGMA] / bin_size
        pooled_sigma[n] = pooled_sigma[n + 1] = mean_sigma
        pooled_x[n] = sums[bin_index, ORIGIN] + mean
        multiplicities[n] = bin_size
        if variance > 0.0:  # Two-point Gaussian quadrature, with nodes at mean + skew_offset ± radius.
            third_central_moment = third_moment - mean * (3.0 * second_moment - 2.0 * mean * mean)
            skew_offset = 0.5 * third_central_moment / variance
            radius = math.sqrt(variance + skew_offset * skew_offset)
            pooled_x[n + 1] = pooled_x[n] + skew_offset + radius
            multiplicities[n + 1] = bin_size * (0.5 - 0.5 * skew_offset / radius)
            pooled_x[n] += skew_offset - radius
            multiplicities[n] -= multiplicities[n + 1]
            n += 1
        n += 1
    order = shell_sort(pooled_x[:n])
    return WeightedObservations(pooled_x[:n], take(pooled_sigma, order), take(multiplicities, order))


@no_inline
def make_grid(positions: FloatArray, sigma: FloatArray, origin: float, low: float, high: float) -> FloatArray:
    """Return the positions at which the prior may have atoms, in ascending order.

    Each observation contributes its nearest lattice point and ATOM_RADIUS·GRID_POINTS_PER_SIGMA more on each
    side. The spacing is σ/GRID_POINTS_PER_SIGMA for the minimum σ, and doubles with each full doubling of σ.

    Args:
        positions: The positions of the observations in ascending order, shape (n,).
        sigma: Their standard deviations in position, shape (n,).
        origin: A point of every lattice.
        low: The minimum position, to which lower points are clipped.
        high: The maximum position, to which higher points are clipped.
    """
    min_spacing = find_magnitude_range(sigma)[0] / GRID_POINTS_PER_SIGMA
    index_radius = ATOM_RADIUS * GRID_POINTS_PER_SIGMA
    grid = np.empty(0)
    point_count = 0
    for pass_index in range(2):  # The first pass counts the points, and the second stores them.
        grid = np.empty(point_count)
        point_count = 0
        last_indices = np.full(LATTICE_COUNT, -math.inf)  # The last point generated on each lattice.
        for i in range(positions.size):
            doublings = math.log2(sigma[i] / (min_spacing * GRID_POINTS_PER_SIGMA))
            lattice = min(int(doublings + 1e-9), last_indices.size - 1)  # 1e-9 absorbs rounding error.
            spacing = min_spacing * 2.0**lattice
            centre_index = np.rint((positions[i] - origin) / spacing)
            min_index = np.floor((low - origin) / spacing)
            first_index = max(centre_index - index_radius, min_index, last_indices[lattice] + 1.0)
            last_indices[lattice] = min(centre_index + index_radius, np.ceil((high - origin) / spacing))
            for j in range(int(last_indices[lattice] - first_index) + 1):
                if pass_index == 1:
                    grid[point_count] = min(max(origin + (first_index + j) * spacing, low), high)
                point_count += 1

    shell_sort(grid)
    distinct_count = 1
    for j in range(1, grid.size):
        if grid[j] > grid[distinct_count - 1]:
            grid[distinct_count] = grid[j]
            distinct_count += 1
    return grid[:distinct_count]
