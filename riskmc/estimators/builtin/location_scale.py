"""The posterior mean under a flexible prior, whose centre and spread may depend on each unit's size.

`priors.fitting` fits the prior with NumPy, so nothing is compiled.
"""

from dataclasses import dataclass, replace

import numpy as np

from riskmc.estimators.base import ConfiguredEstimator, Estimator, EstimatorOutput, Tags
from riskmc.estimators.fitted_priors import FittedPriors
from riskmc.models.base import Batch
from riskmc.models.covariates import NO_EFFECT_FORMS
from riskmc.priors.families import FAMILIES
from riskmc.priors.fitting.fit import MIN_SINGLE_UNIT_COUNT, SizeUsage, fit_prior
from riskmc.priors.posterior import Posterior
from riskmc.priors.prior import Prior

INDEPENDENT_SE_KEY = "independent_se"
"""The option which states that no σ was computed from its x."""


@dataclass(frozen=True, eq=False, kw_only=True)
class LocationScaleEstimator(Estimator):
    """The estimator that fits a prior to each replicate, and keeps the fits in its output."""

    def compute_output(self, configured: ConfiguredEstimator, batch: Batch) -> EstimatorOutput:
        family = FAMILIES[batch.model.name]
        size_usage: SizeUsage = "trusted" if INDEPENDENT_SE_KEY in configured.enabled_options else "tested"
        estimates = np.empty(batch.x.shape)
        effect_forms = batch.effect_forms if self.tags.uses_covariates else NO_EFFECT_FORMS
        fits = []
        for index in range(len(batch)):
            units = configured.get_units(batch[index : index + 1])
            fits.append(fit_prior(family, units, size_usage, effect_forms))
            estimates[index] = Posterior(fits[index].prior, units).mean
        return EstimatorOutput(estimates, prior_fits=fits)

    @property
    def works_in_data_units(self) -> bool:
        return True

    @property
    def supports_unequal_sizes(self) -> bool:
        return True


class LocationScalePriors(FittedPriors):
    """The fitted prior, which already allows for its own error."""

    def build_estimation_prior(self) -> Prior:
        return self.output.prior_fits[0].prior


LOCATION_SCALE = LocationScaleEstimator(
    name="location_scale",
    title="Location-scale",
    formula="posterior mean under a fitted mixture, whose centre and spread may depend on size",
    citation="after Chen's CLOSE and Stephens (2017)",
    priors=LocationScalePriors,
    options=(INDEPENDENT_SE_KEY,),
    tags=Tags(
        models=("normal", "poisson", "binomial"),
        min_k=MIN_SINGLE_UNIT_COUNT,
        supports_unequal_variances=True,
        fits_prior_in_python=True,
    ),
)

ESTIMATORS = [
    replace(LOCATION_SCALE, specializations={"covariates": LOCATION_SCALE.with_tags(uses_covariates=True)})
]
