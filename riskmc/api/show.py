"""The function `riskmc.show`, which formats a result table for display and export.

*Config names* are spelt as in the config; *publication names* are their replacements for LaTeX and HTML.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import click

from riskmc.errors import RiskmcError, logger, make_unknown_name_error, truncate_text
from riskmc.io.writing.output_policy import OutputKind, list_dependencies, open_output
from riskmc.reporting.name_formatter import NameFormatter, make_name_formatter
from riskmc.reporting.option_names import format_option
from riskmc.reporting.rows import POSITION_COLUMN, ResultRows, read_rows
from riskmc.reporting.selection import select_report_rows
from riskmc.reporting.tables.cells import TableCell, ValueColumn, format_cells, make_value_columns
from riskmc.reporting.tables.escapes import escape_markdown, find_unsupported_characters
from riskmc.reporting.tables.formatted_table import FormattedTable
from riskmc.reporting.tables.html import render_html, render_html_name
from riskmc.reporting.tables.latex import TEXT_WIDTH_MM, estimate_width_mm, render_latex, render_latex_name
from riskmc.reporting.tables.markdown import render_markdown
from riskmc.reporting.tables.pivot import PivotTable, build_pivot_table
from riskmc.reporting.tables.records import render_csv, render_json
from riskmc.reporting.tables.text import render_text
from riskmc.reporting.terminal import escape_unprintable
from riskmc.reporting.where import WhereArgument
from riskmc.results.storage import TableSource, get_source_path

type ColumnNames = str | Iterable[str] | None

FORMAT_BY_EXTENSION = {
    ".txt": "text",
    ".csv": "csv",
    ".md": "markdown",
    ".tex": "latex",
    ".html": "html",
    ".json": "json",
}
TABLE_OUTPUT = OutputKind("a table of show")
MAX_DISPLAYED_ROW_COUNT = 200
"""The row limit of `repr` and of a notebook's display. Exports have every row."""


def _join_lines(lines: Iterable[str]) -> str:
    """Join `lines`, ending each with a newline."""
    return "\n".join([*lines, ""])


def _log_added_columns(pivoted: PivotTable) -> None:
    """Log the column names that were added to `show`'s argument `rows` to give each result its own cell."""
    if pivoted.added_row_keys:
        logger.info(
            f"Added {', '.join(pivoted.added_row_keys)} to the rows, as several results would share a cell."
        )


@dataclass(frozen=True, repr=False)
class TableReport:
    """A formatted result table, which displays in a notebook, prints as text, and exports to files."""

    _pivot: PivotTable
    _build_export_pivot: Callable[[ResultRows, list[str]], PivotTable]
    """A function of the result rows and the value columns' names that builds the pivot for CSV and JSON."""
    _value_columns: list[ValueColumn]
    _names: NameFormatter
    _show_standard_errors: bool
    _caption: str | None
    _label: str | None
    """The LaTeX label or HTML id."""
    _source_path: Path | None

    @cached_property
    def _body(self) -> list[list[TableCell]]:
        """The formatted cells, by row and column."""
        _log_added_columns(self._pivot)
        cells = [
            format_cells(self._pivot, column, self._show_standard_errors) for column in self._value_columns
        ]
        return self._pivot.build_grid(cells, TableCell(""))

    def _build_table(self, names: NameFormatter, max_row_count: int | None = None) -> FormattedTable:
        """Build the formatted table, with its headings escaped for one output format by `names`."""
        body = self._body[:max_row_count]
        return FormattedTable(self._pivot, self._value_columns, body, names, self._caption)

    def _render_text(self, max_width: float, max_row_count: int | None = None) -> str:
        """Render the table as text with ANSI escape codes."""
        table = self._build_table(self._names.with_config_names(escape_unprintable), max_row_count)
        return _join_lines(render_text(table, max_width))

    def _render_html(self, max_row_count: int | None = None) -> str:
        """Render the table as HTML."""
        table = self._build_table(self._names.with_publication_names(render_html_name), max_row_count)
        return _join_lines(render_html(table, self._label))

    def _prepare_export(self) -> tuple[PivotTable, list[ValueColumn]]:
        """Return the pivot and value columns for CSV and JSON, where standard errors are separate columns."""
        columns = {column.name: column for column in self._value_columns}
        rows = self._pivot.source_rows
        if self._show_standard_errors:
            rows = rows.with_error_columns(columns)
            for column in self._value_columns:
                error_name = f"{column.name}_se"
                if error_name in rows:
                    columns.setdefault(error_name, replace(column, name=error_name))
        pivoted = self._build_export_pivot(rows, list(columns))
        _log_added_columns(pivoted)
        return pivoted, list(columns.values())

    def to_text(self, width: float = math.inf, bold: bool = False) -> str:
        """Return aligned text. Columns beyond `width` continue in further blocks; `bold` adds ANSI codes."""
        text = self._render_text(width)
        return text if bold else click.unstyle(text)

    def to_markdown(self) -> str:
        """Return a GitHub-flavoured Markdown table, followed by its caption."""
        return _join_lines(render_markdown(self._build_table(self._names.with_config_names(escape_markdown))))

    def to_latex(self) -> str:
        """Return a booktabs `tabular`, inside a `table` float if there is a caption or a label."""
        table = self._build_table(self._names.with_publication_names(render_latex_name))
        source = _join_lines(render_latex(table, self._label))
        unsupported = find_unsupported_characters(source)
        if unsupported:
            code_points = ", ".join(f"{character} (U+{ord(character):04X})" for character in unsupported)
            logger.warning(
                f"pdfLaTeX needs a package or a font for {truncate_text(code_points)}. "
                f"Use XeLaTeX or LuaLaTeX, or {format_option('rename')}."
            )
        width_mm = estimate_width_mm(self._build_table(self._names.with_publication_names()), self._label)
        if width_mm > TEXT_WIDTH_MM:
            logger.warning(
                f"The table is about {round(width_mm, -1):.0f} mm wide. If your text is narrower, move a "
                f"setting from {format_option('columns')} to {format_option('rows')}, keep fewer with "
                f"{format_option('where')}, or shorten names with {format_option('rename')}."
            )
        return source

    def to_html(self) -> str:
        """Return a `<table>` element."""
        return self._render_html()

    def to_csv(self) -> str:
        """Return CSV with a header row."""
        return render_csv(*self._prepare_export())

    def to_json(self) -> str:
        """Return a JSON array with one object for each row."""
        return render_json(*self._prepare_export())

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write the table to `path`, in `format` or else in the format of its file extension."""
        path = Path(path)
        format = format or FORMAT_BY_EXTENSION.get(path.suffix.lower())
        if format is None:
            raise RiskmcError(
                f'cannot infer the format from the file extension "{path.suffix}". '
                f"Give {format_option('format')}, or use one of {', '.join(FORMAT_BY_EXTENSION)}.",
                (str(path),),
            )
        if format not in FORMAT_BY_EXTENSION.values():
            raise make_unknown_name_error("format", format, FORMAT_BY_EXTENSION.values())
        content = getattr(self, f"to_{format}")().encode()
        with open_output(path, TABLE_OUTPUT, list_dependencies(self._source_path)) as file:
            file.write(content)
        logger.info(f"Wrote {path}")

    def __str__(self) -> str:
        return self.to_text().rstrip()

    def __repr__(self) -> str:
        return click.unstyle(self._render_text(math.inf, MAX_DISPLAYED_ROW_COUNT)).rstrip()

    def _repr_html_(self) -> str:
        """Return the HTML that Jupyter displays."""
        return self._render_html(MAX_DISPLAYED_ROW_COUNT)


def _parse_column_names(argument: ColumnNames, known_names: Sequence[str]) -> list[str] | None:
    """Parse a list of names or a string such as "k,estimator". A name in `known_names` is never split."""
    if argument is None:
        return None
    items = argument if isinstance(argument, Iterable) and not isinstance(argument, str) else [argument]
    names = []
    for text in map(str, items):
        names += [text] if text in known_names else text.replace(",", " ").split()
    return names


def show(
    table: TableSource,
    value: ColumnNames = None,
    *,
    where: WhereArgument = None,
    rows: ColumnNames = None,
    columns: ColumnNames = None,
    se: bool = False,
    digits: int | Sequence[int | None] | None = None,
    scale: float | Sequence[float] = 1,
    caption: str | None = None,
    label: str | None = None,
    rename: Mapping[str, str] | None = None,
) -> TableReport:
    """Pivot and format a result table.

    Args:
        table: A path, an Arrow table, or a pandas or polars DataFrame.
        value: The columns of `table`, or metrics, that fill the cells. The default is the risk.
        where: The row filter: a condition such as "theta_norm<=5", a list of conditions, or {"k": [3, 10]}.
        rows: The columns of `table` that label the report's rows. Several columns nest.
        columns: Those that label its columns. Several columns nest; `[]` gives one result per row.
        se: If true, add standard errors.
        digits: The number of decimals, or one for each `value`. By default it follows the standard error.
        scale: A multiplier such as 1000, or one for each `value`.
        caption: The caption of the table.
        label: The key for LaTeX's \\ref, which is also the id of the HTML element.
        rename: Display names for columns and estimators, as in {"sure_soft": "SURE"}.

    Returns:
        A report that displays in a notebook, with methods such as `to_latex`, `to_markdown` and `save`.
    """
    if label and not re.fullmatch(r"[\w:.+/-]+", str(label), re.ASCII):
        raise RiskmcError(
            "label must contain only ASCII letters, digits and : . + / _ -, as in tab:risk; "
            f'got "{truncate_text(label)}".'
        )
    all_rows = read_rows(table)
    known_names = all_rows.table.column_names
    value_names = _parse_column_names(value, known_names) or [all_rows.default_value_column]
    row_keys = _parse_column_names(rows, known_names)
    column_keys = _parse_column_names(columns, known_names)
    # POSITION_COLUMN is the index of an element in a vector-valued result.
    is_keyed_by_element = POSITION_COLUMN in [*(row_keys or ()), *(column_keys or ())]
    selected = select_report_rows(all_rows, where, value_names, should_unroll_vectors=is_keyed_by_element)
    names = make_name_formatter(all_rows, selected, rename)
    value_columns = make_value_columns(selected, value_names, digits, scale)
    # A θ label such as "spike(norm=3)" is split into its parameters, unless the user has renamed it.
    should_split_theta = not names.has_renamed_labels("theta")
    pivoted = build_pivot_table(
        selected,
        row_keys,
        column_keys,
        value_names,
        should_split_theta=should_split_theta,
        should_show_all_settings=True,
    )

    def build_export_pivot(export_rows: ResultRows, export_value_names: list[str]) -> PivotTable:
        return build_pivot_table(export_rows, row_keys, column_keys, export_value_names)

    return TableReport(
        _pivot=pivoted,
        _build_export_pivot=build_export_pivot,
        _value_columns=value_columns,
        _names=names,
        _show_standard_errors=se,
        _caption=caption and str(caption),
        _label=label,
        _source_path=get_source_path(table),
    )
