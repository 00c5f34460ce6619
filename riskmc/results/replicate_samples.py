"""Reads one column of a replicate table (a `keep` file) as a sample for each row of its study."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from riskmc.arrays import FloatArray, IntArray
from riskmc.errors import RiskmcError, add_error_context, make_unknown_name_error
from riskmc.results.arrow import build_numeric_array
from riskmc.results.schema import KEY_COLUMNS, REPLICATE_COLUMNS
from riskmc.results.storage import (
    TableSource,
    cast_declared_columns,
    convert_data_frame,
    get_source_path,
    open_parquet,
)

REPLICATE_COLUMN, LOSS_COLUMN = REPLICATE_COLUMNS
READ_BATCH_ROW_COUNT = 2**16
"""The number of lines whose identifying columns, which repeat for every replicate, are in memory at once."""


class ReplicateSamples(NamedTuple):
    """The values of one column, grouped by the row of the study that they belong to."""

    rows: pa.Table
    """The identifying columns of each row."""
    samples: list[FloatArray]
    """Each row's values, of shape (replicates, elements), with NaN for null. A scalar has one element."""
    is_vector: bool


@contextmanager
def _open_batches(source: TableSource) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    """Yield the schema of a file or a data frame, and a lazy iterator over its lines in batches."""
    path = get_source_path(source)
    with add_error_context(path or "table"):
        if path is None:
            table = convert_data_frame(source)
            yield table.schema, iter(table.to_batches(READ_BATCH_ROW_COUNT))
            return
        with open_parquet(path) as file:
            yield file.schema_arrow, file.iter_batches(READ_BATCH_ROW_COUNT, use_threads=False)


def is_replicate_table(source: TableSource) -> bool:
    """Return whether `source` has the columns of a `keep` file, and is not a result table."""
    with _open_batches(source) as (schema, _):
        return {*KEY_COLUMNS, *REPLICATE_COLUMNS} <= set(schema.names) and "risk" not in schema.names


def _group_lines(keys: pa.Table) -> list[IntArray]:
    """Return the indices of the lines with each distinct key, in order of first appearance."""
    encoded_columns = (pc.dictionary_encode(column.combine_chunks(), "encode") for column in keys.columns)
    codes = np.array([column.indices.to_numpy() for column in encoded_columns])
    order = np.lexsort(codes)
    starts = 1 + np.flatnonzero(np.diff(codes[:, order]).any(axis=0))
    return sorted(np.split(order, starts), key=lambda indices: int(indices[0]))


def _convert_values(column: pa.Array) -> FloatArray:
    """Convert one row's numbers, or its lists of one length, to shape (lines, elements)."""
    if not pa.types.is_nested(column.type):
        return np.asarray(column.to_numpy(zero_copy_only=False), float)[:, None]
    is_valid = column.is_valid().to_numpy(zero_copy_only=False)
    lengths = pc.unique(pc.list_value_length(column).drop_null()).to_pylist() or [0]
    if len(lengths) > 1:
        raise RiskmcError(f"the vectors of one row must have one length; got {lengths[0]} and {lengths[1]}.")
    values = np.full((len(column), lengths[0]), np.nan)
    values[is_valid] = column.flatten().to_numpy(zero_copy_only=False).reshape(is_valid.sum(), lengths[0])
    return values


def _concatenate_values(parts: list[FloatArray]) -> FloatArray:
    """Concatenate a row's values from several batches. A part with only null vectors has no elements."""
    width = max(1, *(part.shape[1] for part in parts))
    return np.concatenate(
        [np.pad(part, [(0, 0), (0, width - part.shape[1])], constant_values=np.nan) for part in parts]
    )


def _holds_numbers(column_type: pa.DataType) -> bool:
    """Return whether a column holds numbers, or lists of numbers."""
    element_type = getattr(column_type, "value_type", column_type)
    return bool(pa.types.is_floating(element_type) or pa.types.is_integer(element_type))


def read_replicate_samples(source: TableSource, column: str) -> ReplicateSamples:
    """Read `column`, the loss or a metric, from a source for which `is_replicate_table` is true."""
    first_lines: dict[tuple[object, ...], pa.Table] = {}
    parts_by_key: dict[tuple[object, ...], list[FloatArray]] = {}
    with _open_batches(source) as (schema, batches):
        identifying_count = schema.names.index(REPLICATE_COLUMN)
        value_names = [field.name for field in schema if _holds_numbers(field.type)]
        value_names = [name for name in schema.names[identifying_count + 1 :] if name in value_names]
        if column not in value_names:
            raise make_unknown_name_error("value", column, value_names)
        identifying_names = list(dict.fromkeys([*schema.names[:identifying_count], *KEY_COLUMNS]))
        for batch in filter(len, batches):
            lines = cast_declared_columns(pa.Table.from_batches([batch.select(identifying_names)]))
            for indices in _group_lines(lines.select(KEY_COLUMNS)):
                first_line = lines.take(build_numeric_array(indices[:1]))
                key = tuple(repr(first_line[name][0].as_py()) for name in KEY_COLUMNS)  # NaN equals itself.
                first_lines.setdefault(key, first_line)
                values = _convert_values(batch[column].take(build_numeric_array(indices)))
                parts_by_key.setdefault(key, []).append(values)
        if not first_lines:
            raise RiskmcError("the table has no rows.")
    return ReplicateSamples(
        pa.concat_tables(first_lines.values()).combine_chunks().replace_schema_metadata(),
        [_concatenate_values(parts_by_key.pop(key)) for key in first_lines],
        is_vector=pa.types.is_nested(schema.field(column).type),
    )
