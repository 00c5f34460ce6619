"""Adaptive shrinkage: the posterior mean under the prior π₀δ₀ + Σⱼ πⱼN(0, sⱼ²), on a fixed grid of sⱼ.

The weights π maximise π₀⁹ times the marginal likelihood. That penalty favours the atom at 0 if the data
cannot distinguish it from a narrow normal component. `solvers.scale_mixture.weights` fits the weights.
"""

import math

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.base import Tags
from riskmc.estimators.fitted_priors import FittedPriors
from riskmc.estimators.forms.vector import EstimatesAndFit, VectorEstimator
from riskmc.estimators.solvers.scale_mixture.mixture import shrink_by_mixture
from riskmc.estimators.solvers.scale_mixture.weights import fit_mixture_weights
from riskmc.numerics.vectors import find_magnitude_range
from riskmc.priors.prior import Components, Prior

NULL_PENALTY_EXPONENT = 9.0
"""The exponent of π₀ in the penalised likelihood."""
GRID_RESOLUTION = 10.0
"""The grid of sⱼ extends down to min σ divided by this value."""
FALLBACK_VARIANCE_RATIO = 0.64
"""The ratio max sⱼ²/min σ² that is used if no x² exceeds its σ². It equals (8/GRID_RESOLUTION)²."""
ROUNDING_TOLERANCE = 1e-9
"""The margin that prevents rounding error from adding a point to the grid."""


def ash(x: FloatArray, sigma: FloatArray) -> EstimatesAndFit:
    """Return the posterior means under the fitted mixture, and its null weight π₀."""
    variances, weights = _fit_mixture(x, sigma)
    null_weight = weights[0]
    return shrink_by_mixture(x, sigma, variances, weights), (null_weight,)


def _fit_mixture(x: FloatArray, sigma: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the variances and the weights of the components. The first is the point mass."""
    variances = _build_variance_grid(x, sigma)
    return variances, fit_mixture_weights(x, sigma, variances, NULL_PENALTY_EXPONENT)


def _build_variance_grid(x: FloatArray, sigma: FloatArray) -> FloatArray:
    """Return 0, followed by the sⱼ² in ascending order.

    The sⱼ decrease by factors of √2, from 2√max(x² − σ²) to the first that is at most min σ/GRID_RESOLUTION.
    """
    min_sigma = find_magnitude_range(sigma)[0]
    max_squared_signal = 0.0
    for i in range(x.size):
        max_squared_signal = max(max_squared_signal, (x[i] - sigma[i]) * (x[i] + sigma[i]))
    if max_squared_signal > 0.0:
        variance = 4.0 * max_squared_signal
    else:
        variance = FALLBACK_VARIANCE_RATIO * min_sigma * min_sigma
    scale_ratio = GRID_RESOLUTION * math.sqrt(variance) / min_sigma
    halving_count = max(0, math.ceil(2.0 * math.log2(scale_ratio) - ROUNDING_TOLERANCE))
    variances = np.zeros(halving_count + 2)
    for j in range(halving_count + 1, 0, -1):
        variances[j] = variance
        variance *= 0.5
    return variances


class AshPriors(FittedPriors):
    """The fitted mixture. Its penalty favours θ = 0, so its own intervals cover too rarely at small k."""

    def build_estimation_prior(self) -> Prior:
        variances, weights = self.call_solver(_fit_mixture)
        # If π₀ is 1, the other components need a negligible weight to be a mixture.
        other_weights = weights[1:] + np.finfo(float).tiny
        is_used = (weights[1:] > 0) | ~weights[1:].any()
        other_weights = other_weights[is_used]
        spreads = np.sqrt(variances[1:][is_used])
        components = Components(other_weights / other_weights.sum(), np.zeros(spreads.size), spreads)
        return Prior(family=self.family, components=components, null_weight=min(float(weights[0]), 1))

    def fit_interval_correction(self) -> Prior | None:
        return self.fit_flexible_prior("tested")

    def fit_sign_prior(self) -> Prior | None:
        return self.estimation


ESTIMATORS = [
    VectorEstimator(
        name="ash",
        title="Adaptive shrinkage",
        function=ash,
        formula="posterior mean under a fitted mixture of a spike at 0 and centred normals",
        citation="Stephens (2017)",
        fitted_names=("pi0",),
        priors=AshPriors,
        tags=Tags(supports_unequal_variances=True, nanoseconds_per_coordinate=150, assumes_zero_centre=True),
    ),
]
