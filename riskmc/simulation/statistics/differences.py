"""Standard errors of paired differences between series (simulated losses) that share their draws.

The jackknife influences of a difference of means are the differences of their influences.
"""

from typing import NamedTuple

import numpy as np

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.simulation import calibration
from riskmc.simulation.statistics.error_inflation import compute_outlier_inflation, exceeds_kurtosis
from riskmc.simulation.statistics.jackknife import JackknifeSummary, summarize_influences
from riskmc.simulation.statistics.regression import JobFit


class PairedDifferences(NamedTuple):
    """The uncertainty of each mean loss minus that of its reference, a baseline or unshrunk estimator."""

    standard_error: FloatArray
    error_inflation: FloatArray
    """A term that callers add in quadrature. It is 0 unless the two series rarely or never differ."""
    skewness: FloatArray


def compute_difference_error(summary: JackknifeSummary, replicate_count: int) -> FloatArray:
    """Return the standard errors of differences, given the statistics of their influences.

    The result table has no interval for a difference, so the error is enlarged to give ± 1.96 errors a
    coverage of about 95%. The coefficients were calibrated by simulation.
    """
    inverse_count = 1 / replicate_count
    skew_coefficient = (
        calibration.DIFFERENCE_SKEW_COEFFICIENT + calibration.DIFFERENCE_SKEW_SMALL_SAMPLE * inverse_count
    )
    small_sample_factor = 1 + calibration.DIFFERENCE_SMALL_SAMPLE * inverse_count
    return summary.standard_error * (1 + skew_coefficient * summary.skewness**2) * small_sample_factor


def _is_rarely_nonzero(summary: JackknifeSummary, replicate_count: int) -> BoolArray:
    """Return a mask of the differences whose variance comes from only a few replicates."""
    return exceeds_kurtosis(summary, calibration.FEW_DIFFERENCES_KURTOSIS, replicate_count)


def compute_difference_inflation(summary: JackknifeSummary, replicate_count: int) -> FloatArray:
    """Return the term to add in quadrature to those errors: 0 unless the difference is rarely nonzero."""
    return compute_outlier_inflation(summary) * _is_rarely_nonzero(summary, replicate_count)


def compute_paired_differences(fit: JobFit, reference_indices: IntArray) -> PairedDifferences:
    """Return the uncertainty of series i of `fit` minus series `reference_indices[i]`, for each i."""
    replicate_count = fit.regression.replicate_count
    series_count = reference_indices.size
    summary = summarize_influences(fit.influences - fit.influences[reference_indices])

    series_errors = fit.estimates.standard_error
    tolerance = calibration.RESIDUAL_RTOL * np.maximum(series_errors, series_errors[reference_indices])
    never_differs = summary.standard_error <= tolerance
    rarely_differs = _is_rarely_nonzero(summary, replicate_count)
    is_reference = reference_indices == np.arange(series_count)
    flagged = np.flatnonzero((never_differs | rarely_differs) & ~is_reference)
    inflation = np.zeros(series_count)
    if flagged.size:
        inflation[flagged] = np.maximum(
            compute_outlier_inflation(summary[flagged]), fit.regression.compute_rare_event_inflation(flagged)
        )
    return PairedDifferences(compute_difference_error(summary, replicate_count), inflation, summary.skewness)


def compute_ratio_residual_errors(fit: JobFit, reference_indices: IntArray) -> FloatArray:
    """Return the standard error of each risk minus r times its reference's, where r is the ratio of the two.

    By the delta method, this divided by the reference's risk is the standard error of r.
    """
    risks = fit.estimates.risk
    reference_risks = risks[reference_indices]
    ratios = risks / np.where(reference_risks > 0, reference_risks, np.inf)
    summary = summarize_influences(fit.influences - ratios[:, None] * fit.influences[reference_indices])
    return compute_difference_error(summary, fit.regression.replicate_count)
