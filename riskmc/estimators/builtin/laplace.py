"""Empirical Bayes thresholding: the posterior median under the prior (1 − w)δ₀ + w·Laplace(rate a).

All values are in units of σ. `solvers.laplace` fits w and a by maximum marginal likelihood.
"""

import math

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.base import Tags
from riskmc.estimators.forms.vector import EstimatesAndFit, VectorEstimator
from riskmc.estimators.solvers.laplace import SQRT_2PI, compute_density_terms, fit_laplace_prior
from riskmc.numerics.special import normal_upper_quantile


def ebayes_laplace(x: FloatArray) -> EstimatesAndFit:
    """Return the posterior medians, and the fitted w and a.

    Given that θ has the sign of x, the posterior of |θ| is N(|x| − a, 1), truncated at 0. The median is 0
    unless that component has more than half of the posterior mass. Otherwise it is the point beyond which
    the component has half of the posterior mass.
    """
    weight, rate = fit_laplace_prior(x)
    estimates = np.zeros(x.size)
    for i in range(x.size):
        # The marginal density's terms for θ = 0, θ with the sign of x, and θ with the opposite sign.
        spike, same_sign, opposite_sign = compute_density_terms(abs(x[i]), rate)
        # Half of the total posterior mass, divided by wa/2, which `same_sign` and `opposite_sign` omit.
        half_mass = spike * (1.0 - weight) / (weight * rate) + 0.5 * (same_sign + opposite_sign)
        if same_sign > half_mass:
            location = abs(x[i]) - rate
            # The factor that converts `same_sign` to Φ(location) converts `half_mass` to a normal tail.
            tail_probability = half_mass * math.exp(-0.5 * min(location, 0.0) ** 2) / SQRT_2PI
            estimates[i] = math.copysign(location + normal_upper_quantile(tail_probability), x[i])
    return estimates, (weight, rate)


ESTIMATORS = [
    VectorEstimator(
        name="ebayes_laplace",
        title="EBayes Laplace",
        function=ebayes_laplace,
        formula="posterior median under a spike and Laplace prior; weight and rate both fitted",
        citation="Johnstone and Silverman (2004)",
        fitted_names=("weight", "rate"),
        fitted_sigma_powers=(0, 0),
        tags=Tags(nanoseconds_per_coordinate=250, assumes_zero_centre=True),
    ),
]
