"""The hook through which diagnostics call a slow user's function on worker processes.

It is below `simulation.execution`, which implements it, because the test for poles needs it too.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from riskmc.config.study import Problem


class WorkerPool(Protocol):
    """Worker processes that may have been started for a run."""

    def run_calls[Result](
        self, problem: Problem, calls: Sequence[Callable[[], Result]]
    ) -> list[Result] | None:
        """Run calls of the problem's functions in parallel, or return None if there are no processes."""


_active_pool: ContextVar[WorkerPool | None] = ContextVar("active_worker_pool", default=None)


@contextmanager
def use_worker_pool(pool: WorkerPool) -> Iterator[None]:
    """Use `pool` for this thread's `run_on_workers` within the block."""
    with _active_pool.set(pool):
        yield


def run_on_workers[Result](problem: Problem, calls: Sequence[Callable[[], Result]]) -> list[Result] | None:
    """Return the results of the calls from worker processes, or None if the caller must make them itself."""
    pool = _active_pool.get()
    return pool.run_calls(problem, calls) if pool else None
