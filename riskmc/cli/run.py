"""The command `riskmc run`, and the translation of its flags into config keys."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from riskmc.cli import options
from riskmc.errors import RiskmcError, logger
lazy from riskmc.api.execution import ExecutionOptions
lazy from riskmc.api.loading import load_study
lazy from riskmc.api.run import run_study
lazy from riskmc.api.run_plan import describe_run_plan
lazy from riskmc.estimators.registry import get_builtin_estimators
lazy from riskmc.reporting.summary import print_summary
lazy from riskmc.reporting.terminal import show_progress

SCALAR_FLAGS = ("model", "replicates", "precision", "seed", "method", "baseline", "on_error")
GRID_FLAGS = ("k", "sigma", "df", "exposure", "trials")
"""The flags that take a grid: a list of values, each of which is simulated."""
THETA_MAGNITUDE_FLAGS = ("norm", "total", "value")


def _accepts_parameter(estimator_name: str, parameter_name: str) -> bool:
    """Return whether an estimator has the parameter. A user-defined estimator is assumed to have it."""
    estimator = get_builtin_estimators().get(estimator_name)
    return (
        estimator is None
        or parameter_name in estimator.parameters
        or parameter_name in estimator.specializations
    )


def _build_estimator_tables(
    names: Sequence[str], parameter_grids: Mapping[str, options.Grid], units: str | None
) -> list[dict[str, object]]:
    """Return the config's [[estimator]] table for each of `names`, with the parameters that it accepts."""
    builtin_estimators = get_builtin_estimators()
    if units and all(name in builtin_estimators for name in names):
        raise click.UsageError(
            "--units applies only to user-defined estimators, but every --estimator is built in. "
            "Remove --units."
        )
    # A parameter that no estimator accepts is passed to all, so that the config loader reports it.
    unknown_keys = {
        key for key in parameter_grids if not any(_accepts_parameter(name, key) for name in names)
    }
    tables = []
    for name in names:
        is_builtin = name in builtin_estimators
        table: dict[str, object] = {"name": name}
        if units and not is_builtin:
            table["units"] = units
        for key, grid in parameter_grids.items():
            if _accepts_parameter(name, key) or key in unknown_keys:
                # For a user's function, `sweep` marks the list as a grid rather than one vector argument.
                table[key] = grid if is_builtin else {"sweep": grid}
        tables.append(table)
    return tables


def _build_common_keys(flags: options.Flags) -> dict[str, object]:
    """Return the top-level keys other than `theta` and `estimator`. A flag that is absent gives None."""
    return {
        **{name: flags[name] for name in SCALAR_FLAGS},
        **{name: options.parse_grid(flags[name]) or None for name in GRID_FLAGS},
        "loss": options.split_names(flags["loss"]) or None,
        "level": flags["level"],
        # The per-replicate output file. A relative path would be resolved against the config's directory.
        "keep": flags["keep"].absolute() if flags["keep"] else None,
        "metric": options.split_names(flags["metric"]) or None,
        "coordinates": flags["coordinates"] or None,
    }


def _build_overrides(config_path: Path | None, flags: options.Flags) -> dict[str, object]:
    """Return the top-level keys that the flags set, which are the whole config if there is no file."""
    common_keys = _build_common_keys(flags)
    magnitudes = {name: options.parse_grid(flags[name]) for name in THETA_MAGNITUDE_FLAGS if flags[name]}
    parameter_grids = options.parse_parameter_grids(flags)
    if config_path is not None:
        if magnitudes or parameter_grids or flags["estimator"] or flags["shape"] or flags["units"]:
            raise RiskmcError(
                f"{config_path} defines theta and the estimators, so it cannot be combined with --norm, "
                "--total, --value, --shape, -e, -c, -p or --units. Remove those flags, or omit the config."
            )
        return common_keys
    if not (flags["k"] and magnitudes and flags["estimator"]):
        raise click.UsageError("Give a config, or flags such as: -k 10 --norm 0:10:21 -e james_stein")
    if flags["shape"] not in (None, "spike", "constant"):
        raise RiskmcError(
            f'--shape must be spike or constant; got "{flags["shape"]}". The other shapes require a config.'
        )
    default_shape = "spike" if "norm" in magnitudes else "constant"
    estimator_names = options.split_names(flags["estimator"])
    return {
        **common_keys,
        "theta": {"shape": flags["shape"] or default_shape, **magnitudes},
        "estimator": _build_estimator_tables(estimator_names, parameter_grids, flags["units"]),
    }


@click.command("run")
@click.argument("config", type=options.PATH, required=False)
@click.option(
    "-o", "--output", type=options.PATH, help="The table to write.  [default: results/<config>.parquet]"
)
@options.replicates
@click.option("--precision", metavar="SE", help="Target standard error, instead of --replicates.")
@options.seed
@click.option(
    "--method", metavar="auto|full|exact", help="Draw sufficient statistics, every coordinate, or nothing."
)
@click.option("-k", multiple=True, metavar="GRID", help="Number of coordinates.")
@click.option(
    "--norm", multiple=True, metavar="GRID", help="Euclidean norm of theta, by default in one coordinate."
)
@click.option("--total", multiple=True, metavar="GRID", help="Sum of the means, by default all equal.")
@click.option("--value", multiple=True, metavar="GRID", help="The mean of every coordinate.")
@click.option(
    "--shape", metavar="spike|constant", help="Distribution of --norm or --total over the coordinates."
)
@click.option(
    "-e",
    "--estimator",
    multiple=True,
    metavar="NAME",
    help="From `riskmc list`, FILE.py:NAME or FILE.R:NAME.",
)
@click.option("-c", multiple=True, metavar="GRID", help="The shrinkage constant.")
@click.option("-p", "--parameter", multiple=True, metavar="NAME=GRID", help="Any other estimator parameter.")
@click.option(
    "--model", metavar="normal|poisson|binomial", help="Distribution of the data.  [default: normal]"
)
@click.option(
    "--loss", multiple=True, metavar="NAME", help="squared, normalized, absolute or FILE.py:FUNCTION."
)
@click.option(
    "--metric", multiple=True, metavar="NAME", help="A name from `riskmc list`, or FILE.py:FUNCTION."
)
@click.option(
    "--level", metavar="NUMBER", help="Confidence level of the estimators' intervals.  [default: 0.95]"
)
@click.option("--keep", type=options.PATH, help="Also write each replicate's loss and metrics to this file.")
@click.option("--sigma", multiple=True, metavar="GRID", help="Standard deviation of the noise.")
@click.option("--df", multiple=True, metavar="GRID", help="Degrees of freedom, if sigma is to be estimated.")
@click.option(
    "--exposure",
    multiple=True,
    metavar="GRID",
    help="Exposure of each Poisson count. The means are then rates.",
)
@click.option("--trials", multiple=True, metavar="GRID", help="Number of trials of each binomial count.")
@options.units
@click.option(
    "--on-error",
    metavar="stop|skip|ordinary",
    help="If your function fails: stop, drop that replicate, or use the ordinary estimate.  [default: stop]",
)
@click.option("--baseline", metavar="NAME", help="Also compare with this estimator, on the same draws.")
@click.option("--coordinates", is_flag=True, help="Also report the risk of each coordinate.")
@options.threads
@options.device
@click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler, or `local` for worker processes.")
@click.option("--fresh", is_flag=True, help="Reuse no work of earlier runs to this output.")
@click.option("--dry-run", is_flag=True, help="Show the rows, time and functions' arguments; write nothing.")
@options.quiet
def command(
    config: Path | None,
    output: Path | None,
    threads: int | None,
    device: str,
    scheduler: str | None,
    fresh: bool,
    dry_run: bool,
    quiet: bool,
    **flags: Any,
) -> None:
    """Simulate a study and write its risk table.

    Give a CONFIG file (`riskmc init` writes one), or flags alone:

    \b
        riskmc run -k 10 --norm 0:10:21 -e james_stein -c k-2,k

    A GRID is a number, an expression in k, FROM:TO:STEPS, or a comma-separated list of those. If a run is
    interrupted, the same command resumes it. A later run to the same output computes only what is new.
    """
    overrides = _build_overrides(config, flags)
    output_path = options.resolve_table_path(output, config)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    study = load_study(config or {}, **overrides)
    execution = ExecutionOptions(threads=threads, scheduler=scheduler, device=device)
    if dry_run:
        click.echo(describe_run_plan(study, execution))
        return
    with show_progress("Simulating", quiet) as progress:
        table = run_study(study, output_path, progress, execution=execution, fresh=fresh, quiet=quiet)
    if not quiet:
        print_summary(table)
    logger.info(f"Wrote {output_path}")
