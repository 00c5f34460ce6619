"""Convert values between Python and the encoding that `runtime.R` reads and writes.

An encoded value is a *node*, which has only the types that `host.py` lists:

    None                                            NULL
    array("d"), or a tuple of str                   a double or character vector
    [(type,), data, dimensions]                     any vector, matrix or array, in column-major order
    [("list",), nodes, names, serialized, (class,)] a list or any other object
    bytes                                           a serialized R object, from Python to R only
"""

from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskmc.arrays import REAL_KINDS
from riskmc.user_functions.return_values import ReorderedColumns, ReorderedVector, to_mapping

type Node = Any

DTYPES = {"integer": np.int64, "logical": np.bool_}
"""The type of an R vector that has no NA. With one, it becomes floats with NaN."""
REORDERED_VECTOR_TYPE = "reordered double"
"""The type that `runtime.R` reports for a vector whose names are its indices in another order."""
REORDERED_FRAME_CLASS = "reordered data.frame"
"""The class that `runtime.R` reports for a data frame whose row numbers are not in increasing order."""


class RObject(dict[str, Any]):
    """An R list, data frame, factor or other object: its components for Python, and the original for R."""

    serialized: bytes


class RList(list[Any]):
    """An R list without names: its items for Python, and the original for R."""

    serialized: bytes


def to_python_name(r_name: str) -> str:
    """Replace the dots of an R name with underscores."""
    return r_name.replace(".", "_")


def _encode_doubles(values: Any) -> array[float]:
    """Encode numbers in column-major order."""
    return array("d", np.asarray(values, float).tobytes(order="F"))


def _encode_array(values: NDArray[Any]) -> Node:
    """Encode an array. Integers become doubles, like numbers typed in R, whose integers overflow at 2³¹."""
    if values.dtype.kind in REAL_KINDS:
        r_type = "logical" if values.dtype.kind == "b" else "double"
        data: Node = _encode_doubles(values)
    elif all(isinstance(item, str | None) for item in values.flat):
        r_type = "character"
        data = tuple(values.ravel(order="F").tolist())
    elif values.dtype == object and values.ndim:
        return [("list",), [encode_value(item) for item in values], None]
    else:
        raise ValueError(f"a {type(values.flat[0]).__name__} cannot be passed to R")
    if values.ndim < 2 and r_type != "logical":
        return data
    return [(r_type,), data, _encode_doubles(values.shape)]


def encode_integer(value: float) -> Node:
    """Encode a whole number as an R integer."""
    return [("integer",), array("d", [value]), None]


def encode_value(value: Any) -> Node:
    """Encode an argument. A mapping becomes a named list, and a data frame stays one."""
    if type(value) is np.ndarray:
        return _encode_array(value)
    if value is None:
        return None
    if isinstance(value, RObject | RList):
        return value.serialized
    mapping = to_mapping(value)
    if mapping is not None:
        r_type = "data.frame" if hasattr(type(value), "columns") else "list"
        return [(r_type,), [encode_value(item) for item in mapping.values()], tuple(map(str, mapping))]
    if isinstance(value, list | tuple):
        is_text = all(isinstance(item, str) for item in value)
        if not is_text and not all(isinstance(item, int | float | np.number) for item in value):
            return [("list",), [encode_value(item) for item in value], None]
    return _encode_array(np.asarray(value))


def _decode_array(r_type: str, data: Node, dimensions: Node) -> Any:
    """Decode a vector, matrix or array. A vector of length 1 becomes a scalar."""
    if r_type == "character":
        values = np.array(data, dtype=object if None in data else str)
    else:
        values = np.frombuffer(data)
        is_missing = np.isnan(values)
        if is_missing.any():
            values = np.where(is_missing, np.nan, values)  # R's NA is a signalling NaN.
        elif r_type in DTYPES:
            values = values.astype(DTYPES[r_type])
    if dimensions:
        return np.ascontiguousarray(values.reshape([int(size) for size in dimensions], order="F"))
    return values.item() if values.size == 1 else values


def decode_value(node: Node) -> Any:
    """Decode a result. A named list becomes a dict, in which an outermost name has `_` for each dot."""
    if node is None:
        return None
    if not isinstance(node, list):
        return _decode_array("character" if isinstance(node, tuple) else "double", node, None)
    (r_type,) = node[0]
    if r_type == REORDERED_VECTOR_TYPE:
        return _decode_array("double", *node[1:]).view(ReorderedVector)
    if r_type != "list":
        return _decode_array(r_type, *node[1:])
    _, item_nodes, names, serialized, (r_class,) = node
    items = [decode_value(item) for item in item_nodes]
    is_unnamed_list = names is None and (bool(items) or r_class == "list")
    if serialized is None:  # The result itself, which is never passed back to R.
        if r_class == REORDERED_FRAME_CLASS:
            return ReorderedColumns(_name_outputs(names, items))
        return items if is_unnamed_list else _name_outputs(names or (), items)
    value = RList(items) if is_unnamed_list else RObject(zip(names or (), items, strict=True))
    value.serialized = serialized
    return value


def _name_outputs(r_names: tuple[str | None, ...], items: list[Any]) -> Mapping[str, Any]:
    """Return the named items of a result, or raise ValueError if two have the same Python name."""
    outputs = {}
    for r_name, item in zip(r_names, items, strict=True):
        if r_name:
            name = to_python_name(r_name)
            if name in outputs:
                raise ValueError(f'the returned list has more than one item named "{name}"')
            outputs[name] = item
    return outputs
