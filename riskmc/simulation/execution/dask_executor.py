"""The executor for a Dask cluster. It runs the same tasks as the local one, so the results are identical."""

import itertools
import logging
import signal
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import override

lazy import distributed
lazy from distributed.client import FutureCancelledError

from riskmc.errors import RiskmcError, logger
from riskmc.simulation.checkpoint.environment import get_code_version
from riskmc.simulation.execution.executor import Executor, TaskFuture
from riskmc.simulation.execution.task_serialization import (
    IncompatibleWorkerError,
    TaskSerializer,
    WorkerResponse,
    deserialize_task_results,
    run_serialized_task,
)
from riskmc.simulation.execution.tasks import Task, TaskResult
from riskmc.threads import use_thread_pool

CONNECT_TIMEOUT_SECONDS = 10.0
WORKER_COUNT_REFRESH_SECONDS = 2.0
MIN_TASK_SECONDS = 0.5
TASK_SECONDS_PER_WORKER = 0.02
"""The growth of a task's duration with the cluster, which limits Dask's scheduler to 50 tasks a second."""
BACKLOG_SECONDS_PER_WORKER = 12.0
"""The work to keep queued for each worker. Dask's adaptive scaling adds workers only above 5 s of backlog."""
RESUME_ADVICE = "Run the same command again to resume."


def describe_environment() -> str:
    """Return the versions of riskmc and Python. Users' functions are sent as bytecode, so both must match."""
    return f"riskmc {get_code_version()} on Python {sys.version_info.major}.{sys.version_info.minor}"


def run_task_if_compatible(client_environment: str, serialized_task: bytes) -> WorkerResponse:
    """Run a task on this worker, or return an error message if its environment differs from the client's."""
    worker_environment = describe_environment()
    if worker_environment != client_environment:
        return f"a worker has {worker_environment}"
    return run_serialized_task(serialized_task)


TASK_EXPRESSION = (
    f"__import__({__name__!r}, fromlist=['_'])"
    f".{run_task_if_compatible.__name__}(environment, serialized_task)"
)
"""The source that a worker passes to `eval` for each task.

Unlike a pickled function, it can be loaded by a scheduler or worker that lacks riskmc or has another version
of Python, so that the mismatch can be reported.
"""


class _DaskTaskFuture:
    """A wrapper of a Dask future, which deserializes its result and translates its errors."""

    def __init__(self, future: distributed.Future) -> None:
        self._future = future
        # The callback does not refer to `self`, since a reference cycle would delay releasing the future.
        done_event = threading.Event()
        future.add_done_callback(lambda _: done_event.set())
        self._done_event = done_event

    def _fetch_response(self) -> WorkerResponse:
        """Return the worker's response to the finished task."""
        try:
            response: WorkerResponse = self._future.result()
        except (ImportError, AttributeError) as error:
            raise IncompatibleWorkerError(
                f"a worker lacks riskmc, or has an older version ({error})"
            ) from None
        except distributed.KilledWorker:
            raise RiskmcError(
                "several workers died while running the same task. They may have insufficient memory."
            ) from None
        except FutureCancelledError as error:
            raise RiskmcError(f"the scheduler cancelled a task ({error.reason}). {RESUME_ADVICE}") from None
        return response

    def result(self, timeout: float | None = None) -> list[TaskResult]:
        """Return the task's results, or raise TimeoutError after `timeout` seconds."""
        # The timeout of `distributed.Future.result` would abandon a transfer that is in progress.
        if not self._done_event.wait(timeout):
            raise TimeoutError
        try:
            return deserialize_task_results(self._fetch_response())
        except IncompatibleWorkerError as error:
            raise RiskmcError(
                f"{error}. Give each worker the same environment as this process: {describe_environment()}."
            ) from None


class DaskExecutor(Executor):
    """An executor that submits tasks through a Dask client.

    It keeps at least `backlog_seconds` of work queued for each worker.
    """

    def __init__(self, client: distributed.Client, backlog_seconds: float = 0.0) -> None:
        self._client = client
        self._backlog_seconds = backlog_seconds
        self._scheduler_address = client.scheduler.address
        self._serializer = TaskSerializer()
        self._task_counter = itertools.count()
        self._thread_count: int | None = None
        """The total number of worker threads at the last query, or None before the first."""
        self._next_refresh_time = 0.0

    @override
    def submit(self, task: Task) -> TaskFuture:
        try:
            serialized_task = self._serializer.serialize_task(task)
        except IncompatibleWorkerError as error:
            raise RiskmcError(f"{error}.") from None
        namespace = {"environment": describe_environment(), "serialized_task": serialized_task}
        future = self._client.submit(
            eval,
            TASK_EXPRESSION,
            namespace,
            key=f"riskmc-{uuid.uuid4().hex}",
            priority=-next(self._task_counter),  # Results are merged in the order of submission.
        )
        return _DaskTaskFuture(future)

    def _refresh_thread_count(self) -> None:
        """Query the scheduler for its workers' threads, and warn once if there are none."""
        try:
            threads_by_worker = self._client.sync(
                self._client.scheduler.ncores, callback_timeout=CONNECT_TIMEOUT_SECONDS
            )
        except OSError, AttributeError, RuntimeError:
            raise RiskmcError(
                f"the connection to the scheduler at {self._scheduler_address} was lost. {RESUME_ADVICE}"
            ) from None
        if not threads_by_worker and self._thread_count != 0:
            logger.warning(f"The scheduler at {self._scheduler_address} has no workers yet. Waiting for one.")
        self._thread_count = sum(threads_by_worker.values())
        self._next_refresh_time = time.monotonic() + WORKER_COUNT_REFRESH_SECONDS

    @override
    def get_worker_count(self) -> int:
        if time.monotonic() >= self._next_refresh_time:
            self._refresh_thread_count()
        # A cluster without workers needs tasks too: it may be adaptive, or be waiting in a batch queue.
        return self._thread_count or 1

    @override
    def get_target_task_seconds(self, worker_count: int) -> float:
        return max(MIN_TASK_SECONDS, TASK_SECONDS_PER_WORKER * worker_count)

    @override
    def record_interpreted_timing(self, seconds: float, work: float, remaining_work: float) -> None:
        """Ignore the timing of uncompiled user code, since it already runs in parallel on all the workers."""

    @override
    def get_max_pending_task_count(self, worker_count: int) -> int:
        backlog_task_count = round(self._backlog_seconds / self.get_target_task_seconds(worker_count))
        return max(super().get_max_pending_task_count(worker_count), worker_count * backlog_task_count)


def _ignore_interrupts() -> None:
    """Ignore SIGINT. Ctrl-C is sent to the whole process group, but only the client should handle it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _start_local_cluster(worker_count: int) -> distributed.LocalCluster:
    """Start a cluster of single-threaded worker processes that listens only on the loopback interface."""
    return distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        memory_limit=None,
        silence_logs=logging.CRITICAL,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


def _connect_client(target: object) -> distributed.Client:
    """Return a new client for `target`, which is a scheduler's address or a cluster."""
    if str(target).startswith(("tls://", "wss://")) and not distributed.Security().tls_ca_file:
        raise RiskmcError(
            f"{target} needs TLS certificates. Set ca-file, client.cert and client.key under "
            "distributed.comm.tls in Dask's config. From Python, pass the cluster or a Client instead."
        )
    try:
        return distributed.Client(target, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise RiskmcError(f"cannot reach a Dask scheduler at {target}: {str(error).rstrip('.')}.") from None


@contextmanager
def open_dask_executor(scheduler: object, local_worker_count: int) -> Iterator[Executor]:
    """Yield a `DaskExecutor`, and afterwards close any client or cluster that this function created.

    Args:
        scheduler: A scheduler's address, a Dask cluster, a Dask client, or "local" to start a local cluster.
        local_worker_count: The number of processes in a local cluster, and of threads for `map_in_threads`.
    """
    try:
        is_client = isinstance(scheduler, distributed.Client)  # This triggers the lazy import.
    except ImportError:
        raise RiskmcError(
            '--scheduler needs the extra [dask]: run `pip install ".[dask]"` in a clone of riskmc.'
        ) from None
    with ExitStack() as stack:
        if scheduler == "local":
            local_cluster = stack.enter_context(_start_local_cluster(local_worker_count))
            client = stack.enter_context(_connect_client(local_cluster))
            client.run(_ignore_interrupts)
            executor = DaskExecutor(client)
        else:
            client = scheduler if is_client else stack.enter_context(_connect_client(scheduler))
            executor = DaskExecutor(client, BACKLOG_SECONDS_PER_WORKER)
        stack.enter_context(use_thread_pool(local_worker_count))
        yield executor
