"""The section of a report that lists the flagged rows, and the replicates that failed or warned."""

from collections import Counter
from dataclasses import replace

import numpy as np

from riskmc.errors import format_count
from riskmc.reporting.incidents import count_incidents
from riskmc.reporting.name_formatter import NameFormatter
from riskmc.reporting.report.markup import (
    Section,
    escape_text,
    render_code,
    render_definitions,
    render_paragraph,
)
from riskmc.reporting.report.messages import render_messages
from riskmc.reporting.report.tables import render_tables
from riskmc.reporting.rows import ResultRows
from riskmc.reporting.summary import FLAG_DESCRIPTIONS

SECTION_ID = "flags"
COUNT_NOUNS = {"failures": "failure", "warnings": "warning"}
"""The noun for one event, by the optional column that counts it."""


def _count_events(rows: ResultRows) -> dict[str, int]:
    """Return the total of each column of COUNT_NOUNS that the table has."""
    return {column: count_incidents(rows, column) for column in COUNT_NOUNS if column in rows}


def _format_totals(rows: ResultRows) -> str:
    """Return text such as "3 flagged rows, 20 failures", or "" if every total is 0."""
    totals = {"flagged row": rows.row_count - rows["flags"].count("")}
    totals |= {COUNT_NOUNS[column]: total for column, total in _count_events(rows).items()}
    return ", ".join(format_count(total, noun) for noun, total in totals.items() if total)


def render_diagnostics_link(rows: ResultRows) -> list[str]:
    """Render a notice for the top of the page, if any row is flagged or has failures or warnings."""
    totals = _format_totals(rows)
    link = f'<a href="#{SECTION_ID}">flags and failures</a>'
    return [f'<p class="notice">This study has {totals}: see {link}.</p>'] if totals else []


def _render_flags(rows: ResultRows) -> list[str]:
    """Render the meaning and the row count of each flag."""
    row_counts = Counter(filter(None, rows["flags"]))
    definitions = [
        (render_code(flag), escape_text(f"{format_count(count, 'row')}: {FLAG_DESCRIPTIONS.get(flag, '')}"))
        for flag, count in row_counts.items()
    ]
    return [render_definitions(definitions)] if definitions else []


def build_diagnostics_section(rows: ResultRows, names: NameFormatter) -> Section:
    """Build the section, given the formatter of publication names."""
    count_columns = list(_count_events(rows))
    is_listed = np.array([bool(flag) for flag in rows["flags"]])
    for column in count_columns:
        is_listed |= rows.get_numbers(column) > 0
    if is_listed.any():
        columns = ["flags", *count_columns, "replicates"] if count_columns else ["flags"]
        headings = {column: column.capitalize() for column in columns}
        names = replace(names, user_names=headings | dict(names.user_names))
        tables = render_tables(rows.select_rows(is_listed), columns, names, is_list=True)
        elements = [*_render_flags(rows), *tables, *render_messages(rows, names)]
    else:
        absent_events = f", and there are no {' or '.join(count_columns)}" if count_columns else ""
        elements = [render_paragraph(f"No row is flagged{absent_events}.")]
    return Section(SECTION_ID, "Flags and failures", elements)
