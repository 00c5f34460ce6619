"""Parse the key `on_error`, which the config and each of its [[estimator]] tables may have."""

from collections.abc import Mapping
from typing import cast, get_args

from riskmc.config.study import Problem
from riskmc.config.validation import RawValue, parse_choice
from riskmc.errors import RiskmcError
from riskmc.estimators.base import OnError


def parse_on_error(table: RawValue, default: OnError = "stop") -> OnError:
    """Return the value of `on_error` in a config or one of its tables, or else `default`."""
    if not (isinstance(table, Mapping) and "on_error" in table):
        return default
    return cast(OnError, parse_choice("on_error", table["on_error"], get_args(OnError.__value__)))


def check_ordinary_fallback(problem: Problem) -> None:
    """Raise if an estimator has on_error = "ordinary", but no ordinary estimator."""
    for configured in problem.configured_estimators:
        if configured.on_error == "ordinary" and not problem.has_ordinary:
            reason = f'estimator "{configured}" does not read'
            if problem.has_auxiliary_x:
                reason = "does not have the shape of theta"
            raise RiskmcError(
                f'on_error = "ordinary" scores x, which {reason}. Set on_error = "skip" in its table.'
            )
