"""The order in which replicates are summed, which depends on neither the tasks nor the replicate count.

A kernel returns one sum for each *leaf*: a fixed number of consecutive replicates. A *block* of level l is
2**l replicates that start at a multiple of 2**l, and its sum is that of its two halves. A *group*, the unit
of the standard errors, is a block too. So a longer run, with larger groups, can extend a shorter one exactly.

The *block sums* of a range have a column for each of the largest blocks, up to a group, that tile it. If the
range ends within a leaf, that *remainder* is the last column. A row of the array is a *series*.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.kernels.row_set import RowSet, Sums, floor_to_power_of_two

SUFFICIENT_LEAF_SIZE = 2**12
"""The leaf size when only sufficient statistics are drawn. No chunk of a longer job is smaller."""
TUNED_LEAF_NANOSECONDS = 2.5e5
"""The duration of a leaf of the SIMD kernel's full path, against which adding the leaves is negligible."""


def get_max_leaf_size(row_set: RowSet) -> int:
    """Return the number of replicates in a leaf, unless a group is smaller."""
    if row_set.uses_general_kernel.any():
        return 1
    if row_set.on_gpu:
        return row_set.chunk_size
    if row_set.draws_sufficient_statistics:
        return SUFFICIENT_LEAF_SIZE
    return max(row_set.lane_count, floor_to_power_of_two(TUNED_LEAF_NANOSECONDS / row_set.replicate_cost))


class _BlockRun(NamedTuple):
    """Consecutive blocks of one level. Only groups come in runs of more than one."""

    start: int
    level: int
    length: int


class SummationTree(NamedTuple):
    """The levels of the smallest and the largest blocks."""

    leaf_level: int
    group_level: int

    @classmethod
    def from_row_set(cls, row_set: RowSet) -> Self:
        max_leaf_level = get_max_leaf_size(row_set).bit_length() - 1
        return cls(min(max_leaf_level, row_set.log2_group_size), row_set.log2_group_size)

    def floor_to_leaf(self, replicate: int) -> int:
        """Return the start of the leaf that contains `replicate`."""
        return replicate >> self.leaf_level << self.leaf_level

    def count_columns(self, stop: int) -> int:
        """Return the number of block sums of the first `stop` replicates."""
        leaf_stop = self.floor_to_leaf(stop)
        group_count, ungrouped_count = divmod(leaf_stop, 1 << self.group_level)
        return group_count + ungrouped_count.bit_count() + (stop > leaf_stop)

    def count_max_columns(self, stop: int) -> int:
        """Return an upper bound on `count_columns` for any number of replicates up to `stop`."""
        return (stop >> self.group_level) + self.group_level - self.leaf_level + 1

    def _iterate_runs(self, start: int, stop: int) -> Iterator[_BlockRun]:
        """Yield the blocks that tile a range, without its remainder."""
        stop = self.floor_to_leaf(stop)
        while start < stop:
            offset = start | 1 << self.group_level  # Its lowest set bit is the largest aligned block.
            level = min((offset & -offset).bit_length(), (stop - start).bit_length()) - 1
            length = (stop - start) >> level if level == self.group_level else 1
            yield _BlockRun(start, level, length)
            start += length << level

    @np.errstate(invalid="ignore", over="ignore")  # A metric may be infinite, with either sign.
    def sum_leaves(self, leaf_sums: FloatArray, start: int, stop: int) -> FloatArray:
        """Return the block sums of a range.

        Args:
            leaf_sums: The sums of the range's leaves, of shape (series, leaves).
            start: The first replicate, which starts a leaf.
            stop: The end of the range.
        """
        if self.leaf_level == self.group_level:
            return leaf_sums
        columns = []
        first_leaf = 0
        for run in self._iterate_runs(start, stop):
            depth = run.level - self.leaf_level
            sums = leaf_sums[:, first_leaf : first_leaf + (run.length << depth)]
            for _ in range(depth):
                sums = sums[:, 0::2] + sums[:, 1::2]
            columns.append(sums)
            first_leaf += run.length << depth
        return np.concatenate([*columns, leaf_sums[:, first_leaf:]], axis=1)

    @np.errstate(invalid="ignore", over="ignore")
    def append_blocks(self, total: FloatArray, block_sums: FloatArray, start: int, stop: int) -> None:
        """Extend the block sums of the first `start` replicates, in place, to the first `stop`.

        Args:
            total: The block sums so far, followed by unused columns.
            block_sums: The block sums of the range from `start` to `stop`.
            start: The first replicate of that range, which starts a leaf.
            stop: The end of that range.
        """
        end_column = self.count_columns(start)
        source_column = 0
        for run in self._iterate_runs(start, stop):
            sums = block_sums[:, source_column : source_column + run.length]
            source_column += run.length
            level = run.level
            while level < self.group_level and run.start >> level & 1:  # It is the second half of a block.
                end_column -= 1
                sums = total[:, end_column, None] + sums
                level += 1
            total[:, end_column : end_column + run.length] = sums
            end_column += run.length
        if source_column < block_sums.shape[1]:
            total[:, end_column] = block_sums[:, source_column]

    def regroup(self, block_sums: FloatArray, stop: int, old_group_level: int) -> FloatArray:
        """Convert block sums with smaller groups to this tree's.

        Args:
            block_sums: The block sums of the first `stop` replicates.
            stop: The number of replicates.
            old_group_level: The level of the groups in `block_sums`.
        """
        old_group_count = stop >> old_group_level
        grouped_sums = SummationTree(old_group_level, self.group_level).sum_leaves(
            block_sums[:, :old_group_count], 0, old_group_count << old_group_level
        )
        return np.concatenate([grouped_sums, block_sums[:, old_group_count:]], axis=1)

    @np.errstate(invalid="ignore", over="ignore")
    def compute_group_sums(self, block_sums: FloatArray, stop: int) -> FloatArray:
        """Return the sum of each group of the first `stop` replicates, including a last, partial group."""
        complete_count = stop >> self.group_level
        column_count = self.count_columns(stop)
        if column_count <= complete_count + 1:
            return np.ascontiguousarray(block_sums[:, :column_count])
        partial_sum = block_sums[:, column_count - 1]
        for column in reversed(range(complete_count, column_count - 1)):
            partial_sum = block_sums[:, column] + partial_sum
        return np.ascontiguousarray(np.column_stack([block_sums[:, :complete_count], partial_sum]))


def allocate_total(row_set: RowSet) -> Sums:
    """Return zero-filled sums with room for the block sums of all the replicates of `row_set`."""
    replicate_count = row_set.replicate_count
    column_count = SummationTree.from_row_set(row_set).count_max_columns(replicate_count)
    return row_set.allocate_sums(column_count, replicate_count if row_set.problem.keeps_replicates else 0)


def finish_total(row_set: RowSet, total: Sums) -> Sums:
    """Convert the block sums of all the replicates of `row_set` to the sums of its groups."""
    tree = SummationTree.from_row_set(row_set)
    return total._replace(group_sums=tree.compute_group_sums(total.group_sums, row_set.replicate_count))
