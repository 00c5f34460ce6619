"""Decides which user-defined estimators to compile, from the number of calls alone."""

from collections import Counter
from collections.abc import Iterable

from riskmc.config.study import Study
from riskmc.errors import logger
from riskmc.estimators.base import Estimator
from riskmc.estimators.forms.user import UserEstimator
from riskmc.simulation.planner import Job

MIN_CALLS_TO_COMPILE = 100_000
"""The break-even point: compiling takes seconds, as do this many calls of a small NumPy function."""


def count_study_calls(study: Study, replicate_count: int) -> Counter[Estimator]:
    """Count each estimator's calls if it runs `replicate_count` replicates at each θ and parameter value."""
    call_counts: Counter[Estimator] = Counter()
    for problem in study.problems:
        for configured in problem.configured_estimators:
            call_counts[configured.estimator] += replicate_count * len(problem.theta_specs)
    return call_counts


def count_job_calls(jobs: Iterable[Job]) -> Counter[Estimator]:
    """Count each estimator's calls in the planned jobs."""
    call_counts: Counter[Estimator] = Counter()
    for job in jobs:
        row_set = job.row_set
        for estimator_index in row_set.estimator_indices.tolist():
            estimator = row_set.problem.configured_estimators[estimator_index].estimator
            call_counts[estimator] += row_set.replicate_count
    return call_counts


def _fall_back_on_compilation_errors(study: Study) -> Study:
    """Compile the estimators with `compile` set, and return the study with any that fail run as Python."""
    failed_estimators = []
    error_by_label = {}
    for problem in study.problems:
        for configured in problem.configured_estimators:
            estimator = configured.estimator
            if isinstance(estimator, UserEstimator) and estimator.compilation.error:  # This compiles it.
                failed_estimators.append(estimator)
                error_by_label[configured.label] = estimator.compilation.error
    for label, error in error_by_label.items():
        logger.warning(
            f"{label} runs as Python, as numba cannot compile it ({error}). To speed it up, rewrite it to "
            "take arrays with one row per replicate, and set batched = true."
        )
    return study.with_compile_setting(failed_estimators, False)


def compile_estimators(study: Study, call_counts: Counter[Estimator]) -> Study:
    """Compile the estimators that set `compile = true`, or that leave it unset and are called often.

    Returns:
        The study with the resulting `compile` settings, which is `study` itself if none has changed.
    """
    frequently_called = [
        estimator
        for estimator, call_count in call_counts.items()
        if isinstance(estimator, UserEstimator)
        and estimator.compile is None
        and call_count >= MIN_CALLS_TO_COMPILE
    ]
    return _fall_back_on_compilation_errors(study.with_compile_setting(frequently_called, True))
