"""The headings, cells and notes of a table, which the text, Markdown, LaTeX and HTML renderers share.

The stub is the block of columns on the left that labels the rows. The body is the grid of cells beside it.
Nested headings have one level for each variable, a column that identifies result rows, such as k or loss.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from riskmc.reporting.incidents import describe_failures, find_conditional_rows
from riskmc.reporting.name_formatter import COLUMN_NAMES, SELF_DESCRIBING_COLUMNS, MathText, NameFormatter
from riskmc.reporting.rows import COORDINATE_RISK_COLUMNS, ResultRows
from riskmc.reporting.tables.cells import TableCell, ValueColumn, approximate_coordinate_errors
from riskmc.reporting.tables.pivot import PivotAxis, PivotTable

BEST_NOTE = "{best_note_prefix} the lowest among the estimators."
ORACLE_NOTE = "Oracles are not considered."
CHANCE_NOTE = "The difference may be due to chance."
FLAG_NOTE = "? marks a heavy tail, rare events or too few replicates: the error may be larger than it looks."
FAILURE_NOTE = "! marks failed replicates."
CONDITIONAL_NOTE = "A row that drops any is conditional on success, and never marked lowest."
ERROR_NOTE = "Standard errors are in brackets."


class HeaderSpan(NamedTuple):
    """A heading over one or more adjacent body columns."""

    text: str
    column_count: int = 1


class HeaderRow(NamedTuple):
    """A row of a nested header."""

    spans: list[HeaderSpan]
    variable_name: str = ""
    """The variable whose values the spans show, or "" if the spans need no name."""

    def expand_spans(self) -> list[HeaderSpan]:
        """Return the span that covers each body column."""
        return [span for span in self.spans for _ in range(span.column_count)]


def blank_repeated_prefix(key: Sequence[str], previous_key: Sequence[str]) -> list[str]:
    """Return `key` with "" in place of each leading label that it shares with `previous_key`."""
    return ["" if key[:length] == previous_key[:length] else label for length, label in enumerate(key, 1)]


def _split_composite_levels(axis: PivotAxis, names: NameFormatter) -> PivotAxis:
    """Replace the levels `theta` and `sigmas` (noise) by one per parameter, unless the user renamed them."""
    axis = axis if names.has_renamed_labels("theta") else axis.split_theta_level()
    return (
        axis
        if names.has_renamed_labels("sigmas") or "sigmas" in names.user_names
        else axis.split_noise_level()
    )


def _describe_coordinate_risks(rows: ResultRows, value_names: Sequence[str]) -> list[str]:
    """Return the notes of a table that has the risks of coordinates."""
    notes = []
    if max_error := np.nanmax(approximate_coordinate_errors(rows), initial=0):
        notes.append(f"A coordinate's risk is simulated, with a relative error of about {max_error:.1g}.")
    if "coordinate_risks" in value_names and np.isinf(rows.get_numbers("risk")).any():
        notes.append("The cell is empty if the total risk is infinite.")
    if "verdict" in value_names:
        notes.append("The verdict is for the total risk.")
    return notes


class FormattedTable:
    """A table whose headings, labels and notes are escaped for one output format. Its cells are not."""

    def __init__(
        self,
        pivot: PivotTable,
        value_columns: Sequence[ValueColumn],
        body: list[list[TableCell]],
        names: NameFormatter,
        caption: str | None = None,
    ) -> None:
        """Format the labels of a pivoted table.

        Args:
            pivot: The pivoted result table.
            value_columns: The columns of the result table, such as risk, whose values fill the cells.
            body: The cells, by row and column. It may hold only the first rows of `pivot`.
            names: The display names, for one output format.
            caption: The user's caption, unescaped.
        """
        self._pivot = pivot
        self._value_columns = value_columns
        self._names = names
        self._row_axis = _split_composite_levels(pivot.row_axis, names)
        self._column_axis = _split_composite_levels(pivot.column_axis, names)
        self._shows_value_names = len(value_columns) > 1 or not self._column_axis.level_names
        self.body = body
        self.caption = caption and names.format_text(caption)
        self.stub_headings = list(map(names.format_heading, self._row_axis.level_names))
        format_label = cache(names.format_value)
        self.stub_rows = [
            tuple(map(format_label, self._row_axis.level_names, key, strict=True))
            for key in self._row_axis.labels[: len(body)]
        ]
        self.is_numeric = [
            pivot.source_rows.is_numeric(column.name)
            for _ in self._column_axis.labels
            for column in value_columns
        ]
        """A mask of the body columns that hold numbers."""

    @property
    def column_count(self) -> int:
        """The number of columns in the stub and the body together."""
        return len(self.stub_headings) + len(self.is_numeric)

    @property
    def title(self) -> str:
        """The names of the value columns, followed by the values, such as k, that all rows share."""
        value_headings = ", ".join(map(self._format_value_heading, self._value_columns))
        shared_values = self._names.format_context(self._pivot.context)
        return f"{value_headings}: {shared_values}" if shared_values else value_headings

    def _format_value_heading(self, column: ValueColumn) -> str:
        """Return the name of `column`, followed by the factor that multiplies its values, unless it is 1."""
        heading = self._names.format_heading(column.name)
        if column.scale == 1:
            return heading
        if "−" in COLUMN_NAMES.get(column.name, "") and not self._names.uses_config_names:
            heading = f"({heading})"
        return heading + self._names.render_segments(
            [" ", MathText("×"), " ", MathText(f"{column.scale:.12g}")]
        )

    def build_notes(self, best_note_prefix: str) -> list[str]:
        """Return the notes below the table. They start with the title if the user's caption replaces it.

        Args:
            best_note_prefix: The start of the note on the best cells, such as "Bold is".
        """
        notes = [f"{self.title}."] if self.caption else []
        cells = [cell for row in self.body for cell in row]
        if any(cell.is_best for cell in cells):
            rows = self._pivot.source_rows
            sentences = [BEST_NOTE.format(best_note_prefix=best_note_prefix)]
            sentences += [ORACLE_NOTE] if rows.get_booleans("oracle").any() else []
            sentences += [CHANCE_NOTE] if any(rows["replicates"]) else []
            notes.append(" ".join(sentences))
        if any(cell.is_flagged for cell in cells):
            notes.append(FLAG_NOTE)
        if any(cell.has_failures for cell in cells):
            has_conditional_rows = find_conditional_rows(self._pivot.source_rows).any()
            notes.append(f"{FAILURE_NOTE} {CONDITIONAL_NOTE}" if has_conditional_rows else FAILURE_NOTE)
        value_names = [column.name for column in self._value_columns]
        if failures := describe_failures(self._pivot.source_rows, value_names):
            notes.append(self._names.format_text(failures))
        if any(cell.error_text for cell in cells):
            notes.append(ERROR_NOTE)
        if set(value_names).intersection(COORDINATE_RISK_COLUMNS):
            notes += _describe_coordinate_risks(self._pivot.source_rows, value_names)
        for estimator, parameter_label in self._pivot.parameter_notes:
            notes.append(f"{self._names.format_parameter_note(estimator, parameter_label)}.")
        omitted_row_count = len(self._row_axis.labels) - len(self.body)
        if omitted_row_count:
            notes.append(f"{omitted_row_count:,} more lines are left out here, but not from an export.")
        return notes

    def _format_headings(self, format_label: Callable[[str, str], str]) -> list[list[str]]:
        """Return the heading levels of each body column, as `format_label(variable, label)` writes them."""
        value_levels = [
            [self._format_value_heading(column)] if self._shows_value_names else []
            for column in self._value_columns
        ]
        return [
            [*map(format_label, self._column_axis.level_names, key, strict=True), *value_level]
            for key in self._column_axis.labels
            for value_level in value_levels
        ]

    def build_column_headings(self) -> list[list[str]]:
        """Return the heading levels of each body column, each self-contained, as in "k=10"."""
        return self._format_headings(self._names.format_phrase)

    def build_header_rows(self) -> list[HeaderRow]:
        """Return the nested header from top to bottom, with equal adjacent headings merged."""
        names = self._names
        variables = self._column_axis.level_names
        # A compact header names each variable once, and shows "10" where the full one shows "k=10".
        is_compact = not self._shows_value_names and variables[-1] not in SELF_DESCRIBING_COLUMNS
        headings = self._format_headings(names.format_value if is_compact else names.format_phrase)
        header_rows = []
        for depth in range(1, len(headings[0]) + 1):
            groups = groupby(heading[:depth] for heading in headings)
            header_rows.append(HeaderRow([HeaderSpan(key[-1], len(list(group))) for key, group in groups]))
        if is_compact and len(header_rows) == 1:
            header_rows.insert(0, HeaderRow([HeaderSpan(names.format_heading(variables[0]), len(headings))]))
        elif is_compact:
            header_rows = [
                HeaderRow(row.spans, names.format_heading(variable))
                for row, variable in zip(header_rows, variables, strict=True)
            ]
        if not self._shows_value_names and self._value_columns[0].scale != 1:
            # The header states the scale, so that it remains if the caption is replaced.
            scale_heading = self._format_value_heading(self._value_columns[0])
            header_rows.insert(0, HeaderRow([HeaderSpan(scale_heading, len(headings))]))
        if header_rows[-1].variable_name and set(self._row_axis.level_names) - {"estimator", "params"}:
            # The variable name occupies the stub, so the stub headings need a row of their own.
            header_rows.append(HeaderRow([HeaderSpan("")] * len(headings)))
        return header_rows

    def build_sparse_stub_rows(self) -> list[list[str]]:
        """Return the stub rows, with "" for the leading labels that repeat the row above."""
        return list(map(blank_repeated_prefix, self.stub_rows, [(), *self.stub_rows], strict=False))

    def find_group_starts(self) -> set[int]:
        """Return the indices of the rows whose first label differs from that of the row above.

        Renderers draw a separator above these. The set is empty if no two adjacent rows share a first label.
        """
        stub_rows = self.stub_rows
        starts = {
            index for index in range(1, len(stub_rows)) if stub_rows[index][:1] != stub_rows[index - 1][:1]
        }
        return starts if len(starts) < len(stub_rows) - 1 else set()
