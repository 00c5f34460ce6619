"""The SIMD kernel scores an estimator whose φ is constant from coefficients summed over the replicates."""

import inspect

import numpy as np
import pytest

from riskmc.api.loading import load_study
from riskmc.estimators.forms.phi import PhiEstimator
from riskmc.estimators.registry import get_builtin_estimators
from riskmc.exact.results import compute_exact_results
from riskmc.kernels.dispatch import build_kernel
from riskmc.simulation.planner import Planner


@pytest.mark.parametrize("name", get_builtin_estimators())
def test_has_constant_phi_tag_agrees_with_function_values(name):
    estimator = get_builtin_estimators()[name]
    is_constant = False
    if isinstance(estimator, PhiEstimator) and not estimator.is_oracle:
        arguments = dict.fromkeys(list(inspect.signature(estimator.function).parameters)[1:], 3.0)
        is_constant = len({estimator.function(statistic, **arguments) for statistic in (0.5, 2, 50)}) == 1
    assert estimator.tags.has_constant_phi is is_constant


def test_summed_coefficients_give_the_sum_over_single_replicates():
    estimators = [{"name": name, "c": [1, 3]} for name in ("james_stein", "james_stein_plus")]
    theta = {"shape": "spike", "norm": [0, 1, 20]}
    study = load_study({"model": "normal", "k": 5, "theta": theta, "estimator": estimators})
    (problem,) = study.problems
    planner = Planner(study, 0, compute_exact_results(problem), on_gpu=False)
    (job,) = planner.plan_jobs(np.full(problem.shape, 1000))
    assert job.row_set.uses_importance_sampling.any()
    kernel = build_kernel(job.row_set)
    expected = kernel.run(0, 1000, 0).group_sums.sum(axis=1)
    np.testing.assert_allclose(kernel.run(0, 1000, 10).group_sums[:, 0], expected, rtol=1e-10)
