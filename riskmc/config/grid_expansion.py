"""Count and expand grids.

A grid is what a config may have instead of a number: a number, an expression in the dimension k, a range
`{ from, to, steps, scale }` of `steps` points, or a list of those. Several grids expand to their Cartesian
product. A `RawTable` is a TOML table that is not yet validated.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from riskmc.config.expressions import find_identifiers
from riskmc.config.validation import (
    RawTable,
    RawValue,
    add_key_context,
    check_integer,
    check_range,
    get_items,
    is_list,
    parse_choice,
    parse_number,
    reject_unknown_keys,
    require_keys,
)
from riskmc.errors import RiskmcError, add_error_context, format_number
from riskmc.estimators.base import Parameter
from riskmc.parameters import ParameterLabels

MAX_ROW_COUNT = 10**6
"""The limit on the rows of a result table, and so on the points of any one grid."""
ROUNDING_TOLERANCE = 1e-14
"""The relative distance from 0 or from an integer that is attributed to floating-point error."""
RANGE_SIGNIFICANT_DIGITS = 12
"""The precision of a range's interior points, so that a point is 0.3 and not 0.30000000000000004."""


class GridPoint[Value](NamedTuple):
    """A value of a grid, with its label."""

    value: Value
    label: str
    """The formatted value or, if it depends on a variable, its expression: "k-2" is one label at every k."""


def count_points(grid: RawValue) -> int:
    """Return the number of points in a grid, without expanding it."""
    if is_list(grid):
        if len(grid) == 0:
            raise RiskmcError("the list is empty. Give at least one value.")
        if len(grid) > MAX_ROW_COUNT:  # A lower bound suffices, as the config will be rejected.
            return len(grid)
        return sum(count_points(item) if isinstance(item, Mapping) else 1 for item in grid)
    if not isinstance(grid, Mapping):
        return 1
    if "step" in grid:
        raise RiskmcError(
            'a range has no key "step". Give "steps", the number of points including both ends.'
        )
    reject_unknown_keys(grid, ("from", "to", "steps", "scale"))
    require_keys(grid, "from", "to", "steps")
    with add_error_context("steps"):
        return check_integer(parse_number(grid["steps"]), 1, MAX_ROW_COUNT)


def count_combinations(grids: RawTable) -> int:
    """Return the size of the Cartesian product of the grids, without expanding them."""
    combination_count = 1
    for key, grid in grids.items():
        with add_key_context(key, grid):
            combination_count *= count_points(grid)
    return combination_count


def reduce_ranges_to_endpoints(value: RawValue) -> RawValue:
    """Return a copy of part of a config in which every range has `steps = 2`."""
    if isinstance(value, Mapping):
        is_range = "from" in value
        return {
            key: 2 if is_range and key == "steps" else reduce_ranges_to_endpoints(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [reduce_ranges_to_endpoints(item) for item in value]
    return value


def _expand_range(
    grid: RawTable, k: int | None, is_integer: bool, variables: Mapping[str, float] | None
) -> list[float]:
    """Return the values of a range, including both endpoints."""
    start = parse_number(grid["from"], k, variables)
    stop = parse_number(grid["to"], k, variables)
    step_count = count_points(grid)
    if step_count == 1 and start != stop:
        raise RiskmcError("a range includes both endpoints, so steps must be at least 2; got 1.")
    scale = parse_choice("scale", grid.get("scale", "linear"), ("linear", "log"))
    if scale == "linear":
        gap_count = max(step_count - 1, 1)
        indices = np.arange(step_count)
        values = start * (1 - indices / gap_count) + stop * indices / gap_count
        values[np.abs(values) < ROUNDING_TOLERANCE * max(abs(start), abs(stop))] = 0
    else:
        if start <= 0 or stop <= 0:
            raise RiskmcError(
                f'scale = "log" requires positive endpoints; got from = {format_number(start)} and '
                f'to = {format_number(stop)}. Change them, or use scale = "linear".'
            )
        values = np.geomspace(start, stop, step_count)
        if is_integer:
            return values.round().tolist()
    interior = [float(f"{value:.{RANGE_SIGNIFICANT_DIGITS}g}") for value in values[1:-1].tolist()]
    return [start, *interior, stop]


def _format_expression(expression: str) -> str:
    """Normalize the minus signs and whitespace of an expression. Only a conditional keeps its spaces."""
    separator = " " if " if " in expression else ""
    return separator.join(expression.replace("−", "-").split())


def expand_grid(
    grid: RawValue, k: int | None, *, is_integer: bool = False, variables: Mapping[str, float] | None = None
) -> list[GridPoint[float]]:
    """Return the points of a numeric grid, without duplicate labels.

    Args:
        grid: A number, an expression, a range, or a list of those.
        k: The value of `k` in expressions, or None if `k` is not available.
        is_integer: True to round the points of log ranges, and values within floating-point error of an
            integer. Other fractional values are left for the caller to reject.
        variables: The other values that expressions may refer to.
    """
    points_by_label = {}
    for item in get_items(grid):
        if isinstance(item, Mapping):
            values = _expand_range(item, k, is_integer, variables)
        else:
            values = [parse_number(item, k, variables)]
        is_symbolic = isinstance(item, str) and bool(find_identifiers(item) & {"k", *(variables or ())})
        for value in values:
            if is_integer and abs(value - round(value)) < ROUNDING_TOLERANCE * abs(value):
                value = float(round(value))  # For example, 0.07*100 is slightly more than 7.
            label = _format_expression(item) if is_symbolic else format_number(value)
            points_by_label[label] = GridPoint(parse_number(value), label)
    return list(points_by_label.values())


def get_parameter_grids(table: RawTable, parameters: Mapping[str, Parameter]) -> dict[str, RawValue]:
    """Return each parameter's grid from the TOML `table`, or else its default. Raise if it has neither."""
    require_keys(table, *(key for key, parameter in parameters.items() if parameter.default is None))
    return {key: table.get(key, parameter.default) for key, parameter in parameters.items()}


def expand_parameter_grids(
    grids: RawTable,
    parameters: Mapping[str, Parameter],
    k: int,
    *,
    integer_keys: Collection[str] = (),
    variables: Mapping[str, float] | None = None,
) -> dict[str, list[GridPoint[float]]]:
    """Return the points of each parameter's grid, after checking them against the parameter's bounds.

    Args:
        grids: The grid of each parameter.
        parameters: The declaration of each parameter, which has its bounds.
        k: The value of `k` in expressions.
        integer_keys: The parameters that are expanded with `is_integer=True`.
        variables: The other values that expressions may refer to.
    """
    axes = {}
    for key, parameter in parameters.items():
        with add_key_context(key, grids[key]):
            points = expand_grid(grids[key], k, is_integer=key in integer_keys, variables=variables)
            for extreme in (min(points), max(points)):
                check_range(extreme.value, parameter.low, parameter.high)
        axes[key] = points
    return axes


def iterate_combinations[Value](
    axes: Mapping[str, list[GridPoint[Value]]],
) -> Iterator[tuple[dict[str, Value], ParameterLabels]]:
    """Yield each element of the Cartesian product of the expanded grids `axes`: values and labels by key."""
    keyed_axes = [[(key, value, label) for value, label in points] for key, points in axes.items()]
    for combination in itertools.product(*keyed_axes):
        values = {key: value for key, value, _ in combination}
        labels = {key: label for key, _, label in combination}
        yield values, labels


def find_grid_identifiers(grid: RawValue) -> set[str]:
    """Return the identifiers in the expressions of a grid, or of a list or a mapping of grids."""
    if isinstance(grid, str):
        return find_identifiers(grid)
    if isinstance(grid, Mapping) and "fixed" not in grid:  # `{ fixed = ... }` is a literal, not a grid.
        return find_grid_identifiers(list(grid.values()))
    if isinstance(grid, list | tuple):
        return set().union(*map(find_grid_identifiers, grid))
    return set()
