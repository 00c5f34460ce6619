"""The sums of groups are the same bits however the replicates are divided among calls and runs."""

from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from riskmc.simulation.execution.summation import SummationTree


def sum_halves(values, size):
    """Return the sum of a block of `size` leaves, of which the last may be missing."""
    if len(values) == 1:
        return values[0]
    half = size // 2
    if len(values) <= half:
        return sum_halves(values, half)
    return sum_halves(values[:half], half) + sum_halves(values[half:], half)


@given(st.integers(0, 2), st.integers(0, 3), st.integers(0, 3), st.lists(st.integers(1, 300), min_size=2))
def test_divided_and_regrouped_sums_equal_the_recursive_definition(leaf_level, depth, added_depth, positions):
    old_tree = SummationTree(leaf_level, leaf_level + depth)
    tree = SummationTree(leaf_level, leaf_level + depth + added_depth)
    count = max(positions)
    leaves = np.random.default_rng(0).normal(size=(1, -(-count >> leaf_level)))
    edges = sorted({0, count, *map(tree.floor_to_leaf, positions)})

    old_count = edges[len(edges) // 2 - 1]
    total = np.zeros((1, tree.count_max_columns(count)))
    old_sums = old_tree.sum_leaves(leaves[:, : old_count >> leaf_level], 0, old_count)
    total[:, : tree.count_columns(old_count)] = tree.regroup(old_sums, old_count, old_tree.group_level)
    for start, stop in pairwise(edges[edges.index(old_count) :]):
        block_sums = tree.sum_leaves(leaves[:, start >> leaf_level : -(-stop >> leaf_level)], start, stop)
        tree.append_blocks(total, block_sums, start, stop)

    size = 1 << depth + added_depth
    expected = [sum_halves(leaves[0, start : start + size], size) for start in range(0, leaves.size, size)]
    assert tree.compute_group_sums(total, count)[0].tolist() == expected
