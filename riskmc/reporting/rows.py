"""Gives reports access to a result table: its columns as lists or arrays, and the keys of its rows.

A row holds the risk of one estimator at one θ. results/schema.py describes the columns. A *label*
is text, such as "trials=20", that carries the parameter values from which it was formatted.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from riskmc.arrays import BoolArray, FloatArray
from riskmc.errors import RiskmcError, make_unknown_name_error
from riskmc.results.arrow import build_numeric_array
from riskmc.results.migration import add_estimator_columns, read_labels
from riskmc.results.schema import (
    NOISE_COLUMNS,
    QUANTILE_COLUMN,
    QUANTILE_PROBABILITY_COLUMN,
    STRUCTURED_COLUMNS,
    find_metric_columns,
    is_search_table,
)
from riskmc.results.storage import TableSource, get_source_path, read_table
from riskmc.results.structured_labels import StructuredLabel
lazy from riskmc.metrics.special import METRIC_DESCRIPTIONS

type RowKey = tuple[Any, ...]
"""The values of some columns in one row."""

COORDINATE_RISK_COLUMNS = ("coordinate_risks", "max_coordinate_risk")
SETTING_COLUMNS = ("model", "loss", "k", "sigma", "sigmas")
"""The columns that define a row's setting: its estimation problem, apart from θ.

`sigma` is the common noise standard deviation, and `sigmas` is a label of any other noise parameters.
"""
MODEL_COLUMNS = ("model", "sigma")
"""The setting columns that do not describe a design that has no ordinary estimator."""
ESTIMATOR_COLUMNS = ("estimator", "params")
"""The columns that identify an estimator and its parameter values."""
RUN_COLUMNS = ("method", "replicates", "seed")
"""The columns that distinguish rows only if the tables of several runs were concatenated."""
POSITION_COLUMN = "position"
"""The column that holds the one-based index of a vector's element, once each element has its own row."""


@dataclass(eq=False)
class ResultRows:
    """A result table, or a selection of its rows. `rows[column]` is a list of the column's values."""

    table: pa.Table
    """The table, minus the columns that store the labels' parameters: those are in `labels_by_column`."""
    unrolled_columns: Sequence[str] = ()
    """The columns that held vectors, and now have a row for each element."""
    conditioning_columns: Sequence[str] = ()
    """Those of `baseline` (an estimator) and `level` (of intervals) on which the reported values depend."""
    labels_by_column: dict[str, dict[str, StructuredLabel]] = field(default_factory=dict, repr=False)
    """The labels of each label column, by text. They are read once, and shared with every selection."""
    _values_by_column: dict[str, list[Any]] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not self.labels_by_column:
            self.labels_by_column = {
                column: read_labels(self.table, column) for column in STRUCTURED_COLUMNS if column in self
            }
            self.table = self.table.drop_columns(
                [name for name in STRUCTURED_COLUMNS.values() if name in self]
            )

    def __contains__(self, column: str) -> bool:
        return bool(self.table.column_names.count(column) == 1)

    def __getitem__(self, column: str) -> list[Any]:
        """Return a column's values. A missing number is None, and missing text is "".

        Vectors are tuples, and the values of a label column are `StructuredLabel` strings.
        """
        if column not in self._values_by_column:
            self.require_column(column)
            self._values_by_column[column] = self._read_values(column)
        return self._values_by_column[column]

    def _read_values(self, column: str) -> list[Any]:
        """Convert a column to a list, treating null and NaN alike, since pandas and polars differ on them."""
        values = self.table[column].to_pylist()
        if column in self.labels_by_column:
            label_by_text = self.labels_by_column[column]
            return [label_by_text[text or ""] for text in values]
        if self.is_vector(column):
            values = [vector and tuple(vector) for vector in values]
        missing_value = None if self.is_numeric(column) else ""
        return [missing_value if value is None or value != value else value for value in values]

    @property
    def row_count(self) -> int:
        return int(self.table.num_rows)

    @property
    def is_search(self) -> bool:
        """True if `riskmc worst` produced the table, by searching for each estimator's worst θ."""
        return is_search_table(self.table)

    @property
    def setting_columns(self) -> list[str]:
        """The columns, besides θ, in which two rows must agree for their values to be comparable."""
        position_columns = [POSITION_COLUMN] if self.unrolled_columns else []
        return [*SETTING_COLUMNS, *self.conditioning_columns, *position_columns]

    @property
    def configured_theta_columns(self) -> list[str]:
        """The column `theta` as a list, which is empty if θ is the result of a search."""
        return [] if self.is_search else ["theta"]

    @property
    def theta_columns(self) -> list[str]:
        """The numeric columns that describe θ, such as its norm or a parameter."""
        return [
            name for name in self.table.column_names if name.startswith("theta_") and self.is_numeric(name)
        ]

    @property
    def noise_columns(self) -> list[str]:
        """The columns among trials, exposure and df that belong to the model, and not to an estimator."""
        noise_names = {name for label in self.get_distinct_values("sigmas") for name in label.parameters}
        return [name for name in NOISE_COLUMNS if name in noise_names and self.is_numeric(name)]

    @property
    def metric_columns(self) -> list[str]:
        """The metrics' columns.

        Those before `replicates` are skipped, as parameters named `mu` and `mu_se` would resemble a metric.
        """
        column_names = self.table.column_names
        return find_metric_columns(column_names[column_names.index("replicates") :])

    @property
    def coordinate_count_column(self) -> str:
        """The column that counts the entries of θ. An `entries` before `replicates` is a parameter's."""
        column_names = self.table.column_names
        return "entries" if "entries" in column_names[column_names.index("replicates") :] else "k"

    @property
    def default_value_column(self) -> str:
        """The column that is reported unless the user names another."""
        return "risk_ratio" if self.is_search else "risk"

    @property
    def has_design_without_ordinary(self) -> bool:
        """True if, in some setting, no estimator on a data function's data has a verdict."""
        if "own_data" not in self:
            return False
        keys = self.get_keys([*SETTING_COLUMNS, "theta"])
        compared_keys = set(compress(keys, self["verdict"]))
        return not compared_keys.issuperset(compress(keys, self["own_data"]))

    @property
    def has_k_per_design(self) -> bool:
        """True if k varies only between data functions, so that it is no axis of a grid."""
        is_design_size = self.is_varying("k") and self.is_determined_by("k", ["theta"])
        return is_design_size and bool(self.get_booleans("own_data").all())

    def require_column(self, column: str) -> None:
        """Raise an error that suggests similar names unless the table has `column`."""
        if column not in self and column in METRIC_DESCRIPTIONS:
            raise RiskmcError(f'the table has no metric "{column}". Run the study with metric = "{column}".')
        if column not in self and column in COORDINATE_RISK_COLUMNS:
            raise RiskmcError(f'the table has no "{column}". Run the study with coordinates = true.')
        if column not in self:
            raise make_unknown_name_error("column", column, self.table.column_names)

    def is_numeric(self, column: str) -> bool:
        if column not in self:
            return False
        column_type = self.table[column].type
        return bool(pa.types.is_floating(column_type) or pa.types.is_integer(column_type))

    def is_vector(self, column: str) -> bool:
        return column in self and bool(pa.types.is_nested(self.table[column].type))

    def are_quantiles(self, columns: Sequence[str]) -> bool:
        """Return whether `columns` hold only the quantiles of the loss, or their standard errors."""
        names = {column.removesuffix("_se") for column in columns}
        return names == {QUANTILE_COLUMN} and QUANTILE_PROBABILITY_COLUMN in self

    def is_varying(self, column: str) -> bool:
        return len(self.get_distinct_values(column)) > 1

    def is_determined_by(self, column: str, other_columns: Sequence[str]) -> bool:
        """Return whether rows that agree in `other_columns` also agree in `column`."""
        return self.count_distinct_keys([*other_columns, column]) == self.count_distinct_keys(other_columns)

    def get_booleans(self, column: str) -> BoolArray:
        """Return an optional boolean column, or all False if it is absent."""
        return np.array(self[column], bool) if column in self else np.zeros(self.row_count, bool)

    def get_numbers(self, column: str) -> FloatArray:
        """Return a numeric column, with NaN for missing values."""
        self.require_column(column)
        if self.row_count and not self.is_numeric(column):
            raise RiskmcError(
                f'column "{column}" does not hold numbers; its type is {self.table[column].type}.'
            )
        return np.array(self[column], float)

    def get_distinct_values(self, column: str) -> list[Any]:
        """Return the distinct values of a column, in order of first appearance."""
        return list(dict.fromkeys(self[column]))

    def get_keys(self, columns: Sequence[str]) -> list[RowKey]:
        """Return each row's values in `columns`."""
        if not columns:
            return [()] * self.row_count
        return list(zip(*(self[column] for column in columns), strict=True))

    def get_distinct_keys(self, columns: Sequence[str]) -> list[RowKey]:
        """Return the distinct combinations of values in `columns`, in order of first appearance."""
        return list(dict.fromkeys(self.get_keys(columns)))

    def count_distinct_keys(self, columns: Sequence[str]) -> int:
        """Return the number of distinct combinations of values in `columns`."""
        return len(set(self.get_keys(columns)))

    def find_varying_columns(self, columns: Iterable[str]) -> list[str]:
        """Return those of `columns` that have more than one value."""
        return list(filter(self.is_varying, columns))

    def find_distinguishing_columns(self, columns: Sequence[str]) -> list[str]:
        """Return the columns that must be added to `columns` to give every row a unique key."""
        added_columns: list[str] = []
        key_count = self.count_distinct_keys(columns)
        for column in (*self.setting_columns, *ESTIMATOR_COLUMNS, "theta", *RUN_COLUMNS):
            if key_count == self.row_count:
                break
            if not self.is_varying(column):
                continue
            new_key_count = self.count_distinct_keys([*columns, *added_columns, column])
            if new_key_count > key_count:
                added_columns.append(column)
                key_count = new_key_count
        if key_count < self.row_count:
            raise RiskmcError("the table holds the same row more than once. Remove the duplicates.")
        return added_columns

    def get_standard_errors(self, column: str) -> FloatArray | None:
        """Return the standard errors of a column of Monte Carlo estimates, or None if it has none."""
        stored = self.get_numbers(f"{column}_se") if self.is_numeric(f"{column}_se") else None
        if column not in ("risk_low", "risk_high", "excess", "risk_ratio"):
            return stored
        # If the ordinary risk is exact, excess = risk − ordinary risk has the standard error of the risk.
        derived = self.get_numbers("risk_se")
        if column == "risk_ratio":
            derived = derived / np.maximum(self.get_numbers("ordinary_risk"), 1e-300)
        derived = np.where(np.isnan(self.get_numbers(column)), np.nan, derived)
        # In concatenated tables, rows from a study whose ordinary risks are exact have no stored error.
        return derived if stored is None else np.where(np.isnan(stored), derived, stored)

    def select_rows(self, is_selected: BoolArray) -> ResultRows:
        """Return the rows at which `is_selected` is true."""
        return replace(self, table=self.table.take(build_numeric_array(np.flatnonzero(is_selected))))

    def with_numeric_column(self, column: str, values: FloatArray) -> ResultRows:
        """Return these rows with `values` as their last column, which replaces any of the same name."""
        table = self.table.drop_columns(column) if column in self else self.table
        return replace(self, table=table.append_column(column, build_numeric_array(values)))

    def with_error_columns(self, columns: Iterable[str]) -> ResultRows:
        """Return these rows with the column `<name>_se` for each of `columns` that has a standard error."""
        rows = self
        for column in columns:
            standard_errors = self.get_standard_errors(column)
            if standard_errors is not None:
                rows = rows.with_numeric_column(f"{column}_se", standard_errors)
        return rows


def read_rows(source: TableSource) -> ResultRows:
    """Read a result table that any version of riskmc wrote. It is an error if the table is empty."""
    rows = ResultRows(add_estimator_columns(read_table(source)))
    if not rows.row_count:
        path = get_source_path(source)
        raise RiskmcError("the table has no rows.", (str(path),) if path else ())
    return rows
