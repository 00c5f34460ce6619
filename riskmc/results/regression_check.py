"""Compares a new result table with a stored one, the baseline, row by row, for `riskmc check`.

This is a regression test in the software sense. Rows computed from the same random draws must agree up to
rounding error. Other rows get statistical tests.
A search table is from `riskmc worst`, which searches for the θ with the largest risk ratio.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from riskmc.arrays import BoolArray, FloatArray
from riskmc.errors import RiskmcError
from riskmc.results.migration import read_labels
from riskmc.results.paired_rows import ColumnCheck, PairedRows
from riskmc.results.schema import KEY_COLUMNS, is_search_table
from riskmc.results.statistical_checks import run_statistical_checks
from riskmc.results.structured_labels import StructuredLabel
from riskmc.simulation.statistics.intervals import compute_t_critical_value

FALSE_ALARM_PROBABILITY = 1e-3
"""The family-wise error rate of the t-tests of all Monte Carlo estimates and metrics in a table."""
MAX_DEGREES_OF_FREEDOM = 2000
"""The cap on the degrees of freedom of those tests, which are otherwise the smaller replicate count − 1."""
DRAW_COLUMNS = ("seed", "replicates", "method", "stream")
"""The columns that determine a row's random draws. `stream` is the version of the random number stream."""
PRIORITY_COLUMNS = ("flags", "risk", "excess", "risk_se", "exact_risk")
"""The columns that are checked first. A changed row is reported by the first column that differs."""


class ResultKey(NamedTuple):
    """The values of KEY_COLUMNS in one row, with None for a missing value."""

    model: str | None
    k: int | None
    loss: str | None
    sigma: float | None
    """The noise standard deviation, if all coordinates share it."""
    sigmas: StructuredLabel | None
    """The label of the other noise parameters: unequal σ, df, trials or exposure."""
    theta: str | None
    estimator: str | None
    params: str | None

    def _format_noise(self) -> str:
        """Return text such as "sigma=2, df=5" or "trials=20". A common σ of 1 is omitted."""
        if self.sigmas and "sigma" in self.sigmas.parameters:
            return f"sigma={self.sigmas}"
        common_sigma = "" if self.sigma in (None, 1) else f"sigma={self.sigma:g}"
        return ", ".join(filter(None, [common_sigma, self.sigmas]))

    def __str__(self) -> str:
        fields = (f"k={self.k}", self.loss, self._format_noise(), self.theta, self.estimator, self.params)
        return " ".join(filter(None, fields))


@dataclass(frozen=True)
class RowChange:
    """The first column in which a row failed its checks."""

    key: ResultKey
    column: str
    old: float | str
    new: float | str
    z_score: float | None = None
    """The change in units of its standard error, if the draws differ."""


@dataclass(frozen=True)
class RegressionResult:
    """The result of comparing a table with its baseline."""

    same_draw_count: int
    """The number of rows with the same draws in both tables."""
    other_draw_count: int
    """The number of rows whose draws differ."""
    min_threshold: float
    """The allowed change, in standard errors, for the rows with the most replicates."""
    changes: list[RowChange]
    missing_keys: list[ResultKey]
    extra_keys: list[ResultKey]

    @property
    def passed(self) -> bool:
        return not (self.changes or self.missing_keys or self.extra_keys)


def _read_key_column(table: pa.Table, column: str) -> list[Any]:
    """Return a key column, with None for null, NaN and "". A search table's θ is an output, so all None."""
    if column == "theta" and is_search_table(table):
        return [None] * int(table.num_rows)
    values = [None if value != value or value == "" else value for value in table[column].to_pylist()]
    if column == "sigmas":
        labels = read_labels(table, column)
        return [value and labels[value] for value in values]
    return values


def _index_rows(table: pa.Table, role: str) -> dict[ResultKey, int]:
    """Return the index of each row by its key. `role` names the table in errors."""
    columns = [_read_key_column(table, column) for column in KEY_COLUMNS]
    index_by_key: dict[ResultKey, int] = {}
    for index, key in enumerate(map(ResultKey._make, zip(*columns, strict=True))):
        if key in index_by_key:
            raise RiskmcError(f"the {role} table has this row twice: {key}. Remove the duplicate.")
        index_by_key[key] = index
    if not index_by_key:
        raise RiskmcError(f"the {role} table has no rows.")
    return index_by_key


def _run_equality_checks(pairs: PairedRows) -> Iterator[ColumnCheck]:
    """Yield an equality check of each comparable column of the baseline."""
    comparable_columns = [name for name in pairs.baseline.column_names if name in pairs.comparable_types]
    for column in dict.fromkeys([*PRIORITY_COLUMNS, *comparable_columns]):
        if column not in (*KEY_COLUMNS, *DRAW_COLUMNS):
            yield pairs.check_equal(column)


def _compute_critical_values(pairs: PairedRows, tested_row_count: int) -> FloatArray:
    """Return each row's two-sided t critical value, with a Bonferroni correction for the number of tests."""
    # A vector-valued metric has one test per element.
    metric_sizes = [max(map(np.size, pairs.baseline[metric].to_pylist())) for metric in pairs.metric_columns]
    test_count = max(tested_row_count, 1) * (len(pairs.estimate_columns) + sum(metric_sizes))
    # A row with a closed-form risk has 0 replicates, and does not limit the degrees of freedom.
    old_count, new_count = (np.where(count > 0, count, np.inf) for count in pairs.get_numbers("replicates"))
    degrees_of_freedom = np.minimum(np.minimum(old_count, new_count) - 1, MAX_DEGREES_OF_FREEDOM)
    return compute_t_critical_value(degrees_of_freedom, FALSE_ALARM_PROBABILITY / (2 * test_count))


def _collect_changes(
    keys: list[ResultKey], is_selected: BoolArray, checks: Iterator[ColumnCheck]
) -> list[RowChange]:
    """Return the first failed check of each selected row."""
    if not is_selected.any():
        return []
    change_by_row: dict[int, RowChange] = {}
    for check in checks:
        for row in np.flatnonzero(check.is_changed & is_selected).tolist():
            z_score = None
            if check.z_scores is not None and np.isfinite(check.z_scores[row]):
                z_score = float(check.z_scores[row])
            change_by_row.setdefault(
                row, RowChange(keys[row], check.column, check.old[row], check.new[row], z_score)
            )
    return list(change_by_row.values())


def _check_same_command(new_table: pa.Table, baseline: pa.Table) -> None:
    """Raise if exactly one of the tables is from `worst`."""
    if is_search_table(new_table) != is_search_table(baseline):
        role = "new" if is_search_table(new_table) else "baseline"
        raise RiskmcError(
            f"only the {role} table is from `worst`, in which theta is a result. "
            "Compare two tables from `worst`, or two from `run`."
        )


def _check_same_worst_theta(pairs: PairedRows, keys: list[ResultKey], has_same_draws: BoolArray) -> None:
    """Raise if two searches with different draws found different θ."""
    is_incomparable = pairs.check_equal("worst_theta").is_changed & ~has_same_draws
    if is_incomparable.any():
        raise RiskmcError(
            "the two searches by `worst` used different draws, and ended at another theta for "
            f"{keys[is_incomparable.argmax()]}. Standard errors do not account for a change of theta. "
            "Search again with the baseline's seed and replicates."
        )


def compare_tables(new_table: pa.Table, baseline: pa.Table) -> RegressionResult:
    """Match the rows of two result tables by key, and return those that changed, are missing or are extra."""
    _check_same_command(new_table, baseline)
    new_indices = _index_rows(new_table, "new")
    baseline_indices = _index_rows(baseline, "baseline")
    keys = [key for key in baseline_indices if key in new_indices]
    pairs = PairedRows(
        baseline, new_table, [baseline_indices[key] for key in keys], [new_indices[key] for key in keys]
    )
    has_same_draws: BoolArray = np.all([np.equal(*pairs.get_objects(name)) for name in DRAW_COLUMNS], axis=0)
    if is_search_table(new_table):
        _check_same_worst_theta(pairs, keys, has_same_draws)
    other_draw_count = int((~has_same_draws).sum())
    thresholds = _compute_critical_values(pairs, other_draw_count)
    with np.errstate(invalid="ignore", divide="ignore"):
        changes = _collect_changes(keys, has_same_draws, _run_equality_checks(pairs))
        changes += _collect_changes(keys, ~has_same_draws, run_statistical_checks(pairs, thresholds))
    return RegressionResult(
        same_draw_count=int(has_same_draws.sum()),
        other_draw_count=other_draw_count,
        min_threshold=float(thresholds.min(initial=np.inf)),
        changes=changes,
        missing_keys=[key for key in baseline_indices if key not in new_indices],
        extra_keys=[key for key in new_indices if key not in baseline_indices],
    )
