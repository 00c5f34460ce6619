"""Pickle users' functions for worker processes, including those that cloudpickle alone cannot send."""

import functools
import io
import marshal
from collections.abc import Callable
from types import CodeType, FunctionType, LazyImportType
from typing import Any, ForwardRef, TypeAliasType

import cloudpickle

CACHED_FUNCTION_TYPE = type(functools.cache(print))


def _add_cache(function: Callable[..., object], parameters: dict[str, Any]) -> Callable[..., object]:
    """Wrap an unpickled function in a new, empty `lru_cache` with the original's `cache_parameters()`."""
    cached_function: Callable[..., object] = functools.lru_cache(**parameters)(function)
    return cached_function


def _return_argument[Value](value: Value) -> Value:
    """Return `value`. A reducer uses this to replace one object with another."""
    return value


def _copy_without_annotations(function: FunctionType) -> FunctionType:
    """Return a shallow copy of `function`, with its annotations omitted."""
    copy = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
        function.__kwdefaults__,
    )
    copy.__qualname__ = function.__qualname__
    copy.__dict__.update(function.__dict__)
    return copy


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler for the objects in user code that cloudpickle rejects or changes."""

    def reducer_override(self, value: object) -> object:
        """Return the reduce tuple for `value`, or NotImplemented to pickle it by the default rules."""
        if isinstance(value, CodeType):  # cloudpickle drops the file name, which error messages need.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, LazyImportType):
            try:
                return _return_argument, (value.resolve(),)
            except ImportError:  # An optional module, on a branch that may never run.
                return _return_argument, (None,)
        if isinstance(value, ForwardRef):  # It is only an annotation, but it holds its module's globals.
            return str, (value.__forward_arg__,)
        if isinstance(value, TypeAliasType):  # It would be pickled by a name that a worker cannot import.
            return str, (value.__name__,)
        if isinstance(value, CACHED_FUNCTION_TYPE):
            return _add_cache, (value.__wrapped__, value.cache_parameters())
        try:
            return super().reducer_override(value)
        except NameError, ImportError, AttributeError:
            if not isinstance(value, FunctionType):
                raise
            # cloudpickle evaluates annotations, which may use names imported only under TYPE_CHECKING.
            return super().reducer_override(_copy_without_annotations(value))


def serialize(value: object) -> bytes:
    """Pickle `value`, with the code of any function that a worker could not import."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()
