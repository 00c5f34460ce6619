"""Poisson and binomial variates for fixed parameters, by inversion with a guide table (indexed search).

A count Z is one variate. The lookup tables of all distributions are concatenated. The layout at `offset` is:

    cdf[offset]                         the minimum count
    cdf[offset + 1]                     the number n of entries
    cdf[offset + HEADER_SIZE + i]       P(Z ≤ minimum count + i), for i < n
    guide[offset + HEADER_SIZE + j]     the i at which to start the search for a uniform in [j/n, (j + 1)/n)
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskmc.arrays import FloatArray, IntArray
from riskmc.jit.entry_points import entry_point

type GuideArray = NDArray[np.uint32]

NO_TABLE = -1
"""The offset for a mean that has no table."""
HEADER_SIZE = 2
MAX_TABLE_ENTRIES = 2**21
"""The default limit on the entries for one vector of means. A vector that needs more gets no tables."""
MIN_TABLE_SIZE = 64
LOWER_TAIL_SDS = 9.0
"""A table starts this many Poisson standard deviations below the mean."""
MIN_RELATIVE_PROBABILITY = 1e-30
"""The probability, relative to that of the minimum count, below which the upper tail is truncated."""
GUIDE_MARGIN = 1e-6
"""The fraction of 1/n by which each guide interval is extended downward, to allow for rounding."""


class CountTables(NamedTuple):
    """The concatenated tables for a sequence of means."""

    offsets: IntArray
    """The offset of each mean's table, or NO_TABLE."""
    cdf: FloatArray
    guide: GuideArray


NO_TABLES = CountTables(np.empty(0, np.int64), np.empty(0), np.empty(0, np.uint32))


def find_search_start(cdf: FloatArray, guide: GuideArray, offset: int, entry_count: float, u: float) -> int:
    """Return the index at which to search for `u`: the guide's, after one step without a branch.

    Args:
        cdf, guide, offset, entry_count, u: As in `look_up_count`.
    """
    # The indices are unsigned, so that numba omits its test for a negative index.
    start = np.uint64(offset + HEADER_SIZE)
    index = np.uint64(guide[start + np.uint64(np.int64(u * entry_count))])
    return int(np.int64(index + np.uint64(u > cdf[start + index])))


def search_count(cdf: FloatArray, offset: int, min_count: float, index: int, u: float) -> float:
    """Complete `look_up_count`.

    Args:
        cdf, offset, min_count, u: As in `look_up_count`.
        index: The result of `find_search_start`.
    """
    while u > cdf[np.uint64(offset + HEADER_SIZE + index)]:
        index += 1
    return min_count + float(index)


def look_up_count(
    cdf: FloatArray, guide: GuideArray, offset: int, min_count: float, entry_count: float, u: float
) -> float:
    """Return the smallest count whose cumulative probability is at least `u`.

    Args:
        cdf, guide: The arrays of a `CountTables`.
        offset: The offset of the table.
        min_count, entry_count: The table's header, which the caller loads once for many calls.
        u: A uniform variate.
    """
    return search_count(cdf, offset, min_count, find_search_start(cdf, guide, offset, entry_count, u), u)


def compute_table_sizes(means: FloatArray) -> IntArray:
    """Return each mean's entry count: 9 sd below it and 10 sd + 32 above, omitting a mass below 1e-17."""
    return np.array(np.maximum(MIN_TABLE_SIZE, 19 * np.sqrt(means) + 32), np.int64)


@entry_point
def _fill_tables(
    means: FloatArray,
    success_probabilities: FloatArray,
    offsets: IntArray,
    cdf: FloatArray,
    guide: GuideArray,
) -> None:
    """Write the table of each mean i to the entries from `offsets[i]` up to `offsets[i + 1]`."""
    for i in range(means.size):
        mean = means[i]
        p = success_probabilities[i]
        start = offsets[i] + HEADER_SIZE
        entry_count = offsets[i + 1] - start
        min_count = max(0.0, np.floor(mean - LOWER_TAIL_SDS * math.sqrt(mean)))
        cdf[start - 2] = min_count
        cdf[start - 1] = entry_count

        weight = 1.0
        total_weight = 0.0
        for index in range(entry_count):
            total_weight += weight
            cdf[start + index] = total_weight
            count = min_count + index
            effective_mean = max(mean - count * p, 0.0) / (1.0 - p)  # (count + 1)·P(count + 1)/P(count)
            weight = weight * effective_mean / (count + 1.0) if weight > MIN_RELATIVE_PROBABILITY else 0.0
        for index in range(entry_count):
            cdf[start + index] /= total_weight

        search_start = 0
        for index in range(entry_count):
            while cdf[start + search_start] < (index - GUIDE_MARGIN) / entry_count:
                search_start += 1
            guide[start + index] = search_start


def _is_within_limit(parameters: NDArray[np.inexact], max_entries: int) -> bool:
    """Return whether the tables for the distinct `parameters` (mean + 1j·probability) fit `max_entries`."""
    if parameters.size >= 4 * max_entries:  # A vector this long gets no tables, which avoids sorting it.
        return False
    return bool(compute_table_sizes(np.unique(parameters).real).sum() <= max_entries)


def build_count_tables(
    mean_vectors: list[FloatArray],
    max_entries: int = MAX_TABLE_ENTRIES,
    success_probabilities: FloatArray | None = None,
) -> CountTables:
    """Build the tables for the concatenation of `mean_vectors`. Equal distributions share a table.

    Args:
        mean_vectors: One-dimensional arrays of means.
        max_entries: The limit for each vector. Every mean of a vector that exceeds it gets NO_TABLE.
        success_probabilities: For binomial counts, the probabilities of success, at most ½, in the shape
            of each vector. The default gives Poisson counts, which are the limit at a probability of 0.
    """
    # The complex number mean + 1j·probability lets `np.unique` find the distinct pairs.
    parameter_vectors = (
        mean_vectors
        if success_probabilities is None
        else [means + 1j * success_probabilities for means in mean_vectors]
    )
    vector_has_tables = np.array(
        [_is_within_limit(vector, max_entries) for vector in parameter_vectors], bool
    )
    has_table = np.repeat(vector_has_tables, [means.size for means in mean_vectors])
    distinct, table_index = np.unique(np.concatenate(parameter_vectors)[has_table], return_inverse=True)

    table_offsets = np.concatenate([[0], np.cumsum(compute_table_sizes(distinct.real) + HEADER_SIZE)])
    cdf = np.empty(table_offsets[-1])
    guide = np.empty(table_offsets[-1], np.uint32)
    _fill_tables(distinct.real.copy(), distinct.imag.copy(), table_offsets, cdf, guide)

    offsets = np.full(has_table.size, NO_TABLE)
    offsets[has_table] = table_offsets[table_index]
    return CountTables(offsets, cdf, guide)
