"""Convert what a user's function returns to mappings and arrays."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from riskmc.arrays import REAL_KINDS, FloatArray
from riskmc.user_functions.errors import InvalidReturnValueError

type PandasIndex = Any
"""A `pandas.Index`. pandas is an optional dependency, so it is recognised by its attributes."""


class ReorderedColumns(dict[str, Any]):
    """The columns of an R data frame whose row names show that its rows have been reordered."""


class ReorderedVector(np.ndarray):
    """An R vector whose names show that its elements have been reordered."""


def copy_value(value: object) -> Any:
    """Copy a value, so that a function cannot modify what another one receives."""
    if type(value) is np.ndarray:
        return value.copy()
    return value if isinstance(value, float | int | str | np.generic) else copy.deepcopy(value)


def to_mapping(value: Any) -> Mapping[Any, Any] | None:
    """Return the named parts of a dict, NamedTuple, dataclass, namespace or data frame; otherwise None."""
    if isinstance(value, dict | Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()  # type: ignore[no-any-return]
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, np.ndarray) and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if hasattr(type(value), "columns"):
        names = value.column_names if hasattr(type(value), "column_names") else value.columns
        return {name: value[name] for name in names}
    return None


def _create_return_value_error(value: Any, name: str, expected: str) -> InvalidReturnValueError:
    """Create the error for a value that does not match `expected`. `name` is its key, or "" if none."""
    if value is None:
        received = "None"
    elif hasattr(value, "shape") or isinstance(value, int | float | complex):
        received = f"{np.asarray(value).dtype} of shape {np.shape(value)}"
    elif isinstance(value, list | tuple):
        received = f"a {type(value).__name__} of length {len(value)}"
    else:
        received = f"a {type(value).__name__}"
    key = f" as {name}" if name else ""
    return InvalidReturnValueError(f"it returned {received}{key}, not {expected}")


def _create_shape_error(value: object, name: str, shape: tuple[int, ...]) -> InvalidReturnValueError:
    """Create the error for a value that is not an array of `shape`."""
    expected = f"real numbers of shape {shape}"
    if isinstance(value, tuple) and not name:
        expected += '. To return several values, name them: {"estimate": ..., "low": ..., "high": ...}'
    return _create_return_value_error(value, name, expected)


def _to_real_array(value: object) -> NDArray[Any] | None:
    """Convert to an array of real numbers, with NaN for masked entries; or return None."""
    with suppress(TypeError, ValueError):
        if isinstance(value, np.ma.MaskedArray):
            return np.ma.filled(value.astype(float), np.nan)
        array = np.asarray(value)
        if array.dtype.kind in REAL_KINDS:
            return array
        if array.dtype == object and array.ndim:
            return array.astype(float)
    return None


def to_score(value: object, shape: tuple[int, ...] | None) -> NDArray[Any]:
    """Convert the value of a loss or metric to an array of `shape`, or of any shape if that is None."""
    array = _to_real_array(value)
    if array is not None and shape == () and array.size == 1:
        return array.reshape(())
    if array is None or shape not in (None, array.shape):
        expected = "one number" if shape == () else "real numbers"
        if shape:
            expected += f" of shape {shape}"
        raise _create_return_value_error(value, "", expected)
    return array


def _get_pandas_index(value: object) -> PandasIndex | None:
    """Return the index of a pandas object, or None for any other value."""
    index = getattr(value, "index", None)
    return index if hasattr(index, "get_level_values") else None


def _has_integer_labels(index: PandasIndex) -> bool:
    """Return whether the innermost level of `index` holds integers."""
    return bool(index.get_level_values(-1).dtype.kind in "iu")


def _is_increasing(index: PandasIndex) -> bool:
    """Return whether the innermost level of `index` is strictly increasing."""
    labels = index.get_level_values(-1)
    return bool(labels.is_monotonic_increasing and labels.is_unique)


def check_alignment(value: object, name: str, theta: object) -> None:
    """Reject pandas data that would be paired with `theta` differently by index label and by position.

    Args:
        value: An array that the user's data generator returned with θ. Only its pandas index is checked.
        name: The key under which it was returned.
        theta: The θ that the same call returned.
    """
    index = _get_pandas_index(value)
    if index is None:
        return
    theta_index = _get_pandas_index(theta)
    if theta_index is None:
        if name == "covariates":
            _check_index(value, name, ordered_inputs=())
    elif _has_integer_labels(theta_index) and not _is_increasing(theta_index):
        raise InvalidReturnValueError(
            "its theta is a pandas Series whose integer index is not increasing, so a pandas result could "
            "not be matched with it. Apply .sort_index() to theta and to the other data"
        )
    elif len(index) == len(theta_index) and not index.equals(theta_index) and index.isin(theta_index).all():
        raise InvalidReturnValueError(
            f"its {name} has the labels of theta in another order. Apply .reindex(theta.index) to it"
        )


def _check_index(value: object, name: str, ordered_inputs: Iterable[object]) -> None:
    """Reject pandas data unless its index is increasing integers or an axis of an `ordered_inputs` item."""
    index = _get_pandas_index(value)
    if index is None or (_has_integer_labels(index) and _is_increasing(index)):
        return
    for ordered_input in ordered_inputs:
        if any(index.equals(getattr(ordered_input, axis, None)) for axis in ("index", "columns")):
            return
    raise InvalidReturnValueError(
        f"its {name or 'estimate'} is a pandas {type(value).__name__} with a non-default index, so it "
        "may be in another order than the coordinates. Restore their order, as with .sort_index(level=-1) "
        "or groupby(...).transform(...). If it is in their order already, add .to_numpy()"
    )


def to_vectors(
    value: object, shape: tuple[int, ...], name: str = "", ordered_inputs: Iterable[object] = ()
) -> NDArray[Any]:
    """Convert a return value to an array with a number for each coordinate.

    Args:
        value: An array-like of `shape`, a column or row vector, or one number for all k coordinates.
        shape: (k,), or (replicates, k) for a batched function.
        name: The key under which it was returned, or "" if it is the whole return value.
        ordered_inputs: Objects whose pandas index or columns are known to be in the order of the coordinates.

    Returns:
        An array that broadcasts to `shape`.
    """
    if type(value) is np.ndarray and value.shape == shape and value.dtype.kind in REAL_KINDS:
        return value
    array = _to_real_array(value)
    if array is not None:
        _check_index(value, name, ordered_inputs)
        is_batched = len(shape) == 2
        if array.shape == () or (is_batched and array.shape == (shape[0], 1)):
            return array
        if array.shape in (shape, (*shape, 1), (1, *shape)):
            return array.reshape(shape)
    raise _create_shape_error(value, name, shape)


def to_exact_shape(
    value: object, shape: tuple[int, ...], name: str, ordered_inputs: Iterable[object]
) -> NDArray[Any]:
    """Convert a return value to an array of `shape`, or to one number. It is never reshaped or broadcast.

    Args:
        value, name, ordered_inputs: As in `to_vectors`.
        shape: The required shape, which has at least two axes.
    """
    array = _to_real_array(value)
    if array is None or array.shape not in (shape, ()):
        raise _create_shape_error(value, name, shape)
    if _get_pandas_index(value) is not None:
        ordered_inputs = list(ordered_inputs)
        for frame in (value, cast(Any, value).T):
            _check_index(frame, name, ordered_inputs)
    return array


def get_numeric_shape(value: object) -> tuple[int, ...] | None:
    """Return the shape of an array-like of real numbers, or None for any other value."""
    array = _to_real_array(value)
    return None if array is None else array.shape


def flatten_numbers(values: Iterable[object]) -> FloatArray:
    """Concatenate the numbers in `values`, recursing into mappings and skipping non-numeric values."""
    parts = [np.empty(0)]
    for value in values:
        if isinstance(value, np.ndarray) and value.dtype == object:
            parts.append(flatten_numbers(value.flat))
            continue
        mapping = to_mapping(value)
        if mapping is not None:
            parts.append(flatten_numbers(mapping.values()))
        else:
            with suppress(TypeError, ValueError):
                parts.append(np.asarray(value, float).ravel())
    return np.concatenate(parts)
