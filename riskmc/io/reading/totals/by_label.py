"""Detects the rows of a data file that are totals or summaries of other rows, from their text labels."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskmc.arrays import BoolArray, FloatArray
from riskmc.io.cell_text import match_pattern
from riskmc.io.reading.data_table import DataTable
from riskmc.io.reading.totals.by_sum import is_aggregate

TOTAL_PATTERN = (
    r"(?i)^\W*((grand |sub-? ?)?(totals?|totaal|totale)|sum|summe|(ins)?gesamt|zusammen)"
    r"(\W*\d?\W*$|\s*[(\[]|,? all\b| for | of )"
)
"""Labels that always denote a total."""
POOLED_PATTERN = (
    r"(?i)\b(pooled|((sub-?)?totals?|overall)\W*$)|^\W*(overall\s*([^\pL\s]|$)|(RE|FE|EE) model"
    r"|(summary|combined|meta-analysis|all studies|weighted (mean|average)|theta)\W*$"
    r"|(overall|summary) (effect|estimate)|(random|fixed|common|equal)[ -]effects?\b)"
)
"""Labels that denote a total in a column of mostly distinct labels. Elsewhere they may be categories."""
STATISTIC_PATTERN = (
    r"(?i)^\W*(mean|average|median|sd|std\.?( ?dev)?|standard deviation|min(imum)?|max(imum)?)\W*$"
)
"""Labels that denote summary statistics if a column contains at least two different ones."""
AMBIGUOUS_PATTERN = r"(?i)^\W*(all|both|(sub)?totals?|overall)\b|\b(average|mean)\W*$"
"""Labels that denote a total only if the values confirm it."""
CANDIDATE_PATTERN = "|".join(
    f"({pattern})" for pattern in (TOTAL_PATTERN, POOLED_PATTERN, STATISTIC_PATTERN, AMBIGUOUS_PATTERN)
)
"""Labels that match any of the four patterns. A row with such a label is a candidate for a total."""
MAX_TESTED_LABEL_COUNT = 200
"""The maximum number of distinct labels in one column that are tested against the values."""
MIN_AVERAGED_ROW_COUNT = 8
"""The minimum number of rows whose mean confirms a label. Among fewer, "Average" may be a category."""


def _aggregates_adjacent_blocks(has_label: BoolArray, is_candidate: BoolArray, values: FloatArray) -> bool:
    """Return whether every `has_label` row is the sum or mean of the block above it, or every one below."""
    row_indices = np.flatnonzero(has_label)
    # A block is a run of rows between two candidates, or between a candidate and an end of the table.
    boundaries = np.concatenate([[-1], np.flatnonzero(is_candidate), [values.size]])
    boundary_indices = np.searchsorted(boundaries, row_indices)
    # A single row in the interior of the table may match a mean by chance.
    allows_mean = row_indices.size > 1 or row_indices[0] in (0, values.size - 1)
    if all(
        is_aggregate(values[row_index], values[boundary + 1 : row_index], allows_mean=allows_mean)
        for row_index, boundary in zip(row_indices, boundaries[boundary_indices - 1], strict=True)
    ):
        return True
    return all(
        is_aggregate(values[row_index], values[row_index + 1 : boundary], allows_mean=allows_mean)
        for row_index, boundary in zip(row_indices, boundaries[boundary_indices + 1], strict=True)
    )


def _is_confirmed(
    has_label: BoolArray, is_candidate: BoolArray, values: FloatArray, has_empty_cell: BoolArray
) -> bool:
    """Return whether the data confirm that the `has_label` rows are totals.

    They do if those rows are sums or means of non-candidate rows, or if all of them have an empty text cell
    and no non-candidate row has.
    """
    if _aggregates_adjacent_blocks(has_label, is_candidate, values):
        return True
    if has_empty_cell[has_label].all() and not has_empty_cell[~is_candidate].any():
        return True
    parts = values[~is_candidate]  # The rows that a total would sum.
    allows_mean = bool(np.count_nonzero(has_label) == 1 and parts.size >= MIN_AVERAGED_ROW_COUNT)
    return is_aggregate(np.nansum(values[has_label]), parts, allows_mean=allows_mean)


def flag_label_totals(
    data: DataTable, label_index: int, text_indices: Sequence[int], value_column: str | None
) -> BoolArray:
    """Flag the rows whose label in one column denotes a total.

    Args:
        data: The table, of n rows.
        label_index: The index of the column of labels.
        text_indices: The indices of all text columns, whose empty cells may distinguish a total.
        value_column: The column of observations, which is parsed only if a label needs confirmation.

    Returns:
        A mask of shape (n,). No row is flagged if every row is a candidate.
    """
    labels = data.get_text(label_index)
    is_candidate = match_pattern(labels, CANDIDATE_PATTERN)
    if not is_candidate.any() or is_candidate.all():
        return np.zeros_like(is_candidate)

    is_total = match_pattern(labels, TOTAL_PATTERN)
    other_labels = labels.filter(pa.array(~is_candidate))
    if len(pc.unique(other_labels)) > len(other_labels) / 2:
        is_total = is_total | match_pattern(labels, POOLED_PATTERN)
    is_statistic = match_pattern(labels, STATISTIC_PATTERN)
    if len(pc.unique(labels.filter(pa.array(is_statistic)))) > 1:
        is_total = is_total | is_statistic

    needs_confirmation = is_candidate & ~is_total
    if needs_confirmation.any():
        values = data.get_numbers(value_column)
        has_empty_cell = np.any([data.find_empty_cells(index) for index in text_indices], axis=0)
        for label in pc.unique(labels.filter(pa.array(needs_confirmation)))[:MAX_TESTED_LABEL_COUNT]:
            has_label = np.asarray(pc.equal(labels, label), bool)
            if _is_confirmed(has_label, is_candidate, values, has_empty_cell):
                is_total = is_total | has_label
    return is_total
