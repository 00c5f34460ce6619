"""Implements `riskmc.run`, which simulates a study and builds its result table."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from riskmc.api.execution import DEFAULT_EXECUTION, ExecutionOptions, open_simulation, prepare_study
from riskmc.api.loading import Config, load_study
from riskmc.config.study import Study
from riskmc.errors import FunctionFailureError, RiskmcError, logger
from riskmc.exact.memoization import use_call_cache
from riskmc.io.writing.output_policy import is_same_file, validate_output_path
from riskmc.reporting.terminal import show_progress
from riskmc.results.table_builder import build_table
from riskmc.simulation.checkpoint.directory import CheckpointDirectory
from riskmc.simulation.checkpoint.store import CheckpointStore
from riskmc.simulation.execution.progress_store import NullProgressStore
from riskmc.simulation.execution.scheduler import ProgressCallback
from riskmc.simulation.statistics.result import ProblemResult
from riskmc.simulation.validation.audit import run_with_interpreter_fallback
from riskmc.user_functions.loader import user_module_scope
lazy from riskmc.results.replicate_table import get_replicate_table_kind, write_replicate_table
lazy from riskmc.results.storage import RESULT_TABLE, write_table


def _validate_output_paths(study: Study, output_path: Path | None) -> None:
    """Raise if the result table or the per-replicate file (config key `keep`) may not be written."""
    if output_path:
        validate_output_path(output_path, RESULT_TABLE, study.input_files)
    if study.replicate_table_path:
        if output_path and is_same_file(output_path, study.replicate_table_path):
            raise RiskmcError(
                "keep names the result table itself. Set keep to a different path.", (str(output_path),)
            )
        validate_output_path(
            study.replicate_table_path, get_replicate_table_kind(study, output_path), study.input_files
        )


def _open_checkpoints(study: Study, output_path: Path | None, *, fresh: bool) -> CheckpointStore | None:
    """Return the checkpoints of the output, or None if the run can have none."""
    if output_path is None:
        return None
    directory = CheckpointDirectory(output_path)
    if directory.is_blocked:
        logger.warning(f"{directory.path} is not a directory, so this run saves no checkpoints.")
        return None
    return CheckpointStore(directory, study, fresh=fresh)


def _simulate_study(
    study: Study, checkpoints: CheckpointStore | None, execution: ExecutionOptions, progress: ProgressCallback
) -> tuple[Study, list[ProblemResult]]:
    """Run the simulation and save its final checkpoint.

    Returns:
        The study, updated with which user-defined estimators ran compiled, and each problem's result.
    """

    def run_simulation(current_study: Study) -> tuple[Study, list[ProblemResult]]:
        with open_simulation(current_study, checkpoints or NullProgressStore(), execution) as simulation:
            return simulation.study, simulation.run(progress)

    if checkpoints is None:
        return run_with_interpreter_fallback(study, run_simulation)
    checkpoints.detect_changes(study)
    try:
        study, results = run_with_interpreter_fallback(study, run_simulation)
    except FunctionFailureError:
        with suppress(RiskmcError):
            checkpoints.save_final_state()
        raise
    checkpoints.save_final_state()
    return study, results


def run_study(
    study: Study,
    output_path: Path | None = None,
    progress: ProgressCallback = lambda fraction: None,
    *,
    execution: ExecutionOptions = DEFAULT_EXECUTION,
    fresh: bool = False,
    quiet: bool = False,
) -> pa.Table:
    """Simulate a loaded study, write its output files, and return its result table.

    Args:
        study: The parsed config, from `load_study`.
        output_path: The Parquet file to write. If None, no table and no checkpoint is written.
        progress: A callback for the completed fraction of the simulation.
        execution: The hardware to run on.
        fresh: True reuses no work of earlier runs to `output_path`, and deletes it.
        quiet: True hides the progress bar for compilation.
    """
    start_time = time.perf_counter()
    _validate_output_paths(study, output_path)
    checkpoints = _open_checkpoints(study, output_path, fresh=fresh)
    with use_call_cache(checkpoints), prepare_study(study, execution, quiet=quiet) as study:
        # Validation ran the user's functions, and `study.input_files` now lists the files that they read.
        _validate_output_paths(study, output_path)
        study, results = _simulate_study(study, checkpoints, execution, progress)
    elapsed_seconds = time.perf_counter() - start_time
    input_paths = study.input_files
    if checkpoints:
        elapsed_seconds += checkpoints.reused_seconds / execution.resolve_thread_count()
        input_paths = tuple(dict.fromkeys([*input_paths, *sorted(checkpoints.input_paths)]))

    table = build_table(study, results, device=execution.device, seconds=round(elapsed_seconds, 3))
    if study.replicate_table_path:
        output_kind = get_replicate_table_kind(study, output_path)
        write_replicate_table(table, results, study.replicate_table_path, output_kind, input_paths)
    if output_path:
        write_table(table, output_path, input_paths)
    if checkpoints:
        checkpoints.delete_obsolete_files()
    return table


@user_module_scope
def run(
    config: Config,
    output: str | os.PathLike[str] | None = None,
    *,
    threads: int | None = None,
    scheduler: Any = None,
    device: str = "cpu",
    fresh: bool = False,
    quiet: bool = False,
    **overrides: Any,
) -> pa.Table:
    """Estimate the risk of each estimator at each θ of a study.

    Args:
        config: The path of a TOML file, or a dict with the same keys.
        output: A Parquet file to which the table is also written. With it the run saves checkpoints, so that
            the same call resumes an interrupted run, and a later run computes only what is new or changed.
        threads: The number of threads, or of processes for Python code. The default is every usable core.
        scheduler: A Dask scheduler's address, a Dask cluster or Client, or "local" for worker processes on
            this machine.
        device: "cpu" or "cuda".
        fresh: True reuses no work of earlier runs to `output`, and deletes it.
        quiet: True hides the progress bar that a terminal or a notebook shows.
        **overrides: Replacements for the config's top-level keys, as in `replicates=1e4`. None is ignored.

    Returns:
        The result table, with one row for each combination of k, noise, loss, θ and configured estimator.

    Raises:
        RiskmcError: If the input is invalid, or a user-defined function fails.
    """
    output_path = None if output is None else Path(output)
    execution = ExecutionOptions(threads=threads, scheduler=scheduler, device=device)
    with show_progress("Simulating", quiet) as progress:
        study = load_study(config, **overrides)
        return run_study(study, output_path, progress, execution=execution, fresh=fresh, quiet=quiet)
