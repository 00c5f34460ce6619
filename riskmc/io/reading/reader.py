"""The entry point for reading a data file: delimited text, a workbook or Parquet."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskmc.errors import RiskmcError
from riskmc.io.names import find_column
from riskmc.io.reading.body import read_columns
from riskmc.io.reading.data_table import DataTable
from riskmc.io.reading.delimited_text import read_delimited_text
from riskmc.io.reading.file_content import (
    PARQUET_EXTENSIONS,
    WORKBOOK_EXTENSIONS,
    check_row_count,
    get_format_extension,
    read_content,
)
from riskmc.io.reading.header import Header, LeadingRows, detect_header
from riskmc.io.reading.header_checks import reject_misaligned_names, reject_second_header_row
from riskmc.io.reading.number_parsing import NumberFormat
from riskmc.io.reading.options import ReaderOptions
from riskmc.io.reading.parquet import read_parquet
from riskmc.io.reading.raw_rows import LEADING_ROW_COUNT, RawRows, count_nonempty_cells
from riskmc.io.reading.row_filter import filter_rows
from riskmc.io.reading.totals.detection import ColumnRoles, reject_totals
lazy from riskmc.io.reading.workbook import read_workbook


def _reject_merged_numbers(raw_rows: RawRows, header: Header, numeric_indices: Sequence[int]) -> None:
    """Raise if a cell of a numeric column spans several data rows."""
    for column_index in numeric_indices:
        row_number = raw_rows.last_merged_row_numbers.get(column_index, 0)
        if row_number > header.data_start_index:
            raise RiskmcError(
                "the cell is merged with the cell above, and may be one observation or two. Unmerge it.",
                (f'row {row_number}, column "{header.names[column_index]}"',),
            )


def _build_table(
    raw_rows: RawRows, numeric_columns: Sequence[str], label_columns: Sequence[str], options: ReaderOptions
) -> DataTable:
    """Locate and validate the header, and convert the non-empty rows below it to a table."""
    first_rows = list(islice(raw_rows.rows, LEADING_ROW_COUNT))
    if not any(map(count_nonempty_cells, first_rows)):
        raise RiskmcError("the file is empty.")
    leading = LeadingRows(first_rows, raw_rows, options)
    header = detect_header(leading, numeric_columns)

    numeric_indices = [find_column(header.names, column) for column in numeric_columns]
    if not numeric_indices:  # The file must then have only one named column.
        numeric_indices = [find_column(header.names, None)]
    if header.has_row_names and 0 in numeric_indices:
        raise RiskmcError("column 1 holds the row names. Select columns by name, or by number from 2.")
    reject_second_header_row(leading, header, numeric_indices)
    label_indices = [find_column(header.names, column) for column in label_columns]
    reject_misaligned_names(leading, header, [*numeric_indices, *label_indices])
    _reject_merged_numbers(raw_rows, header, numeric_indices)

    first_row_number = header.data_start_index + 1
    columns = read_columns(
        chain(first_rows[header.data_start_index :], raw_rows.rows),
        first_row_number=first_row_number,
        width=len(header.names),
        numeric_indices=numeric_indices,
        collapses_delimiters=raw_rows.collapses_delimiters,
    )
    is_nonempty = np.any([pc.utf8_length(pc.utf8_trim_whitespace(cells)) for cells in columns], axis=0)
    table = pa.table(columns, header.names)
    if not is_nonempty.all():
        table = table.filter(is_nonempty)
    row_numbers = np.arange(is_nonempty.size) + first_row_number
    default_decimal_mark = "," if raw_rows.delimiter == ";" else "."
    return DataTable(
        table,
        row_numbers[is_nonempty],
        NumberFormat(raw_rows.decimal_mark, default_decimal_mark),
        options.na,
        empty_row_numbers=tuple(row_numbers[~is_nonempty]),
    )


def read_data_file(
    path: Path,
    numeric_columns: Sequence[str],
    options: ReaderOptions,
    label_columns: Sequence[str] = (),
    size_column: str | None = None,
    group_columns: Sequence[str] = (),
    margin_column: str | None = None,
) -> DataTable:
    """Read a data file, apply the conditions of --where, and reject rows that are totals of other rows.

    Each column is given by its name or by its number from 1. The requested columns guide the detection of
    the sheet, the delimiter and the header; the result has every column of the file.

    Args:
        path: The file, whose extension determines its format.
        numeric_columns: The columns that must contain numbers, starting with the observations. This may be
            empty for a file with one column.
        options: The user's overrides and row conditions.
        label_columns: The other columns that will be used, which may contain text.
        size_column: The column of Poisson exposures or binomial trial counts, if any.
        group_columns: The label columns of --by, which split the rows into separately fitted groups.
        margin_column: The numeric column of margins of error, whose cells may start with ±, if any.

    Returns:
        The rows that satisfy `options.where`.
    """
    extension = get_format_extension(path)
    content = read_content(path)
    if extension in PARQUET_EXTENSIONS:
        data = read_parquet(content, options)
    else:
        if extension in WORKBOOK_EXTENSIONS:
            raw_rows = read_workbook(content, [*numeric_columns, *label_columns], options)
        else:
            raw_rows = read_delimited_text(content, numeric_columns, options)
        data = _build_table(raw_rows, numeric_columns, label_columns, options)
    check_row_count(data.row_numbers.size)
    if not data.row_numbers.size:
        raise RiskmcError("the file has no rows of data below its header.")
    if margin_column:
        data = replace(data, margin_column_index=data.find_column(margin_column))

    selected_data = filter_rows(data, options.where)
    if not options.keep_totals:
        roles = ColumnRoles(numeric_columns or [None], size_column, group_columns)
        reject_totals(data, selected_data, options.where, roles)
    return selected_data
