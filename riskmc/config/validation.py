"""Validate single config values, and the keys of a TOML table.

Call the functions that have no parameter `key` within `add_key_context`, which names the key in their errors.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from riskmc.config.expressions import MAX_MAGNITUDE, evaluate_expression
from riskmc.config.formatting import format_received
from riskmc.errors import RiskmcError, add_error_context, format_number, make_unknown_name_error

type RawValue = Any
"""A value as the user supplied it, in TOML or in Python. It may be of any type."""
type RawTable = Mapping[str, RawValue]
"""A config, or one of its tables, before validation."""

MAX_EXACT_INTEGER = 2**53
"""The limit up to which a float represents every integer."""
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@dataclass(slots=True)
class _KeyLocation:
    """The error location `key = value`, which is formatted only if an error occurs."""

    key: str
    value: object

    def __str__(self) -> str:
        return f"{self.key} = {format_received(self.value)}"


def add_key_context(key: str, value: object) -> AbstractContextManager[None]:
    """Add `key = value` to the location of a RiskmcError raised in the block."""
    return add_error_context(_KeyLocation(key, value))


def is_number(value: object) -> bool:
    """Return whether `value` is a real number other than a boolean."""
    return isinstance(value, Real) and not isinstance(value, bool)


def is_list(value: object) -> bool:
    """Return whether `value` is a list, a tuple, a range or an array of at least one dimension."""
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def get_items(value: RawValue) -> Sequence[RawValue]:
    """Return the items of a list. Any other value is treated as a list of one item."""
    items: Sequence[RawValue] = value if is_list(value) else [value]
    return items


def reject_unknown_keys(table: RawTable, known_keys: Iterable[str]) -> None:
    """Raise if `table` has a key that is not in `known_keys`."""
    valid_keys = list(known_keys)
    for key in table:
        if key not in valid_keys:
            raise make_unknown_name_error("key", key, valid_keys)


def require_keys(table: RawTable, *keys: str) -> None:
    """Raise unless `table` has all of `keys`."""
    for key in keys:
        if key not in table:
            raise RiskmcError(f'"{key}" is missing. It has no default, so add {key} = ...')


def parse_choice(key: str, value: object, choices: Iterable[str]) -> str:
    """Return `value`, which must be one of `choices`.

    Args:
        key: The config key or option that supplied `value`, for the error message.
        value: The unvalidated value, of any type.
        choices: The valid strings. They are iterated more than once.
    """
    if not isinstance(value, str) or value not in choices:
        raise make_unknown_name_error(key, value, choices)
    return value


def parse_text(key: str, value: object) -> str:
    """Return the value of `key`, which must be a string that is not blank and has no control characters."""
    with add_key_context(key, value):
        if not isinstance(value, str) or not value.strip() or CONTROL_CHARACTER.search(value):
            raise RiskmcError("expected one line of text, in quotes.")
    return value


def parse_boolean(key: str, value: object) -> bool:
    """Return the value of `key`, which must be a boolean."""
    with add_key_context(key, value):
        if not isinstance(value, bool):
            raise RiskmcError("expected true or false, without quotes.")
    return value


def parse_number(
    value: RawValue, k: int | None = None, variables: Mapping[str, float] | None = None
) -> float:
    """Convert a number or an expression to a finite float.

    Args:
        value: A number, or a string that holds an expression.
        k: The dimension of θ, or None if an expression may not refer to `k`.
        variables: The other values that an expression may refer to.
    """
    if type(value) is float and abs(value) < MAX_MAGNITUDE:  # The usual case in a long list or range.
        return value
    if isinstance(value, str):
        return evaluate_expression(value, k, variables)
    if isinstance(value, bool) or not isinstance(value, float | int | Real):
        raise RiskmcError(f"expected a number, or an expression in quotes; got {format_received(value)}.")
    if isinstance(value, np.floating):
        value = float(str(value))  # Converting through text makes a float32 0.1 equal to 0.1.
    if not -MAX_MAGNITUDE < value < MAX_MAGNITUDE:  # type: ignore[operator]
        raise RiskmcError(f"expected a finite number; got {format_received(value)}.")
    return float(value)


def check_range(value: float, min_value: float = -math.inf, max_value: float = math.inf) -> float:
    """Return `value`, or raise if it is out of range.

    Args:
        value: The number received.
        min_value: The inclusive lower bound.
        max_value: The inclusive upper bound.
    """
    if value < min_value:
        raise RiskmcError(f"must be at least {min_value:g}; got {format_number(value)}.")
    if value > max_value:
        raise RiskmcError(f"must be at most {max_value:g}; got {format_number(value)}.")
    return value


def check_integer(value: float, min_value: float, max_value: float) -> int:
    """Return `value` as an int, or raise if it is fractional or out of range.

    Args:
        value: The number received.
        min_value: The inclusive lower bound.
        max_value: The inclusive upper bound.
    """
    if value != round(value):
        raise RiskmcError(f"must be an integer; got {format_number(value)}.")
    return int(check_range(value, min_value, max_value))


def parse_level(value: RawValue) -> float:
    """Convert a number or an expression to a confidence level, in the open interval (0, 1)."""
    probability = parse_number(value)
    if not 0 < probability < 1:
        raise RiskmcError(
            f"a confidence level must be between 0 and 1, exclusive; got {format_number(probability)}. "
            "For 95%, use 0.95."
        )
    return probability
