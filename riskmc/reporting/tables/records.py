"""Rendering of a pivot table of results as CSV or JSON.

Estimators and θ keep their config names, not display titles. A column's *scale* is its --scale multiplier,
which is 1 for integers and text. An axis has one *level* for each result column that it is grouped by.
"""

import json
import math
from collections.abc import Sequence

import pyarrow as pa

from riskmc.errors import logger
from riskmc.reporting import labels
from riskmc.reporting.incidents import describe_failures
from riskmc.reporting.name_formatter import NameFormatter
from riskmc.reporting.tables.cells import ValueColumn
from riskmc.reporting.tables.pivot import PivotTable
lazy from riskmc.io.writing.export import iterate_csv_blocks
lazy from riskmc.results.arrow import build_string_array


def _scale_and_round(value: object, column: ValueColumn) -> object:
    """Apply the scale and decimals of `column` to a float or a vector. Return other values unchanged."""
    if isinstance(value, tuple):
        return tuple(_scale_and_round(element, column) for element in value)
    if not isinstance(value, float):
        return value
    scaled = value * column.scale
    return scaled if column.decimals is None else round(scaled, column.decimals)


def _format_value_heading(column: ValueColumn) -> str:
    """Return the name of `column`, with its scale unless that is 1, as in "mse*1000"."""
    return column.name if column.scale == 1 else f"{column.name}*{column.scale:.12g}"


def _build_records(
    pivot: PivotTable, value_columns: Sequence[ValueColumn]
) -> tuple[list[str], list[list[object]]]:
    """Return the field names, and one list of values for each record."""
    if failures := describe_failures(pivot.source_rows, [column.name for column in value_columns]):
        logger.warning(failures)  # These formats have no notes.
    column_axis = pivot.column_axis
    format_label = NameFormatter(pivot.source_rows).format_phrase
    shows_value_names = len(value_columns) > 1 or not column_axis.level_names or value_columns[0].scale != 1
    headings = []
    for key in column_axis.labels:
        key_phrases = list(map(format_label, column_axis.level_names, key, strict=True))
        for column in value_columns:
            value_heading = _format_value_heading(column) if shows_value_names else ""
            headings.append(labels.join_nonempty([*key_phrases, value_heading]))
    values = [
        [_scale_and_round(value, column) for value in pivot.source_rows[column.name]]
        for column in value_columns
    ]
    body = pivot.build_grid(values, empty_cell=None)
    records = [[*key, *row] for key, row in zip(pivot.row_axis.export_values, body, strict=True)]
    return [*pivot.row_axis.level_names, *headings], records


def render_csv(pivot: PivotTable, value_columns: Sequence[ValueColumn]) -> str:
    """Render the table as CSV with a header row."""
    field_names, records = _build_records(pivot, value_columns)
    columns = [
        build_string_array(list(map(labels.format_value, column))) for column in zip(*records, strict=True)
    ]
    return b"".join(iterate_csv_blocks(pa.Table.from_arrays(columns, field_names))).decode()


def _convert_to_json_value(value: object) -> object:
    """Convert vectors to lists, and non-finite floats, which JSON lacks, to strings."""
    if isinstance(value, tuple):
        return list(map(_convert_to_json_value, value))
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # Python's float() and JavaScript's Number() both parse "Infinity".
    return value


def render_json(pivot: PivotTable, value_columns: Sequence[ValueColumn]) -> str:
    """Render the table as a JSON array, with one object on each line."""
    field_names, records = _build_records(pivot, value_columns)
    encoder = json.JSONEncoder(ensure_ascii=False, default=str)
    lines = (
        encoder.encode(dict(zip(field_names, map(_convert_to_json_value, record), strict=True)))
        for record in records
    )
    return "\n".join(["[", ",\n".join(lines), "]", ""])
