"""The function `riskmc.plot`, which draws a result table's risk curves, or box plots of a `keep` file."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from riskmc.errors import RiskmcError, truncate_text
from riskmc.io.writing.output_policy import list_dependencies
from riskmc.reporting.figures.box_plot import BoxPlot, build_sample_rows
from riskmc.reporting.figures.options import PlotOptions, parse_axis_limits, parse_figure_size
from riskmc.reporting.figures.risk_plot import PanelPlot, RiskPlot
from riskmc.reporting.figures.saving import RISK_FIGURE, prepare_figure_output
from riskmc.reporting.name_formatter import make_name_formatter
from riskmc.reporting.rows import ResultRows, read_rows
from riskmc.reporting.selection import select_report_rows
from riskmc.reporting.where import WhereArgument
from riskmc.results.replicate_samples import LOSS_COLUMN, is_replicate_table, read_replicate_samples
from riskmc.results.storage import TableSource, get_source_path


class _PlotSource(NamedTuple):
    """A table, with the kind of plot that displays it."""

    rows: ResultRows
    y_column: str
    create_plot: Callable[..., PanelPlot]


def _read_plot_source(table: TableSource, value: str | None) -> _PlotSource:
    """Read a result table for curves, or a `keep` file for box plots."""
    if not is_replicate_table(table):
        rows = read_rows(table)
        return _PlotSource(rows, value or rows.default_value_column, RiskPlot)
    y_column = LOSS_COLUMN if value in (None, "", "loss") else str(value)
    replicates = read_replicate_samples(table, y_column)
    create_plot = partial(BoxPlot, samples=replicates.samples)
    return _PlotSource(build_sample_rows(replicates, y_column), y_column, create_plot)


def plot(
    table: TableSource,
    output: str | os.PathLike[str] | None = None,
    *,
    x: str | None = None,
    value: str | None = None,
    where: WhereArgument = None,
    ax: Axes | Iterable[Axes] | None = None,
    log: bool = False,
    reference: float | None = None,
    title: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    xlim: Sequence[float | None] | str | None = None,
    ylim: Sequence[float | None] | str | None = None,
    size: float | Sequence[float] | str | None = None,
    rename: Mapping[str, str] | None = None,
    dpi: int = 300,
) -> Figure:
    """Plot one column of a result table, in your Matplotlib style.

    Args:
        table: A path, an Arrow table, or a pandas or polars DataFrame. If it is a `keep` file, the figure
            has box plots, and `value` defaults to the loss.
        output: A .png, .pdf or .svg file in which to save the figure.
        x: The column on the x axis, such as "norm" (of θ), "k", or an estimator's parameter. The default is
            one that varies.
        value: The numeric column or metric on the y axis. The default is "risk", or "risk_ratio" for a table
            from `riskmc worst`. A vector-valued metric is plotted against its one-based element index.
        where: The row filter: a condition such as "theta_norm<=5", a list of conditions, or {"k": [3, 10]}.
        ax: The Axes to draw on, or one Axes for each panel.
        log: If true, the y axis has a log scale.
        reference: The y value of the reference line, such as a nominal coverage of 0.95. The default
            depends on `value`.
        title: The title, as literal text even if it contains $. "" omits it.
        xlabel: The label of the x axis, as for `title`.
        ylabel: The label of the y axis, as for `title`.
        xlim: The two limits of the x axis. One may be None.
        ylim: The two limits of the y axis. One may be None.
        size: The width, or (width, height), in inches; or a string such as "84mm" or "84x60mm".
        rename: Display names for estimators and columns, as in {"sure_soft": "SURE"}.
        dpi: The resolution of a PNG `output`.

    Returns:
        The figure, which displays in a notebook. A new figure is not registered with pyplot.
    """
    if ax is not None and size is not None:
        raise RiskmcError("size cannot be combined with ax, whose figure already has a size. Remove one.")
    if not isinstance(value, str | None):
        raise RiskmcError(
            f"value must be one column name; got {truncate_text(value)}. "
            "Call plot once for each column, with ax to draw them side by side."
        )
    options = PlotOptions(
        title=title,
        xlabel=xlabel,
        ylabel=ylabel,
        xlim=parse_axis_limits("xlim", xlim),
        ylim=parse_axis_limits("ylim", ylim),
        size=parse_figure_size(size),
        is_log_y=log,
        reference=reference,
    )
    all_rows, y_column, create_plot = _read_plot_source(table, value)
    selected = select_report_rows(all_rows, where, [y_column], should_unroll_vectors=True)

    def draw_figure() -> Figure:
        names = make_name_formatter(all_rows, selected, rename).with_publication_names()
        panel_plot = create_plot(selected, x_column=x, y_column=y_column, names=names, options=options)
        return panel_plot.draw_on_new_figure() if ax is None else panel_plot.draw_on_axes(ax)

    if output is None:
        return draw_figure()
    input_paths = list_dependencies(get_source_path(table))
    with prepare_figure_output(Path(output), RISK_FIGURE, dpi, input_paths) as save_figure:
        figure = draw_figure()
        save_figure(figure)
    return figure
