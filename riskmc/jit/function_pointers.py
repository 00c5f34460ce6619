"""Calls through function pointers, so that a simulation loop and each estimator compile separately.

A function that is called this way annotates each parameter as `Pointer` or `int`, and returns a float. Its C
signature is derived from those annotations, and every call is checked against it.
"""

import ctypes
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numba import TypingError, types
from numba.extending import intrinsic

from riskmc.jit.numba_internals.dispatchers import CFunction, Signature
from riskmc.jit.numba_internals.indirect_calls import emit_indirect_call

Pointer = Annotated[Any, "the start of a contiguous array of floats"]


def _classify_parameters(function: Callable[..., object]) -> dict[str, bool]:
    """Map each parameter name of `function` to True for a `Pointer`, or False for an `int`."""
    is_pointer = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.annotation not in (Pointer, int):
            raise TypeError(
                f"{function.__name__} is called through a function pointer: "
                f"annotate {name} as Pointer or int."
            )
        is_pointer[name] = parameter.annotation is not int
    return is_pointer


def _describe_signature(function: Callable[..., object]) -> str:
    """Describe the parameters of `function`, for an error message."""
    parameters = (
        f"{name}: {'contiguous floats' if is_pointer else 'int'}"
        for name, is_pointer in _classify_parameters(function).items()
    )
    return f"{function.__name__} takes ({', '.join(parameters)})"


def get_c_signature(function: Callable[..., object]) -> Signature:
    """Return the numba signature that the annotations of `function` specify."""
    pointer_type = types.CPointer(types.float64)
    pointer_flags = _classify_parameters(function).values()
    return types.float64(*(pointer_type if is_pointer else types.int64 for is_pointer in pointer_flags))


class FunctionPointer:
    """A compiled C function that Python can also call. `address` is valid while this object is alive."""

    def __init__(self, function: Callable[..., object], c_function: CFunction) -> None:
        assert c_function.address is not None
        self.function = function
        self.address = c_function.address
        self._c_function = c_function  # This reference keeps the machine code alive.
        self._pointer_flags = list(_classify_parameters(function).values())
        c_types = (ctypes.c_void_p if is_pointer else ctypes.c_int64 for is_pointer in self._pointer_flags)
        self._ctypes_function = ctypes.CFUNCTYPE(ctypes.c_double, *c_types)(self.address)

    def __call__(self, *arguments: Any) -> float:
        array_flags = [
            isinstance(argument, np.ndarray) and argument.dtype == float and argument.flags.c_contiguous
            for argument in arguments
        ]
        if array_flags != self._pointer_flags:
            received = ", ".join(type(argument).__name__ for argument in arguments)
            raise TypeError(
                f"{_describe_signature(self.function)}; got ({received}). "
                "Each array must be C-contiguous, with dtype float64."
            )
        c_arguments = (
            argument.ctypes.data if is_array else argument
            for argument, is_array in zip(arguments, array_flags, strict=True)
        )
        return float(self._ctypes_function(*c_arguments))


def _matches_parameter(argument_type: types.Type, is_pointer: bool) -> bool:
    """Return whether an argument of this numba type can be passed to a `Pointer`, or else to an `int`."""
    if not is_pointer:
        return isinstance(argument_type, types.Integer | types.Boolean)
    return (
        isinstance(argument_type, types.Array)
        and argument_type.dtype == types.float64
        and argument_type.layout == "C"
    )


def make_indirect_call(function: Callable[..., object]) -> Callable[[int, tuple[object, ...]], float]:
    """Return an intrinsic `call(address, (argument, ...))` that calls the code at `address`.

    That code must have the C signature of `function`. Only compiled code can call the intrinsic.
    """
    pointer_flags = list(_classify_parameters(function).values())

    def infer_call_type(
        typing_context: object, address_type: types.Type, argument_types: types.BaseTuple
    ) -> tuple[Signature, Callable[..., object]]:
        has_expected_count = len(argument_types) == len(pointer_flags)
        if not (
            has_expected_count and all(map(_matches_parameter, argument_types, pointer_flags, strict=True))
        ):
            raise TypingError(f"{_describe_signature(function)}; got {argument_types}.")
        return types.float64(address_type, argument_types), emit_indirect_call

    # An intrinsic enters the linker's cache key only by its name, so the name must encode the signature.
    signature_code = "".join("p" if is_pointer else "i" for is_pointer in pointer_flags)
    infer_call_type.__name__ = f"call_{function.__name__}_{signature_code}"
    return intrinsic(infer_call_type)  # type: ignore[no-any-return]
