"""Creates numba's compiled-function objects.

A *dispatcher* compiles a function for the argument types of each call. A *callee* is a dispatcher that only
compiled code can call, because it has no wrapper for Python or C. A *linked* function is a copy, from
`Linker.copy_function`, whose globals and closure have been replaced by their compiled forms.
"""

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import ccallback, dispatcher, event, registry, typing
from numba.core.base import BaseContext

from riskmc.jit.numba_internals.config_overrides import njit
from riskmc.jit.numba_internals.pipeline import KernelCompiler
from riskmc.jit.options import CompilerOptions

type Dispatcher = dispatcher.Dispatcher[Callable[..., Any]]
type CFunction = ccallback.CFunc[Callable[..., Any]]
type Signature = typing.Signature

_CALLEE_OPTIONS: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def _to_numba_options(options: CompilerOptions) -> dict[str, Any]:
    """Return `options` with `reference_counting` renamed to numba's private option `_nrt`."""
    return {"_nrt" if name == "reference_counting" else name: value for name, value in options.items()}


def create_dispatcher(
    function: FunctionType, options: CompilerOptions, run_compilation: Callable[..., object]
) -> Dispatcher:
    """Return a dispatcher that Python can call.

    Args:
        function: A linked function.
        options: The compiler options. The default `pipeline_class` is `KernelCompiler`.
        run_compilation: A wrapper for each compilation, called as `run_compilation(compile, *arguments)`.
    """
    numba_options = {"pipeline_class": KernelCompiler} | _to_numba_options(options)
    compiled = njit(function, no_cfunc_wrapper=True, **numba_options)
    compiled._compile_for_args = partial(run_compilation, compiled._compile_for_args)
    return cast(Dispatcher, compiled)


def create_c_function(function: FunctionType, options: CompilerOptions, signature: Signature) -> CFunction:
    """Return a C function whose `compile` method has not been called yet.

    Args:
        function: A linked function.
        options: The compiler options. `nogil` does not apply to a C function, and is ignored.
        signature: The types of the parameters and the result.
    """
    numba_options = _to_numba_options(options)
    numba_options.pop("nogil", None)
    return ccallback.CFunc(
        function,
        (signature.args, signature.return_type),
        locals={},
        options=numba_options,
        pipeline_class=KernelCompiler,
    )


def create_callee(function: FunctionType, options: CompilerOptions) -> Dispatcher:
    """Return a callee for a linked function. It is inlined, unless `options` disables `forceinline`."""
    numba_options = _CALLEE_OPTIONS | {"pipeline_class": KernelCompiler} | _to_numba_options(options)
    callee = njit(function, **numba_options)
    if issubclass(numba_options["pipeline_class"], KernelCompiler):
        # numba would otherwise compile the callee again for each value of a constant argument.
        get_call_template = callee.get_call_template

        def get_template_without_literals(argument_types: Sequence[types.Type], keywords: object) -> object:
            return get_call_template(list(map(types.unliteral, argument_types)), keywords)

        callee.get_call_template = get_template_without_literals
    return cast(Dispatcher, callee)


def create_intrinsic_callee(function: Callable[..., object], **options: object) -> Dispatcher:
    """Return a callee for `emit_call`, compiled by numba's default pipeline without bounds checks."""
    return cast(Dispatcher, njit(function, boundscheck=False, **_CALLEE_OPTIONS, **options))


def emit_call(
    callee: Dispatcher,
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    arguments: Sequence[ir.Value],
) -> ir.Value:
    """Emit LLVM IR that calls `callee`, and return the result.

    Args:
        callee: The function to call, which is compiled for `signature` if necessary.
        context: numba's target context.
        builder: The builder, positioned where the call belongs.
        signature: The numba types of the arguments and the result.
        arguments: The LLVM values of the arguments.
    """
    callee_type = context.typing_context.resolve_value_type(callee)
    callee_type.get_call_type(context.typing_context, signature.args, {})  # This triggers the compilation.
    return context.get_function(callee_type, signature)(builder, arguments)


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """An adapter from numba's compilation events to a callback."""

    def __init__(self, callback: Callable[[FunctionType], None]) -> None:
        self._callback = callback

    def on_start(self, compilation: event.Event) -> None:
        self._callback(compilation.data["dispatcher"].py_func)

    def on_end(self, compilation: event.Event) -> None:
        pass


def load_compiler() -> None:
    """Import the modules that numba otherwise imports during the first compilation of a process."""
    registry.cpu_target.target_context.refresh()


def add_compilation_listener(callback: Callable[[FunctionType], None]) -> None:
    """Call `callback` with each Python function that a dispatcher starts to compile."""
    event.register("numba:compile", _CompilationListener(callback))
