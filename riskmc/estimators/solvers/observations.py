"""The binned data to which the nonparametric maximum likelihood prior and scale-mixture priors are fitted."""

from typing import NamedTuple

from riskmc.arrays import FloatArray


class WeightedObservations(NamedTuple):
    """Observations x with standard deviations `sigma` and multiplicities `counts`, all of shape (n,)."""

    x: FloatArray
    sigma: FloatArray
    counts: FloatArray
    """The number of observations in each bin. It need not be an integer."""
