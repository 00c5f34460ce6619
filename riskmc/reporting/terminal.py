"""Tables and progress bars for the terminal."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn
lazy from rich.table import Table
lazy from rich.text import Text

from riskmc.errors import logger
from riskmc.reporting import notebook

CELL_STYLES = {"pass": "green", "FAIL": "bold red"}
"""The rich style of a cell, by its text."""
PROGRESS_LOG_DELAY_SECONDS = 10
MIN_LOGGED_MINUTES = 5
"""Without a terminal, a task with this long to go logs its remaining time, after that delay."""
UNLIMITED_WIDTH = 10**4
"""The console width, in characters, when stdout is not a terminal or the output is `plain`."""
COLUMN_GAP = 2
MIN_TEXT_COLUMN_WIDTH = 4
ESTIMATOR_EXTRA_WIDTH = 12
"""The number of characters by which the `estimator` column may stay wider than other narrowed columns."""


def escape_unprintable(text: str) -> str:
    """Replace each unprintable character by its escape sequence, so that `text` cannot control a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _compute_column_widths(
    headers: Sequence[str], rows: Sequence[Sequence[str]], align: str, max_width: int
) -> list[int]:
    """Return the column widths, narrowing the widest text columns until the table fits `max_width`."""
    widths = [max(map(cell_len, column)) for column in zip(headers, *rows, strict=True)]
    extra_widths = [ESTIMATOR_EXTRA_WIDTH if header == "estimator" else 0 for header in headers]
    while sum(widths) + COLUMN_GAP * (len(widths) - 1) > max_width:
        narrowable_indices = [
            index
            for index, width in enumerate(widths)
            if align[index] == "<" and width > MIN_TEXT_COLUMN_WIDTH
        ]
        if not narrowable_indices:
            break
        widest_index = max(narrowable_indices, key=lambda index: widths[index] - extra_widths[index])
        widths[widest_index] -= 1
    return widths


def format_table(
    headers: Sequence[str], rows: Sequence[Sequence[str]], align: str, wrap: bool = True, plain: bool = False
) -> str:
    """Format a table to the width of the terminal. Text columns are narrowed to fit; numbers are not.

    Args:
        headers: The heading of each column.
        rows: The cells of each row. They are literal text, not rich markup.
        align: One character for each column: "<" for left-aligned text, or ">" for right-aligned numbers.
        wrap: If true, wrap the text of a narrowed column. Otherwise truncate it.
        plain: If true, use no colour and no width limit, even on a terminal.

    Returns:
        The lines of the table, with no trailing newline.
    """
    console = Console(
        highlight=False,
        width=None if sys.stdout.isatty() and not plain else UNLIMITED_WIDTH,
        color_system=None if plain else "auto",
        force_jupyter=False,
    )
    headers = [escape_unprintable(header) for header in headers]
    rows = [[escape_unprintable(cell) for cell in row] for row in rows]
    widths = _compute_column_widths(headers, rows, align, console.width)
    truncation: Literal["crop", "ellipsis"] = "crop" if console.options.ascii_only else "ellipsis"
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header, alignment, width in zip(headers, align, widths, strict=True):
        table.add_column(
            Text(header),
            justify="left" if alignment == "<" else "right",
            width=width,
            no_wrap=not wrap,
            overflow="fold" if wrap else truncation,
        )
    for row in rows:
        table.add_row(*(Text(cell, CELL_STYLES.get(cell, "")) for cell in row))
    with console.capture() as capture:
        console.print(table)
    return "\n".join(line.rstrip() for line in capture.get().splitlines())


def print_table(headers: Sequence[str], rows: Sequence[Sequence[str]], align: str, wrap: bool = True) -> None:
    """Print a table on stdout.

    Args:
        headers: The heading of each column.
        rows: The cells of each row.
        align: "<" or ">" for each column, as in `format_table`.
        wrap: If true, wrap the text of a narrowed column. Otherwise truncate it.
    """
    print(format_table(headers, rows, align, wrap))


def _make_progress_logger(description: str) -> Callable[[float], None]:
    """Return a function of the completed fraction that logs the remaining time once, if that is long."""
    first_update: tuple[float, float] | None = None  # Earlier time and work may be compilation or reuse.
    has_logged = False

    def log_progress(fraction: float) -> None:
        nonlocal first_update, has_logged
        first_update = first_update or (time.monotonic(), fraction)
        start_time, start_fraction = first_update
        seconds = time.monotonic() - start_time
        if has_logged or seconds < PROGRESS_LOG_DELAY_SECONDS or fraction <= start_fraction:
            return
        remaining_minutes = seconds * (1 - fraction) / (fraction - start_fraction) / 60
        if remaining_minutes >= MIN_LOGGED_MINUTES:
            logger.info(f"{description} will take about {remaining_minutes:,.0f} more minutes.")
            has_logged = True

    return log_progress


@contextmanager
def show_progress(description: str, quiet: bool = False) -> Iterator[Callable[[float], None]]:
    """Display a progress bar, and yield a function that takes the completed fraction.

    The bar appears only on a terminal or in a notebook. Elsewhere a long task is logged, unless `quiet`.
    """
    if not quiet and notebook.is_in_notebook():
        with notebook.show_progress(description) as set_fraction:
            yield set_fraction
        return
    if quiet or not (sys.stderr and sys.stderr.isatty()):
        yield (lambda fraction: None) if quiet else _make_progress_logger(description)
        return
    with Progress(
        description,
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        "left",
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task(description, total=1, visible=False)
        yield lambda fraction: bar.update(task, completed=fraction, visible=True)
