"""The estimates of the rows from which failed replicates were dropped (on_error = "skip").

Failure may depend on the data, so the retained replicates do not follow the model: no control variate has its
known mean there, and the ordinary (unshrunk) loss does not have the ordinary risk. Each estimate is therefore
a plain mean over the retained replicates, with the jackknife over the *groups* of replicates that have any.
An *error inflation* is added in quadrature to a standard error.
"""

from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.kernels.incidents import IncidentKind
from riskmc.kernels.row_set import RowSet
from riskmc.simulation import calibration
from riskmc.simulation.statistics.control_levels import ControlLevel
from riskmc.simulation.statistics.differences import compute_difference_error, compute_difference_inflation
from riskmc.simulation.statistics.error_inflation import (
    compute_outlier_inflation,
    compute_skew_corrected_error,
    exceeds_kurtosis,
    has_heavy_tail,
)
from riskmc.simulation.statistics.jackknife import JackknifeSummary, summarize_influences
from riskmc.simulation.statistics.metrics import compute_ratio_influences
from riskmc.simulation.statistics.row_estimates import DiagnosticFlag, RowEstimates

MIN_RETAINED_GROUP_COUNT = 5
"""With fewer groups that have a retained replicate, a mean has no usable standard error, and is omitted."""
ORDINARY_FIELD_NAMES = (
    "ordinary_risk",
    "excess",
    "ordinary_error",
    "paired_excess_error",
    "paired_ratio_error",
)


class _RetainedMean(NamedTuple):
    """The mean of one series over the retained replicates. Arrays have one element."""

    value: float
    influences: FloatArray
    """The jackknife influence of each non-empty group."""
    summary: JackknifeSummary
    replicate_count: int

    @property
    def difference_error(self) -> FloatArray:
        """The standard error, if the series is a paired difference."""
        return compute_difference_error(self.summary, self.replicate_count)

    @property
    def difference_inflation(self) -> FloatArray:
        """The error inflation, if the series is a paired difference: 0 unless it is rarely nonzero."""
        return compute_difference_inflation(self.summary, self.replicate_count)

    @property
    def loss_inflation(self) -> FloatArray:
        """The error inflation, if the series is a loss: 0 unless a few replicates dominate it."""
        is_heavy = exceeds_kurtosis(self.summary, calibration.FEW_EVENTS_KURTOSIS, self.replicate_count)
        is_heavy |= exceeds_kurtosis(self.summary, calibration.LONG_RUN_KURTOSIS, self.replicate_count)
        return compute_outlier_inflation(self.summary) * (is_heavy | has_heavy_tail(self.influences))


def _estimate_retained_mean(sums: FloatArray, counts: FloatArray) -> _RetainedMean:
    """Estimate a mean from each group's sum over its retained replicates, and their number."""
    is_nonempty = counts > 0
    means, influences = compute_ratio_influences(sums[None, is_nonempty], counts[is_nonempty])
    summary = summarize_influences(np.ascontiguousarray(influences))
    return _RetainedMean(float(means[0]), influences[0], summary, int(counts.sum()))


def _is_estimable(counts: FloatArray) -> bool:
    """Return whether enough groups have a retained replicate."""
    return bool(np.count_nonzero(counts) >= MIN_RETAINED_GROUP_COUNT)


def _clear_risk(estimates: RowEstimates) -> None:
    """Discard the estimates of one row that assume that it has every replicate."""
    for name in ("risk", "standard_error", *ORDINARY_FIELD_NAMES):
        estimates.records[name] = np.nan
    estimates.control_level = ControlLevel.NONE
    estimates.control_slopes = 0
    estimates.skewness = 0
    estimates.flag = DiagnosticFlag.NONE
    estimates.error_inflation = 0
    estimates.ordinary_flag = DiagnosticFlag.NONE
    estimates.ordinary_error_inflation = 0
    estimates.paired_excess_error_inflation = 0
    estimates.paired_excess_skewness = 0


def _record_risk(estimates: RowEstimates, loss_sums: FloatArray, counts: FloatArray) -> None:
    """Record one row's risk, conditional on success."""
    loss = _estimate_retained_mean(loss_sums, counts)
    estimates.risk = loss.value
    estimates.standard_error = compute_skew_corrected_error(loss.summary)
    estimates.skewness = loss.summary.skewness
    estimates.degrees_of_freedom = loss.influences.size - 1
    estimates.error_inflation = loss.loss_inflation
    estimates.flag = np.where(estimates.error_inflation > 0, DiagnosticFlag.HEAVY_TAIL, DiagnosticFlag.NONE)


def _record_excess(
    estimates: RowEstimates, excess_sums: FloatArray, ordinary_sums: FloatArray, counts: FloatArray
) -> None:
    """Record one row's comparison with the ordinary estimator, on the replicates that the row retains."""
    ordinary = _estimate_retained_mean(ordinary_sums, counts)
    excess = _estimate_retained_mean(excess_sums, counts)
    estimates.ordinary_risk = ordinary.value
    estimates.ordinary_error = compute_skew_corrected_error(ordinary.summary)
    estimates.ordinary_error_inflation = ordinary.loss_inflation
    estimates.excess = excess.value
    estimates.paired_excess_error = excess.difference_error
    estimates.paired_excess_error_inflation = excess.difference_inflation
    estimates.paired_ratio_error = 0
    if ordinary.value > 0:  # The delta method: the ratio varies like this linear combination.
        residual_sums = excess_sums - excess.value / ordinary.value * ordinary_sums
        estimates.paired_ratio_error = (
            _estimate_retained_mean(residual_sums, counts).difference_error / ordinary.value
        )


def _record_baseline_excess(estimates: RowEstimates, difference_sums: FloatArray, counts: FloatArray) -> None:
    """Record one row's difference from its baseline, on the replicates that both retain."""
    estimates.paired_baseline_excess = np.nan
    estimates.baseline_error = np.nan
    estimates.baseline_error_inflation = 0
    if _is_estimable(counts):
        difference = _estimate_retained_mean(difference_sums, counts)
        estimates.paired_baseline_excess = difference.value
        estimates.baseline_error = difference.difference_error
        estimates.baseline_error_inflation = difference.difference_inflation


def condition_on_success(row_set: RowSet, sums: FloatArray, estimates: RowEstimates) -> None:
    """Replace the estimates that dropped replicates affect. A row that has none is unchanged.

    Args:
        row_set: The simulated rows.
        sums: Their group sums, of shape (series, groups).
        estimates: Their estimates as if a dropped replicate's series were 0, which are updated in place.
    """
    layout = row_set.layout
    for row in range(row_set.row_count) if layout.has_pairing_series else ():
        row_estimates = estimates.select_rows(slice(row, row + 1))
        pairing = layout.get_pairing_series(sums, row)
        failure_counts = layout.get_incident_series(sums, row).counts[IncidentKind.FAILURE]
        if row_set.drops_replicates[row] and failure_counts.any():
            row_estimates.dropped_count = failure_counts.sum()
            counts = row_set.compute_group_sizes() - failure_counts
            # A row's series is its excess if the ordinary risk is known, and otherwise its loss.
            is_excess = row_set.ordinary_risk.is_known
            loss_sums = sums[row] + pairing.ordinary_loss if is_excess else sums[row]
            excess_sums = sums[row] if is_excess else sums[row] - pairing.ordinary_loss
            _clear_risk(row_estimates)
            if _is_estimable(counts):
                _record_risk(row_estimates, loss_sums, counts)
                if row_estimates.has_ordinary[0]:
                    _record_excess(row_estimates, excess_sums, pairing.ordinary_loss, counts)
        if row_set.pairs_replicates:
            assert row_set.baseline_rows is not None
            if (
                row_set.baseline_rows[row] == row
            ):  # This fails if the rows were simulated without their baseline.
                assert (
                    pairing.baseline_count.sum() + row_estimates.dropped_count[0] == row_set.replicate_count
                )
            row_estimates.unpaired_count = row_set.replicate_count - pairing.baseline_count.sum()
            if row_estimates.unpaired_count[0]:
                _record_baseline_excess(row_estimates, pairing.baseline_difference, pairing.baseline_count)
