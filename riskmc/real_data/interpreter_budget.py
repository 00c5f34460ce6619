"""Decides from the size of the data whether built-in estimators run as Python, or are compiled.

Compiling an estimator takes seconds, and even loading its cached code takes half a second. The decision never
depends on the cache or the clock, so the same input always gives the same result.
"""

from collections.abc import Iterable

from riskmc.estimators.base import ConfiguredEstimator
from riskmc.estimators.forms.function import FunctionEstimator, ScalarEstimator

FUNCTION_CALL_SECONDS = 0.02
"""The budget of one call from Python. It is small, as a loop would repeat it, but compile only once."""
SHRINK_COMMAND_SECONDS = 1
COMPARE_COMMAND_SECONDS = 4
"""The budgets of the commands. `compare` would compile a dozen estimators."""

SCALAR_SECONDS_PER_UNIT = 5e-6
MIN_VECTOR_SECONDS_PER_UNIT = 4e-5
INTERPRETER_SLOWDOWN = 5000
"""The approximate times of interpreted estimators. The last multiplies `Tags.nanoseconds_per_coordinate`."""
MIN_SECONDS_PER_FIT = 0.002


def is_interpretable(configured: ConfiguredEstimator) -> bool:
    """Return whether the estimator is a built-in that would otherwise be compiled."""
    estimator = configured.resolved.estimator
    return isinstance(estimator, FunctionEstimator) and estimator.tags.is_builtin


def _estimate_fit_seconds(configured: ConfiguredEstimator, k: int) -> float:
    """Return the approximate time of an interpretable estimator for one data set of k units."""
    estimator = configured.resolved.estimator
    if estimator.tags.is_ordinary:
        return 0
    if isinstance(estimator, ScalarEstimator):
        return k * SCALAR_SECONDS_PER_UNIT
    seconds_per_unit = estimator.tags.nanoseconds_per_coordinate * 1e-9 * INTERPRETER_SLOWDOWN
    return max(k * max(seconds_per_unit, MIN_VECTOR_SECONDS_PER_UNIT), MIN_SECONDS_PER_FIT)


class InterpreterBudget:
    """The estimated time for which estimators may still run as Python. All groups of --by share one."""

    def __init__(self, seconds: float) -> None:
        self._remaining_seconds = seconds

    def try_reserve(self, estimators: Iterable[ConfiguredEstimator], shape: tuple[int, ...]) -> bool:
        """Deduct the time of the interpretable estimators and return True, unless it exceeds the budget.

        Args:
            estimators: The estimators to apply.
            shape: The number of data sets, and the number of units in each.
        """
        fit_count, k = shape
        seconds = fit_count * sum(
            _estimate_fit_seconds(configured, k) for configured in filter(is_interpretable, estimators)
        )
        if seconds > self._remaining_seconds:
            return False
        self._remaining_seconds -= seconds
        return True
