"""The search for the soft threshold that minimises Stein's unbiased risk estimate (SURE), with σ = 1.

For k coordinates, SURE(t) = k + Σ min(xᵢ², t²) − 2#{|xᵢ| ≤ t}; the code omits the constant k. SURE increases
between successive values of |x|, so its minimum is at 0 or at some |xᵢ|.
"""

import math

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.jit.options import no_allocation
from riskmc.numerics.sorting import shell_sort

MAX_EXHAUSTIVE_SEARCH_SIZE = 16
"""The largest k for which evaluating every threshold is faster than building a histogram."""

MAX_BIN_COUNT = 50_000
"""The limit on the number of bins in the histogram. A bin index must fit in 16 bits."""

PRUNING_TOLERANCE = 1e-9
"""The margin per coordinate by which a bin's SURE must provably exceed the minimum for it to be skipped."""


@no_allocation
def _compute_sure(x: FloatArray, threshold: float) -> float:
    """Return SURE − k for soft thresholding at `threshold`."""
    total = 0.0
    for i in range(x.size):
        total += x[i] * x[i] - 2.0 if abs(x[i]) <= threshold else threshold * threshold
    return total


def _search_by_histogram(x: FloatArray, max_threshold: float) -> float:
    """Return the |xᵢ| ≤ `max_threshold` that minimises SURE, or 0 if that is no worse.

    A histogram of |x| bounds SURE on each bin, so only the few bins that may contain the minimum are sorted.
    """
    k = x.size
    bin_count = min(int(2.0 * k**0.75), MAX_BIN_COUNT)
    bin_width = max_threshold / (bin_count - 0.5)  # `max_threshold` is in the middle of the last bin.

    # Element b + 1 of `counts` and `sums` holds the count and Σ(x² − 2) of bin b. The extra bin, with the
    # index `bin_count`, is for |x| > max_threshold.
    bin_statistics = np.zeros((3, bin_count + 2))
    counts = bin_statistics[0]
    sums = bin_statistics[1]
    lower_bounds = bin_statistics[2]
    bin_indices = np.empty(k, np.uint16)
    for i in range(k):
        bin_indices[i] = np.int32(abs(x[i]) / bin_width if abs(x[i]) <= max_threshold else bin_count)
    for i in range(k):
        counts[bin_indices[i] + 1] += 1.0
        sums[bin_indices[i] + 1] += x[i] * x[i] - 2.0

    # Make `counts` and `sums` cumulative. Bound SURE from below on each bin, and its minimum from above.
    # The lower bound sets t and the bin's |x| to its left edge. The upper bound is SURE at a right edge.
    best_threshold = 0.0
    min_sure = _compute_sure(x, 0.0)
    upper_bound = min_sure
    lower_bounds[bin_count] = math.inf
    count = total = 0.0
    for b in range(bin_count):
        lower_bounds[b] = total - 2.0 * counts[b + 1] + (k - count) * (b * bin_width) ** 2
        count += counts[b + 1]
        total += sums[b + 1]
        counts[b + 1] = count
        sums[b + 1] = total
        upper_bound = min(upper_bound, total + (k - count) * ((b + 1) * bin_width) ** 2)

    candidates = np.empty(k)
    candidate_count = 0
    for i in range(k):  # Select the |x| in the bins that may contain the minimum, without branching.
        candidates[candidate_count] = abs(x[i])
        candidate_count += lower_bounds[bin_indices[i]] <= upper_bound + PRUNING_TOLERANCE * k
    shell_sort(candidates[:candidate_count])

    current_bin = -1
    for i in range(candidate_count):
        threshold = candidates[i]
        if int(threshold / bin_width) != current_bin:
            current_bin = int(threshold / bin_width)
            count = counts[current_bin]
            total = sums[current_bin]
        count += 1.0
        total += threshold * threshold - 2.0
        sure = total + (k - count) * threshold * threshold
        if sure < min_sure:
            best_threshold = threshold
            min_sure = sure
    return best_threshold


def find_sure_threshold(x: FloatArray, max_threshold: float) -> float:
    """Return the threshold in [0, `max_threshold`] that minimises SURE for x, which has shape (k,)."""
    if x.size > MAX_EXHAUSTIVE_SEARCH_SIZE:
        return _search_by_histogram(x, max_threshold)
    best_threshold = 0.0
    min_sure = math.inf
    for i in range(-1, x.size):  # The index −1 stands for the threshold 0.
        threshold = abs(x[i]) if i >= 0 else 0.0
        sure = _compute_sure(x, threshold)
        if (threshold <= max_threshold) & (sure < min_sure):
            best_threshold = threshold
            min_sure = sure
    return best_threshold
