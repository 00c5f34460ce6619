"""The normal priors of the estimators that have the form m + A/(A + σ²)(x − m).

Such an estimator reports its estimates, but not always its centre m, so this module recovers m from them. Its
fitted A may be 0, so the uncertainty comes from the same model averaged over the posterior of A.
"""

from functools import cached_property

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.fitted_priors import FittedPriors
from riskmc.priors.fitting.fit import MIN_SINGLE_UNIT_COUNT, fit_single_prior
from riskmc.priors.fitting.sample import build_sample
from riskmc.priors.fitting.trend import MIN_SIZE_RANGE
from riskmc.priors.prior import Prior, build_design, build_single_component
from riskmc.priors.size import SizeTrend

MIN_SHRINKAGE = 1e-12
"""The floor on σ²/(A + σ²), which keeps A finite for an estimator that did not shrink."""


class LinearPriors(FittedPriors):
    """The priors of an estimator that fits A."""

    @cached_property
    def _trend(self) -> SizeTrend:
        """The line in log σ of `eb_trend`, or no trend."""
        log_sigma = np.log(self.units.scale)
        if not self.configured.estimator.tags.target_depends_on_sigma or np.ptp(log_sigma) < MIN_SIZE_RANGE:
            return SizeTrend()
        limits = (float(log_sigma.min()), float(log_sigma.max()))
        return SizeTrend(limits=limits, knots=np.array(limits))

    @cached_property
    def _design(self) -> FloatArray:
        return build_design(self.units, self._trend, np.log(self.units.scale))

    def get_prior_variance(self) -> float | None:
        """Return A, or None if the estimates are not posterior means."""
        return float(self.output.fitted["A"].item())

    def build_estimation_prior(self) -> Prior | None:
        variance = self.get_prior_variance()
        if variance is None:
            return None
        # Solve x − estimate = B(x − m) for the coefficients of m.
        x = self.units.x
        sigma = self.units.scale
        shrinkage = sigma**2 / (variance + sigma**2)
        shifts = x - self.output.estimate[0]
        coefficients = np.linalg.lstsq(self._design * shrinkage[:, None], shrinkage * x - shifts)[0]
        return Prior(
            family=self.family,
            components=build_single_component(np.sqrt(variance)),
            coefficients=coefficients,
            covariance=np.zeros((coefficients.size, coefficients.size)),
            trend=self._trend,
        )

    def fit_uncertainty_prior(self) -> Prior | None:
        fixed_centre = self.configured.parameter_values.get("mean")
        slope_count = self._design.shape[1] - 1 if fixed_centre is None else -1
        if self.units.x.size - slope_count < MIN_SINGLE_UNIT_COUNT:
            return None
        return fit_single_prior(build_sample(self.family, self.units), self._trend, fixed_centre)


class EfronMorrisPriors(LinearPriors):
    """The priors of an estimator that multiplies every residual by one factor."""

    def get_prior_variance(self) -> float | None:
        x = self.units.x
        sigma = self.units.scale
        if np.ptp(sigma):
            return None
        residuals = x - self._design @ np.linalg.lstsq(self._design, x)[0]
        shifts = x - self.output.estimate[0]
        shrinkage = shifts @ residuals / (residuals @ residuals) if residuals.any() else 1
        return float(sigma[0] ** 2 * (1 / np.clip(shrinkage, MIN_SHRINKAGE, 1) - 1))
