"""The setup that precedes a simulation: validating and compiling a study, and starting its executor.

A *problem* is the part of a study with one noise and loss. `Study.precision` is a target standard error.
If it is set, a pilot run determines the replicate counts.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from riskmc.api.loading import add_config_path_to_errors
from riskmc.config import validation
from riskmc.config.study import Study
from riskmc.errors import logger
from riskmc.estimators.forms.user import UserEstimator
from riskmc.reporting.compilation_progress import compile_in_background
from riskmc.results.table_builder import check_metric_names
from riskmc.simulation.calibration import GENERAL_PILOT_REPLICATES
from riskmc.simulation.compilation import compile_estimators, count_job_calls, count_study_calls
from riskmc.simulation.compile_tasks import collect_compile_tasks
from riskmc.simulation.execution.executor import Executor
from riskmc.simulation.execution.local_executor import open_local_executor
from riskmc.simulation.execution.progress_store import ProgressStore
from riskmc.simulation.runner import Simulation
from riskmc.simulation.validation.study_validation import validate_user_functions
from riskmc.threads import count_usable_cores
from riskmc.user_functions.native_threads import limit_native_threads
lazy from riskmc.kernels.gpu.cuda import get_cuda_device
lazy from riskmc.simulation.execution.dask_executor import open_dask_executor

MAX_THREAD_COUNT = 4096
DEVICES = ("cpu", "cuda")


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions:
    """The hardware on which a study runs. The values are the user's, and are validated when first used."""

    threads: int | None = None
    """The number of threads or worker processes. None selects every usable core."""
    scheduler: Any = None
    """A Dask scheduler's address, cluster or Client; "local" for a local Dask cluster; or None."""
    device: str = "cpu"
    """A member of DEVICES."""

    @property
    def uses_gpu(self) -> bool:
        return self.device == "cuda"

    @property
    def is_local(self) -> bool:
        """True if the workers run on this machine."""
        return self.scheduler in (None, "local")

    def resolve_thread_count(self) -> int:
        """Return the validated value of `threads`, or the number of usable cores if it is None."""
        if self.threads is None:
            return count_usable_cores()
        with validation.add_key_context("threads", self.threads):
            return validation.check_integer(validation.parse_number(self.threads), 1, MAX_THREAD_COUNT)


DEFAULT_EXECUTION: ExecutionOptions = ExecutionOptions()


def open_executor(execution: ExecutionOptions) -> AbstractContextManager[Executor]:
    """Return a context manager that starts the local or Dask executor, and shuts it down on exit."""
    thread_count = execution.resolve_thread_count()
    validation.parse_choice("device", execution.device, DEVICES)
    if execution.uses_gpu and execution.is_local:
        get_cuda_device()  # Raises if there is no usable GPU.
    if execution.scheduler is None:
        return open_local_executor(thread_count)
    return open_dask_executor(execution.scheduler, 1 if execution.uses_gpu else thread_count)


def _may_call_blas(study: Study) -> bool:
    """Return whether any estimator fits a prior with NumPy, or any function is user-defined."""
    return any(problem.user_function_roles for problem in study.problems) or any(
        isinstance(configured.estimator, UserEstimator) or configured.calls_prior_fitting
        for problem in study.problems
        for configured in problem.configured_estimators
    )


def _limit_blas_threads(study: Study) -> AbstractContextManager[object]:
    """Use one BLAS thread, as a worker does, since more could change the rounding of Python code."""
    return limit_native_threads() if _may_call_blas(study) else nullcontext()


@contextmanager
def prepare_study(
    study: Study, execution: ExecutionOptions, *, quiet: bool = False, replicate_count: int | None = None
) -> Iterator[Study]:
    """Validate and compile the user's functions, while helper processes compile the built-in code.

    Args:
        study: A study from `load_study`.
        execution: The hardware, which determines the kernels to compile and the cores to compile on.
        quiet: True hides the progress bar.
        replicate_count: The expected replicates per θ and estimator, used only to choose the user-defined
            estimators to compile. None selects the study's count or, under `precision`, the pilot run's.

    Yields:
        The study, ready to simulate. BLAS is limited to one thread in the block if it has users' functions.
    """
    if replicate_count is None:
        replicate_count = study.replicate_count if study.precision is None else GENERAL_PILOT_REPLICATES
    compile_tasks = collect_compile_tasks(
        study, needs_cpu_kernels=execution.is_local and not execution.uses_gpu
    )
    with (
        compile_in_background(compile_tasks, execution.resolve_thread_count(), quiet=quiet),
        add_config_path_to_errors(study),
        _limit_blas_threads(study),
    ):
        check_metric_names(study)
        study = validate_user_functions(study)
        study = compile_estimators(study, count_study_calls(study, replicate_count))
    # The limit is applied again, because a function may load a native library when it is first called.
    with _limit_blas_threads(study):
        yield study


def _warn_of_cpu_fallback(simulation: Simulation) -> None:
    """Warn if a job cannot run on the GPU, and list every estimator of that job's problem."""
    labels = dict.fromkeys(
        configured.label
        for job in simulation.jobs
        if not job.row_set.on_gpu
        for configured in job.row_set.problem.configured_estimators
    )
    if labels:
        logger.warning(
            f'On the CPU: {", ".join(labels)}. device = "cuda" supports only phi estimators and rules, on '
            "normal data of known sigma or Poisson counts without exposures, with a built-in loss, and "
            "without metric, keep or coordinates."
        )


@contextmanager
def open_simulation(
    study: Study, progress_store: ProgressStore, execution: ExecutionOptions
) -> Iterator[Simulation]:
    """Start an executor and plan the study on it. Under `precision`, a pilot run sets the replicate counts.

    Args:
        study: A study from `prepare_study`.
        progress_store: The store of completed work, which the simulation reads and updates.
        execution: The hardware to run on.

    Yields:
        The simulation. Its `study` differs from the argument if the pilot led to compiling an estimator.
    """
    with open_executor(execution) as executor, add_config_path_to_errors(study):
        simulation = Simulation(study, executor, progress_store, on_gpu=execution.uses_gpu)
        if study.precision is not None:  # Each estimator's call count is known only after the pilot.
            compiled_study = compile_estimators(study, count_job_calls(simulation.jobs))
            if compiled_study is not study:
                simulation = Simulation(compiled_study, executor, progress_store, on_gpu=execution.uses_gpu)
        if execution.uses_gpu:
            _warn_of_cpu_fallback(simulation)
        yield simulation
