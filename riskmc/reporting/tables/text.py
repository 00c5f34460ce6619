"""Rendering of a table as aligned plain text.

The stub is the columns on the left that label the rows, and the body is the rest.
"""

from collections.abc import Iterator, Sequence

import click
from rich.cells import cell_len

from riskmc.reporting.tables.cells import TableCell
from riskmc.reporting.tables.formatted_table import FormattedTable, blank_repeated_prefix
from riskmc.reporting.terminal import escape_unprintable

COLUMN_SEPARATOR = "  "

type _TextColumn = list[str]
"""The lines of one column, from top to bottom."""


def _pad_to_equal_width(lines: Sequence[str], align_right: bool = False) -> _TextColumn:
    """Pad `lines` with spaces to the display width of the widest."""
    widths = [len(line) if line.isascii() else cell_len(line) for line in lines]
    max_width = max(widths)
    paddings = (" " * (max_width - width) for width in widths)
    return [
        padding + line if align_right else line + padding
        for line, padding in zip(lines, paddings, strict=True)
    ]


def _align_decimal_points(cells: Sequence[TableCell]) -> _TextColumn:
    """Return the texts of `cells` with any "*" (lowest value) and suffix, aligned on the decimal point."""
    integer_parts = []
    remainders = []
    for cell in cells:
        integer_part, point, fraction = cell.text.partition(".")
        best_marker = "*" if cell.is_best else ""
        integer_parts.append(integer_part)
        remainders.append(point + fraction + best_marker + cell.suffix)
    integer_parts = _pad_to_equal_width(integer_parts, align_right=True)
    remainders = _pad_to_equal_width(remainders)
    return [left + right for left, right in zip(integer_parts, remainders, strict=True)]


def _render_column(heading: Sequence[str], cells: Sequence[TableCell], is_numeric: bool) -> _TextColumn:
    """Render one body column below its heading, with ANSI bold on the lowest values (`is_best`)."""
    body = _align_decimal_points(cells) if is_numeric else [escape_unprintable(cell.text) for cell in cells]
    lines = _pad_to_equal_width([*heading, *body], align_right=is_numeric)
    for index, cell in enumerate(cells, len(heading)):
        if cell.is_best:
            content = lines[index].strip()
            lines[index] = lines[index].replace(content, click.style(content, bold=True))
    return lines


def _build_headings(table: FormattedTable) -> tuple[list[_TextColumn], list[_TextColumn]]:
    """Return the header lines of each stub column, and those of each body column."""
    header_rows = table.build_header_rows()
    if not (table.stub_headings and any(row.variable_name for row in header_rows)):
        body_headings = table.build_column_headings()
        blank_lines = [""] * (len(body_headings[0]) - 1)
        return [[*blank_lines, heading] for heading in table.stub_headings], body_headings

    # Each header row shows the values of one variable, such as k, whose name goes in the last stub column.
    spans_by_column = zip(*(row.expand_spans() for row in header_rows), strict=True)
    body_headings = [[span.text for span in spans] for spans in spans_by_column]
    blank_lines = [""] * (len(header_rows) - 1)
    stub_headings = [
        [*blank_lines, "" if header_rows[-1].variable_name else heading] for heading in table.stub_headings
    ]
    stub_headings[-1] = [
        row.variable_name or line for row, line in zip(header_rows, stub_headings[-1], strict=True)
    ]
    return stub_headings, body_headings


def _split_into_blocks(table: FormattedTable, max_width: float) -> list[list[_TextColumn]]:
    """Distribute the body columns over blocks that fit `max_width`. Each block repeats the stub."""
    stub_headings, body_headings = _build_headings(table)
    stub_columns = [
        _pad_to_equal_width([*heading, *(key[index] for key in table.stub_rows)])
        for index, heading in enumerate(stub_headings)
    ]
    stub_width = sum(cell_len(column[0]) + len(COLUMN_SEPARATOR) for column in stub_columns)
    blocks: list[list[_TextColumn]] = []
    block_width = 0
    previous_heading: _TextColumn = []
    for heading, is_numeric, cells in zip(
        body_headings, table.is_numeric, zip(*table.body, strict=True), strict=True
    ):
        deduplicated_heading = blank_repeated_prefix(heading, previous_heading)
        column = _render_column(deduplicated_heading, cells, is_numeric)
        if not blocks or block_width + cell_len(column[0]) > max_width:
            if deduplicated_heading != heading:  # The first column of a block shows its full heading.
                column = _render_column(heading, cells, is_numeric)
            blocks.append(list(stub_columns))
            block_width = stub_width
        blocks[-1].append(column)
        block_width += cell_len(column[0]) + len(COLUMN_SEPARATOR)
        previous_heading = heading
    return blocks


def render_text(table: FormattedTable, max_width: float) -> Iterator[str]:
    """Yield the lines of `table`. Columns beyond `max_width` continue in further blocks, untruncated."""
    yield table.caption or table.title
    for block in _split_into_blocks(table, max_width):
        yield ""
        for row in zip(*block, strict=True):
            yield COLUMN_SEPARATOR.join(row).rstrip()
    notes = table.build_notes(best_note_prefix="* marks")
    if notes:
        yield ""
        yield from notes
