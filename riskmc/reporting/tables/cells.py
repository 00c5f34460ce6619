"""Formatting of table cells: each number with its precision, its standard error and its markers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from riskmc.arrays import FloatArray
from riskmc.errors import RiskmcError, format_count, truncate_text
from riskmc.metrics.losses import SQUARED
from riskmc.reporting import labels
from riskmc.reporting.digits import format_with_decimals, format_with_error
from riskmc.reporting.incidents import find_rows_with_failures
from riskmc.reporting.option_names import format_option
from riskmc.reporting.rows import COORDINATE_RISK_COLUMNS, ResultRows
from riskmc.reporting.selection import RISK_PER_COORDINATE
from riskmc.reporting.tables.pivot import PivotTable

UNRELIABLE_ERROR_FLAGS = ("heavy_tail", "rare_events", "few_replicates")
"""The diagnostic flags under which the standard error of any scalar column may be too small."""
MAX_DECIMALS = 15
"""The simulated columns for which the table stores no standard error."""


class TableCell(NamedTuple):
    """The contents of one cell, not yet escaped for an output format."""

    text: str
    error_text: str = ""
    """The formatted standard error, or "" if none is shown."""
    is_best: bool = False
    """True if the estimator has the lowest value among those with the same model, loss, k, noise and θ."""
    is_flagged: bool = False
    """True if a diagnostic flag indicates that the standard error may be too small."""
    is_number: bool = False
    has_failures: bool = False
    """True if the value omits or replaces failed replicates."""

    @property
    def flag_marker(self) -> str:
        """The markers of the cell: "?" if it is flagged, and "!" if replicates failed."""
        return "?" * self.is_flagged + "!" * self.has_failures

    @property
    def suffix(self) -> str:
        """The text that follows the number: the flag marker and the standard error."""
        return f"{self.flag_marker} ({self.error_text})" if self.error_text else self.flag_marker


@dataclass(frozen=True)
class ValueColumn:
    """A column of the result table that fills the cells, with its number format."""

    name: str
    decimals: int | None = None
    """The number of decimals, or None to derive it from each standard error."""
    scale: float = 1
    """The factor that multiplies each number and its standard error."""

    def format_number(self, number: float, error: float, relative_error: float) -> tuple[str, str]:
        """Return the texts of `number` and its standard `error`, both scaled.

        Args:
            number, error: The estimate and its standard error, which is 0 if it has none.
            relative_error: If positive, an approximate error/number that sets the digits, and is not shown.
        """
        number *= self.scale
        if self.decimals is not None:
            return format_with_decimals(number, error * self.scale, self.decimals)
        if relative_error > 0:
            return format_with_error(number, relative_error * number)[0], ""
        return format_with_error(number, error * self.scale)


def _broadcast_option(option_name: str, argument: Any, column_count: int) -> list[object]:
    """Return one item for each column, from an `argument` that is a scalar or a sequence."""
    items = list(argument) if np.ndim(argument) else [argument]
    if len(items) not in (1, column_count):
        raise RiskmcError(
            f"{format_option(option_name)} has {len(items)} numbers for "
            f"{format_count(column_count, 'value')}. Give one number, or one for each value."
        )
    return items * (column_count // len(items))


def _validate_decimals(decimals: object) -> int | None:
    """Return one item of `--digits` as an int or None, or raise if it is invalid."""
    if decimals is None:
        return None
    if isinstance(decimals, Integral) and 0 <= int(decimals) <= MAX_DECIMALS:
        return int(decimals)
    raise RiskmcError(
        f"{format_option('digits')} must be an integer from 0 to {MAX_DECIMALS}; "
        f"got {truncate_text(decimals)}."
    )


def _validate_scale(scale: object) -> float:
    """Return one item of `--scale` as a float, or raise if it is invalid."""
    if isinstance(scale, Real) and 0 < float(scale) < math.inf:
        return float(scale)
    raise RiskmcError(
        f"{format_option('scale')} must be a finite number above 0, such as 1000; got {truncate_text(scale)}."
    )


def _is_float_column(rows: ResultRows, name: str) -> bool:
    """Return whether column `name` holds floats or vectors, as opposed to integers or text."""
    return rows.is_vector(name) or (rows.is_numeric(name) and pa.types.is_floating(rows.table[name].type))


def make_value_columns(
    rows: ResultRows, names: Sequence[str], digits: object, scale: object
) -> list[ValueColumn]:
    """Validate the number format options, and assign them to the value columns.

    Args:
        rows: The selected rows of the result table.
        names: The names of the columns that fill the cells.
        digits: The user's number of decimals or None: one for all columns, or a sequence with one for each.
        scale: The user's factor: one for all columns, or a sequence with one for each.

    Returns:
        One record for each of `names`. Columns of integers or text ignore `digits` and `scale`.
    """
    decimals_by_column = _broadcast_option("digits", digits, len(names))
    scale_by_column = _broadcast_option("scale", scale, len(names))
    columns = []
    for name, decimals, factor in zip(names, decimals_by_column, scale_by_column, strict=True):
        column = ValueColumn(name, _validate_decimals(decimals), _validate_scale(factor))
        columns.append(column if _is_float_column(rows, name) else ValueColumn(name))
    return columns


def _find_flagged_rows(rows: ResultRows, name: str) -> list[bool]:
    """Return, for each row, whether its diagnostic flag applies to column `name`.

    `rare_differences` applies only to a paired comparison of two simulated risks. `heavy_metric` applies only
    to a scalar metric, which excludes `rows.unrolled_columns`: those hold the elements of vectors.
    """
    # `excess_se` is stored if the ordinary (unshrunk) risk, which `excess` subtracts, is simulated.
    is_paired = name in ("baseline_excess", "baseline_ratio")
    is_paired |= name in ("excess", "risk_ratio") and "excess_se" in rows
    is_scalar_metric = name in rows.metric_columns and name not in (
        RISK_PER_COORDINATE,
        *rows.unrolled_columns,
    )
    applicable_flags = (*UNRELIABLE_ERROR_FLAGS, "rare_differences") if is_paired else UNRELIABLE_ERROR_FLAGS

    def is_applicable(flag: str, loss: str) -> bool:
        if flag == "heavy_metric":  # Under squared loss, mse is risk / k, so is as reliable as the risk.
            return is_scalar_metric and (name, loss) != ("mse", SQUARED.name)
        return flag in applicable_flags

    return [is_applicable(flag, loss) for flag, loss in rows.get_keys(["flags", "loss"])]


def approximate_coordinate_errors(rows: ResultRows) -> FloatArray:
    """Return, for each row, the approximate relative error of a coordinate's risk; NaN if not simulated.

    It is that of a mean of n squared normal errors, √(2/n), or that of the row's risk if that is larger.
    """
    replicate_counts = rows.get_numbers("replicates")
    with np.errstate(divide="ignore", invalid="ignore"):
        risk_errors = rows.get_numbers("risk_se") / rows.get_numbers("risk")
        return np.where(replicate_counts > 0, np.fmax(np.sqrt(2 / replicate_counts), risk_errors), np.nan)


def _approximate_relative_errors(rows: ResultRows, name: str) -> list[float]:
    """Return, for each row, the relative error that sets the digits of column `name`, or 0 for none."""
    if name not in COORDINATE_RISK_COLUMNS:
        return [0.0] * rows.row_count
    return list(map(float, np.nan_to_num(approximate_coordinate_errors(rows))))


def _format_vector_cell(
    column: ValueColumn,
    vector: Sequence[float] | None,
    errors: Sequence[float] | None,
    relative_error: float,
    show_errors: bool,
) -> TableCell:
    """Return a cell that lists the elements of `vector`, separated by commas."""
    numbers = np.array(vector or (), float).tolist()
    number_errors = np.array(errors or [0] * len(numbers), float).tolist()
    elements = []
    for number, error in zip(numbers, number_errors, strict=True):
        text, error_text = column.format_number(number, error, relative_error)
        elements.append(f"{text} ({error_text})" if show_errors and error_text else text)
    return TableCell(", ".join(elements))


def _format_number_cells(pivot: PivotTable, column: ValueColumn, show_errors: bool) -> list[TableCell]:
    """Return the cells of a column of floats. A missing number has empty text."""
    rows = pivot.source_rows
    name = column.name
    stored_errors = rows.get_standard_errors(name)
    errors = [0.0] * rows.row_count if stored_errors is None else np.nan_to_num(stored_errors).tolist()
    # These are sample means even where they have no standard error, unlike an exact risk.
    is_sampled = name in COORDINATE_RISK_COLUMNS or name in rows.metric_columns
    cells = []
    for number, error, relative_error, is_best, has_flag, has_failures in zip(
        rows[name],
        errors,
        _approximate_relative_errors(rows, name),
        pivot.find_best_rows(name).tolist(),
        _find_flagged_rows(rows, name),
        find_rows_with_failures(rows, name).tolist(),
        strict=True,
    ):
        text, error_text = ("", "") if number is None else column.format_number(number, error, relative_error)
        is_flagged = has_flag and bool(error or (text and is_sampled))
        cells.append(
            TableCell(
                text,
                error_text if show_errors else "",
                is_best,
                is_flagged,
                is_number=True,
                has_failures=has_failures and bool(text),
            )
        )
    return cells


def format_cells(pivot: PivotTable, column: ValueColumn, show_errors: bool) -> list[TableCell]:
    """Return one cell for each row of `pivot.source_rows`.

    Args:
        pivot: The result rows with their grid layout, which determines `TableCell.is_best`.
        column: The column that fills the cells, with its number format.
        show_errors: If true, include the standard errors.
    """
    rows = pivot.source_rows
    name = column.name
    if rows.is_vector(name):
        error_vectors = rows[f"{name}_se"] if f"{name}_se" in rows else [None] * rows.row_count
        relative_errors = _approximate_relative_errors(rows, name)
        cells = [
            _format_vector_cell(column, vector, errors, relative_error, show_errors)
            for vector, errors, relative_error in zip(rows[name], error_vectors, relative_errors, strict=True)
        ]
        marks = zip(rows["flags"], find_rows_with_failures(rows, name).tolist(), strict=True)
        return [
            cell._replace(is_flagged=flag in UNRELIABLE_ERROR_FLAGS, has_failures=has_failures)
            if cell.text
            else cell
            for cell, (flag, has_failures) in zip(cells, marks, strict=True)
        ]
    if _is_float_column(rows, name):
        return _format_number_cells(pivot, column, show_errors)
    label_by_value = labels.make_short_labels(name, rows[name])
    return [TableCell(label_by_value[value]) for value in rows[name]]
