"""Converts lists, NumPy and Arrow arrays and pandas and polars Series to floats or to covariates.

A parameter `name` is the name of the user's argument or column, for error messages.
"""

from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from riskmc.arrays import REAL_KINDS, FloatArray
from riskmc.errors import RiskmcError, truncate_text
from riskmc.io.cell_text import format_cells
from riskmc.real_data.covariates import Covariate, encode_category

TEMPORAL_TYPES = (date, timedelta, np.datetime64, np.timedelta64)
ONE_DAY = np.timedelta64(1, "D")
UNIX_EPOCH = np.datetime64(0, "D")
MAX_QUOTED_ERROR_LENGTH = 100


def _is_arrow_compatible(values: object) -> bool:
    """Return whether `values` is an Arrow or polars column. NumPy's conversion of those can drop nulls."""
    has_interface = hasattr(type(values), "__arrow_c_stream__") or hasattr(type(values), "__arrow_c_array__")
    return has_interface and not hasattr(values, "iloc") and not hasattr(values, "columns")


def _convert_to_chunked_array(values: object) -> pa.ChunkedArray:
    """Convert an Arrow-compatible column to an Arrow chunked array."""
    return pa.chunked_array(values if hasattr(type(values), "__arrow_c_stream__") else [pa.array(values)])


def _is_missing(cell: object) -> bool:
    """Return whether a Python object is None, masked, NaN, NaT or pandas' NA."""
    if cell is None or cell is np.ma.masked:
        return True
    try:
        return bool(cell != cell)
    except TypeError:  # pandas' NA has no truth value.
        return True


def _convert_to_array(values: object) -> NDArray[Any]:
    """Return an array of floats with NaN for a missing value, or else of objects with None for one."""
    if _is_arrow_compatible(values):
        column = _convert_to_chunked_array(values)
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            return np.array(column.cast(pa.float64(), safe=False))
        values = np.fromiter(column.to_pylist(), object)
    array = np.asanyarray(values)
    if array.dtype.kind in REAL_KINDS:
        return np.ma.filled(array.astype(float), np.nan)
    if array.dtype.kind == "U" and not isinstance(values, np.ndarray):  # NumPy has converted NaN to "nan".
        array = np.array(values, object)
    cells = (None if _is_missing(cell) else cell for cell in array.flat)
    return np.fromiter(cells, object).reshape(array.shape)


def _contains_instance(array: NDArray[Any], types: tuple[type, ...]) -> bool:
    """Return whether `array` is an object array that contains an instance of `types`."""
    return array.dtype == object and any(isinstance(cell, types) for cell in array.flat)


def convert_to_floats(name: str, values: object) -> FloatArray:
    """Convert real numbers to floats of the same shape, with NaN for a missing value.

    Raises:
        RiskmcError: If there are other values, including dates and durations, whose unit would be arbitrary.
    """
    try:
        array = _convert_to_array(values)
        if _contains_instance(array, TEMPORAL_TYPES):
            advice = "Convert dates or durations to numbers in a unit of your choice."
        elif _contains_instance(array, (complex, np.complexfloating)):
            advice = "It contains complex numbers."
        else:
            return array.astype(float)
    except (TypeError, ValueError, OverflowError) as error:
        advice = f"Conversion failed: {truncate_text(error, MAX_QUOTED_ERROR_LENGTH)}"
    raise RiskmcError(f"{name} must hold real numbers. {advice}")


def _convert_to_days(cell: Any) -> float:
    """Convert a duration to days, or a date to days since 1970."""
    if isinstance(cell, datetime) and cell.tzinfo:
        cell = cell.astimezone(UTC).replace(tzinfo=None)
    if isinstance(cell, timedelta | np.timedelta64):
        return float(np.timedelta64(cell) / ONE_DAY)
    return float((np.datetime64(cell) - UNIX_EPOCH) / ONE_DAY)


def _require_uniform_type(
    name: str, cells: Sequence[object], types: tuple[type, ...], description: str
) -> None:
    """Raise unless every cell is missing or an instance of `types`."""
    for row_index, cell in enumerate(cells):
        if not (cell is None or isinstance(cell, types)):
            raise RiskmcError(
                f"{name} must not mix {description} and numbers; got a number at index {row_index}."
            )


def _infer_covariate(name: str, values: Any) -> Covariate:
    """Convert `values` to a categorical or numeric covariate, by their type. The shape is not checked."""
    if str(getattr(values, "dtype", "")) == "category":  # pandas codes a missing value as −1.
        codes = np.asarray(getattr(values, "cat", values).codes, float)
        return Covariate(name, np.where(codes < 0, np.nan, codes), [*map(str, values.dtype.categories)])
    if hasattr(getattr(values, "dtype", None), "pyarrow_dtype"):  # A pandas Series that is backed by Arrow.
        values = pa.array(values)
    if _is_arrow_compatible(values):
        column = _convert_to_chunked_array(values)
        if pa.types.is_dictionary(column.type):
            return encode_category(name, format_cells(column))
    array = _convert_to_array(values)
    if array.dtype == object and array.ndim == 1:
        cells = array.tolist()
        if any(isinstance(cell, str) for cell in cells):
            _require_uniform_type(name, cells, (str,), "text")
            return encode_category(name, pa.array([cell or "" for cell in cells], pa.string()))
        if any(isinstance(cell, TEMPORAL_TYPES) for cell in cells):
            _require_uniform_type(name, cells, TEMPORAL_TYPES, "dates")
            days = [np.nan if cell is None else _convert_to_days(cell) for cell in cells]
            return Covariate(name, np.array(days))
    return Covariate(name, convert_to_floats(name, array))


def convert_to_covariate(name: str, values: object, row_count: int) -> Covariate:
    """Convert one column to a covariate.

    Args:
        name: The name of the covariate in messages and in the fitted coefficients.
        values: The column. Text or a categorical type gives a category; dates and durations give days.
        row_count: The required length of the column.
    """
    try:
        covariate = _infer_covariate(name, values)
    except RiskmcError:
        raise
    except (TypeError, ValueError) as error:
        raise RiskmcError(
            f"{name} must be one column of numbers, dates or text: "
            f"{truncate_text(error, MAX_QUOTED_ERROR_LENGTH)}"
        ) from None
    shape = covariate.values.shape
    if shape != (row_count,):
        raise RiskmcError(f"{name} must have {row_count} rows, as x does; got shape {shape}.")
    return covariate
