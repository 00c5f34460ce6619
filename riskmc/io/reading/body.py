"""Converts the rows below the header to columns of text, without the notes at the end of the file.

`width` is the number of columns in the header. `numeric_indices` are the columns that must contain numbers.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest

import pyarrow as pa

from riskmc.errors import RiskmcError, format_count, logger
from riskmc.io.reading.header import is_comment
from riskmc.io.reading.number_parsing import is_number
from riskmc.io.reading.raw_rows import TextRow, count_nonempty_cells

FOOTER_START = re.compile(r"\s*((last )?updated|retrieved|accessed|page)\b", re.IGNORECASE)
MAX_FOOTER_ROW_COUNT = 8
MIN_SENTENCE_WORD_COUNT = 3
"""Text in a numeric column with at least this many words is a note, instead of an invalid value."""
LABEL_AFTER_HASH = re.compile(r"\s*#+\s+\S")
BATCH_ROW_COUNT = 500
"""The number of rows converted at a time. Holding many more Python lists slows the garbage collector."""


def _is_note(row: TextRow, width: int, numeric_indices: Sequence[int]) -> bool:
    """Return whether a row at the end of the file is empty, a comment or prose, rather than data."""
    nonempty_cell_count = count_nonempty_cells(row)
    if is_comment(row) or not nonempty_cell_count:
        return True
    if any(map(is_number, row)):
        return False
    if len(row) != width:
        return True
    return nonempty_cell_count == 1 and any(
        len(row[index].split()) >= MIN_SENTENCE_WORD_COUNT for index in numeric_indices
    )


def _reject_ambiguous_notes(
    notes: list[TextRow], first_row_number: int, width: int, numeric_indices: Sequence[int]
) -> None:
    """Raise for a row that may be commented out, or may be data with a label such as "# 7 Clinic"."""
    for row_number, row in enumerate(notes, first_row_number):
        if (
            width > 1
            and len(row) == width
            and LABEL_AFTER_HASH.match(row[0])
            and all(is_number(row[index]) for index in numeric_indices)
        ):
            raise RiskmcError(
                'the row starts with "# " like a comment, but has the cells of a data row. If it is data, '
                'remove the "# ". Otherwise delete the row.',
                (f"row {row_number}",),
            )


def _remove_notes(
    rows: list[TextRow], first_row_number: int, width: int, numeric_indices: Sequence[int]
) -> list[TextRow]:
    """Return the last rows of the file without their trailing notes and footer."""
    data_row_count = len(rows)
    while data_row_count and _is_note(rows[data_row_count - 1], width, numeric_indices):
        data_row_count -= 1

    # A footer such as "Updated,2024" may contain a number, if an empty row separates it from the data.
    empty_indices = (index for index in range(data_row_count) if not count_nonempty_cells(rows[index]))
    last_empty_index = max(empty_indices, default=0)  # With 0, there is no footer.
    footer = rows[last_empty_index + 1 : data_row_count]
    if (
        last_empty_index > 0
        and len(footer) <= MAX_FOOTER_ROW_COUNT
        and all(FOOTER_START.match(row[0]) for row in footer)
    ):
        data_row_count = last_empty_index

    notes = rows[data_row_count:]
    first_note_number = first_row_number + data_row_count
    _reject_ambiguous_notes(notes, first_note_number, width, numeric_indices)
    for row_number, row in enumerate(notes, first_note_number):
        if count_nonempty_cells(row):
            logger.info(f"Skipped the notes that start at row {row_number}.")
            break
    return rows[:data_row_count]


def _get_width_advice(width: int, collapses_delimiters: bool) -> str:
    """Return the probable fix for a row with the wrong number of cells."""
    if collapses_delimiters:
        return (
            "Whitespace separates the cells, so quote a cell that contains spaces, and write NA for an "
            "empty cell. If a program printed this table, export it as CSV instead."
        )
    if width == 1:
        return "If the commas are decimal marks, specify --decimal , (decimal, in a config)."
    return "Quote any cell that contains the delimiter or a decimal comma."


def _check_row_widths(
    rows: list[TextRow], first_row_number: int, width: int, collapses_delimiters: bool
) -> None:
    """Raise for a row with extra cells, or with too few if collapsed delimiters hide which are empty."""
    for row_number, row in enumerate(rows, first_row_number):
        if count_nonempty_cells(row[width:]) or (collapses_delimiters and 0 < len(row) < width):
            advice = _get_width_advice(width, collapses_delimiters)
            raise RiskmcError(
                f"the row has {format_count(len(row), 'cell')}, but the header has {width}. {advice}",
                (f"row {row_number}",),
            )


def read_columns(
    rows: Iterator[TextRow],
    *,
    first_row_number: int,
    width: int,
    numeric_indices: Sequence[int],
    collapses_delimiters: bool,
) -> list[pa.Array]:
    """Transpose the data rows into columns.

    Args:
        rows: The rows from the first data row to the end of the file.
        first_row_number: The row number of the first of `rows`, for messages.
        width: The number of columns in the header.
        numeric_indices: The columns that must contain numbers, used only to distinguish notes from data.
        collapses_delimiters: True if consecutive delimiters count as one. A short row is then an error;
            otherwise it is padded with empty cells.

    Returns:
        `width` string arrays of equal length. Empty rows within the table are retained.
    """
    chunks_by_column: list[list[pa.Array]] = [[] for _ in range(width)]
    batch = list(islice(rows, BATCH_ROW_COUNT))
    while batch:
        # Reading one batch ahead ensures that the last batch is long enough to contain all the notes.
        next_batch = list(islice(rows, BATCH_ROW_COUNT))
        if len(next_batch) < BATCH_ROW_COUNT:
            batch = _remove_notes(batch + next_batch, first_row_number, width, numeric_indices)
            next_batch = []
        if set(map(len, batch)) != {width}:
            _check_row_widths(batch, first_row_number, width, collapses_delimiters)
        batch_columns = islice(zip_longest(*batch, fillvalue=""), width)
        for chunks, cells in zip_longest(chunks_by_column, batch_columns):
            chunks.append(pa.array(cells or [""] * len(batch), pa.large_string()))
        first_row_number += len(batch)
        batch = next_batch
    return [pa.chunked_array(chunks, pa.large_string()).combine_chunks() for chunks in chunks_by_column]
