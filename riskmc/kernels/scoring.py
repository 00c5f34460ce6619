"""Evaluation of losses on a batch of replicates, for `GeneralKernel`."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.config.study import Problem
from riskmc.errors import FunctionFailureError
from riskmc.estimators.base import ConfiguredEstimator, EstimatorOutput
from riskmc.models.base import Batch
from riskmc.user_functions.errors import CallError


@contextmanager
def report_scoring_failure(subject: str, problem: Problem, configured: ConfiguredEstimator) -> Iterator[None]:
    """Convert a `CallError` from a loss or metric to a `FunctionFailureError` that names the replicate.

    Args:
        subject: The function as the message names it, such as `loss "huber"`.
        problem: The θ values, noise and loss being simulated. The message names the first θ.
        configured: The estimator whose output is being scored.
    """
    try:
        yield
    except CallError as error:
        location = f'{problem.describe_theta(0)}, estimator "{configured}", replicate {error.replicate + 1}'
        message = f"{subject} failed at {location}: {error.cause}."
        if configured.on_error == "ordinary":
            message += ' If the estimator failed there, on_error = "ordinary" has scored the raw values.'
        raise FunctionFailureError(message) from error.__cause__


def find_failed_replicates(output: EstimatorOutput) -> BoolArray:
    """Return a mask, of shape (replicates,), of the replicates that have a non-finite estimate."""
    return np.asarray(~np.isfinite(output.estimate).all(axis=1))


def compute_losses(
    problem: Problem, configured: ConfiguredEstimator, batch: Batch, output: EstimatorOutput
) -> FloatArray:
    """Evaluate the problem's loss in each replicate.

    Args:
        problem: The problem that defines the loss.
        configured, batch, output: An estimator, the data, and the estimator's output for those data.

    Returns:
        The losses, of shape (replicates,). If the estimator failed in any replicate, the loss is not called,
        and the result is NaN for the failed replicates and a placeholder 0 for the others. The caller then
        reports the failure.
    """
    has_failed = find_failed_replicates(output)
    if has_failed.any():
        return np.where(has_failed, np.nan, 0)
    with report_scoring_failure(f'loss "{problem.loss.name}"', problem, configured):
        return problem.loss.evaluate(problem.get_scoring_context(configured, batch, output))
