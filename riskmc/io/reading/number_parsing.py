"""Parses numbers that have a decimal point or a decimal comma, and optional thousands separators.

It also recognises missing values and spreadsheet errors.
"""

import re
import shlex
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskmc.arrays import BoolArray, FloatArray
from riskmc.errors import LocationFormatter, RiskmcError
from riskmc.io.cell_text import match_pattern
from riskmc.io.names import escape_text

THOUSANDS_SEPARATORS = {".": ", '", ",": ". '"}
"""The characters that may separate thousands, by decimal mark."""
NUMBER_PATTERNS = {
    mark: rf"^[+-]?((\d+|[1-9]\d{{0,2}}([{separators}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"
    for mark, separators in THOUSANDS_SEPARATORS.items()
}
"""The pattern of a number, by decimal mark."""
NUMBER_WITH_EITHER_MARK = re.compile("|".join(NUMBER_PATTERNS.values()), re.ASCII)
AMOUNT_PATTERN = re.compile(r"[-−+(]*[$€£¥₹]\s*[-−]?[\d.,\s]+\)?|[-−+]?[\d.,\s]+(?:[$€£¥₹%]|\s[a-zA-Z]{1,3})")
"""A number with a currency symbol, a percent sign or a unit of measurement."""
CENSORED_PATTERN = re.compile(r"\s*[<>≤≥]=?\s*[\d.,]+\s*")
FLOAT_LITERAL = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")
SPREADSHEET_ERROR_PATTERN = r"^\s*#((DIV/0|VALUE|REF|NUM|NULL|SPILL)!|NAME\?|N/A)\s*$"
STANDARD_MISSING_MARKERS = ("", "na", "n/a", "#n/a", "nan", "null")

FULL_WIDTH_CODE_POINTS = range(0xFF0B, 0xFF1A)
"""The full-width signs, punctuation and digits."""
SPACE_CODE_POINTS = (0xA0, 0x2009, 0x202F)
"""The no-break, thin and narrow no-break spaces."""
ASCII_TRANSLATION = {
    **{
        code_point: unicodedata.normalize("NFKC", chr(code_point))
        for code_point in (*FULL_WIDTH_CODE_POINTS, *SPACE_CODE_POINTS)
    },
    ord("−"): "-",
    ord("–"): "-",
    ord("’"): "'",
}
"""A table for `str.translate`. NFKC on the whole cell would also make a digit of the footnote in 12²."""

UNCALCULATED_FORMULA_MESSAGE = (
    "is a formula that was never calculated. Open the file in a spreadsheet program, and save it again."
)
MAX_SUGGESTED_MARKER_LENGTH = 40
"""An error does not suggest a longer cell as a value of --na."""
MAX_DISTINCT_MARKER_COUNT = 3
"""A mostly non-numeric column with more distinct non-numeric values is reported as a column of text."""


@dataclass(frozen=True)
class NumberFormat:
    """The notation of the numbers in one file."""

    decimal_mark: str | None = None
    """The decimal mark, or None if it must be inferred for each column."""
    default_decimal_mark: str = "."
    """The conventional decimal mark for the file's delimiter: a comma for a semicolon, otherwise a point."""


def _normalize_cells(cells: pa.Array) -> pa.Array:
    """Trim whitespace, and convert typographic digits, spaces and minus signs to ASCII."""
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pa.array([cell.translate(ASCII_TRANSLATION) for cell in cells.to_pylist()], cells.type)
    return pc.utf8_trim_whitespace(cells)


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark."""
    return bool(NUMBER_WITH_EITHER_MARK.match(cell.translate(ASCII_TRANSLATION).strip()))


def _build_missing_pattern(missing_markers: Sequence[str]) -> str:
    """Return a pattern that matches the standard markers and `missing_markers`, in any letter case."""
    escaped_markers = [re.escape(marker.strip()) for marker in missing_markers]
    return f"(?i)^({'|'.join([*STANDARD_MISSING_MARKERS, *escaped_markers])})$"


def is_missing_value(cell: str, missing_markers: Sequence[str]) -> bool:
    """Return whether `cell` is a standard marker of a missing value or one of `missing_markers`."""
    return bool(re.match(_build_missing_pattern(missing_markers), cell.strip()))


def find_missing_values(cells: pa.Array, missing_markers: Sequence[str]) -> BoolArray:
    """Return a mask of the cells that are a standard marker or one of `missing_markers`."""
    ascii_markers = [marker.translate(ASCII_TRANSLATION) for marker in missing_markers]
    return match_pattern(_normalize_cells(cells), _build_missing_pattern(ascii_markers))


def parse_float_literals(texts: Sequence[str]) -> list[float]:
    """Return the values of the texts that are float literals, omitting the other texts."""
    return [float(text) for text in texts if FLOAT_LITERAL.fullmatch(text)]


def replace_missing_codes(values: FloatArray, missing_markers: Sequence[str]) -> FloatArray:
    """Return `values` with NaN for each value that equals a numeric marker, such as -999."""
    return np.where(np.isin(values, parse_float_literals(missing_markers)), np.nan, values)


def _describe_non_numeric_cell(
    cells: pa.Array, is_non_numeric: BoolArray, follows_empty_row: BoolArray
) -> str:
    """Return the error for the first non-numeric cell, suggesting --na only for a plausible marker."""
    row_index = int(is_non_numeric.argmax())
    cell = cells[row_index].as_py()
    if cell.startswith("="):
        return UNCALCULATED_FORMULA_MESSAGE
    # Text within three rows below an empty row may be the title or the header of another table.
    is_near_empty_row = follows_empty_row[max(row_index - 2, 0) : row_index + 1].any()
    if is_near_empty_row and any(map(str.isalpha, cell)):
        return "is not a number. If a second table starts here, remove it. Otherwise correct the cell."
    if AMOUNT_PATTERN.fullmatch(cell) and is_non_numeric.mean() > 0.5:
        return "is not a number. Remove the symbol or unit from every cell of this column."
    distinct_count = len(pc.unique(cells.filter(pa.array(is_non_numeric))))
    if distinct_count > MAX_DISTINCT_MARKER_COUNT and is_non_numeric.mean() > 0.5:
        return "is not a number, nor is most of this column. Specify a numeric column."
    if CENSORED_PATTERN.fullmatch(cell):
        return "is a limit, not a number. Leaving such rows out biases the others: merge small units instead."
    has_digit = re.search(r"\d", cell.replace("DIV/0", ""))  # A cell with a digit may be a mistyped number.
    if has_digit or len(cell) > MAX_SUGGESTED_MARKER_LENGTH or not cell.isprintable():
        return "is not a number. Correct it, or leave the cell empty."
    return (
        "is not a number. Correct it, or if it marks a missing value, specify "
        f"--na {shlex.quote(cell)} (na, in a config)."
    )


def _get_other_mark(decimal_mark: str) -> str:
    """Return a comma for a point, and a point for a comma."""
    return "," if decimal_mark == "." else "."


def _contradicts_mark(cells: pa.Array, decimal_mark: str) -> bool:
    """Return whether any cell is a number with the other decimal mark but not with `decimal_mark`."""
    cells = _normalize_cells(cells)
    is_valid_with_other = match_pattern(cells, NUMBER_PATTERNS[_get_other_mark(decimal_mark)])
    return bool((is_valid_with_other & ~match_pattern(cells, NUMBER_PATTERNS[decimal_mark])).any())


def _convert_to_floats(cells: pa.Array, is_missing: BoolArray, decimal_mark: str) -> FloatArray:
    """Convert validated cells to floats, with NaN where `is_missing`."""
    for separator in THOUSANDS_SEPARATORS[decimal_mark]:
        cells = pc.replace_substring(cells, separator, "")
    if decimal_mark != ".":
        cells = pc.replace_substring(cells, ",", ".")
    return np.array(pc.if_else(is_missing, "nan", cells).cast(pa.float64()))


def parse_numeric_cells(
    raw_cells: pa.Array,
    *,
    excluded_cells: pa.Array,
    number_format: NumberFormat,
    missing_markers: Sequence[str],
    follows_empty_row: BoolArray,
    format_location: LocationFormatter,
) -> FloatArray:
    """Parse a column of text as numbers.

    An unknown decimal mark is inferred by majority from the cells that are valid with only one mark. If
    there are none, as with 1.234 and 5.678 alone, the default mark applies. A cell is then rejected as
    ambiguous if it contains the other mark, or either mark if `excluded_cells` contradict the default.

    Args:
        raw_cells: The cells as they appear in the file, of length n.
        excluded_cells: The cells of the same column in the rows that --where removed.
        number_format: The decimal mark, if known, and its default.
        missing_markers: The texts that --na declares to be missing values.
        follows_empty_row: A mask of shape (n,) of the rows directly below an empty row, for error messages.
        format_location: Maps an index of `raw_cells` to its location in the file.

    Returns:
        The values, of shape (n,), with NaN where missing.
    """

    def raise_for_first(is_invalid: BoolArray, cause: str) -> NoReturn:
        """Raise an error that quotes and locates the first invalid cell."""
        row_index = int(is_invalid.argmax())
        cell = escape_text(raw_cells[row_index].as_py())
        raise RiskmcError(f'"{cell}" {cause}', (format_location(row_index),))

    cells = _normalize_cells(raw_cells)
    is_missing = find_missing_values(cells, missing_markers)
    is_valid_with = {
        mark: match_pattern(cells, pattern) & ~is_missing for mark, pattern in NUMBER_PATTERNS.items()
    }
    is_non_numeric = ~(is_missing | is_valid_with["."] | is_valid_with[","])
    if is_non_numeric.any():
        raise_for_first(is_non_numeric, _describe_non_numeric_cell(cells, is_non_numeric, follows_empty_row))

    decimal_mark = number_format.decimal_mark
    if decimal_mark is None:
        point_count = (is_valid_with["."] & ~is_valid_with[","]).sum()
        comma_count = (is_valid_with[","] & ~is_valid_with["."]).sum()
        if point_count == comma_count:
            decimal_mark = number_format.default_decimal_mark
        else:
            decimal_mark = "." if point_count > comma_count else ","
        if not point_count and not comma_count:
            is_contradicted = _contradicts_mark(excluded_cells, decimal_mark)
            ambiguous_marks = ".," if is_contradicted else _get_other_mark(decimal_mark)
            is_ambiguous = match_pattern(cells, f"[{ambiguous_marks}]") & ~is_missing
            if is_ambiguous.any():
                raise_for_first(
                    is_ambiguous,
                    "may have a decimal mark or a thousands separator. Remove any thousands separators, or "
                    'specify the decimal mark: --decimal "." or --decimal "," (decimal, in a config).',
                )

    has_wrong_mark = ~(is_missing | is_valid_with[decimal_mark])
    if has_wrong_mark.any():
        raise_for_first(
            has_wrong_mark,
            f'is not a number with the decimal mark "{decimal_mark}". Use one mark throughout the column.',
        )
    values = _convert_to_floats(cells, is_missing, decimal_mark)
    if np.isinf(values).any():
        raise_for_first(np.isinf(values), "is too large for a 64-bit float.")
    return replace_missing_codes(values, missing_markers)
