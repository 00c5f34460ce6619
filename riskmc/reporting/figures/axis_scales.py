"""The scales, tick formats and y limits of the panels of a risk plot."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import (
    FuncFormatter,
    LogFormatter,
    LogFormatterSciNotation,
    LogLocator,
    MaxNLocator,
    NullFormatter,
)

from riskmc.arrays import FloatArray
from riskmc.reporting.figures.curves import Panel
from riskmc.reporting.figures.options import PlotOptions
from riskmc.reporting.figures.y_values import YValues
from riskmc.reporting.rows import ResultRows

DECIMAL_FORMATTER = FuncFormatter(lambda value, _: f"{value:g}")
INTEGER_COLUMNS = ("k", "position", "trials", "theta_count")
"""The result columns that get only integer ticks on a linear x axis. "position" is an index in a vector."""
MIN_LOG_SCALE_RATIO = 30
"""The minimum ratio of the largest value to the smallest for an automatic log scale."""
MAX_LOG_SCALE_MEDIAN_FRACTION = 0.2
"""The fraction of the largest value that the median must be below for an automatic log scale."""
MIN_DECADE_TICK_RATIO = 200
"""The ratio from which the powers of ten are enough ticks for a log x axis."""
MAX_DECIMAL_X_TICK = 50_000
"""The largest x of a log axis whose tick labels are decimals instead of powers of ten."""
MIN_RELATIVE_Y_RANGE = 1e-9
"""The relative range of y values below which they are constant up to rounding."""
LOG_AXIS_MARGIN_FACTOR = 1.5
MIN_CURVE_HEIGHT_FRACTION = 0.3
"""The fraction of the y range that the curves must span for the ordinary estimator to stay in view."""
MIN_INTERVAL_WIDTH_FRACTION = 1e-9
"""The floor on the median width of the confidence intervals, as a fraction of the y range."""
MARGIN_FRACTION = 0.05
NOTE_MARGIN_FRACTION = 0.17
"""The margin on the side where a note gives the value of an out-of-range reference line."""


class DecimalLogFormatter(LogFormatter):
    """A formatter for the minor ticks of a log axis of few decades, which writes 0.6 instead of 6e-01."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        is_labelled = bool(super().__call__(x, pos))
        return f"{x:g}" if is_labelled else ""


def is_log_spaced(values: FloatArray) -> bool:
    """Return whether the finite `values` are positive and spread more evenly on a log scale."""
    distinct = np.unique(values[np.isfinite(values)])
    return bool(
        distinct.size > 2
        and 0 < MIN_LOG_SCALE_RATIO * distinct[0] <= distinct[-1]
        and np.median(distinct) < MAX_LOG_SCALE_MEDIAN_FRACTION * distinct[-1]
    )


def set_log_y_scale(axes: Axes) -> None:
    """Put the y axis on a log scale, with decimal tick labels."""
    axes.set_yscale("log", nonpositive="clip")
    minor_formatter = DecimalLogFormatter(minor_thresholds=(2, 0.5))
    axes.yaxis.set(major_formatter=DECIMAL_FORMATTER, minor_formatter=minor_formatter)


def set_axis_scales(axes: Axes, panel: Panel, options: PlotOptions) -> None:
    """Select a linear or log scale for each axis, with its tick format.

    Args:
        axes: The axes of the panel.
        panel: The curves, whose x values decide the x scale.
        options: The user's options, which decide the y scale.
    """
    if options.is_log_y:
        set_log_y_scale(axes)
    x = np.concatenate([curve.x for curve in panel.curves])
    if is_log_spaced(x) and all(limit is None or limit > 0 for limit in options.xlim or ()):
        axes.set_xscale("log")
        axes.xaxis.set(major_formatter=DECIMAL_FORMATTER, minor_formatter=NullFormatter())
        if np.nanmax(x) > MAX_DECIMAL_X_TICK:  # Longer labels would overlap.
            axes.xaxis.set_major_formatter(LogFormatterSciNotation())
        if np.nanmax(x) < MIN_DECADE_TICK_RATIO * np.nanmin(x):
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    elif panel.x_column in INTEGER_COLUMNS and not (x % 1 > 0).any():  # A quantile's position is fractional.
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def fit_log_y_limits(axes: Axes, panel: Panel, y: YValues) -> None:
    """Fit a log y axis to the positive values, so that an interval that reaches 0 does not stretch it.

    Args:
        axes: The axes of the panel.
        panel: The curves on `axes`.
        y: The estimates, bounds, exact values and reference line of all rows of the result table.
    """
    row_indices = np.concatenate([curve.row_indices for curve in panel.curves])
    all_values = np.array([y.estimate, y.exact, y.reference, y.low, y.high])
    values = all_values[:, row_indices]
    is_nonpositive = y.is_zero(all_values)[:, row_indices]  # Up to rounding error.
    positive = values[~is_nonpositive & np.isfinite(values)]
    if is_nonpositive.any() and positive.size:
        axes.set_ylim(positive.min() / LOG_AXIS_MARGIN_FACTOR, positive.max() * LOG_AXIS_MARGIN_FACTOR)


def fit_linear_y_limits(axes: Axes, rows: ResultRows, panel: Panel, y: YValues) -> None:
    """Set y limits that exclude the ordinary estimator's line or curve, if it would flatten the other curves.

    Args:
        axes: The axes of the panel.
        rows: The result table, whose column "builtin" names each row's built-in estimator.
        panel: The curves on `axes`.
        y: The y values of all table rows, with the ordinary estimator as the reference.
    """
    indices = np.concatenate([curve.row_indices for curve in panel.curves])
    if panel.x_column != "estimator":
        indices = indices[[rows["builtin"][index] != "ordinary" for index in indices]]
    is_finite = np.isfinite(y.estimate[indices] + y.low[indices] + y.high[indices] + y.reference[indices])
    indices = indices[is_finite]
    if not indices.size:
        return
    low = y.low[indices].min()
    high = y.high[indices].max()
    ordinary = y.reference[indices]
    curve_range = high - low
    full_range = max(high, ordinary.max()) - min(low, ordinary.min())
    interval_width = max(
        np.median(y.high[indices] - y.low[indices]), MIN_INTERVAL_WIDTH_FRACTION * full_range
    )
    # Zooming in on curves that vary only by Monte Carlo error would show nothing.
    has_variation = np.ptp(y.estimate[indices]) > 2 * interval_width
    if has_variation and curve_range < MIN_CURVE_HEIGHT_FRACTION * full_range:
        is_ordinary_above = ordinary.max() > high
        bottom_margin = MARGIN_FRACTION if is_ordinary_above else NOTE_MARGIN_FRACTION
        top_margin = NOTE_MARGIN_FRACTION if is_ordinary_above else MARGIN_FRACTION
        axes.set_ylim(low - bottom_margin * curve_range, high + top_margin * curve_range)


def widen_constant_y_limits(axes: Axes) -> None:
    """Widen y limits that span only rounding error, whose tick labels would otherwise have 13 digits."""
    bottom, top = axes.get_ylim()
    if abs(top - bottom) < MIN_RELATIVE_Y_RANGE * abs(top):
        margin = MARGIN_FRACTION * abs(top)
        axes.set_ylim(bottom - margin, top + margin)
