"""The result of one problem (a noise model and a loss) for each of its rows (one θ and one estimator)."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.config.study import Problem
from riskmc.exact.results import ExactResults
from riskmc.kernels.incidents import IncidentKind
from riskmc.simulation import calibration
from riskmc.simulation.incident_messages import RowMessages
from riskmc.simulation.statistics.intervals import compute_half_widths
from riskmc.simulation.statistics.row_estimates import DiagnosticFlag, RowEstimates


class ComparisonErrors(NamedTuple):
    """The standard errors of each row's comparison with the ordinary estimator; NaN if there is none."""

    ordinary_risk: FloatArray
    excess: FloatArray
    risk_ratio: FloatArray


class BaselineComparison(NamedTuple):
    """The comparison of each row with the baseline, the estimator that the user chose, at the same θ."""

    difference: FloatArray
    """The row's risk minus the baseline's."""
    standard_error: FloatArray
    is_flagged: BoolArray
    """A mask of the rows whose `standard_error` is unreliable."""
    ratio: FloatArray
    """The row's risk over the baseline's, or NaN if that is 0. It is unpaired if either drops replicates."""
    ratio_error: FloatArray


class ResultComparison(ABC):
    """The parts of a `ProblemResult` that depend on the source of the ordinary risk.

    `riskmc.simulation.statistics.ordinary_comparison` has the implementations.
    """

    @abstractmethod
    def get_ordinary_risk(self, result: ProblemResult) -> FloatArray:
        """Return the ordinary risk of each row, or NaN where there is none."""

    @abstractmethod
    def compute_errors(self, result: ProblemResult) -> ComparisonErrors:
        """Return the standard errors of the ordinary risk, the excess and the risk ratio."""

    @abstractmethod
    def compute_excess_half_widths(
        self, result: ProblemResult, tail_probability: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the distances from each excess to its lower and upper confidence bounds."""

    @abstractmethod
    def find_light_tailed_estimators(self, result: ProblemResult) -> BoolArray:
        """Return a mask of the configured estimators for which theory rules out a heavy-tailed loss."""


@dataclass(frozen=True)
class ProblemResult:
    """The result of one problem. Arrays have shape (θ, configured estimators), and the units of the loss.

    Exact results supply the rows that were not simulated.
    """

    problem: Problem
    exact_results: ExactResults
    """What is known without simulation. An unknown excess, or sign of an excess, is NaN."""
    comparison: ResultComparison
    replicate_counts: IntArray
    """The replicate count, which is 0 for a row that was not simulated."""
    draws_sufficient_statistics: BoolArray
    """A mask of the rows that are simulated from sufficient statistics."""
    estimates: RowEstimates
    """The estimates from the simulation alone, in units of `Problem.loss_scale_factor`."""
    kept_values: Mapping[int, FloatArray]
    """Each row's per-replicate loss and scalar metrics, if requested, keyed by its row-major index."""
    risk_flags: IntArray
    """The `DiagnosticFlag` of the risk itself, ignoring differences and metrics."""
    error_inflation: FloatArray
    """The term that this flag adds, in quadrature, to the standard error."""
    is_unchecked: BoolArray | bool = False
    """A mask of the rows that have too few replicates to afford every diagnostic of a user's function."""
    messages: Mapping[int, RowMessages] = field(default_factory=dict)
    """The messages of each row that has failures or warnings, keyed by its row-major index."""

    @property
    def has_failures(self) -> BoolArray:
        """A mask of the rows in which a replicate failed, and was dropped or given the ordinary estimate."""
        return self.estimates.incident_counts[..., IncidentKind.FAILURE] > 0

    @property
    def is_conditional(self) -> BoolArray:
        """A mask of the rows with dropped replicates, whose means are conditional on success."""
        return self.estimates.dropped_count > 0

    @property
    def is_simulated(self) -> BoolArray:
        """A mask of the rows that were simulated."""
        return self.replicate_counts > 0

    @property
    def has_ordinary(self) -> BoolArray:
        """A mask of the rows that are compared with the ordinary estimator."""
        return self.estimates.has_ordinary

    @cached_property
    def ordinary_risk(self) -> FloatArray:
        """The known or simulated ordinary risk; NaN if there is no ordinary estimator."""
        return self.comparison.get_ordinary_risk(self)

    @cached_property
    def excess(self) -> FloatArray:
        """The excess, which is the risk minus the ordinary risk; NaN if there is no ordinary estimator."""
        return np.where(
            self.is_simulated,
            self.estimates.excess * self.problem.loss_scale_factor,
            self.exact_results.excess,
        )

    @cached_property
    def risk(self) -> FloatArray:
        """The mean loss. Control variates can make it slightly negative."""
        ordinary_term, remainder = self._split_risk()
        return ordinary_term + remainder

    def _split_risk(self) -> tuple[FloatArray, FloatArray]:
        """Return two terms of the risk: the ordinary risk and the excess, or else 0 and the risk itself."""
        ordinary_term = np.where(self.has_ordinary, self.ordinary_risk, 0.0)
        remainder = np.where(
            self.has_ordinary, self.excess, self.estimates.risk * self.problem.loss_scale_factor
        )
        return ordinary_term, remainder

    @cached_property
    def standard_error(self) -> FloatArray:
        """The standard error of the risk, including `error_inflation`."""
        return np.asarray(
            np.hypot(self.estimates.standard_error * self.problem.loss_scale_factor, self.error_inflation)
        )

    @cached_property
    def comparison_errors(self) -> ComparisonErrors:
        """The standard errors of the ordinary risk, the excess and the risk ratio."""
        return self.comparison.compute_errors(self)

    def compute_half_widths(self, tail_probability: float) -> tuple[FloatArray, FloatArray]:
        """Return the distances from each risk to its lower and upper confidence bounds."""
        estimates = self.estimates
        skewness = np.where(self.risk_flags == DiagnosticFlag.NONE, estimates.skewness, 0)
        return compute_half_widths(
            self.standard_error, skewness, estimates.degrees_of_freedom, tail_probability
        )

    def compute_excess_signs(self, tail_probability: float) -> FloatArray:
        """Return the sign of each excess, from the exact results or else its interval; NaN if unresolved."""
        estimates = self.estimates
        lower_width, upper_width = self.comparison.compute_excess_half_widths(self, tail_probability)
        # An unsampled tail can only increase a risk, and by any amount. But a sample can show that
        # heavy-tailed noise increases the ordinary estimator's loss more.
        is_ordinary_heavy = estimates.ordinary_flag == DiagnosticFlag.HEAVY_TAIL
        tail_favours_row = is_ordinary_heavy & (estimates.paired_excess_skewness < 0)
        tail_favours_row &= ~self.exact_results.has_infinite_variance
        can_be_better = (self.risk_flags != DiagnosticFlag.HEAVY_TAIL) | tail_favours_row
        can_be_better &= ~np.asarray(self.is_unchecked)
        is_better = self.is_simulated & can_be_better & (self.excess < -upper_width)
        is_worse = self.is_simulated & ~is_ordinary_heavy & (self.excess > lower_width)
        simulated_signs = np.select([is_better, is_worse], [-1, 1], np.nan)
        simulated_signs[self.is_conditional] = np.nan  # The loss in the dropped replicates is unknown.
        return np.where(
            np.isnan(self.exact_results.excess_sign), simulated_signs, self.exact_results.excess_sign
        )

    def _is_equal_to_exact(self, simulated: FloatArray, exact: FloatArray) -> BoolArray:
        """Return a mask of the rows where a simulated value equals the exact one, up to rounding."""
        return abs(simulated - exact) <= calibration.RISK_RTOL * self.exact_results.ordinary_risk[:, None]

    def with_flags(self, flags: IntArray, error_inflation: FloatArray | float = 0.0) -> ProblemResult:
        """Return a copy with each row's more severe flag and, where `flags` is set, its larger inflation."""
        is_inflated = (flags != DiagnosticFlag.NONE) & self.is_simulated
        return replace(
            self,
            risk_flags=np.maximum(self.risk_flags, flags),
            error_inflation=np.maximum(self.error_inflation, np.where(is_inflated, error_inflation, 0)),
        )

    def with_ordinary_inflation(self, error_inflation: float) -> ProblemResult:
        """Return a copy whose simulated ordinary risk is flagged RARE_EVENTS, and has an inflated error."""
        estimates = RowEstimates(self.estimates.records.copy())
        estimates.ordinary_flag = np.maximum(estimates.ordinary_flag, DiagnosticFlag.RARE_EVENTS)
        estimates.ordinary_error_inflation = np.maximum(
            estimates.ordinary_error_inflation, error_inflation / self.problem.loss_scale_factor
        )
        return replace(self, estimates=estimates)

    def with_initial_flags(self) -> ProblemResult:
        """Return the result with the flags that follow directly from the sample and the exact results."""
        estimates = self.estimates
        exact = self.exact_results
        with np.errstate(invalid="ignore"):
            # A loss that never varied needs no flag if it equals the exact risk.
            is_confirmed = self._is_equal_to_exact(self.excess, exact.excess)
        is_rare = (estimates.flag != DiagnosticFlag.NONE) & ~is_confirmed
        # If theory rules out a heavy tail, a few large losses are rare events.
        is_heavy = estimates.flag == DiagnosticFlag.HEAVY_TAIL
        is_heavy &= ~self.comparison.find_light_tailed_estimators(self)
        sample_flags = np.select(
            [is_heavy | exact.has_infinite_variance, is_rare],
            [DiagnosticFlag.HEAVY_TAIL, DiagnosticFlag.RARE_EVENTS],
            DiagnosticFlag.NONE,
        )
        result = self.with_flags(sample_flags, estimates.error_inflation * self.problem.loss_scale_factor)
        return result.with_flags(build_flags(np.isinf(exact.excess), DiagnosticFlag.INFINITE_RISK))

    def compare_with_baseline(self, baseline_index: int) -> BaselineComparison:
        """Compare each row with the configured estimator at `baseline_index`, at the same θ."""
        baseline = np.s_[:, [baseline_index]]
        is_not_baseline = np.arange(self.problem.shape[1]) != baseline_index
        estimates = self.estimates
        loss_scale_factor = self.problem.loss_scale_factor
        ordinary_term, remainder = self._split_risk()
        with np.errstate(invalid="ignore"):
            # A shared ordinary risk cancels, and leaving it out avoids rounding a small difference.
            only_one_has_ordinary = self.has_ordinary != self.has_ordinary[baseline]
            difference = remainder - remainder[baseline]
            difference += np.where(only_one_has_ordinary, ordinary_term - ordinary_term[baseline], 0)
            exact_difference = self.exact_results.excess - self.exact_results.excess[baseline]
            is_confirmed = self._is_equal_to_exact(difference, exact_difference)
            sample_inflation = estimates.baseline_error_inflation * loss_scale_factor
            # A difference that never varied, but is as good as exact, needs only its known error.
            known_error = np.minimum(abs(difference - exact_difference), sample_inflation)
        difference_inflation = np.where(is_confirmed, known_error, sample_inflation)

        paired_error = estimates.baseline_error * loss_scale_factor
        baseline_inflation = self.error_inflation[baseline]
        is_paired = self.is_simulated & self.is_simulated[baseline]

        def combine_errors(sample_error: FloatArray, factor: FloatArray | float) -> FloatArray:
            """Return the standard error of the risk minus `factor` times the baseline's."""
            inflation = np.hypot(self.error_inflation, factor * baseline_inflation)
            inflated_error = np.hypot(np.hypot(sample_error, difference_inflation), inflation)
            unpaired_error = np.hypot(self.standard_error, factor * self.standard_error[baseline])
            return np.where(is_not_baseline, np.where(is_paired, inflated_error, unpaired_error), 0)

        risks = np.maximum(self.risk, 0)
        baseline_risks = np.where(risks[baseline] > 0, risks[baseline], np.nan)
        with np.errstate(invalid="ignore"):  # A risk may be infinite.
            ratios = risks / baseline_risks
            residual_errors = combine_errors(
                estimates.baseline_ratio_residual_error * loss_scale_factor, ratios
            )
            ratio_errors = residual_errors / baseline_risks

        # If either row dropped replicates, the two risks are means over different draws.
        is_conditional = estimates.unpaired_count > 0
        difference = np.where(
            is_conditional, estimates.paired_baseline_excess * loss_scale_factor, difference
        )

        is_flagged = (sample_inflation > 0) & ~is_confirmed
        is_flagged |= baseline_inflation > calibration.MAX_BASELINE_INFLATION_IN_ERRORS * paired_error
        is_flagged |= (self.risk_flags[baseline] == DiagnosticFlag.HEAVY_TAIL) & self.is_simulated[baseline]
        errors = combine_errors(paired_error, 1.0)
        return BaselineComparison(difference, errors, is_flagged & is_not_baseline, ratios, ratio_errors)

    @property
    def flags(self) -> IntArray:
        """The most severe `DiagnosticFlag` of each row's risk, differences and metrics."""
        estimates = self.estimates
        has_rare_differences = estimates.ordinary_flag != DiagnosticFlag.NONE
        has_rare_differences |= estimates.paired_excess_error_inflation > 0
        if self.problem.baseline_index is not None:
            has_rare_differences |= self.compare_with_baseline(self.problem.baseline_index).is_flagged
        difference_flags = build_flags(has_rare_differences, DiagnosticFlag.RARE_DIFFERENCES)
        metric_flags = build_flags(estimates.has_heavy_metric, DiagnosticFlag.HEAVY_METRIC)
        failure_flags = build_flags(self.is_conditional, DiagnosticFlag.FAILED_REPLICATES)
        budget_flags = build_flags(self.is_simulated & self.is_unchecked, DiagnosticFlag.FEW_REPLICATES)
        all_flags = [self.risk_flags, difference_flags, metric_flags, failure_flags, budget_flags]
        return np.asarray(np.max(all_flags, axis=0))


def build_flags(is_flagged: BoolArray, flag: DiagnosticFlag) -> IntArray:
    """Return an array with `flag` where `is_flagged` is true, and `DiagnosticFlag.NONE` elsewhere."""
    return np.where(is_flagged, flag, DiagnosticFlag.NONE)
