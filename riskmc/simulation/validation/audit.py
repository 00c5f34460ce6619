"""The audit after a run, which compares compiled and batched estimator functions with a reference.

A *batched* function takes many replicates in one call. The reference is the function as Python, called on one
replicate at a time. The number of audited replicates does not grow with the length of the run.

A *row* is one θ with one configured estimator. A *job* simulates several rows on the same draws. A row's
*excess* is its loss minus that of the unshrunk estimator, or just its loss if that estimator's exact risk is
unknown. A *probe* is an extra replicate with rescaled noise, which is not part of the run.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from riskmc.arrays import IntArray
from riskmc.config.study import Problem, Study
from riskmc.errors import logger
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.estimators.checks import (
    BatchIndependenceCheck,
    compare_estimates,
    compute_unbatched_output,
    describe_estimator,
)
from riskmc.estimators.forms.call_log import record_warnings
from riskmc.estimators.forms.user import ConfiguredUserEstimator, InterpreterRequiredError, is_user_function
from riskmc.exact.memoization import EstimatorCall, memoize_check
from riskmc.kernels.dispatch import simulate_row_series
from riskmc.kernels.sampling import draw_row_batch
from riskmc.models.base import Batch
from riskmc.simulation.execution.failures import format_observations, raise_if_estimator_fails
from riskmc.simulation.planner import Job
from riskmc.simulation.statistics.row_estimates import RowEstimates
from riskmc.simulation.validation.probes import (
    MAX_PROBE_VALUE_COUNT,
    draw_probes,
    limit_probe_count,
    select_evenly_spaced,
)
from riskmc.user_functions.checks import Check, Comparison, check_user_function

# Limits on the audit of one function. The replicates are divided among its audited rows.
MAX_AUDITED_ROWS = 16
MIN_AUDITED_REPLICATES = 32
MAX_AUDITED_REPLICATES = 2048
AUDITED_VALUE_COUNT = 2**16
"""The target number of data values in the audited replicates, so that fewer are audited at a large k."""
MAX_ROW_VALUE_COUNT = 4 * MAX_PROBE_VALUE_COUNT
"""The limit on the number of data values in the audited replicates of one row."""
REPLICATES_PER_PROBE = 4
"""One probe is audited for this many replicates of the run."""
MAX_SEARCHED_REPLICATES = 2**20
"""The limit on the replicates that are simulated again to find a row's most extreme one."""


@dataclass(frozen=True, eq=False)
class SimulatedRow:
    """A row of a finished job.

    Attributes:
        job: The job that simulated the row.
        index: The index of the row in the job's row set.
        extreme_groups: Among the groups of consecutive replicates that the kernel sums, the indices of those
            with the maximum and the minimum total excess.
    """

    job: Job
    index: int
    extreme_groups: IntArray

    @property
    def problem(self) -> Problem:
        return self.job.row_set.problem

    @property
    def theta_index(self) -> int:
        return int(self.job.row_set.theta_indices[self.index])

    @property
    def configured_estimator(self) -> ConfiguredEstimator:
        return self.problem.configured_estimators[int(self.job.row_set.estimator_indices[self.index])]

    def find_extreme_replicate(self, *, find_minimum: bool = False) -> int:
        """Return the index of the replicate with the maximum (or minimum) excess in the extreme group."""
        row_set = self.job.row_set
        start = int(self.extreme_groups[int(find_minimum)]) << row_set.log2_group_size
        count = min(1 << row_set.log2_group_size, row_set.replicate_count - start, MAX_SEARCHED_REPLICATES)
        if count == 1:
            return start
        excess = simulate_row_series(row_set, self.index, start, count)
        return start + int(excess.argmin() if find_minimum else excess.argmax())


def iterate_user_defined_rows(job_results: Sequence[tuple[Job, RowEstimates]]) -> Iterator[SimulatedRow]:
    """Yield the rows that go into the result and whose estimator is a user's `rule` formula or function."""
    for job, estimates in job_results:
        is_reported = job.is_reported
        for index in job.user_defined_rows.tolist():
            if is_reported[index]:
                yield SimulatedRow(job, index, estimates.extreme_groups[index])


@dataclass(frozen=True)
class CompilationCheck(Check[Comparison]):
    """The property that a function returns the same estimates when compiled as when interpreted."""

    configured: ConfiguredUserEstimator
    batch: Batch
    row: SimulatedRow
    allow_failure: bool
    """Whether the reference may return NaN without an error: True for probes and tolerated failures."""

    def collect_evidence(self) -> list[Comparison]:
        interpreted = compute_unbatched_output(self.configured, self.batch).estimate
        if not self.allow_failure and np.isnan(interpreted).any():
            raise_if_estimator_fails(self.row.problem, self.row.theta_index, self.configured, self.batch)
        compiled = self.configured.compute_estimates(self.batch)
        return [compare_estimates(self.batch, compiled, interpreted)]

    def create_error(self, subject: str, violation: Comparison | None) -> InterpreterRequiredError:
        assert violation is not None
        first_index = violation.find_mismatches().any(axis=-1).argmax()
        observations = format_observations(self.batch.x[first_index])
        return InterpreterRequiredError(
            self.configured.estimator.identity,
            f"its compiled version returns different estimates for {observations}",
        )


def _get_user_function(row: SimulatedRow) -> ConfiguredUserEstimator:
    """Return the estimator of a row that is known to have a user's function."""
    configured = row.configured_estimator
    assert is_user_function(configured)
    return configured


def _audit_batch(row: SimulatedRow, batch: Batch, *, allow_failure: bool = False) -> None:
    """Compare the row's function with the reference on one batch."""
    configured = _get_user_function(row)
    check: Check[Comparison]
    if configured.estimator.tags.is_batched:
        check = BatchIndependenceCheck(configured, batch)
    else:
        check = CompilationCheck(configured, batch, row, allow_failure or configured.tolerates_failures)
    call = EstimatorCall(row.problem, row.theta_index, [configured], (_audit_batch, batch, allow_failure))
    with record_warnings():
        memoize_check(call, partial(check_user_function, describe_estimator(configured), [check]))


def _count_audited_replicates(row: SimulatedRow, audited_row_count: int) -> int:
    """Return the row's share of the run's replicates that are audited, besides the extreme ones."""
    replicate_size = row.problem.replicate_size
    total = min(MAX_AUDITED_REPLICATES, max(MIN_AUDITED_REPLICATES, AUDITED_VALUE_COUNT // replicate_size))
    row_limit = max(2, MAX_ROW_VALUE_COUNT // replicate_size)
    return min(total // audited_row_count, row.job.row_set.replicate_count, row_limit)


def _audit_row(row: SimulatedRow, audit_index: int, audited_row_count: int) -> None:
    """Audit a row's extreme replicates, its share of the others, and some probes."""
    row_set = row.job.row_set
    for find_minimum in (False, True):
        replicate = row.find_extreme_replicate(find_minimum=find_minimum)
        _audit_batch(row, draw_row_batch(row_set, row.index, replicate, 1))

    count = _count_audited_replicates(row, audited_row_count)
    # Rows share their draws, so each one is audited on different replicates.
    start = min(audit_index * count % row_set.replicate_count, row_set.replicate_count - count)
    _audit_batch(row, draw_row_batch(row_set, row.index, start, count))

    probe_count = limit_probe_count(row.problem, count // REPLICATES_PER_PROBE)
    _audit_batch(row, draw_probes(row.problem, row.theta_index, slice(0, probe_count)), allow_failure=True)


def _group_auditable_rows(rows: Sequence[SimulatedRow]) -> dict[str, list[SimulatedRow]]:
    """Group the rows of compiled and batched functions by `identity`, the string that identifies each."""
    rows_by_function = defaultdict(list)
    for row in rows:
        configured = row.configured_estimator
        if is_user_function(configured):
            estimator = configured.estimator
            if estimator.tags.is_batched or not estimator.is_interpreted:
                rows_by_function[estimator.identity].append(row)
    return rows_by_function


def audit_rows(rows: Sequence[SimulatedRow]) -> None:
    """Audit each compiled or batched function on a sample of its rows.

    Raises:
        RiskmcError: If the reference fails on a replicate of the run, or a batched function disagrees.
        InterpreterRequiredError: If a compiled function disagrees with the reference.
    """
    for function_rows in _group_auditable_rows(rows).values():
        audited_rows = select_evenly_spaced(function_rows, MAX_AUDITED_ROWS)
        for audit_index, row in enumerate(audited_rows):
            _audit_row(row, audit_index, len(audited_rows))
        if any(_get_user_function(row).estimator.compilation.fallback_count for row in function_rows):
            logger.warning(
                f"{function_rows[0].configured_estimator.label} runs as Python on those inputs where "
                "numba's arithmetic could differ, such as a division by zero, 2**-n or an integer that "
                "overflows."
            )


def run_with_interpreter_fallback[Result](study: Study, compute: Callable[[Study], Result]) -> Result:
    """Return `compute(study)`. If compilation changes a function's results, restart with it interpreted."""
    while True:
        try:
            return compute(study)
        except InterpreterRequiredError as error:
            affected = [
                configured
                for problem in study.problems
                for configured in problem.configured_estimators
                if is_user_function(configured) and configured.estimator.identity == error.identity
            ]
            logger.warning(f"{affected[0].label} runs as Python: {error.evidence}.")
            estimators = [configured.estimator for configured in affected]
            study = study.with_compile_setting(estimators, should_compile=False)
