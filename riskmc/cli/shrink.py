"""The command `riskmc shrink`."""

import shlex
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click

from riskmc.cli import datafile, options
from riskmc.errors import RiskmcError, add_error_context, logger
lazy from riskmc.config import validation
lazy from riskmc.io.writing.export import SHRINK_OUTPUT, export_table, iterate_csv_blocks
lazy from riskmc.io.writing.output_policy import is_same_file, validate_output_path
lazy from riskmc.real_data.estimator_spec import EstimatorConfig
lazy from riskmc.real_data.extreme_rows import format_extreme_rows
lazy from riskmc.real_data.figure import save_shrinkage_figure
lazy from riskmc.real_data.file_input import LoadedFile
lazy from riskmc.real_data.file_shrinkage import FileFit, GroupFitter, fit_groups, make_prior_applier
lazy from riskmc.real_data.fit import DatasetFitter
lazy from riskmc.real_data.fit_result import design_study
lazy from riskmc.real_data.interpreter_budget import SHRINK_COMMAND_SECONDS
lazy from riskmc.real_data.posterior_columns import PosteriorColumn, parse_posterior_columns
lazy from riskmc.real_data.prior_file import PRIOR_OUTPUT, read_prior_file, write_prior_file
lazy from riskmc.real_data.study_design import StudyDesign
lazy from riskmc.real_data.study_file import list_study_outputs, write_study
lazy from riskmc.reporting.figures.saving import SHRINKAGE_FIGURE


class OutputPaths(NamedTuple):
    """The files that the command writes. None means not requested."""

    output: Path | None
    plot: Path | None
    save_prior: Path | None
    save_study: Path | None

    def validate(self, input_paths: set[Path]) -> None:
        """Raise if one of the files may not be written."""
        outputs = [("-o", self.output, SHRINK_OUTPUT)]
        if self.plot:  # SHRINKAGE_FIGURE imports matplotlib.
            outputs.append(("--plot", self.plot, SHRINKAGE_FIGURE))
        outputs.append(("--save-prior", self.save_prior, PRIOR_OUTPUT))
        if self.save_study:
            outputs += [
                (f"--save-study ({path.name})", path, kind)
                for path, kind in list_study_outputs(self.save_study)
            ]
        validated_paths: dict[str, Path] = {}
        for flag, path, kind in outputs:
            if path is None:
                continue
            for other_flag, other_path in validated_paths.items():
                if is_same_file(other_path, path):
                    raise RiskmcError(
                        f"{other_flag} and {flag} refer to the same file. Specify distinct paths.",
                        (str(path),),
                    )
            validate_output_path(path, kind, input_paths)
            validated_paths[flag] = path


def _make_group_fitter(
    file: LoadedFile, estimator_config: EstimatorConfig, prior_path: Path | None, level: float | None
) -> GroupFitter:
    """Return the function that fits the estimator to a group, or applies the saved prior to it."""
    if prior_path is None:
        fitter = DatasetFitter(estimator_config, level, SHRINK_COMMAND_SECONDS)
        return lambda group: fitter.fit(file.dataset.select_rows(group.row_indices))
    if estimator_config:
        raise RiskmcError(
            "--prior applies a saved fit, so it cannot be combined with an estimator or its options."
        )
    return make_prior_applier(file, read_prior_file(prior_path), level)


def _build_study_design(result: FileFit) -> StudyDesign:
    """Return the study of a file that was fitted as one group."""
    ((_, fit),) = result.group_fits
    with add_error_context("--save-study"):
        design = design_study(fit)
    return replace(design, scale_name=result.file.transform.scale_name, level=result.level or design.level)


def _write_result(
    result: FileFit, columns: Sequence[PosteriorColumn], table_path: Path | None, input_paths: set[Path]
) -> None:
    """Write the table to `table_path` or stdout. The summary goes to stderr if the table is on stdout."""
    row_lists = [format_extreme_rows(result, column.name, column.share) for column in columns if column.share]
    summary = "\n".join([result.format_summary(), *row_lists])
    if table_path is None:
        logger.info(summary)
        sys.stdout.buffer.writelines(iterate_csv_blocks(result.to_table(parse_numbers=False)))
        sys.stdout.buffer.flush()
    else:
        table = result.to_table(parse_numbers=table_path.suffix.lower() == ".parquet")
        export_table(table, table_path, SHRINK_OUTPUT, input_paths)
        click.echo(summary)
        logger.info(f"Wrote {table_path}")


@click.command("shrink")
@click.argument("data", type=options.PATH)
@datafile.add_dataset_options
@click.option(
    "-e",
    "--estimator",
    metavar="NAME",
    help="A name from `riskmc list`, FILE.py:FUNCTION or FILE.R:FUNCTION.  [default: auto]",
)
@click.option(
    "--phi",
    metavar="FORMULA",
    help="Use the estimator (1 - phi/s2) x, where s2 is the sum of squares of x/sigma.",
)
@click.option("--rule", metavar="FORMULA", help="Use an estimator that applies this formula to each x.")
@click.option("--toward", metavar="zero|mean", help="The centre for --phi.  [default: zero]")
@click.option("--batched", is_flag=True, help="Your function takes x of shape (1, k).")
@options.units
@options.independent_se
@click.option("-c", multiple=True, metavar="VALUE", help="The estimator's shrinkage constant, c.")
@click.option(
    "-p", "--parameter", multiple=True, metavar="NAME=VALUE", help="An estimator parameter. May be repeated."
)
@click.option(
    "--interval",
    metavar="LEVEL",
    help="Add `low` and `high`: intervals with this average coverage, such as 0.95.",
)
@click.option(
    "--summary",
    multiple=True,
    metavar="NAMES",
    help="Add posterior summaries, separated by commas: sd, rank, lfsr (local false sign rate) or svalue. "
    "With -e ash, also lfdr or qvalue.",
)
@click.option("--above", metavar="T", help="Add `prob_above`, the probability that the true value exceeds T.")
@click.option(
    "--top",
    metavar="SHARE",
    help="Add `prob_top`, the probability that the true value is in this top share, such as 0.1, and print "
    "the most probable rows.",
)
@click.option("--bottom", metavar="SHARE", help="Add `prob_bottom`, the same for the bottom share.")
@click.option("--prior", type=options.PATH, help="Apply a prior that --save-prior wrote, without refitting.")
@click.option("--save-prior", type=options.PATH, help="Write the fitted prior to a .json file.")
@click.option(
    "--save-study",
    type=options.PATH,
    help="Write a .toml config for `riskmc run` that simulates data from the fitted prior.",
)
@click.option("-o", "--output", type=options.PATH, help="A .csv or .parquet file.  [default: CSV on stdout]")
@click.option("--plot", type=options.PATH, help="Plot raw and shrunk values to a .png, .pdf or .svg file.")
@click.option(
    "--label", metavar="COLUMN", help="The column that labels the rows for --plot, --top and --bottom."
)
@options.dpi
@options.add_reader_options
def command(
    *,
    data: Path,
    estimator: str | None,
    phi: str | None,
    rule: str | None,
    toward: str | None,
    batched: bool,
    units: str | None,
    independent_se: bool,
    c: Sequence[str],
    parameter: Sequence[str],
    interval: str | None,
    summary: Sequence[str],
    above: str | None,
    top: str | None,
    bottom: str | None,
    prior: Path | None,
    save_prior: Path | None,
    save_study: Path | None,
    output: Path | None,
    plot: Path | None,
    label: str | None,
    dpi: int,
    **file_flags: object,
) -> None:
    """Apply an estimator to your own data.

    DATA is a delimited text file, a workbook or a Parquet file, with one row for each unit. The output has
    the same columns, and the shrunk values in `estimate`.

    Select the observations with --value. A COLUMN is a name, or a number from 1. For estimates, give the
    noise with one of --se, --variance, --sigma, --low with --high, --margin or --p-value. For means of
    samples, use --sd with --sample-size. For counts, use --exposure, --trials or --model poisson.

    \b
        riskmc shrink examples/schools.csv --value effect --se se \\
            --interval 0.95 -o shrunk.csv

    The default estimator, auto, fits a flexible prior (location_scale) if there are at least 20 rows.
    Otherwise it uses efron_morris_plus for equal standard errors, eb_adm for unequal ones, gamma_eb for
    counts and beta_eb for proportions. Options that add columns do not change the estimates.
    """
    estimator_flags = {
        "name": estimator,
        "phi": phi,
        "rule": rule,
        "toward": toward,
        "batched": batched,
        "units": units,
        "independent_se": independent_se,
    }
    estimator_config = {
        **options.parse_parameter_grids({"c": c, "parameter": parameter}),
        **{key: value for key, value in estimator_flags.items() if value},
    }
    if label is not None and not (plot or top or bottom):
        raise RiskmcError(
            "--label requires --plot FILE, --top SHARE or --bottom SHARE, whose rows it labels."
        )
    if save_study and file_flags["by"]:
        raise RiskmcError(
            "--save-study writes the study of one fit, so it cannot be combined with --by. "
            "Select one group with --where COLUMN=LABEL."
        )
    datafile.skip_pandas_import([estimator or ""])
    output_paths = OutputPaths(output, plot, save_prior, save_study)
    input_paths = {data, prior} if prior else {data}
    output_paths.validate(input_paths)
    with add_error_context("--interval"):
        level = None if interval is None else validation.parse_level(interval)
    loaded_file = datafile.load_from_flags(data, file_flags, estimator_config.get("name"), label)
    columns = parse_posterior_columns(loaded_file, summary=summary, above=above, top=top, bottom=bottom)
    fit_group = _make_group_fitter(loaded_file, estimator_config, prior, level)
    with redirect_stdout(sys.stderr):  # The output of a user's function must not mix with the CSV.
        result = fit_groups(loaded_file, fit_group, level, columns)
    input_paths |= result.input_paths
    output_paths.validate(input_paths)  # The fit revealed which files the user's code reads.
    result.warn_about_missing_estimates()
    # This may raise, so it precedes any output.
    study_design = _build_study_design(result) if save_study else None
    if save_prior:
        write_prior_file(save_prior, result.list_models(), input_paths)
        logger.info(f"Wrote {save_prior}")
    if plot:
        save_shrinkage_figure(result, columns, plot, dpi, input_paths)
    if save_study and study_design:
        write_study(save_study, study_design, input_paths)
        names = " and ".join(path.name for path, _ in list_study_outputs(save_study)[1:])
        logger.info(f"Wrote {save_study}, with {names}. Next: riskmc run {shlex.quote(str(save_study))}")
    _write_result(result, columns, output, input_paths)
