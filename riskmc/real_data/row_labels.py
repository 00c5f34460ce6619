"""The labels that identify the rows of a data file in the figure and the summary of `riskmc shrink`."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskmc.arrays import IntArray
from riskmc.errors import truncate_text
from riskmc.real_data.file_input import LoadedFile
from riskmc.reporting.terminal import escape_unprintable

MAX_CELL_LABEL_LENGTH = 32
MIN_DISTINCT_NAME_FRACTION = 0.3
"""The ratio of distinct cells to rows that a column must exceed to supply the names of the rows."""
IDENTIFIER_COLUMN_COUNT = 2
"""The number of leftmost columns in which integers and codes may be identifiers of the rows."""


def _format_cells(cells: pa.Array, row_indices: IntArray) -> list[str]:
    """Return the cells at `row_indices`, each on one line and truncated to MAX_CELL_LABEL_LENGTH."""
    return [
        truncate_text(" ".join(cell.split()), MAX_CELL_LABEL_LENGTH)
        for cell in cells.take(row_indices).to_pylist()
    ]


def _find_name_column(
    file: LoadedFile, row_indices: IntArray, group_column_indices: Collection[int]
) -> int | None:
    """Return the index of a column that names the rows, or None.

    A column with no repeated cell is preferred to any other, and then text to integer identifiers.
    """
    data_table = file.data_table

    def has_repeated_cells(column_index: int) -> bool:
        cells = data_table.get_text(column_index)
        return len(cells.unique()) < len(cells)

    cells_by_column = {
        column_index: _format_cells(data_table.get_text(column_index), row_indices)
        for column_index in range(data_table.table.num_columns)
        if column_index not in file.model_input_columns
    }
    text_indices = [index for index in cells_by_column if not data_table.has_numbers(index)]
    identifier_indices = [
        index
        for index, cells in cells_by_column.items()
        if index < IDENTIFIER_COLUMN_COUNT and "".join(cells).isalnum()
    ]
    for index in sorted((*text_indices, *identifier_indices), key=has_repeated_cells):
        cells = cells_by_column[index]
        if index not in group_column_indices and len(set(cells)) > MIN_DISTINCT_NAME_FRACTION * len(cells):
            return index
    return None


def _list_label_columns(file: LoadedFile, row_indices: IntArray) -> list[pa.Array]:
    """Return the cells of the columns of --by, and of --label or else a column that names the rows."""
    data_table = file.data_table
    group_column_indices = [data_table.find_column(column.name) for column in file.group_columns]
    columns = [data_table.get_text(index) for index in group_column_indices]
    if file.row_names is not None:
        return [*(cells for cells in columns if not cells.equals(file.row_names)), file.row_names]
    name_column_index = _find_name_column(file, row_indices, group_column_indices)
    return columns if name_column_index is None else [*columns, data_table.get_text(name_column_index)]


def _count_matching_rows(columns: Sequence[pa.Array], row_index: int) -> int:
    """Return the number of rows in the file that equal the row at `row_index` in all of `columns`."""
    return int(np.all([pc.equal(cells, cells[row_index]) for cells in columns], axis=0).sum())


def build_row_labels(file: LoadedFile, row_indices: IntArray) -> list[str]:
    """Label the rows at `row_indices`, adding the row number to a label that is not unique."""
    columns = _list_label_columns(file, row_indices)
    formatted_columns = [_format_cells(cells, row_indices) for cells in columns]
    labels = [": ".join(cells[index] for cells in formatted_columns) for index in range(row_indices.size)]
    unique_labels = []
    for label, row_index in zip(labels, row_indices, strict=True):
        is_unique = label and labels.count(label) == 1 and _count_matching_rows(columns, row_index) == 1
        row_number = file.data_table.row_numbers[row_index]
        unique_labels.append(label if is_unique else f"{label} (row {row_number})".strip())
    return [escape_unprintable(label) for label in unique_labels]
