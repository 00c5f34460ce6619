"""Locates the header and the first data row among the leading rows of a file.

The header is the row that contains the column names that the user requested. If no row does, it is inferred
from the layout of text and numbers, and an ambiguous layout is an error. A title is a row above the table.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from riskmc.errors import RiskmcError, logger, truncate_text
from riskmc.io.names import BYTE_ORDER_MARK, escape_text, normalize_name
from riskmc.io.reading.number_parsing import (
    SPREADSHEET_ERROR_PATTERN,
    is_missing_value,
    is_number,
    parse_float_literals,
)
from riskmc.io.reading.options import ReaderOptions
from riskmc.io.reading.raw_rows import RawRows, TextRow, compute_modal_width, count_nonempty_cells

COMMENT_START = re.compile(r"\s*(#+(\s|$)|(sources?|notes?|footnotes?)\s*:)", re.IGNORECASE)
YEAR = re.compile(r"\s*(18|19|20|21)\d\d\s*")
FAILED_CALCULATION = re.compile(rf"\s*[+-]?inf(inity)?\s*|{SPREADSHEET_ERROR_PATTERN}", re.IGNORECASE)
"""An infinity or a spreadsheet error, which contains letters but is never a column name."""
NUMBER_WITH_THOUSANDS_SPACE = re.compile(r"-?\d{1,3} \d{3}([.,]\d+)?")


class Header(NamedTuple):
    """The column names of a table, and its position among the rows of the file."""

    names: list[str]
    row_index: int | None
    """The index of the header row, or None if the file has none and the names are generated."""
    data_start_index: int
    """The index of the first row of data."""
    has_row_names: bool = False
    """True if the first column holds row names and has no cell in the header, as R writes it."""


def is_comment(row: TextRow) -> bool:
    """Return whether `row` starts like a comment or a source note."""
    return bool(row and COMMENT_START.match(row[0]))


def is_year(cell: str) -> bool:
    """Return whether `cell` is an integer from 1800 to 2199."""
    return bool(YEAR.fullmatch(cell))


def is_mostly_years(cells: list[str]) -> bool:
    """Return whether more than half of `cells` are years."""
    return sum(map(is_year, cells)) > len(cells) / 2


def list_column_numbers(column_count: int) -> list[str]:
    """Return the column numbers from 1 to `column_count`, as text."""
    return [str(index + 1) for index in range(column_count)]


def _is_strictly_increasing(cells: list[str]) -> bool:
    """Return whether `cells` are all float literals, in strictly increasing order."""
    values = parse_float_literals(cells)
    return len(values) == len(cells) and all(left < right for left, right in pairwise(values))


class LeadingRows:
    """The first rows of a file, from which the header is detected.

    Attributes:
        rows: The cells of each row, as text. At least one row is not empty.
        lines: The same part of a text file, unparsed. A sheet has no lines.
        delimiter: The delimiter of a text file.
        options: The user's options. `options.header` is True for --header, False for --no-header, else None.
        width: The modal cell count of the rows that contain a number.
        data_row_indices: The rows that resemble data: they contain a number, and have `width` cells.
    """

    def __init__(self, rows: list[TextRow], raw_rows: RawRows, options: ReaderOptions) -> None:
        self.rows = rows
        self.lines = raw_rows.leading_lines
        self.delimiter = raw_rows.delimiter
        self.options = options
        numeric_rows = {
            index: row for index, row in enumerate(rows) if any(map(is_number, row)) and not is_comment(row)
        }
        self.width = compute_modal_width(numeric_rows.values(), default=max(map(len, rows)))
        self.data_row_indices = [index for index, row in numeric_rows.items() if len(row) == self.width]

    def is_text(self, cell: str) -> bool:
        """Return whether `cell` has letters, and is not a number, a missing value or a failed calculation."""
        is_value = (
            is_number(cell) or is_missing_value(cell, self.options.na) or FAILED_CALCULATION.fullmatch(cell)
        )
        return any(map(str.isalpha, cell)) and not is_value

    def has_text(self, cells: list[str]) -> bool:
        """Return whether any of `cells` satisfies `is_text`."""
        return any(map(self.is_text, cells))

    def get_cells_below(self, row_index: int, column_index: int) -> list[str]:
        """Return the cells of one column in the data rows below `row_index`."""
        return [self.rows[index][column_index] for index in self.data_row_indices if index > row_index]

    def is_dense(self, row_index: int) -> bool:
        """Return whether a non-comment row has over half as many nonempty cells as the fullest data row."""
        row_indices = self.data_row_indices or range(len(self.rows))
        max_cell_count = max(count_nonempty_cells(self.rows[index]) for index in row_indices)
        row = self.rows[row_index]
        return count_nonempty_cells(row) > max_cell_count / 2 and not is_comment(row)


def _find_header_by_names(leading: LeadingRows, names: set[str]) -> int | None:
    """Return the index of the row with the most of the normalised `names`, or None if no row has any."""

    def score_row(row: TextRow) -> tuple[int, bool, int, int]:
        """Score a row by its matches, then by its resemblance to the data, since a title may match too."""
        matched_name_count = len(names & set(map(normalize_name, row)))
        cell_count = count_nonempty_cells(row)
        if cell_count > 1 and not row[0].strip():  # pandas and R leave the first name of a header empty.
            cell_count += 1
        return matched_name_count, not is_comment(row), -abs(len(row) - leading.width), cell_count

    scores = [score_row(row) for row in leading.rows]
    best_score = max(scores)
    return scores.index(best_score) if best_score[0] else None


def _find_text_row_above(leading: LeadingRows, first_data_index: int) -> int | None:
    """Return the index of a row above the data that has text in or after the first numeric column."""
    first_numeric_column = min(
        column_index
        for row_index in leading.data_row_indices
        for column_index, cell in enumerate(leading.rows[row_index])
        if is_number(cell)
    )
    text_row_indices = []
    for row_index, row in enumerate(leading.rows[:first_data_index]):
        is_one_cell_short = len(row) == leading.width - 1  # R writes no header cell above its row names.
        may_precede_row_names = (
            is_one_cell_short
            and row_index == first_data_index - 1
            and leading.options.header is not False
            and not is_comment(row)
        )
        start = max(first_numeric_column - 1, 0) if is_one_cell_short else first_numeric_column
        if (may_precede_row_names or leading.is_dense(row_index)) and leading.has_text(row[start:]):
            text_row_indices.append(row_index)
    if not text_row_indices:
        return None
    header_widths = (leading.width - 1, leading.width)
    full_width_indices = [index for index in text_row_indices if len(leading.rows[index]) in header_widths]
    row_indices = full_width_indices or text_row_indices
    # Every title resembles the header of a single column, so the row nearest to the data is taken.
    return row_indices[-1] if leading.width == 1 else row_indices[0]


def _is_numeric_header(leading: LeadingRows, row_index: int, numeric_columns: Sequence[str]) -> bool:
    """Return whether the first row that resembles data is a header of years. Raise if it may be a header."""
    row = leading.rows[row_index]
    column_indices = [index for index, cell in enumerate(row) if is_number(cell)]
    cells = [row[index].strip() for index in column_indices]
    cells_below = [cell for index in column_indices for cell in leading.get_cells_below(row_index, index)]

    requested_names = set(numeric_columns) - set(list_column_numbers(leading.width))
    has_requested_name = not requested_names.isdisjoint(cells)
    has_years = all(map(is_year, cells)) and (has_requested_name or not is_mostly_years(cells_below))
    is_ascending = len(cells) > 1 and cells == sorted(set(cells))
    if has_years and (has_requested_name or is_ascending):
        logger.info(f"Row {row_index + 1} was read as a header of years. If it is data, specify --no-header.")
        return True

    is_zero_based_sequence = cells == [str(index) for index in range(len(cells))]
    has_pandas_default_names = is_zero_based_sequence and (
        len(cells) > 1 or not all(cell.strip().isdecimal() for cell in cells_below)
    )
    has_text_above_numbers = any(
        leading.is_text(cell) and any(map(is_number, leading.get_cells_below(row_index, index)))
        for index, cell in enumerate(row)
    )
    # A row of increasing integers, such as ages, may be a header if no other row increases.
    is_only_increasing_row = False
    if 2 < len(cells) < leading.width and all(map(str.isdecimal, cells)):
        increasing_row_indices = [
            index
            for index in leading.data_row_indices
            if _is_strictly_increasing([leading.rows[index][column] for column in column_indices])
        ]
        is_only_increasing_row = increasing_row_indices == [row_index]

    if (
        has_requested_name
        or has_years
        or has_pandas_default_names
        or has_text_above_numbers
        or is_only_increasing_row
    ):
        raise RiskmcError(
            f"row {row_index + 1} contains numbers, and may be data or a header: "
            f"{truncate_text(', '.join(row))}. If it is data, specify --no-header and select columns by "
            f"number, from 1 to {leading.width}. If it is the header, specify --header. In a config, these "
            "are header = false and header = true."
        )
    return False


def _find_first_data_row(leading: LeadingRows) -> int:
    """Return the index of the first row that resembles data and is not a title."""
    # A title may contain a number, and a data row may be mostly empty. Only the title has text.
    for row_index in leading.data_row_indices:
        if leading.is_dense(row_index) or not leading.has_text(leading.rows[row_index]):
            return row_index
    return leading.data_row_indices[0]


def _find_header_by_layout(leading: LeadingRows, numeric_columns: Sequence[str]) -> int | None:
    """Return the index of the header, from the layout of text and numbers, or None if there is none."""
    if not leading.data_row_indices:
        return next(filter(leading.is_dense, range(len(leading.rows))), 0)
    has_header = leading.options.header
    if has_header is False:
        return None
    first_data_index = _find_first_data_row(leading)
    header_index = _find_text_row_above(leading, first_data_index)
    if header_index is None:
        is_header = has_header or _is_numeric_header(leading, first_data_index, numeric_columns)
        return first_data_index if is_header else None
    first_name = leading.rows[header_index][0]
    if has_header is None and leading.width == 1 and any(map(is_number, first_name.split())):
        logger.warning(
            f'Read row {header_index + 1}, "{escape_text(first_name)}", as the header. If it is data, '
            "correct it to a number."
        )
    return header_index


def _find_headerless_start(leading: LeadingRows) -> int:
    """Return the index of the first row of a table without a header. That row may have no numbers."""
    first_data_index = _find_first_data_row(leading)
    for row_index in range(first_data_index):
        if len(leading.rows[row_index]) == leading.width and leading.is_dense(row_index):
            return row_index
    return first_data_index


def _has_split_thousands(data_rows: list[TextRow], width: int) -> bool:
    """Return whether two adjacent columns may be one column of numbers such as 1 234."""
    return any(
        all(NUMBER_WITH_THOUSANDS_SPACE.fullmatch(" ".join(row[index : index + 2])) for row in data_rows)
        for index in range(1, width - 1)
    )


def _has_row_names(leading: LeadingRows, header_index: int, name_count: int) -> bool:
    """Return whether the data have an extra cell because, as in R, the header omits the row names."""
    row_indices = [index for index in leading.data_row_indices if index > header_index]
    data_rows = [leading.rows[index] for index in row_indices]
    # A trailing delimiter also produces an extra cell, but an empty one.
    if leading.width != name_count + 1 or not any(row[-1].strip() for row in data_rows):
        return False
    labels = [row[0].strip() for row in data_rows]
    lines = leading.lines
    if len(set(labels)) < len(labels) or not lines:
        return False
    if _has_split_thousands(data_rows, leading.width) and not lines[header_index].startswith('"'):
        return False
    # R quotes its row names by default. Unquoted ones must be ascending row numbers or non-numeric.
    if all(line.lstrip().startswith('"') for index, line in enumerate(lines) if index in row_indices):
        return True
    ordinals = [label.removesuffix(".") for label in labels]
    is_numbered = all(map(str.isdecimal, ordinals)) and sorted(ordinals, key=int) == ordinals
    return leading.delimiter != "," and (is_numbered or not any(map(is_number, labels)))


def _reject_ambiguous_commas(leading: LeadingRows) -> None:
    """Raise if every row of a file without a header is like 28,5, which may be one number or two."""
    is_comma_inferred = leading.delimiter == "," and not (
        leading.options.delimiter or leading.options.decimal
    )
    if (
        is_comma_inferred
        and leading.width == 2
        and all(is_number(",".join(leading.rows[index])) for index in leading.data_row_indices)
    ):
        raise RiskmcError(
            "the commas may separate two columns, or be decimal marks. Specify --delimiter , or --decimal , "
            "(delimiter or decimal, in a config)."
        )


def _generate_names(leading: LeadingRows) -> list[str]:
    """Name the columns of a file without a header. A trailing delimiter adds a column with no name."""
    has_trailing_delimiter = not any(leading.rows[index][-1].strip() for index in leading.data_row_indices)
    column_count = leading.width - 1 if has_trailing_delimiter else leading.width
    names = list_column_numbers(column_count) if column_count > 1 else ["value"]
    return [*names, ""] if has_trailing_delimiter else names


def _log_skipped_rows(leading: LeadingRows, table_start_index: int) -> None:
    """Log a message if any row above the table is not empty."""
    if any(map(count_nonempty_cells, leading.rows[:table_start_index])):
        logger.info(f"Skipped the rows above row {table_start_index + 1}.")


def detect_header(leading: LeadingRows, numeric_columns: Sequence[str]) -> Header:
    """Locate the header. `numeric_columns` are the requested columns, by name or by number."""
    header_index = None
    if leading.options.header is not False:
        requested_names = {normalize_name(column) for column in numeric_columns if not is_number(column)}
        header_index = _find_header_by_names(leading, requested_names)
    if header_index is None:
        header_index = _find_header_by_layout(leading, numeric_columns)

    if header_index is None:
        data_start_index = _find_headerless_start(leading)
        _log_skipped_rows(leading, data_start_index)
        _reject_ambiguous_commas(leading)
        logger.info(f"The file has no header, so the data start at row {data_start_index + 1}.")
        return Header(_generate_names(leading), row_index=None, data_start_index=data_start_index)

    _log_skipped_rows(leading, header_index)
    names = [name.replace(BYTE_ORDER_MARK, "").strip() for name in leading.rows[header_index]]
    if names[:1] == ["#"] and len(names) == leading.width + 1:  # The "#" is a comment marker.
        names = names[1:]
    has_row_names = _has_row_names(leading, header_index, len(names))
    if has_row_names:
        logger.info(
            "The header has one cell fewer than the data, so column 1 was read as row names, as in R."
        )
        names = ["", *names]
    return Header(names, header_index, data_start_index=header_index + 1, has_row_names=has_row_names)
