"""The lists of the rows that are most probably in the share of --top or --bottom, for the terminal."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray, IntArray
from riskmc.errors import format_count
from riskmc.real_data.file_shrinkage import FileFit
from riskmc.real_data.row_labels import build_row_labels
from riskmc.real_data.row_posterior import count_share_units
from riskmc.reporting.terminal import format_table

MAX_LISTED_ROW_COUNT = 50
SIGNIFICANT_DIGITS = 4
MAX_DECIMALS = 9


class Selection(NamedTuple):
    """The rows that are selected for a share."""

    row_indices: IntArray
    """The rows of each group in turn, in descending order of their probability."""
    unit_count: int
    """The number of units in the share, which counts each row with its frequency weight."""
    expected_correct_count: float
    tied_count: int
    """The number of other rows that have the same probability as the last selected row of their group."""


def select_extreme_rows(result: FileFit, probabilities: FloatArray, share: float) -> Selection:
    """Select the `share` of each group's units that have the highest `probabilities`."""
    selected_indices = []
    tied_count = 0
    for group, _ in result.group_fits:
        has_probability = ~np.isnan(probabilities[group.row_indices])
        dataset = result.file.dataset.select_rows(group.row_indices)
        indices = group.row_indices[dataset.expand_rows(has_probability)]
        order = np.argsort(-probabilities[indices], kind="stable")
        selected = indices[order[: count_share_units(share, indices.size)]]
        selected_indices.append(selected)
        is_tied = np.isin(probabilities[indices], probabilities[selected[-1:]])
        tied_count += np.setdiff1d(indices[is_tied], selected).size
    indices = np.concatenate(selected_indices)
    is_first_of_row = np.diff(indices, prepend=-1) != 0
    return Selection(indices[is_first_of_row], indices.size, float(probabilities[indices].sum()), tied_count)


def _make_formatter(values: FloatArray) -> Callable[[float], str]:
    """Return one number format for a table, in which the median of `values` has SIGNIFICANT_DIGITS."""
    magnitude = float(np.median(abs(values))) if values.size else 0
    decimals = SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(magnitude or 1))
    if abs(decimals) > MAX_DECIMALS:
        return f"{{:.{SIGNIFICANT_DIGITS - 1}e}}".format
    return f"{{:.{max(decimals, 0)}f}}".format


def format_extreme_rows(result: FileFit, column_name: str, share: float) -> str:
    """Return a headline and a table of the rows that are most probably in a share.

    Args:
        result: The fitted file.
        column_name: "prob_top" or "prob_bottom".
        share: The value of --top or --bottom.
    """
    probabilities = result.posterior_columns[column_name]
    selection = select_extreme_rows(result, probabilities, share)
    units = format_count(selection.unit_count, "row" if result.file.dataset.weights is None else "unit")
    headline = (
        f"The {units} with the highest {column_name}{' within groups' if result.file.group_columns else ''} "
        f"(expected number correct: {selection.expected_correct_count:,.1f}):"
    )
    most_probable = np.argsort(-probabilities[selection.row_indices], kind="stable")[:MAX_LISTED_ROW_COUNT]
    indices = selection.row_indices[np.sort(most_probable)]  # This keeps the rows of a group together.
    labels = build_row_labels(result.file, indices)
    is_predicted = result.file.dataset.is_predictable
    columns = {"estimate": result.estimates}
    if result.bounds is not None:
        columns |= {"low": result.bounds[0], "high": result.bounds[1]}
    format_number = _make_formatter(result.estimates[indices])
    rows = [
        (
            f"{label} (no data)" if is_predicted[index] else label,
            *(format_number(values[index]) for values in columns.values()),
            f"{probabilities[index]:.3f}",
        )
        for label, index in zip(labels, indices, strict=True)
    ]
    alignments = "<" + ">" * (len(columns) + 1)
    lines = [headline, format_table(("row", *columns, column_name), rows, alignments, plain=True)]
    if unlisted_count := selection.row_indices.size - indices.size:
        lines.append(f"... and {format_count(unlisted_count, 'less probable row')}, in the output table.")
    if selection.tied_count:
        tied_rows = format_count(selection.tied_count, "unlisted row")
        lines.append(f"The last selected row is tied with {tied_rows}; file order broke the tie.")
    return "\n".join(lines)
