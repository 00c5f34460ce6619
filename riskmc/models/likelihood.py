"""The likelihood of a model, in the form that estimators which fit a prior, such as `npmle`, need.

Such an estimator uses the *bindings* below: globals that take their values at compile time, from the model's
`Likelihood`. For count data, x is count/n and σ is 1/√n, where n is the exposure or the number of trials.
"""

from collections.abc import Callable
from typing import NamedTuple

from riskmc.arrays import FloatArray
from riskmc.jit.bindings import declare_binding


class Likelihood(NamedTuple):
    """The model-specific values of this module's bindings, which have the same names.

    Attributes:
        position: The variance-stabilising transform. It maps x to a value whose standard deviation is about σ
            for every mean.
        mean_at: The inverse of `position`.
        log_likelihoods: A function of (x, 1/σ, mean, out). For each x, it writes to `out` the log likelihood
            of `mean` minus the maximum log likelihood.
        is_discrete: True if many coordinates share their x and σ, so that merging duplicates saves time.
    """

    position: Callable[[float], float]
    mean_at: Callable[[float], float]
    log_likelihoods: Callable[[FloatArray, FloatArray, float, FloatArray], None]
    is_discrete: bool


position: Callable[[float], float] = declare_binding("position")
mean_at: Callable[[float], float] = declare_binding("mean_at")
log_likelihoods: Callable[[FloatArray, FloatArray, float, FloatArray], None] = declare_binding(
    "log_likelihoods"
)
is_discrete: bool = declare_binding("is_discrete")
