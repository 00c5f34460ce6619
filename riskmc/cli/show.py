"""The command `riskmc show`."""

import math
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from riskmc.cli import options
lazy from riskmc.api.show import show

FORMATS = ("text", "csv", "markdown", "latex", "html", "json")

type _ListParser[T] = Callable[[click.Context, click.Parameter, str | None], list[T] | None]


def _make_list_parser[T](item_type: click.ParamType[T]) -> _ListParser[T]:
    """Return a click callback that parses a comma-separated list of `item_type`."""

    def parse_list(context: click.Context, option: click.Parameter, text: str | None) -> list[T] | None:
        if text is None:
            return None
        return [item_type.convert(item, option, context) for item in text.split(",")]

    return parse_list


@click.command("show")
@click.argument("table", type=options.PATH)
@options.where
@click.option("--rows", multiple=True, metavar="COLUMNS", help="Settings that label rows, as in k,estimator.")
@click.option(
    "--columns", multiple=True, metavar="COLUMNS", help='Settings that label columns; "" for a flat list.'
)
@click.option("--value", multiple=True, metavar="COLUMNS", help="The cell values.  [default: risk]")
@click.option("--se", is_flag=True, help="Add standard errors in brackets.")
@click.option(
    "--digits",
    metavar="N",
    callback=_make_list_parser(click.INT),
    help="Number of decimals.  [default: from the standard error]",
)
@click.option(
    "--scale",
    metavar="FACTOR",
    default="1",
    callback=_make_list_parser(click.FLOAT),
    help="Multiply the values by this factor, such as 1000.",
)
@click.option("--caption", metavar="TEXT", help="The caption. In LaTeX, it makes the table a float.")
@click.option("--label", metavar="KEY", help="The key for LaTeX's \\ref, as in tab:risk.")
@options.rename
@click.option(
    "-f",
    "--format",
    "output_format",
    type=click.Choice(FORMATS),
    help="The output format.  [default: text, or from the extension of -o]",
)
@click.option("-o", "--output", type=options.PATH, help="Write to this file instead of stdout.")
def command(
    table: Path,
    rows: tuple[str, ...],
    columns: tuple[str, ...],
    output_format: str | None,
    output: Path | None,
    **show_options: Any,
) -> None:
    """Print a result table, or export it for a paper.

    TABLE is a Parquet file from `riskmc run` or `riskmc worst`. COLUMNS is a comma-separated list of its
    columns, such as k, estimator, theta_norm, risk, risk_ratio, exact_risk, verdict or a metric.

    \b
        riskmc show results/run.parquet --where k=10 --se -o table.tex

    Values are rounded according to their standard errors, except in CSV and JSON, which keep every digit
    unless you give --digits. --digits and --scale take one number, or one for each value, as in 1,3.

    The lowest risk in each setting is bold, or marked * in text. ? marks an unreliable standard error, and !
    marks a value that omits or replaces failed replicates.
    """
    report = show(table, rows=rows or None, columns=columns or None, **show_options)
    if output is not None:
        report.save(output, output_format)
    elif output_format in (None, "text"):
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
        click.echo(report.to_text(width, bold=True), nl=False)
    else:
        click.echo(getattr(report, f"to_{output_format}")().encode(), nl=False)
