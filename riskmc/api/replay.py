"""Implements `riskmc.replay`, which repeats one call of an estimator from a run."""

from dataclasses import replace
from typing import Any

import numpy as np

from riskmc.api.draw import load_grid_point, parse_replicate_index
from riskmc.api.loading import Config
from riskmc.config.problems import find_estimator_index
from riskmc.config.study import Study
from riskmc.errors import RiskmcError
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.estimators.forms.user import is_user_function
from riskmc.exact.results import compute_exact_results
from riskmc.kernels.incidents import evaluate_estimator
from riskmc.kernels.sampling import draw_batch, draw_row_batch
from riskmc.kernels.scoring import find_failed_replicates
from riskmc.models.base import Batch
from riskmc.simulation.calibration import GENERAL_PILOT_REPLICATES
from riskmc.simulation.planner import Planner, find_sufficient_rows
from riskmc.user_functions.errors import CallError
from riskmc.user_functions.loader import user_module_scope
from riskmc.user_functions.native_threads import limit_native_threads


def _draw_scored_batch(study: Study, replicate_index: int) -> Batch:
    """Draw one replicate of a study's only row as a run does, with any importance sampling."""
    (problem,) = study.problems
    (configured,) = problem.configured_estimators
    unweighted_batch = draw_batch(problem, 0, study.seed, 1, replicate_index)
    if configured.tolerates_failures:  # Such a row has no importance sampling.
        return unweighted_batch
    planner = Planner(study, 0, compute_exact_results(problem, study.replicate_count), on_gpu=False)
    replicate_count = study.replicate_count if study.precision is None else GENERAL_PILOT_REPLICATES
    only_index = np.zeros(1, np.int64)
    row_set = planner.build_job(only_index, only_index, replicate_count, first_replicate=0).row_set
    if not row_set.uses_importance_sampling[0]:
        return unweighted_batch
    # For kept values, a run also calls the estimator on the unweighted draw, which may be what failed.
    is_called_twice = problem.keeps_replicates
    if is_called_twice and find_failed_replicates(evaluate_estimator(configured, unweighted_batch).output)[0]:
        return unweighted_batch
    return draw_row_batch(row_set, 0, replicate_index, 1)


def _call_estimator(configured: ConfiguredEstimator, batch: Batch) -> Any:
    """Return what the estimator returns for a batch of one replicate, or raise its own exception."""
    if not is_user_function(configured):
        return batch.layout.restore_shape(configured.compute_estimates(batch))[0]
    try:
        return configured.estimator.prepare_rescaled_call(configured, batch).get_return_value()
    except CallError as error:
        exception = error.__cause__ or error
    raise exception  # Outside the handler, so that the traceback does not also show the CallError.


@user_module_scope
def replay(config: Config, replicate: int = 1, estimator: str | None = None, **keys: Any) -> Any:
    """Call one estimator on one replicate of a study, with the data and `rng` that a run gives it.

    A user's function runs as Python in this process, whatever its `on_error`. So its exception propagates
    with its traceback, its warnings are displayed, and a debugger can enter it.

    Args:
        config: The path of a TOML file, or a dict with the same keys.
        replicate: The replicate number. It starts at 1, as in error messages and the summary.
        estimator: The estimator's label, with its parameters if it has several values: "lasso (alpha=0.1)".
            It may be omitted if the study has only one estimator.
        **keys: Values that select one point if the config has a grid, as in `riskmc.draw`, and any top-level
            keys that the run overrode, such as `seed`.

    Returns:
        What a user's function returns, unchanged; or the estimates, in θ's shape, of a formula or built-in.

    Raises:
        RiskmcError: If the input is invalid, or does not select exactly one grid point and estimator.
    """
    replicate_index = parse_replicate_index(replicate)
    study, (problem, theta_index) = load_grid_point("replay", config, keys)
    estimators = problem.configured_estimators
    if estimator is None and len(estimators) > 1:
        raise RiskmcError(
            f"replay requires estimator, as the study has {len(estimators)}. "
            f'Name one, as in "{estimators[0]}".'
        )
    estimator_index = 0 if estimator is None else find_estimator_index("estimator", estimator, estimators)
    configured = estimators[estimator_index]
    if find_sufficient_rows(study, problem)[theta_index, estimator_index]:
        raise RiskmcError(
            f'a run draws only sufficient statistics for estimator "{configured}", so its replicates '
            'have no x. Pass method="full" to both run and replay.'
        )
    if is_user_function(configured):
        configured = replace(configured, estimator=replace(configured.estimator, compile=False))
    problem = replace(
        problem,
        theta_specs=(problem.theta_specs[theta_index],),
        configured_estimators=(configured,),
        baseline_index=None,
    )
    with limit_native_threads():
        batch = _draw_scored_batch(replace(study, problems=(problem,), method="full"), replicate_index)
        return _call_estimator(configured, batch)
