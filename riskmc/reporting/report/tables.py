"""The tables of `riskmc show`, split and limited so that a page with many rows remains usable.

A setting is a combination of model, loss, dimension k and noise. A problem is a setting with one θ.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, override

import numpy as np

from riskmc.arrays import IntArray
from riskmc.errors import format_count
from riskmc.reporting import labels
from riskmc.reporting.name_formatter import NameFormatter, TextSegments
from riskmc.reporting.report.markup import render_collapsed, render_notice, render_scrollable
from riskmc.reporting.rows import ESTIMATOR_COLUMNS, POSITION_COLUMN, ResultRows
from riskmc.reporting.tables.cells import TableCell, format_cells, make_value_columns
from riskmc.reporting.tables.formatted_table import FormattedTable
from riskmc.reporting.tables.html import render_html, render_html_name
from riskmc.reporting.tables.pivot import MAX_ESTIMATOR_COLUMN_COUNT, PivotTable, build_pivot_table

MAX_RESULT_COUNT = 20_000
"""The maximum number of result rows, or elements of vectors, in one table with all its parts."""
MAX_EXPANDED_LINE_COUNT = 50
"""The number of lines above which a table is split by setting, and collapsed."""
MAX_PRINTED_LINE_COUNT = 300
"""The number of lines above which a collapsed table is printed only if the reader has opened it."""
MAX_PART_COUNT = 30
MAX_UNBROKEN_LABEL_LENGTH = 18
MAX_BODY_WIDTH = 80
"""The width of a table's cells, in characters, above which standard errors go below their values."""
COLUMN_GAP = 2


class _StackedCell(TableCell):
    """A cell whose standard error is on a second line. `render_html` does not escape the suffix."""

    @property
    @override
    def suffix(self) -> str:
        return self.flag_marker + (f"<br><small>({self.error_text})</small>" if self.error_text else "")


class _Part(NamedTuple):
    """A part of a table that was split by setting."""

    setting: str
    """The HTML of the values that distinguish it from the other parts; empty if there are none."""
    pivot: PivotTable


def _render_label(segments: TextSegments) -> str:
    """Render a display name. A long one gets an element that the style sheet permits to wrap in a cell."""
    label = render_html_name(segments)
    is_long = sum(map(len, segments)) > MAX_UNBROKEN_LABEL_LENGTH
    return f'<span class="long">{label}</span>' if is_long else label


def _index_groups(rows: ResultRows, columns: Sequence[str]) -> IntArray:
    """Return the index of each row's values in `columns` among the distinct ones, in order of appearance."""
    index_by_key = {key: index for index, key in enumerate(rows.get_distinct_keys(columns))}
    return np.array([index_by_key[key] for key in rows.get_keys(columns)])


def index_problems(rows: ResultRows) -> IntArray:
    """Return the index of each row's problem, in order of appearance."""
    return _index_groups(rows, [*rows.setting_columns, *rows.configured_theta_columns])


def _select_first_problems(rows: ResultRows) -> ResultRows:
    """Return MAX_RESULT_COUNT rows, which include every estimator of each problem but the last."""
    is_selected = np.zeros(rows.row_count, bool)
    is_selected[np.argsort(index_problems(rows), kind="stable")[:MAX_RESULT_COUNT]] = True
    return rows.select_rows(is_selected)


def _build_pivot(rows: ResultRows, columns: Sequence[str], names: NameFormatter, is_list: bool) -> PivotTable:
    """Lay out `rows` as `show` does by default, but with a column for each vector if there are few."""
    row_keys = None
    if rows.unrolled_columns:
        vector_keys = [*rows.setting_columns, *ESTIMATOR_COLUMNS, "theta"]
        vector_keys.remove(POSITION_COLUMN)
        if rows.count_distinct_keys(vector_keys) <= MAX_ESTIMATOR_COLUMN_COUNT:
            row_keys = [POSITION_COLUMN]
    return build_pivot_table(
        rows,
        ["estimator"] if is_list else row_keys,
        [] if is_list else None,
        columns,
        should_split_theta=not names.has_renamed_labels("theta"),
        should_show_all_settings=True,
    )


def _render_pivot(pivot: PivotTable, names: NameFormatter) -> str:
    """Render a pivoted table, with standard errors."""
    rows = pivot.source_rows
    value_columns = make_value_columns(rows, pivot.value_columns, digits=None, scale=1)
    cells = [format_cells(pivot, column, show_errors=True) for column in value_columns]
    body = pivot.build_grid(cells, TableCell(""))
    column_widths = (
        max(len(cell.text + cell.suffix) for cell in column) for column in zip(*body, strict=True)
    )
    if sum(width + COLUMN_GAP for width in column_widths) > MAX_BODY_WIDTH:
        body = [[_StackedCell(*cell) for cell in line] for line in body]
    table = FormattedTable(pivot, value_columns, body, replace(names, rows=rows))
    return render_scrollable("\n".join(render_html(table, element_id=None)))


def _choose_part_columns(rows: ResultRows) -> list[str]:
    """Return the varying columns of the setting that split `rows` into at most MAX_PART_COUNT parts."""
    part_columns: list[str] = []
    for column in rows.find_varying_columns(rows.setting_columns):
        if column != POSITION_COLUMN and rows.count_distinct_keys([*part_columns, column]) <= MAX_PART_COUNT:
            part_columns.append(column)
    return part_columns


def _split_by_setting(pivot: PivotTable, names: NameFormatter, is_list: bool) -> list[_Part]:
    """Split a table into one for each setting or, if they are many, each value of part of the setting."""
    rows = pivot.source_rows
    part_columns = _choose_part_columns(rows)
    if not part_columns:
        return [_Part("", pivot)]
    part_indices = _index_groups(rows, part_columns)
    parts = []
    for part_index, key in enumerate(rows.get_distinct_keys(part_columns)):
        setting = labels.join_nonempty(
            map(names.format_phrase, part_columns, map(labels.format_value, key), strict=True)
        )
        part_rows = rows.select_rows(part_indices == part_index)
        parts.append(_Part(setting, _build_pivot(part_rows, pivot.value_columns, names, is_list)))
    return parts


def _render_part(part: _Part, title: str, names: NameFormatter, is_printed: bool) -> str:
    """Render a collapsed table, under `title`, its setting and its number of lines."""
    setting = f" for {part.setting}" if part.setting else ""
    line_count = format_count(len(part.pivot.row_axis.labels), "line")
    summary = f'{title}{setting} <span class="note">({line_count})</span>'
    return render_collapsed(summary, _render_pivot(part.pivot, names), is_printed)


def render_tables(
    rows: ResultRows,
    columns: Sequence[str],
    names: NameFormatter,
    *,
    is_list: bool = False,
    collapsed_title: str | None = None,
) -> list[str]:
    """Render one table or, if it is long, a collapsed table for each setting.

    Args:
        rows: The rows to tabulate, with any vectors unrolled.
        columns: The columns that fill the cells.
        names: The formatter of publication names.
        is_list: Whether each row has a line of its own, instead of the default layout.
        collapsed_title: The HTML title of a table that is collapsed whatever its length.
    """
    names = replace(names, render_segments=_render_label)
    elements = []
    if rows.row_count > MAX_RESULT_COUNT:
        elements.append(
            render_notice(
                f"Only the first {MAX_RESULT_COUNT:,} of {rows.row_count:,} results are tabulated, and bold "
                "compares only those. Select others with --where, or export them all with riskmc show."
            )
        )
        rows = _select_first_problems(rows)
    pivot = _build_pivot(rows, columns, names, is_list)
    line_count = len(pivot.row_axis.labels)
    is_long = line_count > MAX_EXPANDED_LINE_COUNT
    if not (is_long or collapsed_title):
        return [*elements, _render_pivot(pivot, names)]
    parts = _split_by_setting(pivot, names, is_list) if is_long else [_Part("", pivot)]
    is_printed = line_count <= MAX_PRINTED_LINE_COUNT
    return elements + [_render_part(part, collapsed_title or "Table", names, is_printed) for part in parts]
