"""Frequencies and harmonic numbers of a vector of count data, using lookup tables where counts are small."""

import math

import numpy as np

from riskmc.arrays import FloatArray, IntArray
from riskmc.numerics.rising_factorial import digamma_series

COUNT_TABLE_SIZE = 256
"""The length of a table that is indexed by count. Only smaller counts are looked up."""

HARMONIC_NUMBERS = np.cumsum(np.append(0.0, 1.0 / np.arange(1, COUNT_TABLE_SIZE)))


def tabulate_frequencies(counts: FloatArray, max_count: float) -> IntArray:
    """Return the number of elements of `counts` that equal each of 0, 1, …, `max_count` + 1.

    `max_count` must be at least max(counts).
    """
    frequencies = np.zeros(int(max_count) + 2, np.int64)
    for i in range(counts.size):
        frequencies[np.uint32(counts[i])] += 1
    return frequencies


def compute_harmonic_numbers(counts: FloatArray) -> FloatArray:
    """Return a new array of h(z) = 1 + ½ + … + 1/z for each count z."""
    harmonic_numbers = np.empty(counts.size)
    untabulated_count = 0
    for i in range(counts.size):
        harmonic_numbers[i] = HARMONIC_NUMBERS[np.uint32(counts[i] if counts[i] < COUNT_TABLE_SIZE else 0.0)]
        untabulated_count += counts[i] >= COUNT_TABLE_SIZE
    if untabulated_count:
        for i in range(counts.size):
            z = counts[i]
            if z >= COUNT_TABLE_SIZE:  # h(z) = digamma(z) + 1/z + Euler's constant, expanded for large z.
                harmonic_numbers[i] = math.log(z) + np.euler_gamma + 0.5 / z - digamma_series(z)
    return harmonic_numbers
