"""Pools the simulated risks of coordinates whose true risks are equal by symmetry.

Without pooling, the maximum over many such coordinates would mostly measure their Monte Carlo error.
"""

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.config.study import Problem
from riskmc.estimators.forms.user import is_user_function


def pool_coordinate_risks(problem: Problem, risks: FloatArray) -> FloatArray:
    """Average `risks`, of shape (thetas, estimators, k), over the coordinates with the same θ and scale.

    A user's data function or whole-vector function may treat coordinates differently, so its rows are kept.
    """
    pooled = risks.copy()
    scale = problem.noise.scale.to_array()
    symmetric_indices = [
        index
        for index, configured in enumerate(problem.configured_estimators)
        if not is_user_function(configured)
    ]
    for theta_risks, theta_spec in zip(pooled, problem.theta_specs, strict=True):
        if theta_spec.function:
            continue
        theta = theta_spec.values.to_array() if theta_spec.values else 0  # A prior is the same for all.
        _, class_indices, class_sizes = np.unique(theta + 1j * scale, return_inverse=True, return_counts=True)
        for index in symmetric_indices:
            theta_risks[index] = (np.bincount(class_indices, theta_risks[index]) / class_sizes)[class_indices]
    return pooled
