"""Reads a Parquet file, converting to text the column types that Arrow leaves undecoded."""

import importlib
import struct

import numpy as np
import pyarrow as pa
lazy import pyarrow.parquet as pq

from riskmc.errors import RiskmcError
from riskmc.io.cell_text import format_seconds
from riskmc.io.reading.data_table import DataTable
from riskmc.io.reading.file_content import check_row_count
from riskmc.io.reading.number_parsing import NumberFormat
from riskmc.io.reading.options import ReaderOptions

INTERVAL_LAYOUT = struct.Struct("<III")
"""The months, days and milliseconds of Parquet's INTERVAL type."""


def _format_interval(content: bytes) -> str:
    """Format a value of Parquet's INTERVAL type as an ISO 8601 duration, such as P1M2DT3.5S."""
    months, days, milliseconds = INTERVAL_LAYOUT.unpack(content)
    return f"P{months}M{days}DT{format_seconds(milliseconds / 1000)}S"


def _format_interval_columns(table: pa.Table, parquet_schema: pq.ParquetSchema) -> pa.Table:
    """Convert columns of Parquet's INTERVAL type to text. Arrow returns only their 12 bytes."""
    interval_names = {column.path for column in parquet_schema if column.converted_type == "INTERVAL"}
    for index, field in enumerate(table.schema):
        if field.name in interval_names and pa.types.is_fixed_size_binary(field.type):
            cells = table.column(index).to_pylist()
            texts = [None if cell is None else _format_interval(cell) for cell in cells]
            table = table.set_column(index, field.name, pa.array(texts, pa.string()))
    return table


def _get_extension_name(field: pa.Field) -> str:
    """Return the name of a field's extension type, whether or not that type is registered."""
    stored_name = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return str(getattr(field.type, "extension_name", stored_name))


def _format_period_columns(table: pa.Table, content: bytes) -> pa.Table:
    """Convert pandas Period columns to text, if pandas is installed. Arrow returns only integer codes."""
    for index, field in enumerate(table.schema):
        if _get_extension_name(field) != "pandas.period":
            continue
        try:
            importlib.import_module("pandas")  # This registers the extension type.
        except ImportError:
            break
        period_table = pq.read_table(pa.BufferReader(content), columns=[field.name])
        periods = period_table.to_pandas(ignore_metadata=True)[field.name]
        texts = [None if period != period else str(period) for period in periods]  # NaT differs from itself.
        table = table.set_column(index, field.name, pa.array(texts, pa.string()))
        table = table.replace_schema_metadata()  # Drop pandas' metadata, which lists the column's old type.
    return table


def read_parquet(content: bytes, options: ReaderOptions) -> DataTable:
    """Return the table of a Parquet file, with its rows numbered from 1."""
    try:
        parquet_file = pq.ParquetFile(pa.BufferReader(content))
        check_row_count(parquet_file.metadata.num_rows)
        table = parquet_file.read()
    except pa.ArrowNotImplementedError as error:
        raise RiskmcError(
            f"the file has a column type that pyarrow cannot read ({error}). Change that column's type."
        ) from None
    except pa.ArrowException, OSError:
        raise RiskmcError("the file is damaged, or is not a Parquet file.") from None
    table = _format_interval_columns(table, parquet_file.schema)
    table = _format_period_columns(table, content)
    row_numbers = np.arange(table.num_rows) + 1
    return DataTable(table, row_numbers, NumberFormat(options.decimal), options.na)
