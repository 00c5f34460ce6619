"""Selects the kernel (the loop over replicates) for a set of rows, each one θ with one estimator.

A *series* is a quantity that is summed over replicates, such as a row's loss (see `SeriesLayout`). It is the
same in every kernel, up to rounding. A row `is_general` if only `GeneralKernel` supports its estimator.
"""

from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray, IntArray
from riskmc.kernels.general import GeneralKernel
from riskmc.kernels.row_set import Kernel, RowSet, Sums, count_groups
from riskmc.kernels.simd.kernel import SimdKernel
lazy from riskmc.kernels.gpu.cuda import get_cuda_device
lazy from riskmc.kernels.gpu.kernel import create_gpu_kernel


class _Part(NamedTuple):
    """A kernel for a subset of the rows, with the indices of its rows and series in the whole row set."""

    kernel: Kernel
    row_indices: IntArray
    series_indices: IntArray


class _CompositeKernel:
    """A `Kernel` for a row set that needs both `SimdKernel` and `GeneralKernel`.

    That happens if rows are compared with a baseline estimator that needs the other kernel. Both draw the
    same random numbers, so the comparison remains paired.
    """

    def __init__(self, row_set: RowSet) -> None:
        self._row_set = row_set
        self._parts: list[_Part] = []
        for rows in np.flatnonzero(~row_set.uses_general_kernel), np.flatnonzero(row_set.uses_general_kernel):
            subset = row_set.select_rows(rows)
            series_indices = row_set.layout.get_subset_indices(
                rows, row_set.variant_indices[rows[subset.variant_first_rows]]
            )
            self._parts.append(_Part(build_kernel(subset), rows, series_indices[: subset.series_count]))

    def run(self, start: int, count: int, log2_group_size: int) -> Sums:
        """Run both kernels, as `Kernel.run` specifies, and combine their sums."""
        sums = self._row_set.allocate_sums(count_groups(count, log2_group_size))
        for part in self._parts:
            part_sums = part.kernel.run(start, count, log2_group_size)
            sums.group_sums[part.series_indices] = part_sums.group_sums
            sums.coordinate_sums[part.row_indices] = part_sums.coordinate_sums
        return sums


def build_kernel(row_set: RowSet) -> Kernel:
    """Return the fastest kernel that supports every row of `row_set`."""
    if row_set.on_gpu:
        return create_gpu_kernel(row_set, get_cuda_device())
    if not row_set.uses_general_kernel.any():
        return SimdKernel(row_set)
    if row_set.uses_general_kernel.all() or row_set.pairs_replicates:
        return GeneralKernel(row_set)
    return _CompositeKernel(row_set)


def simulate_row_series(row_set: RowSet, row: int, start: int, count: int) -> FloatArray:
    """Simulate one row on the CPU, without summing over replicates.

    Args:
        row_set, row: A row set, and the index of one of its rows.
        start: The index of the first replicate, relative to the row set's first.
        count: The number of replicates.

    Returns:
        The row's loss minus the ordinary (unshrunken) estimator's, or its loss alone if that estimator's risk
        is not known, times any importance weight. The shape is (count,).
    """
    log2_group_size = 0  # Each group is one replicate.
    return np.asarray(
        build_kernel(row_set.select_rows([row])).run(start, count, log2_group_size).group_sums[0]
    )
