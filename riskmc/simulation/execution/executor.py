"""The scheduler's interface to the workers, which `local_executor` and `dask_executor` implement."""

from abc import ABC, abstractmethod
from typing import Protocol

from riskmc.simulation.execution.tasks import Task, TaskResult

DEFAULT_PENDING_TASKS_PER_WORKER = 3


class TaskFuture(Protocol):
    """A submitted task. This is a subset of the interface of `concurrent.futures.Future`."""

    def result(self, timeout: float | None = None) -> list[TaskResult]:
        """Return the result of each range of replicates, or raise TimeoutError after `timeout` seconds."""


class Executor(ABC):
    """A set of workers that run tasks."""

    @abstractmethod
    def submit(self, task: Task) -> TaskFuture:
        """Queue the task, and return its future."""

    @abstractmethod
    def get_worker_count(self) -> int:
        """Return the number of tasks that can run concurrently. Raise if the workers are unreachable."""

    @abstractmethod
    def get_target_task_seconds(self, worker_count: int) -> float:
        """Return the duration that each task should have."""

    @abstractmethod
    def record_interpreted_timing(self, seconds: float, work: float, remaining_work: float) -> None:
        """Record the duration of a range of replicates that ran uncompiled Python code.

        The local executor uses these timings to decide whether to start a process pool.

        Args:
            seconds: The measured duration of the range.
            work: The duration that `RowSet.replicate_cost` predicts for the range, in nanoseconds.
            remaining_work: The same prediction for the rest of the run.
        """

    @property
    def can_start_process_pool(self) -> bool:
        """True if `expect_interpreted_work` can have an effect."""
        return False

    def expect_interpreted_work(self, seconds: float) -> None:  # noqa: B027
        """Prepare to run about `seconds` of uncompiled Python code, measured on one core."""

    def get_max_pending_task_count(self, worker_count: int) -> int:
        """Return the number of tasks that may be queued or running at once."""
        return worker_count * DEFAULT_PENDING_TASKS_PER_WORKER
