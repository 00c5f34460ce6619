"""The division of a job into parts that are simulated or reused separately, and the merging of their sums.

A *job* is a set of *rows* (each one θ with one estimator) that share their draws. A *part* is some of those
rows, on one kernel. A row's estimates are always computed from the merged sums of its whole job, so they do
not depend on which parts were reused. A *variant* is the rows that share their data and control variates.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riskmc.arrays import IntArray
from riskmc.kernels.controls import select_oracle_controls
from riskmc.kernels.row_set import RowSet, Sums
from riskmc.models.base import CONTROL_COUNT, ORACLE_LOSS
from riskmc.simulation.planner import Job, select_job_rows
from riskmc.simulation.statistics.row_estimates import RowEstimates

MIN_SECONDS_PER_STORED_BYTE = 5e-8
"""A result is stored only if it took at least this long to compute, which is 1 s for 20 MB."""


def is_worth_storing(seconds: float, byte_count: int) -> bool:
    """Return whether a result of this size took much longer to compute than it would to write and read."""
    return seconds >= MIN_SECONDS_PER_STORED_BYTE * byte_count


def count_bytes(sums: Sums) -> int:
    """Return the size of the arrays of `sums`."""
    return sum(field.nbytes for field in sums)


class JobProgress(NamedTuple):
    """The sums over the first `replicate_count` replicates of a part, as the block sums of `summation`."""

    replicate_count: int
    sums: Sums
    seconds: float
    """The time that those replicates took on one core."""


class JobPart(NamedTuple):
    """Some rows of a job, and any sums that an earlier run computed for them."""

    job: Job
    """A job of only these rows."""
    rows: IntArray
    """Their indices in the whole job, ascending."""
    progress: JobProgress | None = None

    @property
    def first_missing_replicate(self) -> int:
        return self.progress.replicate_count if self.progress else 0

    @property
    def is_finished(self) -> bool:
        return self.first_missing_replicate == self.job.row_set.replicate_count

    def select_rows(self, rows: IntArray) -> JobPart:
        """Return the part with these of this part's rows, and no progress."""
        if rows.size == self.rows.size:
            return JobPart(self.job, self.rows)
        return JobPart(select_job_rows(self.job, rows), self.rows[rows])


class JobPlan(NamedTuple):
    """The source of a job's estimates: an earlier run's estimates, or else the sums of its parts."""

    job: Job
    parts: Sequence[JobPart] = ()
    """Parts that cover every row. Those of the SIMD kernel precede those of the general kernel."""
    estimates: RowEstimates | None = None


def is_divisible(job: Job) -> bool:
    """Return whether some of the job's rows can be simulated alone, and get the same sums.

    The sums of each coordinate are added chunk by chunk, and the size of a chunk depends on all the rows.
    If replicates may be dropped, each row is paired with its baseline within the kernel.
    """
    return not (job.row_set.reports_coordinates or job.row_set.pairs_replicates)


def split_by_kernel(job: Job) -> list[JobPart]:
    """Return one part for each kernel that the job needs. A baseline estimator may need the second."""
    is_general = job.row_set.uses_general_kernel
    whole_job = JobPart(job, np.arange(is_general.size))
    if is_general.all() or not is_general.any() or not is_divisible(job):
        return [whole_job]
    return [whole_job.select_rows(np.flatnonzero(mask)) for mask in (~is_general, is_general)]


def select_sums(sums: Sums, series_indices: IntArray, rows: IntArray) -> Sums:
    """Return the sums of some rows.

    Args:
        sums: The sums of a row set. Every field after `group_sums` is empty, or has an entry for each row.
        series_indices: The indices in `group_sums` of the series of those rows.
        rows: The indices of those rows.
    """
    group_sums, *row_fields = sums
    return Sums(group_sums[series_indices], *(field[rows] if len(field) else field for field in row_fields))


def merge_part_sums(row_set: RowSet, parts: Sequence[JobPart], part_sums: Sequence[Sums]) -> Sums:
    """Return the sums of a whole job.

    Args:
        row_set: The job's rows.
        parts: Parts that cover those rows. If several have the same variant, the last supplies its controls.
        part_sums: The sums of each part, with a column for each group.
    """
    kept_count = row_set.replicate_count if row_set.problem.keeps_replicates else 0
    merged = row_set.allocate_sums(row_set.group_count, kept_count)
    oracle_rows = list(select_oracle_controls(row_set))
    for part, sums in zip(parts, part_sums, strict=True):
        part_rows = part.job.row_set
        variants = row_set.variant_indices[part.rows[part_rows.variant_first_rows]]
        series_indices = row_set.layout.get_subset_indices(part.rows, variants)[: part_rows.series_count]

        # A part computes a variant's oracle control only if one of its own rows uses it.
        has_oracle = np.logical_or.reduceat(np.isin(part.rows, oracle_rows), part_rows.variant_first_rows)
        is_computed = np.ones(series_indices.size, bool)
        is_computed[part_rows.layout.controls][ORACLE_LOSS::CONTROL_COUNT] = has_oracle
        merged.group_sums[series_indices[is_computed]] = sums.group_sums[is_computed]

        for merged_field, field in zip(merged[1:], sums[1:], strict=True):
            if field.size:
                merged_field[part.rows] = field
    return merged
