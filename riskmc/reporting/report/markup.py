"""The HTML elements that the sections of a report share.

A parameter named `text` is escaped here. Every other string parameter is already HTML.
"""

import html
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from riskmc.reporting.terminal import escape_unprintable

TAB_WIDTH = 4


class Section(NamedTuple):
    """A part of the page that has a heading, and an entry in the table of contents."""

    element_id: str
    heading: str
    elements: list[str]


def escape_text(text: object) -> str:
    """Escape one line for any element or attribute, including `title`, which cannot have children."""
    return html.escape(escape_unprintable(str(text)))


def render_paragraph(text: str) -> str:
    """Render a paragraph of body text."""
    return f"<p>{escape_text(text)}</p>"


def render_note(text: str) -> str:
    """Render a paragraph of small type, which explains a table or a figure."""
    return f'<p class="note">{escape_text(text)}</p>'


def render_notice(text: str) -> str:
    """Render a highlighted paragraph, which says that the page omits something."""
    return f'<p class="notice">{escape_text(text)}</p>'


def render_code(text: object) -> str:
    """Render one line in a monospaced font."""
    return f"<code>{escape_text(text)}</code>"


def render_code_block(text: str) -> str:
    """Render several lines in a monospaced font."""
    lines = text.replace("\r\n", "\n").strip("\n").expandtabs(TAB_WIDTH).split("\n")
    return f"<pre>{'\n'.join(map(escape_text, lines))}</pre>"


def render_definitions(definitions: Iterable[tuple[str, str]]) -> str:
    """Render a list of (term, definition) pairs, without those whose definition is empty."""
    items = (f"<dt>{term}</dt><dd>{definition}</dd>" for term, definition in definitions if definition)
    return f"<dl>\n{'\n'.join(items)}\n</dl>"


def render_collapsed(summary: str, content: str, is_printed: bool) -> str:
    """Render `content` behind a disclosure control. A browser does not lay it out until it is opened.

    Args:
        summary: The label of the control.
        content: The elements that it reveals.
        is_printed: Whether `content` is printed even if the reader has not opened it.
    """
    class_name = "printed" if is_printed else "unprinted"
    return f'<details class="{class_name}"><summary>{summary}</summary>\n{content}\n</details>'


def render_scrollable(table: str) -> str:
    """Wrap a table in an element that scrolls, so that a wide table does not widen the page."""
    return f'<div class="scroll" tabindex="0">\n{table}\n</div>'


def render_list_table(
    headings: Sequence[str], lines: Iterable[Sequence[str]], alignments: str, caption: str = ""
) -> str:
    """Render a table that has one header row.

    Args:
        headings: The heading of each column.
        lines: The cells of each row.
        alignments: One character for each column: "<" for text, or ">" for numbers.
        caption: The caption, or "" for none.
    """

    def render_row(tag: str, cells: Sequence[str]) -> str:
        elements = (
            f"<{tag}{' class="number"' if alignment == '>' else ''}>{cell}</{tag}>"
            for cell, alignment in zip(cells, alignments, strict=True)
        )
        return f"<tr>{''.join(elements)}</tr>"

    caption_element = f"<caption>{caption}</caption>" if caption else ""
    header = render_row("th", headings)
    body = "\n".join(render_row("td", cells) for cells in lines)
    return render_scrollable(
        f'<table class="list">{caption_element}<thead>{header}</thead>\n<tbody>\n{body}\n</tbody></table>'
    )
