"""Aligns the rows of a stored (baseline) table and a new table, and finds differences beyond rounding error.

In column names such as `baseline_excess`, the baseline is instead an estimator. `_se` is a standard error.
The *ordinary* estimator is the data X itself. An *excess* is a risk minus the ordinary or baseline risk.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from riskmc.arrays import BoolArray, FloatArray
from riskmc.results.schema import (
    DECLARED_COLUMNS,
    INCIDENT_MESSAGE_COLUMNS,
    STRUCTURED_COLUMNS,
    find_metric_columns,
)

type ObjectArray = NDArray[np.object_]

RELATIVE_TOLERANCE = 1e-9
ABSOLUTE_TOLERANCE = 1e-13
"""The tolerance for values near zero, as a fraction of the ordinary estimator's risk."""
ESTIMATE_COLUMNS = ("risk", "baseline_excess", "excess", "ordinary_risk")
"""The columns whose changes get a z-score, as those of metrics do, if the baseline has their `_se`."""
NON_NULL_COLUMNS = ("risk", "risk_se")
"""The columns in which a missing value fails the check, even if both tables lack it."""


class ValuePair[T](NamedTuple):
    """A column of both tables, with an element for each pair of rows."""

    old: T
    new: T


class ColumnCheck(NamedTuple):
    """The result of checking one column. Each array has an element for each pair of rows."""

    column: str
    is_changed: BoolArray
    old: NDArray[Any]
    new: NDArray[Any]
    z_scores: FloatArray | None = None
    """The change divided by its standard error; None if the check has no standard errors."""


def to_vector(value: object) -> FloatArray:
    """Convert a number, a list, or "" for a missing value, to a one-dimensional array."""
    return np.array([np.nan] if value == "" else value, float, ndmin=1)


def is_close(old: FloatArray, new: FloatArray, absolute_tolerance: FloatArray | float) -> BoolArray:
    """Return, elementwise, whether two arrays agree within the tolerance. NaN agrees with NaN.

    Args:
        old: The baseline's values.
        new: The new values, of the same shape.
        absolute_tolerance: The difference that is allowed in addition to RELATIVE_TOLERANCE.
    """
    tolerance = RELATIVE_TOLERANCE * np.minimum(abs(old), abs(new)) + absolute_tolerance
    return np.asarray((abs(new - old) <= tolerance) | (new == old) | (np.isnan(old) & np.isnan(new)))


def _read_numbers(table: pa.Table, column: str, row_indices: list[int]) -> FloatArray:
    """Return the given rows of a numeric column, with NaN for null or if the column is absent."""
    if column not in table.column_names:
        return np.full(len(row_indices), np.nan)
    return np.array(table[column].to_pylist(), float)[row_indices]


def _read_objects(table: pa.Table, column: str, row_indices: list[int]) -> ObjectArray:
    """Return the given rows of a column, with "" for null or if the column is absent."""
    values = table[column].to_pylist() if column in table.column_names else [None] * table.num_rows
    return np.fromiter(("" if values[index] is None else values[index] for index in row_indices), object)


class PairedRows:
    """The rows of a baseline, each paired with the row of a new table that has the same KEY_COLUMNS."""

    def __init__(
        self, baseline: pa.Table, new_table: pa.Table, baseline_indices: list[int], new_indices: list[int]
    ) -> None:
        self.baseline = baseline
        self._new_table = new_table
        self._baseline_indices = baseline_indices
        self._new_indices = new_indices
        self.metric_columns = find_metric_columns(baseline.column_names)
        self.estimate_columns = [name for name in ESTIMATE_COLUMNS if f"{name}_se" in baseline.column_names]
        self.comparable_types = self._find_comparable_types()
        """The Arrow type of each column that may be compared."""
        ordinary_risk = self.get_numbers("ordinary_risk").old
        self.reference_risk = np.where(np.isnan(ordinary_risk), self.get_numbers("risk").old, ordinary_risk)
        """The baseline's ordinary risk or, in a row that has none, its risk."""
        self.risk_tolerance = ABSOLUTE_TOLERANCE * np.where(
            np.isnan(self.reference_risk), 0, self.reference_risk
        )
        """The absolute tolerance of the columns that are in units of the loss."""
        self.is_conditional = ValuePair(
            *(flags == "failed_replicates" for flags in self.get_objects("flags"))
        )
        """Masks of the rows with dropped replicates, whose risk is missing if nearly all were dropped."""

    def _find_comparable_types(self) -> dict[str, pa.DataType]:
        """Return the types of the theta_* and metric columns and DECLARED_COLUMNS, except those of JSON."""
        metric_names = {*self.metric_columns, *(f"{name}_se" for name in self.metric_columns)}
        types = {
            field.name: field.type
            for field in self.baseline.schema
            if field.name in metric_names or field.name.startswith("theta_")
        }
        types |= DECLARED_COLUMNS
        json_columns = (*STRUCTURED_COLUMNS.values(), *INCIDENT_MESSAGE_COLUMNS)
        return {name: types[name] for name in types if name not in json_columns}

    def get_numbers(self, column: str) -> ValuePair[FloatArray]:
        """Return a numeric column of both tables, with NaN for missing values."""
        return ValuePair(
            _read_numbers(self.baseline, column, self._baseline_indices),
            _read_numbers(self._new_table, column, self._new_indices),
        )

    def get_objects(self, column: str) -> ValuePair[ObjectArray]:
        """Return new object arrays of a column of both tables, with "" for missing values."""
        return ValuePair(
            _read_objects(self.baseline, column, self._baseline_indices),
            _read_objects(self._new_table, column, self._new_indices),
        )

    def get_absolute_tolerance(self, column: str) -> FloatArray:
        """Return each row's absolute tolerance. For a metric, it scales with the standard error.

        Of the metrics, only `mse` is in units of the loss. A risk ratio is dimensionless.
        """
        metric = column.removesuffix("_se")
        if metric in self.metric_columns:
            standard_errors = self.get_objects(f"{metric}_se").old
            max_errors = [np.nanmax(abs(to_vector(errors)), initial=0) for errors in standard_errors]
            return RELATIVE_TOLERANCE * np.array(max_errors) + self.risk_tolerance * (metric == "mse")
        if column.startswith("risk_ratio"):
            return np.full_like(self.risk_tolerance, ABSOLUTE_TOLERANCE)
        return self.risk_tolerance

    def check_equal(self, column: str) -> ColumnCheck:
        """Check that a column is equal in both tables, up to rounding error."""
        column_type = self.comparable_types.get(column, pa.float64())
        if pa.types.is_nested(column_type):
            return self._check_equal_vectors(column)
        if not pa.types.is_floating(column_type):
            old_objects, new_objects = self.get_objects(column)
            return ColumnCheck(column, old_objects != new_objects, old_objects, new_objects)
        old, new = self.get_numbers(column)
        is_invalid = np.isnan(old + new) & (column in NON_NULL_COLUMNS) & ~self.is_conditional.old
        return ColumnCheck(
            column, ~is_close(old, new, self.get_absolute_tolerance(column)) | is_invalid, old, new
        )

    def _check_equal_vectors(self, column: str) -> ColumnCheck:
        """Check a list column, and report each list by its first element that differs."""
        old, new = self.get_objects(column)
        tolerances = self.get_absolute_tolerance(column)
        is_changed = np.zeros(old.size, bool)
        for row in range(old.size):
            old_vector = to_vector(old[row])
            new_vector = to_vector(new[row])
            if old_vector.size == new_vector.size:
                is_equal = is_close(old_vector, new_vector, tolerances[row])
            else:
                is_equal = np.array([False])
            is_changed[row] = not is_equal.all()
            old[row] = old_vector[is_equal.argmin()]
            new[row] = new_vector[is_equal.argmin()]
        return ColumnCheck(column, is_changed, old, new)
