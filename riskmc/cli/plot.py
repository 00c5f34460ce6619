"""The command `riskmc plot`."""

from pathlib import Path
from typing import Any

import click

from riskmc.cli import options
lazy from riskmc.api.plot import plot


@click.command("plot")
@click.argument("table", type=options.PATH)
@click.option("-o", "--output", type=options.PATH, help="A .png, .pdf or .svg file.  [default: <table>.png]")
@options.where
@click.option(
    "-x", "--x", metavar="COLUMN", help="The x axis, such as norm, c or k.  [default: one that varies]"
)
@click.option("--value", metavar="COLUMN", help="The y axis: any column or metric.  [default: risk]")
@click.option("--ratio", is_flag=True, help="Short for --value risk_ratio.")
@click.option("--log", is_flag=True, help="Put the y axis on a log scale.")
@click.option("--reference", type=float, metavar="Y", help="Draw the reference line at this y value.")
@click.option("--title", metavar="TEXT", help='The title; "" for none.  [default: the shared settings]')
@click.option("--xlabel", metavar="TEXT", help="The label of the x axis.")
@click.option("--ylabel", metavar="TEXT", help="The label of the y axis.")
@click.option("--xlim", metavar="LOW,HIGH", help="The limits of the x axis. Either may be omitted.")
@click.option("--ylim", metavar="LOW,HIGH", help="The limits of the y axis, likewise.")
@click.option("--size", metavar="WIDTH[xHEIGHT]", help="In inches, or with a unit, as in 84mm or 84x60mm.")
@options.rename
@options.dpi
def command(table: Path, output: Path | None, value: str | None, ratio: bool, **plot_options: Any) -> None:
    """Draw the risk curves of a result table.

    TABLE is a Parquet file from `riskmc run` or `riskmc worst`.

    \b
        riskmc plot results/run.parquet --ratio --size 84mm -o risk.pdf

    Points are simulated values, and bands are their 95% intervals. A line is the exact risk if that is known,
    and otherwise joins the points. The grey reference line is usually the ordinary estimator, which does not
    shrink. With --x c, shading marks the values of c for which an estimator is proved to dominate it.

    If TABLE is a file from `riskmc run --keep`, the figure has box plots of each replicate's loss, or of the
    metric that --value names.
    """
    if ratio and value not in (None, "risk_ratio"):
        raise click.UsageError(f"--ratio means --value risk_ratio, so it conflicts with --value {value}.")
    plot(table, output or table.with_suffix(".png"), value="risk_ratio" if ratio else value, **plot_options)
