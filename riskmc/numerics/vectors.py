"""Reductions and other operations on vectors for compiled code, and aligned allocation."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from riskmc.arrays import FloatArray
from riskmc.jit.options import allow_reassociation, no_allocation

CACHE_LINE_BYTES = 64


@allow_reassociation
def add_unordered(total: float, term: float) -> float:
    """Return total + term, as an addition that the compiler may reorder to vectorise a sum."""
    return total + term


@no_allocation
def dot(x: FloatArray, y: FloatArray) -> float:
    """Return the dot product of `x` with the first `x.size` elements of `y`."""
    total = 0.0
    for i in range(x.size):
        total = add_unordered(total, x[i] * y[i])
    return total


@no_allocation
def add_multiple(target: FloatArray, factor: float, source: FloatArray) -> None:
    """Add factor·source to `target` in place, as BLAS's axpy does.

    Args:
        target: The vector to update.
        factor: The multiplier.
        source: A vector at least as long as `target`.
    """
    for i in range(target.size):
        target[i] += factor * source[i]


@no_allocation
def compute_mean(x: FloatArray) -> float:
    """Return the mean, summing deviations from the first value so that a common offset costs no accuracy."""
    total = 0.0
    for i in range(x.size):
        total += x[i] - x[0]
    return float(x[0] + total / x.size)


@no_allocation
def sum_squared_deviations(x: FloatArray, centre: float) -> float:
    """Return Σ(x − centre)²."""
    total = 0.0
    for i in range(x.size):
        total += (x[i] - centre) ** 2
    return total


@no_allocation
def find_magnitude_range(x: FloatArray) -> tuple[float, float]:
    """Return the minimum and maximum of |x|, by comparing bit patterns, which have the same order."""
    min_bits = np.float64(abs(x[0])).view(np.int64)
    max_bits = min_bits
    for i in range(x.size):
        bits = np.float64(abs(x[i])).view(np.int64)
        min_bits = min(min_bits, bits)
        max_bits = max(max_bits, bits)
    return np.int64(min_bits).view(np.float64), np.int64(max_bits).view(np.float64)


def broadcast_row_index(array: FloatArray, row: int) -> int:
    """Return `row`, or 0 if `array` has a single row, which is then broadcast."""
    return min(row, len(array) - 1)


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Return an array of zeros that starts on a cache line."""
    size = math.prod(shape)
    buffer = np.zeros(size + CACHE_LINE_BYTES, dtype)
    start = (-buffer.ctypes.data % CACHE_LINE_BYTES) // buffer.itemsize
    return buffer[start : start + size].reshape(shape)
