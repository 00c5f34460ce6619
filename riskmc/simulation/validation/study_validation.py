"""Validation of a study's estimators, losses and metrics, before any long computation.

Estimators are checked on *probes*: replicates with rescaled noise. A *configuration* is an estimator with a
value for each of its parameters. It has *unstated units* if the user has not said whether it takes x or x/σ.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.config.study import Problem, Study
from riskmc.estimators.base import ConfiguredEstimator, Estimator
from riskmc.estimators.checks import (
    BatchIndependenceCheck,
    EstimateRepeatabilityCheck,
    UnitIndependenceCheck,
    describe_estimator,
    has_unstated_units,
)
from riskmc.estimators.forms.call_log import record_warnings
from riskmc.estimators.forms.user import is_user_function
from riskmc.exact.call_budget import MAX_VALIDATION_PROBE_COUNT, count_validation_probes
from riskmc.exact.limited_evaluation import record_call_duration
from riskmc.exact.memoization import EstimatorCall, memoize_check
from riskmc.kernels.sampling import draw_batch
from riskmc.metrics.scoring_context import ScoringContext
from riskmc.models.base import Batch
from riskmc.simulation.execution.failures import raise_if_estimator_fails
from riskmc.simulation.validation.dry_run import infer_outputs
from riskmc.simulation.validation.probes import (
    MIN_PROBE_COUNT,
    draw_probes,
    limit_probe_count,
    select_evenly_spaced,
)
from riskmc.user_functions.checks import Check, Comparison, RepeatabilityCheck, check_user_function
from riskmc.user_functions.function import UserFunction

# Limits on the checks of one estimator.
MAX_CHECKED_PROBLEMS = 12
MAX_CHECKED_CONFIGURATIONS = 32
MAX_CHECKED_THETAS = 4
MIN_UNIT_PROBE_COUNT = 3
"""The minimum number of probes of a function with unstated units: one at each distinct scale."""
TIMEOUT_SECONDS = 0.2
"""The time after which no further batch of probes is started, for one estimator in one problem."""

PROBE_SCALES = (1, 10, 0.1, 1, 1)
"""The multipliers of x and θ, but not σ, in successive probes of `UnitIndependenceCheck`.

They let the data reach a constant in the function, such as a threshold, that is far from typical values.
"""


@dataclass(frozen=True)
class ScoreRepeatabilityCheck(RepeatabilityCheck):
    """The property that a loss or metric returns the same values when it is evaluated again."""

    function: UserFunction
    context: ScoringContext

    def collect_evidence(self) -> list[Comparison]:
        first_values = self.context.evaluate(self.function, shape=None)
        second_values = self.context.evaluate(self.function, shape=None)
        return [Comparison(first_values, second_values, self.TOLERANCE)]


def _validate_scoring_function(subject: str, function: UserFunction, context: ScoringContext) -> None:
    """Raise unless a loss or metric is repeatable."""
    check_user_function(subject, [ScoreRepeatabilityCheck(function, context)])


class _EstimatorUse(NamedTuple):
    """The configurations of one estimator that are checked in one problem."""

    problem: Problem
    """One noise and loss, with their θ values and estimators."""
    configurations: Sequence[ConfiguredEstimator]


def _select_estimator_uses(study: Study) -> Iterator[_EstimatorUse]:
    """Yield an evenly spaced sample of the uses of each user's function, and formula with unstated units."""
    uses: dict[Estimator, list[_EstimatorUse]] = defaultdict(list)
    for problem in study.problems:
        by_estimator = defaultdict(list)
        for configured in problem.configured_estimators:
            if is_user_function(configured) or has_unstated_units(configured):
                by_estimator[configured.estimator].append(configured)
        for estimator, configurations in by_estimator.items():
            selected = select_evenly_spaced(configurations, MAX_CHECKED_CONFIGURATIONS)
            uses[estimator].append(_EstimatorUse(problem, selected))
    for estimator_uses in uses.values():
        yield from select_evenly_spaced(estimator_uses, MAX_CHECKED_PROBLEMS)


def _iterate_probe_slices(probe_count: int) -> Iterator[slice]:
    """Yield slices that double the number of probes until the timeout, so a slow function gets few."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    start = 0
    while start < probe_count and (start == 0 or time.monotonic() < deadline):
        stop = min(probe_count, max(MIN_PROBE_COUNT, 2 * start))
        yield slice(start, stop)
        start = stop


def _build_checks(
    configured: ConfiguredEstimator, batch: Batch, scales: FloatArray
) -> Iterator[Check[Comparison]]:
    """Yield the checks that apply to an estimator, on one batch of probes."""
    if is_user_function(configured):
        yield EstimateRepeatabilityCheck(configured, batch)
        if configured.estimator.tags.is_batched:
            yield BatchIndependenceCheck(configured, batch)
    if has_unstated_units(configured):
        yield UnitIndependenceCheck(configured, batch, scales)


def _count_probes(problem: Problem, configured: ConfiguredEstimator, replicate_count: int) -> int:
    """Return the number of probes at each θ. Only a user's function has a budget of calls."""
    count = (
        count_validation_probes(replicate_count)
        if is_user_function(configured)
        else MAX_VALIDATION_PROBE_COUNT
    )
    if has_unstated_units(configured):
        count = max(count, math.ceil(MIN_UNIT_PROBE_COUNT / len(problem.theta_specs)))
    return min(count, limit_probe_count(problem, count))


def _check_on_probes(
    problem: Problem, configurations: Sequence[ConfiguredEstimator], probe_count: int
) -> None:
    """Run the checks of each configuration, on `probe_count` probes at each of several θ."""
    theta_indices = select_evenly_spaced(range(len(problem.theta_specs)), MAX_CHECKED_THETAS)
    for probe_slice in _iterate_probe_slices(probe_count):
        probe_indices = np.arange(probe_slice.start, probe_slice.stop)
        for offset, theta_index in enumerate(theta_indices):
            batch = draw_probes(problem, theta_index, probe_slice)
            scales = np.take(PROBE_SCALES, probe_indices * len(theta_indices) + offset, mode="wrap")
            for configured in configurations:
                checks = _build_checks(configured, batch, scales[:, None])
                with record_warnings():
                    check_user_function(describe_estimator(configured), checks)


def validate_user_functions(study: Study) -> Study:
    """Check the study's estimators, losses and metrics.

    Returns:
        The study, completed with each estimator's output names, metric's array shape and loss's growth in
        the error, which `infer_outputs` finds by calling them.
    """
    study = infer_outputs(study, on_first_use=_validate_scoring_function)
    for problem, configurations in _select_estimator_uses(study):
        probe_count = _count_probes(problem, configurations[0], study.replicate_count)
        call = EstimatorCall(
            problem, 0, configurations, inputs=(_check_on_probes, problem.theta_specs, probe_count)
        )
        memoize_check(call, partial(_check_on_probes, problem, configurations, probe_count))
        for configured in filter(is_user_function, configurations):
            # The checks only require failures on probes to agree. One on the first replicate is an error.
            if not configured.tolerates_failures:
                first_replicate = draw_batch(problem, 0, study.seed, 1)
                with record_call_duration(problem, configured):
                    raise_if_estimator_fails(problem, 0, configured, first_replicate)
    return study
