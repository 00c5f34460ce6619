"""The command `riskmc compare`."""

from collections.abc import Sequence
from pathlib import Path

import click

from riskmc.cli import datafile, options
from riskmc.errors import logger
lazy from riskmc.io.writing.export import COMPARE_OUTPUT, export_table
lazy from riskmc.io.writing.output_policy import validate_output_path
lazy from riskmc.real_data.compare import RiskComparison
lazy from riskmc.real_data.estimator_spec import EstimatorConfig
lazy from riskmc.real_data.file_comparison import compare_groups, concatenate_comparisons
lazy from riskmc.reporting.terminal import escape_unprintable, print_table

MIN_SCIENTIFIC_NOTATION_RATIO = 1000


def _build_estimator_configs(
    names: Sequence[str], *, units: str | None, is_batched: bool
) -> list[EstimatorConfig]:
    """Return an [[estimator]] TOML table per name. --units and --batched apply only to FILE.py:FUNCTION."""
    function_flags = {"units": units, "batched": is_batched}
    function_keys = {key: value for key, value in function_flags.items() if value}
    return [{"name": name, **function_keys} if ":" in name else {"name": name} for name in names]


def _format_ratio(ratio: float) -> str:
    """Format the ratio of a risk to the ordinary estimator's, or its standard error."""
    return f"{ratio:.3f}" if abs(ratio) < MIN_SCIENTIFIC_NOTATION_RATIO else f"{ratio:.2e}"


def _print_comparison(group_name: str, comparison: RiskComparison) -> None:
    """Print the ranking and the conclusion for one value of --by. `group_name` is empty without --by."""
    table_rows = [
        [
            row.estimator,
            _format_ratio(row.risk_ratio),
            _format_ratio(row.risk_ratio_se),
            "clearly behind" if row.clearly_behind else "",
        ]
        for row in comparison.rows
    ]
    prefix = f"{group_name}: " if group_name else ""
    click.echo(escape_unprintable(prefix + comparison.noise_description))
    print_table(["estimator", "risk ratio", "SE", ""], table_rows, align="<>><")
    if comparison.rows[0].risk_ratio < 0:
        click.echo("A true risk is never negative, but its estimate can be.")
    for line in (comparison.conclusion, *comparison.notes):
        click.echo(escape_unprintable(line))
    if group_name:
        click.echo()


@click.command("compare")
@click.argument("data", type=options.PATH)
@datafile.add_dataset_options
@click.option(
    "-e",
    "--estimator",
    multiple=True,
    metavar="NAMES",
    help="Estimators, separated by commas. FILE.py:FUNCTION is added to the default list; naming a "
    "built-in replaces that list.  [default: every suitable built-in]",
)
@click.option("--batched", is_flag=True, help="Your function takes x of shape (data sets, k).")
@options.units
@options.independent_se
@options.seed
@click.option("-o", "--output", type=options.PATH, help="Also write the table to a .csv or .parquet file.")
@options.add_reader_options
def command(
    *,
    data: Path,
    estimator: Sequence[str],
    batched: bool,
    units: str | None,
    independent_se: bool,
    seed: str | None,
    output: Path | None,
    **file_flags: object,
) -> None:
    """Estimate each estimator's risk on your own data.

    DATA is a delimited text file, a workbook or a Parquet file, with at least 5 rows. The true values are
    not needed: each observation is split at random into one part for fitting and one for scoring.

    Select the observations with --value. A COLUMN is a name, or a number from 1. For estimates, give the
    noise with one of --se, --variance, --sigma, --low with --high, --margin or --p-value. For means of
    samples, use --sd with --sample-size. For counts, use --exposure, --trials or --model poisson.

    \b
        riskmc compare examples/schools.csv --value effect --se se

    The risk ratio is an estimator's squared error divided by that of the raw values, so lower is better.
    "clearly behind" marks an estimator that is significantly worse than the best.
    """
    datafile.skip_pandas_import(estimator)
    input_paths = {data}
    if output:
        validate_output_path(output, COMPARE_OUTPUT, input_paths)
    configs = _build_estimator_configs(options.split_names(estimator), units=units, is_batched=batched)
    first_estimator_name = configs[0]["name"] if configs else None  # It may imply the model.
    loaded_file = datafile.load_from_flags(data, file_flags, first_estimator_name)
    results = []
    for result in compare_groups(loaded_file, configs, seed=seed, is_sigma_independent=independent_se):
        _print_comparison(result.group.name, result.comparison)
        input_paths |= result.comparison.input_paths
        results.append(result)
    if output:
        export_table(concatenate_comparisons(results), output, COMPARE_OUTPUT, input_paths)
        logger.info(f"Wrote {output}")
