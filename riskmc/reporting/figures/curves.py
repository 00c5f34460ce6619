"""Groups the rows of a result table into the panels and curves of a figure.

A setting is a combination of model, loss, dimension k and noise (the columns `sigma` and `sigmas`). A sweep
is a set of θ labels that differ in one numeric parameter, such as "spike(norm=1)" and "spike(norm=2)". A
search table (`is_search`) is from `riskmc worst`, so its θ are results and never form a sweep. The column
`params` labels an estimator's parameters. An unrolled column held vectors, such as a risk by coordinate, and
now has a row for each element, whose index is in POSITION_COLUMN.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray, IntArray
from riskmc.errors import RiskmcError, logger, make_unknown_name_error
from riskmc.reporting import labels
from riskmc.reporting.name_formatter import NameFormatter
from riskmc.reporting.option_names import format_option
from riskmc.reporting.rows import ESTIMATOR_COLUMNS, POSITION_COLUMN, RUN_COLUMNS, ResultRows, RowKey
from riskmc.results.structured_labels import StructuredLabel, get_parameters, make_params_label

MAX_PANELS = 24
CATEGORICAL_COLUMNS = ("theta", "estimator")
"""The non-numeric columns that can be on the x axis."""


@dataclass(frozen=True)
class Curve:
    """The rows that differ only in the column on the x axis."""

    label: str
    estimator: str
    """The estimator's display name."""
    row_indices: IntArray
    """The indices of the rows, sorted by x."""
    x: FloatArray
    """The x coordinate of each row; all NaN if the estimator lacks the parameter on the x axis."""


@dataclass(frozen=True)
class Panel:
    """The curves that share one pair of axes."""

    title: str
    x_column: str
    """The column on the x axis."""
    curves: list[Curve]
    tick_labels: list[str] = field(default_factory=list)
    """The name of each category on a categorical x axis; empty for a numeric axis."""


class _PanelKey(NamedTuple):
    """The values that all rows of a panel share."""

    setting: str
    theta: str
    x_column: str


def find_parameter_columns(rows: ResultRows) -> dict[str, str]:
    """Return the name of each numeric estimator parameter by its column, which may have a prefix `param_`."""
    names = dict.fromkeys(name for params in rows.get_distinct_values("params") for name in params.parameters)
    name_by_column = {f"param_{name}" if f"param_{name}" in rows else name: name for name in names}
    return {column: name for column, name in name_by_column.items() if rows.is_numeric(column)}


def _find_theta_sweeps(rows: ResultRows) -> dict[str, str]:
    """Return, for each θ label in a sweep, the parameter of the largest sweep that contains it."""
    # A sweep is identified by its parameter, and by the label that remains without that parameter.
    numeric_columns = set(rows.theta_columns)
    sweeps_by_theta = {
        theta: [
            (name, labels.drop_shape_parameters(theta, [name]))
            for name in theta.parameters
            if f"theta_{name}" in numeric_columns
        ]
        for theta in rows.get_distinct_values("theta")
    }
    theta_count_by_sweep = Counter(sweep for sweeps in sweeps_by_theta.values() for sweep in sweeps)
    parameter_by_theta = {}
    for theta, sweeps in sweeps_by_theta.items():
        largest_sweep = max(sweeps, key=theta_count_by_sweep.__getitem__, default=None)
        if largest_sweep and theta_count_by_sweep[largest_sweep] > 1:
            parameter_by_theta[theta] = largest_sweep[0]
    return parameter_by_theta


def _choose_default_x_column(rows: ResultRows) -> str:
    """Return the x column for a table without a θ sweep: an estimator parameter, k, noise or a category."""
    if not rows.is_search:
        estimator_keys = rows.get_distinct_keys(ESTIMATOR_COLUMNS)
        for column, name in find_parameter_columns(rows).items():
            estimator_values = {
                (estimator, params.parameters.get(name)) for estimator, params in estimator_keys
            }
            # Require at least two more (estimator, value) pairs than if each estimator had one value.
            if len(estimator_values) > rows.count_distinct_keys(["estimator"]) + 1:
                return column
    if rows.has_k_per_design:
        return "estimator"
    for column in rows.find_varying_columns(["k", "sigma", *rows.noise_columns]):
        if None not in rows[column]:
            return column
    return "theta" if not rows.is_search and rows.is_varying("theta") else "estimator"


def _resolve_x_column(rows: ResultRows, requested_name: str) -> str:
    """Return the column that `--x` names. The prefix `theta_` or `param_` may be omitted."""
    valid_columns = ["k", "sigma", *rows.noise_columns, *CATEGORICAL_COLUMNS, *rows.theta_columns]
    valid_columns += find_parameter_columns(rows)
    if rows.unrolled_columns:
        valid_columns.append(POSITION_COLUMN)
    for column in (requested_name, f"theta_{requested_name}", f"param_{requested_name}"):
        if column in valid_columns:
            return column
    if requested_name in rows or f"theta_{requested_name}" in rows:
        raise RiskmcError(
            f'{format_option("x")} cannot be "{requested_name}". It must be a numeric setting or parameter, '
            '"estimator", or "theta", which lists every theta or design.'
        )
    raise make_unknown_name_error(format_option("x"), requested_name, valid_columns)


def _choose_x_columns(
    rows: ResultRows, requested_name: str | None, swept_name_by_theta: Mapping[str, str]
) -> dict[str, str]:
    """Return the x column for each θ label. By default it is that label's swept parameter."""
    thetas = rows.get_distinct_values("theta")
    if requested_name:
        return dict.fromkeys(thetas, _resolve_x_column(rows, requested_name))
    if rows.unrolled_columns and rows.is_varying(POSITION_COLUMN):
        return dict.fromkeys(thetas, POSITION_COLUMN)
    if swept_name_by_theta:
        return {
            theta: f"theta_{swept_name_by_theta[theta]}" if theta in swept_name_by_theta else "theta"
            for theta in thetas
        }
    return dict.fromkeys(thetas, _choose_default_x_column(rows))


def _drop_x_from_theta(theta: str, x_column: str, swept_name: str) -> str:
    """Return the part of a θ label that the x axis does not show."""
    if x_column == "theta":
        return ""
    if not x_column.startswith("theta_"):
        return theta
    name = x_column.removeprefix("theta_")
    # If `x_column` is derived from θ, as its norm or total can be, it represents the swept parameter.
    return labels.drop_shape_parameters(theta, [name if name in get_parameters(theta) else swept_name])


def _format_thetas(
    rows: ResultRows,
    x_columns: Mapping[str, str],
    swept_name_by_theta: Mapping[str, str],
    formatter: NameFormatter,
) -> dict[str, str]:
    """Return, for each θ label, the display text of the part that the x axis does not show."""
    if rows.is_search:
        return dict.fromkeys(x_columns, "")
    remainders = {
        theta: _drop_x_from_theta(theta, column, swept_name_by_theta.get(theta, ""))
        for theta, column in x_columns.items()
    }
    short_labels = labels.make_short_labels("theta", remainders.values())
    texts = {remainder: formatter.format_value("theta", label) for remainder, label in short_labels.items()}
    return {theta: texts[remainder] for theta, remainder in remainders.items()}


def _format_varying_values(
    values_by_column: Mapping[str, Sequence[object]], row_count: int, formatter: NameFormatter
) -> list[str]:
    """Return, for each row, its values in those columns that vary, such as "k=10, squared loss"."""
    phrase_columns = []
    for column, values in values_by_column.items():
        short_labels = labels.make_short_labels(column, values)
        if len(short_labels) > 1:
            phrases = {value: formatter.format_phrase(column, label) for value, label in short_labels.items()}
            phrase_columns.append([phrases[value] for value in values])
    if not phrase_columns:
        return [""] * row_count
    return list(map(labels.join_nonempty, zip(*phrase_columns, strict=True)))


def _format_settings(rows: ResultRows, x_column: str, formatter: NameFormatter) -> list[str]:
    """Return, for each row, the parts of its setting that vary and are not on the x axis."""
    if x_column == "param_level":  # The column `level` (of intervals) duplicates this parameter.
        x_column = "level"
    values_by_column = {column: rows[column] for column in rows.setting_columns if column != x_column}
    noise_labels = rows.get_distinct_values("sigmas")
    shown_names = set(labels.find_varying_parameters(noise_labels)) - {x_column}
    remainders = {
        label: labels.drop_noise_parameters(label, label.parameters.keys() - shown_names)
        for label in noise_labels
    }
    values_by_column["sigmas"] = [remainders[label] for label in rows["sigmas"]]
    return _format_varying_values(values_by_column, rows.row_count, formatter)


def _format_runs(rows: ResultRows, formatter: NameFormatter) -> list[str]:
    """Return, for each row, the values that identify its run, such as the seed, if runs are concatenated."""
    columns = rows.find_distinguishing_columns([*rows.setting_columns, "theta", *ESTIMATOR_COLUMNS])
    values_by_column = {column: rows[column] for column in columns if column in RUN_COLUMNS}
    return _format_varying_values(values_by_column, rows.row_count, formatter)


def _format_distinguishing_parameters(
    params_labels: Sequence[StructuredLabel], x_parameter: str, formatter: NameFormatter
) -> list[str]:
    """Return the parameters, other than `x_parameter`, that distinguish an estimator's configurations."""
    shown_names = set(labels.find_varying_parameters(params_labels)) - {x_parameter}
    remainders = [
        make_params_label({name: value for name, value in params.parameters.items() if name in shown_names})
        for params in params_labels
    ]
    is_x_parameter_used = any(x_parameter in params.parameters for params in params_labels)
    texts = []
    for params, remainder in zip(params_labels, labels.round_labels(remainders), strict=True):
        text = formatter.format_value("params", remainder)
        if is_x_parameter_used and x_parameter not in params.parameters:
            text = labels.join_nonempty([text, formatter.format_text(f"no {x_parameter}")])
        texts.append(text)
    return texts


def _format_estimators(rows: ResultRows, x_parameter: str, formatter: NameFormatter) -> list[str]:
    """Return, for each row, its estimator and the parameters that distinguish it from others of that name."""
    params_by_estimator = defaultdict(list)
    for estimator, params in rows.get_distinct_keys(ESTIMATOR_COLUMNS):
        params_by_estimator[estimator].append(params)
    text_by_key: dict[RowKey, str] = {}
    for estimator, params_labels in params_by_estimator.items():
        display_name = formatter.format_value("estimator", estimator)
        parameter_texts = _format_distinguishing_parameters(params_labels, x_parameter, formatter)
        for params, parameter_text in zip(params_labels, parameter_texts, strict=True):
            text_by_key[estimator, params] = labels.join_nonempty([display_name, parameter_text])
    return [text_by_key[key] for key in rows.get_keys(ESTIMATOR_COLUMNS)]


def _compute_x_values(rows: ResultRows, x_column_by_row: Sequence[str]) -> tuple[FloatArray, IntArray]:
    """Return each row's x, which is NaN on a categorical axis, and the indices of the drawable rows."""
    x_values = np.full(rows.row_count, np.nan)
    for column in dict.fromkeys(x_column_by_row):
        if column not in CATEGORICAL_COLUMNS:
            uses_column = [x_column == column for x_column in x_column_by_row]
            x_values = np.where(uses_column, rows.get_numbers(column), x_values)
    # An estimator that lacks the parameter on the x axis is still drawn, as a horizontal line.
    nullable_columns = (*CATEGORICAL_COLUMNS, *find_parameter_columns(rows))
    is_drawable = ~np.isnan(x_values) | [column in nullable_columns for column in x_column_by_row]
    if not is_drawable.any():
        raise RiskmcError(f"no row has a {x_column_by_row[0]}. Choose another {format_option('x')}.")
    if not is_drawable.all():
        omitted_count = np.count_nonzero(~is_drawable)
        logger.warning(
            f"Left out the rows that have no {x_column_by_row[0]}: {omitted_count:,} of {rows.row_count:,}."
        )
    return x_values, np.flatnonzero(is_drawable)


def _check_monotonic(rows: ResultRows, x_column: str, curve: Curve) -> None:
    """Raise unless `x_column`, such as the norm of θ, is monotonic in the parameter that `curve` sweeps."""
    swept_names = labels.find_swept_parameters([rows["theta"][row_index] for row_index in curve.row_indices])
    if len(swept_names) != 1:
        return
    swept_column = f"theta_{swept_names[0]}"
    if swept_column == x_column or not rows.is_numeric(swept_column):
        return
    steps = np.diff([rows[swept_column][row_index] for row_index in curve.row_indices])
    if steps.min() < 0 < steps.max() or steps[np.diff(curve.x) == 0].any():
        raise RiskmcError(
            f"{x_column} is not strictly monotonic in {swept_names[0]}, so a curve would fold back. "
            f"Set {format_option('x')} to {swept_names[0]}, or restrict {swept_column} with "
            f"{format_option('where')}."
        )


def _assign_categories(
    rows: ResultRows, x_column: str, indices_by_curve: Mapping[str, list[int]], x_values: FloatArray
) -> list[str]:
    """Set `x_values` of a panel's rows to the indices of their categories, and return the categories."""
    category_by_row = {
        row_index: curve_label if x_column == "estimator" else rows[x_column][row_index]
        for curve_label, row_indices in indices_by_curve.items()
        for row_index in row_indices
    }
    index_by_category: dict[str, int] = {}
    for row_index, category in sorted(category_by_row.items()):
        x_values[row_index] = index_by_category.setdefault(category, len(index_by_category))
    return list(index_by_category)


def _build_panel(
    rows: ResultRows,
    key: _PanelKey,
    indices_by_curve: Mapping[str, list[int]],
    x_values: FloatArray,
    formatter: NameFormatter,
) -> Panel:
    """Return a panel, given the row indices of each of its curves by label."""
    tick_labels: list[str] = []
    if key.x_column in CATEGORICAL_COLUMNS:
        tick_labels = _assign_categories(rows, key.x_column, indices_by_curve, x_values)
    if key.x_column == "theta":
        tick_labels = [formatter.format_value("theta", label) for label in labels.round_labels(tick_labels)]
    curves = []
    for label, row_indices in indices_by_curve.items():
        sorted_indices = np.array(row_indices)[np.argsort(x_values[row_indices], kind="stable")]
        estimator = formatter.format_value("estimator", rows["estimator"][sorted_indices[0]])
        curve = Curve(label, estimator, sorted_indices, x_values[sorted_indices])
        if key.x_column.startswith("theta_") and not rows.is_search:
            _check_monotonic(rows, key.x_column, curve)
        curves.append(curve)
    return Panel(labels.join_nonempty([key.setting, key.theta]), key.x_column, curves, tick_labels)


def _limit_panels(keys: list[_PanelKey]) -> list[_PanelKey]:
    """Return at most MAX_PANELS evenly spaced keys, with a warning if any is omitted."""
    if len(keys) <= MAX_PANELS:
        return keys
    logger.warning(
        f"Drew {MAX_PANELS} of {len(keys):,} panels, evenly spaced. "
        f"Choose others with {format_option('where')}."
    )
    return [keys[index] for index in np.linspace(0, len(keys) - 1, MAX_PANELS).round().astype(int)]


def arrange_panels(rows: ResultRows, x: str | None, formatter: NameFormatter) -> list[Panel]:
    """Group rows into panels and curves. Rows share a curve only if they differ in nothing but x.

    Args:
        rows: The results to draw.
        x: The column or parameter on the x axis, or None to choose one that varies.
        formatter: The formatter of titles and curve labels.
    """
    swept_name_by_theta = {} if rows.is_search else _find_theta_sweeps(rows)
    x_columns = _choose_x_columns(rows, x, swept_name_by_theta)
    x_column_by_row = [x_columns[theta] for theta in rows["theta"]]
    first_x_column = x_column_by_row[0]
    estimator_texts = _format_estimators(
        rows, find_parameter_columns(rows).get(first_x_column, ""), formatter
    )
    run_texts = _format_runs(rows, formatter)
    setting_texts = _format_settings(rows, first_x_column, formatter)
    theta_texts = _format_thetas(rows, x_columns, swept_name_by_theta, formatter)
    has_curve_per_theta = (
        not first_x_column.startswith("theta")
        and len(set(estimator_texts)) == 1
        and len(set(theta_texts.values())) > 1
    )
    x_values, drawable_indices = _compute_x_values(rows, x_column_by_row)

    # The row indices by panel, and then by the parts of the curve's label: estimator, θ and run.
    groups: dict[_PanelKey, dict[tuple[str, str, str], list[int]]] = defaultdict(lambda: defaultdict(list))
    for row_index in drawable_indices.tolist():
        theta_text = theta_texts[rows["theta"][row_index]]
        panel_theta = "" if has_curve_per_theta else theta_text
        curve_theta = theta_text if has_curve_per_theta else ""
        panel_key = _PanelKey(setting_texts[row_index], panel_theta, x_column_by_row[row_index])
        groups[panel_key][estimator_texts[row_index], curve_theta, run_texts[row_index]].append(row_index)
    panels = []
    for panel_key in _limit_panels(list(groups)):
        indices_by_curve = {labels.join_nonempty(key): indices for key, indices in groups[panel_key].items()}
        panels.append(_build_panel(rows, panel_key, indices_by_curve, x_values, formatter))
    return panels
