"""The progress store that saves a run's work in checkpoint files, and reuses the work in existing ones.

Resuming an interrupted run and extending a finished one are the same operation. Work is stored under a
*fingerprint* of all that it depends on, so a run can reuse it from any earlier run to the same output. A
*job* is a set of rows that share their draws, and a *part* is those of its rows that are simulated together.
"""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import NamedTuple, override

import numpy as np

from riskmc.config.study import Study
from riskmc.errors import RiskmcError, format_count, logger
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.estimators.forms.user import is_user_function
from riskmc.exact.memoization import EstimatorCall
from riskmc.simulation.checkpoint.directory import CheckpointDirectory
from riskmc.simulation.checkpoint.environment import describe_libraries
from riskmc.simulation.checkpoint.file_format import Entry, SumsIndex
from riskmc.simulation.checkpoint.fingerprint import Fingerprint, Fingerprints
from riskmc.simulation.checkpoint.stored_work import StoredWork
from riskmc.simulation.execution.job_parts import JobPlan, JobProgress, count_bytes, is_worth_storing
from riskmc.simulation.execution.progress_store import NullProgressStore, ProgressStore
from riskmc.simulation.execution.summation import SummationTree
from riskmc.simulation.planner import Job
from riskmc.simulation.statistics.row_estimates import RowEstimates
from riskmc.simulation.validation.function_snapshot import ChangeDetector

SAVE_INTERVAL_SECONDS = 1.5
SLOW_SAVE_SECONDS = 1 / 30
"""A save that takes longer, because of slow user code or much data, lengthens the interval in proportion."""
MIN_RELATIVE_SAVE_INTERVAL = 1e-3
"""The floor on the interval, as a fraction of the time elapsed, which limits the number of files."""
MIN_RETAINED_SECONDS = 2
"""The work of a finished run is retained only if its simulation took this long on one core."""
MIN_STORED_CALL_SECONDS = 2e-3
"""The result of a faster check or diagnostic evaluation would take as long to look up as to compute."""

type _Item = tuple[Entry, object]


class CheckpointWriteError(RiskmcError):
    """A checkpoint file cannot be written."""


class _BufferedValue(NamedTuple):
    """A job's estimates or a call's result. Fingerprints are slow, and most runs end before they save."""

    compute_fingerprint: Callable[[], Fingerprint]
    value: object
    seconds: float


def _count_reused_rows(plans: Sequence[JobPlan]) -> tuple[int, int, int]:
    """Count the rows of the table that are reused whole, that are continued, and that are in `plans`."""
    finished_count = 0
    continued_count = 0
    total_count = 0
    for job, parts, estimates in plans:
        if not job.row_set.problem.appears_in_table:
            continue
        stored_counts = np.full(job.row_set.row_count, job.row_set.replicate_count if estimates else 0)
        for part in parts:
            stored_counts[part.rows] = part.first_missing_replicate
        is_finished = stored_counts[job.is_reported] == job.row_set.replicate_count
        finished_count += int(is_finished.sum())
        continued_count += int(np.count_nonzero(stored_counts[job.is_reported][~is_finished]))
        total_count += is_finished.size
    return finished_count, continued_count, total_count


class CheckpointStore(ProgressStore):
    """The checkpoints of one run. It is also the `CallCache` of the run's checks and diagnostics.

    Args:
        directory: The checkpoint files of the run's output.
        study: The study, whose functions have not yet been validated.
        fresh: True reuses nothing, and deletes the earlier files as soon as this run saves or ends.
    """

    def __init__(self, directory: CheckpointDirectory, study: Study, *, fresh: bool = False) -> None:
        self._directory = directory
        self._fingerprints = Fingerprints(study)
        self._libraries = describe_libraries()
        self._stored_work = StoredWork(directory, self._fingerprints)
        self._stored_work.add_files([] if fresh else directory.initial_paths, self._libraries)
        self._has_earlier_files = bool(directory.initial_paths) and not fresh
        self._discarded_paths = directory.initial_paths if fresh else []
        self._start_time = time.monotonic()
        self._next_save_time = math.inf  # Nothing is saved before `detect_changes`.
        self._reused_seconds: dict[int, float] = {}
        """The time on one core of the reused work of the pilot and the main run, by their first replicate."""
        self._simulation_seconds = 0.0
        """The time on one core of the finished jobs, including their reused parts."""

        self._fast_estimators: set[ConfiguredEstimator] = set()
        """The built-in estimators and formulas whose calls are not worth looking up."""
        self._buffered_values: list[_BufferedValue] = []
        self._buffered_parts: list[tuple[Job, JobProgress]] = []
        self._buffered_progress: tuple[Job, JobProgress] | None = None
        """The latest state of an unfinished part."""
        self._saved_paths: list[Path] = []
        self._unfinished_entries = {
            stored.file.path: stored.entry for stored in self._stored_work.unfinished_entries
        }
        """The files with the sums of an unfinished part, which longer sums of the same rows supersede."""
        self._replicate_counts: dict[bytes, int] = {}
        """The number of replicates of each row that this run has saved or finished, by its key."""

    @property
    def reused_seconds(self) -> float:
        """The time on one core that earlier runs spent on the work that this run reuses."""
        return sum(self._reused_seconds.values())

    @property
    def input_paths(self) -> set[Path]:
        """The files read on workers or by reused work, which no output may replace."""
        return self._fingerprints.input_files.unlisted_paths

    def detect_changes(self, study: Study) -> None:
        """Take snapshots of the validated functions. Nothing is saved once one differs from its snapshot."""
        self.change_detector = ChangeDetector(study.problems)
        self._next_save_time = time.monotonic() + SAVE_INTERVAL_SECONDS

    def get_or_compute[Result](self, call: EstimatorCall, compute: Callable[[], Result]) -> Result:
        """Return the stored result of a check or a diagnostic evaluation, or else compute and record it."""
        configured = call.configured_estimators[0]
        if configured in self._fast_estimators:
            return compute()
        compute_fingerprint = partial(self._fingerprints.compute_call_fingerprint, call)
        result: Result
        if not self._stored_work.is_empty and (stored := self._stored_work.load_value(compute_fingerprint())):
            result = stored.value
            return result
        start_time = time.perf_counter()
        result = compute()
        seconds = time.perf_counter() - start_time
        if seconds < MIN_STORED_CALL_SECONDS and not is_user_function(configured):
            self._fast_estimators.add(configured)
        is_slow = seconds >= MIN_STORED_CALL_SECONDS and is_worth_storing(
            seconds, getattr(result, "nbytes", 0)
        )
        if is_slow and result is not None:
            self._buffered_values.append(_BufferedValue(compute_fingerprint, copy(result), seconds))
            self.save_if_due()
        return result

    def _report_reuse(self, plans: Sequence[JobPlan]) -> None:
        """Log how many rows are reused, or why none is."""
        finished_count, continued_count, total_count = _count_reused_rows(plans)
        path = self._directory.path
        row_count = format_count(total_count, "simulated row")
        if finished_count:
            message = f"Reusing {finished_count:,} of {row_count} from {path}"
            if continued_count:
                message += f", and continuing {continued_count:,} from stored replicates"
            logger.info(f"{message}.")
        elif continued_count:
            logger.info(f"Reusing the first replicates of {continued_count:,} of {row_count} from {path}.")
        elif self._has_earlier_files and self._stored_work.is_empty:
            logger.info(
                f"Nothing in {path} is reused, as riskmc, Python or an installed package has changed."
            )
        elif self._has_earlier_files:
            logger.info(
                f"Nothing in {path} is reused, as a change to the settings, functions or files affects "
                "every stored row."
            )

    @override
    def plan_jobs(self, jobs: Sequence[Job]) -> list[JobPlan]:
        first_replicate = jobs[0].row_set.first_replicate if jobs else 0
        if first_replicate in self._reused_seconds:  # It restarts, as a function's compile setting changed.
            self.save_final_state()
            self._stored_work.add_files(self._saved_paths, self._libraries)
        self._reused_seconds[first_replicate] = 0
        if self._stored_work.is_empty or not jobs:
            plans = NullProgressStore().plan_jobs(jobs)
        else:
            timed_plans = list(map(self._stored_work.plan_job, jobs))
            plans = [plan for plan, _ in timed_plans]
            self._reused_seconds[first_replicate] = sum(seconds for _, seconds in timed_plans)
        if jobs and first_replicate == 0 and (self._has_earlier_files or self._saved_paths):  # Not a pilot.
            self._report_reuse(plans)
        return plans

    @override
    def record_progress(self, part: Job, progress: JobProgress) -> None:
        self._buffered_progress = None
        if progress.replicate_count < part.row_set.replicate_count:
            self._buffered_progress = part, progress
        elif is_worth_storing(progress.seconds, count_bytes(progress.sums)):
            self._buffered_parts.append((part, progress))

    @override
    def record_finished_job(self, job: Job, estimates: RowEstimates, seconds: float) -> None:
        self._simulation_seconds += seconds
        if is_worth_storing(seconds, estimates.records.nbytes):
            compute_fingerprint = partial(self._fingerprints.compute_job_fingerprint, job)
            self._buffered_values.append(_BufferedValue(compute_fingerprint, estimates.records, seconds))

    @override
    def record_read_files(self, paths: Collection[Path]) -> None:
        self._fingerprints.input_files.add_paths(paths)

    def _build_sums_item(self, part: Job, progress: JobProgress) -> _Item:
        """Return the entry and the value of a part's sums, without their unused columns."""
        row_set = part.row_set
        replicate_count, sums, seconds = progress
        column_count = SummationTree.from_row_set(row_set).count_columns(replicate_count)
        sums = sums._replace(
            group_sums=sums.group_sums[:, :column_count], kept_values=sums.kept_values[..., :replicate_count]
        )
        sums_index = SumsIndex(
            row_set.layout,
            row_set.variant_indices,
            replicate_count,
            row_set.log2_group_size,
            is_finished=replicate_count == row_set.replicate_count,
        )
        keys = [fingerprint.key for fingerprint in self._fingerprints.compute_row_fingerprints(part)]
        return Entry(keys, seconds, sums_index), sums

    def _take_buffered_items(self) -> Iterator[list[_Item]]:
        """Empty the buffers, and yield the content of each file to write. An unfinished part's is last."""
        yield [(Entry([compute().key], seconds), value) for compute, value, seconds in self._buffered_values]
        yield [self._build_sums_item(*buffered) for buffered in self._buffered_parts]
        yield [self._build_sums_item(*self._buffered_progress)] if self._buffered_progress else []
        self._buffered_values = []
        self._buffered_parts = []
        self._buffered_progress = None

    def _delete_superseded_progress(self, entries: Sequence[Entry]) -> None:
        """Delete the files of unfinished parts whose rows all have more replicates in a later entry."""
        for keys, _, sums_index in entries:
            if sums_index:
                self._replicate_counts.update(dict.fromkeys(keys, sums_index.replicate_count))
        for path, (keys, _, sums_index) in list(self._unfinished_entries.items()):
            assert sums_index is not None
            if all(self._replicate_counts.get(key, 0) > sums_index.replicate_count for key in keys):
                self._directory.delete_files([path])
                del self._unfinished_entries[path]

    def _discard_earlier_files(self) -> None:
        """Delete the files that a fresh run replaces."""
        self._directory.delete_files(self._discarded_paths)
        self._discarded_paths = []

    def _save_checkpoint(self) -> None:
        """Check that no user-defined function has changed, write the files, and schedule the next save."""
        self._fingerprints.warn_of_unknown_dependencies()
        files = list(filter(None, self._take_buffered_items()))  # The first fingerprint of a row probes it.
        start_time = time.monotonic()
        assert self.change_detector is not None
        self.change_detector.raise_if_changed()
        manifest = self._fingerprints.input_files.build_manifest()
        self._discard_earlier_files()
        progress_path = None
        for items in files:
            try:
                path = self._directory.write_file(self._libraries, manifest, items)
            except RiskmcError as error:
                advice = "Run the same command again to resume from the last checkpoint."
                raise CheckpointWriteError(f"{error.message} {advice}", error.locations) from None
            self._saved_paths.append(path)
            entry, _ = items[0]
            if entry.sums_index and not entry.sums_index.is_finished:
                self._unfinished_entries[path] = entry
                progress_path = path
        self._delete_superseded_progress([entry for items in files for entry, _ in items])
        self._directory.evict_files(protected_path=progress_path)

        end_time = time.monotonic()
        interval = SAVE_INTERVAL_SECONDS * max(1, (end_time - start_time) / SLOW_SAVE_SECONDS)
        self._next_save_time = end_time + max(
            interval, MIN_RELATIVE_SAVE_INTERVAL * (end_time - self._start_time)
        )

    @property
    def _has_buffered_work(self) -> bool:
        return bool(self._buffered_values or self._buffered_parts or self._buffered_progress)

    @property
    def _is_slow(self) -> bool:
        """True if the simulation took long enough for its work to be retained."""
        return max(self._simulation_seconds, self.reused_seconds) >= MIN_RETAINED_SECONDS

    @override
    def save_if_due(self) -> None:
        if self._has_buffered_work and time.monotonic() >= self._next_save_time:
            self._save_checkpoint()

    def save_final_state(self) -> None:
        """Save the rest of the work when the simulation ends or fails, unless it was all fast."""
        if self._has_buffered_work and (self._is_slow or self._saved_paths):
            try:
                self._save_checkpoint()
            except CheckpointWriteError:  # It must not cost the result table, or hide a failure.
                logger.warning(
                    f"The last results are not stored, as {self._directory.path} cannot be written."
                )

    def delete_obsolete_files(self) -> None:
        """Delete the files that no later run needs. Call it after writing the results."""
        self._discard_earlier_files()
        self._directory.delete_files(
            path for path in self._saved_paths if path in self._unfinished_entries or not self._is_slow
        )
        self._directory.clean_up()
