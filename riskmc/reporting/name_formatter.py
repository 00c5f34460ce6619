"""Formats the names of columns, estimators and parameters, and their values, for display.

There are two styles. Config names are those that the config and the table use, such as james_stein and
theta_norm. Publication names are those that a paper would print, such as James-Stein and ‖θ‖.

A label is the text of a value in the result table; results/schema.py describes the columns. The columns of
θ's parameters have the prefix `theta_`, and that of an estimator's parameter has `param_` if its name is
reserved. A segment is a substring of a displayed name, either literal text or `MathText`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from riskmc.errors import RiskmcError, make_unknown_name_error, truncate_text
from riskmc.parameters import ParameterLabels
from riskmc.reporting import labels
from riskmc.reporting.rows import ESTIMATOR_COLUMNS, POSITION_COLUMN, ResultRows
from riskmc.reporting.tables.escapes import GREEK_LETTER_NAMES
from riskmc.results.structured_labels import StructuredLabel, get_parameters, make_params_label
lazy from riskmc.estimators.registry import get_builtin_estimators


class MathText(str):
    """A segment that riskmc generated, to be typeset as mathematics. Other segments are literal text."""


TextSegments = Sequence[str]

MODEL_NAMES = {"poisson": "Poisson"}
COLUMN_NAMES = {
    "risk_ratio": "risk / ordinary risk",
    "excess": "risk − ordinary risk",
    "exact_excess": "exact risk − ordinary risk",
    "baseline_excess": "risk − baseline risk",
    "baseline_ratio": "risk / baseline risk",
    "coordinate_risks": "risk of the coordinate",
    "max_coordinate_risk": "largest risk of a coordinate",
    "empirical_se": "empirical standard error",
    "loss_quantiles": "quantile of the loss",
    "loss_value": "loss",
    "risk_se": "standard error",
    "theta_first": "first mean",
    "theta_total": "sum of the means",
    "theta_shape": "shape",
    "params": "parameters",
    "sigmas": "noise",
    **{name: name.upper() for name in ("mse", "rmse", "fdp")},
    **{name: name.replace("_", " ") for name in ("exact_risk", "ordinary_risk", "risk_per_coordinate")},
    **{name: name for name in ("model", "loss", "estimator", "risk", "verdict")},
    **{name: name for name in ("coverage", "width", "bias", "power", "seconds")},
    **{name: name for name in ("baseline", "level", "trials", "exposure")},
}
"""The publication names that are words. A column maps to itself so that its heading is capitalised."""
COLUMN_SYMBOLS = {name: MathText(letter) for letter, name in GREEK_LETTER_NAMES.items()} | {
    "theta_norm": MathText("‖θ‖")
}
EQUALS_SIGN = MathText("=")
FORMULA_TOKEN_PATTERN = re.compile(
    r"\d+(\.\d+)?(e[+-]\d+)?|(k|df)\b|(max|min|log|exp|sqrt)\(|[-+/(),]|\*(?!\*)"
)
"""A value that consists of these tokens is a formula in k and df, and is typeset as mathematics."""
SELF_DESCRIBING_COLUMNS = ("model", "loss", "sigmas", "theta", "theta_shape", "estimator", "params", "method")
"""The columns whose values are displayed without the column's name."""
MAX_SYMBOL_LENGTH = 3
"""A θ parameter's name of up to this length, such as `sd`, is treated as a symbol and not capitalised."""
MAX_SUGGESTED_ESTIMATORS = 30


def get_publication_names(rows: ResultRows) -> dict[str, str]:
    """Return publication names by label, for the built-in estimators that the config did not relabel.

    A name that is already the label of an estimator is omitted.
    """
    titles = {name: estimator.title for name, estimator in get_builtin_estimators().items()}
    used_labels = rows.get_distinct_values("estimator")
    baselines = filter(None, rows.get_distinct_values("baseline")) if "baseline" in rows else ()
    # --where may have removed the baseline's own rows.
    absent_baselines = [(label.name, label.name) for label in baselines if label.name not in used_labels]
    return {
        label: titles[label]
        for label, builtin_name in (*rows.get_distinct_keys(["estimator", "builtin"]), *absent_baselines)
        if label == builtin_name and label in titles and titles[label] not in used_labels
    }


@dataclass(frozen=True)
class NameFormatter:
    """A formatter of names in one style, for one output format. Its methods return escaped text."""

    rows: ResultRows
    user_names: Mapping[str, str] = field(default_factory=dict)
    """The user's replacements for column names and labels, from `rename`."""
    publication_names: Mapping[str, str] | None = None
    """The estimators' publication names, by label; None to use config names throughout."""
    render_segments: Callable[[TextSegments], str] = "".join
    """The function that joins segments, and escapes them for the output format."""

    @property
    def uses_config_names(self) -> bool:
        return self.publication_names is None

    def with_publication_names(
        self, render_segments: Callable[[TextSegments], str] = "".join
    ) -> NameFormatter:
        """Return a formatter of publication names, omitting any that collides with one in `user_names`."""
        names = {
            label: name
            for label, name in get_publication_names(self.rows).items()
            if name not in self.user_names.values()
        }
        return replace(self, publication_names=names, render_segments=render_segments)

    def with_config_names(self, escape: Callable[[str], str]) -> NameFormatter:
        """Return a formatter of config names, which applies `escape` to each whole name."""
        return replace(
            self, publication_names=None, render_segments=lambda segments: escape("".join(segments))
        )

    def has_renamed_labels(self, column: str) -> bool:
        """Return whether the user renamed a label of `column`; if so, it cannot be split by parameter."""
        return bool(self.user_names) and not self.user_names.keys().isdisjoint(self.rows[column])

    def _is_data_function_parameter(self, column: str) -> bool:
        """Return whether `column` is a parameter of a user's data function, so has no built-in meaning."""
        is_parameter = column.startswith("theta_") and column != "theta_shape"
        return is_parameter and bool(self.rows.get_booleans("own_data").any())

    def _get_symbol(self, name: str) -> str:
        """Return the segment of a parameter's name: mathematics for a Latin or Greek letter."""
        if self.uses_config_names:
            return name
        return MathText(name) if re.fullmatch("[a-zA-Z]", name) else COLUMN_SYMBOLS.get(name, name)

    def _mark_formula(self, text: str) -> str:
        """Return the segment of a value: mathematics for a number or a formula."""
        if self.uses_config_names or not text or FORMULA_TOKEN_PATTERN.sub("", text):
            return text
        return MathText(text)

    def _build_parameter_segments(self, parameters: ParameterLabels, column_prefix: str = "") -> TextSegments:
        """Return the segments of "c=1, t=2". A parameter's column name may start with `column_prefix`."""
        segments: list[str] = []
        for name, value in parameters.items():
            column = column_prefix + name if column_prefix + name in self.rows else name
            display_name = self.user_names.get(column) or self._get_symbol(name)
            segments += [", ", display_name, EQUALS_SIGN, self._mark_formula(value)]
        return segments[1:]

    def _build_column_segments(self, column: str, is_qualified: bool = False) -> TextSegments:
        """Return the segments of a column's name. With `is_qualified`, θ's parameters end in "of θ"."""
        if column in self.user_names or self.uses_config_names:
            return [self.user_names.get(column, column)]
        if column == POSITION_COLUMN and self.rows.are_quantiles(self.rows.unrolled_columns):
            return ["probability"]
        parameter = column.removeprefix("theta_")
        if self._is_data_function_parameter(column):
            return [self._get_symbol(parameter.removeprefix("param_"))]
        if column in COLUMN_NAMES or column in COLUMN_SYMBOLS:
            return [COLUMN_NAMES.get(column) or COLUMN_SYMBOLS[column]]
        if not column.startswith("theta_"):
            return [self._get_symbol(column.removeprefix("param_"))]
        if is_qualified or parameter in self.rows:  # The bare name would collide with another column.
            return [self._get_symbol(parameter), " of ", MathText("θ")]
        return [self._get_symbol(parameter)]

    def _build_noise_segments(self, parameters: ParameterLabels) -> TextSegments:
        """Return the segments of a value of `sigmas`, in which σ is written without "sigma="."""
        segments: list[str] = []
        for name, value in parameters.items():
            segments.append(", ")
            segments += [value] if name == "sigma" else self._build_parameter_segments({name: value})
        return segments[1:]

    def _build_baseline_segments(self, label: StructuredLabel) -> TextSegments:
        """Return the segments of "james_stein (c=4)", omitting "(c=4)" if no row has it with another c."""
        if label in self.rows["estimator"] or not label.parameters:
            return self._build_value_segments("estimator", label)
        estimator_segments = self._build_value_segments("estimator", label.name)
        baseline_params = make_params_label(label.parameters)
        keys = self.rows.get_distinct_keys(ESTIMATOR_COLUMNS)
        if [params for estimator, params in keys if estimator == label.name] == [baseline_params]:
            return estimator_segments
        params_segments = self._build_value_segments("params", labels.round_label(baseline_params))
        return [*estimator_segments, " (", *params_segments, ")"]

    def _build_value_segments(self, column: str, label: str) -> TextSegments:
        """Return the segments of one value of `column`."""
        if self.rows.is_numeric(column):
            return [self._mark_formula(label)]
        if label in self.user_names:
            return [self.user_names[label]]
        if column == "estimator":
            return [(self.publication_names or {}).get(label, label)]
        if column == "model" and not self.uses_config_names:
            return [MODEL_NAMES.get(label, label)]
        if not isinstance(label, StructuredLabel):
            return [label]
        if column == "baseline":
            return self._build_baseline_segments(label)
        if column == "sigmas":
            return self._build_noise_segments(label.parameters)
        if column == "params" and label.parameters:
            return self._build_parameter_segments(label.parameters, "param_")
        if column == "theta" and label.parameters:
            shape = self.user_names.get(label.name, label.name)
            return [shape, "(", *self._build_parameter_segments(label.parameters, "theta_"), ")"]
        return [label]

    def format_text(self, text: str) -> str:
        """Format literal text, such as a caption."""
        return self.render_segments([text])

    def format_heading(self, column: str) -> str:
        """Format a column's name as a table heading. A publication name that is a word is capitalised."""
        first_segment, *other_segments = self._build_column_segments(column)
        is_word = column in COLUMN_NAMES or (
            column.startswith("theta_") and len(first_segment) > MAX_SYMBOL_LENGTH
        )
        is_verbatim = (
            self.uses_config_names or column in self.user_names or self._is_data_function_parameter(column)
        )
        if is_word and not is_verbatim:
            first_segment = first_segment[0].upper() + first_segment[1:]
        return self.render_segments([first_segment, *other_segments])

    def format_axis_label(self, column: str) -> str:
        """Format a column's name as the label of a figure's axis."""
        return self.render_segments(self._build_column_segments(column, is_qualified=True))

    def format_value(self, column: str, label: str) -> str:
        """Format one value of `column`, without the column's name."""
        return self.render_segments(self._build_value_segments(column, label))

    def format_phrase(self, column: str, label: str, is_in_title: bool = False) -> str:
        """Format a value so that it is clear without a heading, such as "k=10" or "squared loss".

        Args:
            column: The column that has the value.
            label: The value's text. If it is empty, so is the result.
            is_in_title: If true, a model is followed by "model", and a θ is preceded by its column's name.
        """
        if not label:
            return ""
        value_segments = self._build_value_segments(column, label)
        if column == "loss" or (column == "model" and is_in_title):
            return self.render_segments([*value_segments, f" {column}"])
        if column == "sigmas" and "sigma" in get_parameters(label):
            return self.render_segments([*self._build_column_segments("sigma"), EQUALS_SIGN, *value_segments])
        if column in SELF_DESCRIBING_COLUMNS and not (column == "theta" and is_in_title):
            return self.render_segments(value_segments)
        return self.render_segments([*self._build_column_segments(column), EQUALS_SIGN, *value_segments])

    def format_context(self, shared_labels: Mapping[str, str]) -> str:
        """Format the labels that all rows share, given by column, for a title."""
        phrases = {
            column: self.format_phrase(column, label, is_in_title=True)
            for column, label in shared_labels.items()
        }
        if self.rows.is_search:  # `riskmc worst` produced the table.
            phrases["theta"] = self.render_segments(
                ["each at the worst ", self._get_symbol("theta"), " found for the total risk"]
            )
        return labels.join_nonempty(phrases.values())

    def format_parameter_note(self, estimator: str, params: str) -> str:
        """Format a note such as "James-Stein has c=4", from values of `estimator` and `params`."""
        parameters = self.format_value("params", labels.round_label(params))
        return f"{self.format_value('estimator', estimator)} has {parameters}"


def _check_old_names(all_rows: ResultRows, selected_rows: ResultRows, rename: Mapping[str, str]) -> None:
    """Raise unless each key of `rename` is a column or a label, in any row of the table."""
    known_names = {*all_rows.table.column_names, *selected_rows.table.column_names}
    for column in SELF_DESCRIBING_COLUMNS:
        if column != "params":
            known_names.update(all_rows.get_distinct_values(column))
    unknown_names = [name for name in rename if name not in known_names]
    if unknown_names:
        estimators = all_rows.get_distinct_values("estimator")[:MAX_SUGGESTED_ESTIMATORS]
        raise make_unknown_name_error(
            "name to rename", unknown_names[0], [*estimators, *selected_rows.table.column_names]
        )


def _check_new_names(rows: ResultRows, rename: Mapping[str, str]) -> None:
    """Raise if `rename` is for a number, or would give two estimators, or two θ, the same name."""
    for old_name, new_name in rename.items():
        if old_name in rows and rows.is_numeric(old_name) and re.match(r"[\d.e+-]+=", new_name):
            raise RiskmcError(
                f'rename changes the name of the column "{old_name}", and cannot replace one of its numbers.'
            )
    for column in ("estimator", "theta"):
        display_names = [rename.get(label, label) for label in rows.get_distinct_values(column)]
        for name in rename.values():
            if display_names.count(name) > 1:
                raise RiskmcError(
                    f'rename gives more than one {column} the name "{name}". Use distinct names.'
                )


def make_name_formatter(
    all_rows: ResultRows, selected_rows: ResultRows, rename: Mapping[str, str] | None
) -> NameFormatter:
    """Return a formatter of config names that applies the user's replacements.

    Args:
        all_rows: The whole table, any of whose columns and labels may be renamed.
        selected_rows: The rows to report.
        rename: The new names, by old name.
    """
    if not rename:
        return NameFormatter(selected_rows)
    if not isinstance(rename, Mapping) or not all(isinstance(name, str) for name in rename.values()):
        raise RiskmcError(
            'rename must be a dict of names, such as {"sure_soft": "SURE"}; '
            f"got {truncate_text(repr(rename))}."
        )
    _check_old_names(all_rows, selected_rows, rename)
    _check_new_names(selected_rows, rename)
    return NameFormatter(selected_rows, rename)
