"""Infers from the digits of a numeric column the range of numbers that each cell was rounded from."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskmc.arrays import FloatArray
from riskmc.io.reading.data_table import DataTable

NONSIGNIFICANT_PATTERN = r"^[^1-9１-９eE]+|[eE].*|\P{Nd}"
"""The leading zeros, exponent and punctuation of a number."""


def _count_significant_digits(cells: pa.Array) -> FloatArray:
    """Return the number of significant digits in each cell, including trailing zeros."""
    return np.array(pc.utf8_length(pc.replace_substring_regex(cells, NONSIGNIFICANT_PATTERN, "")), float)


def compute_rounding_bounds(data_table: DataTable, column: str) -> FloatArray:
    """Return the least and greatest numbers that round to each cell, of shape (2, rows).

    Workbooks and many programs drop trailing zeros, so 2 may stand for 2.00. A cell is therefore assumed to
    have at least the column's median number of decimals, or of significant digits if that is coarser.
    The bounds of a missing value, or of 0, are NaN.
    """
    values = data_table.get_numbers(column)
    is_nonzero = abs(values) > 0
    half_units = np.full(values.size, np.nan)
    if is_nonzero.any():
        digit_counts = _count_significant_digits(data_table.get_text(data_table.find_column(column)))
        digit_counts = digit_counts[is_nonzero]
        integer_digit_counts = np.floor(np.log10(abs(values[is_nonzero]))) + 1  # It is −1 for 0.05.
        decimal_counts = digit_counts - integer_digit_counts
        min_decimal_counts = np.minimum(
            np.ceil(np.median(decimal_counts)), np.ceil(np.median(digit_counts)) - integer_digit_counts
        )
        half_units[is_nonzero] = 10 ** -np.maximum(decimal_counts, min_decimal_counts) / 2
    return np.array([values - half_units, values + half_units])
