"""Box plots of the loss or a metric, from a replicate table (a `keep` file).

The boxes are arranged like the points of a risk plot, but the x axis always has evenly spaced categories.
"""

from dataclasses import replace
from typing import override

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import boxplot_stats
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D

from riskmc.arrays import FloatArray
from riskmc.errors import RiskmcError, logger
from riskmc.reporting import labels
from riskmc.reporting.figures.annotations import LegendEntries
from riskmc.reporting.figures.axis_scales import set_log_y_scale
from riskmc.reporting.figures.curve_styles import CurveStyle
from riskmc.reporting.figures.curves import Curve, Panel
from riskmc.reporting.figures.options import PlotOptions
from riskmc.reporting.figures.panel import apply_user_limits, set_category_ticks
from riskmc.reporting.figures.risk_plot import PanelPlot
from riskmc.reporting.figures.theme import GREY
from riskmc.reporting.name_formatter import NameFormatter
from riskmc.reporting.option_names import format_option
from riskmc.reporting.rows import POSITION_COLUMN, ResultRows
from riskmc.results.arrow import build_list_array, build_numeric_array
from riskmc.results.migration import add_estimator_columns
from riskmc.results.replicate_samples import ReplicateSamples

SAMPLE_INDEX_COLUMN = "sample index"
"""The column that holds each row's index into `ReplicateSamples.samples`. No parameter can have its name."""
MAX_BOXES_PER_PANEL = 200
MAX_OUTLIERS_PER_BOX = 200
CATEGORY_WIDTH = 0.8
"""The width that the boxes of one category share, where categories are 1 apart."""
BOX_WIDTH_FRACTION = 0.8
BOX_ALPHA = 0.25
OUTLIER_ALPHA = 0.4
OUTLIER_MARKER_SIZE = 2
LINE_WIDTH = 0.8


def build_sample_rows(replicates: ReplicateSamples, column: str) -> ResultRows:
    """Return rows that can be selected like a result table's. `column` holds each count of finite values."""
    finite_counts = [np.isfinite(sample).sum(axis=0, dtype=float) for sample in replicates.samples]
    counts = [np.where(count > 0, count, np.nan) for count in finite_counts]
    added_columns = {
        "replicates": build_numeric_array(np.array(list(map(len, replicates.samples)))),
        SAMPLE_INDEX_COLUMN: build_numeric_array(np.arange(len(counts))),
        column: build_list_array([count[None] for count in counts])
        if replicates.is_vector
        else build_numeric_array(np.concatenate(counts)),
    }
    table = replicates.rows
    for name, values in added_columns.items():
        table = table.append_column(name, values)
    return ResultRows(add_estimator_columns(table))


def _describe_omitted_values(rows: ResultRows, column: str) -> str:
    """Return a sentence on the replicates that the boxes omit, or "" if there are none."""
    omitted_fractions = 1 - rows.get_numbers(column) / rows.get_numbers("replicates")
    max_fractions: dict[str, float] = {}
    for row_index in np.flatnonzero(omitted_fractions > 0).tolist():
        estimator = rows["estimator"][row_index]
        max_fractions[estimator] = max(max_fractions.get(estimator, 0), omitted_fractions[row_index])
    listing = "; ".join(f"{name}, up to {100 * fraction:.3g}%" for name, fraction in max_fractions.items())
    return listing and f"Omitted replicates (dropped, undefined or infinite): {listing}."


def _convert_to_categories(panel: Panel) -> Panel:
    """Return `panel` with a category for each x, and one for the estimators that lack the parameter x."""
    if panel.tick_labels:
        return panel
    x_values = np.unique(np.concatenate([curve.x for curve in panel.curves]))  # NaN sorts last.
    texts = ["none" if np.isnan(x) else labels.format_value(x) for x in x_values.tolist()]
    curves = [replace(curve, x=np.searchsorted(x_values, curve.x).astype(float)) for curve in panel.curves]
    return replace(panel, curves=curves, tick_labels=list(labels.round_labels(texts)))


def _draw_box(axes: Axes, sample: FloatArray, x: float, width: float, style: CurveStyle) -> None:
    """Draw one box, with the marker of `style` at the mean."""
    (statistics,) = boxplot_stats(sample)
    outliers = np.sort(statistics["fliers"])
    ranks = np.linspace(0, outliers.size - 1, min(outliers.size, MAX_OUTLIERS_PER_BOX))
    line = {"color": style.colour, "linewidth": LINE_WIDTH}
    marker = {"markerfacecolor": style.colour, "markeredgewidth": 0}
    axes.bxp(
        [statistics | {"fliers": outliers[ranks.round().astype(int)]}],
        [x],
        widths=width,
        patch_artist=True,
        showmeans=True,
        manage_ticks=False,
        boxprops={
            "facecolor": to_rgba(style.colour, BOX_ALPHA),
            "edgecolor": style.colour,
            "linewidth": LINE_WIDTH,
        },
        whiskerprops=line,
        capprops=line,
        medianprops=line | {"linewidth": 2 * LINE_WIDTH, "solid_capstyle": "butt"},
        meanprops=marker
        | {"marker": style.marker, "markersize": 1.3 * matplotlib.rcParams["lines.markersize"]},
        flierprops=marker | {"marker": "o", "markersize": OUTLIER_MARKER_SIZE, "alpha": OUTLIER_ALPHA},
    )


class BoxPlot(PanelPlot):
    """A box for each row of a study, or for each element of its vector."""

    def __init__(
        self,
        rows: ResultRows,
        samples: list[FloatArray],
        x_column: str | None,
        y_column: str,
        names: NameFormatter,
        options: PlotOptions,
    ) -> None:
        """Group the rows, and validate that they can be drawn.

        Args:
            rows: A selection of the rows from `build_sample_rows`, with vectors unrolled.
            samples: The samples from which those rows were built.
            x_column, y_column, names, options: As for `PanelPlot`.
        """
        self._samples = samples
        super().__init__(rows, x_column, y_column, names, options, _describe_omitted_values(rows, y_column))
        box_count = max(sum(curve.x.size for curve in panel.curves) for panel in self._panels)
        if box_count > MAX_BOXES_PER_PANEL:
            raise RiskmcError(
                f"a panel can hold at most {MAX_BOXES_PER_PANEL} boxes; got {box_count:,}. "
                f'Select fewer with {format_option("where")}, as in "position<=10" or '
                '"estimator=james_stein".'
            )
        if options.is_log_y:
            self._check_log_scale()

    @override
    def _adapt_panel(self, panel: Panel) -> Panel:
        return _convert_to_categories(panel)

    def _get_sample(self, row_index: int) -> FloatArray:
        """Return the finite values of one box."""
        rows = self._rows
        element_index = rows[POSITION_COLUMN][row_index] - 1 if rows.unrolled_columns else 0
        values: FloatArray = self._samples[rows[SAMPLE_INDEX_COLUMN][row_index]][:, element_index]
        return values[np.isfinite(values)]

    def _check_log_scale(self) -> None:
        """Raise if a log scale cannot show the values. Warn if it cuts off zeros."""
        curves = (curve for panel in self._panels for curve in panel.curves)
        samples = (self._get_sample(index) for curve in curves for index in curve.row_indices)
        extremes = np.array([(sample.min(), sample.max()) for sample in samples])
        if extremes.min() < 0 or extremes.max() == 0:
            raise RiskmcError(
                f'{format_option("log")} requires positive values, but "{self._y_column}" has '
                f"{extremes.min():g}. Remove {format_option('log')}."
            )
        if extremes.min() == 0:
            logger.warning(f"A log scale cannot show {self._y_column} = 0, so those boxes run off the axis.")

    @override
    def _has_markers(self) -> bool:
        return True

    @override
    def _draw_panel(self, axes: Axes, panel: Panel) -> LegendEntries:
        options = self._options
        if options.is_log_y:
            set_log_y_scale(axes)
        boxes_by_category: dict[float, list[tuple[Curve, int]]] = {}
        for curve in panel.curves:
            for x, row_index in zip(curve.x.tolist(), curve.row_indices.tolist(), strict=True):
                boxes_by_category.setdefault(x, []).append((curve, row_index))
        spacing = CATEGORY_WIDTH / max(map(len, boxes_by_category.values()))
        for x, boxes in boxes_by_category.items():
            for index, (curve, row_index) in enumerate(boxes):
                centre = x + spacing * (index - (len(boxes) - 1) / 2)
                style = self._styles.get_style(curve)
                _draw_box(axes, self._get_sample(row_index), centre, BOX_WIDTH_FRACTION * spacing, style)
        set_category_ticks(axes, panel)
        legend: LegendEntries = {}
        if options.reference is not None:
            axes.axhline(options.reference, color=GREY, linewidth=LINE_WIDTH, zorder=0)
            legend["reference"] = Line2D([], [], color=GREY, linewidth=LINE_WIDTH)
        apply_user_limits(axes, options)
        return legend
