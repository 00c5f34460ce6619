"""Finds a report's context: the values that all of its result rows share, which its title states.

The column `sigmas` labels the noise parameters (unequal σ, df, trials or exposure), `params` an estimator's
parameters, and `theta` the true means. `builtin` is the estimator's built-in name, if it has one.
"""

from collections import defaultdict
from collections.abc import Sequence

from riskmc.parameters import ParameterLabels
from riskmc.reporting import labels
from riskmc.reporting.rows import MODEL_COLUMNS, ResultRows
from riskmc.results.storage import get_provenance
from riskmc.results.structured_labels import make_params_label


def find_shared_labels(rows: ResultRows, columns: Sequence[str]) -> dict[str, str]:
    """Return a label for each of `columns` that has one value, by column.

    `sigmas`, and a `theta` that varies only in its parameters, get a label of their constant parameters. The
    model and σ are omitted if a design has no ordinary estimator.
    """
    if rows.has_design_without_ordinary:
        columns = [column for column in columns if column not in MODEL_COLUMNS]
    label_by_column = {}
    for column in columns:
        values = rows.get_distinct_values(column)
        if len(values) == 1:
            label_by_column[column] = labels.format_value(values[0])
        elif column == "sigmas":
            varying_names = labels.find_varying_parameters(values)
            label_by_column[column] = labels.drop_noise_parameters(values[0], varying_names)
        elif column == "theta":
            swept_names = labels.find_swept_parameters(values)
            if swept_names:
                label_by_column[column] = labels.drop_shape_parameters(values[0], swept_names)
    return {column: labels.round_label(label) for column, label in label_by_column.items()}


def find_hidden_columns(rows: ResultRows, shown_columns: Sequence[str]) -> list[str]:
    """Return the columns that vary between rows, but whose values cannot be read from `shown_columns`.

    The candidates are `rows.setting_columns` (such as model, k and loss), the estimator and θ. A column can
    be read if it is shown, or if shown substitutes determine it, as `theta_norm` may determine `theta`.
    """
    shown_theta_columns = [column for column in shown_columns if column.startswith("theta_")]
    substitute_columns = {
        "sigmas": [column for column in shown_columns if column in rows.noise_columns],
        "estimator": ["builtin"] if "builtin" in shown_columns else [],
        "theta": [*shown_theta_columns, "k"] if shown_theta_columns else [],
    }
    return [
        column
        for column in rows.find_varying_columns(
            [*rows.setting_columns, "estimator", *rows.configured_theta_columns]
        )
        if column not in shown_columns
        and not rows.is_determined_by(column, substitute_columns.get(column, []))
    ]


def find_constant_parameters(rows: ResultRows, excluded_parameter: str) -> list[tuple[str, str]]:
    """Return (estimator, label of its constant parameters but `excluded_parameter`), if it has any.

    A built-in estimator's default that has parentheses, such as max(0,k-2), is omitted. It is recognised by
    its absence from the config text, since reading the estimator's defaults would import numba.
    """
    config_text = get_provenance(rows.table).get("config", "").replace(" ", "")
    parameter_sets: dict[tuple[str, str], list[ParameterLabels]] = defaultdict(list)
    for estimator, builtin_name, params in rows.get_distinct_keys(["estimator", "builtin", "params"]):
        parameter_sets[estimator, builtin_name].append(params.parameters)
    estimators_with_params: list[tuple[str, str]] = []
    for (estimator, builtin_name), (first_set, *other_sets) in parameter_sets.items():
        constant_parameters = {}
        for name, value in first_set.items():
            is_constant = all(parameters.get(name) == value for parameters in other_sets)
            is_long_default = builtin_name and "(" in value and value not in config_text
            if name != excluded_parameter and is_constant and not is_long_default:
                constant_parameters[name] = value
        if constant_parameters:
            estimators_with_params.append((estimator, make_params_label(constant_parameters)))
    return estimators_with_params
