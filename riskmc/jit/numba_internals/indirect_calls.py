"""Generates the LLVM IR of a call through a function pointer. See `riskmc.jit.function_pointers`."""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature


def emit_indirect_call(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, operands: Sequence[ir.Value]
) -> ir.Value:
    """Emit a call of a C function that returns a float64, and return the result.

    Args:
        context: numba's target context.
        builder: The builder, positioned where the call belongs.
        signature: The numba types of `operands`.
        operands: The function's address, and a tuple of its arguments. An array is passed as a pointer to
            its data, and any other argument as an int64.
    """
    address, argument_tuple = operands
    _, argument_types = signature.args
    c_arguments = []
    for argument_type, value in zip(
        argument_types, cgutils.unpack_tuple(builder, argument_tuple), strict=True
    ):
        if isinstance(argument_type, types.Array):
            c_arguments.append(context.make_array(argument_type)(context, builder, value).data)
        else:
            c_arguments.append(context.cast(builder, value, argument_type, types.int64))
    function_type = ir.FunctionType(ir.DoubleType(), [argument.type for argument in c_arguments])
    return builder.call(builder.inttoptr(address, function_type.as_pointer()), c_arguments)
