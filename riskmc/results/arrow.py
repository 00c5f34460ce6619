"""Builds Arrow arrays from NumPy arrays.

The Arrow arrays are assembled from buffers because `pyarrow.array` imports pandas, if it is installed,
whatever its arguments. With pyarrow 27, that import adds about 0.25 s to every command.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from riskmc.arrays import BoolArray, FloatArray, IntArray


class IndexedText(NamedTuple):
    """Text in dictionary encoding: each element is `texts[index]`. A text of None becomes null."""

    texts: Sequence[str | None]
    indices: IntArray | int = 0


type ColumnBlock = IndexedText | NDArray[Any]
"""A result column's values for one `Problem` (one noise and loss), which has a row for each (θ, estimator).
They broadcast to (θ count, estimator count); an array with a third axis holds a vector for each row."""


def _build_validity_bitmap(is_valid: BoolArray) -> pa.Buffer | None:
    """Return Arrow's bitmap of non-null elements, or None if no element is null."""
    return None if is_valid.all() else pa.py_buffer(np.packbits(is_valid, bitorder="little"))


def _build_offsets(lengths: IntArray) -> pa.Buffer:
    """Return Arrow's buffer of offsets for consecutive elements of the given lengths."""
    return pa.py_buffer(np.cumsum(np.append(0, lengths), dtype=np.int32))


def build_numeric_array(values: NDArray[Any]) -> pa.Array:
    """Convert a one-dimensional numeric or boolean array to Arrow. NaN becomes null."""
    values = np.ascontiguousarray(values)
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffers = [_build_validity_bitmap(~np.isnan(values)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, buffers)


def build_string_array(texts: Sequence[str | None], indices: IntArray | None = None) -> pa.Array:
    """Convert `texts`, or its elements at `indices`, to Arrow. None becomes null."""
    encoded = [(text or "").encode(errors="replace") for text in texts]
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    is_valid = np.array([text is not None for text in texts], bool)
    if indices is not None:
        # Most columns have long runs of one text, which are repeated at once.
        run_starts = np.flatnonzero(np.diff(indices, prepend=-1))
        run_lengths = np.diff(run_starts, append=indices.size)
        runs = np.array(encoded, object)[indices[run_starts]]
        is_long = run_lengths > 1
        runs[is_long] *= run_lengths[is_long]
        encoded = runs.tolist()
        lengths = lengths[indices]
        is_valid = is_valid[indices]
    buffers = [_build_validity_bitmap(is_valid), _build_offsets(lengths), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), lengths.size, buffers)


def build_list_array(matrices: Sequence[FloatArray]) -> pa.Array:
    """Convert matrices to an Arrow array with one list per row. A row that is all NaN becomes null."""
    pairs = [(matrix, ~np.isnan(matrix).all(axis=1)) for matrix in matrices]
    lengths = np.concatenate([is_valid * matrix.shape[1] for matrix, is_valid in pairs])
    values = np.concatenate([matrix[is_valid].ravel() for matrix, is_valid in pairs])
    buffers = [_build_validity_bitmap(lengths > 0), _build_offsets(lengths)]
    children = [build_numeric_array(values)]
    return pa.Array.from_buffers(pa.list_(pa.float64()), lengths.size, buffers, children=children)


def _flatten_blocks(arrays: Sequence[NDArray[Any]], shapes: Sequence[tuple[int, int]]) -> NDArray[Any]:
    """Broadcast each array to its shape, and concatenate the elements in row-major order."""
    return np.concatenate(
        [np.broadcast_to(array, shape).ravel() for array, shape in zip(arrays, shapes, strict=True)]
    )


def build_column(blocks: Sequence[ColumnBlock], shapes: Sequence[tuple[int, int]]) -> pa.Array:
    """Concatenate blocks, which are all text or all numeric, after broadcasting each to its shape."""
    if isinstance(blocks[0], IndexedText):
        texts: list[str | None] = []
        indices = []
        for block in cast(Sequence[IndexedText], blocks):
            indices.append(np.asarray(block.indices) + len(texts))
            texts += block.texts
        return build_string_array(texts, _flatten_blocks(indices, shapes))
    arrays = cast(Sequence[NDArray[Any]], blocks)
    if all(array.ndim < 3 for array in arrays):
        return build_numeric_array(_flatten_blocks(arrays, shapes))
    # In a column of vectors, a block with no third axis is taken to be missing, and becomes null.
    matrices = [
        array.reshape(-1, array.shape[-1]) if array.ndim == 3 else np.full((math.prod(shape), 1), np.nan)
        for array, shape in zip(arrays, shapes, strict=True)
    ]
    return build_list_array(matrices)
