"""Rendering of a table of results as GitHub-flavoured Markdown. Its *stub* is the columns of row labels."""

from collections.abc import Iterable, Iterator

from riskmc.reporting import labels
from riskmc.reporting.tables.cells import TableCell
from riskmc.reporting.tables.escapes import escape_markdown, escape_markdown_block_start
from riskmc.reporting.tables.formatted_table import FormattedTable

ALIGN_LEFT = ":--"
ALIGN_RIGHT = "--:"


def _render_cell(cell: TableCell) -> str:
    """Render a value, in bold if it is the lowest among the estimators, then any flag and standard error."""
    text = cell.text if cell.is_number else escape_markdown(cell.text)
    return (f"**{text}**" if cell.is_best else text) + cell.suffix


def _render_row(cells: Iterable[str]) -> str:
    """Join rendered cells into one table row."""
    return f"| {' | '.join(cells)} |"


def render_markdown(table: FormattedTable) -> Iterator[str]:
    """Yield the lines of `table`, followed by its caption and its notes."""
    yield _render_row([*table.stub_headings, *map(labels.join_nonempty, table.build_column_headings())])
    alignments = [ALIGN_LEFT] * len(table.stub_headings)
    alignments += [ALIGN_RIGHT if is_numeric else ALIGN_LEFT for is_numeric in table.is_numeric]
    yield _render_row(alignments)
    for row_labels, cells in zip(table.stub_rows, table.body, strict=True):
        yield _render_row([*row_labels, *map(_render_cell, cells)])
    caption = table.caption or f"{table.title}."
    notes = " ".join(table.build_notes(best_note_prefix="Bold is"))
    for paragraph in (caption, notes):
        if paragraph:
            yield ""
            yield escape_markdown_block_start(paragraph)
