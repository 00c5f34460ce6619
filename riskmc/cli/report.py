"""The command `riskmc report`."""

from pathlib import Path
from typing import Any

import click

from riskmc.cli import options
lazy from riskmc.api.report import report


@click.command("report")
@click.argument("table", type=options.PATH)
@click.option("-o", "--output", type=options.PATH, help="An .html file.  [default: <table>.html]")
@options.where
@click.option(
    "--value",
    multiple=True,
    metavar="COLUMNS",
    help="The values that get a figure and a table.  [default: the risk and every metric]",
)
@click.option("--title", metavar="TEXT", help="The title of the page.  [default: the table's name]")
@options.rename
def command(table: Path, output: Path | None, value: tuple[str, ...], **report_options: Any) -> None:
    """Write a study's results as one HTML page.

    TABLE is a Parquet file from `riskmc run` or `riskmc worst`.

    \b
        riskmc report results/run.parquet -o report.html

    The page has the study's design, a ranking of the estimators, and a figure and a table for the risk and
    for each metric. It ends with the flags, failures, config and library versions. It needs no other file and
    loads nothing from the network, so you can send it to a reader who does not have riskmc.
    """
    output_path = output or table.parent / f"{table.stem}.html"
    report(table, output_path, value=options.split_names(value), **report_options)
