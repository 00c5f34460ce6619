"""The three policies of the config key `on_error`, which select what is scored if an estimator fails.

The *ordinary* estimator is the unshrunk one. `simulation.statistics.skipped_replicates` analyses the sums of
a row from which replicates were dropped.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np

from riskmc.arrays import BoolArray, IntArray
from riskmc.config.study import Problem
from riskmc.estimators.base import ConfiguredEstimator, EstimatorOutput, OnError
from riskmc.kernels.incidents import Evaluation, IncidentKind
from riskmc.models.base import Batch
from riskmc.user_functions.argument_binding import BOUND_NAMES


class ScoredPart(NamedTuple):
    """Some replicates of a batch, with the output that is scored for them."""

    indices: IntArray | slice
    """The indices of the replicates in the whole batch."""
    batch: Batch
    output: EstimatorOutput


def _select_successes(batch: Batch, evaluation: Evaluation) -> list[ScoredPart]:
    """Return the replicates that are not listed as failures, as one part; or no part if there are none."""
    output = evaluation.output
    if not evaluation.messages[IncidentKind.FAILURE]:
        return [ScoredPart(slice(None), batch, output)]
    indices = np.flatnonzero(~evaluation.has_failed)
    if not indices.size:
        return []
    bounds = output.bounds and (output.bounds[0][indices], output.bounds[1][indices])
    fitted = {name: values[indices] for name, values in output.fitted.items()}
    return [ScoredPart(indices, batch[indices], EstimatorOutput(output.estimate[indices], bounds, fitted))]


class FailurePolicy(ABC):
    """The treatment of the replicates on which an estimator fails."""

    drops_replicates: ClassVar[bool] = False
    """True if a failed replicate is not scored, so that the row's means are conditional on success."""

    @abstractmethod
    def select_scored_parts(
        self, problem: Problem, configured: ConfiguredEstimator, batch: Batch, evaluation: Evaluation
    ) -> list[ScoredPart]:
        """Return the disjoint, non-empty parts of a batch that are scored.

        Args:
            problem: The problem from which `batch` was drawn.
            configured, batch, evaluation: An estimator, the data, and its evaluation on those data.
        """


class StopPolicy(FailurePolicy):
    """A failure makes the row's sum NaN, for which `simulation.execution.failures` raises an error."""

    def select_scored_parts(
        self, problem: Problem, configured: ConfiguredEstimator, batch: Batch, evaluation: Evaluation
    ) -> list[ScoredPart]:
        return [ScoredPart(slice(None), batch, evaluation.output)]


class SkipPolicy(FailurePolicy):
    """A failed replicate is dropped from its row."""

    drops_replicates = True

    def select_scored_parts(
        self, problem: Problem, configured: ConfiguredEstimator, batch: Batch, evaluation: Evaluation
    ) -> list[ScoredPart]:
        return _select_successes(batch, evaluation)


class OrdinaryPolicy(FailurePolicy):
    """A failed replicate gets the ordinary estimate and, if the estimator has intervals, its intervals."""

    def select_scored_parts(
        self, problem: Problem, configured: ConfiguredEstimator, batch: Batch, evaluation: Evaluation
    ) -> list[ScoredPart]:
        successes = _select_successes(batch, evaluation)
        if not evaluation.messages[IncidentKind.FAILURE]:
            return successes
        ordinary = problem.ordinary_estimator
        has_intervals = configured.requests_interval and not problem.noise.is_scale_unknown
        ordinary = replace(
            ordinary,
            requested_outputs=BOUND_NAMES if has_intervals else (),
            level=configured.parameter_values.get("level", ordinary.level),
        )
        indices = np.flatnonzero(evaluation.has_failed)
        failed_batch = batch[indices]
        return [*successes, ScoredPart(indices, failed_batch, ordinary.estimate(failed_batch))]


_POLICIES: dict[OnError, FailurePolicy] = {
    "stop": StopPolicy(),
    "skip": SkipPolicy(),
    "ordinary": OrdinaryPolicy(),
}


def get_failure_policy(configured: ConfiguredEstimator) -> FailurePolicy:
    """Return the policy that the estimator's `on_error` names."""
    return _POLICIES[configured.on_error]


def find_dropping_estimators(problem: Problem) -> BoolArray:
    """Return a mask of the configured estimators whose failed replicates are dropped."""
    if not problem.tolerates_failures.any():
        return problem.tolerates_failures
    return np.array([get_failure_policy(each).drops_replicates for each in problem.configured_estimators])
