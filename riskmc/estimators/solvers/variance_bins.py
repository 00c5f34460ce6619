"""Bins of equal width in log v, where v = σ², and their statistics, for `builtin.group_linear`."""

import math

import numpy as np

from riskmc.arrays import FloatArray, IntArray
from riskmc.jit.options import no_allocation
from riskmc.numerics.sorting import search_sorted
from riskmc.numerics.vectors import find_magnitude_range

SIGMA_TOLERANCE = 1e-12
"""The relative difference below which two values of σ, or a σ and a bin edge, count as equal."""

# The rows of the array of statistics that `compute_bin_statistics` returns. The last two are its workspace.
COUNT_ROW = 0
MEAN_ROW = 1
SUM_OF_SQUARES_ROW = 2
MEAN_VARIANCE_ROW = 3
MAX_VARIANCE_ROW = 4
ORIGIN_ROW = 5
EDGE_ROW = 6
ROW_COUNT = 7


@no_allocation
def compute_bin_count(sigma: FloatArray) -> int:
    """Return ⌊k^⅓⌋ for k values of σ, or 1 if their relative range is at most 2·SIGMA_TOLERANCE per bin."""
    min_sigma, max_sigma = find_magnitude_range(sigma)
    count = 1
    while (count + 1) * (count + 1) * (count + 1) <= sigma.size:
        count += 1
    return count if max_sigma - min_sigma > 2.0 * count * SIGMA_TOLERANCE * min_sigma else 1


def compute_bin_statistics(x: FloatArray, sigma: FloatArray, bin_count: int) -> tuple[IntArray, FloatArray]:
    """Assign each coordinate to a bin, and compute each bin's n, x̄, Σ(x − x̄)², v̄ and max v.

    The edges are values of σ, lowered by SIGMA_TOLERANCE so that a bin includes its nominal lower edge. A
    bin's sums are taken about its first x, its origin, to avoid cancellation.

    Args:
        x: The observations, shape (k,).
        sigma: Their standard deviations, shape (k,).
        bin_count: The result of `compute_bin_count`.

    Returns:
        The bin index of each coordinate, shape (k,), and the statistics, shape (ROW_COUNT, bin_count + 1).
        Column b describes bin b; the last column holds only an edge.
    """
    bin_indices = np.empty(x.size, np.int64)
    statistics = np.zeros((ROW_COUNT, bin_count + 1))
    min_sigma, max_sigma = find_magnitude_range(sigma)
    edges = statistics[EDGE_ROW]
    edge_ratio = (max_sigma / min_sigma) ** (1.0 / bin_count)
    edges[0] = min_sigma * (1.0 - SIGMA_TOLERANCE)
    edges[bin_count] = math.inf
    for bin_index in range(1, bin_count):
        edges[bin_index] = edges[bin_index - 1] * edge_ratio

    i = 0
    while i < x.size:  # Consecutive coordinates in one bin are summed before `statistics` is updated.
        bin_index = search_sorted(edges, sigma[i]) - 1
        if statistics[COUNT_ROW, bin_index] == 0.0:
            statistics[ORIGIN_ROW, bin_index] = x[i]
        lower_edge = edges[bin_index]
        upper_edge = edges[bin_index + 1]
        origin = statistics[ORIGIN_ROW, bin_index]
        start = i
        deviation_sum = sum_of_squares = variance_sum = max_variance = 0.0
        while i < x.size and lower_edge < sigma[i] <= upper_edge:
            deviation = x[i] - origin
            variance = sigma[i] * sigma[i]
            deviation_sum += deviation
            sum_of_squares += deviation * deviation
            variance_sum += variance
            max_variance = variance if variance > max_variance else max_variance
            bin_indices[i] = bin_index
            i += 1
        statistics[COUNT_ROW, bin_index] += i - start
        statistics[MEAN_ROW, bin_index] += deviation_sum
        statistics[SUM_OF_SQUARES_ROW, bin_index] += sum_of_squares
        statistics[MEAN_VARIANCE_ROW, bin_index] += variance_sum
        statistics[MAX_VARIANCE_ROW, bin_index] = max(statistics[MAX_VARIANCE_ROW, bin_index], max_variance)

    for bin_index in range(bin_count):
        count = max(statistics[COUNT_ROW, bin_index], 1.0)
        mean_deviation = statistics[MEAN_ROW, bin_index] / count
        statistics[SUM_OF_SQUARES_ROW, bin_index] -= count * mean_deviation * mean_deviation
        statistics[MEAN_ROW, bin_index] = statistics[ORIGIN_ROW, bin_index] + mean_deviation
        statistics[MEAN_VARIANCE_ROW, bin_index] /= count
    return bin_indices, statistics
