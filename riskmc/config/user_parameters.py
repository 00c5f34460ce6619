"""Expand the grids of the parameters of a user's function.

A grid is the values to simulate: a number, an expression in k, a range, or a list of those. For a user's
function it may also hold text, booleans and arbitrary values. `{ fixed = value }` passes a value without
interpreting it as a grid or an expression, and `{ sweep = [...] }` marks a list as a grid.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral

import numpy as np

from riskmc.arrays import REAL_KINDS
from riskmc.config.expressions import CONSTANTS
from riskmc.config.formatting import format_value
from riskmc.config.grid_expansion import GridPoint, count_combinations, expand_grid, find_grid_identifiers
from riskmc.config.validation import (
    MAX_EXACT_INTEGER,
    RawTable,
    RawValue,
    add_key_context,
    check_integer,
    get_items,
    is_list,
    is_number,
    parse_text,
)
from riskmc.errors import RiskmcError, truncate_text
from riskmc.user_functions.argument_binding import QUALIFIERS, Scope
from riskmc.user_functions.function import UserFunction


def _is_wrapped(item: RawValue, marker: str) -> bool:
    """Return whether `item` is a TOML table whose only key is `marker`."""
    return isinstance(item, Mapping) and list(item) == [marker]


def _get_grid_items(grid: RawValue) -> Sequence[RawValue]:
    """Return the items of a grid, without its `sweep` wrapper."""
    return get_items(grid["sweep"] if _is_wrapped(grid, "sweep") else grid)


def count_user_combinations(grids: RawTable) -> int:
    """Return the size of the Cartesian product of the grids, with 0 as a placeholder for a fixed value."""
    numeric_grids = {
        key: [0 if _is_wrapped(item, "fixed") else item for item in _get_grid_items(grid)]
        for key, grid in grids.items()
    }
    return count_combinations(numeric_grids)


def select_numbers(values: RawTable) -> dict[str, float]:
    """Return the entries of `values` that are numbers, which an expression can compute with."""
    return {name: value for name, value in values.items() if is_number(value)}


def _make_immutable(value: RawValue) -> RawValue:
    """Convert a list to a read-only array or a tuple, so that one call cannot modify the next one's input."""
    if not is_list(value):
        return value
    with suppress(ValueError):
        array = np.array(value)
        if array.dtype.kind in REAL_KINDS:
            array.flags.writeable = False
            return array
    return tuple(value)


def _reject_ambiguous_list(function: UserFunction, name: str, grid: RawValue, k: int) -> None:
    """Raise if a list of k numbers could be either one vector or a grid."""
    numeric_types = function.get_annotated_types(name) - {"str"}  # A subset of {"int", "float"}.
    expects_scalar = is_number(function.defaults.get(name)) or numeric_types
    if is_list(grid) and len(grid) == k > 1 and all(map(is_number, grid)) and not expects_scalar:
        raise RiskmcError(
            f"a list of {k} numbers is ambiguous when k = {k}: it may be one vector, or a grid. "
            "Write { fixed = [...] } for a vector, or { sweep = [...] } for a grid."
        )


def _find_text_items(function: UserFunction, name: str, grid: RawValue, variables: RawTable) -> set[str]:
    """Return the strings of a grid that are text rather than expressions.

    All are text if the parameter's annotation, or else its default, is a str. Otherwise the bare identifiers
    are all text if any is not a variable or a constant. If all are, each is ambiguous and raises, unless the
    annotation is numeric, another expression in the grid uses it, or it has the prefix "theta_".
    """
    strings = {item for item in _get_grid_items(grid) if isinstance(item, str)}
    annotated_types = function.get_annotated_types(name)
    if annotated_types == {"str"} or (not annotated_types and isinstance(function.defaults.get(name), str)):
        return strings
    identifiers = set(filter(str.isidentifier, strings))
    if identifiers - {"k", *CONSTANTS, *variables}:
        return identifiers
    if not annotated_types or "str" in annotated_types:
        qualifier = QUALIFIERS[Scope.THETA_PARAMETERS]
        used_in_expressions = find_grid_identifiers(list(strings - identifiers))
        for identifier in sorted(identifiers - used_in_expressions):
            if not identifier.startswith(qualifier):
                is_numeric = is_number(variables.get(identifier, 0))
                reference = f"1*{identifier}" if is_numeric else qualifier + identifier
                raise RiskmcError(
                    f'"{identifier}" is ambiguous: it may be text, or the value of {identifier}. Write '
                    f'{name} = {{ fixed = "{identifier}" }} for the text, or {name} = "{reference}" for the '
                    f"value. Or annotate the parameter of {function.name}, as in {name}: str or "
                    f"{name}: float."
                )
    return set()


def _expand_item(
    item: RawValue, text_items: set[str], k: int, variables: RawTable
) -> Sequence[GridPoint[RawValue]]:
    """Return the points of one item of a grid."""
    if _is_wrapped(item, "fixed"):
        value = _make_immutable(item["fixed"])
        return [GridPoint(value, format_value(value))]
    if isinstance(item, bool | np.bool_):
        return [GridPoint(bool(item), format_value(item))]
    if is_list(item):
        raise RiskmcError(
            "a grid must be a flat list; got a nested list. To pass an array, use { fixed = [...] }."
        )
    if isinstance(item, str) and item in text_items:
        return [GridPoint(parse_text("text", item), item)]
    if isinstance(item, str) and item in variables:
        return [GridPoint(variables[item], item)]
    try:
        return expand_grid(item, k, variables=select_numbers(variables))
    except RiskmcError as error:
        message = error.message
        if isinstance(item, str):
            message += f' If it is text, write {{ fixed = "{truncate_text(item)}" }}.'
        raise RiskmcError(message, error.locations) from None


def _receives_integers(function: UserFunction, name: str, grid: RawValue) -> bool:
    """Return whether the integral values of a grid are passed as ints rather than as floats."""
    items = _get_grid_items(grid)
    if all(isinstance(item, Integral) for item in items) or "int" in function.get_annotated_types(name):
        return True
    # An int default extends to expressions, so that count = "k // 2" can be used as an index.
    has_integer_default = type(function.defaults.get(name)) is int
    return has_integer_default and all(isinstance(item, str | Integral) for item in items)


def expand_user_grid(
    function: UserFunction, name: str, grid: RawValue, k: int, variables: RawTable
) -> list[GridPoint[RawValue]]:
    """Expand the grid of a parameter to the values that `function` receives.

    Args:
        function: The user's function, whose annotations and defaults determine the types of the values.
        name: The parameter of `function` that receives the values.
        grid: The value of that key in the function's config table.
        k: The value of `k` in expressions.
        variables: The other values that expressions may refer to.
    """
    with add_key_context(name, grid):
        _reject_ambiguous_list(function, name, grid, k)
        text_items = _find_text_items(function, name, grid, variables)
        points_by_label: dict[str, GridPoint[RawValue]] = {}
        for item in _get_grid_items(grid):
            for point in _expand_item(item, text_items, k, variables):
                existing = points_by_label.setdefault(point.label, point)
                if existing is not point and not np.array_equal(existing.value, point.value):
                    raise RiskmcError(
                        f"two different values have the label {point.label}. Put each in a separate table, "
                        "with a distinct label."
                    )
        if _receives_integers(function, name, grid):
            for label, (value, _) in points_by_label.items():
                if type(value) is float and value.is_integer():
                    integer_value = check_integer(value, -MAX_EXACT_INTEGER, MAX_EXACT_INTEGER)
                    points_by_label[label] = GridPoint(integer_value, label)
    return list(points_by_label.values())
