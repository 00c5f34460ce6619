"""The exceptions that users see, helpers that build their messages, and the package's logger."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

lazy import numpy as np
lazy from numpy.typing import NDArray

type LocationFormatter = Callable[[int], str]
"""A function that describes an index of the user's data, as in "x[3]" or "data.csv, row 5"."""

logger = logging.getLogger("riskmc")
"""The logger for one-line messages. The command line prints level INFO and above on stderr."""


class RiskmcError(ValueError):
    """An error caused by invalid input or by a failing estimator.

    Attributes:
        message: The constraint that was violated, the value received and the fix.
        locations: The location of the error, outermost first, such as a file, a table and a key.
    """

    def __init__(self, message: str, locations: tuple[str, ...] = ()) -> None:
        super().__init__(message, locations)
        self.message = message
        self.locations = locations

    def __str__(self) -> str:
        if not self.locations:
            return self.message
        return f"{', '.join(self.locations)}: {self.message}"


class FunctionFailureError(RiskmcError):
    """An estimator or a user's function failed on a replicate, so repeating the run would fail again."""


class InsufficientDataError(RiskmcError):
    """The data are valid, but too few. If a data file is fitted by group, only that group is skipped."""


@contextmanager
def add_error_context(location: object) -> Iterator[None]:
    """Prepend `location`, such as a file or a key, to the locations of a RiskmcError raised in the block."""
    try:
        yield
    except RiskmcError as error:
        raise type(error)(error.message, (str(location), *error.locations)) from error.__cause__


def format_number(value: float) -> str:
    """Return the shortest text that round-trips to `value`, without a trailing ".0" or a negative zero."""
    return repr(value + 0.0).removesuffix(".0")


def format_count(count: int, noun: str) -> str:
    """Return the count with its noun, as in "1 row" or "2,000 rows"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def truncate_text(value: object, width: int = 60) -> str:
    """Return `str(value)`, shortened with an ellipsis to at most `width` characters."""
    text = str(value)
    return text if len(text) <= width else text[: width - 3] + "..."


def format_alternatives(names: Iterable[str]) -> str:
    """Return a sentence that lists `names`, to append to an error message, or "" if there are none."""
    name_list = ", ".join(names)
    return f" Use one of: {name_list}." if name_list else ""


def make_unknown_name_error(kind: str, name: object, known_names: Iterable[str]) -> RiskmcError:
    """Return an error for an unknown name, which suggests the closest known name.

    Args:
        kind: The category of the name, such as "key" or "column".
        name: The name received.
        known_names: The valid names. All are listed if none is close to `name`.
    """
    choices = list(known_names)
    received = truncate_text(name)
    closest = get_close_matches(received.lower(), choices, n=1)
    advice = f'Did you mean "{closest[0]}"?' if closest else f"Choose from: {', '.join(choices)}."
    return RiskmcError(f'unknown {kind} "{received}". {advice}')


def raise_if_any_invalid(
    is_invalid: NDArray[np.bool_],
    values: NDArray[np.number],
    reason: str,
    format_location: LocationFormatter,
) -> None:
    """Raise a RiskmcError for the first invalid element of an array, if there is one.

    Args:
        is_invalid: A mask with the shape of `values`.
        values: The array that was checked.
        reason: The text that follows the value in the message, such as "is not a count".
        format_location: A function of the element's flat index.
    """
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise RiskmcError(f"{format_number(float(values.flat[index]))} {reason}.", (format_location(index),))
