"""Evaluation of an estimator's pointwise function, which exact risks integrate.

The *pointwise function* of a φ estimator, (1 − φ(S)/S)x, is φ. That of a separable rule, which estimates each
θᵢ from xᵢ alone, is its displacement, estimate − x.
"""

from functools import lru_cache

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.config.study import Problem
from riskmc.estimators.base import ConfiguredEstimator, Estimator
from riskmc.estimators.forms.function import ScalarEstimator, estimate
from riskmc.jit.function_pointers import FunctionPointer, Pointer, make_indirect_call
from riskmc.jit.linker import compile_function_pointer
from riskmc.kernels.simd.bindings import IS_PHI, get_estimator_bindings
from riskmc.kernels.simd.excess import compute_displacement


def _fill_pointwise_values(
    points: Pointer, sigma: Pointer, parameters: Pointer, out: Pointer, point_count: int, k: int
) -> float:
    """Write the pointwise function at each point, in units of σ = `sigma[0]`. The result is a dummy 0.0.

    IS_PHI and `estimate`, the estimator's scalar function, are bound at compile time.
    """
    for i in range(point_count):
        if IS_PHI:  # The 0.0 is `noise_control`, a statistic of X − θ that artificial data lack.
            out[i] = estimate(points[i], float(k), 0.0, parameters)
        else:  # A separable rule does not read the statistics of the whole vector, so they are passed as 0.
            out[i] = compute_displacement(
                points[i], (0.0, 0.0, 0.0, 0.0, 0.0), 0.0, sigma[0], 0.0, float(k), parameters
            )
    return 0.0


call_pointwise_function = make_indirect_call(_fill_pointwise_values)


@lru_cache(maxsize=256)
def compile_pointwise_function(estimator: Estimator) -> FunctionPointer:
    """Compile the pointwise function. It serves all models, as only their sufficient statistics differ."""
    bindings = get_estimator_bindings(estimator)
    assert isinstance(estimator, ScalarEstimator)
    return compile_function_pointer(
        _fill_pointwise_values, estimate=estimator.link_adapter(), IS_POISSON=False, **bindings
    )


def evaluate_pointwise(problem: Problem, configured: ConfiguredEstimator, points: FloatArray) -> FloatArray:
    """Evaluate an estimator's pointwise function.

    Args:
        problem: The problem, which gives k and the minimum σ.
        configured: A φ estimator or a separable rule.
        points: A flat array of values of S (|x/σ|², or the total count) for φ, or of x/σ for a rule.

    Returns:
        The values, in the shape of `points`.
    """
    values = np.empty_like(points)
    sigma = np.array([problem.sigma.min])
    function = compile_pointwise_function(configured.estimator)
    function(points, sigma, configured.parameter_array, values, points.size, problem.k)
    return values
