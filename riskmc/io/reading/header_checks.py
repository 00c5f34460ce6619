"""Rejects a detected header under which the requested columns could be misread."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from riskmc.errors import RiskmcError, truncate_text
from riskmc.io.reading.header import (
    Header,
    LeadingRows,
    is_comment,
    is_mostly_years,
    is_year,
    list_column_numbers,
)

SPACE_DELIMITED_CELL = re.compile(r'"[^"]*"|\S+')
ALIGNMENT_PADDING = re.compile(r"^ |  ")
"""A leading space or two consecutive spaces, which show that a line is aligned in columns."""


class CharacterSpan(NamedTuple):
    """A half-open range of character positions in a line."""

    start: int
    stop: int


def reject_second_header_row(leading: LeadingRows, header: Header, numeric_indices: Sequence[int]) -> None:
    """Raise if the first data row seems to continue the header, with years or the numbers 1, 2, 3, …

    Args:
        leading: The first rows of the file.
        header: The detected header.
        numeric_indices: The indices of the numeric columns that the user requested.
    """
    row_index = next((index for index in leading.data_row_indices if index >= header.data_start_index), None)
    if header.row_index is None or row_index is None or max(numeric_indices) >= leading.width:
        return
    row = leading.rows[row_index]
    text_column_indices = [
        index
        for index in range(leading.width)
        if index not in numeric_indices and leading.has_text(leading.get_cells_below(row_index, index))
    ]
    has_years_above_values = all(
        is_year(row[index]) and not is_mostly_years(leading.get_cells_below(row_index, index))
        for index in numeric_indices
    )
    has_empty_text_cell = any(not row[index].strip() for index in text_column_indices)
    has_several_years = sum(map(is_year, row)) > 1
    is_row_of_years = has_years_above_values and (has_empty_text_cell or has_several_years)
    is_row_of_column_numbers = bool(text_column_indices) and row == list_column_numbers(leading.width)
    if is_row_of_years or is_row_of_column_numbers:
        raise RiskmcError(
            f"this looks like a second row of the header: {truncate_text(', '.join(row))}. Merge the two "
            "header rows into one.",
            (f"row {row_index + 1}",),
        )


def _find_cell_spans(line: str) -> list[CharacterSpan]:
    """Return the position of each cell of a space-delimited line."""
    return [CharacterSpan(*match.span()) for match in SPACE_DELIMITED_CELL.finditer(line.expandtabs())]


def _find_column_spans(data_lines: list[str], column_count: int) -> list[CharacterSpan] | None:
    """Return the extent of each column, or None unless the lines form `column_count` disjoint columns."""
    spans_by_line = [_find_cell_spans(line) for line in data_lines]
    if any(len(spans) != column_count for spans in spans_by_line):
        return None
    column_spans = [
        CharacterSpan(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(*spans_by_line, strict=True)
    ]
    has_overlap = any(left.stop > right.start for left, right in pairwise(column_spans))
    return None if has_overlap else column_spans


def reject_misaligned_names(leading: LeadingRows, header: Header, column_indices: Sequence[int]) -> None:
    """Raise if, in a table aligned with spaces, a name is positioned above a different column.

    The header may still have as many cells as the data: a name with a space is two, and a missing name none.

    Args:
        leading: The first rows of the file.
        header: The detected header.
        column_indices: The indices of all requested columns.
    """
    if leading.delimiter != " " or header.row_index is None or is_comment(leading.rows[header.row_index]):
        return
    lines = leading.lines
    data_lines = [
        lines[index] for index in leading.data_row_indices if header.data_start_index <= index < len(lines)
    ]
    if not data_lines:
        return
    if header.has_row_names and data_lines[0].lstrip().startswith('"'):
        return  # Row names that R has quoted are unambiguous.
    header_line = lines[header.row_index]
    if not ALIGNMENT_PADDING.search(header_line.rstrip()):
        return
    column_spans = _find_column_spans(data_lines, leading.width)
    if column_spans is None:
        return

    name_spans = _find_cell_spans(header_line)
    unnamed_column_count = len(header.names) - len(name_spans)  # A column of row names has no span.
    for column_index in column_indices:
        name = header.names[column_index]
        name_span = name_spans[max(column_index - unnamed_column_count, 0)]
        indices_below_name = [
            index
            for index, span in enumerate(column_spans)
            if span.start < name_span.stop and name_span.start < span.stop
        ]
        if name and indices_below_name and column_index not in indices_below_name:
            raise RiskmcError(
                f'"{name}" is aligned with column {indices_below_name[0] + 1}, but by cell count it names '
                f"column {column_index + 1}. Quote each name or cell that contains a space, or save the "
                "table as CSV.",
                (f"row {header.row_index + 1}",),
            )
