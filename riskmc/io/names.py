"""Normalisation, lookup and display of the column names and labels in users' files."""

import itertools
import unicodedata
from collections.abc import Sequence

from riskmc.errors import RiskmcError, make_unknown_name_error, truncate_text

BYTE_ORDER_MARK = "\ufeff"
MAX_SUGGESTED_NAME_COUNT = 50
MAX_NAME_LIST_LENGTH = 200
"""The number of characters to which a message truncates a list of column names."""


def normalize_name(name: str) -> str:
    """Return a column name without differences of letter case, whitespace or Unicode composition.

    A leading "#", which some programs write before the header, is also removed.
    """
    composed = unicodedata.normalize("NFKC", name).replace(BYTE_ORDER_MARK, "")
    return " ".join(composed.casefold().split()).lstrip("# ")


def normalize_spelling(label: str) -> str:
    """Return a comparison key that ignores case, character width, extra spaces and a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")


def escape_text(text: str) -> str:
    """Escape the control characters of a name or a cell, and truncate it for use in a message."""
    return truncate_text(repr(text)[1:-1])


def _find_only_column(names: Sequence[str]) -> int:
    """Return the index of the only named column, or 0 if no column has a name."""
    named_indices = [index for index, name in enumerate(names) if name]
    if len(named_indices) > 1:
        name_list = truncate_text(", ".join(names), MAX_NAME_LIST_LENGTH)
        raise RiskmcError(
            f"no column was specified, but the file has {len(names)} columns. Specify one of: {name_list}."
        )
    return named_indices[0] if named_indices else 0


def find_column(names: Sequence[str], column: str | None) -> int:
    """Return the index in `names` of a column.

    `column` is matched as an exact name, then as a normalised name, then as a column number from 1.
    None selects the only named column.
    """
    if column is None:
        return _find_only_column(names)
    indices = [index for index, name in enumerate(names) if name == column]
    if not indices:
        normalized = normalize_name(column)
        indices = [index for index, name in enumerate(names) if name and normalize_name(name) == normalized]
    if not indices:
        if column.isdecimal() and 1 <= int(column) <= len(names):
            return int(column) - 1
        suggestions = [escape_text(name) for name in names[:MAX_SUGGESTED_NAME_COUNT] if name]
        raise make_unknown_name_error("column", column, suggestions)
    if len(indices) > 1:
        column_numbers = " or ".join(str(index + 1) for index in indices)
        raise RiskmcError(
            f'{len(indices)} columns are named "{column}". Rename all but one, or specify the column by '
            f"number: {column_numbers}."
        )
    return indices[0]


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Append _2, _3 and so on to each repeat of a name, skipping any name that another column has."""
    reserved_names = set(names)
    distinct_names: dict[str, None] = {}
    for name in names:
        if name in distinct_names:
            alternatives = (f"{name}_{number}" for number in itertools.count(2))
            name = next(alternative for alternative in alternatives if alternative not in reserved_names)
            reserved_names.add(name)
        distinct_names[name] = None
    return list(distinct_names)
