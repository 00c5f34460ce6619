"""The figure of `riskmc shrink`: observed (raw) values and shrunk estimates, as a forest or funnel plot."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, Locator, LogLocator, MaxNLocator, NullFormatter

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.reporting.figures.extreme_labels import draw_margin_labels, select_extremes
from riskmc.reporting.figures.theme import COLOURS, GREY, ArtistProperties
from riskmc.reporting.figures.tick_spacing import NonOverlappingLocator

MAX_FOREST_ROW_COUNT = 50
"""The number of rows above which the figure is a funnel plot."""
FOREST_INTERVAL_OFFSET = 0.17
"""The vertical distance of each of a row's two intervals from its centre, where rows are 1 apart."""
MIN_FOREST_AXIS_FRACTION = 0.3
"""The share of the axis that the points and shrunk intervals must span, or the raw intervals are cropped."""
AXIS_MARGIN_FRACTION = 0.05
MAX_FUNNEL_INTERVAL_COUNT = 300
MAX_FUNNEL_POINT_COUNT = 20_000
"""The number of rows above which a funnel plot shows both tails and an evenly spaced sample of the rest."""
FUNNEL_TAIL_POINT_COUNT = MAX_FUNNEL_POINT_COUNT // 20
MIN_POINT_COUNT_FOR_SMALL_MARKERS = 1000
MAX_VECTOR_POINT_COUNT = 2000
"""The number of points above which they are rasterised in a PDF or SVG."""
MAX_LINEAR_AXIS_RATIO = 20
"""The ratio of the largest x to the smallest above which the x axis of a funnel plot is logarithmic."""
MIN_SHARED_AXIS_FRACTION = 0.1
"""The range of the estimates, relative to that of the raw values, below which they get their own y axis."""
FUNNEL_PANEL_WIDTH = 3.5
"""The width in inches of each panel of a funnel plot, without the labels of its extremes."""
FUNNEL_HEIGHT = 3.4
PREDICTION_PANEL_WIDTH = 2
"""The width in inches of the panel for the rows that have an estimate but no raw value."""
SHARE_MARKERS = ("D", "s")
"""The outlines of the rows of each share."""


@dataclass(frozen=True)
class ShrinkagePlotData:
    """The raw values and the estimates of n rows of data. Each array has shape (n,) unless stated."""

    build_row_labels: Callable[[IntArray], Sequence[str]]
    """A function that returns a distinct label for each of the given row indices."""
    should_label_extremes: bool
    """True if a funnel plot labels its highest and lowest rows. A forest plot always labels every row."""
    group_indices: IntArray
    """The index in `group_names` of each row's group, a subset of the data that is shrunk separately."""
    group_names: Sequence[str]
    raw: FloatArray
    """The raw values, with NaN for a row whose estimate is a prediction."""
    estimates: FloatArray
    scale: FloatArray
    """The standard error, exposure or number of trials of each row."""
    scale_name: str
    value_name: str
    """The axis label of the raw values and the estimates."""
    is_log_scale: bool
    """True if the axis of the values is logarithmic."""
    share_members: Mapping[str, BoolArray]
    """A mask of the rows that are selected for the top or bottom share, by legend label."""
    level: float | None
    """The confidence level of the intervals, or None if there are none."""
    raw_bounds: FloatArray | None
    """The lower and upper confidence bounds of the raw values, of shape (2, n)."""
    estimate_bounds: FloatArray | None
    """The lower and upper bounds of the estimates, of shape (2, n)."""

    @property
    def is_coloured_by_group(self) -> bool:
        """True if a funnel plot has several groups, and a colour for each."""
        return 1 < len(self.group_names) <= len(COLOURS)

    @property
    def needs_separate_axis(self) -> bool:
        """True if the estimates and their intervals would be a flat line on the axis of the raw values."""
        raw = self.raw[~np.isnan(self.raw)]
        shrunk = self.estimates if self.estimate_bounds is None else self.estimate_bounds
        if self.is_log_scale:
            raw, shrunk = np.log(raw), np.log(shrunk)
        return bool(raw.size and 0 < np.ptp(shrunk) < MIN_SHARED_AXIS_FRACTION * np.ptp(raw))

    @property
    def interval_suffix(self) -> str:
        """The text that a label gains if intervals are drawn."""
        return f", with {100 * self.level:g}% interval" if self.level else ""


def _build_linear_locators() -> list[Locator]:
    """Return locators of evenly spaced ticks, from the most ticks to the fewest."""
    return [MaxNLocator(count, steps=(1, 2, 2.5, 5, 10)) for count in (6, 4, 3, 2)]


def _set_decimal_log_ticks(axis: Axis, values: FloatArray) -> None:
    """Label a log `axis` with decimal numbers such as 1, 2 and 5, spaced for the range of `values`."""
    decade_count = np.log10(np.nanmax(values) / np.nanmin(values))
    locators: Sequence[Locator]
    if decade_count > 2.5:
        locators = [LogLocator(), LogLocator(numticks=4)]
    elif decade_count > 0.8:
        locators = [LogLocator(subs=subs) for subs in ((1, 2, 5), (1, 3), (1,))]
    else:
        locators = _build_linear_locators()
    axis.set_major_locator(NonOverlappingLocator(locators) if isinstance(axis, XAxis) else locators[0])
    axis.set_major_formatter(FormatStrFormatter("%g"))
    axis.set_minor_formatter(NullFormatter())


def _draw_forest_points(
    axes: Axes, x: FloatArray, bounds: FloatArray | None, y: FloatArray, properties: ArtistProperties
) -> None:
    """Draw points at (x, y), with horizontal intervals if there are `bounds`."""
    if bounds is not None:
        axes.hlines(y, bounds[0], bounds[1], color=properties["color"], linewidth=1)
    axes.plot(x, y, "o", markersize=4, **properties)


def _mark_share_members(
    axes: Axes, x: FloatArray, y: FloatArray, drawn_indices: IntArray, data: ShrinkagePlotData
) -> list[Artist]:
    """Outline the points of each share among `drawn_indices`, and return a legend handle for each share."""
    handles: list[Artist] = []
    size = 5 if drawn_indices.size < MIN_POINT_COUNT_FOR_SMALL_MARKERS else 2
    colour = "black" if data.is_coloured_by_group else COLOURS[1]
    for (label, mask), marker in zip(data.share_members.items(), SHARE_MARKERS, strict=False):
        indices = drawn_indices[mask[drawn_indices]]
        properties: ArtistProperties = {"color": colour, "fillstyle": "none", "markeredgewidth": 0.8}
        handles += axes.plot(x[indices], y[indices], marker, markersize=size, label=label, **properties)
    return handles


def _crop_raw_intervals(axes: Axes, data: ShrinkagePlotData) -> None:
    """Fit the x axis to all but the raw intervals, if those would leave the rest too little of it."""
    if data.estimate_bounds is None:
        return
    values = np.r_[data.raw, data.estimate_bounds.ravel()]
    low = np.nanmin(values)
    high = np.nanmax(values)
    if 0 < high - low < MIN_FOREST_AXIS_FRACTION * np.ptp(axes.get_xlim()):
        margin = AXIS_MARGIN_FRACTION * (high - low)
        axes.set_xlim(low - margin, high + margin)


def _draw_forest_plot(figure: Figure, data: ShrinkagePlotData) -> None:
    """Draw one labelled line for each row, sorted by group and then by estimate."""
    order = np.lexsort((data.estimates, -data.group_indices))
    y = np.argsort(order).astype(float)
    axes = figure.subplots()
    figure.set_size_inches(6, 1.3 + 0.24 * order.size)
    offset = FOREST_INTERVAL_OFFSET if data.level else 0.0
    raw_y = y + offset
    estimate_y = y - offset
    axes.plot([data.raw, data.estimates], [raw_y, estimate_y], color=GREY, linewidth=0.5, linestyle=":")
    raw_properties = {"label": f"Raw{data.interval_suffix}", "color": GREY, "markerfacecolor": "white"}
    estimate_properties = {"label": f"Shrunk{data.interval_suffix}", "color": COLOURS[0]}
    _draw_forest_points(axes, data.raw, data.raw_bounds, raw_y, raw_properties)
    _draw_forest_points(axes, data.estimates, data.estimate_bounds, estimate_y, estimate_properties)
    _mark_share_members(axes, data.estimates, estimate_y, order, data)
    axes.set_yticks(y, data.build_row_labels(np.arange(order.size)))
    axes.set(xlabel=data.value_name, ylim=(-0.7, order.size - 0.3))
    if data.is_log_scale:
        axes.set_xscale("log")
        _set_decimal_log_ticks(axes.xaxis, np.array(axes.get_xlim()))
    else:
        _crop_raw_intervals(axes, data)
    figure.legend(loc="outside upper center", ncols=2)


@dataclass(frozen=True, kw_only=True)
class _FunnelPanel:
    """One scatter plot of a funnel plot. `x` and `y` have an element for every row of the data."""

    axes: Axes
    x: FloatArray
    y: FloatArray
    row_indices: IntArray
    """The rows that are drawn."""
    labelled_indices: IntArray
    """The rows that are labelled, in increasing order of `y`."""


def _sample_rows(values: FloatArray) -> IntArray:
    """Return the indices of the rows to draw, in increasing order of `values`, without those that are NaN."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    if order.size <= MAX_FUNNEL_POINT_COUNT:
        return order
    tail_count = FUNNEL_TAIL_POINT_COUNT
    step = math.ceil((order.size - 2 * tail_count) / (MAX_FUNNEL_POINT_COUNT - 2 * tail_count))
    return np.concatenate([order[:tail_count], order[tail_count:-tail_count:step], order[-tail_count:]])


def _compute_ranks(values: FloatArray) -> FloatArray:
    """Return the rank of each value, from 1. NaN ranks last."""
    return np.argsort(np.argsort(values)).astype(np.float64) + 1


def _select_labelled_rows(data: ShrinkagePlotData, values: FloatArray, tie_breakers: FloatArray) -> IntArray:
    """Return the indices of the extremes of `values`, or no indices if the plot has no labels."""
    return select_extremes(values, tie_breakers) if data.should_label_extremes else np.empty(0, np.int64)


def _format_sample_suffix(drawn_count: int, row_count: int) -> str:
    """Return the text that a title gains if its panel shows a sample of the rows."""
    return f" ({drawn_count:,} of {row_count:,} rows)" if drawn_count < row_count else ""


def _draw_points(panel: _FunnelPanel, data: ShrinkagePlotData, colour: str) -> None:
    """Draw the points of a panel in the colours of their groups, or else in `colour`."""
    indices = panel.row_indices
    markers: ArtistProperties = {
        "s": 9 if indices.size < MIN_POINT_COUNT_FOR_SMALL_MARKERS else 2,
        "linewidths": 0,
        "rasterized": indices.size > MAX_VECTOR_POINT_COUNT,
        "zorder": 2,
    }
    if not data.is_coloured_by_group:
        panel.axes.scatter(panel.x[indices], panel.y[indices], color=colour, **markers)
        return
    for group_index, name in enumerate(data.group_names):
        members = indices[data.group_indices[indices] == group_index]
        panel.axes.scatter(
            panel.x[members], panel.y[members], color=COLOURS[group_index], label=name, **markers
        )


def _draw_intervals(panel: _FunnelPanel, data: ShrinkagePlotData, required_indices: IntArray) -> None:
    """Draw the intervals of `required_indices`, and of samples of the shares and of all rows."""
    if data.estimate_bounds is None:
        return
    order = panel.row_indices[np.argsort(panel.x[panel.row_indices], kind="stable")]
    indices = np.union1d(order[:: math.ceil(order.size / MAX_FUNNEL_INTERVAL_COUNT)], required_indices)
    for mask in data.share_members.values():
        indices = np.union1d(indices, order[mask[order]][:: 1 + mask.sum() // MAX_FUNNEL_INTERVAL_COUNT])
    low, high = data.estimate_bounds[:, indices]
    is_dense = order.size >= MIN_POINT_COUNT_FOR_SMALL_MARKERS  # The points would then hide the intervals.
    colour = "black" if is_dense else GREY if data.is_coloured_by_group else COLOURS[0]
    zorder = 3 if is_dense else 1
    panel.axes.vlines(panel.x[indices], low, high, color=colour, linewidth=0.6, alpha=0.3, zorder=zorder)
    if panel.labelled_indices.size:
        low, high = data.estimate_bounds[:, panel.labelled_indices]
        panel.axes.vlines(panel.x[panel.labelled_indices], low, high, color="black", linewidth=0.8, zorder=3)


def _draw_observed_panels(raw_axes: Axes, estimate_axes: Axes, data: ShrinkagePlotData) -> list[_FunnelPanel]:
    """Draw raw values and their estimates, against `data.scale` or, if it is constant, the rank."""
    has_raw_value = ~np.isnan(data.raw)
    has_constant_scale = np.ptp(data.scale[has_raw_value]) == 0
    x = _compute_ranks(data.raw) if has_constant_scale else data.scale
    estimates = np.where(has_raw_value, data.estimates, np.nan)
    raw_extremes = _select_labelled_rows(data, data.raw, estimates)
    estimate_extremes = _select_labelled_rows(data, estimates, data.raw)
    extremes = np.union1d(raw_extremes, estimate_extremes)
    indices = np.union1d(_sample_rows(data.raw), extremes)
    raw_panel = _FunnelPanel(
        axes=raw_axes, x=x, y=data.raw, row_indices=indices, labelled_indices=raw_extremes
    )
    estimate_panel = _FunnelPanel(
        axes=estimate_axes, x=x, y=estimates, row_indices=indices, labelled_indices=estimate_extremes
    )
    estimate_axes.sharex(raw_axes)
    _draw_points(raw_panel, data, GREY)
    _draw_points(estimate_panel, data, COLOURS[0])
    _draw_intervals(estimate_panel, data, extremes)

    x_label = "Rank of the raw value" if has_constant_scale else data.scale_name
    raw_axes.set(title=f"Raw{_format_sample_suffix(indices.size, int(has_raw_value.sum()))}", xlabel=x_label)
    estimate_axes.set(title=f"Shrunk{data.interval_suffix}", xlabel=x_label)
    if not has_constant_scale and x[indices].max() > MAX_LINEAR_AXIS_RATIO * x[indices].min():
        raw_axes.set_xscale("log")
        _set_decimal_log_ticks(raw_axes.xaxis, x[indices])
    else:
        raw_axes.xaxis.set_major_locator(NonOverlappingLocator(_build_linear_locators()))
    return [raw_panel, estimate_panel]


def _draw_prediction_panel(axes: Axes, data: ShrinkagePlotData) -> _FunnelPanel:
    """Draw the estimates of the rows that have no raw value, against their rank."""
    is_prediction = np.isnan(data.raw)
    predictions = np.where(is_prediction, data.estimates, np.nan)
    ranks = _compute_ranks(predictions)
    extremes = _select_labelled_rows(data, predictions, ranks)
    indices = np.union1d(_sample_rows(predictions), extremes)
    panel = _FunnelPanel(axes=axes, x=ranks, y=predictions, row_indices=indices, labelled_indices=extremes)
    _draw_points(panel, data, COLOURS[0])
    _draw_intervals(panel, data, extremes)
    sample_suffix = _format_sample_suffix(indices.size, int(is_prediction.sum()))
    axes.set(title="No raw value", xlabel=f"Rank{sample_suffix}")
    axes.xaxis.set_major_locator(MaxNLocator(3, integer=True, min_n_ticks=1))
    return panel


def _label_extremes(panel: _FunnelPanel, data: ShrinkagePlotData) -> float:
    """Circle and label the extremes of a panel, and return the width of the labels in inches."""
    indices = panel.labelled_indices
    x = panel.x[indices]
    y = panel.y[indices]
    panel.axes.scatter(x, y, s=14, facecolors="none", edgecolors="black", linewidths=0.7, zorder=4)
    return draw_margin_labels(panel.axes, np.column_stack([x, y]), data.build_row_labels(indices))


def _draw_funnel_plot(figure: Figure, data: ShrinkagePlotData) -> None:
    """Draw raw values and estimates side by side, with a further panel for any rows with no raw value."""
    is_prediction = np.isnan(data.raw)
    widths = [] if is_prediction.all() else [FUNNEL_PANEL_WIDTH, FUNNEL_PANEL_WIDTH]
    if is_prediction.any():
        widths.append(PREDICTION_PANEL_WIDTH if widths else FUNNEL_PANEL_WIDTH)
    all_axes = figure.subplots(
        1, len(widths), sharey=not data.needs_separate_axis, squeeze=False, width_ratios=widths
    )[0]
    panels = [] if is_prediction.all() else _draw_observed_panels(all_axes[0], all_axes[1], data)
    if is_prediction.any():
        panels.append(_draw_prediction_panel(all_axes[-1], data))

    first_axes = panels[0].axes
    first_axes.set_ylabel(data.value_name)
    if data.is_log_scale:
        for axes in all_axes:
            axes.set_yscale("log")
            _set_decimal_log_ticks(axes.yaxis, np.array(axes.get_ylim()))
    if data.is_coloured_by_group:
        handles, names = first_axes.get_legend_handles_labels()
        figure.legend(handles, names, loc="outside lower center", ncols=min(4, len(names)), markerscale=2)
    share_handles = [
        _mark_share_members(panel.axes, panel.x, panel.y, panel.row_indices, data) for panel in panels
    ]
    if data.share_members:
        figure.legend(handles=share_handles[0], loc="outside upper center", ncols=2)
    label_width = sum(_label_extremes(panel, data) for panel in panels if panel.labelled_indices.size)
    figure.set_size_inches(sum(widths) + label_width, FUNNEL_HEIGHT)


def draw_shrinkage(figure: Figure, data: ShrinkagePlotData) -> None:
    """Draw `data` on an empty `figure`: as a forest plot if it has few rows, and else as a funnel plot."""
    if data.raw.size <= MAX_FOREST_ROW_COUNT:
        _draw_forest_plot(figure, data)
    else:
        _draw_funnel_plot(figure, data)
