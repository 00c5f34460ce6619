"""Rendering of a table as HTML, for notebooks and web pages. The stub is the columns that label the rows."""

from collections.abc import Iterator

from riskmc.reporting.name_formatter import MathText, TextSegments
from riskmc.reporting.tables.cells import TableCell
from riskmc.reporting.tables.escapes import escape_html
from riskmc.reporting.tables.formatted_table import FormattedTable

TABLE_CLASSES = "riskmc tex2jax_ignore mathjax_ignore"
"""The CSS classes of the table. The last two stop MathJax from typesetting user-supplied text."""
TABLE_STYLE = "border-collapse:collapse;font-variant-numeric:tabular-nums"
BORDER = "1px solid #888"
ALIGN_LEFT = "text-align:left"
ALIGN_RIGHT = "text-align:right"


def _render_segment(segment: str) -> str:
    """Render one segment of a display name, with mathematical symbols in italics."""
    if isinstance(segment, MathText):
        if segment.isalpha():
            return f"<i>{segment}</i>"
        if segment == "=":
            return " = "
    return escape_html(segment)


def render_html_name(segments: TextSegments) -> str:
    """Render a display name from its text and mathematical segments."""
    return "".join(map(_render_segment, segments))


def _render_element(tag: str, content: str, style: str, column_count: int = 1) -> str:
    """Render a `th` or `td` element around escaped `content`."""
    colspan = f' colspan="{column_count}"' if column_count > 1 else ""
    return f'<{tag}{colspan} style="{style};padding:0.2em 0.6em">{content}</{tag}>'


def _render_cell(cell: TableCell, is_numeric: bool) -> str:
    """Render one body cell, in bold if its estimator has the lowest value for that model and θ."""
    text = escape_html(cell.text)
    content = (f"<b>{text}</b>" if cell.is_best else text) + cell.suffix
    return _render_element("td", content, f"{ALIGN_RIGHT};white-space:nowrap" if is_numeric else ALIGN_LEFT)


def _render_header(table: FormattedTable) -> Iterator[str]:
    """Yield one `tr` element for each header row."""
    stub_column_count = len(table.stub_headings)
    header_rows = table.build_header_rows()
    for row in header_rows:
        if row is header_rows[-1] and not row.variable_name:
            elements = [_render_element("th", heading, ALIGN_LEFT) for heading in table.stub_headings]
        elif stub_column_count:
            elements = [_render_element("th", row.variable_name, ALIGN_RIGHT, stub_column_count)]
        else:
            elements = []
        if len(row.spans) == len(table.is_numeric):  # No heading spans several columns.
            styles = [ALIGN_RIGHT if is_numeric else ALIGN_LEFT for is_numeric in table.is_numeric]
        else:
            styles = [f"text-align:center;border-bottom:{BORDER}"] * len(row.spans)
        for span, style in zip(row.spans, styles, strict=True):
            elements.append(_render_element("th", span.text, style, span.column_count))
        yield f"<tr>{''.join(elements)}</tr>"


def _render_body(table: FormattedTable) -> Iterator[str]:
    """Yield one `tr` element for each body row, with a top border where the first stub label changes."""
    group_starts = table.find_group_starts()
    for index, (row_labels, cells) in enumerate(zip(table.build_sparse_stub_rows(), table.body, strict=True)):
        elements = [_render_element("td", label, ALIGN_LEFT) for label in row_labels]
        elements += map(_render_cell, cells, table.is_numeric, strict=True)
        start_tag = f'<tr style="border-top:{BORDER}">' if index in group_starts else "<tr>"
        yield f"{start_tag}{''.join(elements)}</tr>"


def render_html(table: FormattedTable, element_id: str | None) -> Iterator[str]:
    """Yield the lines of a `table` element. The caption, headings and notes are already escaped."""
    id_attribute = f' id="{element_id}"' if element_id else ""
    yield f'<table class="{TABLE_CLASSES}"{id_attribute} style="{TABLE_STYLE}">'
    yield f'<caption style="caption-side:top;{ALIGN_LEFT}">{table.caption or table.title}</caption>'
    yield f'<thead style="border-bottom:{BORDER}">'
    yield from _render_header(table)
    yield "</thead>"
    yield "<tbody>"
    yield from _render_body(table)
    yield "</tbody>"
    notes = " ".join(table.build_notes(best_note_prefix="Bold is"))
    if notes:
        style = f"{ALIGN_LEFT};font-size:smaller;border-top:{BORDER}"
        content = f'<div style="width:0;min-width:100%">{notes}</div>'  # The notes must not widen a column.
        yield f"<tfoot><tr>{_render_element('td', content, style, table.column_count)}</tr></tfoot>"
    yield "</table>"
