"""The section of a report that describes the study: its settings, θ, estimators and replicates."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from riskmc.errors import format_count
from riskmc.reporting import labels
from riskmc.reporting.name_formatter import NameFormatter
from riskmc.reporting.report.markup import (
    Section,
    escape_text,
    render_code,
    render_definitions,
    render_list_table,
    render_note,
    render_notice,
)
from riskmc.reporting.report.provenance import get_mapping
from riskmc.reporting.rows import MODEL_COLUMNS, SETTING_COLUMNS, ResultRows
from riskmc.reporting.tables.html import render_html_name
from riskmc.results.structured_labels import StructuredLabel

MAX_LISTED_VALUE_COUNT = 12
LEADING_VALUE_COUNT = 3
"""The number of values before the ellipsis in an abbreviated list."""
MAX_LINE_COUNT = 50
THETA_DRAW_DESCRIPTIONS = {"fixed": "fixed", "redrawn": "redrawn in each replicate", "once": "drawn once"}


def _join_values(values: Iterable[str]) -> str:
    """Join the distinct, non-empty `values`. A long list is abbreviated, and followed by its length."""
    items = list(dict.fromkeys(filter(None, values)))
    separator = "<br>" if any(", " in item for item in items) else ", "
    if len(items) <= MAX_LISTED_VALUE_COUNT:
        return separator.join(items)
    return f"{separator.join([*items[:LEADING_VALUE_COUNT], '…', items[-1]])} ({len(items):,} values)"


def _render_column_values(rows: ResultRows, column: str, names: NameFormatter) -> str:
    """Render the distinct values of `column`, or "" if the table lacks it."""
    if column not in rows:
        return ""
    short_labels = labels.make_short_labels(column, rows[column]).values()
    return _join_values(names.format_value(column, label) for label in short_labels if label)


def _render_parameter_grid(grid: Sequence[StructuredLabel], column_prefix: str, names: NameFormatter) -> str:
    """Render one line for each parameter of the labels in `grid`, with its distinct values."""
    values_by_name = defaultdict(list)
    for label in grid:
        for name, value in label.parameters.items():
            values_by_name[name].append(value)
    lines = []
    for name, values in values_by_name.items():
        display_name = names.user_names.get(column_prefix + name) or names.user_names.get(name, name)
        rounded_values = labels.round_labels(list(dict.fromkeys(values)))
        lines.append(f"{escape_text(display_name)} = {_join_values(map(escape_text, rounded_values))}")
    return "<br>".join(lines)


def _render_table(caption: str, headings: Sequence[str], lines: Sequence[Sequence[str]]) -> list[str]:
    """Render the first MAX_LINE_COUNT of `lines`, without the columns that are empty in all of them."""
    shown_lines = lines[:MAX_LINE_COUNT]
    indices = [index for index in range(len(headings)) if any(cells[index] for cells in shown_lines)]
    table = render_list_table(
        [headings[index] for index in indices],
        ([cells[index] for index in indices] for cells in shown_lines),
        "<" * len(indices),
        caption,
    )
    if len(lines) > MAX_LINE_COUNT:
        return [table, render_notice(f"Only the first {MAX_LINE_COUNT} of {len(lines):,} are listed.")]
    return [table]


def _render_settings(rows: ResultRows, names: NameFormatter) -> str:
    """Render the values of the model, loss, k and noise, and how they were simulated."""
    replicate_counts = sorted(set(rows["replicates"]) - {0})
    exact_count = rows["replicates"].count(0)
    replicates = _join_values(f"{count:,}" for count in replicate_counts)
    if not replicate_counts:
        replicates = "none: every risk is exact"
    elif exact_count:
        replicates += f"; none for {format_count(exact_count, 'row')} with an exact risk"
    no_ratio_count = rows["ordinary_risk"].count(None)
    no_ratio_rows = format_count(no_ratio_count, "row")
    has_intervals = "coverage" in rows or "width" in rows
    columns = [*SETTING_COLUMNS, "baseline", *(["level"] if has_intervals else [])]
    if rows.has_design_without_ordinary:
        columns = [name for name in columns if name not in MODEL_COLUMNS or rows.is_varying(name)]
    return render_definitions(
        [
            *((names.format_heading(name), _render_column_values(rows, name, names)) for name in columns),
            (
                "Ordinary estimator",
                f"none, so no ratio or verdict in {no_ratio_rows}" if no_ratio_count else "",
            ),
            ("Metrics", ", ".join(map(names.format_axis_label, rows.metric_columns))),
            ("Replicates", replicates),
            ("Seed", _render_column_values(rows, "seed", names) if replicate_counts else ""),
        ]
    )


def _render_thetas(rows: ResultRows, names: NameFormatter) -> list[str]:
    """Render one line for each shape of θ, with the grid of its parameters."""
    if rows.is_search:
        return [render_note("Each estimator is at the θ with the largest risk ratio that a search found.")]
    grids: dict[tuple[str, str], list[StructuredLabel]] = defaultdict(list)
    for theta, draw in rows.get_distinct_keys(["theta", "theta_draw"]):
        if theta in names.user_names or not theta.parameters:
            grids[names.format_value("theta", theta), draw] = []
        else:
            grids[names.format_value("theta_shape", theta.name), draw].append(theta)
    lines = [
        [
            shape,
            _render_parameter_grid(grid, "theta_", names),
            escape_text(THETA_DRAW_DESCRIPTIONS.get(draw, draw)),
        ]
        for (shape, draw), grid in grids.items()
    ]
    shape_heading = "Data" if rows.get_booleans("own_data").any() else "Shape"
    return _render_table("True values, θ", [shape_heading, "Parameters", "Sampling"], lines)


def _render_estimators(rows: ResultRows, names: NameFormatter) -> list[str]:
    """Render one line for each estimator, with the grid of its parameters and its definition."""
    formulas = get_mapping(rows, "formulas")
    grids = defaultdict(list)
    for *key, params in rows.get_distinct_keys(["estimator", "builtin", "oracle", "params"]):
        grids[*key].append(params)
    lines = []
    for (label, builtin_name, is_oracle), grid in grids.items():
        definition = "user-defined"
        if builtin_name:
            definition = f"built-in {render_code(builtin_name)}"
        elif label in formulas:
            definition = f"formula {render_code(formulas[label])}"
        lines.append(
            [
                names.format_value("estimator", label),
                _render_parameter_grid(grid, "param_", names),
                f"{definition}; an oracle" if is_oracle else definition,
            ]
        )
    return _render_table("Estimators", ["Name", "Parameters", "Definition"], lines)


def build_design_section(rows: ResultRows, names: NameFormatter) -> Section:
    """Build the section, given the formatter of publication names."""
    names = replace(names, render_segments=render_html_name)
    elements = [_render_settings(rows, names), *_render_thetas(rows, names), *_render_estimators(rows, names)]
    return Section("design", "Design", elements)
