"""Soft and hard thresholding, at a fixed or data-dependent threshold. All values are in units of σ.

A function of the vector x overwrites x, and returns it with the fitted threshold. k is the length of x.
"""

import math

from riskmc.arrays import FloatArray
from riskmc.estimators.base import Parameter, Tags
from riskmc.estimators.forms.rule import RuleEstimator
from riskmc.estimators.forms.vector import EstimatesAndFit, VectorEstimator
from riskmc.estimators.solvers.sure_threshold import find_sure_threshold
from riskmc.jit.options import no_allocation, no_reassociation
from riskmc.numerics.special import normal_upper_quantile

UNIVERSAL_THRESHOLD = Parameter("sqrt(2*log(k))", low=0)


def soft_threshold(x: float, threshold: float) -> float:
    """Return sign(x)·max(0, |x| − threshold)."""
    return x - min(max(x, -threshold), threshold)


def hard_threshold(x: float, threshold: float) -> float:
    """Return x if |x| > threshold, and 0 otherwise."""
    return x if abs(x) > threshold else 0.0


def sure_soft(x: FloatArray) -> EstimatesAndFit:
    """Apply soft thresholding at the t ≤ √(2 ln k) that minimises Stein's unbiased risk estimate."""
    threshold = find_sure_threshold(x, math.sqrt(2.0 * math.log(x.size)))
    for i in range(x.size):
        x[i] = soft_threshold(x[i], threshold)
    return x, (threshold,)


@no_reassociation
def fdr(x: FloatArray, memo: FloatArray, q: float) -> EstimatesAndFit:
    """Set to 0 each x that the Benjamini-Hochberg procedure does not reject at false discovery rate q."""
    threshold = _find_fdr_threshold(x, q, memo)
    for i in range(x.size):
        x[i] -= x[i] if abs(x[i]) < threshold else 0.0  # Assigning 0 would be a slow masked store.
    return x, (threshold,)


@no_allocation
def _find_fdr_threshold(x: FloatArray, q: float, thresholds: FloatArray) -> float:
    """Return tⱼ = Φ⁻¹(1 − qj/(2k)) for the largest rank j with #{|x| ≥ tⱼ} ≥ j, or t₁ if there is none.

    If only n < j values are at least tⱼ, no rank above n can satisfy the condition. The search therefore
    continues from n, and needs no sort. `thresholds` caches each tⱼ, and is 0 where none has been computed.
    """
    rank = x.size
    while True:
        if thresholds[rank - 1] == 0.0:
            thresholds[rank - 1] = normal_upper_quantile(q * rank / (2 * x.size))
        threshold: float = thresholds[rank - 1]
        discovery_count = 0
        for i in range(x.size):
            discovery_count += abs(x[i]) >= threshold
        if discovery_count >= rank or rank == 1:
            return threshold
        rank = max(discovery_count, 1)


ESTIMATORS = [
    RuleEstimator(
        name="soft_threshold",
        title="Soft threshold",
        function=soft_threshold,
        formula="sign(x) max(0, |x| - threshold)",
        citation="Donoho and Johnstone (1994)",
        parameters={"threshold": UNIVERSAL_THRESHOLD},
        tags=Tags(supports_unequal_variances=True, assumes_zero_centre=True),
    ),
    RuleEstimator(
        name="hard_threshold",
        title="Hard threshold",
        function=hard_threshold,
        formula="x if |x| > threshold, else 0",
        citation="Donoho and Johnstone (1994)",
        parameters={"threshold": UNIVERSAL_THRESHOLD},
        tags=Tags(supports_unequal_variances=True, assumes_zero_centre=True),
    ),
    VectorEstimator(
        name="sure_soft",
        title="SURE soft",
        function=sure_soft,
        formula="soft threshold at the t <= sqrt(2 log k) with the least SURE",
        citation="Donoho and Johnstone (1995)",
        fitted_names=("threshold",),
        fitted_sigma_powers=(0,),
        tags=Tags(assumes_zero_centre=True),
    ),
    VectorEstimator(
        name="fdr",
        title="FDR threshold",
        function=fdr,
        formula="hard threshold at false discovery rate q",
        citation="Abramovich, Benjamini, Donoho and Johnstone (2006)",
        parameters={"q": Parameter(0.1, low=0, high=1)},
        fitted_names=("threshold",),
        fitted_sigma_powers=(0,),
        tags=Tags(assumes_zero_centre=True),
    ),
]
