"""The sections of a report that each have the figure and the table of one value, such as the risk."""

from collections.abc import Sequence

from riskmc.errors import RiskmcError
from riskmc.reporting.name_formatter import NameFormatter
from riskmc.reporting.report.figures import render_figure
from riskmc.reporting.report.markup import Section, escape_text, render_notice, render_paragraph
from riskmc.reporting.report.tables import render_tables
from riskmc.reporting.rows import ResultRows
from riskmc.reporting.selection import RISK_PER_COORDINATE, select_report_rows
from riskmc.results.schema import QUANTILE_PROBABILITY_COLUMN

DESCRIPTIONS = {
    "risk": "The expected loss; lower is better. In the figures, bands and bars are 95% intervals.",
    "risk_ratio": (
        "A ratio below 1 beats the ordinary estimator, which does not shrink. The verdict is better, worse "
        "or tie where that is established, and otherwise unresolved."
    ),
    "baseline_excess": "The difference is paired on the same draws. A negative value beats the baseline.",
}
"""The paragraph that opens a section, by column."""


def list_default_values(rows: ResultRows) -> list[str]:
    """Return the risk, its comparisons, the metrics and the other vectors, unless empty in every row."""
    vector_columns = [
        column
        for column in rows.table.column_names
        if rows.is_vector(column)
        and not column.endswith("_se")
        and column not in ("worst_theta", QUANTILE_PROBABILITY_COLUMN)
    ]
    columns = [rows.default_value_column, *DESCRIPTIONS, *rows.metric_columns, *vector_columns]
    return [
        column
        for column in dict.fromkeys(columns)
        if column in rows and any(value not in (None, "", ()) for value in rows[column])
    ]


def _render_value(rows: ResultRows, column: str, names: NameFormatter) -> list[str]:
    """Render the description, the figure and the table of `column`."""
    try:
        rows = select_report_rows(rows, None, [column], should_unroll_vectors=True)
    except RiskmcError as error:  # The vectors are empty, or have too many elements.
        return [render_notice(f"No table or figure: {error}")]
    elements = [render_paragraph(DESCRIPTIONS[column])] if column in DESCRIPTIONS else []
    if rows.is_numeric(column) and rows.row_count > 1:
        elements += render_figure(rows, column, names)
    elements += render_tables(rows, [column], names)
    if column == "risk_ratio":
        elements += render_tables(rows, ["verdict"], names, collapsed_title="Verdicts")
    return elements


def build_value_sections(rows: ResultRows, columns: Sequence[str], names: NameFormatter) -> list[Section]:
    """Build a section for each of `columns`.

    Args:
        rows: The selected rows of the result table.
        columns: The columns of the result table, or RISK_PER_COORDINATE.
        names: The formatter of publication names, in plain text.
    """
    for column in columns:
        if column != RISK_PER_COORDINATE:
            rows.require_column(column)
    return [
        Section(
            f"value-{number}", escape_text(names.format_heading(column)), _render_value(rows, column, names)
        )
        for number, column in enumerate(columns, 1)
    ]
