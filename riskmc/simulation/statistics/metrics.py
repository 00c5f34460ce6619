"""The sample mean of each metric over the replicates in which it is defined, with its standard error."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.kernels.series_layout import MetricSeries
from riskmc.metrics.metric import Metric
from riskmc.simulation import calibration
from riskmc.simulation.statistics.error_inflation import (
    compute_outlier_inflation,
    compute_skew_corrected_error,
    exceeds_kurtosis,
    has_heavy_tail,
)
from riskmc.simulation.statistics.jackknife import summarize_influences


class MetricEstimates(NamedTuple):
    """The estimates for each element of one or more metrics. A metric is a scalar or a vector."""

    means: FloatArray
    standard_errors: FloatArray
    has_heavy_scalar: bool
    """True if a scalar metric is heavy-tailed: a few replicates account for most of its variance."""


def compute_ratio_influences(sums: FloatArray, counts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the means of series that omit some replicates, and the jackknife influences on those means.

    `sums` has shape (series, groups), and `counts` holds the number of replicates summed in each group. A
    group's influence is the mean minus the mean without that group.
    """
    total_count = counts.sum()
    means = sums.sum(axis=1) / total_count
    return means, (sums - means[:, None] * counts) / np.maximum(total_count - counts, 1)


def _estimate_metric(metric: Metric, series: MetricSeries) -> MetricEstimates:
    """Estimate the mean of each element of one metric, with the jackknife over groups of replicates."""
    sums, group_defined_counts = series  # Of shapes (elements, groups) and (groups,).
    defined_count = group_defined_counts.sum()
    if defined_count < 2:
        return MetricEstimates(np.full(len(sums), np.nan), np.full(len(sums), np.nan), has_heavy_scalar=False)
    with np.errstate(invalid="ignore"):  # A metric may be infinite.
        means, influences = compute_ratio_influences(sums, group_defined_counts)
    is_finite = np.isfinite(means)
    influences[~is_finite] = 0
    summary = summarize_influences(influences)

    is_scalar = metric.shape == ()
    is_variable = summary.standard_error > calibration.MEAN_RTOL * abs(means)
    # Each limit is a + b/n for n replicates. The first is the lower in short runs, the second in long ones.
    is_heavy_tailed = exceeds_kurtosis(summary, calibration.FEW_EVENTS_KURTOSIS, defined_count)
    is_heavy_tailed |= exceeds_kurtosis(summary, calibration.LONG_RUN_KURTOSIS, defined_count)
    if is_scalar:
        is_heavy_tailed |= has_heavy_tail(influences[0])
    is_heavy_tailed &= is_variable

    variable_errors = np.hypot(
        compute_skew_corrected_error(summary), compute_outlier_inflation(summary) * is_heavy_tailed
    )
    # A constant metric has no error, unless it may be the proportion of an event too rare to be observed.
    is_proportion_0_or_1 = np.isin(means, (0, 1)) & metric.may_be_proportion
    constant_errors = np.where(
        is_proportion_0_or_1, calibration.UNOBSERVED_PROPORTION_ERROR / defined_count, 0
    )
    errors = np.select([is_variable, is_finite], [variable_errors, constant_errors], np.nan)
    return MetricEstimates(means, errors, has_heavy_scalar=is_scalar and bool(is_heavy_tailed[0]))


def estimate_metrics(metrics: Sequence[Metric], metric_series: Sequence[MetricSeries]) -> MetricEstimates:
    """Return the estimates of the metrics of one estimator at one θ, with their elements concatenated."""
    estimates = list(map(_estimate_metric, metrics, metric_series, strict=True))
    return MetricEstimates(
        np.concatenate([estimate.means for estimate in estimates]),
        np.concatenate([estimate.standard_errors for estimate in estimates]),
        has_heavy_scalar=any(estimate.has_heavy_scalar for estimate in estimates),
    )
