"""Compiler options, and decorators that override them for one function. This module does not import numba.

The keys are those of `numba.njit`, plus `reference_counting`. The `fastmath` values are LLVM's fast-math
flags: `contract` permits fused multiply-add (FMA), `reassoc` reassociation, `nsz` ignoring the sign of zero,
and `arcp` replacing a division with a multiplication by the reciprocal.
"""

from collections.abc import Callable, Mapping
from typing import Protocol

type CompilerOptions = Mapping[str, object]

# Never add the flags `nnan` or `ninf`, which assume finite values and so would hide a failing estimator.
DEFAULT_OPTIONS: dict[str, object] = {"error_model": "numpy", "fastmath": {"contract"}, "nogil": True}
NO_FMA_OPTIONS = DEFAULT_OPTIONS | {"fastmath": False}
"""Options that round after each operation, as Python does. With FMA, 0.1*x − 1 is above 0 at x = 10."""
REASSOCIATION_OPTIONS = DEFAULT_OPTIONS | {"fastmath": {"contract", "reassoc", "nsz", "arcp"}}
"""Options that let LLVM vectorise sums."""
NO_ALLOCATION_OPTIONS = DEFAULT_OPTIONS | {"reference_counting": False}
"""Options for code that allocates no array. Slicing costs nothing without reference counting."""

_OVERRIDES_ATTRIBUTE = "jit_options"


class FunctionDecorator(Protocol):
    """A decorator that preserves the type of its function."""

    def __call__[Function: Callable[..., object]](self, function: Function, /) -> Function: ...


def override_options(**overrides: object) -> FunctionDecorator:
    """Return a decorator that sets options for one function, whatever its caller's options are.

    The decorator does not wrap the function, which remains callable as interpreted code.
    """

    def attach_overrides[Function: Callable[..., object]](function: Function) -> Function:
        function.__dict__.setdefault(_OVERRIDES_ATTRIBUTE, {}).update(overrides)
        return function

    return attach_overrides


def apply_overrides(options: CompilerOptions, function: Callable[..., object]) -> CompilerOptions:
    """Return `options`, updated with the overrides that `function` is decorated with."""
    return {**options, **function.__dict__.get(_OVERRIDES_ATTRIBUTE, {})}


no_inline = override_options(forceinline=False)
"""Decorator that disables forced inlining. Sharing registers with a large caller slows a hot loop by 1/3."""
no_allocation = override_options(reference_counting=False)
"""Decorator for a function that neither creates nor returns an array."""
allow_reassociation = override_options(fastmath={"contract", "reassoc", "nsz"})
"""Decorator for additions that the compiler may regroup."""
no_reassociation = override_options(fastmath={"contract"})
"""Decorator for arithmetic that relies on the order in which its operations round."""
no_fma = override_options(fastmath=False)
"""Decorator for arithmetic that must give the same bits on every processor: even FMA is disabled."""
