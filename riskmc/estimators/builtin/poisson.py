"""The estimators of Robbins (1956) and Peng (1975) for Poisson counts z, passed as `x`.

Both depend on the frequencies n(z), the number of coordinates whose count is z.
"""

from dataclasses import replace

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.base import Tags
from riskmc.estimators.forms.vector import VectorEstimator
from riskmc.estimators.solvers.count_statistics import (
    COUNT_TABLE_SIZE,
    compute_harmonic_numbers,
    tabulate_frequencies,
)
from riskmc.numerics.sorting import count_unique
from riskmc.numerics.vectors import find_magnitude_range


def robbins(x: FloatArray) -> FloatArray:
    """Return (z + 1)n(z + 1)/n(z): the posterior mean for any prior, with n/k estimating z's marginal."""
    k = x.size
    max_count = find_magnitude_range(x)[1]
    estimates = np.empty(k)
    if max_count < COUNT_TABLE_SIZE + k:  # A lookup table indexed by z then has O(k) entries.
        n = tabulate_frequencies(x, max_count)
        estimate_by_count = np.empty(n.size - 1)
        for z in range(estimate_by_count.size):
            estimate_by_count[z] = (z + 1.0) * n[z + 1] / max(n[z], 1)
        for i in range(k):
            estimates[i] = estimate_by_count[np.uint32(x[i])]
        return estimates

    # The counts are too large to index a table. Count the keys z and z + 1 together, so that each has an
    # index, then subtract the keys z + 1 again, which leaves n.
    keys = np.empty(2 * k)
    for i in range(k):
        keys[i] = x[i]
        keys[k + i] = x[i] + 1.0
    _, frequencies, key_indices = count_unique(keys)
    for i in range(k):
        frequencies[key_indices[k + i]] -= 1.0
    for i in range(k):
        estimates[i] = (x[i] + 1.0) * frequencies[key_indices[k + i]] / frequencies[key_indices[i]]
    return estimates


def peng(x: FloatArray) -> FloatArray:
    """Return z − max(0, k − n(0) − 2)h(z)/Σh², where h(z) = 1 + ½ + … + 1/z.

    This estimator dominates z under squared error for k ≥ 3.
    """
    h = compute_harmonic_numbers(x)
    nonzero_count = 0
    sum_of_squares = 0.0
    for i in range(x.size):
        nonzero_count += x[i] > 0.0
        sum_of_squares += h[i] ** 2
    shrinkage = (nonzero_count - 2) / sum_of_squares if nonzero_count > 2 else 0.0
    estimates = h  # The estimates overwrite h, to save an allocation.
    for i in range(x.size):
        estimates[i] = x[i] - shrinkage * h[i]
    return estimates


PENG = VectorEstimator(
    name="peng",
    title="Peng",
    function=peng,
    formula="z - max(0, nonzero counts - 2) h(z) / sum(h^2), h(z) = 1 + 1/2 + ... + 1/z",
    citation="Peng (1975)",
    tags=Tags(models=("poisson",)),
)

ESTIMATORS = [
    VectorEstimator(
        name="robbins",
        title="Robbins",
        function=robbins,
        formula="(z + 1) n(z + 1) / n(z)",
        citation="Robbins (1956)",
        tags=Tags(models=("poisson",)),
    ),
    # If k ≤ 2, then k − n(0) − 2 is never positive, so the estimate is z itself.
    replace(PENG, specializations=dict.fromkeys(("k=1", "k=2"), PENG.with_tags(is_ordinary=True))),
]
