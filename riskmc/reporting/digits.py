"""Formatting of numbers to the precision that their standard errors support.

The exponent of a digit is its power of ten: in 12.3, the leading digit has exponent 1 and the last has -1.
"""

import math

MAX_SIGNIFICANT_DIGITS = 6
"""The limit on the significant digits of a value that has no standard error."""
MAX_SUPPORTED_DIGITS = 10
"""The limit on those of a value whose standard error supports more."""
MIN_FIXED_POINT_EXPONENT = -4
"""The smallest leading exponent that the format `g` writes in fixed-point notation."""
MAX_FIXED_POINT_MAGNITUDE = 1e15
"""The magnitude from which `format_with_decimals` uses scientific notation."""
LOG10_TOLERANCE = 1e-12
"""Added to log10, so that a power of ten with a downward rounding error still has its own exponent."""


def _get_leading_exponent(number: float) -> int:
    """Return the exponent of the leading digit of a nonzero `number`."""
    return math.floor(math.log10(abs(number)) + LOG10_TOLERANCE)


def _get_rounded_leading_exponent(number: float, last_exponent: int) -> int:
    """Return the exponent of the leading digit after rounding `number` at `last_exponent`."""
    rounded = round(number, -last_exponent)
    return _get_leading_exponent(rounded) if rounded else last_exponent


def _uses_fixed_point(leading_exponent: int) -> bool:
    """Return whether the format `g` writes a number with `leading_exponent` in fixed-point notation."""
    return MIN_FIXED_POINT_EXPONENT <= leading_exponent < MAX_SIGNIFICANT_DIGITS


def _has_error(value: float, error: float) -> bool:
    """Return whether `value` is finite and has a positive, finite standard error."""
    return math.isfinite(value) and 0 < error < math.inf


def _format_rounded(number: float, last_exponent: int, is_fixed_point: bool) -> str:
    """Format `number` so that its last digit has `last_exponent`."""
    rounded = round(number, -last_exponent) + 0.0  # Adding 0.0 converts -0.0 to 0.0.
    if is_fixed_point:
        return f"{rounded:.{max(0, -last_exponent)}f}"
    if not rounded:
        return "0"
    decimals = _get_rounded_leading_exponent(number, last_exponent) - last_exponent
    return f"{rounded:.{decimals}e}"


def format_with_error(value: float, error: float) -> tuple[str, str]:
    """Format `value` and its standard `error` in one notation, rounded at the error's leading digit.

    The error's text is empty unless `value` is finite and `error` is positive and finite.
    """
    if not _has_error(value, error):
        return f"{value + 0.0:.{MAX_SIGNIFICANT_DIGITS}g}", ""
    error_exponent = _get_leading_exponent(error)
    min_last_exponent = _get_leading_exponent(value or error) - MAX_SUPPORTED_DIGITS + 1
    last_exponent = max(error_exponent, min_last_exponent)
    is_value_fixed_point = _uses_fixed_point(_get_rounded_leading_exponent(value, last_exponent))
    # In fixed-point notation, an error far below the value's last digit would be a long run of zeros.
    is_error_fixed_point = is_value_fixed_point and (
        error_exponent == last_exponent or _uses_fixed_point(error_exponent)
    )
    return (
        _format_rounded(value, last_exponent, is_value_fixed_point),
        _format_rounded(error, error_exponent, is_error_fixed_point),
    )


def format_with_decimals(value: float, error: float, decimals: int) -> tuple[str, str]:
    """Format `value` and its standard error with a fixed number of decimals.

    Args:
        value: The estimate, which may be infinite or NaN.
        error: The standard error of `value`; 0 or NaN if it has none.
        decimals: The number of digits after the decimal point.

    Returns:
        The texts of `value` and `error`. The second is empty in the same cases as in `format_with_error`.
    """

    def format_number(number: float) -> str:
        notation = "f" if abs(number) < MAX_FIXED_POINT_MAGNITUDE else "e"
        return f"{number:z.{decimals}{notation}}"

    error_text = format_number(error) if _has_error(value, error) else ""
    return format_number(value), error_text
