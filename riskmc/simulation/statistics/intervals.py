"""Critical values and half-widths of confidence intervals."""

import numpy as np
lazy from scipy.special import stdtrit

from riskmc.arrays import FloatArray
from riskmc.simulation.calibration import SKEW_WIDTH_COEFFICIENT


def compute_t_critical_value(degrees_of_freedom: FloatArray, tail_probability: float) -> FloatArray:
    """Return the 1 − `tail_probability` quantile of Student's t, with `degrees_of_freedom` floored at 1."""
    distinct, inverse = np.unique(np.maximum(degrees_of_freedom, 1), return_inverse=True)
    critical_values: FloatArray = -stdtrit(distinct, tail_probability)
    return critical_values[inverse].reshape(degrees_of_freedom.shape)


def compute_half_widths(
    standard_error: FloatArray, skewness: FloatArray, degrees_of_freedom: FloatArray, tail_probability: float
) -> tuple[FloatArray, FloatArray]:
    """Compute t intervals that extend further on the side of the longer tail.

    Args:
        standard_error: The standard error of each estimate.
        skewness: The skewness g of each estimate's distribution. The two sides are scaled by e^−g and e^g,
            and both are widened by a term in g².
        degrees_of_freedom: The degrees of freedom of each standard error.
        tail_probability: The probability in each tail, such as 0.025 for a 95% interval.

    Returns:
        The distances from each estimate to its lower bound, and to its upper bound.
    """
    critical_value = compute_t_critical_value(degrees_of_freedom, tail_probability)
    # An empirical widening of both sides, calibrated on simulated coverage.
    skew_factor = 1 + SKEW_WIDTH_COEFFICIENT / np.maximum(degrees_of_freedom, 1) * skewness**2
    half_width = critical_value * standard_error * skew_factor
    return half_width * np.exp(-skewness), half_width * np.exp(skewness)
