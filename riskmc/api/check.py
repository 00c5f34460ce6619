"""Implements `riskmc.check`, the regression test of new results against a baseline table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from riskmc.api.execution import ExecutionOptions
from riskmc.api.loading import Config, load_study
from riskmc.api.run import run_study
from riskmc.errors import RiskmcError
from riskmc.reporting.regression_report import format_regression_report
from riskmc.reporting.terminal import show_progress
from riskmc.results.regression_check import RegressionResult, compare_tables
from riskmc.results.storage import TableSource, get_source_path, read_table
from riskmc.user_functions.loader import user_module_scope


def _is_config(source: TableSource | Config) -> bool:
    """Return whether `source` is a mapping or the path of a .toml file."""
    path = get_source_path(source)
    return isinstance(source, Mapping) or (path is not None and path.suffix.lower() == ".toml")


def compare_with_baseline(
    new: TableSource | Config,
    baseline: TableSource,
    execution: ExecutionOptions,
    overrides: Mapping[str, object],
) -> RegressionResult:
    """Compare new results with a baseline table. No file is written, and no stored work is reused.

    Args:
        new: A result table or its path, or a config to run. A config's per-replicate file is not written.
        baseline: The expected result table, or its path.
        execution: The hardware on which to run a config.
        overrides: Replacements for a config's top-level keys. They must all be None if `new` is a table.
    """
    baseline_table = read_table(baseline, "baseline")
    if _is_config(new):
        with show_progress("Simulating") as progress:
            study = replace(load_study(cast(Config, new), **overrides), replicate_table_path=None)
            new_table = run_study(study, progress=progress, execution=execution)
            return compare_tables(new_table, baseline_table)
    override_keys = [key for key, value in overrides.items() if value is not None]
    if override_keys:
        key = override_keys[0]
        raise RiskmcError(
            f'"{key}" applies to a config, but the new results are a table. Remove "{key}", or pass a config.'
        )
    return compare_tables(read_table(cast(TableSource, new), "new"), baseline_table)


@user_module_scope
def check(
    new: TableSource | Config,
    baseline: TableSource,
    *,
    threads: int | None = None,
    device: str = "cpu",
    **overrides: Any,
) -> None:
    """Assert that new results agree with a baseline table.

    Rows computed from the same draws must agree to a relative 1e-9. The others are compared by a statistical
    test with a family-wise false-positive rate of 0.1%.

    Args:
        new: A result table or its path, or a config to run now: a dict or the path of a .toml file.
        baseline: A result table or its path.
        threads: The number of threads for running a config. The default is every usable core.
        device: "cpu" or "cuda", for running a config.
        **overrides: Replacements for the config's top-level keys, as in `seed=2`.

    Raises:
        AssertionError: If the results differ. The message reports the differences.
        RiskmcError: If the input is invalid.
    """
    __tracebackhide__ = True  # Makes pytest point at the caller's line.
    result = compare_with_baseline(new, baseline, ExecutionOptions(threads=threads, device=device), overrides)
    if not result.passed:
        report = format_regression_report(result, plain=True)
        raise AssertionError(f"The results differ from the baseline.\n{report}")
