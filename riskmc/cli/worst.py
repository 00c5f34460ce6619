"""The command `riskmc worst`."""

from pathlib import Path

import click

from riskmc.cli import options
from riskmc.errors import logger
lazy from riskmc.api.worst import worst
lazy from riskmc.reporting.search_summary import print_search_summary


@click.command("worst")
@click.argument("config", type=options.PATH)
@click.option(
    "-o", "--output", type=options.PATH, help="The table to write.  [default: results/<config>-worst.parquet]"
)
@options.replicates
@options.seed
@options.threads
def command(
    config: Path, output: Path | None, replicates: str | None, seed: str | None, threads: int | None
) -> None:
    """Search for the true means at which each estimator does worst.

    CONFIG is a study's .toml file. For each estimator, k and loss, the search maximises the ratio of the risk
    to that of the ordinary estimator, which does not shrink. The config's theta are among the starting
    points. The risk at the maximum is then estimated on independent draws.

    \b
        riskmc worst study.toml -n 1e4

    "counterexample" means that the estimator is worse than the ordinary one at the theta found, which is in
    the table's column worst_theta. "none found" does not prove that the estimator dominates.

    The config must have no data function, user-defined loss, metric, quantiles, keep or on_error = "skip".
    """
    output_path = options.resolve_table_path(output, config, stem_suffix="-worst")
    table = worst(config, output_path, threads=threads, replicates=replicates, seed=seed)
    print_search_summary(table)
    logger.info(f"Wrote {output_path}")
