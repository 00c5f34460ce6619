"""The posterior mean under the horseshoe prior: θᵢ ~ N(0, τ²λᵢ²σ̄²), with each λᵢ standard half-Cauchy.

σ̄ is the geometric mean of the σᵢ. Therefore τ is dimensionless, the estimator is scale-equivariant, and at
σ = 1 the prior is N(0, τ²λᵢ²). The prior does not depend on σᵢ, so an x with a larger σᵢ is shrunk more.

τ maximises the marginal likelihood on [1/k, 1]. `solvers.scale_mixture.half_cauchy` integrates over λ.
"""

import math

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.base import Tags
from riskmc.estimators.fitted_priors import FittedPriors
from riskmc.estimators.forms.vector import EstimatesAndFit, VectorEstimator
from riskmc.estimators.solvers.scale_mixture.half_cauchy import (
    compute_mixture_components,
    fit_global_scale,
    make_quadrature_nodes,
)
from riskmc.estimators.solvers.scale_mixture.mixture import shrink_by_mixture
from riskmc.jit.options import no_allocation
from riskmc.numerics.elementary import log
from riskmc.priors.prior import Components, Prior

QUADRATURE_STEP = 0.25
QUADRATURE_REACH = 1e3
"""The factor by which the spreads of the posterior's components extend beyond the scales of the data."""


def horseshoe(x: FloatArray, sigma: FloatArray) -> EstimatesAndFit:
    """Return the posterior means and the fitted τ. The prior's global scale is τσ̄."""
    sigma_bar = _compute_geometric_mean(sigma)
    nodes = make_quadrature_nodes(x, sigma)
    global_scale = fit_global_scale(x, sigma, nodes, sigma_bar / x.size, sigma_bar)
    variances, weights = compute_mixture_components(global_scale, nodes)
    return shrink_by_mixture(x, sigma, variances, weights), (global_scale / sigma_bar,)


@no_allocation
def _compute_geometric_mean(sigma: FloatArray) -> float:
    """Return the geometric mean, computed relative to the first value to be exact for equal values."""
    log_sum = 0.0
    for i in range(sigma.size):
        log_sum += log(sigma[i] / sigma[0]) if sigma[i] != sigma[0] else 0.0
    return float(sigma[0] * math.exp(log_sum / sigma.size))


class HorseshoePriors(FittedPriors):
    """The horseshoe prior at the fitted τ. Its own intervals miss most θ that are small but not 0."""

    def build_estimation_prior(self) -> Prior:
        """Apply the trapezoidal rule in log λ. Unlike the solver's rule, it has only positive weights."""
        x = self.units.x
        sigma = self.units.scale
        global_scale = self.output.fitted["tau"].item() * np.exp(np.log(sigma).mean())
        min_spread = min(global_scale, sigma.min()) / QUADRATURE_REACH
        max_spread = max(abs(x).max(), sigma.max()) * QUADRATURE_REACH
        spreads = np.exp(np.arange(np.log(min_spread), np.log(max_spread), QUADRATURE_STEP))
        weights = 1 / np.cosh(np.log(spreads / global_scale))
        weights[0] /= -np.expm1(-QUADRATURE_STEP)  # The narrowest component has the mass of those below it.
        return Prior(
            family=self.family,
            components=Components(weights / weights.sum(), np.zeros(spreads.size), spreads),
        )

    def fit_interval_correction(self) -> Prior | None:
        return self.fit_flexible_prior("tested")


ESTIMATORS = [
    VectorEstimator(
        name="horseshoe",
        title="Horseshoe",
        function=horseshoe,
        formula="posterior mean under the horseshoe prior, tau by marginal likelihood",
        citation="Carvalho, Polson and Scott (2010); van der Pas, Szabo and van der Vaart (2017)",
        fitted_names=("tau",),
        priors=HorseshoePriors,
        tags=Tags(supports_unequal_variances=True, nanoseconds_per_coordinate=250, assumes_zero_centre=True),
    ),
]
