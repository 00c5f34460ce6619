"""The comparison of rows with the ordinary estimator, whose risk is known, simulated or absent.

A *row* is one θ with one configured estimator, and its *excess* is its loss or risk minus the ordinary
estimator's. A *series* is a quantity that is regressed on the control variates, given as its sums over
*groups* of replicates. A group's *influence* is the estimate minus the estimate without that group. An *error
inflation* is added in quadrature to a standard error.
"""

from abc import abstractmethod

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.kernels.ordinary_risk import (
    AbsentOrdinaryRisk,
    KnownOrdinaryRisk,
    OrdinaryRisk,
    SimulatedOrdinaryRisk,
)
from riskmc.kernels.row_set import RowSet
from riskmc.models.base import ORDINARY_LOSS
from riskmc.simulation import calibration
from riskmc.simulation.planner import Job
from riskmc.simulation.statistics.control_levels import ControlLevel
from riskmc.simulation.statistics.differences import compute_paired_differences, compute_ratio_residual_errors
from riskmc.simulation.statistics.error_inflation import (
    compute_outlier_inflation,
    has_heavy_tail,
    has_light_upper_tail,
)
from riskmc.simulation.statistics.intervals import compute_t_critical_value
from riskmc.simulation.statistics.regression import JobFit, Responses
from riskmc.simulation.statistics.result import ComparisonErrors, ProblemResult, ResultComparison
from riskmc.simulation.statistics.row_estimates import DiagnosticFlag


class OrdinaryComparison(ResultComparison):
    """The steps of `estimate_rows` that depend on the source of the ordinary risk, in their order."""

    @abstractmethod
    def build_responses(self, job: Job, sums: FloatArray) -> Responses:
        """Return the series to regress, from the job's `sums`, of shape (series, groups)."""

    @abstractmethod
    def mark_differences(self, fit: JobFit) -> None:
        """Set `fit.estimates.differs_from_ordinary`: False if the loss always equalled the ordinary loss."""

    @abstractmethod
    def adjust_errors(self, fit: JobFit) -> None:
        """Apply the corrections and flags that are specific to this source of the ordinary risk."""

    @abstractmethod
    def get_loss_magnitude(self, fit: JobFit) -> FloatArray:
        """Return the magnitude of each series' loss: the ordinary risk if there is one, else its own."""

    @abstractmethod
    def record_excess(self, fit: JobFit) -> None:
        """Set the excess, the ordinary risk, and the errors of their paired comparison."""


def _bound_rounding_bias(row_set: RowSet) -> FloatArray:
    """Bound each row's bias from rounding its estimates, in units of `Problem.loss_scale_factor`.

    The general (neither SIMD nor GPU) kernel stores the estimate itself, rather than its difference from x,
    so coordinate i is rounded by about eps·|θᵢ|. For an error of about σᵢ, that changes the squared loss by
    2σᵢ·eps·|θᵢ|, which matters at a very large θ.
    """
    problem = row_set.problem
    sigma = problem.sigma
    l1_norm_bounds = [
        problem.k**0.5 * theta_spec.values.norm
        if theta_spec.values
        else problem.k * theta_spec.min_and_magnitude[1]
        for theta_spec in problem.theta_specs
    ]
    sigma_ratio = (sigma.max / sigma.min) ** max(problem.loss.sigma_power - 1, 0)
    bias_per_l1_norm = 2 * np.finfo(float).eps * sigma_ratio / sigma.min
    return np.where(
        row_set.uses_general_kernel, bias_per_l1_norm * np.array(l1_norm_bounds)[row_set.theta_indices], 0.0
    )


class KnownComparison(OrdinaryComparison):
    """The ordinary risk is known, so each series is an excess, and the excess and risk share one error."""

    def build_responses(self, job: Job, sums: FloatArray) -> Responses:
        row_set = job.row_set
        ordinary_loss_sums = row_set.layout.get_controls(sums)[:, ORDINARY_LOSS]
        return Responses(
            sums=sums[row_set.layout.rows],
            rows=np.arange(row_set.row_count),
            is_exact_tie=job.is_exact_tie,
            has_ordinary=True,
            ordinary_loss_sums=ordinary_loss_sums,
            loss_offset_sums=ordinary_loss_sums,
            loss_offset_means=job.ordinary_control_means,
            needs_influences=False,
        )

    def mark_differences(self, fit: JobFit) -> None:
        fit.estimates.differs_from_ordinary = (fit.summary.unadjusted_error > 0) | (fit.summary.mean != 0)

    def adjust_errors(self, fit: JobFit) -> None:
        row_set = fit.job.row_set
        estimates = fit.estimates
        if row_set.problem.model.has_additive_noise and row_set.uses_general_kernel.any():
            bias = np.where(estimates.differs_from_ordinary, _bound_rounding_bias(row_set), 0.0)
            estimates.standard_error = np.hypot(estimates.standard_error, bias)

    def get_loss_magnitude(self, fit: JobFit) -> FloatArray:
        return fit.regression.loss_offset_means

    def record_excess(self, fit: JobFit) -> None:
        fit.estimates.excess = fit.summary.mean
        fit.estimates.ordinary_risk = fit.regression.loss_offset_means

    def get_ordinary_risk(self, result: ProblemResult) -> FloatArray:
        # A row with dropped replicates is compared with the ordinary loss in those that it retains.
        simulated = _COMPARISONS[SimulatedOrdinaryRisk].get_ordinary_risk(result)
        return np.where(result.is_conditional, simulated, result.exact_results.ordinary_risk[:, None])

    def compute_errors(self, result: ProblemResult) -> ComparisonErrors:
        ratio_error = result.standard_error / np.maximum(result.ordinary_risk, calibration.MIN_DIVISOR)
        known_errors = (np.zeros(result.problem.shape), result.standard_error, ratio_error)
        simulated_errors = _COMPARISONS[SimulatedOrdinaryRisk].compute_errors(result)
        return ComparisonErrors(*np.where(result.is_conditional, simulated_errors, known_errors))

    def compute_excess_half_widths(
        self, result: ProblemResult, tail_probability: float
    ) -> tuple[FloatArray, FloatArray]:
        return result.compute_half_widths(tail_probability)

    def find_light_tailed_estimators(self, result: ProblemResult) -> BoolArray:
        # With built-in data and losses, a built-in estimator has a heavy tail only at a pole (singularity).
        pairs = zip(result.problem.configured_estimators, result.exact_results.poles, strict=True)
        return np.array(
            [configured.estimator.tags.is_builtin and not pole.location for configured, pole in pairs]
        )


class _EmpiricalComparison(OrdinaryComparison):
    """The analysis without analytic moments: each series is a loss, and tails are tested on the sample."""

    def mark_differences(self, fit: JobFit) -> None:
        # If σ is the same in every replicate, the ORDINARY_LOSS control fits the ordinary estimator's loss
        # exactly, and what remains of its error is rounding.
        regression = fit.regression
        summary = fit.summary
        is_exact = regression.responses.is_exact_tie & (regression.planned_levels != ControlLevel.NONE)
        is_exact &= summary.standard_error < calibration.RESIDUAL_RTOL * summary.unadjusted_error
        fit.estimates.differs_from_ordinary = ~is_exact
        summary.standard_error[is_exact] = 0
        summary.skewness[is_exact] = 0
        fit.influences[is_exact] = 0

    def adjust_errors(self, fit: JobFit) -> None:
        """Flag the series whose residuals have a heavy tail.

        They can have one though neither the loss nor its control does, as when the loss is linear in the
        control up to a cap. The error is then still inflated, unless the loss is bounded, but the flag is
        RARE_EVENTS, which unlike HEAVY_TAIL lets the row be reported as better than the ordinary estimator.
        """
        regression = fit.regression
        estimates = fit.estimates
        is_heavy = np.array([has_heavy_tail(influences) for influences in fit.influences])
        is_heavy &= estimates.flag == DiagnosticFlag.NONE
        is_heavy &= fit.summary.standard_error > calibration.RESIDUAL_RTOL * fit.summary.unadjusted_error
        is_loss_bounded = fit.job.row_set.problem.loss.growth_order == 0
        control_means = regression.controls[0, ORDINARY_LOSS] / regression.group_sizes
        inflation = compute_outlier_inflation(fit.summary)
        for index in np.flatnonzero(is_heavy):
            loss_means = regression.responses.sums[index] / regression.group_sizes
            is_light = has_light_upper_tail(loss_means) and has_light_upper_tail(control_means)
            if is_light and is_loss_bounded:
                continue
            estimates.flag[index] = DiagnosticFlag.RARE_EVENTS if is_light else DiagnosticFlag.HEAVY_TAIL
            estimates.error_inflation[index] = inflation[index]

    def get_ordinary_risk(self, result: ProblemResult) -> FloatArray:
        return result.estimates.ordinary_risk * result.problem.loss_scale_factor

    def compute_excess_half_widths(
        self, result: ProblemResult, tail_probability: float
    ) -> tuple[FloatArray, FloatArray]:
        critical_value = compute_t_critical_value(result.estimates.degrees_of_freedom, tail_probability)
        half_width = critical_value * result.comparison_errors.excess
        return half_width, half_width

    def find_light_tailed_estimators(self, result: ProblemResult) -> BoolArray:
        return np.zeros(len(result.problem.configured_estimators), bool)


class SimulatedComparison(_EmpiricalComparison):
    """The ordinary loss is fitted as one more series, the last, and each row is paired with it."""

    def build_responses(self, job: Job, sums: FloatArray) -> Responses:
        row_set = job.row_set
        ordinary_loss_sums = sums[row_set.layout.ordinary_loss]
        return Responses(
            sums=np.concatenate([sums[row_set.layout.rows], ordinary_loss_sums]),
            rows=np.append(np.arange(row_set.row_count), 0),  # The ordinary loss uses row 0's controls.
            is_exact_tie=np.append(job.is_exact_tie, True),
            has_ordinary=True,
            ordinary_loss_sums=ordinary_loss_sums,
            loss_offset_sums=np.zeros_like(ordinary_loss_sums),
            loss_offset_means=np.zeros(1),
            needs_influences=True,
        )

    def get_loss_magnitude(self, fit: JobFit) -> FloatArray:
        risk = fit.estimates.risk
        return np.full_like(risk, risk[-1])

    def record_excess(self, fit: JobFit) -> None:
        responses = fit.regression.responses
        estimates = fit.estimates
        ordinary_index = responses.rows.size - 1
        ordinary_risk = estimates.risk[ordinary_index]

        estimates.ordinary_risk = ordinary_risk
        estimates.excess = estimates.risk - ordinary_risk
        estimates.ordinary_error = estimates.standard_error[ordinary_index]
        estimates.ordinary_flag = estimates.flag[ordinary_index]
        estimates.ordinary_error_inflation = estimates.error_inflation[ordinary_index]

        reference_indices = np.full(responses.rows.size, ordinary_index)
        differences = compute_paired_differences(fit, reference_indices)
        estimates.paired_excess_error = differences.standard_error
        estimates.paired_excess_error_inflation = np.where(
            responses.is_exact_tie, 0, differences.error_inflation
        )
        estimates.paired_excess_skewness = differences.skewness

        if ordinary_risk > 0:
            estimates.paired_ratio_error = (
                compute_ratio_residual_errors(fit, reference_indices) / ordinary_risk
            )

    def compute_errors(self, result: ProblemResult) -> ComparisonErrors:
        estimates = result.estimates
        loss_scale_factor = result.problem.loss_scale_factor
        paired_inflation = np.hypot(
            estimates.ordinary_error_inflation, estimates.paired_excess_error_inflation
        )
        is_exact_tie = result.exact_results.excess_sign == 0
        inflation = np.where(
            is_exact_tie, 0.0, np.hypot(paired_inflation * loss_scale_factor, result.error_inflation)
        )
        ratio_inflation = inflation / np.maximum(result.ordinary_risk, calibration.MIN_DIVISOR)
        errors = (
            np.hypot(estimates.ordinary_error, estimates.ordinary_error_inflation) * loss_scale_factor,
            np.hypot(estimates.paired_excess_error * loss_scale_factor, inflation),
            np.hypot(estimates.paired_ratio_error, ratio_inflation),
        )
        # The run may have found that the ordinary loss is undefined.
        return ComparisonErrors(*(np.where(result.has_ordinary, error, np.nan) for error in errors))


class AbsentComparison(_EmpiricalComparison):
    """There is no ordinary estimator, so each row has a risk, and everything that compares it is NaN."""

    def build_responses(self, job: Job, sums: FloatArray) -> Responses:
        row_set = job.row_set
        zero_sums = np.zeros((1, row_set.group_count))
        return Responses(
            sums=sums[row_set.layout.rows],
            rows=np.arange(row_set.row_count),
            is_exact_tie=job.is_exact_tie,
            has_ordinary=False,
            ordinary_loss_sums=zero_sums,
            loss_offset_sums=zero_sums,
            loss_offset_means=np.zeros(1),
            needs_influences=True,
        )

    def get_loss_magnitude(self, fit: JobFit) -> FloatArray:
        return fit.estimates.risk

    def record_excess(self, fit: JobFit) -> None:
        fit.estimates.has_ordinary = False
        fit.estimates.ordinary_risk = np.nan
        fit.estimates.excess = np.nan

    def compute_errors(self, result: ProblemResult) -> ComparisonErrors:
        undefined = np.full(result.problem.shape, np.nan)
        return ComparisonErrors(undefined, undefined, undefined)


_COMPARISONS: dict[type[OrdinaryRisk], OrdinaryComparison] = {
    KnownOrdinaryRisk: KnownComparison(),
    SimulatedOrdinaryRisk: SimulatedComparison(),
    AbsentOrdinaryRisk: AbsentComparison(),
}


def get_ordinary_comparison(ordinary_risk: OrdinaryRisk) -> OrdinaryComparison:
    """Return the analysis for a known, simulated or absent ordinary risk."""
    return _COMPARISONS[type(ordinary_risk)]
