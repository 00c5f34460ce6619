"""Group-linear shrinkage: bin the coordinates by their variance v = σ², and shrink each bin toward its mean.

In a bin of n coordinates, the estimate is x − b(x − x̄), where

    b = min(1, c·v̄/s²),  c = max(0, 1 − 2(max v/v̄)/(n − 1)),  s² = Σ(x − x̄)²/(n − 1).

There are ⌊k^⅓⌋ bins, of equal width in log v. The risk under squared error never exceeds that of x, and
falls most if θ is associated with v. Equal variances give one bin, and so the built-in `efron_morris_plus`.
"""

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.base import Tags
from riskmc.estimators.forms.phi import add_equal_sigma_specialization
from riskmc.estimators.forms.vector import EstimatesAndFit, VectorEstimator
from riskmc.estimators.solvers.variance_bins import (
    COUNT_ROW,
    MAX_VARIANCE_ROW,
    MEAN_ROW,
    MEAN_VARIANCE_ROW,
    SUM_OF_SQUARES_ROW,
    compute_bin_count,
    compute_bin_statistics,
)
from riskmc.numerics.vectors import compute_mean, find_magnitude_range, sum_squared_deviations


def _compute_shrinkage(n: float, sum_of_squares: float, mean_variance: float, max_variance: float) -> float:
    """Return b for a bin of n coordinates, given its Σ(x − x̄)², v̄ and max v."""
    if n <= 3.0:  # Then c is 0, because max v ≥ v̄.
        return 0.0
    numerator = max(0.0, (n - 1.0) * mean_variance - 2.0 * max_variance)
    return numerator / sum_of_squares if numerator < sum_of_squares else 1.0


def group_linear(x: FloatArray, sigma: FloatArray) -> EstimatesAndFit:
    """Return x − b(x − x̄) for each coordinate's bin, and the number of bins, including empty ones."""
    bin_count = compute_bin_count(sigma)
    if bin_count == 1:
        mean = compute_mean(x)
        mean_variance = sum_squared_deviations(sigma, 0.0) / x.size
        max_variance = find_magnitude_range(sigma)[1] ** 2
        shrinkage = _compute_shrinkage(x.size, sum_squared_deviations(x, mean), mean_variance, max_variance)
        for i in range(x.size):
            x[i] -= shrinkage * (x[i] - mean)
        return x, (float(bin_count),)

    bin_indices, statistics = compute_bin_statistics(x, sigma, bin_count)
    means = statistics[MEAN_ROW]
    shrinkages = np.empty(bin_count)
    for j in range(bin_count):
        shrinkages[j] = _compute_shrinkage(
            statistics[COUNT_ROW, j],
            statistics[SUM_OF_SQUARES_ROW, j],
            statistics[MEAN_VARIANCE_ROW, j],
            statistics[MAX_VARIANCE_ROW, j],
        )
    for i in range(x.size):
        bin_index = np.uint64(bin_indices[i])  # numba omits its negative-index check for unsigned types.
        x[i] -= shrinkages[bin_index] * (x[i] - means[bin_index])
    return x, (float(bin_count),)


def _compute_equal_sigma_phi(s2: float, k: float) -> float:
    """Return b·S for one bin of unit variances, where S = Σ(x − x̄)²."""
    return s2 * _compute_shrinkage(k, s2, 1.0, 1.0)


ESTIMATORS = [
    add_equal_sigma_specialization(
        VectorEstimator(
            name="group_linear",
            title="Group-linear",
            function=group_linear,
            formula="shrinks toward the mean within bins of similar variance",
            citation="Weinstein, Ma, Brown and Zhang (2018)",
            fitted_names=("bins",),
            tags=Tags(
                supports_unequal_variances=True,
                target_depends_on_sigma=True,
                is_redundant_with_equal_sigma=True,
            ),
        ),
        _compute_equal_sigma_phi,
    )
]
