"""The stages of a study: exact results, an optional pilot run, the simulation, and then its diagnostics.

A study is a list of *problems*, each with one noise model and loss. A *row* is one θ of a problem with one
configured estimator, and a *job* simulates several rows on the same draws. The *pilot* is a short run that
chooses the replicate counts for a target standard error, `precision`. A diagnostic may request a
*confirmation* run, which repeats rows on draws that are independent of the main run.
Arrays of `problem.shape` are indexed by (θ, estimator).
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray, IntArray
from riskmc.config.study import MAX_REPLICATES, Study
from riskmc.errors import RiskmcError, format_count, logger
from riskmc.estimators.forms.user import is_user_function
from riskmc.exact.call_budget import BASE_CALL_COUNT
from riskmc.exact.limited_evaluation import is_slow_function, measure_call_duration
from riskmc.exact.results import compute_exact_results
from riskmc.simulation.calibration import GENERAL_PILOT_REPLICATES, PILOT_REPLICATES, PILOT_VARIANCE_MARGIN
from riskmc.simulation.diagnostics import get_diagnostics
from riskmc.simulation.diagnostics.base import DiagnosticContext
from riskmc.simulation.execution.executor import Executor
from riskmc.simulation.execution.progress_store import NullProgressStore, ProgressStore
from riskmc.simulation.execution.scheduler import ProgressCallback, get_job_kind, run_jobs
from riskmc.simulation.execution.tasks import ReplicateRange
from riskmc.simulation.incident_messages import RowMessages, collect_row_messages
from riskmc.simulation.incident_notices import log_incidents
from riskmc.simulation.planner import Job, Planner
from riskmc.simulation.statistics.ordinary_comparison import get_ordinary_comparison
from riskmc.simulation.statistics.result import ProblemResult
from riskmc.simulation.statistics.row_estimates import RowEstimates, build_record_dtype
from riskmc.simulation.validation.audit import SimulatedRow, audit_rows, iterate_user_defined_rows
from riskmc.simulation.validation.function_snapshot import ChangeDetector

MAX_KEPT_VALUE_COUNT = 2 * 10**7
PILOT_REPLICATE_OFFSET = 2**60
"""The first replicate index of a pilot or confirmation run, so that it shares no draws with the main run."""
MIN_ANNOUNCED_NANOSECONDS = 2e10
"""The estimated computing time above which a run with `precision` reports its expected duration."""
TIMING_REPETITION_COUNT = 3
SECONDS_PER_UNIT = {"years": 365.25 * 86400, "days": 86400, "hours": 3600, "minutes": 60}


class JobResult(NamedTuple):
    """A job with the estimates of its rows."""

    job: Job
    estimates: RowEstimates


def _ignore_progress(fraction: float) -> None:
    """Do nothing."""


def format_duration(seconds: float) -> str:
    """Format a duration in the largest unit of which it has at least two."""
    for unit, unit_seconds in SECONDS_PER_UNIT.items():
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.0f} {unit}"
    if seconds >= 10:
        return f"{seconds:.0f} s"
    return f"{max(seconds, 0.1):.1f} s"


def _compute_required_replicates(pilot: ProblemResult, precision: float) -> IntArray:
    """Return the replicate count at which each row's standard error should reach `precision`.

    It is the pilot's count times a power of √2, so that rows with similar requirements share their draws.
    """
    problem = pilot.problem
    # A row in which nearly every replicate failed has no standard error, and repeats the pilot's count.
    standard_error = np.where(np.isnan(pilot.standard_error), 0, pilot.standard_error)
    with np.errstate(over="ignore"):
        count_factor = PILOT_VARIANCE_MARGIN * (standard_error / precision) ** 2
        required = pilot.replicate_counts * 2 ** (np.ceil(2 * np.log2(np.maximum(count_factor, 1))) / 2)
    theta_index, estimator_index = np.unravel_index(np.argmax(required), required.shape)
    row = theta_index, estimator_index
    if required[row] > MAX_REPLICATES:
        # The factor 2 covers PILOT_VARIANCE_MARGIN times √2, the most that rounding up can add.
        attainable = pilot.standard_error[row] * np.sqrt(2 * pilot.replicate_counts[row] / MAX_REPLICATES)
        configured = problem.configured_estimators[estimator_index]
        raise RiskmcError(
            f'precision = {precision:g} is unattainable: "{configured}" at '
            f"{problem.describe_theta(int(theta_index))} requires {required[row]:.1e} replicates, and the "
            f"limit is {MAX_REPLICATES:.0e}. Set precision to about {attainable:.1e} or more."
        )
    if problem.baseline_index is not None:  # Paired comparisons with a baseline estimator share all draws.
        required = np.broadcast_to(required.max(axis=1, keepdims=True), required.shape)
    return np.array(np.ceil(required), np.int64)


def _check_kept_value_count(jobs: Sequence[Job]) -> None:
    """Raise if the per-replicate output (`keep`, `quantiles`) would exceed MAX_KEPT_VALUE_COUNT values."""
    row_sets = (job.row_set for job in jobs)
    count = sum(
        row_set.replicate_count * row_set.row_count * row_set.problem.kept_value_count for row_set in row_sets
    )
    if count > MAX_KEPT_VALUE_COUNT:
        raise RiskmcError(
            f"quantiles, baseline_ratio or keep would hold {count:,} numbers; the limit is "
            f"{MAX_KEPT_VALUE_COUNT:,}. Use fewer replicates."
        )


def _warn_if_imprecise(results: Sequence[ProblemResult], precision: float) -> None:
    """Report the rows whose standard error exceeds `precision`."""
    errors = [result.standard_error for result in results if result.problem.appears_in_table]
    missed_count = sum(int(np.count_nonzero(error > precision)) for error in errors)
    if missed_count:
        max_error = max(error[error > precision].max(initial=0) for error in errors)
        logger.warning(
            f"{format_count(missed_count, 'row')} did not reach precision = {precision:g}, because the "
            f"variance was larger than in the pilot run: risk_se is up to {max_error:.2g}."
        )


def _estimate_slow_function_seconds(study: Study) -> float:
    """Estimate the time on one core of the estimator functions whose calls are slow."""
    return sum(
        measure_call_duration(problem, configured)
        * len(problem.theta_specs)
        * (study.replicate_count + BASE_CALL_COUNT)
        for problem in study.problems
        for configured in filter(is_user_function, problem.configured_estimators)
        if is_slow_function(problem, configured)
    )


def _collect_messages(job_results: Sequence[JobResult]) -> dict[int, RowMessages]:
    """Return the messages of each reported row that has failures or warnings, by its flat index."""
    return {
        int(job.flat_indices[row]): collect_row_messages(job.row_set, estimates, row)
        for job, estimates in job_results
        for row in np.flatnonzero(job.is_reported & estimates.incident_counts.any(axis=1)).tolist()
    }


class Simulation:
    """A run of a study. The constructor computes the exact results, and simulates nothing."""

    def __init__(
        self, study: Study, executor: Executor, progress_store: ProgressStore, on_gpu: bool = False
    ) -> None:
        self.study = study
        self._executor = executor
        self._progress_store = progress_store
        is_exact_only = study.method == "exact"
        if executor.can_start_process_pool and (slow_seconds := _estimate_slow_function_seconds(study)):
            executor.expect_interpreted_work(slow_seconds)
        self.exact_results = [
            compute_exact_results(problem, study.replicate_count, ignore_cost_limit=is_exact_only)
            for problem in study.problems
        ]
        """The exact results of each problem."""
        self._planners = [
            Planner(study, index, exact_results, on_gpu)
            for index, exact_results in enumerate(self.exact_results)
        ]
        if is_exact_only:
            self._check_exact_risks()

    def _check_exact_risks(self) -> None:
        """Raise if any row has no exact risk."""
        for problem, exact_results in zip(self.study.problems, self.exact_results, strict=True):
            missing_rows = np.argwhere(np.isnan(exact_results.excess))
            if missing_rows.size:
                theta_index, estimator_index = missing_rows[0]
                raise RiskmcError(
                    f'method = "exact": no exact {problem.loss.name} risk is known for '
                    f'"{problem.configured_estimators[estimator_index]}" at '
                    f'{problem.describe_theta(theta_index)}. Use "auto" instead.'
                )

    def _plan_jobs(self, replicate_counts: Sequence[IntArray], first_replicate: int = 0) -> list[Job]:
        """Return the jobs of all problems, given an array of replicate counts for each."""
        if self.study.method == "exact":
            return []
        return [
            job
            for planner, counts in zip(self._planners, replicate_counts, strict=True)
            for job in planner.plan_jobs(counts, first_replicate)
        ]

    def _run_pilot(self, precision: float) -> list[IntArray]:
        """Run the pilot, and return each problem's replicate counts for `precision`."""
        pilot_counts = []
        for planner in self._planners:
            counts = np.zeros(planner.problem.shape, np.int64)
            if planner.problem.appears_in_table:
                # The general kernel runs the estimators that the SIMD and GPU kernels cannot.
                counts[:] = np.where(planner.uses_general_kernel, GENERAL_PILOT_REPLICATES, PILOT_REPLICATES)
            pilot_counts.append(counts)
        pilots = self.run_without_diagnostics(self._plan_jobs(pilot_counts, PILOT_REPLICATE_OFFSET))
        required = {
            pilot.problem: _compute_required_replicates(pilot, precision)
            for pilot in pilots
            if pilot.problem.appears_in_table
        }
        # An unreported problem is a squared-loss copy that only supplies the `mse` column of its loss group:
        # the problems that differ only in their loss. `precision` does not apply to the copy, which takes
        # the replicate counts of the reported problems.
        counts_by_loss_group = {problem.loss_group_index: counts for problem, counts in required.items()}
        return [
            required[problem]
            if problem.appears_in_table
            else np.maximum(counts_by_loss_group[problem.loss_group_index], PILOT_REPLICATES)
            for problem in self.study.problems
        ]

    @cached_property
    def jobs(self) -> list[Job]:
        """The jobs of the main run. If the study sets `precision`, the first access runs the pilot."""
        study = self.study
        if study.precision is not None:
            return self._plan_jobs(self._run_pilot(study.precision))
        return self._plan_jobs([np.full(problem.shape, study.replicate_count) for problem in study.problems])

    def _execute_jobs(
        self,
        jobs: Sequence[Job],
        progress_store: ProgressStore,
        progress: ProgressCallback = _ignore_progress,
    ) -> list[JobResult]:
        """Run the jobs, reusing the work that `progress_store` holds."""
        estimates = run_jobs(jobs, self._executor, progress_store, progress)
        return list(map(JobResult, jobs, estimates, strict=True))

    def _group_by_problem(self, job_results: Sequence[JobResult]) -> list[list[JobResult]]:
        """Return the job results of each problem."""
        results_by_problem: list[list[JobResult]] = [[] for _ in self._planners]
        for job_result in job_results:
            results_by_problem[job_result.job.problem_index].append(job_result)
        return results_by_problem

    def _merge_job_results(self, planner: Planner, job_results: Sequence[JobResult]) -> ProblemResult:
        """Combine the job results of the planner's problem, without running diagnostics."""
        problem = planner.problem
        replicate_counts = np.zeros(problem.shape, np.int64)
        estimates = RowEstimates.allocate(
            problem.shape, build_record_dtype(problem, self.study.reports_coordinates)
        )
        kept_values: dict[int, FloatArray] = {}
        for job, job_estimates in job_results:
            flat_indices = job.flat_indices[job.is_reported]
            reported_estimates = job_estimates.select_rows(job.is_reported)
            replicate_counts.flat[flat_indices] = job.row_set.replicate_count
            estimates.assign_rows(flat_indices, reported_estimates)
            if problem.keeps_replicates:
                kept_values.update(zip(flat_indices.tolist(), reported_estimates.kept_values, strict=True))
        result = ProblemResult(
            problem=problem,
            exact_results=planner.exact_results,
            comparison=get_ordinary_comparison(planner.ordinary_risk),
            replicate_counts=replicate_counts,
            draws_sufficient_statistics=planner.draws_sufficient_statistics,
            estimates=estimates,
            kept_values=kept_values,
            risk_flags=np.zeros(problem.shape, np.int64),
            error_inflation=np.zeros(problem.shape),
        )
        if result.has_failures.any():  # An exact risk is that of the estimator without its failure policy.
            result = replace(result, exact_results=result.exact_results.without_rows(result.has_failures))
        return result.with_initial_flags()

    def _run_confirmation(self, planner: Planner, replicate_counts: IntArray) -> ProblemResult:
        """Simulate rows of the planner's problem on independent draws, without checkpoints."""
        jobs = list(planner.plan_jobs(replicate_counts, PILOT_REPLICATE_OFFSET))
        return self._merge_job_results(planner, self._execute_jobs(jobs, NullProgressStore()))

    def _build_diagnosed_result(
        self, planner: Planner, job_results: Sequence[JobResult], user_defined_rows: Sequence[SimulatedRow]
    ) -> ProblemResult:
        """Combine the job results of the planner's problem, and apply the finding of each diagnostic."""
        context = DiagnosticContext(
            jobs=[job_result.job for job_result in job_results],
            user_defined_rows=user_defined_rows,
            run_confirmation=partial(self._run_confirmation, planner),
        )
        result = self._merge_job_results(planner, job_results)
        for diagnostic in get_diagnostics(planner.ordinary_risk):
            finding = diagnostic(result, context)
            for warning in finding.warnings:
                logger.warning(warning)
            result = finding.apply_to(result)
        return replace(result, messages=_collect_messages(job_results))

    def run_without_diagnostics(self, jobs: Sequence[Job]) -> list[ProblemResult]:
        """Run the jobs without the audit and diagnostics, for a pilot or a step of `riskmc worst`."""
        job_results = self._group_by_problem(self._execute_jobs(jobs, self._progress_store))
        return list(map(self._merge_job_results, self._planners, job_results, strict=True))

    def estimate_duration(self) -> float:
        """Estimate the duration in seconds, by timing the start of the largest job of each `get_job_kind`."""
        largest_jobs = {
            get_job_kind(job): job for job in sorted(self.jobs, key=lambda job: job.estimated_nanoseconds)
        }
        time_ratios_by_kind = {}
        for kind, job in largest_jobs.items():
            first_chunk = ReplicateRange(
                f"forecast {time.time_ns()}", job, 0, min(job.row_set.chunk_size, job.row_set.replicate_count)
            )
            task_results = self._executor.submit([first_chunk] * TIMING_REPETITION_COUNT).result()
            time_ratios_by_kind[kind] = (
                min(result.seconds for result in task_results) / first_chunk.estimated_nanoseconds
            )
        worker_count = (
            1 if any(job.row_set.on_gpu for job in self.jobs) else self._executor.get_worker_count()
        )
        return (
            sum(job.estimated_nanoseconds * time_ratios_by_kind[get_job_kind(job)] for job in self.jobs)
            / worker_count
        )

    def _announce_duration(self, precision: float) -> None:
        """Report the expected duration if `precision` leads to a long run."""
        if sum(job.estimated_nanoseconds for job in self.jobs) > MIN_ANNOUNCED_NANOSECONDS:
            max_count = max(job.row_set.replicate_count for job in self.jobs)
            logger.warning(
                f"precision = {precision:g} requires up to {max_count:,} replicates per row, which will take "
                f"about {format_duration(self.estimate_duration())}."
            )

    def run(self, progress: ProgressCallback = _ignore_progress) -> list[ProblemResult]:
        """Return each problem's result, after auditing user-defined estimators against plain Python calls."""
        change_detector = self._progress_store.change_detector or ChangeDetector(self.study.problems)
        precision = self.study.precision
        _check_kept_value_count(self.jobs)
        if precision is not None:
            self._announce_duration(precision)

        job_results = self._group_by_problem(self._execute_jobs(self.jobs, self._progress_store, progress))
        change_detector.raise_if_changed()
        user_defined_rows = [
            list(iterate_user_defined_rows(problem_results)) for problem_results in job_results
        ]
        audit_rows([row for problem_rows in user_defined_rows for row in problem_rows])

        results = list(
            map(self._build_diagnosed_result, self._planners, job_results, user_defined_rows, strict=True)
        )
        log_incidents(results)
        if precision is not None:
            _warn_if_imprecise(results, precision)
        return results
