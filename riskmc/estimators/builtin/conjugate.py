"""Empirical Bayes for counts z (passed as `x`), under a conjugate prior of maximum marginal likelihood.

The prior is gamma for Poisson counts, and beta for z successes in n trials. `solvers.conjugate` fits it.
Each function receives a copy of `x`, which it may overwrite with the estimates.

The intervals are *robust*: they use only the prior's mean and variance. They take these from the linear
estimator `eb_adm` (adjusted likelihood), whose fitted variance, unlike the one here, is never 0.
"""

from dataclasses import replace

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.base import Bounds, ConfiguredEstimator, EstimatorOutput, Tags
from riskmc.estimators.builtin.linear import EB_ADM
from riskmc.estimators.fitted_priors import FittedPriors
from riskmc.estimators.forms.vector import EstimatesAndFit, VectorEstimator
from riskmc.estimators.intervals.counts import (
    compute_beta_bounds,
    compute_count_interval,
    compute_gamma_bounds,
)
from riskmc.estimators.solvers.conjugate.beta import fit_beta
from riskmc.estimators.solvers.conjugate.gamma import fit_gamma
from riskmc.estimators.solvers.conjugate.negative_binomial import fit_negative_binomial
from riskmc.models.base import Batch
from riskmc.priors.families import MIN_COUNT_SPREAD
from riskmc.priors.fitting.fit import MIN_SINGLE_UNIT_COUNT, fit_single_prior
from riskmc.priors.fitting.sample import build_sample
from riskmc.priors.prior import Prior, build_single_component
from riskmc.priors.size import SizeTrend


def gamma_eb(x: FloatArray) -> EstimatesAndFit:
    """Return the posterior means z̄ + A/(A + z̄)(z − z̄), and the gamma prior's variance A and mean z̄."""
    variance, mean = fit_negative_binomial(x)
    slope = intercept = 0.0
    if mean > 0.0:
        slope = variance / (variance + mean)
        intercept = mean * mean / (variance + mean)
    estimates = np.empty(x.size)
    for i in range(x.size):
        estimates[i] = intercept + slope * x[i]
    return estimates, (variance, mean)


def gamma_eb_with_exposure(x: FloatArray, exposure: FloatArray) -> EstimatesAndFit:
    """Return the posterior mean rates (α + z)/(α/m + exposure), and the gamma prior's shape α and mean m."""
    shape, mean = fit_gamma(x, exposure)
    for i in range(x.size):  # This form is also valid for α = ∞.
        x[i] = mean * (1.0 + x[i] / shape) / (1.0 + mean * exposure[i] / shape)
    return x, (shape, mean)


def beta_eb(x: FloatArray, trials: FloatArray) -> EstimatesAndFit:
    """Return the posterior means (α + z)/(α + β + n), and the beta prior's α, β and mean."""
    concentration, mean = fit_beta(x, trials)  # The concentration is α + β, and may be infinite.
    for i in range(x.size):
        posterior_mean = mean + (x[i] - mean * trials[i]) / (concentration + trials[i])
        x[i] = min(max(posterior_mean, 0.0), 1.0)
    alpha = concentration * mean if mean > 0.0 else 0.0
    beta = concentration * (1.0 - mean) if mean < 1.0 else 0.0
    return x, (alpha, beta, mean)


def _compute_gamma_interval(configured: ConfiguredEstimator, batch: Batch, output: EstimatorOutput) -> Bounds:
    """Compute the robust intervals of `gamma_eb`."""
    return compute_count_interval(batch, output.estimate, configured.level, EB_ADM, compute_gamma_bounds)


def _compute_beta_interval(configured: ConfiguredEstimator, batch: Batch, output: EstimatorOutput) -> Bounds:
    """Compute the robust intervals of `beta_eb`."""
    return compute_count_interval(batch, output.estimate, configured.level, EB_ADM, compute_beta_bounds)


class ConjugatePriors(FittedPriors):
    """The fitted gamma or beta prior, and for uncertainty its average over the posterior of its variance."""

    def build_estimation_prior(self) -> Prior:
        fitted = {name: values[0] for name, values in self.output.fitted.items()}
        mean = fitted["mean"]
        if "shape" in fitted:
            squared_spread = 1 / fitted["shape"]
        elif "alpha" in fitted:
            squared_spread = 1 / (fitted["alpha"] * (1 - mean))
        else:
            squared_spread = fitted["A"] / mean**2
        # A mean at the end of its range is a point mass.
        spread = np.sqrt(squared_spread) if 0 < mean < self.family.support[1] else 0
        return Prior(
            family=self.family,
            components=build_single_component(np.clip(spread, MIN_COUNT_SPREAD, 1 / MIN_COUNT_SPREAD)),
            coefficients=self.family.apply_link(np.array([mean])),
        )

    def fit_uncertainty_prior(self) -> Prior | None:
        if self.units.x.size < MIN_SINGLE_UNIT_COUNT:
            return None
        return fit_single_prior(build_sample(self.family, self.units), SizeTrend())


GAMMA_EB = VectorEstimator(
    name="gamma_eb",
    title="Gamma EB",
    function=gamma_eb,
    formula="posterior mean under a fitted gamma prior",
    citation="Efron and Hastie (2016), section 6.1",
    fitted_names=("A", "mean"),
    interval=_compute_gamma_interval,
    priors=ConjugatePriors,
    tags=Tags(models=("poisson",)),
)
GAMMA_EB_WITH_EXPOSURE = replace(
    GAMMA_EB,
    function=gamma_eb_with_exposure,
    fitted_names=("shape", "mean"),
    tags=Tags(models=("poisson",), supports_unequal_variances=True),
)

ESTIMATORS = [
    replace(GAMMA_EB, specializations={"exposure": GAMMA_EB_WITH_EXPOSURE}),
    VectorEstimator(
        name="beta_eb",
        title="Beta EB",
        function=beta_eb,
        formula="posterior mean under a fitted beta prior",
        citation="Skellam (1948)",
        fitted_names=("alpha", "beta", "mean"),
        interval=_compute_beta_interval,
        priors=ConjugatePriors,
        tags=Tags(models=("binomial",), supports_unequal_variances=True),
    ),
]
