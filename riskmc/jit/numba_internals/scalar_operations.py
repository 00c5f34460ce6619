"""Types and lowers (translates to LLVM IR) operations on numbers faster than numba does, with equal results.

For each operator, numba tries dozens of typing templates, in each round of type inference and again during
lowering. It also compiles `min`, `max`, `int`, `view` and `** 2` as separate functions, once for each
combination of argument types and compiler options.
"""

import operator
from collections.abc import Mapping, Sequence
from functools import cache

from llvmlite import ir as llvm_ir
from numba import types
from numba.core import ir, lowering, typing
from numba.core.typing import Signature
from numba.cpython.builtins import do_minmax

_COMPARISONS = {min: operator.lt, max: operator.gt}

_signatures: dict[tuple[types.Type, tuple[types.Type, ...]], Signature] = {}
"""The signature of each function for each tuple of argument types, if no compiler option affects it."""


def _is_real(value_type: types.Type) -> bool:
    """Return whether `value_type` is an integer or a float."""
    return isinstance(value_type, types.Integer | types.Float)


def _infer_inlined_call(
    context: typing.Context, function_type: object, argument_types: Sequence[types.Type]
) -> Signature | None:
    """Return the signature of a call that `ScalarLowering` expands in place, or None for any other call."""
    function = getattr(function_type, "typing_key", None)
    if isinstance(function_type, types.BoundFunction):
        if function in {(types.Float, "view"), (types.Integer, "view")}:
            result_type = argument_types[0].dtype
            if result_type.bitwidth == function_type.this.bitwidth:
                return typing.signature(result_type, *argument_types, recvr=function_type.this)
    elif function in (min, max, int) and all(map(_is_real, argument_types)):
        argument_types = list(map(types.unliteral, argument_types))
        if function is int and len(argument_types) == 1:
            is_integer = isinstance(argument_types[0], types.Integer)
            return typing.signature(argument_types[0] if is_integer else types.intp, *argument_types)
        if function is not int and len(argument_types) > 1:
            return typing.signature(context.unify_types(*argument_types), *argument_types)
    return None


class _CachingTypingContext(typing.Context):  # type: ignore[misc]
    """A typing context that resolves each call of a natively implemented function once in a process."""

    def resolve_function_type(
        self, function_type: object, argument_types: Sequence[types.Type], keywords: Mapping[str, types.Type]
    ) -> Signature | None:
        """Return the signature of a call, or None if the function does not accept the arguments."""
        if not keywords and (signature := _infer_inlined_call(self, function_type, argument_types)):
            return signature
        if not isinstance(function_type, types.Type):  # Indexing passes the operator itself.
            function_type = self._lookup_global(function_type) or function_type
        if keywords or not isinstance(function_type, types.Function):
            return super().resolve_function_type(function_type, argument_types, keywords)
        key = (function_type, tuple(argument_types))
        if key in _signatures:
            return _signatures[key]
        signature = super().resolve_function_type(function_type, argument_types, keywords)
        # An `@overload` has a different key, as numba compiles it with the options of its caller.
        if signature and function_type.get_impl_key(signature) is function_type.typing_key:
            _signatures[key] = signature
        return signature

    def resolve_setitem(self, target: types.Type, index: types.Type, value: types.Type) -> Signature | None:
        """Return the signature of `target[index] = value`. numba's version bypasses the cache."""
        return self.resolve_function_type(operator.setitem, (target, index, value), {})


@cache
def get_caching_context(context: typing.Context) -> typing.Context:
    """Return a view of numba's typing `context` for `ScalarLowering`. Other code keeps the original."""
    caching_context = object.__new__(_CachingTypingContext)
    caching_context.__dict__ = context.__dict__
    return caching_context


class ScalarLowering(lowering.Lower):  # type: ignore[misc]
    """A lowering for functions whose types were inferred by `get_caching_context`."""

    def lower_binop(self, result_type: types.Type, expression: ir.Expr, function: object) -> llvm_ir.Value:
        """Lower a binary operator with the signature that type inference found."""
        signature = self.fndesc.calltypes[expression]
        if not all(map(_is_real, signature.args)):
            return super().lower_binop(result_type, expression, function)
        operands = list(map(self._cast_var, (expression.lhs, expression.rhs), signature.args, strict=True))
        if function is operator.pow and expression.static_rhs == 2 and signature.return_type == types.float64:
            base = self._cast_var(expression.lhs, types.float64)
            result = self.builder.fmul(base, base)
        else:
            result = self.context.get_function(function, signature)(self.builder, operands)
        return self.context.cast(self.builder, result, signature.return_type, result_type)

    def _lower_call_normal(
        self, function_type: types.Type, expression: ir.Expr, signature: Signature
    ) -> llvm_ir.Value:
        """Lower a call, in place if it is one of `min`, `max`, `int` and `view` for real numbers."""
        if not _infer_inlined_call(self.context.typing_context, function_type, signature.args):
            return super()._lower_call_normal(function_type, expression, signature)
        if signature.recvr:
            result_type = self.context.get_value_type(signature.return_type)
            return self.builder.bitcast(self.loadvar(expression.func.name), result_type)
        arguments = self.fold_call_args(
            function_type, signature, expression.args, expression.vararg, expression.kws
        )
        if function_type.typing_key is int:
            return self.context.cast(self.builder, arguments[0], signature.args[0], signature.return_type)
        comparison = _COMPARISONS[function_type.typing_key]
        return do_minmax(self.context, self.builder, signature.args, arguments, comparison)
