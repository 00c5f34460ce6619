"""The figures of `riskmc plot`, embedded in a page as data URLs.

An SVG in an `img` element is a separate document, which runs no script and shares no id with the page.
"""

import base64
import io
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

lazy import matplotlib.style

from riskmc.errors import RiskmcError, logger
from riskmc.reporting.name_formatter import NameFormatter
from riskmc.reporting.report.markup import escape_text, render_notice
from riskmc.reporting.rows import ResultRows
lazy from riskmc.reporting.figures.options import FigureSize, PlotOptions
lazy from riskmc.reporting.figures.risk_plot import RiskPlot

MAX_SVG_POINT_COUNT = 2_000
"""The number of points above which a figure is a PNG, whose size does not grow with that number."""
MAX_POINT_COUNT = 100_000
PNG_DPI = 160
CSS_PIXELS_PER_INCH = 110
"""The scale on a screen, at which the 9 pt type of a figure is about the size of a table's."""
NARROW_WIDTH_INCHES = 3.6
"""The width of the second drawing of each figure, whose panels are stacked for a phone."""
STACKED_HEIGHT_FACTOR = 1.15
NARROW_MEDIA_QUERY = "screen and (max-width: 600px)"
RC_PARAMS = {
    "svg.hashsalt": "riskmc",  # The default ids are random.
    "svg.fonttype": "none",  # Text remains text, so the browser supplies glyphs that Matplotlib's font lacks.
}


class _ImageFormat(NamedTuple):
    """A file format of Matplotlib."""

    name: str
    media_type: str
    metadata_keys: tuple[str, ...]
    """The keys of the metadata that Matplotlib writes by default, such as the time."""


SVG = _ImageFormat("svg", "image/svg+xml", ("Creator", "Date", "Format", "Type"))
PNG = _ImageFormat("png", "image/png", ("Software",))


def _choose_format(rows: ResultRows) -> _ImageFormat:
    """Return the format of a figure that has a point for each row."""
    return SVG if rows.row_count <= MAX_SVG_POINT_COUNT else PNG


@contextmanager
def _capture_logged_warnings() -> Iterator[list[str]]:
    """Yield a list that receives the warnings that this thread logs, whatever the logger's level."""
    messages = []
    thread_id = threading.get_ident()
    previous_level = logger.level

    def capture_record(record: logging.LogRecord) -> bool:
        if threading.get_ident() != thread_id:
            return True
        messages.append(record.getMessage())
        return False

    logger.setLevel(min(logger.getEffectiveLevel(), logging.WARNING))
    logger.addFilter(capture_record)
    try:
        yield messages
    finally:
        logger.removeFilter(capture_record)
        logger.setLevel(previous_level)


def _render_image_attributes(
    rows: ResultRows, column: str, names: NameFormatter, width: float | None, url_attribute: str
) -> str:
    """Draw a figure of `width` inches, or else its default width, and return its size and URL attributes."""
    options = PlotOptions(
        title=None,
        xlabel=None,
        ylabel=None,
        xlim=None,
        ylim=None,
        size=FigureSize(width),
        is_log_y=False,
        reference=None,
    )
    image_format = _choose_format(rows)
    buffer = io.BytesIO()
    # The user's style is ignored, so that the page depends on the table alone.
    with matplotlib.style.context(["default", RC_PARAMS]):
        figure = RiskPlot(rows, None, column, names, options).draw_on_new_figure()
        if width:
            # Stacked panels need more height, and a second layout if a title rises above an axis's exponent.
            figure.set_figheight(STACKED_HEIGHT_FACTOR * figure.get_figheight())
            figure.draw_without_rendering()
        metadata = dict.fromkeys(image_format.metadata_keys)
        figure.savefig(buffer, format=image_format.name, dpi=PNG_DPI, metadata=metadata)
    pixel_width, pixel_height = figure.get_size_inches() * CSS_PIXELS_PER_INCH
    url = f"data:{image_format.media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return f'width="{pixel_width:.0f}" height="{pixel_height:.0f}" {url_attribute}="{url}"'


def render_figure(rows: ResultRows, column: str, names: NameFormatter) -> list[str]:
    """Render the figure of one column, with a notice of anything that it omits, or of why there is none.

    Args:
        rows: The rows to plot, with any vectors unrolled.
        column: The column on the y axis.
        names: The formatter of publication names, in plain text.
    """
    if rows.row_count > MAX_POINT_COUNT:
        return [
            render_notice(
                f"No figure: it would have {rows.row_count:,} points, and the limit is {MAX_POINT_COUNT:,}. "
                "Select fewer with --where."
            )
        ]
    names = replace(names, rows=rows)
    try:
        with _capture_logged_warnings() as messages, warnings.catch_warnings(record=True) as layout_warnings:
            warnings.simplefilter("always", UserWarning)
            if _choose_format(rows) is SVG:
                warnings.filterwarnings("ignore", "Glyph .* missing from font")
            wide_attributes = _render_image_attributes(rows, column, names, None, "src")
            narrow_attributes = _render_image_attributes(rows, column, names, NARROW_WIDTH_INCHES, "srcset")
    except RiskmcError as error:
        return [render_notice(f"No figure: {error}")]
    for message in dict.fromkeys(str(warning.message) for warning in layout_warnings):
        logger.warning(message)
    description = escape_text(f"Figure of {names.format_axis_label(column)}, whose values are in the table")
    picture = (
        f'<picture><source media="{NARROW_MEDIA_QUERY}" {narrow_attributes}>\n'
        f'<img alt="{description}" {wide_attributes}></picture>'
    )
    return [picture, *map(render_notice, dict.fromkeys(messages))]
