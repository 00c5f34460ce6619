"""A complete built-in estimator. test_new_estimator.py adds this file to `estimators.builtin`."""

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.base import Parameter, Tags
from riskmc.estimators.forms.vector import EstimatesAndFit, VectorEstimator


def toward_midrange(x: FloatArray, sigma: FloatArray, weight: float) -> EstimatesAndFit:
    """Move each x toward the midrange by a fixed weight."""
    midrange = 0.5 * (np.min(x) + np.max(x))
    for i in range(x.size):
        x[i] += weight * (midrange - x[i])
    return x, (midrange,)


ESTIMATORS = [
    VectorEstimator(
        name="toward_midrange",
        title="Toward the midrange",
        function=toward_midrange,
        formula="X + weight (midrange - X)",
        citation="an example",
        parameters={"weight": Parameter(0.25, low=0, high=1)},
        fitted_names=("midrange",),
        tags=Tags(supports_unequal_variances=True),
    )
]
