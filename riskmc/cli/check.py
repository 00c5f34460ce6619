"""The command `riskmc check`."""

from pathlib import Path

import click

from riskmc.cli import options
lazy from riskmc.api.check import compare_with_baseline
lazy from riskmc.api.execution import ExecutionOptions
lazy from riskmc.reporting.regression_report import format_regression_report


@click.command("check")
@click.argument("new", type=options.PATH)
@click.argument("baseline", type=options.PATH)
@options.replicates
@options.seed
@options.threads
@options.device
def command(
    new: Path, baseline: Path, replicates: str | None, seed: str | None, threads: int | None, device: str
) -> None:
    """Test whether new results agree with a baseline table.

    NEW is a result table, or a .toml config to run now. BASELINE is a result table from an earlier run.

    \b
        riskmc check study.toml results/study.parquet --seed 2

    Rows computed from the same draws must agree to 1e-9. Rows with another seed or replicate count are
    compared by a statistical test, with a 0.1% chance of any false alarm. The options apply only if NEW is a
    config. No file is written. The exit code is 1 if the results differ.
    """
    execution = ExecutionOptions(threads=threads, device=device)
    result = compare_with_baseline(new, baseline, execution, {"replicates": replicates, "seed": seed})
    print(format_regression_report(result))
    raise SystemExit(0 if result.passed else 1)
