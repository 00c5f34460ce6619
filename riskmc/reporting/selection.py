"""Selects the rows of a report, and adds the columns that are derived from the stored ones."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from riskmc.errors import RiskmcError
from riskmc.estimators.base import DEFAULT_LEVEL
from riskmc.io.names import normalize_name
from riskmc.reporting.incidents import BASELINE_FAILURES_COLUMN, count_baseline_failures
from riskmc.reporting.option_names import format_option
from riskmc.reporting.rows import POSITION_COLUMN, SETTING_COLUMNS, ResultRows, RowKey
from riskmc.reporting.where import WhereArgument, filter_rows, parse_filters
from riskmc.results.arrow import build_numeric_array
from riskmc.results.schema import QUANTILE_COLUMN, QUANTILE_PROBABILITY_COLUMN, get_estimate_column

RISK_PER_COORDINATE = "risk_per_coordinate"
MAX_UNROLLED_ROW_COUNT = 10**6
LEVEL_INDEPENDENT_METRICS = ("mse", "rmse", "bias", "empirical_se", QUANTILE_COLUMN)
"""The metrics that do not depend on `level`, the nominal level of the estimators' intervals."""


def _add_risk_per_coordinate(rows: ResultRows) -> ResultRows:
    """Return `rows` with the risk and its standard error divided by the number of coordinates."""
    for suffix in ("", "_se"):
        values = rows.get_numbers(f"risk{suffix}") / rows.get_numbers(rows.coordinate_count_column)
        rows = rows.with_numeric_column(RISK_PER_COORDINATE + suffix, values)
    return rows


def _unroll_vectors(rows: ResultRows, vector_columns: Sequence[str]) -> ResultRows:
    """Return one row for each element of `vector_columns`, with its 1-based index in POSITION_COLUMN.

    Other vector-valued columns become null. An existing column named POSITION_COLUMN gets the prefix param_.
    """
    lengths = np.max([[len(vector or ()) for vector in rows[column]] for column in vector_columns], axis=0)
    row_count = lengths.sum()
    if not row_count:
        raise RiskmcError(f'"{vector_columns[0]}" is empty in every row.')
    if row_count > MAX_UNROLLED_ROW_COUNT:
        raise RiskmcError(
            f'"{vector_columns[0]}" has {row_count:,} elements; the limit is {MAX_UNROLLED_ROW_COUNT:,}. '
            f"Select fewer rows with {format_option('where')}."
        )
    source_indices = np.repeat(np.arange(rows.row_count), lengths)
    offsets = lengths.cumsum() - lengths
    columns = {POSITION_COLUMN: build_numeric_array(np.arange(row_count) - offsets[source_indices] + 1)}
    if rows.are_quantiles(vector_columns):  # A quantile's position is its probability.
        vectors = itertools.compress(rows[QUANTILE_PROBABILITY_COLUMN], lengths)
        columns[POSITION_COLUMN] = build_numeric_array(np.concatenate(list(vectors)))
    for column in rows.table.column_names:
        if column in vector_columns or column.removesuffix("_se") in vector_columns:
            values = np.full(row_count, np.nan)
            for offset, vector in zip(offsets, rows[column], strict=True):
                if vector:
                    values[offset : offset + len(vector)] = vector
            columns[column] = build_numeric_array(values)
        elif rows.is_vector(column):
            columns[column] = pa.nulls(row_count)
        else:
            new_name = f"param_{column}" if column == POSITION_COLUMN else column
            columns[new_name] = rows.table[column].take(build_numeric_array(source_indices))
    table = pa.Table.from_arrays(list(columns.values()), list(columns), metadata=rows.table.schema.metadata)
    return replace(rows, table=table, unrolled_columns=vector_columns)


def _rank_by_risk(rows: ResultRows) -> ResultRows:
    """Order each design's estimators by their lowest risk, if no row has an ordinary estimator."""
    if "verdict" not in rows or any(rows["verdict"]) or not rows.has_design_without_ordinary:
        return rows
    design_keys = rows.get_keys([*SETTING_COLUMNS, "theta"])
    design_indices = {key: index for index, key in enumerate(dict.fromkeys(design_keys))}
    keys = list(zip(map(design_indices.get, design_keys), rows["estimator"], strict=True))
    lowest_risks: dict[RowKey, float] = dict.fromkeys(keys, np.inf)
    for key, risk in zip(keys, rows["risk"], strict=True):
        if risk is not None:
            lowest_risks[key] = min(lowest_risks[key], risk)
    order = sorted(range(rows.row_count), key=lambda index: (keys[index][0], lowest_risks[keys[index]]))
    return replace(rows, table=rows.table.take(build_numeric_array(np.array(order))))


def _find_conditioning_columns(rows: ResultRows, value_columns: Sequence[str]) -> list[str]:
    """Return those of `baseline` (the estimator subtracted) and `level` on which `value_columns` depend."""
    estimate_columns = {get_estimate_column(column, rows.metric_columns) for column in value_columns}
    conditioning_columns = []
    if estimate_columns & {"baseline_excess", "baseline_ratio"} and "baseline" in rows:
        conditioning_columns.append("baseline")
    if "level" in rows and estimate_columns.intersection(rows.metric_columns).difference(
        LEVEL_INDEPENDENT_METRICS
    ):
        # Every table with metrics has a level, but it is relevant only if the study has intervals.
        has_custom_level = rows.get_distinct_values("level") != [DEFAULT_LEVEL]
        if has_custom_level or "coverage" in rows or "width" in rows:
            conditioning_columns.append("level")
    return conditioning_columns


def select_report_rows(
    rows: ResultRows, where: WhereArgument, value_columns: Sequence[str], should_unroll_vectors: bool
) -> ResultRows:
    """Return the rows that satisfy `where`, with any derived column that is requested.

    The rows of a study with no ordinary estimator are ranked by risk within each design.

    Args:
        rows: The whole result table.
        where: The conditions on the rows, as for `--where`.
        value_columns: The columns to report. RISK_PER_COORDINATE is derived if it is among them.
        should_unroll_vectors: Whether each element of a vector gets a row. A condition on
            POSITION_COLUMN, the element's index, implies this.
    """
    rows = replace(_rank_by_risk(rows), conditioning_columns=_find_conditioning_columns(rows, value_columns))
    if RISK_PER_COORDINATE in value_columns and RISK_PER_COORDINATE not in rows:
        rows = _add_risk_per_coordinate(rows)
    if "baseline" in rows.conditioning_columns and "failures" in rows:
        rows = rows.with_numeric_column(BASELINE_FAILURES_COLUMN, count_baseline_failures(rows))
    filters = parse_filters(where)
    vector_columns = list(filter(rows.is_vector, value_columns))
    position_filters = [item for item in filters if normalize_name(item.condition.column) == POSITION_COLUMN]
    if not (vector_columns and (should_unroll_vectors or position_filters)):
        return filter_rows(rows, filters)
    rows = filter_rows(rows, [item for item in filters if item not in position_filters])
    return filter_rows(_unroll_vectors(rows, vector_columns), position_filters)
