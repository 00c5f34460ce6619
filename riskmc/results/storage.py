"""Reads result tables from Parquet files and data frames, and writes them to Parquet files."""

import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from riskmc.errors import RiskmcError, add_error_context
from riskmc.io.writing.output_policy import OutputKind, open_output
from riskmc.results.schema import (
    COLUMNS,
    DECLARED_COLUMNS,
    FORMAT_VERSION,
    INCIDENT_COUNT_COLUMNS,
    INCIDENT_MESSAGE_COLUMNS,
    METADATA_KEY,
    is_search_table,
)


class ArrowStreamExportable(Protocol):
    """An Arrow table, or a pandas or polars DataFrame."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


TableSource = str | os.PathLike[str] | ArrowStreamExportable


def _have_same_rows(old_path: Path, new_path: Path) -> bool:
    """Return whether two Parquet files differ at most in riskmc's metadata, such as the elapsed time."""
    try:
        old_table = _read_parquet(old_path)
    except RiskmcError:
        return False
    has_only_provenance = set(old_table.schema.metadata or ()) == {METADATA_KEY}
    return has_only_provenance and old_table.equals(_read_parquet(new_path))


RESULT_TABLE = OutputKind("a result table of run", have_same_content=_have_same_rows)
"""The output of `riskmc run`."""
SEARCH_TABLE = OutputKind("a result table of worst", have_same_content=_have_same_rows)
"""The output of `riskmc worst`, which searches for the θ with the largest risk ratio."""


def write_table(table: pa.Table, path: Path, input_paths: Collection[Path] = ()) -> None:
    """Write a result table, with the overwrite protection and backups of `open_output`.

    Args:
        table: The result table, with the metadata that `get_provenance` reads.
        path: The Parquet file to write.
        input_paths: The files from which the table was computed, which must not be overwritten.
    """
    kind = SEARCH_TABLE if is_search_table(table) else RESULT_TABLE
    compute_seconds = get_provenance(table)["seconds"]
    with open_output(path, kind, input_paths, compute_seconds) as file:
        pq.write_table(table, file, compression="zstd")


def get_provenance(table: pa.Table) -> dict[str, Any]:
    """Return the metadata that records how `table` was computed; empty if another program dropped it."""
    metadata = json.loads((table.schema.metadata or {}).get(METADATA_KEY, b"{}"))
    return metadata if isinstance(metadata, dict) else {}


def get_source_path(source: object) -> Path | None:
    """Return `source` as a path, or None if it is an in-memory object."""
    return Path(source) if isinstance(source, str | os.PathLike) else None


def _read_parquet(path: Path) -> pa.Table:
    """Read a Parquet file, and check that its provenance is valid JSON."""
    try:
        with path.open("rb") as file:
            # Use no Arrow threads: one that holds a Python file at interpreter exit aborts the process.
            table = pq.ParquetFile(file, pre_buffer=False).read(use_threads=False)
        get_provenance(table)
    except (OSError, pa.ArrowException, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it is not a Parquet file, or it is damaged"
        raise RiskmcError(f"cannot be read: {cause}.") from None
    return table


def _convert_data_frame(frame: Any) -> pa.Table:
    """Convert an object that the user passed as a table to Arrow."""
    if isinstance(frame, pa.Table):
        return frame
    if not hasattr(type(frame), "__arrow_c_stream__"):
        raise RiskmcError(
            f"expected a path, an Arrow table, or a pandas or polars DataFrame, not {type(frame).__name__}."
        )
    try:
        return pa.table(frame.to_arrow() if hasattr(type(frame), "to_arrow") else frame)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise RiskmcError(f"cannot be read: {'. '.join(map(str, error.args))}.") from None


def _check_format(table: pa.Table) -> None:
    """Raise unless `table` has the supported format version and each required column once."""
    version = get_provenance(table).get("format_version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise RiskmcError(
            f"has format version {version}; this riskmc reads version {FORMAT_VERSION}. Upgrade riskmc."
        )
    missing_columns = [name for name in COLUMNS if table.column_names.count(name) != 1]
    if missing_columns:
        raise RiskmcError(f'is not a riskmc result table: it has no column "{missing_columns[0]}".')


def _rename_colliding_columns(table: pa.Table) -> pa.Table:
    """Prefix an older table's parameters and metrics whose names, like `failures`, are now declared."""
    names = table.column_names
    new_names = {}
    for name in ("on_error", "baseline_replicates", *INCIDENT_COUNT_COLUMNS, *INCIDENT_MESSAGE_COLUMNS):
        if name not in names:
            continue
        if names.index(name) < names.index("replicates") and "failure_messages" not in names:
            new_names[name] = f"param_{name}"
        elif f"{name}_se" in names:
            new_names |= {column: f"metric_{column}" for column in (name, f"{name}_se")}
    if not new_names:
        return table
    return table.rename_columns(new_names).replace_schema_metadata(table.schema.metadata)


def _cast_declared_columns(table: pa.Table) -> pa.Table:
    """Cast each required or optional column to its schema type, which pandas or polars may have changed."""
    for name, expected_type in DECLARED_COLUMNS.items():
        if name not in table.column_names or table[name].type == expected_type:
            continue
        try:
            table = table.set_column(table.column_names.index(name), name, table[name].cast(expected_type))
        except pa.ArrowException:
            raise RiskmcError(
                f'column "{name}" must have the type {expected_type}; got {table[name].type}.'
            ) from None
    return table


def read_table(source: TableSource, role: str = "table") -> pa.Table:
    """Return a validated result table. Errors start with its path, or with `role` if it is in memory."""
    path = get_source_path(source)
    with add_error_context(path or role):
        table = _read_parquet(path) if path else _convert_data_frame(source)
        _check_format(table)
        return _cast_declared_columns(_rename_colliding_columns(table))
