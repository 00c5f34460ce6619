"""Applies the conditions of `--where` to the table of a data file."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import compress

import numpy as np
import pyarrow as pa

from riskmc.arrays import BoolArray
from riskmc.errors import RiskmcError, add_error_context, logger, make_unknown_name_error, truncate_text
from riskmc.io.conditions import Condition, evaluate_bound, evaluate_equality, parse_condition, parse_number
from riskmc.io.names import escape_text, normalize_spelling
from riskmc.io.reading.data_table import DataTable

MAX_SUGGESTED_VALUE_COUNT = 60


def _filter_column(cells: pa.ChunkedArray, mask: BoolArray) -> pa.ChunkedArray:
    """Return the cells where `mask` is true."""
    try:
        return cells.filter(mask)
    except pa.ArrowNotImplementedError:
        # Arrow cannot filter a type that contains string_view or binary_view, so slice each run of True.
        runs = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
        chunks = [chunk for start, stop in runs for chunk in cells[start:stop].chunks]
        return pa.chunked_array([pa.concat_arrays(chunks)] if chunks else [], cells.type)


def _filter_table(table: pa.Table, mask: BoolArray) -> pa.Table:
    """Return the rows where `mask` is true."""
    return pa.Table.from_arrays([_filter_column(cells, mask) for cells in table.columns], schema=table.schema)


def _reject_split_spellings(labels: Sequence[str], is_selected: BoolArray) -> None:
    """Raise if a condition separates two spellings of one label, such as "North" and "North."."""
    selected_labels = {normalize_spelling(label): label for label in compress(labels, is_selected)}
    for label in compress(labels, ~is_selected):
        spelling = normalize_spelling(label)
        if spelling and spelling in selected_labels:
            raise RiskmcError(
                f'the column has both "{escape_text(selected_labels[spelling])}" and "{escape_text(label)}", '
                "and the condition matches only one. Use one spelling, or list both."
            )


def _evaluate_condition(data: DataTable, condition: Condition) -> BoolArray:
    """Return a mask of the rows that satisfy `condition`."""
    if condition.is_bound:  # An inequality: <, <=, > or >=.
        # Validate the operand first, so that comparing dates is an error in the condition, not in the file.
        parse_number(condition.operand)
        return evaluate_bound(condition, data.get_numbers(condition.column))
    encoded = data.get_labels(condition.column).dictionary_encode()
    distinct_values = encoded.dictionary.to_pylist()
    # The choices are the values that the condition lists, such as a and b in "region=a,b".
    result = evaluate_equality(condition, distinct_values)
    if result.unmatched_choices and not condition.is_negated:
        suggestions = distinct_values[:MAX_SUGGESTED_VALUE_COUNT]
        raise make_unknown_name_error("value", result.unmatched_choices[0], suggestions)
    for choice in result.unmatched_choices:
        logger.warning(f'No row has {condition.column} = "{choice}", so that value excludes no rows.')
    _reject_split_spellings(distinct_values, result.is_satisfied)
    return result.is_satisfied[np.asarray(encoded.indices)]


def _add_condition_context(condition_text: str) -> AbstractContextManager[None]:
    """Return a context that adds the condition to the location of any error."""
    return add_error_context(f'where "{truncate_text(condition_text)}"')


def filter_rows(data: DataTable, condition_texts: Sequence[str]) -> DataTable:
    """Return the rows of `data` that satisfy every condition. It is an error if there are none.

    Bounds (<, <=, > and >=) are applied last, so the rows that = and != exclude need not contain numbers.
    """
    conditions = {}
    for text in condition_texts:
        with _add_condition_context(text):
            conditions[text] = parse_condition(text)
    for text in sorted(conditions, key=lambda text: conditions[text].is_bound):
        with _add_condition_context(text):
            is_satisfied = _evaluate_condition(data, conditions[text])
            if not is_satisfied.any():
                raise RiskmcError("no rows are left after this condition.")
        data = replace(
            data,
            table=_filter_table(data.table, is_satisfied),
            row_numbers=data.row_numbers[is_satisfied],
            excluded_tables=(*data.excluded_tables, _filter_table(data.table, ~is_satisfied)),
        )
    return data
