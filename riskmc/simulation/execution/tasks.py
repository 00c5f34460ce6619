"""The execution of tasks on a worker, and the merging of their sums.

A *job* simulates several *rows* (each one θ with one estimator) on the same draws. A *task* is a list of
replicate ranges of jobs that one worker runs in order. Its results depend only on those ranges, so any worker
can run it. A kernel sums each simulated quantity, or *series*, and `summation` reduces those sums to *block
sums*, whose rounding does not depend on the ranges. A *chunk* is the smallest range.
"""

import threading
import time
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from riskmc.kernels.dispatch import build_kernel
from riskmc.kernels.row_set import Kernel, RowSet, Sums
from riskmc.simulation.execution.failures import MAX_SUM_MAGNITUDE, raise_row_failure
from riskmc.simulation.execution.job_parts import count_bytes, is_worth_storing
from riskmc.simulation.execution.summation import SummationTree, allocate_total, finish_total
from riskmc.simulation.planner import Job
from riskmc.simulation.statistics.estimation import estimate_rows
from riskmc.simulation.statistics.row_estimates import RowEstimates
from riskmc.user_functions.calling import USER_CODE_LOCK
from riskmc.user_functions.file_tracking import track_file_reads
from riskmc.user_functions.native_threads import limit_native_threads

MAX_CACHED_KERNEL_COUNT = 2


class ReplicateRange(NamedTuple):
    """The replicates of one job from `start` to `stop` (exclusive), which consist of whole chunks."""

    job_key: str
    """A unique identifier of the job. Unlike the identity of `job`, it is preserved by serialization."""
    job: Job
    start: int
    stop: int

    @property
    def is_entire_job(self) -> bool:
        """True if the range has all the replicates of a job, and not just of a part, which reports no row."""
        has_all_replicates = self.start == 0 and self.stop == self.job.row_set.replicate_count
        return has_all_replicates and bool(self.job.is_reported.any())

    @property
    def estimated_nanoseconds(self) -> float:
        """The approximate nanoseconds that the range takes on one core."""
        return self.job.row_set.replicate_cost * (self.stop - self.start)

    @property
    def calls(self) -> list[range]:
        """The replicates of each kernel call."""
        size = self.job.row_set.max_call_size
        return [range(start, min(start + size, self.stop)) for start in range(self.start, self.stop, size)]


type Task = list[ReplicateRange]


class TaskResult(NamedTuple):
    """The result of one replicate range of a task."""

    output: RowEstimates | list[Sums]
    """The estimates, if the range is an entire job. Otherwise the sums of each kernel call, in order."""
    seconds: float
    """The duration of the simulation, which excludes building the kernel."""
    total: Sums | None = None
    """The block sums of an entire job, if they are worth storing."""
    read_paths: frozenset[Path] = frozenset()
    """The files that the user's functions opened."""


_kernel_cache: dict[str, Kernel] = {}
"""The most recently built kernels of jobs that span several ranges, by job key."""
_kernel_cache_lock = threading.Lock()


def _get_cached_kernel(replicate_range: ReplicateRange) -> Kernel:
    """Return the kernel of the range's job, building it if it is not cached."""
    job_key = replicate_range.job_key
    with _kernel_cache_lock:
        if job_key not in _kernel_cache:
            if len(_kernel_cache) >= MAX_CACHED_KERNEL_COUNT:
                oldest_key = next(iter(_kernel_cache))
                del _kernel_cache[oldest_key]
            _kernel_cache[job_key] = build_kernel(replicate_range.job.row_set)
        return _kernel_cache[job_key]


def clear_kernel_cache() -> None:
    """Release the kernels that this process has cached."""
    with _kernel_cache_lock:
        _kernel_cache.clear()


def add_call_sums(total: Sums, row_set: RowSet, replicates: range, call_sums: Sums) -> None:
    """Add the sums of one kernel call to the sums of its job, in place.

    Args:
        total: The block sums of the job's earlier replicates, from `allocate_total`.
        row_set: The job's rows.
        replicates: The call's replicates.
        call_sums: The call's block sums.
    """
    start = replicates.start
    tree = SummationTree.from_row_set(row_set)
    tree.append_blocks(total.group_sums, call_sums.group_sums, start, replicates.stop)
    total.coordinate_sums[:] += call_sums.coordinate_sums
    if row_set.problem.keeps_replicates:
        stop = start + call_sums.kept_values.shape[-1]
        total.kept_values[..., start:stop] = call_sums.kept_values


def accumulate_range_sums(
    replicate_range: ReplicateRange, sums_by_call: list[Sums], total: Sums | None = None
) -> Sums:
    """Add the sums of a replicate range to those of the job's earlier replicates, and return the total.

    Args:
        replicate_range: The range that was simulated.
        sums_by_call: The output of each of its kernel calls, in order.
        total: The sums of the earlier replicates, which are updated in place; or None if there are none.
    """
    row_set = replicate_range.job.row_set
    if total is None:
        total = allocate_total(row_set)
    for replicates, call_sums in zip(replicate_range.calls, sums_by_call, strict=True):
        add_call_sums(total, row_set, replicates, call_sums)
    return total


def _call_kernel(kernel: Kernel, row_set: RowSet, start: int, count: int) -> Sums:
    """Simulate `count` replicates from `start`, and raise if any estimator's sum is NaN or too large."""
    tree = SummationTree.from_row_set(row_set)
    sums = kernel.run(start, count, tree.leaf_level)
    sums = sums._replace(group_sums=tree.sum_leaves(sums.group_sums, start, start + count))
    row_sums = sums.group_sums[row_set.layout.rows]
    if not -MAX_SUM_MAGNITUDE < row_sums.min() <= row_sums.max() < MAX_SUM_MAGNITUDE:
        is_valid = abs(row_sums) < MAX_SUM_MAGNITUDE
        # The transpose orders by replicate first, so this is the row that fails earliest.
        _, failed_row = np.argwhere(~is_valid.T)[0]
        raise_row_failure(row_set, int(failed_row), start, count)
    return sums


def _run_range(replicate_range: ReplicateRange) -> TaskResult:
    """Simulate a replicate range, and also compute the estimates if it is an entire job."""
    row_set = replicate_range.job.row_set
    kernel = build_kernel(row_set) if replicate_range.is_entire_job else _get_cached_kernel(replicate_range)
    start_time = time.perf_counter()
    with track_file_reads() if row_set.runs_python_code else nullcontext(set[Path]()) as opened_paths:
        sums_by_call = [
            _call_kernel(kernel, row_set, call.start, len(call)) for call in replicate_range.calls
        ]
    read_paths = frozenset(filter(Path.is_file, opened_paths))  # This skips temporary files.
    if not replicate_range.is_entire_job:
        return TaskResult(sums_by_call, time.perf_counter() - start_time, read_paths=read_paths)

    total = (
        sums_by_call[0] if len(sums_by_call) == 1 else accumulate_range_sums(replicate_range, sums_by_call)
    )
    is_slow = is_worth_storing(time.perf_counter() - start_time, count_bytes(total))
    estimates = estimate_rows(replicate_range.job, finish_total(row_set, total))
    return TaskResult(estimates, time.perf_counter() - start_time, total if is_slow else None, read_paths)


def run_task(task: Task) -> list[TaskResult]:
    """Run the task in the current thread, and return the result of each of its replicate ranges."""
    row_sets = [replicate_range.job.row_set for replicate_range in task]
    with ExitStack() as stack:
        if any(row_set.has_unbatched_python_function for row_set in row_sets):
            stack.enter_context(USER_CODE_LOCK)  # A user's function may not be thread-safe.
        if any(row_set.runs_python_code for row_set in row_sets):
            stack.enter_context(limit_native_threads())
        return [_run_range(replicate_range) for replicate_range in task]
