"""The *bindings* (compile-time constants) for which the SIMD and GPU kernels are specialised."""

from riskmc.config.study import Problem
from riskmc.estimators.base import Estimator
from riskmc.estimators.forms.phi import PhiEstimator
from riskmc.jit.bindings import declare_binding

IS_POISSON: bool = declare_binding("IS_POISSON")
"""True for the Poisson model, and False for the normal model."""
ABSOLUTE: bool = declare_binding("ABSOLUTE")
"""True if the loss is absolute error."""

IS_PHI: bool = declare_binding("IS_PHI")
"""True for an estimator (1 − φ(|X|²)/|X|²)X, given by its function φ; False for a coordinatewise one."""
IS_BUILTIN: bool = declare_binding("IS_BUILTIN")
"""True for a built-in estimator, whose arithmetic the compiler may reassociate."""
TO_MEAN: bool = declare_binding("TO_MEAN")
"""True if the estimator shrinks toward a mean, either that of X or that of θ, instead of zero."""
TO_TRUE_MEAN: bool = declare_binding("TO_TRUE_MEAN")
"""True if the estimator shrinks toward the mean of θ, as an oracle can."""
IN_DATA_UNITS: bool = declare_binding("IN_DATA_UNITS")
"""True if the estimator takes and returns values in the units of the data, instead of units of σ."""


def is_poisson(problem: Problem) -> bool:
    """Return the value of the binding IS_POISSON for `problem`."""
    return problem.model.tuned_kernel_name == "poisson"


def get_estimator_bindings(estimator: Estimator) -> dict[str, bool]:
    """Return the values of the bindings that describe `estimator`, by name."""
    return {
        "IS_PHI": isinstance(estimator, PhiEstimator),
        "IS_BUILTIN": estimator.tags.is_builtin,
        "TO_MEAN": estimator.tags.target != "zero",
        "TO_TRUE_MEAN": estimator.tags.target == "true_mean",
        "IN_DATA_UNITS": estimator.works_in_data_units,
    }
