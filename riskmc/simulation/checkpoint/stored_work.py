"""The work of earlier runs that is still valid, and the choice of what a job reuses from it.

A *job* is a set of *rows* (each one θ with one estimator) that share their draws, and a *part* is those of
its rows that are simulated together. A job reuses its estimates if nothing in it has changed. Otherwise each
row reuses the longest stored sums that it can extend, and the remaining rows form a new part.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from riskmc.arrays import BoolArray, IntArray
from riskmc.kernels.row_set import Sums
from riskmc.simulation.checkpoint.directory import CheckpointDirectory, StoredEntry
from riskmc.simulation.checkpoint.file_format import SumsIndex
from riskmc.simulation.checkpoint.fingerprint import Fingerprint, Fingerprints
from riskmc.simulation.execution.job_parts import JobPart, JobPlan, JobProgress, select_sums, split_by_kernel
from riskmc.simulation.execution.summation import SummationTree, allocate_total
from riskmc.simulation.planner import Job
from riskmc.simulation.statistics.row_estimates import RowEstimates


class StoredValue(NamedTuple):
    """A reused value."""

    value: Any
    seconds: float
    """The time that it took to compute, on one core."""


class _SumsMatch(NamedTuple):
    """Stored sums, and the rows of a part that they can serve."""

    stored: StoredEntry
    sums_index: SumsIndex
    rows: list[int]


def _extend_sums(part: Job, sums: Sums, sums_index: SumsIndex, replicate_count: int) -> Sums:
    """Copy the stored sums of a part's first replicates to new sums that have room for all of them."""
    tree = SummationTree.from_row_set(part.row_set)
    block_sums = tree.regroup(sums.group_sums, sums_index.replicate_count, sums_index.log2_group_size)
    sums = sums._replace(group_sums=block_sums[:, : tree.count_columns(replicate_count)])
    total = allocate_total(part.row_set)
    for target, source in zip(total, sums, strict=True):
        overlap = tuple(slice(min(sizes)) for sizes in zip(target.shape, source.shape, strict=True))
        target[overlap] = source[overlap]
    return total


class StoredWork:
    """An index of the entries in checkpoint files.

    Args:
        directory: The checkpoint files.
        fingerprints: The fingerprints of this run.
    """

    def __init__(self, directory: CheckpointDirectory, fingerprints: Fingerprints) -> None:
        self._directory = directory
        self._fingerprints = fingerprints
        self._entries: dict[bytes, list[StoredEntry]] = defaultdict(list)
        self.unfinished_entries: list[StoredEntry] = []
        """The sums that interrupted runs left, each of which has a file of its own."""

    def add_files(self, paths: Sequence[Path], libraries: Mapping[str, str]) -> None:
        """Index the files whose libraries are all still among the installed `libraries`."""
        for file in self._directory.read_files(paths):
            if file.header.libraries.items() <= libraries.items():
                for index, entry in enumerate(file.header.entries):
                    for key in dict.fromkeys(entry.keys):
                        self._entries[key].append(StoredEntry(file, index))
                    if entry.sums_index and not entry.sums_index.is_finished:
                        self.unfinished_entries.append(StoredEntry(file, index))

    @property
    def is_empty(self) -> bool:
        return not self._entries

    def _find_entries(self, fingerprint: Fingerprint) -> Iterator[StoredEntry]:
        """Yield the entries with this key whose input files are unchanged."""
        input_files = self._fingerprints.input_files
        for stored in self._entries.get(fingerprint.key, ()):
            manifest = stored.file.header.manifest
            if all(input_files.is_unchanged(manifest, digest) for digest in fingerprint.function_digests):
                yield stored

    def load_value(self, fingerprint: Fingerprint) -> StoredValue | None:
        """Return the stored estimates or result of a call with this fingerprint, if there are any."""
        for stored in self._find_entries(fingerprint):
            value = self._directory.read_value(stored)
            if value is not None:
                self._fingerprints.input_files.inherit(
                    stored.file.header.manifest, fingerprint.function_digests
                )
                return StoredValue(value, stored.entry.seconds)
        return None

    def _find_sums(self, part: Job, fingerprints: Sequence[Fingerprint]) -> list[_SumsMatch]:
        """Return the sums that rows of the part can extend: first the longest, and of those the widest."""
        row_set = part.row_set
        matches: dict[int, _SumsMatch] = {}
        for row, fingerprint in enumerate(fingerprints):
            for stored in self._find_entries(fingerprint):
                sums_index = stored.entry.sums_index
                if (
                    sums_index
                    and sums_index.replicate_count <= row_set.replicate_count
                    and sums_index.log2_group_size <= row_set.log2_group_size
                ):
                    matches.setdefault(id(stored.entry), _SumsMatch(stored, sums_index, [])).rows.append(row)
        return sorted(
            matches.values(), key=lambda match: (-match.sums_index.replicate_count, -len(match.rows))
        )

    def _select_equivalent_part(
        self, part: JobPart, fingerprints: Sequence[Fingerprint], candidates: Sequence[IntArray]
    ) -> tuple[IntArray, JobPart] | None:
        """Return the first candidate rows that have the same bits without the part's other rows."""
        for rows in candidates:
            subpart = part.select_rows(rows)
            if self._fingerprints.compute_row_fingerprints(subpart.job) == [
                fingerprints[row] for row in rows
            ]:
                return rows, subpart
        return None

    def _load_progress(
        self, match: _SumsMatch, part: Job, fingerprints: Sequence[Fingerprint]
    ) -> JobProgress | None:
        """Load the sums of a part, whose rows have these fingerprints and are all in `match`."""
        stored, sums_index, _ = match
        sums = self._directory.read_value(stored)
        if sums is None:
            return None
        for function_digests in {fingerprint.function_digests for fingerprint in fingerprints}:
            self._fingerprints.input_files.inherit(stored.file.header.manifest, function_digests)

        row_set = part.row_set
        stored_rows = np.array([stored.entry.keys.index(fingerprint.key) for fingerprint in fingerprints])
        stored_variants = sums_index.variant_indices[stored_rows[row_set.variant_first_rows]]
        sums = select_sums(
            sums, sums_index.layout.get_subset_indices(stored_rows, stored_variants), stored_rows
        )
        replicate_count = sums_index.replicate_count
        if replicate_count < row_set.replicate_count:  # An incomplete leaf is simulated again.
            replicate_count = SummationTree.from_row_set(row_set).floor_to_leaf(replicate_count)
        seconds = stored.entry.seconds * row_set.row_count / len(stored.entry.keys)
        return JobProgress(replicate_count, _extend_sums(part, sums, sums_index, replicate_count), seconds)

    def _plan_part(self, part: JobPart) -> list[JobPart]:
        """Divide a part into those that have stored sums, and one for the other rows."""
        fingerprints = self._fingerprints.compute_row_fingerprints(part.job)
        is_missing: BoolArray = np.ones(len(fingerprints), bool)
        subparts = []
        for match in self._find_sums(part.job, fingerprints):
            matched_rows = np.array(match.rows)
            rows = matched_rows[is_missing[matched_rows]]
            if not rows.size:
                continue
            selection: tuple[IntArray, JobPart] | None = rows, part.select_rows(rows)
            if match.sums_index.replicate_count < part.job.row_set.replicate_count:
                selection = self._select_equivalent_part(part, fingerprints, [rows, matched_rows])
            if selection is None:
                continue
            rows, subpart = selection
            if progress := self._load_progress(match, subpart.job, [fingerprints[row] for row in rows]):
                subparts.append(subpart._replace(progress=progress))
                is_missing[rows] = False
        if not is_missing.any():
            return subparts
        # Rows that draw sufficient statistics round differently if they come first, so row 0 may be needed.
        rows = np.flatnonzero(is_missing)
        selection = self._select_equivalent_part(part, fingerprints, [rows, np.union1d(rows, [0])])
        if selection is None or selection[0].size == is_missing.size:
            return [part]
        return [*subparts, selection[1]]

    def plan_job(self, job: Job) -> tuple[JobPlan, float]:
        """Return the plan that reuses the most work, and the seconds that the work took on one core."""
        parts = split_by_kernel(job)
        if stored := self.load_value(self._fingerprints.compute_job_fingerprint(job)):
            for part in parts:  # A later run may need the job's sums.
                for match in self._find_sums(part.job, self._fingerprints.compute_row_fingerprints(part.job))[
                    :1
                ]:
                    self._directory.mark_used(match.stored.file.path)
            return JobPlan(job, estimates=RowEstimates(stored.value)), stored.seconds
        subparts = [subpart for part in parts for subpart in self._plan_part(part)]
        return JobPlan(job, subparts), sum(part.progress.seconds for part in subparts if part.progress)
