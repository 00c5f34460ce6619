"""The executor for this machine.

Compiled code releases the GIL, and runs on threads. Interpreted code also starts on a thread, and moves to a
process pool once its measured speed shows that the remaining work justifies starting one. A *task* is a list
of ranges of replicates. *Work* is a predicted duration in nanoseconds, from `RowSet.replicate_cost`.
"""

import gc
import multiprocessing
import os
import re
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import cast, override
from weakref import WeakValueDictionary
lazy from multiprocessing.connection import Connection

lazy from loky import ProcessPoolExecutor

from riskmc.config.study import Problem
from riskmc.errors import FunctionFailureError, logger
from riskmc.estimators.forms.user import is_user_function
from riskmc.exact.worker_calls import use_worker_pool
from riskmc.simulation.execution.executor import Executor, TaskFuture
from riskmc.simulation.execution.task_serialization import (
    IncompatibleWorkerError,
    TaskSerializer,
    WorkerResponse,
    deserialize_call_result,
    deserialize_task_results,
    run_serialized_task,
)
from riskmc.simulation.execution.tasks import Task, TaskResult, clear_kernel_cache, run_task
from riskmc.threads import use_thread_pool
from riskmc.user_functions.loader import ModuleSources, get_registered_modules, register_modules
from riskmc.user_functions.native_threads import SINGLE_THREAD_ENVIRONMENT

PROCESS_POOL_THRESHOLD_SECONDS = 2.5
"""A process pool starts if the rest of the run would take longer on one core. Starting takes about 1 s."""
MIN_MEASUREMENT_SECONDS = 0.04
"""The minimum duration over which speed is measured. A shorter measurement would be mostly overhead."""
TARGET_THREAD_TASK_SECONDS = 0.05
TARGET_PROCESS_TASK_SECONDS = 0.5


def _exit_with_parent(parent_pipe: Connection) -> None:
    """Exit when the parent's end of the pipe closes. Unlike `os.getppid`, this also works on Windows."""
    with suppress(EOFError, OSError):
        parent_pipe.recv_bytes()
    os._exit(1)


def _initialize_worker(parent_pipe: Connection, modules: ModuleSources) -> None:
    """Prepare a new worker process to run tasks."""
    # Ctrl-C is sent to the whole process group, but only the parent should handle it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(parent_pipe,), daemon=True).start()
    register_modules(modules)
    gc.freeze()  # loky may collect garbage every second, and numba's objects make that slow.


def _make_worker_crash_error(
    problem: Problem, stage: str, pool_error: BrokenExecutor
) -> FunctionFailureError:
    """Return the error for a worker process that died, which names the problem's user-defined functions."""
    estimator_names = [
        f'estimator "{configured.label}"'
        for configured in problem.configured_estimators
        if is_user_function(configured)
    ]
    function_names = dict.fromkeys([*estimator_names, *problem.user_function_roles.values()])
    match = re.search(r"exit codes of the workers are \{(.*?)\}", str(pool_error))
    exit_status = f" with {match[1]}" if match else ""
    return FunctionFailureError(
        f"a worker process died{exit_status} at {problem.describe_theta(0)}, {stage}, "
        f"while running {' or '.join(function_names)}. "
        "A function may have crashed the process, or exhausted its memory."
    )


class _ProcessPool:
    """Worker processes that run serialized tasks, and that exit if this process is killed."""

    def __init__(self, worker_count: int) -> None:
        self.serializer = TaskSerializer()
        self._pipe_reader, self._pipe_writer = multiprocessing.Pipe(duplex=False)
        self._pool = ProcessPoolExecutor(
            worker_count,
            env=SINGLE_THREAD_ENVIRONMENT,
            initializer=_initialize_worker,
            initargs=(self._pipe_reader, get_registered_modules()),
        )

    def submit(self, serialized_task: bytes) -> Future[WorkerResponse]:
        """Queue an output of `serializer`. If a worker has died, the future raises `BrokenExecutor`."""
        future: Future[WorkerResponse]
        try:
            future = self._pool.submit(run_serialized_task, serialized_task)
        except BrokenExecutor as error:
            future = Future()
            future.set_exception(error)
        return future

    def close(self) -> None:
        """Kill the worker processes."""
        self._pool.shutdown(kill_workers=True)
        self._pipe_reader.close()
        self._pipe_writer.close()


class _SpeedEstimator:
    """A low estimate of interpreted code's actual seconds per unit of work."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._work = 0.0
        self._previous_seconds_per_work = 0.0

    def add_timing(self, seconds: float, work: float) -> float | None:
        """Add a timing to the current measurement, and return a new estimate if that completes it.

        The estimate is the minimum of the last two measurements, since the first may include loading code.
        So the first estimate is 0.
        """
        self._seconds += seconds
        self._work += work
        if self._seconds < MIN_MEASUREMENT_SECONDS:
            return None
        seconds_per_work = self._seconds / self._work
        estimate = min(self._previous_seconds_per_work, seconds_per_work)
        self._previous_seconds_per_work = seconds_per_work
        self._seconds = 0.0
        self._work = 0.0
        return estimate


class _InterpretedTaskFuture:
    """The future of a task of interpreted code, which runs on the process pool if there is one.

    Without a pool, the task starts only when its result is requested. So the queued tasks can all be moved
    to a pool that starts later.
    """

    def __init__(self, executor: LocalExecutor, task: Task) -> None:
        self._executor = executor
        self._task = task
        self._process_future: Future[WorkerResponse] | None = None
        self._thread_future: TaskFuture | None = None

    def submit_to_process_pool(self) -> None:
        """Submit the task to the process pool, if there is one and the task has not started."""
        pool = self._executor.process_pool
        has_started = self._process_future is not None or self._thread_future is not None
        if pool is None or has_started:
            return
        try:
            self._process_future = pool.submit(pool.serializer.serialize_task(self._task))
        except IncompatibleWorkerError as error:
            self._executor.abandon_process_pool(error)

    def result(self, timeout: float | None = None) -> list[TaskResult]:
        """Return the task's results, running it on a thread if the process pool is absent or abandoned."""
        if self._process_future is not None and self._executor.process_pool is not None:
            try:
                return deserialize_task_results(self._process_future.result(timeout))
            except IncompatibleWorkerError as error:
                self._executor.abandon_process_pool(error)
            except BrokenExecutor as error:
                first_range = self._task[0]
                problem = first_range.job.row_set.problem
                raise _make_worker_crash_error(
                    problem, f"after replicate {first_range.start}", error
                ) from None
        if self._thread_future is None:
            self._thread_future = self._executor.submit_to_thread(self._task)
        return self._thread_future.result(timeout)


class LocalExecutor(Executor):
    """An executor with `worker_count` threads, and as many processes if interpreted code needs them."""

    def __init__(self, worker_count: int) -> None:
        self._worker_count = worker_count
        self._thread_pool = ThreadPoolExecutor(worker_count, thread_name_prefix="riskmc")
        self.process_pool: _ProcessPool | None = None
        self._can_start_process_pool = worker_count > 1
        self._speed_estimator = _SpeedEstimator()
        self._interpreted_futures = WeakValueDictionary[int, _InterpretedTaskFuture]()
        """The futures that are still in use, by `id`. Unlike a WeakSet, this keeps the submission order."""

    @override
    def submit(self, task: Task) -> TaskFuture:
        row_sets = [replicate_range.job.row_set for replicate_range in task]
        if self.process_pool is None:
            is_interpreted = any(row_set.has_unbatched_python_function for row_set in row_sets)
        else:  # Batched (NumPy-vectorised) estimators, which otherwise run on threads, use the pool too.
            is_interpreted = any(row_set.runs_python_code for row_set in row_sets)
        if not is_interpreted:
            return self.submit_to_thread(task)
        future = _InterpretedTaskFuture(self, task)
        self._interpreted_futures[id(future)] = future
        future.submit_to_process_pool()
        return future

    def submit_to_thread(self, task: Task) -> TaskFuture:
        """Queue the task on the thread pool."""
        return self._thread_pool.submit(run_task, task)

    @override
    def get_worker_count(self) -> int:
        return self._worker_count

    @override
    def get_target_task_seconds(self, worker_count: int) -> float:
        return TARGET_THREAD_TASK_SECONDS if self.process_pool is None else TARGET_PROCESS_TASK_SECONDS

    @override
    def record_interpreted_timing(self, seconds: float, work: float, remaining_work: float) -> None:
        seconds_per_work = self._speed_estimator.add_timing(seconds, work)
        if seconds_per_work is not None:
            self.expect_interpreted_work(seconds_per_work * remaining_work)

    @property
    @override
    def can_start_process_pool(self) -> bool:
        return self._can_start_process_pool

    @override
    def expect_interpreted_work(self, seconds: float) -> None:
        if self._can_start_process_pool and seconds > PROCESS_POOL_THRESHOLD_SECONDS:
            self._start_process_pool()

    def run_calls[Result](
        self, problem: Problem, calls: Sequence[Callable[[], Result]]
    ) -> list[Result] | None:
        """Run calls of the problem's functions on the process pool, or return None if there is none."""
        pool = self.process_pool
        if pool is None:
            return None
        try:
            futures = [pool.submit(pool.serializer.serialize_call(call, [problem])) for call in calls]
            return [cast(Result, deserialize_call_result(future.result())) for future in futures]
        except IncompatibleWorkerError as error:
            self.abandon_process_pool(error)
            return None
        except BrokenExecutor as error:
            raise _make_worker_crash_error(problem, "on an extreme input of a diagnostic", error) from None

    def _start_process_pool(self) -> None:
        """Start the process pool, and move the queued tasks of interpreted code to it."""
        self._can_start_process_pool = False
        self.process_pool = _ProcessPool(self._worker_count)
        for future in list(self._interpreted_futures.values()):
            future.submit_to_process_pool()

    def abandon_process_pool(self, error: IncompatibleWorkerError) -> None:
        """Close the process pool for the rest of the run, with a warning that gives the reason."""
        logger.warning(f"Python code runs on one core, because {error}.")
        self._close_process_pool()

    def _close_process_pool(self) -> None:
        """Close the process pool, if there is one."""
        if self.process_pool is not None:
            self.process_pool.close()
            self.process_pool = None

    def close(self) -> None:
        """Cancel the queued tasks, kill the worker processes, and release the cached kernels."""
        self._thread_pool.shutdown(wait=False, cancel_futures=True)
        self._close_process_pool()
        clear_kernel_cache()


@contextmanager
def open_local_executor(worker_count: int) -> Iterator[Executor]:
    """Yield a `LocalExecutor`. Within the block, `map_in_threads` and `run_on_workers` use its workers."""
    executor = LocalExecutor(worker_count)
    try:
        with use_thread_pool(worker_count), use_worker_pool(executor):
            yield executor
    finally:
        executor.close()
