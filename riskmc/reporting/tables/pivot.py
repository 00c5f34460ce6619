"""Pivots a result table into a grid that has one result in each cell.

"Row axis" and "column axis" refer to the grid. Each axis is keyed by some columns of the result table,
and has one level of headings for each. A setting is a combination of model, loss, dimension k and noise
(σ and parameters such as trials). The column `sigmas` labels the noise, and `params` an estimator's options.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from riskmc.arrays import BoolArray, IntArray
from riskmc.config.scoring import RANKED_METRICS
from riskmc.errors import RiskmcError
from riskmc.reporting import context, labels
from riskmc.reporting.incidents import find_conditional_rows
from riskmc.reporting.option_names import format_option
from riskmc.reporting.rows import ESTIMATOR_COLUMNS, ResultRows, RowKey
from riskmc.results.structured_labels import get_parameters, make_noise_label

MAX_THETA_COLUMN_COUNT = 8
"""The maximum number of grid columns in a default layout that has θ or settings on the column axis."""
MAX_ESTIMATOR_COLUMN_COUNT = 12
"""The maximum number of grid columns in any other layout whose column axis is chosen automatically."""
MAX_CELL_COUNT = 10**7
TIE_RTOL = 1e-12
"""The relative difference up to which two values tie, as two forms of one estimator do."""
LOWER_IS_BETTER_COLUMNS = (
    "risk",
    "exact_risk",
    "excess",
    "exact_excess",
    "risk_ratio",
    "risk_per_coordinate",
    "coordinate_risks",
    "baseline_excess",
    "max_coordinate_risk",
    *RANKED_METRICS,
)


@dataclass(frozen=True)
class PivotAxis:
    """The nested headings of the grid's rows or columns."""

    level_names: list[str]
    labels: list[tuple[str, ...]]
    """The display labels of each grid row or column, by level."""
    export_values: list[RowKey]
    """The same keys for export, with numbers unrounded and of numeric type."""
    grid_indices: IntArray
    """The index on this axis of each row of the result table."""

    def _split_level(
        self, level: str, new_levels: list[str], split_label: Callable[[str], Iterable[str]]
    ) -> PivotAxis:
        """Replace `level` by `new_levels`, unless there are none or the axis already has one of them."""
        if not new_levels or set(new_levels) & (set(self.level_names) - {level}):
            return self
        index = self.level_names.index(level)
        return replace(
            self,
            level_names=[*self.level_names[:index], *new_levels, *self.level_names[index + 1 :]],
            labels=[(*key[:index], *split_label(key[index]), *key[index + 1 :]) for key in self.labels],
        )

    def _get_distinct_labels(self, level: str) -> list[str]:
        """Return the distinct labels of `level`; none if the axis lacks it."""
        if level not in self.level_names:
            return []
        index = self.level_names.index(level)
        return list(dict.fromkeys(key[index] for key in self.labels))

    def split_theta_level(self) -> PivotAxis:
        """Replace the level `theta` by one level per varying parameter, if θ labels differ only in these."""
        thetas = self._get_distinct_labels("theta")
        swept_names = labels.find_swept_parameters(thetas)
        new_levels = [labels.get_theta_heading(thetas, name) for name in swept_names]
        return self._split_level(
            "theta", new_levels, lambda theta: (get_parameters(theta)[name] for name in swept_names)
        )

    def split_noise_level(self) -> PivotAxis:
        """Replace the level `sigmas` by one level for each noise parameter that varies, such as trials."""
        varying_names = labels.find_varying_parameters(self._get_distinct_labels("sigmas"))
        new_levels = ["sigmas" if name == "sigma" else name for name in varying_names]
        return self._split_level(
            "sigmas", new_levels, lambda noise: (_get_noise_parameter(noise, name) for name in varying_names)
        )


def _get_noise_parameter(noise_label: str, name: str) -> str:
    """Return the label of one noise parameter, or "" if absent. σ's is a structured label, as in `sigmas`."""
    value = get_parameters(noise_label).get(name, "")
    if name == "sigma" and value:
        return make_noise_label({name: value.removeprefix("sigma=")})  # A user's edit may add the prefix.
    return value


@dataclass(frozen=True)
class PivotTable:
    """The layout of result rows in a grid."""

    source_rows: ResultRows
    row_axis: PivotAxis
    column_axis: PivotAxis
    value_columns: Sequence[str]
    """The columns of the result table that fill the cells."""
    context: dict[str, str]
    """The labels that all result rows share, by column, for the title."""
    parameter_notes: list[RowKey]
    """The (estimator, params) pairs that neither the headings nor the context show."""
    added_row_keys: list[str]
    """The columns added to a user-specified row axis to give each result a separate cell; otherwise empty."""

    def build_grid[T](self, cells_by_value: Sequence[Sequence[T]], empty_cell: T) -> list[list[T]]:
        """Return the grid's rows, given a cell for each of `value_columns` and each row of the table."""
        value_count = len(cells_by_value)
        grid_rows = [
            [empty_cell] * (len(self.column_axis.labels) * value_count) for _ in self.row_axis.labels
        ]
        row_indices = self.row_axis.grid_indices.tolist()
        column_offsets = (self.column_axis.grid_indices * value_count).tolist()
        for value_index, cells in enumerate(cells_by_value):
            for row_index, column_offset, cell in zip(row_indices, column_offsets, cells, strict=True):
                grid_rows[row_index][column_offset + value_index] = cell
        return grid_rows

    def find_best_rows(self, column: str) -> BoolArray:
        """Return which table rows have the lowest `column` among two or more with the same setting and θ.

        Oracles, the estimators that read θ, are excluded. So are rows with dropped replicates. No exact
        risk is the lowest if a rival has none.
        """
        rows = self.source_rows
        if column not in LOWER_IS_BETTER_COLUMNS:
            return np.zeros(rows.row_count, bool)
        _, problem_indices = _factorize_keys(
            rows.get_keys([*rows.setting_columns, *rows.configured_theta_columns])
        )
        is_excluded = rows.get_booleans("oracle") | find_conditional_rows(rows)
        scores = np.where(is_excluded, np.nan, rows.get_numbers(column))
        if column == "exact_risk":
            incomplete_problems = problem_indices[np.isnan(scores) & ~is_excluded]
            scores[np.isin(problem_indices, incomplete_problems)] = np.nan
        min_scores = np.full(rows.row_count, np.inf)
        np.fmin.at(min_scores, problem_indices, scores)
        score_counts = np.bincount(problem_indices, ~np.isnan(scores))
        is_min = np.isclose(scores, min_scores[problem_indices], rtol=TIE_RTOL, atol=0) & np.isfinite(scores)
        return np.asarray(is_min & (score_counts[problem_indices] > 1))


class _Level(NamedTuple):
    """A level of an axis: its name, and the display label and exported value of each column value."""

    name: str
    label_by_value: dict[Any, str]
    export_by_value: dict[Any, object]


def _factorize_keys(keys: Sequence[RowKey]) -> tuple[list[RowKey], IntArray]:
    """Return the distinct keys in order of first appearance, and the index of each key among them."""
    index_by_key: dict[RowKey, int] = {}
    indices = [index_by_key.setdefault(key, len(index_by_key)) for key in keys]
    return list(index_by_key), np.array(indices)


def _build_level(rows: ResultRows, column: str, should_split_theta: bool) -> _Level:
    """Return the level of `column`. With `should_split_theta`, θ's sole varying parameter replaces θ."""
    values = rows.get_distinct_values(column)
    swept_names = labels.find_swept_parameters(values) if column == "theta" and should_split_theta else []
    if len(swept_names) != 1:
        return _Level(column, labels.make_short_labels(column, values), {value: value for value in values})
    parameter_labels = [theta.parameters[swept_names[0]] for theta in values]
    exported_values: Sequence[object]
    try:
        exported_values = list(map(float, parameter_labels))
    except ValueError:  # The labels include text, or expressions in k.
        exported_values = parameter_labels
    return _Level(
        labels.get_theta_heading(values, swept_names[0]),
        dict(zip(values, labels.round_labels(parameter_labels), strict=True)),
        dict(zip(values, exported_values, strict=True)),
    )


def _build_axis(rows: ResultRows, columns: Sequence[str], should_split_theta: bool) -> PivotAxis:
    """Return the axis keyed by `columns`. Numeric levels are sorted, and others are in the table's order."""
    keys, key_indices = _factorize_keys(rows.get_keys(columns))
    sort_keys = [
        np.array([key[depth] for key in keys], float)
        if rows.is_numeric(column)
        else _factorize_keys([key[: depth + 1] for key in keys])[1]
        for depth, column in enumerate(columns)
    ]
    order = np.lexsort(sort_keys[::-1]) if columns else np.zeros(1, int)
    sorted_keys = [keys[index] for index in order]
    levels = [_build_level(rows, column, should_split_theta) for column in columns]
    return PivotAxis(
        level_names=[level.name for level in levels],
        labels=[
            tuple(level.label_by_value[value] for level, value in zip(levels, key, strict=True))
            for key in sorted_keys
        ],
        export_values=[
            tuple(level.export_by_value[value] for level, value in zip(levels, key, strict=True))
            for key in sorted_keys
        ],
        grid_indices=np.argsort(order)[key_indices],
    )


def _choose_default_layout(rows: ResultRows, value_count: int) -> tuple[list[str], list[str]]:
    """Return the key columns of the row and column axes.

    The column axis has θ (or the settings, for a single θ) if they fit, else the estimators if θ varies and
    they fit, else nothing.
    """
    setting_columns = rows.find_varying_columns(rows.setting_columns)
    configuration_count = rows.count_distinct_keys(ESTIMATOR_COLUMNS)
    estimator_columns = (
        list(ESTIMATOR_COLUMNS)
        if configuration_count > rows.count_distinct_keys(["estimator"])
        else ["estimator"]
    )
    if rows.is_search:  # A result of `riskmc worst`, in which each estimator has its own θ.
        return [*setting_columns, *estimator_columns, "theta"], []
    theta_count = rows.count_distinct_keys(["theta"])
    if (
        theta_count == 1
        and 1 < rows.count_distinct_keys(setting_columns) * value_count <= MAX_THETA_COLUMN_COUNT
    ):
        return estimator_columns, setting_columns
    if theta_count > 1 and theta_count * value_count <= MAX_THETA_COLUMN_COUNT:
        design_columns = ["theta", "k"] if rows.has_k_per_design else ["theta"]
        other_columns = [column for column in setting_columns if column not in design_columns]
        return [*other_columns, *estimator_columns], design_columns
    if theta_count > 1 and configuration_count * value_count <= MAX_ESTIMATOR_COLUMN_COUNT:
        return [*setting_columns, "theta"], estimator_columns
    return [*setting_columns, *rows.find_varying_columns(["theta"]), *estimator_columns], []


def _find_parameter_notes(rows: ResultRows, shown_columns: Sequence[str]) -> list[RowKey]:
    """Return the (estimator, params) pairs for notes, if there are several estimators, with one pair each."""
    estimator_count = rows.count_distinct_keys(["estimator"])
    has_one_pair_each = rows.count_distinct_keys(ESTIMATOR_COLUMNS) == estimator_count
    if "params" in shown_columns or not (estimator_count > 1 and has_one_pair_each):
        return []
    return [(estimator, params) for estimator, params in rows.get_distinct_keys(ESTIMATOR_COLUMNS) if params]


def _build_context(rows: ResultRows, shown_columns: Sequence[str]) -> dict[str, str]:
    """Return the title's labels: constant columns on no axis, and the constant parameters of noise and θ."""
    excluded_columns = set(shown_columns).difference(rows.find_varying_columns(["sigmas", "theta"]))
    columns = [
        name for name in (*rows.setting_columns, *ESTIMATOR_COLUMNS, "theta") if name not in excluded_columns
    ]
    return context.find_shared_labels(rows, columns)


def _check_requested_columns(rows: ResultRows, columns: Sequence[str]) -> None:
    """Raise unless each of `columns` exists and is requested once."""
    for column in columns:
        rows.require_column(column)
        if columns.count(column) > 1:
            raise RiskmcError(
                f'"{column}" is named twice. Give it once in {format_option("rows")}, '
                f"{format_option('columns')} or {format_option('value')}."
            )


def build_pivot_table(
    rows: ResultRows,
    row_keys: list[str] | None,
    column_keys: list[str] | None,
    value_columns: Sequence[str],
    should_split_theta: bool = True,
    should_show_all_settings: bool = False,
) -> PivotTable:
    """Lay out `rows` in a grid, adding key columns until no two results share a cell.

    Args:
        rows: The selected rows of the result table.
        row_keys: The columns that key the row axis, or None to choose them.
        column_keys: The columns that key the column axis, or None to choose them.
        value_columns: The columns that fill the cells.
        should_split_theta: Whether θ labels that differ in exactly one parameter are replaced by its values.
        should_show_all_settings: Whether every varying setting gets a level, even if the cells are unique
            without it. The level is on the column axis if it is constant within each grid column.
    """
    _check_requested_columns(rows, [*(row_keys or []), *(column_keys or []), *value_columns])
    has_requested_row_keys = bool(row_keys)
    if row_keys is None and column_keys is None:
        row_keys, column_keys = (
            [column for column in keys if column not in value_columns]
            for keys in _choose_default_layout(rows, len(value_columns))
        )
    added_keys = rows.find_distinguishing_columns([*(row_keys or []), *(column_keys or [])])
    if (
        column_keys is None
        and rows.count_distinct_keys(added_keys) * len(value_columns) <= MAX_ESTIMATOR_COLUMN_COUNT
    ):
        column_keys = added_keys
        added_keys = []
    row_keys = [*(row_keys or []), *added_keys]
    column_keys = list(column_keys or [])
    if should_show_all_settings:
        for column in reversed(context.find_hidden_columns(rows, [*row_keys, *column_keys, *value_columns])):
            axis_keys = column_keys if rows.is_determined_by(column, column_keys) else row_keys
            axis_keys.insert(0, column)
    row_axis = _build_axis(rows, row_keys, should_split_theta)
    column_axis = _build_axis(rows, column_keys, should_split_theta)
    cell_count = len(row_axis.labels) * len(column_axis.labels) * len(value_columns)
    if cell_count > MAX_CELL_COUNT:
        raise RiskmcError(
            f"this layout has {cell_count:,} cells; the limit is {MAX_CELL_COUNT:,}. "
            f"Use fewer {format_option('columns')}."
        )
    shown_columns = [*row_keys, *column_keys]
    parameter_notes = _find_parameter_notes(rows, shown_columns)
    if parameter_notes:
        shown_columns.append("params")
    return PivotTable(
        source_rows=rows,
        row_axis=row_axis,
        column_axis=column_axis,
        value_columns=value_columns,
        context=_build_context(rows, shown_columns),
        parameter_notes=parameter_notes,
        added_row_keys=added_keys if has_requested_row_keys else [],
    )
