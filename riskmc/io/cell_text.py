"""Converts Arrow values of any type to text, for labels, row filters and CSV output, and searches it."""

import json
from contextlib import suppress
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskmc.arrays import BoolArray


def format_seconds(seconds: float) -> str:
    """Format seconds to microseconds, without trailing zeros."""
    return f"{seconds:.6f}".rstrip("0").removesuffix(".")


def _format_value(value: object) -> str:
    """Format a value that Arrow cannot cast to meaningful text."""
    match value:
        case None:
            return ""
        case bytes():
            return f"0x{value.hex()}"
        case timedelta():
            return f"PT{format_seconds(value.total_seconds())}S"  # An ISO 8601 duration.
        case list() | tuple() | dict():
            return json.dumps(value, ensure_ascii=False, default=_format_value)
        case _:
            return str(value)


def format_cells(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return the cells as large strings, with an empty string for null."""
    if isinstance(cells, pa.ChunkedArray):
        return pa.chunked_array(map(format_cells, cells.chunks), pa.large_string()).combine_chunks()
    if pa.types.is_dictionary(cells.type):
        return pc.fill_null(format_cells(cells.dictionary).take(cells.indices), "")
    # A cast would give the storage of an extension type, and a duration without its unit.
    if not (isinstance(cells.type, pa.BaseExtensionType) or pa.types.is_duration(cells.type)):
        with suppress(pa.ArrowException):
            return cells.cast(pa.large_string()).fill_null("")
    return pa.array(map(_format_value, cells.to_pylist()), pa.large_string())


def match_pattern(cells: pa.Array, pattern: str) -> BoolArray:
    """Return a mask of the strings in `cells` that contain a match of the RE2 regular expression."""
    return np.asarray(pc.match_substring_regex(cells, pattern), bool)
