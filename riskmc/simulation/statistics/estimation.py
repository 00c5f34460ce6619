"""Estimation of each row's risk and standard error from a job's sums. docs/method.md explains the method.

A *row* is one θ with one configured estimator. Its *series* is the quantity that is regressed on the control
variates: the *excess* (its loss minus the ordinary estimator's) if the ordinary risk is known, and otherwise
its loss. The *loss offset* converts a series to the loss, so it is the ordinary loss or 0. An *unadjusted*
fit uses no controls. A *control level* is a set of controls; the *base level* is the one that the replicate
count n supports for any row. A *whole-vector* estimator is an arbitrary function of x, rather than a formula
for each coordinate or for a common shrinkage factor. An *error inflation* is added in quadrature to a
standard error. Replicates are summed in *groups*, and a group's *influence* is its effect in the jackknife.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.kernels.row_set import Sums
from riskmc.models.base import ORDINARY_LOSS
from riskmc.simulation import calibration
from riskmc.simulation.incident_messages import record_incident_counts
from riskmc.simulation.planner import Job
from riskmc.simulation.statistics.control_levels import ControlLevel, select_base_level
from riskmc.simulation.statistics.differences import compute_paired_differences, compute_ratio_residual_errors
from riskmc.simulation.statistics.error_inflation import (
    compute_outlier_inflation,
    compute_skew_corrected_error,
    exceeds_kurtosis,
)
from riskmc.simulation.statistics.jackknife import JackknifeSummary
from riskmc.simulation.statistics.metrics import estimate_metrics
from riskmc.simulation.statistics.ordinary_comparison import get_ordinary_comparison
from riskmc.simulation.statistics.regression import ControlVariateRegression, JobFit, Responses
from riskmc.simulation.statistics.row_estimates import DiagnosticFlag, RowEstimates, build_record_dtype
from riskmc.simulation.statistics.skipped_replicates import condition_on_success


def _fit_planned_levels(job: Job, sums: FloatArray, responses: Responses) -> JobFit:
    """Fit each series at the control level that was chosen before the draws."""
    row_set = job.row_set
    regression = ControlVariateRegression(job, sums, responses)
    summary, influences = regression.fit_sums(responses.sums, slice(None), regression.planned_levels)
    dtype = build_record_dtype(row_set.problem, row_set.reports_coordinates, row_set.replicate_count)
    estimates = RowEstimates.allocate(len(responses.sums), dtype)
    estimates.control_level = regression.planned_levels
    return JobFit(job, regression, summary, influences, estimates)


def _refit_at_base_level(fit: JobFit) -> None:
    """Refit with the base level's controls if the others overfit, as when an estimator is linear in x."""
    regression = fit.regression
    base_level = select_base_level(fit.job.row_set)
    indices = np.flatnonzero((regression.planned_levels > base_level) & regression.is_overfitted(fit.summary))
    if not indices.size:
        return
    summary, influences = regression.fit_sums(regression.responses.sums[indices], indices, base_level)
    fit.summary[indices] = summary
    fit.estimates.control_level[indices] = base_level
    if regression.keeps_influences:
        fit.influences[indices] = influences


@dataclass(frozen=True, eq=False)
class _SuspectSeries:
    """The series whose fit may be unreliable, with the sample mean of their loss. Arrays follow `indices`."""

    indices: IntArray
    requires_unadjusted: BoolArray
    """A mask of the series that cannot use control variates."""
    is_overfitted: BoolArray
    is_unchanged_whole_vector: BoolArray
    """A mask of the whole-vector estimators that returned the ordinary estimate in every replicate."""
    loss_sums: FloatArray
    loss_offset_means: FloatArray
    unadjusted_summary: JackknifeSummary
    """The statistics of the loss without control variates."""
    unadjusted_influences: FloatArray

    @cached_property
    def loss_tolerance(self) -> FloatArray:
        """The variation of the loss that is attributable to rounding."""
        return calibration.RISK_RTOL * (self.loss_offset_means + abs(self.unadjusted_summary.mean))

    @property
    def has_constant_loss(self) -> BoolArray:
        return self.unadjusted_summary.standard_error <= self.loss_tolerance


def _is_imprecise(summary: JackknifeSummary, loss_offset_means: FloatArray) -> BoolArray:
    """Return a mask of the series whose standard error exceeds MAX_RELATIVE_ERROR of their risk."""
    return summary.standard_error > calibration.MAX_RELATIVE_ERROR * (summary.mean + loss_offset_means)


def _find_suspect_series(fit: JobFit) -> _SuspectSeries | None:
    """Screen the series, and refit the loss of the suspect ones, if any, without controls."""
    regression = fit.regression
    differs_from_ordinary = fit.estimates.differs_from_ordinary
    loss_offset_means = regression.loss_offset_means
    requires_unadjusted = regression.has_low_counts | (regression.planned_levels == ControlLevel.NONE)
    is_overfitted = regression.is_overfitted(fit.summary)
    is_suspect = requires_unadjusted | is_overfitted | _is_imprecise(fit.summary, loss_offset_means)
    is_suspect |= exceeds_kurtosis(fit.summary, calibration.SCREENING_KURTOSIS, regression.replicate_count)
    equals_ordinary = regression.responses.is_exact_tie & ~differs_from_ordinary
    indices = np.flatnonzero(is_suspect & ~equals_ordinary)
    if not indices.size:
        return None

    loss_sums = regression.compute_loss_sums(indices)
    unadjusted_summary, unadjusted_influences = regression.fit_sums(loss_sums, indices, ControlLevel.NONE)
    is_whole_vector = np.isin(indices, np.flatnonzero(fit.job.row_set.is_whole_vector))
    return _SuspectSeries(
        indices=indices,
        requires_unadjusted=requires_unadjusted[indices],
        is_overfitted=is_overfitted[indices],
        is_unchanged_whole_vector=is_whole_vector & ~differs_from_ordinary[indices],
        loss_sums=loss_sums,
        loss_offset_means=loss_offset_means[indices],
        unadjusted_summary=unadjusted_summary,
        unadjusted_influences=unadjusted_influences,
    )


def _drop_controls(fit: JobFit, suspects: _SuspectSeries) -> BoolArray:
    """Use the unadjusted fit where it is required or more reliable; return a mask of those suspects."""
    regression = fit.regression
    is_unadjusted_unreliable = suspects.has_constant_loss | exceeds_kurtosis(
        suspects.unadjusted_summary, calibration.SCREENING_KURTOSIS, regression.replicate_count
    )
    # The sample mean would only add noise to the zero excess of an unchanged whole-vector estimator.
    prefers_unadjusted = (
        suspects.is_overfitted & ~is_unadjusted_unreliable & ~suspects.is_unchanged_whole_vector
    )
    uses_unadjusted = suspects.requires_unadjusted | prefers_unadjusted

    indices = suspects.indices[uses_unadjusted]
    fit.summary[indices] = suspects.unadjusted_summary[uses_unadjusted]
    fit.summary.mean[indices] -= suspects.loss_offset_means[uses_unadjusted]
    fit.estimates.control_level[indices] = ControlLevel.NONE
    if regression.keeps_influences:
        fit.influences[indices] = suspects.unadjusted_influences[uses_unadjusted]
    return uses_unadjusted


def _flag_suspect_series(fit: JobFit, suspects: _SuspectSeries, uses_unadjusted: BoolArray) -> None:
    """Flag the suspects whose final fit is still unreliable, and inflate their errors."""
    regression = fit.regression
    replicate_count = regression.replicate_count
    final_summary = fit.summary[suspects.indices]
    is_flagged = suspects.has_constant_loss | (suspects.is_overfitted & ~uses_unadjusted)
    # These limits detect a variance due to about three replicates, and to about fifty of a long run.
    is_flagged |= exceeds_kurtosis(final_summary, calibration.FEW_EVENTS_KURTOSIS, replicate_count)
    is_flagged |= exceeds_kurtosis(
        suspects.unadjusted_summary, calibration.LONG_RUN_KURTOSIS, replicate_count
    )
    is_flagged |= _is_imprecise(final_summary, suspects.loss_offset_means)

    group_means = suspects.loss_sums / regression.group_sizes
    deviations = abs(group_means - np.median(group_means, axis=1, keepdims=True))
    modal_fraction = (deviations <= suspects.loss_tolerance[:, None]).mean(axis=1)
    is_rare = suspects.is_unchanged_whole_vector | (modal_fraction > calibration.MIN_MODAL_GROUP_FRACTION)
    flags = np.where(is_rare, DiagnosticFlag.RARE_EVENTS, DiagnosticFlag.HEAVY_TAIL)
    inflation = np.maximum(
        compute_outlier_inflation(final_summary), regression.compute_rare_event_inflation(suspects.indices)
    )
    flagged_indices = suspects.indices[is_flagged]
    fit.estimates.flag[flagged_indices] = flags[is_flagged]
    fit.estimates.error_inflation[flagged_indices] = inflation[is_flagged]


def _record_summary(fit: JobFit) -> None:
    """Copy the final statistics to the estimates."""
    estimates = fit.estimates
    estimates.risk = fit.summary.mean + fit.regression.loss_offset_means
    estimates.standard_error = compute_skew_corrected_error(fit.summary)
    estimates.skewness = fit.summary.skewness
    estimates.degrees_of_freedom = fit.summary.degrees_of_freedom


def _apply_branch_error_floor(fit: JobFit) -> None:
    """Put a floor on the errors of whole-vector estimators that use more than the base level's controls.

    A close fit says nothing about a branch of the estimator's code that no replicate took. An oracle that
    applies one function to each coordinate has no such branch, and is exempt.
    """
    row_set = fit.job.row_set
    estimates = fit.estimates
    is_branchless = np.array(
        [
            configured.estimator.tags.is_separable_given_theta
            for configured in row_set.problem.configured_estimators
        ]
    )
    is_above_base = estimates.control_level[: row_set.row_count] > select_base_level(row_set)
    rows = np.flatnonzero(is_above_base & row_set.is_whole_vector & ~is_branchless[row_set.estimator_indices])
    if rows.size:
        min_errors = fit.regression.compute_single_replicate_bias(
            fit.regression.compute_loss_sums(rows), rows, calibration.BRANCH_LOSS_DEVIATIONS
        )
        estimates.standard_error[rows] = np.maximum(estimates.standard_error[rows], min_errors)


def _flag_low_count_series(fit: JobFit, loss_magnitude: FloatArray) -> None:
    """For count data with few events, flag the series that an unsampled higher total Σx may have biased.

    The bias is taken as the probability of that total, estimated by min(E[Σx], 1/n), times `loss_magnitude`.
    """
    regression = fit.regression
    estimates = fit.estimates
    probability = np.minimum(regression.expected_event_counts, 1 / regression.replicate_count)
    bias = np.where(regression.has_low_counts, probability, 0.0) * loss_magnitude
    is_biased = bias > calibration.MAX_LOW_COUNT_BIAS_IN_ERRORS * estimates.standard_error
    is_flagged = estimates.differs_from_ordinary & is_biased
    estimates.flag[is_flagged] = DiagnosticFlag.RARE_EVENTS
    estimates.error_inflation[is_flagged] = np.maximum(estimates.error_inflation, bias)[is_flagged]


def _record_control_slopes(fit: JobFit) -> None:
    """Record the slopes of the loss on the controls, for `detect_noise_tail_bias`."""
    estimates = fit.estimates
    if (
        not fit.job.row_set.draws_sufficient_statistics
    ):  # Every coordinate was drawn, not just sufficient statistics.
        estimates.control_slopes = fit.regression.compute_slopes(estimates.control_level)
    # That diagnostic runs only if the series is an excess, and the loss is the excess plus the ordinary loss.
    estimates.control_slopes[:, ORDINARY_LOSS] += 1
    estimates.control_slopes[estimates.control_level == ControlLevel.NONE] = 0


def _record_baseline_errors(fit: JobFit, baseline_rows: IntArray) -> None:
    """Record the uncertainty of each row's comparison with the baseline estimator at the same θ."""
    reference_indices = np.arange(len(fit.influences))  # The ordinary loss, if last, is paired with itself.
    reference_indices[: baseline_rows.size] = baseline_rows
    differences = compute_paired_differences(fit, reference_indices)
    fit.estimates.baseline_error = differences.standard_error
    fit.estimates.baseline_error_inflation = differences.error_inflation
    fit.estimates.baseline_ratio_residual_error = compute_ratio_residual_errors(fit, reference_indices)


def _scale_coordinate_risks(coordinate_sums: FloatArray, risks: FloatArray) -> FloatArray:
    """Scale each row's coordinate losses to add up to its risk, which the controls have made more precise."""
    totals = coordinate_sums.sum(axis=1)
    scales = risks / np.where(totals > 0, totals, np.inf)
    return np.asarray(np.maximum(coordinate_sums * scales[:, None], 0))


def _record_row_details(job: Job, sums: Sums, estimates: RowEstimates) -> None:
    """Record the groups with the largest and smallest sums, coordinate risks, metrics and saved values."""
    row_set = job.row_set
    problem = row_set.problem
    row_sums = sums.group_sums[row_set.layout.rows]
    for row in job.user_defined_rows:
        estimates.extreme_groups[row] = row_sums[row].argmax(), row_sums[row].argmin()
    if row_set.reports_coordinates:
        estimates.coordinate_risks = _scale_coordinate_risks(sums.coordinate_sums, estimates.risk)
    if problem.metrics:
        for row in range(row_set.row_count):
            metrics = estimate_metrics(
                problem.metrics, row_set.layout.get_metric_series(sums.group_sums, row)
            )
            estimates.metric_means[row] = metrics.means
            estimates.metric_errors[row] = metrics.standard_errors
            estimates.has_heavy_metric[row] = metrics.has_heavy_scalar
    if problem.keeps_replicates:
        estimates.kept_values = sums.kept_values


def estimate_rows(job: Job, sums: Sums) -> RowEstimates:
    """Return the estimates for each row of `job`, from the sums of all its replicates."""
    row_set = job.row_set
    ordinary_risk = row_set.ordinary_risk.resolve_after_run(sums.group_sums[row_set.layout.ordinary_loss])
    comparison = get_ordinary_comparison(ordinary_risk)

    fit = _fit_planned_levels(job, sums.group_sums, comparison.build_responses(job, sums.group_sums))
    comparison.mark_differences(fit)
    _refit_at_base_level(fit)
    if suspects := _find_suspect_series(fit):
        uses_unadjusted = _drop_controls(fit, suspects)
        _flag_suspect_series(fit, suspects, uses_unadjusted)
    _record_summary(fit)

    _apply_branch_error_floor(fit)
    comparison.adjust_errors(fit)
    _flag_low_count_series(fit, comparison.get_loss_magnitude(fit))

    _record_control_slopes(fit)
    if job.baseline_rows is not None:
        _record_baseline_errors(fit, job.baseline_rows)
    comparison.record_excess(fit)
    estimates = fit.estimates.select_rows(slice(row_set.row_count))
    record_incident_counts(row_set, sums.group_sums, estimates)
    condition_on_success(row_set, sums.group_sums, estimates)
    _record_row_details(job, sums, estimates)
    return estimates
