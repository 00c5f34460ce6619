"""Rejects rows of totals, which would otherwise be fitted as observations.

Four detectors run in this order, and the first to flag a row raises the error:

1. Label totals: a label such as "Total", confirmed by the values where the label is ambiguous.
2. Block totals: rows that partition the table into consecutive blocks, and each equal the sum of one.
3. Group totals: a row that equals the sum of the other rows of its group, in any order.
4. Grand totals: a row whose group also contains subtotals, so that the others sum to a multiple of it.

Detectors 3 and 4 use the groups of --by, or the whole table. Detector 3 then runs again with those groups
subdivided by each other column. If a condition of --where may have removed some parts of a total (the rows
that it sums), the whole sequence is repeated on the table filtered by the `=` conditions alone.
"""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskmc.arrays import BoolArray, IntArray
from riskmc.errors import RiskmcError
from riskmc.io.conditions import parse_condition
from riskmc.io.names import escape_text
from riskmc.io.reading.data_table import DataTable
from riskmc.io.reading.row_filter import filter_rows
from riskmc.io.reading.totals.by_label import flag_label_totals
from riskmc.io.reading.totals.by_sum import (
    MIN_SUMMED_PART_COUNT,
    flag_block_totals,
    flag_grand_totals,
    flag_group_totals,
    subdivide_groups,
)

MAX_LISTED_ROW_COUNT = 10
LABEL_LIST_LENGTH_LIMIT = 500
"""The exclusive limit, in characters, on the labels that a suggested --where condition lists."""


class TotalsError(RiskmcError):
    """Some of the selected rows are totals of other rows."""


class ColumnRoles(NamedTuple):
    """The columns that a fit will use, each by name or by number."""

    numeric_columns: Sequence[str | None]
    """The numeric columns, starting with the observations. None selects a file's only named column."""
    size_column: str | None
    """The column of Poisson exposures or binomial trial counts, if any."""
    group_columns: Sequence[str]
    """The columns of --by, which split the rows into separately fitted groups."""


class Detection(NamedTuple):
    """The result of one run of one detector."""

    is_total: BoolArray
    label_indices: list[int]
    """The indices of the text columns whose labels may identify the flagged rows."""


def _run_detectors(data: DataTable, roles: ColumnRoles) -> Iterator[Detection]:
    """Yield the result of each detector, in the order that the module docstring gives."""
    value_column = roles.numeric_columns[0]
    numeric_indices = set(map(data.find_column, roles.numeric_columns))
    other_indices = [index for index in range(data.table.num_columns) if index not in numeric_indices]
    text_indices = [index for index in other_indices if data.is_text_column(index)]

    # 1. Label totals.
    for index in text_indices:
        yield Detection(flag_label_totals(data, index, text_indices, value_column), [index])

    # 2. Block totals, below their blocks and then above them. A total sums both the values and the sizes
    # (exposures or trials), so one scan of values + sizes tests both.
    values = data.get_numbers(value_column)
    sizes = data.get_numbers(roles.size_column) if roles.size_column else None
    combined_values = values if sizes is None else values + sizes
    yield Detection(flag_block_totals(combined_values), text_indices)
    yield Detection(flag_block_totals(combined_values[::-1])[::-1], text_indices)

    if (values < 0).any():  # Signed values are not counts, and may equal a sum by chance.
        return

    # 3. Group totals, in the whole table and then after splitting it by each group column in turn.
    group_indices = np.zeros(values.size, np.int64)
    yield Detection(flag_group_totals(values, sizes, group_indices, is_fitted_grouping=True), text_indices)
    for column in roles.group_columns:
        group_indices = subdivide_groups(group_indices, data.get_text(data.find_column(column)))
        is_total = flag_group_totals(values, sizes, group_indices, is_fitted_grouping=True)
        yield Detection(is_total, text_indices)

    # 4. Grand totals.
    if sizes is not None:
        yield Detection(flag_grand_totals(values, sizes, group_indices), text_indices)

    # Group totals again, in the subgroups of each other column.
    for index in other_indices:
        if pa.types.is_nested(data.table.field(index).type):
            continue
        subgroup_indices = subdivide_groups(group_indices, data.get_text(index))
        subgroup_count = subgroup_indices.max() + 1
        if (MIN_SUMMED_PART_COUNT + 1) * subgroup_count <= values.size:  # Each needs a total and its parts.
            is_total = flag_group_totals(values, sizes, subgroup_indices, is_fitted_grouping=False)
            yield Detection(is_total, text_indices)


def _suggest_exclusion(data: DataTable, detection: Detection) -> str:
    """Return advice on removing the totals, with a condition if one excludes exactly those rows."""
    for index in detection.label_indices:
        distinct_labels = pc.unique(data.get_text(index).filter(pa.array(detection.is_total))).to_pylist()
        labels = [label.strip() for label in distinct_labels]
        label_list = ",".join(labels)
        if len(label_list) >= LABEL_LIST_LENGTH_LIMIT or not label_list.isprintable():
            continue
        if (data.match_choices(index, labels) == detection.is_total).all():
            # A label that contains a comma cannot be an item of a list.
            operands = labels if any("," in label for label in labels) else [label_list]
            conditions = [f"{data.get_column_reference(index)}!={operand}" for operand in operands]
            flags = " ".join(f"--where {shlex.quote(condition)}" for condition in conditions)
            return f"Exclude totals with {flags} (where, in a config)"
    return "Delete the totals, or exclude them with --where"


def _format_row_numbers(row_numbers: list[int]) -> str:
    """Format an error location such as "row 5" or "rows 5, 9"."""
    noun = "rows" if len(row_numbers) > 1 else "row"
    location = f"{noun} {', '.join(map(str, row_numbers[:MAX_LISTED_ROW_COUNT]))}"
    unlisted_count = len(row_numbers) - MAX_LISTED_ROW_COUNT
    return f"{location} and {unlisted_count:,} more" if unlisted_count > 0 else location


def _make_totals_error(data: DataTable, detection: Detection) -> TotalsError:
    """Return the error for a detection that flags at least one row."""
    label = ""
    if len(detection.label_indices) == 1:
        first_row_index = int(detection.is_total.argmax())
        label = data.get_text(detection.label_indices[0])[first_row_index].as_py().strip()
    subject = f'"{escape_text(label)}"' if label else "a row that equals the sum of other rows"
    return TotalsError(
        f"{subject} looks like a total, which must not be fitted as an observation. "
        f"{_suggest_exclusion(data, detection)}. If it is data, specify --keep-totals (keep_totals = true).",
        (_format_row_numbers(data.row_numbers[detection.is_total].tolist()),),
    )


def _reject_any_total(data: DataTable, roles: ColumnRoles) -> None:
    """Raise if any row of `data` is a total."""
    for detection in _run_detectors(data, roles):
        if detection.is_total.any():
            raise _make_totals_error(data, detection)


def _reject_mixed_selection(data: DataTable, roles: ColumnRoles, selected_row_numbers: IntArray) -> None:
    """Raise if the selected rows include both totals of `data` and other rows."""
    is_selected = np.isin(data.row_numbers, selected_row_numbers)
    for is_total, label_indices in _run_detectors(data, roles):
        if is_total[is_selected].all():  # It is valid to fit only totals, such as those of the regions.
            return
        if is_total[is_selected].any():
            raise _make_totals_error(data, Detection(is_total & is_selected, label_indices))


def reject_totals(
    unfiltered_data: DataTable, selected_data: DataTable, condition_texts: Sequence[str], roles: ColumnRoles
) -> None:
    """Raise TotalsError if the rows that will be fitted include totals.

    Args:
        unfiltered_data: Every data row of the file.
        selected_data: The rows that satisfy the conditions.
        condition_texts: The conditions of `--where`.
        roles: The columns that the fit will use.
    """
    _reject_any_total(selected_data, roles)

    # Any operator but = may remove some parts of a total, so that the remaining parts no longer sum to it.
    conditions = {text: parse_condition(text) for text in condition_texts}
    equalities = [
        text for text, condition in conditions.items() if not (condition.is_bound or condition.is_negated)
    ]
    if len(equalities) == len(conditions):
        return
    try:
        _reject_mixed_selection(filter_rows(unfiltered_data, equalities), roles, selected_data.row_numbers)
    except TotalsError:
        raise
    except RiskmcError:  # The excluded rows need not contain numbers.
        pass
