"""The timing of an estimator on a batch, for the metric `seconds`.

The threads of a run compete for the GIL, and waiting for it is not the estimator's cost. So built-in and
compiled code is timed by its thread's CPU clock. A user's interpreted function may wait for another process,
as an R function does, so it is timed by the wall clock, while no other user's function runs in this process.
"""

import time

import numpy as np

from riskmc.estimators.base import ConfiguredEstimator
from riskmc.kernels.incidents import Evaluation, Timings, evaluate_estimator
from riskmc.models.base import Batch
from riskmc.user_functions.call_timer import ACTIVE_CALL_TIMER, CallTimer
from riskmc.user_functions.calling import USER_CODE_LOCK


def _divide_among_replicates(seconds: float, batch: Batch) -> Timings:
    """Return the timings of a batch that took `seconds` as a whole."""
    return Timings(np.full(len(batch), seconds / len(batch)), is_batch_mean=True)


def _time_interpreted_calls(configured: ConfiguredEstimator, batch: Batch) -> Evaluation:
    """Evaluate a user's interpreted function, and time each of its calls."""
    timer = CallTimer()
    with USER_CODE_LOCK, ACTIVE_CALL_TIMER.set(timer):
        evaluation = evaluate_estimator(configured, batch)
    if configured.estimator.tags.is_batched:
        return evaluation._replace(timings=_divide_among_replicates(timer.total_seconds, batch))
    seconds = np.array([timer.seconds_by_replicate[replicate] for replicate in batch.replicate_indices])
    return evaluation._replace(timings=Timings(seconds, is_batch_mean=False))


def evaluate_timed_estimator(configured: ConfiguredEstimator, batch: Batch) -> Evaluation:
    """Return the result of `evaluate_estimator`, with its `timings`."""
    if configured.estimator.is_interpreted:
        return _time_interpreted_calls(configured, batch)
    start_time = time.thread_time()
    evaluation = evaluate_estimator(configured, batch)
    return evaluation._replace(timings=_divide_among_replicates(time.thread_time() - start_time, batch))
