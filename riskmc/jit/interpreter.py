"""Runs compilable functions as Python, for inputs that are too small to repay compilation.

This module does not import numba. The compiled code defines the results: the interpreter agrees with it up to
rounding, or raises an exception, as Python does where compiled arithmetic gives infinity or NaN.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from types import FunctionType
from typing import Any, Protocol

import numpy as np

from riskmc.jit.bindings import Binding

_is_interpreting = ContextVar("is_interpreting", default=False)


class Caller(Protocol):
    """`call_interpreted`, or `operator.call`, which leaves functions to be compiled."""

    def __call__[**Parameters, Result](
        self,
        action: Callable[Parameters, Result],
        /,
        *arguments: Parameters.args,
        **keywords: Parameters.kwargs,
    ) -> Result: ...


def is_interpreting() -> bool:
    """Return whether this thread is inside `call_interpreted`, and so must not compile a function."""
    return _is_interpreting.get()


def call_interpreted[**Parameters, Result](
    action: Callable[Parameters, Result], /, *arguments: Parameters.args, **keywords: Parameters.kwargs
) -> Result:
    """Call `action` without compiling. If it raises an exception, call it again with compiled code.

    `action` must have no side effects.
    """
    with suppress(Exception), np.errstate(all="ignore"), _is_interpreting.set(True):
        return action(*arguments, **keywords)
    return action(*arguments, **keywords)


def _bind_value(value: Any, bindings: Mapping[str, object], copies: dict[object, FunctionType]) -> Any:
    """Return the value of a binding, a bound copy of one of riskmc's functions, or else `value`."""
    if isinstance(value, Binding):
        value = bindings[value.name]
    if not (isinstance(value, FunctionType) and value.__module__.startswith("riskmc.")):
        return value
    if value not in copies:
        namespace = dict(value.__globals__)
        copies[value] = FunctionType(
            value.__code__, namespace, None, value.__defaults__, value.__closure__, value.__kwdefaults__
        )
        for name in namespace.keys() & value.__code__.co_names:
            namespace[name] = _bind_value(namespace[name], bindings, copies)
    return copies[value]


@lru_cache(maxsize=256)
def bind_function(function: Callable[..., object], /, **bindings: object) -> Callable[..., Any]:
    """Return the interpreted counterpart of `compile_function(function, **bindings)`."""
    bound: Callable[..., Any] = _bind_value(function, bindings, {})
    return bound
