"""The interface through which a run records its progress, and retrieves that of earlier runs.

A *row* is one θ with one estimator, and a *job* is a set of rows that share their draws. A *part* is the rows
of a job that are simulated together.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import override

from riskmc.simulation.execution.job_parts import JobPlan, JobProgress, split_by_kernel
from riskmc.simulation.planner import Job
from riskmc.simulation.statistics.row_estimates import RowEstimates
from riskmc.simulation.validation.function_snapshot import ChangeDetector


class ProgressStore(ABC):
    """A store of the estimates of finished jobs and the sums of parts, such as `CheckpointStore`."""

    change_detector: ChangeDetector | None = None
    """The detector of changes to the user-defined functions, if the store has created one."""

    @abstractmethod
    def plan_jobs(self, jobs: Sequence[Job]) -> list[JobPlan]:
        """Return the plan of each job, with all the stored work that it can reuse."""

    @abstractmethod
    def record_progress(self, part: Job, progress: JobProgress) -> None:
        """Record the sums of the part that is being simulated, which is finished or not."""

    @abstractmethod
    def record_finished_job(self, job: Job, estimates: RowEstimates, seconds: float) -> None:
        """Record the estimates of a finished job.

        Args:
            job: The whole job.
            estimates: The estimates of its rows.
            seconds: The time that all its parts took on one core, in this run or an earlier one.
        """

    @abstractmethod
    def record_read_files(self, paths: Collection[Path]) -> None:
        """Record the files that the user-defined functions opened on a worker."""

    @abstractmethod
    def save_if_due(self) -> None:
        """Save the recorded work, if there is any and the save interval has elapsed."""


class NullProgressStore(ProgressStore):
    """A store that keeps nothing, for a run without checkpoints."""

    @override
    def plan_jobs(self, jobs: Sequence[Job]) -> list[JobPlan]:
        return [JobPlan(job, split_by_kernel(job)) for job in jobs]

    @override
    def record_progress(self, part: Job, progress: JobProgress) -> None:
        pass

    @override
    def record_finished_job(self, job: Job, estimates: RowEstimates, seconds: float) -> None:
        pass

    @override
    def record_read_files(self, paths: Collection[Path]) -> None:
        pass

    @override
    def save_if_due(self) -> None:
        pass
