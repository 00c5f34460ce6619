"""Sorting, searching and counting for compiled code. numba's versions take seconds to compile."""

import numpy as np

from riskmc.arrays import FloatArray, IntArray
from riskmc.jit.options import no_allocation, no_inline

FIBONACCI_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""2⁶⁴ divided by the golden ratio."""
FINAL_PASS_GAP = 24
"""Shell sort follows a gap of at most this size with its final pass, which has a gap of 1."""


def take(x: FloatArray, indices: IntArray) -> FloatArray:
    """Return `x[indices]`, as `np.take` does."""
    selected = np.empty(indices.size)
    for i in range(indices.size):
        selected[i] = x[indices[i]]
    return selected


@no_inline
def shell_sort(x: FloatArray) -> IntArray:
    """Sort `x` in place, in ascending order, and return the original index of each sorted value."""
    order = np.empty(x.size, np.int64)
    for i in range(x.size):
        order[i] = i
    gap = x.size
    while gap > 1:
        gap = (gap // 3) | 1 if gap > FINAL_PASS_GAP else 1
        for i in range(gap, x.size):
            value = x[i]
            original_index = order[i]
            j = i
            while j >= gap and x[j - gap] > value:
                x[j] = x[j - gap]
                order[j] = order[j - gap]
                j -= gap
            x[j] = value
            order[j] = original_index
    return order


@no_allocation
def search_sorted(sorted_values: FloatArray, value: float) -> int:
    """Return the number of entries of the ascending `sorted_values` that are less than `value`."""
    low = 0
    high = sorted_values.size
    while low < high:
        middle = (low + high) // 2
        if sorted_values[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@no_inline
def count_unique(x: FloatArray) -> tuple[FloatArray, FloatArray, IntArray]:
    """Count the distinct values of `x`, using a hash table with Fibonacci hashing and linear probing.

    Returns:
        The distinct values in order of first appearance, the count of each, and for each element of `x` the
        index of its value among them.
    """
    hash_bits = 1
    while 1 << hash_bits < 2 * x.size:
        hash_bits += 1
    hash_table = np.zeros(1 << hash_bits, np.int32)  # A slot holds 1 + an index of `values`, or 0 if empty.
    values = np.empty(x.size)
    counts = np.empty(x.size)
    value_indices = np.empty(x.size, np.int64)
    unique_count = 0
    run_start = 0
    while run_start < x.size:
        value = x[run_start]
        key = np.float64(value).view(np.uint64) << np.uint64(1)  # Without the sign, 0.0 and −0.0 hash alike.
        hashed_key = (key ^ (key >> np.uint64(32))) * FIBONACCI_HASH_MULTIPLIER
        slot = int(np.int64(hashed_key >> np.uint64(64 - hash_bits)))
        while hash_table[slot] > 0 and values[hash_table[slot] - 1] != value:
            slot = (slot + 1) & (hash_table.size - 1)
        if hash_table[slot] == 0:
            hash_table[slot] = unique_count + 1
            values[unique_count] = value
            counts[unique_count] = 0.0
            unique_count += 1
        # A run of equal values needs only one lookup.
        value_index = hash_table[slot] - 1
        value_indices[run_start] = value_index
        run_stop = run_start + 1
        while run_stop < x.size and x[run_stop] == value:
            value_indices[run_stop] = value_index
            run_stop += 1
        counts[value_index] += run_stop - run_start
        run_start = run_stop
    return values[:unique_count], counts[:unique_count], value_indices


def label_pairs(x: FloatArray, y: FloatArray) -> FloatArray:
    """Label each pair (x[i], y[i]), such that labels are equal if and only if their pairs are."""
    x_labels = count_unique(x)[2]
    y_labels = count_unique(y)[2]
    pair_labels = np.empty(x.size)
    for i in range(x.size):
        pair_labels[i] = x_labels[i] * x.size + y_labels[i]
    return pair_labels
