"""Evaluation of an estimator on extreme data, with limits in case a user's function does not terminate."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.config.study import Problem
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.estimators.forms.user import ConfiguredUserEstimator, is_user_function
from riskmc.exact.memoization import EstimatorCall, memoize_call
from riskmc.exact.worker_calls import run_on_workers
from riskmc.kernels.sampling import draw_batch
from riskmc.models.base import Batch
from riskmc.user_functions.resource_limits import ResourceLimits

MIN_SLOW_CALL_SECONDS = 0.01
"""A faster call would take about as long to send to a worker process as to make."""

type BatchEvaluator = Callable[[Batch], FloatArray]
"""A function that returns one estimator's estimates for a batch, of shape (replicates, k)."""
type EstimateFunction = Callable[[ConfiguredEstimator, Batch], FloatArray]


def _get_duration_key(problem: Problem, configured: ConfiguredUserEstimator) -> tuple[str, int]:
    """Return the key of `UserFunction.call_durations`."""
    return str(configured), problem.replicate_size


@contextmanager
def record_call_duration(problem: Problem, configured: ConfiguredUserEstimator) -> Iterator[None]:
    """Record the duration of the block, which calls the function as Python on one typical replicate."""
    start_time = time.perf_counter()
    yield
    durations = configured.estimator.user_function.call_durations
    durations[_get_duration_key(problem, configured)] = time.perf_counter() - start_time


def measure_call_duration(problem: Problem, configured: ConfiguredUserEstimator) -> float:
    """Return the seconds of a call as Python on a typical replicate. It is made unless one was recorded."""
    durations = configured.estimator.user_function.call_durations
    key = _get_duration_key(problem, configured)
    if key not in durations:
        seed = problem.data_function.seed if problem.data_function else 0
        batch = draw_batch(problem, theta_index=0, seed=seed, count=1)
        with record_call_duration(problem, configured):
            configured.estimator.compute_unbatched_output(configured, batch)
    return durations[key]


def is_slow_function(problem: Problem, configured: ConfiguredUserEstimator) -> bool:
    """Return whether the function runs as Python, unbatched, and is worth sending to workers."""
    estimator = configured.estimator
    if estimator.tags.is_batched or not estimator.is_interpreted:
        return False
    return measure_call_duration(problem, configured) >= MIN_SLOW_CALL_SECONDS


def _call_within_limits(
    compute: EstimateFunction, configured: ConfiguredUserEstimator, limits: ResourceLimits, batch: Batch
) -> tuple[FloatArray | None, set[Path]]:
    """Return the estimates, or None if a limit is exceeded; and the files that the function has read."""
    with np.errstate(all="ignore"):
        estimates = limits.run(partial(compute, configured, batch), len(batch))
    return estimates, configured.estimator.user_function.files


def _evaluate_user_function(
    problem: Problem, configured: ConfiguredUserEstimator, compute: EstimateFunction, batch: Batch
) -> FloatArray | None:
    """Return the estimates, or None if a limit is exceeded. A slow function's calls go to the workers."""
    limits = ResourceLimits(measure_call_duration(problem, configured))
    call = partial(_call_within_limits, compute, configured, limits)
    results = None
    if len(batch) > 1 and is_slow_function(problem, configured):
        results = run_on_workers(problem, [partial(call, batch[[index]]) for index in range(len(batch))])
    parts = []
    for estimates, files in results or [call(batch)]:
        configured.estimator.user_function.files.update(files)
        if estimates is None:
            return None
        parts.append(estimates)
    return np.concatenate(parts)


def build_limited_evaluator(
    problem: Problem,
    configured: ConfiguredEstimator,
    compute: EstimateFunction = ConfiguredEstimator.compute_estimates,
) -> BatchEvaluator:
    """Build a function that returns the estimates for a batch, or NaN if it exceeds the resource limits.

    Args:
        problem: The problem, one replicate of which calibrates the resource limits.
        configured: The estimator. Only a user-defined function gets limits.
        compute: A function of (configured, batch) that returns the estimates.
    """

    def run_estimator(batch: Batch) -> FloatArray | None:
        if is_user_function(configured):
            return _evaluate_user_function(problem, configured, compute, batch)
        return compute(configured, batch)

    def evaluate_within_limits(batch: Batch) -> FloatArray:
        call = EstimatorCall(problem, 0, [configured], inputs=(compute, batch))
        estimates = memoize_call(call, partial(run_estimator, batch))
        return np.full(batch.x.shape, np.nan) if estimates is None else estimates

    return evaluate_within_limits
