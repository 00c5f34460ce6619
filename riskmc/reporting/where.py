"""Applies the conditions of `--where` to a result table."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from riskmc.arrays import BoolArray
from riskmc.errors import RiskmcError, add_error_context, logger, make_unknown_name_error, truncate_text
from riskmc.io.conditions import (
    Condition,
    evaluate_bound,
    evaluate_equality,
    match_values,
    normalize_label,
    parse_condition,
    parse_number,
)
from riskmc.io.names import find_column
from riskmc.reporting import labels
from riskmc.reporting.name_formatter import MAX_SUGGESTED_ESTIMATORS, get_publication_names
from riskmc.reporting.rows import ResultRows

WhereArgument = str | Iterable[str] | Mapping[str, object] | None
"""Conditions such as "k=3,10" and "theta_norm<=5", or columns with the value or values to keep."""

MAX_LISTED_VALUES = 50


class Filter(NamedTuple):
    """A condition, with the prefix that identifies it in an error message."""

    condition: Condition
    error_location: str


def _parse_filter(text: object) -> Filter:
    """Build a filter from the text of a condition."""
    error_location = f'--where "{truncate_text(text)}"'
    with add_error_context(error_location):
        return Filter(parse_condition(str(text)), error_location)


def _build_filter(column: str, values: Any) -> Filter:
    """Build a filter that keeps one value, or any of several."""
    # Iterating a pandas or polars Series would widen a float32, so that 0.1 is no longer 0.1.
    if hasattr(values, "__array__"):
        values = np.ravel(values)
    items = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    choices = [
        labels.format_value(float(str(item)) if isinstance(item, np.floating) else item) for item in items
    ]
    return Filter(Condition(column, "=", ",".join(choices), choices), f'where "{truncate_text(column)}"')


def parse_filters(where: WhereArgument) -> list[Filter]:
    """Convert any form of the `where` argument to a list of filters."""
    if isinstance(where, Mapping):
        return [_build_filter(column, values) for column, values in where.items()]
    if where is None:
        return []
    texts = where if isinstance(where, Iterable) and not isinstance(where, str) else [where]
    return list(map(_parse_filter, texts))


def _resolve_publication_names(rows: ResultRows, condition: Condition) -> Condition:
    """Replace each name that figures show, such as James-Stein+, with its value in the `estimator` column."""
    label_by_name = {normalize_label(name): label for label, name in get_publication_names(rows).items()}
    estimators = rows.get_distinct_values("estimator")
    choices = [
        choice
        if match_values(estimators, choice).any()
        else label_by_name.get(normalize_label(choice), choice)
        for choice in condition.choices
    ]
    return condition._replace(choices=choices)


def _evaluate_condition(rows: ResultRows, name: str, condition: Condition) -> BoolArray:
    """Return which rows satisfy a condition on the column `name`."""
    if condition.is_bound:
        return evaluate_bound(condition, rows.get_numbers(name))
    if name == "estimator":
        condition = _resolve_publication_names(rows, condition)
    distinct_values = rows.get_distinct_values(name)
    is_numeric = rows.is_numeric(name)
    values = [
        value if is_numeric and value is not None else labels.format_value(value) for value in distinct_values
    ]
    result = evaluate_equality(condition, values, prefers_exact_case=True)
    for choice in result.unmatched_choices:
        if name == "estimator":
            raise make_unknown_name_error(name, choice, distinct_values[:MAX_SUGGESTED_ESTIMATORS])
        if is_numeric:
            parse_number(choice)  # Raises unless `choice` is a number.
        if result.is_satisfied.any():  # An unmatched choice is only a warning, as other rows match.
            logger.warning(f'No row has {name} = "{choice}".')
    is_satisfied = dict(zip(distinct_values, result.is_satisfied, strict=True))
    return np.array([is_satisfied[value] for value in rows[name]])


def _resolve_column_name(column_names: list[str], requested_name: str) -> str:
    """Return the column that a condition names. A parameter of θ may omit its prefix, as in --x."""
    theta_column = f"theta_{requested_name}"
    if requested_name not in column_names and theta_column in column_names:
        return theta_column
    return column_names[find_column(column_names, requested_name)]


def _make_no_rows_error(rows: ResultRows, is_selected: BoolArray, name: str) -> RiskmcError:
    """Return the error for a condition on the column `name` that none of the selected rows meets."""
    values = rows.select_rows(is_selected).get_distinct_values(name)[:MAX_LISTED_VALUES]
    texts = ["empty" if value is None else str(value) for value in values]
    listing = truncate_text(", ".join(f'"{text}"' if "," in text else text for text in texts), 200)
    advice = "To match a label without its parameters, use theta_shape. " if name == "theta" else ""
    subject = "The values" if is_selected.all() else "After the earlier conditions, the values"
    return RiskmcError(f"no rows are left. {advice}{subject} of {name} are: {listing}")


def _warn_about_estimators_without_column(rows: ResultRows, is_selected: BoolArray, name: str) -> None:
    """Warn about the estimators that a bound removes because the column `name` is empty in their rows."""
    has_value = ~np.isnan(rows.get_numbers(name))
    if has_value[is_selected].all() or "estimator" not in rows:
        return
    estimators = np.array(rows["estimator"], object)
    if omitted := set(estimators[is_selected]) - set(estimators[is_selected & has_value]):
        logger.warning(
            f"Left out the estimators that have no {name}: {truncate_text(', '.join(sorted(omitted)))}."
        )


def filter_rows(rows: ResultRows, filters: Iterable[Filter]) -> ResultRows:
    """Return the rows that pass every filter. It is an error if there are none."""
    is_selected = np.ones(rows.row_count, bool)
    column_names = rows.table.column_names
    for condition, error_location in filters:
        with add_error_context(error_location):
            name = _resolve_column_name(column_names, condition.column)
            is_satisfied = _evaluate_condition(rows, name, condition)
            if not (is_selected & is_satisfied).any():
                raise _make_no_rows_error(rows, is_selected, name)
            if condition.is_bound:
                _warn_about_estimators_without_column(rows, is_selected, name)
            is_selected &= is_satisfied
    return rows if is_selected.all() else rows.select_rows(is_selected)
