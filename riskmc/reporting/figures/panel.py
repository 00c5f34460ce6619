"""Drawing of one panel of a risk plot: its curves or points, with their confidence intervals."""

import math

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from riskmc.arrays import FloatArray, IntArray
from riskmc.errors import truncate_text
from riskmc.reporting.figures.annotations import (
    LegendEntries,
    draw_reference_line,
    label_reference_line,
    shade_dominance_ranges,
)
from riskmc.reporting.figures.axis_scales import (
    fit_linear_y_limits,
    fit_log_y_limits,
    set_axis_scales,
    widen_constant_y_limits,
)
from riskmc.reporting.figures.curve_styles import CurveStyle, StyleMap
from riskmc.reporting.figures.curves import CATEGORICAL_COLUMNS, Curve, Panel
from riskmc.reporting.figures.options import PlotOptions
from riskmc.reporting.figures.theme import GREY, ArtistProperties, escape_text, wrap_label
from riskmc.reporting.figures.y_values import ORDINARY_LABEL, RISK_COLUMNS, YValues
from riskmc.reporting.rows import ResultRows
from riskmc.reporting.terminal import escape_unprintable

MAX_MARKER_COUNT = 41
"""The number of points above which a curve has no markers."""
MAX_CATEGORY_TICK_COUNT = 40
MAX_NUMERIC_TICK_COUNT = 10
"""The limit on the tick labels of categories that are numbers, as in a box plot."""
MAX_HORIZONTAL_TICK_COUNT = 3
"""The number of category labels above which they are rotated."""
HORIZONTAL_TICK_LINE_LENGTH = 18
MAX_ROTATED_TICK_LENGTH = 36
DODGE_WIDTH = 0.6
"""The width over which the points of one category are spread, where categories are 1 apart."""
INFINITY_MARKER: ArtistProperties = {"marker": "^", "linestyle": "none", "markersize": 5, "clip_on": False}
INFINITY_LABEL = "_infinite"
"""The label of those markers' artists. The underscore keeps it out of a user's own legend."""
MAX_STACKED_MARKER_COUNT = 8
INFINITY_MARKER_HEIGHT = 0.04
"""The approximate height of such a marker, as a fraction of the panel's."""


def has_markers(panel: Panel) -> bool:
    """Return whether any curve of `panel` has few enough points for markers."""
    return any(curve.row_indices.size <= MAX_MARKER_COUNT for curve in panel.curves)


def _count_infinite_curves(axes: Axes) -> int:
    """Return the number of curves that have markers of infinite values."""
    return sum(line.get_label() == INFINITY_LABEL for line in axes.lines)


def _extend_y_limit_for_infinity(axes: Axes) -> None:
    """Raise the upper y limit, so that the markers of infinite values cover no finite one."""
    if marker_count := min(_count_infinite_curves(axes), MAX_STACKED_MARKER_COUNT):
        top = (0, 1 + INFINITY_MARKER_HEIGHT * (marker_count + 1))
        axes.set_ylim(top=axes.transData.inverted().transform(axes.transAxes.transform(top))[1])


def _mark_infinite_values(axes: Axes, x: FloatArray, y: FloatArray, style: CurveStyle) -> LegendEntries:
    """Draw a marker on the top edge for each infinite `y`, and return its legend entry."""
    is_infinite = np.isinf(y)
    if not is_infinite.any():
        return {}
    top_edge = np.ones(is_infinite.sum())
    # Each curve's markers are below those of the previous one, so that none is hidden.
    offset = -INFINITY_MARKER["markersize"] * (_count_infinite_curves(axes) % MAX_STACKED_MARKER_COUNT)
    transform = offset_copy(axes.get_xaxis_transform(), axes.get_figure(root=True), y=offset, units="points")
    axes.plot(
        x[is_infinite],
        top_edge,
        transform=transform,
        color=style.colour,
        label=INFINITY_LABEL,
        **INFINITY_MARKER,
    )
    axes.update_datalim(np.column_stack([x, np.zeros(x.size)]), updatey=False)
    return {"infinite risk": Line2D([], [], color=GREY, **INFINITY_MARKER)}


def _draw_points(axes: Axes, x: FloatArray, curve: Curve, y: YValues, style: CurveStyle) -> None:
    """Draw the finite estimates of `curve` at `x`, as unconnected points with error bars."""
    is_finite = np.isfinite(y.estimate[curve.row_indices])
    indices = curve.row_indices[is_finite]
    bar_lengths = abs(np.array([y.low[indices], y.high[indices]]) - y.estimate[indices])
    axes.errorbar(
        x[is_finite],
        y.estimate[indices],
        bar_lengths,
        color=style.colour,
        marker=style.marker or "o",
        linestyle="none",
        markersize=1.3 * matplotlib.rcParams["lines.markersize"],
    )


def _build_line(x: FloatArray, indices: IntArray, y: YValues) -> FloatArray:
    """Return the (n, 2) vertices of result rows `indices`: exact values if all are known, else estimates."""
    is_finite = np.isfinite(y.estimate[indices])
    has_exact_values = not np.isnan(y.exact[indices[is_finite]]).any()
    values = y.exact if has_exact_values else y.estimate
    return np.column_stack([x, np.where(is_finite, values[indices], np.nan)])


def _build_bands(x: FloatArray, indices: IntArray, y: YValues) -> list[FloatArray]:
    """Return the polygons of a confidence band, one for each run of consecutive finite estimates."""
    is_finite = np.isfinite(y.estimate[indices])
    polygons = []
    for run in np.split(np.arange(x.size), np.flatnonzero(np.diff(is_finite)) + 1):
        if is_finite[run[0]]:
            reversed_run = run[::-1]
            outline_x = x[[*run, *reversed_run]]
            outline_y = [*y.low[indices[run]], *y.high[indices[reversed_run]]]
            polygons.append(np.column_stack([outline_x, outline_y]))
    return polygons


def _draw_markers(axes: Axes, x: FloatArray, indices: IntArray, y: YValues, style: CurveStyle) -> None:
    """Mark a curve's finite estimates if there is one, or at most MAX_MARKER_COUNT and any is simulated."""
    is_finite = np.isfinite(y.estimate[indices])
    x = x[is_finite]
    indices = indices[is_finite]
    if x.size == 1 or (x.size <= MAX_MARKER_COUNT and y.is_simulated[indices].any()):
        axes.plot(x, y.estimate[indices], marker=style.marker, color=style.colour, linestyle="none")


def _draw_curves(axes: Axes, panel: Panel, y: YValues, styles: StyleMap) -> LegendEntries:
    """Draw the curves on a numeric x axis, and return any additional legend entries."""
    legend: LegendEntries = {}
    lines = []
    line_styles = []
    bands = []
    band_colours = []
    x_endpoints = [x for curve in panel.curves for x in curve.x[[0, -1]] if not np.isnan(x)] or [0, 1]
    for curve in panel.curves:
        style = styles.get_style(curve)
        x = curve.x
        indices = curve.row_indices
        lacks_x_parameter = bool(np.isnan(x).all())
        if lacks_x_parameter:  # Its single value becomes a horizontal line across the panel.
            x = np.array([min(x_endpoints), max(x_endpoints)])
            indices = indices[[0, 0]]
        legend |= _mark_infinite_values(axes, x, y.estimate[indices], style)
        if x[0] == x[-1]:  # `x` is sorted, so all its values are equal.
            _draw_points(axes, x[: curve.row_indices.size], curve, y, style)
            continue
        lines.append(_build_line(x, indices, y))
        line_styles.append(style)
        for band in _build_bands(x, indices, y):
            bands.append(band)
            band_colours.append(style.colour)
        if style.marker and not lacks_x_parameter:
            _draw_markers(axes, x, indices, y, style)
    if lines:  # Two collections keep drawing fast for a thousand curves.
        colours = [style.colour for style in line_styles]
        dash_patterns = [style.line_style for style in line_styles]
        axes.add_collection(PolyCollection(bands, facecolors=band_colours, linewidths=0, alpha=0.2))
        axes.add_collection(LineCollection(lines, colors=colours, linestyles=dash_patterns, zorder=2))
    return legend


def has_rotated_ticks(panel: Panel) -> bool:
    """Return whether the panel has too many named categories for horizontal tick labels."""
    return panel.x_column in CATEGORICAL_COLUMNS and len(panel.tick_labels) > MAX_HORIZONTAL_TICK_COUNT


def set_category_ticks(axes: Axes, panel: Panel) -> None:
    """Label a categorical x axis, with evenly spaced ticks if there are too many categories."""
    categories = panel.tick_labels
    max_count = MAX_CATEGORY_TICK_COUNT if panel.x_column in CATEGORICAL_COLUMNS else MAX_NUMERIC_TICK_COUNT
    indices = range(0, len(categories), math.ceil(len(categories) / max_count))
    if not has_rotated_ticks(panel):
        tick_labels = [wrap_label(categories[index], HORIZONTAL_TICK_LINE_LENGTH) for index in indices]
        axes.set_xticks(indices, tick_labels, fontsize="small")
    else:
        tick_labels = [
            escape_text(truncate_text(escape_unprintable(categories[index]), MAX_ROTATED_TICK_LENGTH))
            for index in indices
        ]
        axes.set_xticks(
            indices, tick_labels, rotation=40, ha="right", rotation_mode="anchor", fontsize="small"
        )
    axes.set_xlim(-0.5, len(categories) - 0.5)


def _draw_categories(axes: Axes, panel: Panel, y: YValues, styles: StyleMap) -> LegendEntries:
    """Draw points with error bars on a categorical x axis, and return any additional legend entries."""
    legend: LegendEntries = {}
    # On an axis of estimators, each category has one curve. On an axis of θ, every curve may have a point.
    points_per_category = len(panel.curves) if panel.x_column == "theta" else 1
    for index, curve in enumerate(panel.curves):
        style = styles.get_style(curve)
        centred_offset = (index % points_per_category + 0.5) / points_per_category - 0.5  # In (−½, ½).
        x = curve.x + DODGE_WIDTH * centred_offset
        _draw_points(axes, x, curve, y, style)
        legend |= _mark_infinite_values(axes, x, y.estimate[curve.row_indices], style)
    set_category_ticks(axes, panel)
    return legend


def apply_user_limits(axes: Axes, options: PlotOptions) -> None:
    """Set the axis limits that the user chose."""
    if options.xlim:
        axes.set_xlim(*options.xlim)
    if options.ylim:
        axes.set_ylim(*options.ylim)


def draw_panel(
    axes: Axes, rows: ResultRows, panel: Panel, y: YValues, styles: StyleMap, options: PlotOptions
) -> LegendEntries:
    """Draw one panel with its annotations, and set its scales and limits.

    Args:
        axes: The axes to draw on.
        rows: The result table.
        panel: The curves to draw.
        y: The y values of all result rows.
        styles: The styles of the curves.
        options: The user's options.

    Returns:
        The legend entries of everything but the curves.
    """
    set_axis_scales(axes, panel, options)
    draw_data = _draw_categories if panel.tick_labels else _draw_curves
    legend = draw_data(axes, panel, y, styles)
    draw_reference_line(axes, panel, y)
    axes.autoscale_view()
    if options.is_log_y:
        fit_log_y_limits(axes, panel, y)
    elif y.reference_label == ORDINARY_LABEL:
        fit_linear_y_limits(axes, rows, panel, y)
    widen_constant_y_limits(axes)
    _extend_y_limit_for_infinity(axes)
    if panel.x_column == "c" and y.column_name in RISK_COLUMNS:  # As in the factor 1 − c/|x|².
        legend |= shade_dominance_ranges(axes, rows, panel, styles)
    apply_user_limits(axes, options)
    return legend | label_reference_line(axes, rows, panel, y)
