"""Assembly of the figure of `riskmc plot`: its grid of panels, titles, axis labels and legend.

All widths and heights are in inches.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Literal, cast, override

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D

from riskmc.arrays import BoolArray
from riskmc.errors import RiskmcError, format_count, logger, make_unknown_name_error, truncate_text
from riskmc.reporting import context, labels
from riskmc.reporting.figures.annotations import LegendEntries
from riskmc.reporting.figures.axis_scales import DECIMAL_FORMATTER
from riskmc.reporting.figures.curve_styles import choose_styles
from riskmc.reporting.figures.curves import CATEGORICAL_COLUMNS, Panel, arrange_panels
from riskmc.reporting.figures.options import PlotOptions
from riskmc.reporting.figures.panel import draw_panel, has_markers, has_rotated_ticks
from riskmc.reporting.figures.saving import StandaloneFigure
from riskmc.reporting.figures.theme import apply_rc_params, escape_text, is_customised, wrap_label
from riskmc.reporting.figures.y_values import YValues, compute_y_values
from riskmc.reporting.incidents import describe_failures
from riskmc.reporting.name_formatter import NameFormatter
from riskmc.reporting.option_names import format_option
from riskmc.reporting.rows import ResultRows
from riskmc.reporting.selection import RISK_PER_COORDINATE
from riskmc.reporting.terminal import escape_unprintable

POINTS_PER_INCH = 72
MEAN_CHARACTER_WIDTH_EM = 0.54
"""The width of an average character, as a fraction of the font size."""
MIN_LINE_LENGTH = 12
"""The minimum number of characters on a line of a title or a legend label."""
MAX_TITLE_LENGTH = 300
TITLE_MARGIN_CHARACTERS = 6
TITLE_WIDTH_PER_AXES_WIDTH = 1.2
"""The width at which a title wraps on an Axes that the user supplies, relative to that Axes."""
MAX_LEGEND_LINE_LENGTH = 48
MAX_LEGEND_COLUMN_COUNT = 6
MAX_LEGEND_WIDTH_FRACTION = 0.97
LEGEND_PADDING = 0.1
SINGLE_COLUMN_FIGURE_WIDTH = 5.2
DEFAULT_PANEL_WIDTH = 3.2
MIN_PANEL_WIDTH = 2.0
MIN_PANEL_HEIGHT = 1.8
MAX_PANEL_HEIGHT = 3.3
PANEL_ASPECT_RATIO = 0.8
"""The default height of a panel divided by its width."""
STACKED_PANEL_ASPECT_RATIO = 0.55
"""The aspect ratio of several panels in a single column."""
ROTATED_TICKS_HEIGHT = 1.1
"""The height added to a panel whose tick labels are rotated."""
TITLE_LINE_HEIGHT = 0.2
DEFAULT_GRID_COLUMN_COUNT = 3
MAX_GRID_COLUMN_COUNT = 4


def _get_font_size_inches(key: Literal["axes.titlesize", "legend.fontsize"]) -> float:
    """Return the font size of the Matplotlib setting `key`."""
    return FontProperties(size=matplotlib.rcParams[key]).get_size_in_points() / POINTS_PER_INCH


def _escape_user_text(text: str) -> str:
    """Escape a title or an axis label, without truncating it or changing its line breaks."""
    return escape_text("\n".join(map(escape_unprintable, str(text).split("\n"))))


def _wrap_title(title: str, width: float) -> str:
    """Wrap a generated `title` to fit `width`."""
    character_count = int(width / (MEAN_CHARACTER_WIDTH_EM * _get_font_size_inches("axes.titlesize")))
    return wrap_label(
        title, max(MIN_LINE_LENGTH, character_count - TITLE_MARGIN_CHARACTERS), max_length=MAX_TITLE_LENGTH
    )


def _list_estimators(rows: ResultRows, mask: BoolArray) -> str:
    """Return the names of the estimators in the rows of `mask`, for a warning."""
    return truncate_text(
        escape_unprintable(", ".join(rows.select_rows(mask).get_distinct_values("estimator"))), 200
    )


def _find_rows_with_value(rows: ResultRows, column_name: str, is_log_y: bool) -> BoolArray:
    """Return a mask of the rows in which `column_name` is not missing, or raise if it cannot be plotted."""
    if column_name not in rows:
        plottable = [
            name for name in rows.table.column_names if rows.is_numeric(name) or rows.is_vector(name)
        ]
        raise make_unknown_name_error(format_option("value"), column_name, [*plottable, RISK_PER_COORDINATE])
    values = rows.get_numbers(column_name)
    has_value = ~np.isnan(values)
    if not has_value.any():
        raise RiskmcError(f'"{column_name}" is empty in every row. Choose another {format_option("value")}.')
    if is_log_y and (column_name.endswith("excess") or (values < 0).any()):
        raise RiskmcError(
            f'{format_option("log")} requires positive values, but "{column_name}" may be negative. '
            f"Remove {format_option('log')}, or set {format_option('value')} to risk_ratio."
        )
    if not has_value.all():
        logger.warning(
            f"Omitted {format_count(int((~has_value).sum()), 'row')} with no {column_name}, from: "
            f"{_list_estimators(rows, ~has_value)}."
        )
    return has_value


def _mask_zeros_for_log_scale(rows: ResultRows, y: YValues) -> YValues:
    """Return `y` without its zeros, with a warning. Raise if no value remains."""
    masked = y.mask_zeros()
    if np.isnan(masked.estimate).all():
        raise RiskmcError(
            f'{format_option("log")} requires positive values, but "{y.column_name}" is 0 in every row. '
            f"Remove {format_option('log')}."
        )
    is_omitted = np.isnan(masked.estimate) & ~np.isnan(y.estimate)
    if is_omitted.any():
        points = f"{format_count(int(is_omitted.sum()), 'point')} of {_list_estimators(rows, is_omitted)}"
        logger.warning(f"Omitted {points}: a log scale cannot show {y.column_name} = 0.")
    return masked


def _filter_panel(panel: Panel, mask: BoolArray) -> Panel:
    """Return `panel` with only the table rows in `mask`, and without the curves that become empty."""
    curves = []
    for curve in panel.curves:
        is_kept = mask[curve.row_indices]
        if is_kept.any():
            curves.append(replace(curve, row_indices=curve.row_indices[is_kept], x=curve.x[is_kept]))
    return replace(panel, curves=curves)


def _find_default_column_count(rows: ResultRows, panels: Sequence[Panel]) -> int:
    """Return the number of grid columns: if possible, one for which each grid row shares a setting."""
    panel_count = len(panels)
    for column in rows.setting_columns:
        values = (rows[column][panel.curves[0].row_indices[0]] for panel in panels)
        run_length, *other_lengths = {len(list(run)) for _, run in groupby(values)}
        if not other_lengths and 1 < run_length < panel_count and run_length <= MAX_GRID_COLUMN_COUNT:
            return run_length
    return 2 if panel_count == 4 else min(panel_count, DEFAULT_GRID_COLUMN_COUNT)


def _choose_grid_column_count(
    panel_count: int, default_count: int, width: float | None, height: float | None
) -> int:
    """Return the number of panels side by side. For a fixed size, aim at an aspect ratio of 4:3."""
    if not (width and height):
        return min(default_count, max(1, int(width / MIN_PANEL_WIDTH))) if width else default_count

    def compute_cost(column_count: int) -> float:
        row_count = math.ceil(panel_count / column_count)
        width_to_height = (width / column_count) / (height / row_count)
        incomplete_row_penalty = 0.5 if panel_count % column_count else 0.0
        return abs(math.log(width_to_height * 3 / 4)) + incomplete_row_penalty

    return min(range(1, min(panel_count, MAX_GRID_COLUMN_COUNT) + 1), key=compute_cost)


def _merge_y_labels(figure: Figure, panel_axes: Sequence[Axes]) -> None:
    """Replace the identical y labels of the panels with one for the figure."""
    figure.supylabel(panel_axes[0].get_ylabel(), size=matplotlib.rcParams["axes.labelsize"])
    for axes in panel_axes:
        axes.set_ylabel("")


def _add_figure_legend(figure: Figure, entries: LegendEntries, width: float) -> float:
    """Add a legend below the panels, in as many columns as fit `width`, and return its height."""
    if not entries:
        return 0
    handle_width_em = matplotlib.rcParams["legend.handlelength"] + 1
    label_width_em = width / _get_font_size_inches("legend.fontsize") - handle_width_em
    character_count = int(label_width_em / MEAN_CHARACTER_WIDTH_EM)
    line_length = max(MIN_LINE_LENGTH, min(MAX_LEGEND_LINE_LENGTH, character_count))
    wrapped_labels = [wrap_label(label, line_length) for label in entries]
    for column_count in range(min(len(entries), MAX_LEGEND_COLUMN_COUNT), 0, -1):
        legend = figure.legend(
            entries.values(), wrapped_labels, loc="outside lower center", ncols=column_count
        )
        extent = legend.get_window_extent()
        if column_count == 1 or extent.width <= MAX_LEGEND_WIDTH_FRACTION * width * figure.dpi:
            break
        legend.remove()
    return float(extent.height / figure.dpi) + LEGEND_PADDING


class PanelPlot(ABC):
    """A column of a table, grouped into panels and curves. A subclass draws each panel."""

    def __init__(
        self,
        rows: ResultRows,
        x_column: str | None,
        y_column: str,
        names: NameFormatter,
        options: PlotOptions,
        failure_note: str,
    ) -> None:
        """Group the rows, and validate that they can be drawn.

        Args:
            rows: The selected rows of the result table.
            x_column: The column on the x axis, or None to choose one that varies.
            y_column: The column on the y axis.
            names: The formatter of column names and values, in plain text.
            options: The titles, size, y scale and reference line that the user chose.
            failure_note: A sentence on failed or omitted replicates, for the legend; or "".
        """
        self._rows = rows
        self._names = names
        self._options = options
        self._failure_note = failure_note
        self._y_column = y_column
        if self._failure_note:
            logger.warning(self._failure_note)
        has_value = _find_rows_with_value(rows, y_column, options.is_log_y)
        all_panels = list(map(self._adapt_panel, arrange_panels(rows, x_column, names)))
        # Styles are assigned before filtering, so that an estimator has the same style for any y_column.
        self._styles = choose_styles(rows, all_panels)
        filtered_panels = (_filter_panel(panel, has_value) for panel in all_panels)
        self._panels = [panel for panel in filtered_panels if panel.curves]
        if not self._panels:
            raise RiskmcError(
                f'"{y_column}" is empty in every plotted row. '
                f"Select other rows with {format_option('where')} or {format_option('x')}."
            )

    def _adapt_panel(self, panel: Panel) -> Panel:
        """Return the panel as this kind of plot lays it out."""
        return panel

    @abstractmethod
    def _has_markers(self) -> bool:
        """Return whether the curves on a numeric x axis have markers."""

    @abstractmethod
    def _draw_panel(self, axes: Axes, panel: Panel) -> LegendEntries:
        """Draw one panel, and return the legend entries of everything but its curves."""

    def _build_curve_legend(self) -> LegendEntries:
        """Return the legend entries of the curves. There are none if the x axis names the estimators."""
        panels = self._panels
        if panels[0].x_column == "estimator":
            return {}
        curves = [curve for panel in panels for curve in panel.curves]
        # With a colour scale, the legend has an entry for each estimator instead of each curve.
        drawn_labels = {curve.label for curve in curves} | {curve.estimator for curve in curves}
        is_categorical = all(panel.tick_labels for panel in panels)
        shows_markers = is_categorical or self._has_markers()
        return {
            label: Line2D(
                [],
                [],
                color=style.colour,
                marker=style.marker if shows_markers else "",
                linestyle="none" if is_categorical else style.line_style,
            )
            for label, style in self._styles.legend_styles.items()
            if label in drawn_labels
        }

    def _format_x_label(self, panel: Panel) -> str:
        """Return the unescaped x label of `panel`. By default a categorical axis has none."""
        if self._options.xlabel is not None:
            return self._options.xlabel
        return "" if panel.x_column in CATEGORICAL_COLUMNS else self._names.format_axis_label(panel.x_column)

    def _format_y_label(self) -> str:
        """Return the unescaped y label."""
        if self._options.ylabel is not None:
            return self._options.ylabel
        rows = self._rows
        column_name = self._y_column
        is_renamed = column_name in self._names.user_names
        if (
            column_name == "baseline_excess"
            and not is_renamed
            and rows.count_distinct_keys(["baseline"]) == 1
        ):
            return f"risk − risk of {self._names.format_value('baseline', rows['baseline'][0])}"
        return self._names.format_axis_label(column_name)

    def _format_full_title(self, panel_title: str = "") -> str:
        """Join the shared settings (model, loss, k, noise), `panel_title` and fixed estimator parameters."""
        rows = self._rows
        names = self._names
        x_column = self._panels[0].x_column
        setting_columns = [name for name in rows.setting_columns if name not in (x_column, "baseline")]
        shared_settings = context.find_shared_labels(rows, setting_columns)
        drawn_indices = np.concatenate(
            [curve.row_indices for panel in self._panels for curve in panel.curves]
        )
        fixed_parameters = context.find_constant_parameters(
            rows.select_rows(np.isin(np.arange(rows.row_count), drawn_indices)),
            excluded_parameter=x_column.removeprefix("param_"),
        )
        settings_text = labels.join_nonempty([names.format_context(shared_settings), panel_title])
        parameter_texts = [names.format_parameter_note(name, params) for name, params in fixed_parameters]
        return "; ".join([settings_text, *parameter_texts])

    def _add_titles(self, panel_axes: Sequence[Axes], panel_width: float, figure_width: float | None) -> None:
        """Set the titles. `figure_width` is None for `draw_on_axes`, which generates no figure title."""
        user_title = self._options.title
        has_several_panels = len(panel_axes) > 1
        if user_title is not None and not has_several_panels:
            panel_axes[0].set_title(_escape_user_text(user_title))
            return
        has_figure_title = has_several_panels and (user_title is not None or figure_width is not None)
        for axes, panel in zip(panel_axes, self._panels, strict=True):
            title = panel.title if has_figure_title else self._format_full_title(panel.title)
            axes.set_title(_wrap_title(title, panel_width))
        if not has_figure_title:
            return
        figure = cast(Figure, panel_axes[0].figure)
        if user_title:
            figure.suptitle(_escape_user_text(user_title))
        elif user_title is None and figure_width:
            title = _wrap_title(self._format_full_title(), figure_width)
            figure.suptitle(title, size=matplotlib.rcParams["axes.titlesize"])

    def _draw_panels(self, panel_axes: Sequence[Axes], grid_column_count: int) -> LegendEntries:
        """Draw the panels, their axis labels and any colour bar, and return the legend entries."""
        legend = self._build_curve_legend()
        for index, (axes, panel) in enumerate(zip(panel_axes, self._panels, strict=True)):
            legend |= self._draw_panel(axes, panel)
            axes.set_xlabel(_escape_user_text(self._format_x_label(panel)))
            if index % grid_column_count == 0:
                axes.set_ylabel(_escape_user_text(self._format_y_label()))
        if self._failure_note:  # The note is in the legend, so that a custom title does not remove it.
            legend[self._failure_note] = Line2D([], [], linestyle="none")
        colour_scale = self._styles.colour_scale
        if colour_scale is not None:
            grid_row_count = math.ceil(len(panel_axes) / grid_column_count)
            colour_bar = panel_axes[0].figure.colorbar(
                colour_scale.mappable,
                ax=panel_axes,
                label=_escape_user_text(self._names.format_axis_label(colour_scale.column_name)),
                format=DECIMAL_FORMATTER,
                aspect=25 * grid_row_count,
            )
            colour_bar.minorticks_off()
        return legend

    def draw_on_axes(self, ax: Any) -> Figure:
        """Draw on the user's `ax`, one Axes for each panel, with the legend on the last."""
        panel_axes = list(np.ravel(ax))
        for axes in panel_axes:
            if not isinstance(axes, Axes):
                raise RiskmcError(
                    f"ax must be a Matplotlib Axes or a list of them; got {type(axes).__name__}."
                )
        if len(panel_axes) != len(self._panels):
            titles = "; ".join(panel.title for panel in self._panels)
            title_list = f" ({titles})" if titles else ""
            raise RiskmcError(
                f"the figure has {format_count(len(self._panels), 'panel')}{title_list}, but ax has "
                f"{len(panel_axes)} Axes. Pass one Axes for each panel, or select rows with where."
            )
        root_figure: Figure = panel_axes[0].figure.figure  # The parent of an Axes may be a subfigure.
        with apply_rc_params(include_theme=False):
            title_width = TITLE_WIDTH_PER_AXES_WIDTH * panel_axes[0].bbox.width / root_figure.dpi
            self._add_titles(panel_axes, title_width, figure_width=None)
            legend = self._draw_panels(panel_axes, grid_column_count=1)
            if legend:
                wrapped_labels = [wrap_label(label, MAX_LEGEND_LINE_LENGTH) for label in legend]
                panel_axes[-1].legend(legend.values(), wrapped_labels)
        return root_figure

    def _compute_grid_height(self, width: float, row_count: int, column_count: int) -> float:
        """Return the default height of a grid of panels in a figure of `width`."""
        is_stacked = row_count > 1 and column_count == 1
        aspect_ratio = STACKED_PANEL_ASPECT_RATIO if is_stacked else PANEL_ASPECT_RATIO
        panel_height = max(MIN_PANEL_HEIGHT, min(MAX_PANEL_HEIGHT, aspect_ratio * width / column_count))
        if any(map(has_rotated_ticks, self._panels)):
            panel_height += ROTATED_TICKS_HEIGHT
        return panel_height * row_count

    def draw_on_new_figure(self) -> Figure:
        """Draw on a new figure, sized by the options, else by `figure.figsize`, else by its contents."""
        panel_count = len(self._panels)
        width, height = self._options.size
        if width is None and is_customised("figure.figsize"):
            width = matplotlib.rcParams["figure.figsize"][0]
            if panel_count <= DEFAULT_GRID_COLUMN_COUNT:
                height = matplotlib.rcParams["figure.figsize"][1]
        default_count = _find_default_column_count(self._rows, self._panels)
        column_count = _choose_grid_column_count(panel_count, default_count, width, height)
        row_count = math.ceil(panel_count / column_count)
        if not width:
            width = SINGLE_COLUMN_FIGURE_WIDTH if column_count == 1 else DEFAULT_PANEL_WIDTH * column_count
        with apply_rc_params():
            figure = StandaloneFigure(layout="constrained")
            panel_axes = [figure.add_subplot(row_count, column_count, i + 1) for i in range(panel_count)]
            self._add_titles(panel_axes, width / column_count, width)
            legend = self._draw_panels(panel_axes, column_count)
            if height and row_count > 1:  # The label may be longer than a panel is high.
                _merge_y_labels(figure, panel_axes)
            legend_height = _add_figure_legend(figure, legend, width)
        if not height:
            title_height = TITLE_LINE_HEIGHT * len(figure.get_suptitle().splitlines())
            height = title_height + self._compute_grid_height(width, row_count, column_count) + legend_height
        figure.set_size_inches(width, height)
        return figure


def _describe_heavy_tails(rows: ResultRows, y: YValues, names: NameFormatter) -> str:
    """Return a sentence on the drawn values that a heavy tail makes unreliable, or "" if there are none."""
    is_unreliable = (np.array(rows["flags"]) == "heavy_tail") & np.isfinite(y.estimate) & np.isnan(y.exact)
    if not is_unreliable.any():
        return ""
    estimators = rows.select_rows(is_unreliable).get_distinct_values("estimator")
    listing = truncate_text(", ".join(names.format_value("estimator", label) for label in estimators))
    return f"A heavy tail makes {format_count(int(is_unreliable.sum()), 'point')} unreliable: {listing}."


class RiskPlot(PanelPlot):
    """The curves or points of a column of a result table, with their confidence intervals."""

    def __init__(
        self,
        rows: ResultRows,
        x_column: str | None,
        y_column: str,
        names: NameFormatter,
        options: PlotOptions,
    ) -> None:
        """Group the rows, and validate that they can be drawn. The arguments are as for `PanelPlot`."""
        y = compute_y_values(rows, y_column, options.reference)
        notes = [
            describe_failures(rows, [y_column]),
            "" if y_column in rows.metric_columns else _describe_heavy_tails(rows, y, names),
        ]
        super().__init__(rows, x_column, y_column, names, options, " ".join(filter(None, notes)))
        self._y = _mask_zeros_for_log_scale(rows, y) if options.is_log_y else y

    @override
    def _has_markers(self) -> bool:
        return bool(self._y.is_simulated.any()) and any(map(has_markers, self._panels))

    @override
    def _draw_panel(self, axes: Axes, panel: Panel) -> LegendEntries:
        return draw_panel(axes, self._rows, panel, self._y, self._styles, self._options)
