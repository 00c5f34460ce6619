"""Selects the highest and lowest points of a scatter plot, and labels them in its right margin."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Text

from riskmc.arrays import FloatArray, IntArray
from riskmc.reporting.figures.theme import GREY

LABEL_COUNT_PER_TAIL = 5
LABEL_FONT_SIZE = 7.5
LABEL_X = 1.04
"""The left edge of the labels, as a fraction of the width of the axes."""
LABEL_SPACING = 0.065
"""The vertical distance between labels, as a fraction of the height of the axes."""
LEADER_PROPERTIES = {
    "arrowstyle": "-",
    "color": GREY,
    "linewidth": 0.4,
    "relpos": (0, 0.5),
    "patchA": None,
    "shrinkA": 1,
    "shrinkB": 2,
}
"""The properties of the line from a label to its point."""


def select_extremes(values: FloatArray, tie_breakers: FloatArray) -> IntArray:
    """Return the indices of the lowest and highest `values` that are not NaN, from lowest to highest."""
    order = np.lexsort((tie_breakers, values))[: np.count_nonzero(~np.isnan(values))]
    if order.size <= 2 * LABEL_COUNT_PER_TAIL:
        return order
    return np.concatenate([order[:LABEL_COUNT_PER_TAIL], order[-LABEL_COUNT_PER_TAIL:]])


def _compute_label_heights(label_count: int) -> FloatArray:
    """Return increasing heights in [0, 1]: half stacked from the bottom, and the rest from the top."""
    offsets = LABEL_SPACING * (np.arange(label_count, dtype=np.float64) + 0.5)
    return np.where(np.arange(label_count) < label_count // 2, offsets, 1 - offsets[::-1])


def draw_margin_labels(axes: Axes, points: FloatArray, labels: Sequence[str]) -> float:
    """Label points in the right margin of `axes`.

    Args:
        axes: The axes that contain the points.
        points: The (x, y) of at least one point, of shape (n, 2), in increasing order of y.
        labels: The text for each point.

    Returns:
        The width of the widest label, in inches.
    """
    annotations = [
        axes.annotate(
            label,
            (x, y),
            (LABEL_X, height),
            textcoords="axes fraction",
            verticalalignment="center",
            fontsize=LABEL_FONT_SIZE,
            arrowprops=LEADER_PROPERTIES,
        )
        for label, (x, y), height in zip(labels, points, _compute_label_heights(len(labels)), strict=True)
    ]
    # Annotation.get_window_extent would include the leader line.
    return max(Text.get_window_extent(annotation).width for annotation in annotations) / axes.figure.dpi
