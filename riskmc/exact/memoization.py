"""The hook through which a run reuses the results of checks and diagnostics that call a slow estimator.

It is below `simulation.checkpoint`, which implements it, because the search for poles needs it too.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, Protocol

from riskmc.config.study import Problem
from riskmc.estimators.base import ConfiguredEstimator


class EstimatorCall(NamedTuple):
    """Everything on which the result of a check or a diagnostic evaluation depends."""

    problem: Problem
    theta_index: int
    """A θ of the problem, at which the estimators are probed for hidden state."""
    configured_estimators: Sequence[ConfiguredEstimator]
    inputs: object
    """The function that is applied to the estimators, and its other arguments."""


class CallCache(Protocol):
    """A store of the results of calls."""

    def get_or_compute[Result](self, call: EstimatorCall, compute: Callable[[], Result]) -> Result:
        """Return the stored result of `call`, or else `compute()`. A result of None is never stored."""


_active_cache: ContextVar[CallCache | None] = ContextVar("active_cache", default=None)


@contextmanager
def use_call_cache(cache: CallCache | None) -> Iterator[None]:
    """Use `cache` for the calls that this thread memoizes within the block."""
    with _active_cache.set(cache):
        yield


def memoize_call[Result](call: EstimatorCall, compute: Callable[[], Result]) -> Result:
    """Return `compute()`, or the result that an earlier run stored for `call`."""
    cache = _active_cache.get()
    return compute() if cache is None else cache.get_or_compute(call, compute)


def memoize_check(call: EstimatorCall, check: Callable[[], None]) -> None:
    """Run `check`, which raises if it fails, unless it passed in an earlier run."""

    def run_check() -> bool:
        check()
        return True

    memoize_call(call, run_check)
