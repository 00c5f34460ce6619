"""The posterior mean under the nonparametric maximum likelihood estimate (NPMLE) of the prior.

The prior G maximises Σᵢ log ∫p(xᵢ | θ)dG(θ) among all distributions on a fine grid. It is discrete, with few
atoms. `solvers.npmle` fits it.
"""

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.base import Tags
from riskmc.estimators.fitted_priors import FittedPriors
from riskmc.estimators.forms.vector import EstimatesAndFit, VectorEstimator
from riskmc.estimators.solvers.npmle.prior import fit_prior
from riskmc.estimators.solvers.posterior_mean import compute_posterior_means
from riskmc.priors.families import MIN_COUNT_SPREAD
from riskmc.priors.prior import Components, Prior


def npmle(x: FloatArray, sigma: FloatArray) -> EstimatesAndFit:
    """Return the posterior means under G, and the variance A, mean and atom count of G."""
    atoms, weights = fit_prior(x, sigma)
    variance, mean = _compute_prior_moments(atoms, weights)
    return compute_posterior_means(x, sigma, atoms, weights), (variance, mean, float(atoms.size))


def _compute_prior_moments(atoms: FloatArray, weights: FloatArray) -> tuple[float, float]:
    """Return the variance and mean of a discrete prior, whose weights need not sum to 1."""
    total_weight = offset_sum = sum_of_squares = 0.0
    for j in range(atoms.size):
        total_weight += weights[j]
        offset_sum += weights[j] * (atoms[j] - atoms[0])
    mean = atoms[0] + offset_sum / total_weight
    for j in range(atoms.size):
        sum_of_squares += weights[j] * (atoms[j] - mean) ** 2
    return sum_of_squares / total_weight, mean


class NpmlePriors(FittedPriors):
    """The discrete prior. Its posterior is overconfident, so a smooth prior gives the uncertainty."""

    def build_estimation_prior(self) -> Prior:
        atoms, weights = self.call_solver(fit_prior)
        spreads = np.full(atoms.size, 0 if self.batch.model.has_sigma else MIN_COUNT_SPREAD, float)
        components = Components(weights / weights.sum(), self.family.apply_link(atoms), spreads)
        return Prior(family=self.family, components=components)

    def fit_uncertainty_prior(self) -> Prior | None:
        return self.fit_flexible_prior("none")

    def fit_interval_correction(self) -> Prior | None:
        """Allow for a trend on size, under which one prior for all units would cover too rarely."""
        return self.fit_flexible_prior("tested") if np.ptp(self.units.scale) else None


ESTIMATORS = [
    VectorEstimator(
        name="npmle",
        title="NPMLE",
        function=npmle,
        formula="posterior mean under the maximum likelihood prior",
        citation="Kiefer and Wolfowitz (1956); Jiang and Zhang (2009)",
        fitted_names=("A", "mean", "atoms"),
        priors=NpmlePriors,
        tags=Tags(
            models=("normal", "poisson", "binomial"),
            supports_unequal_variances=True,
            nanoseconds_per_coordinate=500,
        ),
    ),
]
