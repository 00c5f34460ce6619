"""The regression on control variates (*controls*) for a *job*: a set of rows that share their draws.

A *row* is one θ with one configured estimator. Its *series* is its excess (loss minus ordinary loss) if the
ordinary risk is known, and otherwise its loss, summed in *groups* of replicates. The rows of a *sampling
variant* (one θ, sampled in one way) share their data and their controls. A *control level* is the subset of
the controls that a series uses. A group's *influence* is its effect on an estimate in the jackknife.
"""

from dataclasses import dataclass

import numpy as np

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.models.base import CONTROL_COUNT, ORDINARY_LOSS
from riskmc.simulation import calibration
from riskmc.simulation.planner import Job
from riskmc.simulation.statistics.control_levels import ControlLevel, select_controls
from riskmc.simulation.statistics.jackknife import JackknifeSummary, fit_series
from riskmc.simulation.statistics.row_estimates import RowEstimates


@dataclass(frozen=True, eq=False)
class Responses:
    """The series that are regressed: one for each row, and then the ordinary loss if it is simulated."""

    sums: FloatArray
    """The group sums, of shape (series, groups)."""
    rows: IntArray
    """For each series, the row from which it takes its sampling variant and control level."""
    is_exact_tie: BoolArray
    """A mask of the series whose excess is known to be exactly 0."""
    has_ordinary: bool
    """True if the series are compared with the ordinary estimator."""
    ordinary_loss_sums: FloatArray
    """The group sums of the ordinary loss, of shape (variants, groups); 0 if it is absent."""
    loss_offset_sums: FloatArray
    """The sums, of shape (variants, groups), that convert a series to its loss: the ordinary loss, or 0."""
    loss_offset_means: FloatArray
    """The known mean of that offset in each variant, which is added to a series' mean to give its risk."""
    needs_influences: bool
    """True if the influences are needed even when there is no baseline estimator to pair the rows with."""


class ControlVariateRegression:
    """The inputs of a job's regressions, with methods that fit them."""

    def __init__(self, job: Job, sums: FloatArray, responses: Responses) -> None:
        """`sums` holds all the group sums that the job's kernel returned, including the controls'."""
        row_set = job.row_set
        problem = row_set.problem
        self.responses = responses
        self.replicate_count = row_set.replicate_count
        self.keeps_influences = responses.needs_influences or job.baseline_rows is not None
        self.controls = row_set.layout.get_controls(sums)
        """The group sums of the controls, of shape (variants, controls, groups)."""
        self.variant_indices = row_set.variant_indices[responses.rows]
        """The sampling variant of each series."""

        row_levels, self._known_means = select_controls(job)
        self.planned_levels = row_levels[responses.rows]
        """The `ControlLevel` of each series, as chosen before the draws."""

        self.group_sizes = row_set.compute_group_sizes()

        theta_specs = [
            problem.theta_specs[index] for index in row_set.theta_indices[row_set.variant_first_rows]
        ]
        event_counts = np.array(
            [problem.model.compute_expected_total_count(spec, problem.noise.scale) for spec in theta_specs]
        )
        self.expected_event_counts: FloatArray = event_counts[self.variant_indices]
        """The expected Σx in one replicate, for each series; 0 if the data are not counts."""
        self.has_low_counts = problem.model.has_low_counts(event_counts, row_set.replicate_count)[
            self.variant_indices
        ]
        """A mask of the series whose run expects too few events for control variates."""

    def fit_sums(
        self, sums: FloatArray, indices: IntArray | slice, levels: IntArray | ControlLevel
    ) -> tuple[JackknifeSummary, FloatArray]:
        """Fit group sums on the controls of the given series.

        Args:
            sums: The group sums to fit, of shape (selected series, groups).
            indices: The series whose controls apply to each series in `sums`.
            levels: The control level of each series in `sums`, or one for all.

        Returns:
            The statistics, and the influences, which are empty unless `keeps_influences`.
        """
        return fit_series(
            sums,
            controls=self.controls,
            known_means=self._known_means,
            variant_indices=self.variant_indices[indices],
            levels=levels,
            group_sizes=self.group_sizes,
            replicate_count=self.replicate_count,
            keep_influences=self.keeps_influences,
        )

    def compute_loss_sums(self, indices: IntArray) -> FloatArray:
        """Return the group sums of the loss of the given series, of shape (indices, groups)."""
        return self.responses.sums[indices] + self.responses.loss_offset_sums[self.variant_indices[indices]]

    @property
    def loss_offset_means(self) -> FloatArray:
        """The constant that converts each series' mean to its risk."""
        return self.responses.loss_offset_means[self.variant_indices]

    def _compute_joint_slopes(self, indices: IntArray, levels: IntArray) -> FloatArray:
        """Return the least-squares slopes of the given series on all the controls of their `levels`."""
        variants = self.variant_indices[indices]
        controls = self.controls[variants]
        is_used = ~np.isnan(self._known_means[levels, variants])
        sample_means = controls.sum(axis=2, keepdims=True) / self.replicate_count
        centred = (controls / self.group_sizes - sample_means) * is_used[..., None]
        scales = np.maximum(abs(centred).max(axis=2), calibration.MIN_DIVISOR)
        centred /= scales[..., None]
        gram_matrices = np.einsum("rig,rjg->rij", centred * self.group_sizes, centred)
        inverses = np.linalg.pinv(gram_matrices, rcond=calibration.COLLINEARITY_RTOL, hermitian=True)
        cross_products = np.einsum("rig,rg->ri", centred, self.responses.sums[indices])
        return np.asarray(np.einsum("rij,rj->ri", inverses, cross_products) / scales)

    def compute_slopes(self, levels: IntArray) -> FloatArray:
        """Return the slopes of each series on the controls, of shape (series, controls).

        Except at `ControlLevel.NOISE` and `ORACLE`, only the ordinary loss gets a nonzero slope.
        """
        ordinary = self.controls[:, ORDINARY_LOSS]
        centred = ordinary / self.group_sizes - ordinary.sum(axis=1, keepdims=True) / self.replicate_count
        sums_of_squares = np.einsum("ij,ij->i", centred, ordinary)
        divisors = np.where(sums_of_squares > 0, sums_of_squares, np.inf)
        cross_products = np.einsum("ij,ij->i", centred[self.variant_indices], self.responses.sums)
        slopes = np.zeros((levels.size, CONTROL_COUNT))
        slopes[:, ORDINARY_LOSS] = cross_products / divisors[self.variant_indices]
        joint_indices = np.flatnonzero((levels == ControlLevel.NOISE) | (levels == ControlLevel.ORACLE))
        if joint_indices.size:
            slopes[joint_indices] = self._compute_joint_slopes(joint_indices, levels[joint_indices])
        return slopes

    def is_overfitted(self, summary: JackknifeSummary) -> BoolArray:
        """Return a mask of the series whose controls explain every replicate, or all but a few.

        The events that break the linear relation were then hardly sampled, so the fit is deceptively precise.
        """
        max_effective_size = min(
            calibration.OVERFIT_MAX_EFFECTIVE_GROUPS,
            calibration.OVERFIT_MAX_EFFECTIVE_FRACTION * self.group_sizes.size,
        )
        has_sparse_residuals = summary.effective_sample_size < max_effective_size
        has_sparse_residuals &= summary.excess_kurtosis > calibration.OVERFIT_MIN_KURTOSIS
        mean_tolerance = calibration.MEAN_RTOL * abs(summary.mean) / np.sqrt(self.replicate_count)
        tolerance: FloatArray = calibration.RESIDUAL_RTOL * summary.unadjusted_error + mean_tolerance
        return has_sparse_residuals | (summary.standard_error <= tolerance)

    def compute_single_replicate_bias(
        self, loss_sums: FloatArray, indices: IntArray, deviation_count: float
    ) -> FloatArray:
        """Return the change in a mean loss from one outlying replicate: deviation_count · sd / n.

        Args:
            loss_sums: The group sums of a loss, of shape (indices, groups).
            indices: The series to which `loss_sums` belong.
            deviation_count: The size of the outlier, in standard deviations of that loss.
        """
        summary, _ = self.fit_sums(loss_sums, indices, ControlLevel.NONE)
        return np.asarray(deviation_count * summary.standard_error / np.sqrt(self.replicate_count))

    def compute_rare_event_inflation(self, indices: IntArray) -> FloatArray:
        """Return the term to add in quadrature to each series' error, for one unsampled rare event.

        It is proportional to the standard deviation of the ordinary loss, or else of the row's own loss.
        """
        responses = self.responses
        loss_sums = np.where(
            responses.has_ordinary,
            responses.ordinary_loss_sums[self.variant_indices[indices]],
            responses.sums[indices],
        )
        return self.compute_single_replicate_bias(loss_sums, indices, calibration.RARE_EVENT_LOSS_DEVIATIONS)


@dataclass(frozen=True, eq=False)
class JobFit:
    """The state of a job's estimation, with one entry per series, which each step updates in place."""

    job: Job
    regression: ControlVariateRegression
    summary: JackknifeSummary
    influences: FloatArray
    """The influences, of shape (series, groups); empty unless `regression.keeps_influences`."""
    estimates: RowEstimates
