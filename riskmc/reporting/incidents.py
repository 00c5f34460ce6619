"""Describes the *incidents* in a result table: the replicates in which an estimator failed or warned."""

import json
from typing import NamedTuple

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.errors import truncate_text
from riskmc.reporting.rows import ESTIMATOR_COLUMNS, SETTING_COLUMNS, ResultRows, RowKey
from riskmc.reporting.terminal import escape_unprintable
from riskmc.results.schema import INCIDENT_COUNT_COLUMNS, INCIDENT_MESSAGE_COLUMNS
lazy from riskmc.kernels.incidents import compute_message_code

MAX_LISTING_LENGTH = 200
REPLACED = "replaced by the ordinary estimate"
BASELINE_FAILURES_COLUMN = "baseline_failures"
"""The derived column from `count_baseline_failures`, which outlasts a filter of the baseline's rows."""
INDEPENDENT_COLUMNS = (*INCIDENT_COUNT_COLUMNS, "baseline_replicates", "replicates")
"""The results that are complete, however many replicates failed."""


class MessageTotal(NamedTuple):
    """One message of one estimator, over all its rows."""

    count_column: str
    """The kind of incident: "failures" or "warnings"."""
    message: str
    replicate_count: int
    is_exact: bool
    """False if `replicate_count` is estimated from a sample."""
    row_index: int
    replicate: int
    """A replicate that raised the message in the row at `row_index`."""


def _find_distinct_rows(rows: ResultRows) -> list[int]:
    """Return one index for each set of rows that differ only in their loss, and so share their incidents."""
    columns = [*SETTING_COLUMNS, "theta", *ESTIMATOR_COLUMNS, "seed"]
    columns.remove("loss")
    indices: dict[RowKey, int] = {}
    for row_index, key in enumerate(rows.get_keys(columns)):
        indices.setdefault(key, row_index)
    return list(indices.values())


def count_incidents(rows: ResultRows, count_column: str) -> int:
    """Return the total of the column "failures" or "warnings", in which each replicate counts once."""
    if count_column not in rows:
        return 0
    return int(np.nansum(rows.get_numbers(count_column)[_find_distinct_rows(rows)]))


def find_commonest_messages(rows: ResultRows) -> list[MessageTotal]:
    """Return the messages of failures and then of warnings, each with the commonest first."""
    all_totals = []
    for count_column, column in zip(INCIDENT_COUNT_COLUMNS, INCIDENT_MESSAGE_COLUMNS, strict=True):
        if column not in rows:
            continue
        totals: dict[tuple[str, int], MessageTotal] = {}
        for row_index in _find_distinct_rows(rows):
            for entry in json.loads(rows[column][row_index] or "[]"):
                key = (rows["estimator"][row_index], compute_message_code(entry["message"]))
                total = MessageTotal(count_column, row_index=row_index, **entry)
                if previous := totals.get(key):
                    total = previous._replace(
                        replicate_count=previous.replicate_count + total.replicate_count,
                        is_exact=previous.is_exact and total.is_exact,
                    )
                totals[key] = total
        all_totals += sorted(totals.values(), key=lambda total: -total.replicate_count)
    return all_totals


def count_baseline_failures(rows: ResultRows) -> FloatArray:
    """Return the failures of each row's baseline, at the same setting and θ, or 0 if that row is absent."""
    keys = rows.get_keys([*SETTING_COLUMNS, "theta", "seed"])
    counts: dict[RowKey, int] = {}
    for row_index in np.flatnonzero(rows.get_numbers("failures") > 0).tolist():
        label = rows["baseline"][row_index]
        estimator = rows["estimator"][row_index]
        if label and label in (estimator, f"{estimator} ({rows['params'][row_index]})"):
            counts[keys[row_index]] = rows["failures"][row_index]
    return np.array([counts.get(key, 0) for key in keys], float)


def _count_affected_replicates(rows: ResultRows, value_column: str) -> FloatArray:
    """Return the number of each row's replicates in which a failure affects `value_column`."""
    counts = np.zeros(rows.row_count)
    if "failures" in rows and value_column not in INDEPENDENT_COLUMNS:
        counts = np.nan_to_num(rows.get_numbers("failures"))
    is_paired = value_column.startswith(("baseline_excess", "baseline_ratio"))
    if is_paired and BASELINE_FAILURES_COLUMN in rows:
        counts = np.fmax(counts, rows.get_numbers(BASELINE_FAILURES_COLUMN))
    if is_paired and "baseline_replicates" in rows:
        counts = np.fmax(counts, rows.get_numbers("replicates") - rows.get_numbers("baseline_replicates"))
    return counts


def find_rows_with_failures(rows: ResultRows, value_column: str) -> BoolArray:
    """Return a mask of the rows whose `value_column` omits or replaces failed replicates."""
    return np.asarray(_count_affected_replicates(rows, value_column) > 0)


def find_conditional_rows(rows: ResultRows) -> BoolArray:
    """Return a mask of the rows whose results are conditional on the estimator's success."""
    return np.array([flag == "failed_replicates" for flag in rows["flags"]], bool)


def describe_failures(rows: ResultRows, value_columns: list[str]) -> str:
    """Return a sentence on the failed replicates that affect `value_columns`, or "" if there are none."""
    counts = np.max([_count_affected_replicates(rows, column) for column in value_columns], axis=0)
    replicate_counts = rows.get_numbers("replicates")
    max_rates: dict[tuple[str, str], float] = {}
    for row_index in np.flatnonzero(counts).tolist():
        own_count = rows["failures"][row_index] or 0
        treatment = REPLACED if rows["on_error"][row_index] == "ordinary" else "dropped"
        incidents = {(rows["estimator"][row_index], treatment): own_count} if own_count else {}
        if counts[row_index] > own_count:  # The baseline has failed in other replicates.
            is_dropped = "baseline_replicates" in rows and (
                rows["baseline_replicates"][row_index] + own_count < replicate_counts[row_index]
            )
            incidents["the baseline", "dropped from the pairs" if is_dropped else REPLACED] = counts[
                row_index
            ]
        for key, count in incidents.items():
            max_rates[key] = max(max_rates.get(key, 0), count / replicate_counts[row_index])
    if not max_rates:
        return ""
    listing = "; ".join(
        f"{estimator}, up to {100 * rate:.3g}% {treatment}"
        for (estimator, treatment), rate in max_rates.items()
    )
    return f"Failed replicates: {truncate_text(escape_unprintable(listing), MAX_LISTING_LENGTH)}."
