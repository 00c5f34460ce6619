"""The division of jobs into tasks, and the merging of the tasks' results in a fixed order.

The size of a task depends on measured durations, but a task consists of whole chunks, and chunks are merged
in the order of their replicates. So the results do not depend on the workers, the timing or an interruption.

A *job* simulates several estimators and θ on the same draws, and a *part* is a job of some of those rows. A
*range* is consecutive replicates of one part, a *chunk* is the smallest range, and a *task* is a list of
ranges for one worker. *Work* is the duration on one core, in nanoseconds, that `RowSet.replicate_cost`
predicts.
"""

import math
import uuid
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

from riskmc.kernels.row_set import RowSet
from riskmc.simulation.execution.executor import Executor, TaskFuture
from riskmc.simulation.execution.job_parts import JobPart, JobPlan, JobProgress, merge_part_sums
from riskmc.simulation.execution.progress_store import ProgressStore
from riskmc.simulation.execution.summation import finish_total
from riskmc.simulation.execution.tasks import ReplicateRange, Task, TaskResult, accumulate_range_sums
from riskmc.simulation.planner import Job
from riskmc.simulation.statistics.estimation import estimate_rows
from riskmc.simulation.statistics.row_estimates import RowEstimates

type ProgressCallback = Callable[[float], None]
"""A function that receives the fraction of the work that is complete."""

MAX_RANGE_OUTPUT_SIZE = 2**22
"""The limit on the number of array elements that a range of several chunks returns."""
MIN_REMAINING_TASKS_PER_WORKER = 2
"""The remaining work is divided into at least this many tasks per worker, so that they finish together."""
POLL_INTERVAL_SECONDS = 0.25


def get_job_kind(job: Job) -> Hashable:
    """Return a key that is equal for jobs that take about the same time per unit of work."""
    row_set = job.row_set
    problem = row_set.problem
    return (
        row_set.draws_sufficient_statistics,
        row_set.on_gpu,
        problem.k.bit_length(),  # k to within a factor of 2.
        problem.data_function,
        *problem.user_function_roles.keys(),  # The user's functions other than estimators.
        frozenset(configured.estimator for configured in problem.configured_estimators),
    )


def _compute_chunk_output_size(row_set: RowSet) -> int:
    """Return the number of array elements in one chunk's output: sums, and any per-replicate values."""
    partial_sum_count = max(1, row_set.chunk_size >> row_set.log2_group_size)
    size = row_set.layout.series_count * partial_sum_count
    size += row_set.row_count * row_set.problem.kept_value_count * row_set.chunk_size
    if row_set.reports_coordinates:
        size += row_set.row_count * row_set.problem.k
    return size


class _TaskScheduler:
    """A queue of jobs, from which it builds tasks of a requested duration."""

    def __init__(self, parts: Sequence[JobPart]) -> None:
        self._run_id = uuid.uuid4().hex
        self._jobs = deque(part.job for part in parts)
        self._next_replicates = {part.job: part.first_missing_replicate for part in parts if part.progress}
        """The first unscheduled replicate of each job that is partly scheduled or was resumed."""
        self._seconds_per_work: dict[Hashable, float] = {}
        """The latest measured rate for each kind of job."""
        resumed_work = sum(count * job.row_set.replicate_cost for job, count in self._next_replicates.items())
        self.unscheduled_work = sum(job.estimated_nanoseconds for job in self._jobs) - resumed_work

    @property
    def has_unscheduled_jobs(self) -> bool:
        """True if any replicate is not yet in a task."""
        return bool(self._jobs)

    def record_timing(self, replicate_range: ReplicateRange, seconds: float) -> None:
        """Record the measured duration of a range, which sizes later ranges of the same kind of job."""
        self._seconds_per_work[get_job_kind(replicate_range.job)] = (
            seconds / replicate_range.estimated_nanoseconds
        )

    def _take_range(self, target_work: float) -> ReplicateRange:
        """Remove and return at least one chunk of the first job, and more up to `target_work`."""
        job = self._jobs[0]
        row_set = job.row_set
        chunk_limit = min(
            target_work / (row_set.replicate_cost * row_set.chunk_size),
            MAX_RANGE_OUTPUT_SIZE / _compute_chunk_output_size(row_set),
        )
        start = self._next_replicates.pop(job, 0)
        stop_chunk = start // row_set.chunk_size + max(
            1, int(chunk_limit)
        )  # A job may resume within a chunk.
        stop = min(row_set.replicate_count, stop_chunk * row_set.chunk_size)
        job_key = f"{self._run_id} {len(self._jobs)}"  # The queue's length identifies its first job.
        replicate_range = ReplicateRange(job_key, job, start, stop)

        self.unscheduled_work -= replicate_range.estimated_nanoseconds
        if stop < row_set.replicate_count:
            self._next_replicates[job] = stop
        else:
            self._jobs.popleft()
            self.unscheduled_work = max(self.unscheduled_work, 1)  # It must stay positive despite rounding.
        return replicate_range

    def take_task(self, target_seconds: float, worker_count: int) -> Task:
        """Remove and return the next task, which should take about `target_seconds`."""
        task: Task = []
        seconds_budget = target_seconds
        work_budget = self.unscheduled_work / (MIN_REMAINING_TASKS_PER_WORKER * worker_count)
        while self._jobs and seconds_budget > 0 and work_budget > 0:
            job = self._jobs[0]
            # For a kind of job that has not been timed, the infinite rate ends the task after one chunk.
            seconds_per_work = self._seconds_per_work.get(get_job_kind(job), math.inf)
            replicate_range = self._take_range(min(seconds_budget / seconds_per_work, work_budget))
            task.append(replicate_range)
            if replicate_range.stop < job.row_set.replicate_count:
                break
            seconds_budget -= replicate_range.estimated_nanoseconds * seconds_per_work
            work_budget -= replicate_range.estimated_nanoseconds
        return task


class _ResultCollector:
    """The accumulator of range results, which must be added in the order of the jobs and their replicates."""

    def __init__(self, progress_store: ProgressStore, plans: Sequence[JobPlan]) -> None:
        self._progress_store = progress_store
        self._progress = {part.job: part.progress for plan in plans for part in plan.parts if part.progress}
        """The sums so far of each part of the unfinished jobs."""
        self._plans_by_last_part: dict[Job, JobPlan] = {}
        self.job_estimates = {plan.job: plan.estimates for plan in plans if plan.estimates is not None}
        """The risk estimates of each finished job."""
        for plan in plans:
            if pending_parts := [part for part in plan.parts if not part.is_finished]:
                self._plans_by_last_part[pending_parts[-1].job] = plan
            elif plan.estimates is None:
                self._merge_parts(plan)

    def add_result(self, replicate_range: ReplicateRange, result: TaskResult) -> None:
        """Merge the result of a range into its part, and record the part's state in the progress store."""
        job = replicate_range.job
        store = self._progress_store
        store.record_read_files(result.read_paths)
        if isinstance(result.output, RowEstimates):  # The range is the entire job.
            if result.total is not None:
                store.record_progress(job, JobProgress(replicate_range.stop, result.total, result.seconds))
            self._finish_job(job, result.output, result.seconds)
            return
        previous = self._progress.get(job)
        sums = accumulate_range_sums(replicate_range, result.output, previous.sums if previous else None)
        seconds = result.seconds + (previous.seconds if previous else 0)
        self._progress[job] = JobProgress(replicate_range.stop, sums, seconds)
        store.record_progress(job, self._progress[job])
        if replicate_range.stop == job.row_set.replicate_count and job in self._plans_by_last_part:
            self._merge_parts(self._plans_by_last_part.pop(job))

    def _merge_parts(self, plan: JobPlan) -> None:
        """Compute the estimates of a job whose parts are all finished."""
        part_progress = [self._progress.pop(part.job) for part in plan.parts]
        part_sums = [
            finish_total(part.job.row_set, progress.sums)
            for part, progress in zip(plan.parts, part_progress, strict=True)
        ]
        is_split = len(part_sums) > 1
        sums = merge_part_sums(plan.job.row_set, plan.parts, part_sums) if is_split else part_sums[0]
        seconds = sum(progress.seconds for progress in part_progress)
        self._finish_job(plan.job, estimate_rows(plan.job, sums), seconds)

    def _finish_job(self, job: Job, estimates: RowEstimates, seconds: float) -> None:
        """Record the estimates of a finished job."""
        self._progress_store.record_finished_job(job, estimates, seconds)
        self.job_estimates[job] = estimates


def _wait_for_results(
    future: TaskFuture, executor: Executor, progress_store: ProgressStore
) -> list[TaskResult]:
    """Return the results of a task, saving checkpoints while it runs."""
    while True:
        with suppress(TimeoutError):
            return future.result(POLL_INTERVAL_SECONDS)
        executor.get_worker_count()  # This raises if the workers have become unreachable.
        progress_store.save_if_due()


def run_jobs(
    jobs: Sequence[Job],
    executor: Executor,
    progress_store: ProgressStore,
    report_progress: ProgressCallback,
) -> list[RowEstimates]:
    """Simulate the jobs, apart from the work that the progress store holds.

    Args:
        jobs: The jobs to simulate.
        executor: The workers that run the tasks.
        progress_store: The source of earlier progress, and the destination of new progress.
        report_progress: A callback that receives the completed fraction after each task.

    Returns:
        The risk estimates of each job, in the order of `jobs`.
    """
    plans = progress_store.plan_jobs(jobs)
    scheduler = _TaskScheduler([part for plan in plans for part in plan.parts if not part.is_finished])
    collector = _ResultCollector(progress_store, plans)
    # Reused work counts as complete. Parts that repeat their draws may be more work than the whole job.
    total_work = max(sum(job.estimated_nanoseconds for job in jobs), scheduler.unscheduled_work)
    completed_work = total_work - scheduler.unscheduled_work

    pending_tasks: deque[tuple[Task, TaskFuture]] = deque()
    while scheduler.has_unscheduled_jobs or pending_tasks:
        worker_count = executor.get_worker_count()
        max_pending_count = executor.get_max_pending_task_count(worker_count)
        while scheduler.has_unscheduled_jobs and len(pending_tasks) < max_pending_count:
            task = scheduler.take_task(executor.get_target_task_seconds(worker_count), worker_count)
            pending_tasks.append((task, executor.submit(task)))

        task, future = pending_tasks.popleft()
        results = _wait_for_results(future, executor, progress_store)
        for replicate_range, result in zip(task, results, strict=True):
            completed_work += replicate_range.estimated_nanoseconds
            scheduler.record_timing(replicate_range, result.seconds)
            if replicate_range.job.row_set.runs_python_code:
                remaining_work = total_work - completed_work
                executor.record_interpreted_timing(
                    result.seconds, replicate_range.estimated_nanoseconds, remaining_work
                )
            collector.add_result(replicate_range, result)
        progress_store.save_if_due()
        report_progress(completed_work / total_work)
    return [collector.job_estimates[job] for job in jobs]
