"""Parses and evaluates the row conditions of `--where`, for both data files and result tables.

A bound is a condition with `<`, `<=`, `>` or `>=`. An equality has `=` or `!=`, and a list of choices: the
comma-separated values of its operand. A result table is the output of a simulation.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.errors import RiskmcError, truncate_text
from riskmc.parameters import split_outside_parentheses

CONDITION_SYNTAX = re.compile(r"\s*([^<>=]+?)\s*(<=|>=|!=|==|=|<|>)\s*(.*?)\s*", re.DOTALL)
INTEGER_LITERAL = re.compile(r"\s*[+-]?\d{1,19}\s*")
RELATIVE_TOLERANCE = 1e-9


class Condition(NamedTuple):
    """A comparison of one column with an operand."""

    column: str
    operator: str
    operand: str
    choices: Sequence[str]
    """The operand as a list of values, for `=` and `!=`."""

    @property
    def is_bound(self) -> bool:
        """True for `<`, `<=`, `>` and `>=`."""
        return self.operator[0] in "<>"

    @property
    def is_negated(self) -> bool:
        """True for `!=`."""
        return self.operator == "!="


class EqualityResult(NamedTuple):
    """The result of an equality on the distinct values of a column."""

    is_satisfied: BoolArray
    unmatched_choices: list[str]
    """The choices that equal no value."""


def parse_condition(text: str) -> Condition:
    """Parse text such as "k=3,10" or "year<=2020"."""
    match = CONDITION_SYNTAX.fullmatch(text)
    if not match:
        raise RiskmcError(
            "invalid syntax; write a condition as a column, an operator and a value, such as k=10, "
            '"name!=a,b" or "year<=2020".'
        )
    column, operator, operand = match.groups()
    return Condition(
        column, operator, operand, [choice.strip() for choice in split_outside_parentheses(operand, ",")]
    )


def parse_number(text: str) -> float:
    """Parse a number. An integer retains all its digits."""
    try:
        return int(text) if INTEGER_LITERAL.fullmatch(text) else float(text)
    except ValueError:
        raise RiskmcError(f'"{truncate_text(text)}" is not a number.') from None


def normalize_label(label: str) -> str:
    """Remove the differences that conditions ignore: letter case, outer spaces and Unicode composition."""
    return unicodedata.normalize("NFC", label.strip().casefold())


def _is_close(values: FloatArray, target: float) -> BoolArray:
    """Compare within RELATIVE_TOLERANCE, except that two integers, such as identifiers, must be equal."""
    is_fractional = (values != np.round(values)) | (target != np.round(target))
    is_within_tolerance = np.isclose(values, target, rtol=RELATIVE_TOLERANCE, atol=0)
    return np.asarray((values == target) | (is_fractional & is_within_tolerance))


def _parse_number_or_nan(value: str | float) -> float:
    """Return the number that a cell holds, or NaN."""
    try:
        return parse_number(value) if isinstance(value, str) else value
    except RiskmcError:
        return np.nan


def match_values(values: Sequence[str | float], choice: str, prefers_exact_case: bool = False) -> BoolArray:
    """Return a mask of the distinct values of a column that equal `choice`.

    Text matches in any letter case. If no text matches, values match as numbers, so 7 selects "7.0" and
    "007" only in a column with no "7".

    Args:
        values: The distinct values, as text or as numbers.
        choice: One value from the condition.
        prefers_exact_case: If true, an exact match excludes those in another case. Result tables set it.
    """
    if prefers_exact_case and choice in values:
        return np.array([value == choice for value in values], bool)
    label = normalize_label(choice)
    is_match = np.array(
        [isinstance(value, str) and normalize_label(value) == label for value in values], bool
    )
    target = _parse_number_or_nan(choice)
    if is_match.any() or np.isnan(target):
        return is_match
    numbers = [_parse_number_or_nan(value) for value in values]
    is_match = _is_close(np.array(numbers, float), float(target))
    for index in np.flatnonzero(is_match):
        if isinstance(numbers[index], int):  # A float cannot distinguish integers above 2**53.
            is_match[index] = numbers[index] == target or not float(target).is_integer()
    return is_match


def evaluate_equality(
    condition: Condition, values: Sequence[str | float], prefers_exact_case: bool = False
) -> EqualityResult:
    """Evaluate `=` or `!=` on the distinct values of a column.

    Args:
        condition: The equality. Its operand is matched as one value first, and otherwise as a list.
        values: The distinct values, as text or as numbers.
        prefers_exact_case: If true, an exact match excludes those in another case. Result tables set it.
    """
    is_match = match_values(values, condition.operand, prefers_exact_case)  # A label may contain a comma.
    unmatched_choices = []
    if not is_match.any():
        for choice in condition.choices:
            is_choice = match_values(values, choice, prefers_exact_case)
            is_match |= is_choice
            if not is_choice.any():
                unmatched_choices.append(choice)
    return EqualityResult(is_match != condition.is_negated, unmatched_choices)  # `!=` inverts the mask.


def evaluate_bound(condition: Condition, values: FloatArray) -> BoolArray:
    """Evaluate `<`, `<=`, `>` or `>=`. NaN satisfies none of them."""
    bound = float(parse_number(condition.operand))
    is_at_bound = _is_close(values, bound)
    is_inside = values < bound if condition.operator.startswith("<") else values > bound
    return is_inside | is_at_bound if condition.operator.endswith("=") else is_inside & ~is_at_bound
