"""The annotations of a panel: the reference line, and the shaded ranges of c with proved dominance.

The reference line is the value to compare with, such as the risk of the ordinary (unshrunk) estimator. c is
the shrinkage constant of a James–Stein-type estimator.
"""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from riskmc.reporting.dominance import find_dominance_bound
from riskmc.reporting.figures.curve_styles import StyleMap
from riskmc.reporting.figures.curves import Panel
from riskmc.reporting.figures.theme import GREY, ArtistProperties, escape_text
from riskmc.reporting.figures.y_values import ORDINARY_LABEL, YValues
from riskmc.reporting.rows import ResultRows

type LegendEntries = dict[str, Artist]
"""The handles of a legend, by label."""

REFERENCE_LINE: ArtistProperties = {"color": GREY, "linewidth": 0.8, "linestyle": "solid", "zorder": 1.5}
CATEGORY_REFERENCE_MARKER: ArtistProperties = {"marker": "_", "linestyle": "none", "markersize": 25}
STRIP_HEIGHT = 0.03
"""The height of the strip that marks one of several dominance ranges, as a fraction of the panel height."""
MAX_TOTAL_STRIP_HEIGHT = 0.3
STRIP_FILL_FRACTION = 0.8
"""The fraction of a strip's height that is shaded. The remainder separates it from the next."""


def draw_reference_line(axes: Axes, panel: Panel, y: YValues) -> None:
    """Draw one horizontal line if the reference is constant, and otherwise each distinct reference curve.

    Args:
        axes: The axes of the panel.
        panel: The curves on `axes`.
        y: The plotted and reference values of all result rows, indexed by each curve's `row_indices`.
    """
    curves = [curve for curve in panel.curves if not np.isnan(y.reference[curve.row_indices]).all()]
    references = [y.reference[curve.row_indices] for curve in curves]
    if references and np.ptp(np.concatenate(references)) == 0:
        axes.axhline(references[0][0], **REFERENCE_LINE)
        return
    is_categorical = bool(panel.tick_labels)
    distinct_lines = {(tuple(curve.x), tuple(y.reference[curve.row_indices])) for curve in curves}
    for x, reference in distinct_lines:
        # The reference is NaN without an ordinary estimator, and a line through one point is invisible.
        has_markers = is_categorical or np.isfinite(reference).sum() == 1 < len(reference)
        properties = REFERENCE_LINE | (CATEGORY_REFERENCE_MARKER if has_markers else {"marker": ""})
        axes.plot(x, reference, **properties)


def label_reference_line(axes: Axes, rows: ResultRows, panel: Panel, y: YValues) -> LegendEntries:
    """Label the reference line: in the legend if it is in view, and otherwise by a note at the nearest edge.

    Args:
        axes: The axes of the panel, with their final limits.
        rows: The result table.
        panel: The curves on `axes`.
        y: The plotted and reference values of all result rows, indexed by each curve's `row_indices`.

    Returns:
        The legend entry of the reference line, if it needs one.
    """
    references = np.concatenate([y.reference[curve.row_indices] for curve in panel.curves])
    references = references[np.isfinite(references)]
    if not references.size:
        return {}
    bottom, top = sorted(axes.get_ylim())
    if references.min() <= top and references.max() >= bottom:
        # If the ordinary estimator is plotted, its curve already has a legend entry.
        has_ordinary_curve = any(
            rows["builtin"][curve.row_indices[0]] == "ordinary" for curve in panel.curves
        )
        if has_ordinary_curve and y.reference_label == ORDINARY_LABEL:
            return {}
        return {y.reference_label: Line2D([], [], **REFERENCE_LINE)}
    is_above = (references.min() > top) != axes.yaxis_inverted()
    arrow = "↑" if is_above else "↓"
    extremes = [float(f"{value:.4g}") for value in (references.min(), references.max())]
    range_text = " to ".join(dict.fromkeys(f"{value:g}" for value in extremes))
    axes.text(
        0.02,
        0.98 if is_above else 0.02,
        escape_text(f"{arrow} {y.reference_label}: {range_text}"),
        transform=axes.transAxes,
        verticalalignment="top" if is_above else "bottom",
        size="small",
        alpha=0.75,
        in_layout=False,
    )
    return {}


def _extend_y_axis_down(axes: Axes, fraction: float) -> None:
    """Lower the bottom limit so that the lowest `fraction` of the panel is empty."""
    transform = axes.yaxis.get_transform()
    bottom, top = transform.transform(np.array(axes.get_ylim()))
    limits = np.array([top - (top - bottom) / (1 - fraction), top])
    axes.set_ylim(*transform.inverted().transform(limits))


def shade_dominance_ranges(axes: Axes, rows: ResultRows, panel: Panel, styles: StyleMap) -> LegendEntries:
    """Shade the range of c in which each estimator provably dominates the ordinary estimator.

    The range of a panel's only estimator fills its height. With several estimators, each range is a strip
    below the curves, in its estimator's colour.

    Args:
        axes: The axes of a panel with c on the x axis.
        rows: The result table.
        panel: The curves on `axes`.
        styles: The styles of the curves.

    Returns:
        One legend entry for each range.
    """
    ranges = []
    curves = {curve.estimator: curve for curve in panel.curves}
    for curve in curves.values():
        bound = find_dominance_bound(rows, curve.row_indices[0])
        if bound:
            ranges.append((curve, bound))
    x_limits = axes.get_xlim()
    has_strips = len(curves) > 1
    strip_height = min(STRIP_HEIGHT, MAX_TOTAL_STRIP_HEIGHT / max(len(ranges), 1))
    if has_strips:
        _extend_y_axis_down(axes, strip_height * len(ranges))
    legend: LegendEntries = {}
    for index, (curve, (max_c, formula)) in enumerate(ranges):
        properties: ArtistProperties = {"color": GREY, "linewidth": 0, "alpha": 0.14}
        vertical_extent = (0.0, 1.0)
        if has_strips:
            properties |= {"color": styles.get_style(curve).colour, "alpha": 0.35}
            vertical_extent = (strip_height * index, strip_height * (index + STRIP_FILL_FRACTION))
        axes.axvspan(max(0, x_limits[0]), max_c, *vertical_extent, zorder=0, **properties)
        legend[f"{curve.estimator} dominates: 0 < c < {formula}"] = Patch(**properties)
    axes.set_xlim(x_limits)
    return legend
