"""The styles of curves: a colour, line style and marker for each of a few, or a colour scale for many."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import matplotlib
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.typing import ColorType, LineStyleType

from riskmc.arrays import FloatArray
from riskmc.errors import RiskmcError
from riskmc.reporting.figures.axis_scales import is_log_spaced
from riskmc.reporting.figures.curves import Curve, Panel, find_parameter_columns
from riskmc.reporting.figures.theme import COLOURS, is_customised
from riskmc.reporting.option_names import format_option
from riskmc.reporting.rows import ResultRows

COLOUR_SCALE_THRESHOLD = 12
"""The number of curves above which a colour scale is used, if `_choose_colour_scale` finds a parameter."""
MAX_LEGEND_ENTRY_COUNT = 40
MIN_COLOUR_SCALE_VALUE_COUNT = 3
"""The minimum number of distinct values of a parameter that is mapped to colours."""
LINE_STYLES: tuple[LineStyleType, ...] = (
    "solid",
    (0, (5, 1.5)),
    (0, (4, 1.2, 1, 1.2)),
    (0, (1.2, 1.2)),
    (0, (8, 1.5, 1, 1.5, 1, 1.5)),
    (0, (3, 3)),
)
MARKERS = ("o", "s", "D", "P", "X")


class CurveStyle(NamedTuple):
    """The appearance of one curve."""

    colour: ColorType
    line_style: LineStyleType
    marker: str


class ColourScale(NamedTuple):
    """A mapping from one numeric column to colours."""

    column_name: str
    values: FloatArray
    """The column's value in each row of the result table."""
    mappable: ScalarMappable


@dataclass(frozen=True)
class StyleMap:
    """The styles of all curves of a figure."""

    legend_styles: dict[str, CurveStyle]
    """The styles by curve label, or by estimator if there is a colour scale."""
    colour_scale: ColourScale | None = None

    def get_style(self, curve: Curve) -> CurveStyle:
        """Return the style of `curve`."""
        if self.colour_scale is None:
            return self.legend_styles[curve.label]
        style = self.legend_styles[curve.estimator]
        value = self.colour_scale.values[curve.row_indices[0]]
        if np.isnan(value):  # The curve lacks the parameter.
            return style
        return style._replace(colour=cast(ColorType, self.colour_scale.mappable.to_rgba(value)))


def _get_cycle_style(index: int) -> CurveStyle:
    """Return the style at `index` of the cycle. Properties in the user's `axes.prop_cycle` take priority."""
    user_cycle = list(matplotlib.rcParams["axes.prop_cycle"]) if is_customised("axes.prop_cycle") else [{}]
    user_properties = user_cycle[index % len(user_cycle)]
    return CurveStyle(
        user_properties.get("color", COLOURS[index % len(COLOURS)]),
        user_properties.get("linestyle", LINE_STYLES[index % len(LINE_STYLES)]),
        user_properties.get("marker", MARKERS[index % len(MARKERS)]),
    )


def _choose_colour_scale(rows: ResultRows, curves: list[Curve], x_column: str) -> ColourScale | None:
    """Return a colour scale for the parameter with most values, among those constant along each curve."""
    first_rows = [curve.row_indices[0] for curve in curves]
    last_rows = [curve.row_indices[-1] for curve in curves]
    column_names = [name for name in (*find_parameter_columns(rows), *rows.theta_columns) if name != x_column]
    columns = {name: rows.get_numbers(name) for name in column_names}
    value_counts = {
        name: np.unique(values[first_rows]).size
        for name, values in columns.items()
        if np.array_equal(values[first_rows], values[last_rows], equal_nan=True)
    }
    if max(value_counts.values(), default=0) < MIN_COLOUR_SCALE_VALUE_COUNT:
        return None
    column_name = max(value_counts, key=value_counts.__getitem__)
    curve_values = columns[column_name][first_rows]
    norm_type = LogNorm if is_log_spaced(curve_values) else Normalize
    norm = norm_type(np.nanmin(curve_values), np.nanmax(curve_values))
    return ColourScale(column_name, columns[column_name], ScalarMappable(norm))


def choose_styles(rows: ResultRows, panels: list[Panel]) -> StyleMap:
    """Assign a style to each curve of `panels`, or raise if there are too many to distinguish."""
    curves = [curve for panel in panels for curve in panel.curves]
    curve_labels = list(dict.fromkeys(curve.label for curve in curves))
    estimators = list(dict.fromkeys(curve.estimator for curve in curves))
    has_many_curves = len(curve_labels) > max(COLOUR_SCALE_THRESHOLD, 2 * len(estimators))
    has_numeric_x = not panels[0].tick_labels  # Only a categorical axis has them.
    if has_many_curves and len(estimators) <= MAX_LEGEND_ENTRY_COUNT and has_numeric_x:
        colour_scale = _choose_colour_scale(rows, curves, panels[0].x_column)
        if colour_scale is not None:
            text_colour = matplotlib.rcParams["text.color"]
            legend_styles = {
                estimator: CurveStyle(text_colour, _get_cycle_style(index).line_style, marker="")
                for index, estimator in enumerate(estimators)
            }
            return StyleMap(legend_styles, colour_scale)
    if len(curve_labels) > MAX_LEGEND_ENTRY_COUNT:
        raise RiskmcError(
            f"a figure can distinguish at most {MAX_LEGEND_ENTRY_COUNT} curves; got {len(curve_labels):,}. "
            f"Select fewer with {format_option('where')}."
        )
    return StyleMap({label: _get_cycle_style(index) for index, label in enumerate(curve_labels)})
