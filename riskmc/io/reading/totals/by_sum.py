"""Detects rows that are totals of other rows from their values, whatever their labels.

The parts of a total are the rows that it sums. Sizes are exposures or numbers of trials. A group is a set of
rows that share their labels in some columns, and a block is a run of consecutive rows.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskmc.arrays import BoolArray, FloatArray, IntArray

MIN_SUMMED_PART_COUNT = 2
"""The minimum number of non-zero parts in any one sum."""
MIN_TOTAL = 10
"""The minimum value of a total that is flagged. Smaller counts match a sum by chance."""
MIN_PART_COUNT = 5
"""The minimum number of positive parts for which a matching sum is not attributed to chance."""
MIN_PART_COUNT_WITH_SIZES = 3
"""The same minimum where the sizes must match their sum too."""
MAX_SIZE_WEIGHT = 10
"""A total is multiplied by its size, up to this, before the comparison with MIN_TOTAL.

A size that matches too makes chance less likely, but only so far, as it matches within SIZE_TOLERANCE.
"""
VALUE_TOLERANCE = 1e-9
"""The relative tolerance for a sum of values."""
SIZE_TOLERANCE = 2e-3
"""The relative tolerance for a sum of sizes, which is larger because exposures are often rounded."""
MAX_MEAN_ERROR_IN_RANGES = 0.02
"""The maximum rounding error of a mean, as a fraction of the range of its parts."""
MAX_LEVEL_COUNT = 4
"""The maximum number of levels under a grand total, in a hierarchy such as regions, districts, hospitals."""
MAX_KNOWN_SUM_RATIO = 1.25
"""A total may exceed the sum of its known parts by this factor, if other parts are missing."""


class SumComparison(NamedTuple):
    """A comparison of each row with the sum of the other rows of its group."""

    is_equal: BoolArray
    is_consistent: BoolArray
    """True where the row is equal, or is greater by an amount that missing parts explain."""


def is_aggregate(value: float, parts: FloatArray, *, allows_mean: bool = False) -> bool:
    """Return whether `value` is the sum of `parts`, or optionally their mean.

    Args:
        value: The possible total. It may exceed the sum by MAX_KNOWN_SUM_RATIO if any part is missing.
        parts: A one-dimensional array, with NaN where missing.
        allows_mean: If true, the mean also matches, after rounding to the decimal digits of `value`.
    """
    known_parts = parts[~np.isnan(parts)]
    if np.count_nonzero(known_parts) < MIN_SUMMED_PART_COUNT or np.isnan(value):
        return False
    if allows_mean:
        decimal_digit_count = len(f"{value:.12g}".partition(".")[2])
        rounding_error = 0.5 * 10.0**-decimal_digit_count
        tolerance = min(rounding_error, MAX_MEAN_ERROR_IN_RANGES * np.ptp(known_parts))
        if abs(known_parts.mean() - value) <= tolerance:
            return True
    known_sum = known_parts.sum()
    has_missing_part = known_parts.size < parts.size
    if has_missing_part and known_sum <= value <= MAX_KNOWN_SUM_RATIO * known_sum:
        return True
    return bool(np.isclose(known_sum, value, rtol=VALUE_TOLERANCE, atol=0))


def flag_block_totals(values: FloatArray) -> BoolArray:
    """Flag the rows that each equal the sum of the block above them, if such blocks cover every row.

    The scan stops at a negative value, or when a block's sum exceeds every value and so can have no total.
    """
    is_total = np.zeros(values.size, bool)
    max_value = np.nanmax(values, initial=0)
    block_start = 0
    block_sum = 0.0
    for row_index, value in enumerate(map(float, values)):
        if 0 < block_sum <= value and is_aggregate(value, values[block_start:row_index]):
            is_total[row_index] = True
            block_start = row_index + 1
            block_sum = 0.0
            continue
        block_sum += np.nan_to_num(value)
        if value < 0 or block_sum > max_value:
            break
    exceeds_chance = (
        is_total[-1]
        and np.count_nonzero(values[~is_total] > 0) >= MIN_PART_COUNT
        and values[is_total].min() >= MIN_TOTAL
    )
    return is_total if exceeds_chance else np.zeros_like(is_total)


def subdivide_groups(group_indices: IntArray, labels: pa.Array) -> IntArray:
    """Return the group index of each row after splitting every group by `labels`."""
    encoded = pc.utf8_trim_whitespace(labels).dictionary_encode()
    keys = group_indices * len(encoded.dictionary) + np.asarray(encoded.indices)
    return np.asarray(pa.array(keys).dictionary_encode().indices, np.int64)


def _sum_other_rows(values: FloatArray, group_indices: IntArray) -> FloatArray:
    """Return, for each row, the sum of the known values of the other rows in its group."""
    return np.bincount(group_indices, np.nan_to_num(values))[group_indices] - values


def _compare_with_sum(values: FloatArray, group_indices: IntArray, tolerance: float) -> SumComparison:
    """Compare each value with the sum of the others in its group. `tolerance` is relative."""
    is_missing = np.isnan(values)
    other_sum = _sum_other_rows(values, group_indices)
    has_missing_part = np.bincount(group_indices, is_missing)[group_indices] > 0
    is_equal = (values > 0) & (abs(values - other_sum) <= tolerance * values)
    is_explained = has_missing_part & (other_sum < values) & (values <= MAX_KNOWN_SUM_RATIO * other_sum)
    return SumComparison(is_equal, is_equal | is_explained)


def flag_group_totals(
    values: FloatArray, sizes: FloatArray | None, group_indices: IntArray, *, is_fitted_grouping: bool
) -> BoolArray:
    """Flag the rows that equal the sum of the other rows of their group, unless chance explains that.

    Args:
        values: The counts, of shape (n,), with NaN where missing.
        sizes: The exposures or trials, of shape (n,), if any.
        group_indices: The group of each row, of shape (n,), numbered consecutively from 0.
        is_fitted_grouping: True if the groups are the whole file or those that --by fits separately. If
            false and `sizes` is None, totals are flagged only if most groups have one.

    Returns:
        A mask of shape (n,).
    """
    by_value = _compare_with_sum(values, group_indices, VALUE_TOLERANCE)
    if sizes is None:
        is_sum = by_value.is_equal
        weighted_values = values
    else:
        by_size = _compare_with_sum(sizes, group_indices, SIZE_TOLERANCE)
        is_sum = (by_value.is_equal & by_size.is_consistent) | (by_value.is_consistent & by_size.is_equal)
        weighted_values = values * np.clip(sizes, 1, MAX_SIZE_WEIGHT)
    part_counts = np.bincount(group_indices, (values if sizes is None else sizes) > 0) - 1  # Not the total.
    has_parts = part_counts >= MIN_SUMMED_PART_COUNT
    is_sum = is_sum & has_parts[group_indices]

    # If several groups, and more than half of those with parts, have a total, test their part counts
    # together against MIN_PART_COUNT, and only the largest total against MIN_TOTAL.
    has_total = np.bincount(group_indices, is_sum) > 0
    if (
        has_total.sum() > max(has_parts.sum() / 2, 1)
        and part_counts[has_total].sum() >= MIN_PART_COUNT
        and weighted_values[is_sum].max() >= MIN_TOTAL
    ):
        return is_sum
    if sizes is None and not is_fitted_grouping:
        return np.zeros_like(is_sum)

    # Otherwise test each total alone. MIN_TOTAL is scaled by the group count, as each may match by chance.
    min_part_count = MIN_PART_COUNT if sizes is None else MIN_PART_COUNT_WITH_SIZES
    has_enough_parts = part_counts[group_indices] >= min_part_count
    return np.asarray(is_sum & has_enough_parts & (weighted_values >= MIN_TOTAL * has_parts.sum()))


def flag_grand_totals(values: FloatArray, sizes: FloatArray, group_indices: IntArray) -> BoolArray:
    """Flag each row for which the other rows of its group sum to 2, ..., MAX_LEVEL_COUNT times its value.

    Each level of a hierarchy, such as regions or districts, sums to the grand total once.

    Args:
        values: The counts, of shape (n,), with NaN where missing.
        sizes: The exposures or trials, of shape (n,).
        group_indices: The group of each row, of shape (n,), numbered consecutively from 0.

    Returns:
        A mask of shape (n,).
    """
    other_values = _sum_other_rows(values, group_indices)
    other_sizes = _sum_other_rows(sizes, group_indices)
    row_counts = np.bincount(group_indices, sizes > 0)
    is_total = np.zeros(values.size, bool)
    for level_count in range(2, MAX_LEVEL_COUNT + 1):
        is_total |= (
            (other_values == level_count * values)
            & (abs(other_sizes - level_count * sizes) <= SIZE_TOLERANCE * sizes)
            & (row_counts[group_indices] > MIN_PART_COUNT + level_count)
        )
    group_count = row_counts.size
    return np.asarray(is_total & (values >= MIN_TOTAL * group_count))
