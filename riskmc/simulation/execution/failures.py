"""The search for the replicate on which an estimator fails, and the error that reports it.

A *row* is one θ with one configured estimator. A kernel simulates a *row set* on shared draws and returns
only sums over many replicates, so the replicate that failed is found by simulating them again.
"""

from typing import NoReturn

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.config.study import Problem
from riskmc.errors import FunctionFailureError, RiskmcError
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.estimators.forms.call_log import record_warnings
from riskmc.estimators.forms.interpreted_call import MAX_BATCHED_CALL_REPLICATES
from riskmc.estimators.forms.rule import RuleEstimator
from riskmc.estimators.forms.user import is_user_function
from riskmc.kernels.dispatch import simulate_row_series
from riskmc.kernels.row_set import RowSet
from riskmc.kernels.sampling import draw_batch, draw_row_batch
from riskmc.kernels.simd.kernel import SimdKernel
from riskmc.metrics.scoring_context import MAX_ESTIMATE_MAGNITUDE, NOT_FINITE_MESSAGE
from riskmc.models.base import Batch

MAX_SUM_MAGNITUDE = 1e140
"""The limit on a row's sum, whose square must not overflow."""
MAX_DISPLAYED_COORDINATES = 12
MAX_SEARCH_STEP = 2**16
"""The maximum number of replicates that the search for a failure simulates at once."""


def format_observations(x: FloatArray) -> str:
    """Format the observations of one replicate for an error message, truncating a long vector."""
    elements = [repr(value) for value in x[:MAX_DISPLAYED_COORDINATES].tolist()]
    if x.size > MAX_DISPLAYED_COORDINATES:
        elements.append(f"... {x.size - MAX_DISPLAYED_COORDINATES} more")
    return f"x = [{', '.join(elements)}]"


def _make_failure_error(
    problem: Problem,
    theta_index: int,
    configured: ConfiguredEstimator,
    *,
    replicate_index: int,
    cause: str,
    input_description: str,
) -> FunctionFailureError:
    """Return the error for an estimator's failure on one replicate."""
    location = f"{problem.describe_theta(theta_index)}, replicate {replicate_index + 1}"
    message = f'estimator "{configured}" failed at {location}: {cause}.'
    if configured.estimator.reads_x:
        message += f" Its input was {input_description}."
    message += (
        ' If it fails only in some replicates, set its on_error = "skip" or "ordinary". To debug it, '
        f"call riskmc.replay(config, replicate={replicate_index + 1}, estimator={str(configured)!r})."
    )
    return FunctionFailureError(message)


def raise_if_estimator_fails(
    problem: Problem, theta_index: int, configured: ConfiguredEstimator, batch: Batch
) -> None:
    """Call the estimator on each replicate and then on the whole batch, and raise for the first failure.

    Args:
        problem: The problem from which `batch` was drawn.
        theta_index: The index of the batch's θ in the problem.
        configured: The estimator, which is called as Python even if it is compiled.
        batch: The replicates to try.
    """
    selections = [slice(index, index + 1) for index in range(len(batch))]
    if len(batch) > 1:
        selections.append(slice(0, len(batch)))
    for selection in selections:
        try:
            with record_warnings():
                configured.estimate_interpreted(batch[selection])
        except RiskmcError as error:
            raise _make_failure_error(
                problem,
                theta_index,
                configured,
                replicate_index=batch.replicate_indices[selection.start],
                cause=error.message,
                input_description=format_observations(batch.x[selection.start]),
            ) from error.__cause__


def raise_estimator_failure(
    problem: Problem, theta_index: int, configured: ConfiguredEstimator, batch: Batch
) -> NoReturn:
    """Raise the error for an estimator that is known to fail on `batch`.

    Args:
        problem: The problem from which `batch` was drawn.
        theta_index: The index of the batch's θ in the problem.
        configured: The estimator, which may be built in, a formula or a user's function.
        batch: Replicates such that the estimator fails on the first, or on all of them together.
    """
    if is_user_function(configured):
        raise_if_estimator_fails(problem, theta_index, configured, batch)
    input_description = format_observations(batch.x[0])
    if isinstance(configured.estimator, RuleEstimator):  # A coordinatewise formula: name the coordinate.
        is_valid = abs(configured.compute_estimates(batch)[0]) < MAX_ESTIMATE_MAGNITUDE
        coordinate = int(np.argmin(is_valid))
        value = float(batch.x[0, coordinate])
        input_description = f"{value!r}, coordinate {coordinate + 1} of {input_description}"
    raise _make_failure_error(
        problem,
        theta_index,
        configured,
        replicate_index=batch.replicate_indices[0],
        cause=NOT_FINITE_MESSAGE,
        input_description=input_description,
    )


def _find_failed_replicate(row_set: RowSet, row: int, start: int, count: int) -> int | None:
    """Return the first of `count` replicates from `start` whose loss is NaN or too large, if any."""
    stop = start + count
    step = max(row_set.lane_count, min(row_set.chunk_size, MAX_SEARCH_STEP))
    max_magnitude = MAX_SUM_MAGNITUDE / row_set.chunk_size  # Keeps the sum of one chunk within the limit.
    for step_start in range(start, stop, step):
        loss_or_excess = simulate_row_series(row_set, row, step_start, min(step, stop - step_start))
        is_valid = abs(loss_or_excess) < max_magnitude
        failed_offsets = np.flatnonzero(~is_valid)
        if failed_offsets.size:
            return step_start + int(failed_offsets[0])
    return None


def raise_row_failure(row_set: RowSet, row: int, start: int, count: int) -> NoReturn:
    """Find the replicate that made a row's sum NaN or too large, and raise the error for it.

    Args:
        row_set: The rows that were simulated together.
        row: The index of the failed row in the row set.
        start: The index of the kernel call's first replicate, relative to the row set's first.
        count: The number of replicates in the kernel call.
    """
    problem = row_set.problem
    theta_index = int(row_set.theta_indices[row])
    configured = problem.configured_estimators[row_set.estimator_indices[row]]
    replicate = _find_failed_replicate(row_set, row, start, count)
    if replicate is None:
        raise RiskmcError(
            f'estimator "{configured}" failed at {problem.describe_theta(theta_index)}, but succeeded when '
            "the same replicates were simulated again. Check that it is deterministic."
        )
    if row_set.draws_sufficient_statistics:  # No x was drawn, so report the S of (1 − φ(S)/S)x.
        phi_argument = SimdKernel(row_set.select_rows([row])).compute_phi_argument(replicate)
        raise _make_failure_error(
            problem,
            theta_index,
            configured,
            replicate_index=row_set.first_replicate + replicate,
            cause=NOT_FINITE_MESSAGE,
            input_description=f"{problem.model.phi_argument} = {phi_argument!r}",
        )
    batch_size = 1
    if configured.estimator.tags.is_batched:  # It fails for all the replicates of one call.
        batch_size = min(MAX_BATCHED_CALL_REPLICATES, start + count - replicate)
    batch = draw_row_batch(row_set, row, replicate, batch_size)
    if is_user_function(configured) and row_set.uses_importance_sampling[row]:
        # The failure may be on the draws without importance sampling, which pairs and kept values use.
        unweighted_batch = draw_batch(
            problem, theta_index, row_set.seed, batch_size, batch.replicate_indices[0]
        )
        for candidate in batch, unweighted_batch:
            raise_if_estimator_fails(problem, theta_index, configured, candidate)
    raise_estimator_failure(problem, theta_index, configured, batch)
